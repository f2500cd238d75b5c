// Finding the files of a checkpoint: a single one, or the shards that an index names.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/last_error.h"
#include "formats/json.h"
#include "formats/llama2c.h"
#include "formats/numpy.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors.h"
#include "hub/paths.h"
#include "hub/source.h"

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

// Fills `shards` with every tensor's file name, sorted, and counts them.
static wk_status list_shards(const char *index, json_object *map, const char **shards, size_t *count) {
    json_object_object_foreach(map, tensor, value) {
        const char *shard = json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
        if (!shard || strlen(shard) != (size_t)json_object_get_string_len(value) || !wk_stays_inside(shard))
            return wk_fail(WK_CORRUPT, "%s puts tensor '%s' in %s, which is not a file inside the model's folder",
                           index, tensor, wk_json_shown(value));
        shards[(*count)++] = shard;
    }

    qsort(shards, *count, sizeof *shards, compare_names);
    return WK_OK;
}

static wk_status add_shard(wk_weights *weights, wk_source *source, const char *shard, const char **format) {
    const char *path;
    const wk_status status = wk_source_file(source, shard, &path);
    if (status == WK_NOT_FOUND) return wk_fail(status, "a shard that the index names is missing: %s", wk_last_error());
    if (status != WK_OK) return status;

    wk_weights_file *file = wk_weights_add_file(weights, path);
    if (!file) return wk_last_status();
    if (!wk_is_pytorch(file)) return wk_safetensors_add(weights, file);

    *format = "pytorch";
    return wk_pytorch_add(weights, file, true);
}

static wk_status add_shards(wk_weights *weights, wk_source *source, const char *index, json_object *map) {
    const size_t tensors = (size_t)json_object_object_length(map);
    if (tensors == 0) return wk_fail(WK_CORRUPT, "%s names no tensors", index);

    const char **shards = calloc(tensors, sizeof *shards);
    if (!shards) return wk_fail(WK_NO_MEMORY, "out of memory for the shards of %s", index);

    size_t count = 0;
    const char *format = "safetensors";
    wk_status status = list_shards(index, map, shards, &count);
    for (size_t i = 0; status == WK_OK && i < count; i++)
        if (i == 0 || compare_names(&shards[i - 1], &shards[i]) != 0)
            status = add_shard(weights, source, shards[i], &format);

    free(shards);
    return status == WK_OK ? wk_weights_finish(weights, format) : status;
}

static wk_status check_index(const wk_weights *weights, const char *index, json_object *map) {
    json_object_object_foreach(map, tensor, shard) {
        if (!wk_weights_has(weights, tensor))
            return wk_fail(WK_CORRUPT, "%s puts tensor '%s' in %s, which lacks it", index, tensor,
                           json_object_get_string(shard));
    }
    return WK_OK;
}

static wk_status read_sharded(wk_weights *weights, wk_source *source, const char *index) {
    json_object *root;
    wk_status status = wk_json_read(index, &root);
    if (status != WK_OK) return status;

    json_object *map;
    status = wk_json_required(index, root, "weight_map", json_type_object, &map);
    if (status == WK_OK) status = add_shards(weights, source, index, map);
    if (status == WK_OK) status = check_index(weights, index, map);

    json_object_put(root);
    return status;
}

static bool is_named_for_numpy(const char *path) {
    const char *ending = strrchr(path, '.');
    return ending && (strcasecmp(ending, ".npy") == 0 || strcasecmp(ending, ".npz") == 0);
}

// NumPy's archives go by their names, and any other is taken for PyTorch's.
static wk_status add_contents(wk_weights *weights, wk_weights_file *file, wk_source *source, const char **format) {
    *format = "gguf";
    if (wk_weights_file_is_for_ggml(file)) return wk_gguf_add(weights, file, source);
    *format = "llama2.c";
    if (wk_is_llama2c(file)) return wk_llama2c_add(weights, file);
    *format = "npy";
    if (wk_weights_file_starts_with(file, WK_NPY_MAGIC)) return wk_npy_add(weights, file);
    *format = "pytorch";
    if (!is_named_for_numpy(file->path) && wk_is_pytorch(file)) return wk_pytorch_add(weights, file, false);
    *format = "safetensors";
    if (!is_named_for_numpy(file->path)) return wk_safetensors_add(weights, file);
    *format = "npz";
    return wk_weights_file_starts_with(file, "PK") ? wk_npz_add(weights, file)
                                                   : wk_weights_file_refuse(file, "a NumPy file");
}

static wk_status read_single(wk_weights *weights, const char *path, wk_source *source) {
    const char *format = NULL;
    wk_weights_file *file = wk_weights_add_file(weights, path);
    const wk_status status = file ? add_contents(weights, file, source, &format) : wk_last_status();
    return status == WK_OK ? wk_weights_finish(weights, format) : status;
}

// An index needs a source for its shards.
static wk_weights *open_checkpoint(const char *name, const char *path, wk_source *source) {
    wk_weights *weights = wk_weights_new(name);
    if (!weights) return NULL;
    const bool is_index = wk_ends_with(path, ".json");
    if ((is_index ? read_sharded(weights, source, path) : read_single(weights, path, source)) == WK_OK) return weights;

    wk_weights_close(weights);
    return NULL;
}

wk_weights *wk_weights_open(const char *path) {
    if (!path) {
        wk_fail(WK_INVALID, "wk_weights_open: the path is NULL");
        return NULL;
    }
    if (!wk_ends_with(path, ".json")) return open_checkpoint(path, path, NULL);

    // The slash keeps a missing folder from passing for a hub id.
    char *parent = wk_parent_folder(path);
    char *folder = parent ? wk_format_text("%s/", parent) : NULL;
    wk_source *neighbours = folder ? wk_source_open(folder, NULL) : NULL;
    wk_weights *weights = neighbours ? open_checkpoint(path, path, neighbours) : NULL;

    wk_source_close(neighbours);
    free(folder);
    free(parent);
    return weights;
}

static wk_weights *open_usual(wk_source *source) {
    static const char *const files[] = WK_CHECKPOINT_FILES;
    enum { COUNT = sizeof files / sizeof *files };

    const char *name = wk_source_name(source);
    const int first = wk_source_prefers_pytorch(source) ? COUNT / 2 : 0;
    for (int i = 0; i < COUNT; i++) {
        const char *path;
        const wk_status status = wk_source_file(source, files[(first + i) % COUNT], &path);
        if (status == WK_OK) return open_checkpoint(name, path, source);
        if (status != WK_NOT_FOUND) return NULL;
    }

    wk_fail(WK_NOT_FOUND,
            "%s has neither " WK_WEIGHTS_FILE " nor " WK_PYTORCH_FILE
            ", nor an index of either's shards; a checkpoint with another name must be named",
            name);
    return NULL;
}

wk_weights *wk_weights_from_source(wk_source *source) {
    if (!source) {
        wk_fail_null("wk_weights_from_source", "source");
        return NULL;
    }

    // A config or a tokenizer stands for its folder.
    if (wk_source_check_choice(source) != WK_OK) return NULL;
    const char *chosen = wk_source_chosen_file(source);
    if (chosen && (!wk_ends_with(chosen, ".json") || wk_ends_with(chosen, ".index.json")))
        return open_checkpoint(chosen, chosen, source);

    const wk_earlier_error earlier = wk_remember_error();
    wk_weights *weights = open_usual(source);
    if (weights) wk_restore_error(&earlier, WK_OK);
    return weights;
}
