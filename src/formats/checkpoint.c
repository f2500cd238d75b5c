// Modules in files. Saving and loading both start from one list of the tensors under their names in the file.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <wick/autograd.h>
#include <wick/checkpoint.h>
#include <wick/interop.h>
#include <wick/save.h>
#include <wick/views.h>
#include <wick/weights.h>

#include "core/options.h"
#include "hub/paths.h"

#define VERSION_KEY "wick_checkpoint"
#define VERSION "1"
#define MODEL "model."
#define OPTIMIZER "optimizer."
#define EXTRA "extra."
#define GENERATOR "generator"

enum { MOST_PARTS = 3 };

typedef struct part {
    const char *prefix;
    const wk_module *module;
    bool skip_frozen;
} part;

typedef struct contents {
    int part_count;
    part parts[MOST_PARTS];
    bool is_checkpoint; // it has the first part's generator, and dtypes must agree

    int64_t count;
    char **names;
    wk_tensor **tensors; // in the open scope
    wk_tensor **stored;  // the file's, when loading; NULL for a tied tensor that comes under another name
} contents;

static wk_status list_tensor(contents *all, const char *prefix, const char *name, wk_tensor *tensor) {
    all->names[all->count] = wk_format_text("%s%s", prefix, name);
    if (!all->names[all->count]) return WK_NO_MEMORY;

    all->tensors[all->count++] = tensor;
    return wk_check(tensor);
}

static wk_status list_tensors(contents *all) {
    size_t most = 1;
    for (int i = 0; i < all->part_count; i++) {
        if (wk_module_check(all->parts[i].module) != WK_OK) return wk_last_status();
        most += (size_t)wk_module_count(all->parts[i].module);
    }

    all->names = (char **)wk_new(most * sizeof(char *));
    all->tensors = (wk_tensor **)wk_new(most * sizeof(wk_tensor *));
    all->stored = (wk_tensor **)wk_new(most * sizeof(wk_tensor *));
    if (!all->names || !all->tensors || !all->stored) return WK_NO_MEMORY;

    wk_status status = WK_OK;
    for (const part *each = all->parts; each < all->parts + all->part_count; each++) {
        for (int64_t i = 0; status == WK_OK && i < wk_module_count(each->module); i++) {
            const char *name = wk_module_name(each->module, i);
            wk_tensor *tensor = wk_module_get(each->module, name);
            const bool is_frozen = wk_module_is_parameter(each->module, name) && !wk_requires_grad(tensor);
            if (!is_frozen || !each->skip_frozen) status = list_tensor(all, each->prefix, name, tensor);
        }
    }
    if (status != WK_OK || !all->is_checkpoint) return status;
    return list_tensor(all, "", GENERATOR, wk_module_generator(all->parts[0].module));
}

static void free_list(contents *all) {
    for (int64_t i = 0; i < all->count; i++) free(all->names[i]);
    free((void *)all->names);
    free((void *)all->tensors);
    free((void *)all->stored);
}

static wk_status save(const char *path, contents *all, const wk_save_options *options) {
    const wk_scope scope = wk_scope_begin();
    const bool recording = wk_set_grad_enabled(false);
    wk_status status = list_tensors(all);
    if (status == WK_OK) status = wk_save(path, (const char *const *)all->names, all->tensors, all->count, options);
    wk_set_grad_enabled(recording);
    wk_scope_end(scope);
    free_list(all);
    return status;
}

static bool is_float(wk_dtype dtype) {
    return dtype >= WK_F16 && dtype <= WK_F64;
}

typedef struct description {
    char text[WK_MAX_RANK * 22 + 16];
} description;

static description describe(const wk_tensor *tensor) {
    description made;
    size_t length = (size_t)snprintf(made.text, sizeof made.text, "%s [", wk_dtype_name(wk_dtype_of(tensor)));
    for (int axis = 0; axis < wk_rank(tensor); axis++)
        length += (size_t)snprintf(made.text + length, sizeof made.text - length, "%s%" PRId64, axis ? ", " : "",
                                   wk_size(tensor, axis));
    snprintf(made.text + length, sizeof made.text - length, "]");
    return made;
}

static bool fits(const wk_tensor *stored, const wk_tensor *tensor, bool casts) {
    bool alike = wk_dtype_of(stored) == wk_dtype_of(tensor);
    if (casts) alike |= is_float(wk_dtype_of(stored)) && is_float(wk_dtype_of(tensor));
    for (int axis = 0; axis < wk_rank(tensor); axis++) alike &= wk_size(stored, axis) == wk_size(tensor, axis);
    return alike && wk_rank(stored) == wk_rank(tensor);
}

static bool comes_under_another_name(const contents *all, const wk_weights *file, int64_t index) {
    for (int64_t i = 0; i < all->count; i++)
        if (all->tensors[i] == all->tensors[index] && wk_weights_has(file, all->names[i])) return true;
    return false;
}

static wk_status find_stored(const char *path, contents *all, const wk_weights *file) {
    for (int64_t i = 0; i < all->count; i++) {
        const char *name = all->names[i];
        if (!wk_weights_has(file, name)) {
            if (comes_under_another_name(all, file, i)) continue;
            return wk_fail(WK_INVALID, "%s has no tensor '%s'", path, name);
        }

        all->stored[i] = wk_weights_get(file, name);
        if (wk_check(all->stored[i]) != WK_OK) return wk_last_status();
        if (!fits(all->stored[i], all->tensors[i], !all->is_checkpoint))
            return wk_fail(WK_INVALID, "%s has '%s' as %s, and it is needed as %s", path, name,
                           describe(all->stored[i]).text, describe(all->tensors[i]).text);

        bool is_broadcast = false;
        for (int axis = 0; axis < wk_rank(all->tensors[i]); axis++)
            is_broadcast |= wk_size(all->tensors[i], axis) > 1 && wk_stride(all->tensors[i], axis) == 0;
        if (wk_numel(all->tensors[i]) > 0 && (is_broadcast || wk_is_read_only(all->tensors[i])))
            return wk_fail(WK_INVALID, "cannot load '%s' into a tensor that is read-only or broadcast", name);
    }
    return WK_OK;
}

static wk_status check_nothing_left(const char *path, const contents *all, const wk_weights *file) {
    for (int64_t i = 0; i < wk_weights_count(file); i++) {
        const char *name = wk_weights_name(file, i);
        for (const part *each = all->parts; each < all->parts + all->part_count; each++)
            if (wk_starts_with(name, each->prefix) && !wk_module_has(each->module, name + strlen(each->prefix)))
                return wk_fail(WK_INVALID, "%s has a tensor '%s', for which there is no place", path, name);
    }
    return WK_OK;
}

static wk_status check_version(const char *path, const char *version, bool required) {
    if (!version) return required ? wk_fail(WK_INVALID, "%s is not a checkpoint of wk_save_checkpoint", path) : WK_OK;
    if (strcmp(version, VERSION) == 0) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s is a checkpoint of version %.20s, and Wick %s reads version " VERSION, path,
                   version, wk_version());
}

static wk_status load(const char *path, contents *all) {
    wk_weights *file = wk_weights_open(path);
    if (!file) return wk_last_status();

    const char *version = wk_weights_metadata(file, VERSION_KEY);
    if (version) all->parts[0].prefix = MODEL;

    const wk_scope scope = wk_scope_begin();
    const bool recording = wk_set_grad_enabled(false);
    wk_status status = check_version(path, version, all->is_checkpoint);
    if (status == WK_OK) status = list_tensors(all);
    if (status == WK_OK) status = find_stored(path, all, file);
    if (status == WK_OK) status = check_nothing_left(path, all, file);

    for (int64_t i = 0; status == WK_OK && i < all->count; i++) {
        const wk_scope copying = wk_scope_begin();
        if (all->stored[i]) status = wk_check(wk_copy_(all->tensors[i], all->stored[i]));
        wk_scope_end(copying);
    }

    wk_set_grad_enabled(recording);
    wk_scope_end(scope);
    free_list(all);
    wk_weights_close(file);
    return status;
}

wk_status wk_save_module(const char *path, const wk_module *module) {
    return save(path, &(contents){.part_count = 1, .parts = {{"", module, false}}}, NULL);
}

wk_status wk_load_module(const char *path, wk_module *module) {
    return load(path, &(contents){.part_count = 1, .parts = {{"", module, false}}});
}

static contents checkpoint_of(const wk_module *module, const wk_optimizer *optimizer,
                              const wk_checkpoint_options *options) {
    contents all = {.part_count = 1, .parts = {{MODEL, module, options->skip_frozen}}, .is_checkpoint = true};
    if (optimizer) all.parts[all.part_count++] = (part){OPTIMIZER, wk_optimizer_state(optimizer), false};
    if (options->extra) all.parts[all.part_count++] = (part){EXTRA, options->extra, false};
    return all;
}

wk_status wk_save_checkpoint(const char *path, const wk_module *module, const wk_optimizer *optimizer,
                             const wk_checkpoint_options *given) {
    wk_checkpoint_options options;
    if (wk_read_options("wk_save_checkpoint", &options, sizeof options, given) != WK_OK) return wk_last_status();

    contents all = checkpoint_of(module, optimizer, &options);
    const char *keys[] = {VERSION_KEY, "notes"};
    const char *values[] = {VERSION, options.notes};
    return save(path, &all,
                WK_OPTIONS(wk_save_options, .metadata_count = options.notes ? 2 : 1, .metadata_keys = keys,
                           .metadata_values = values));
}

wk_status wk_load_checkpoint(const char *path, wk_module *module, wk_optimizer *optimizer,
                             const wk_checkpoint_options *given) {
    wk_checkpoint_options options;
    if (wk_read_options("wk_load_checkpoint", &options, sizeof options, given) != WK_OK) return wk_last_status();

    contents all = checkpoint_of(module, optimizer, &options);
    return load(path, &all);
}
