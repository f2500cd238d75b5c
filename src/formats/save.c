// wk_save: checking what is to be written, and reading it from its device piece by piece.
#include "formats/save.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include <wick/views.h>

#include "core/options.h"
#include "formats/json.h"
#include "formats/numpy.h"
#include "formats/utf8.h"
#include "hub/paths.h"

// Within what every reader takes, with the few JSON objects or entries that a file has besides.
enum { MOST_NAMES = 250 * 1000, MOST_NAME_BYTES = 50 * 1000 * 1000 };
_Static_assert(MOST_NAMES + 2 <= WK_JSON_MAX_OBJECTS && (int)MOST_NAMES <= WK_MAX_FILE_TENSORS, "a saved file opens");

typedef enum file_format { SAFETENSORS, NPY, NPZ } file_format;

// A piece is a stretch of the first axis whose entries fit in one.
wk_status wk_read_piece(wk_tensor *tensor, int64_t done, char *piece, size_t *bytes) {
    const wk_scope scope = wk_scope_begin();
    while (wk_packed_bytes(tensor) > WK_PIECE_BYTES) {
        const int64_t entry_bytes = wk_packed_bytes(tensor) / wk_size(tensor, 0);
        const int64_t first = done / entry_bytes;
        done %= entry_bytes;
        tensor = entry_bytes > WK_PIECE_BYTES ? wk_select(tensor, 0, first)
                                              : wk_slice(tensor, 0, first, first + WK_PIECE_BYTES / entry_bytes, 1);
    }

    *bytes = (size_t)wk_packed_bytes(tensor);
    const wk_status status = wk_read(tensor, piece, *bytes);
    wk_scope_end(scope);
    return status;
}

wk_status wk_write_values(const wk_saving *saving, wk_tensor *tensor) {
    wk_status status = WK_OK;
    size_t bytes = 0;
    for (int64_t done = 0; status == WK_OK && done < wk_packed_bytes(tensor); done += (int64_t)bytes) {
        status = wk_read_piece(tensor, done, saving->piece, &bytes);
        if (status == WK_OK) status = wk_draft_write(&saving->draft, saving->piece, bytes);
    }
    return status;
}

static wk_status write_npy(const wk_saving *saving) {
    const wk_npy_header header = wk_npy_header_for(saving->tensors[0]);
    const wk_status status = wk_draft_write(&saving->draft, header.text, header.bytes);
    return status == WK_OK ? wk_write_values(saving, saving->tensors[0]) : status;
}

static wk_status check_texts(const char *what, int64_t count, const char *const *texts) {
    for (int64_t i = 0; i < count; i++) {
        if (!texts || !texts[i]) return wk_fail(WK_INVALID, "wk_save: %s %" PRId64 " is NULL", what, i);

        const size_t length = strlen(texts[i]);
        const size_t valid = wk_utf8_valid_length(texts[i], length);
        if (valid < length)
            return wk_fail(WK_INVALID, "wk_save: %s %" PRId64 " is not UTF-8 at byte %zu", what, i, valid);
    }
    return WK_OK;
}

static int compare_texts(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static wk_status check_keys(const char *what, int64_t count, const char *const *keys) {
    wk_status status = check_texts(what, count, keys);
    size_t bytes = 0;
    for (int64_t i = 0; status == WK_OK && i < count; i++) bytes += strlen(keys[i]);
    if (bytes > MOST_NAME_BYTES)
        return wk_fail(WK_UNSUPPORTED, "wk_save: the %ss pass the limit of %d bytes in all", what, MOST_NAME_BYTES);
    if (status != WK_OK || count < 2) return status;

    const char **sorted = wk_new((size_t)count * sizeof *sorted);
    if (!sorted) return WK_NO_MEMORY;
    memcpy(sorted, keys, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_texts);

    for (int64_t i = 1; status == WK_OK && i < count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            status = wk_fail(WK_INVALID, "wk_save: the %s '%s' is given twice", what, sorted[i]);
    free(sorted);
    return status;
}

static wk_status check_tensors(const wk_saving *saving, file_format format) {
    for (int64_t i = 0; i < saving->count; i++) {
        if (!saving->tensors || !saving->tensors[i])
            return wk_fail(WK_INVALID, "wk_save: tensor %" PRId64 " is NULL", i);
        if (wk_check(saving->tensors[i]) != WK_OK) return wk_last_status();
        if (wk_dtype_is_quantized(wk_dtype_of(saving->tensors[i])))
            return wk_fail(WK_UNSUPPORTED, "wk_save: tensor %" PRId64 " is %s, which this format lacks; dequantize it",
                           i, wk_dtype_name(wk_dtype_of(saving->tensors[i])));
        if (format != SAFETENSORS && wk_dtype_of(saving->tensors[i]) == WK_BF16)
            return wk_fail(WK_UNSUPPORTED,
                           "wk_save: tensor '%s' is bf16, which NumPy lacks; cast it to f32, or save it as safetensors",
                           format == NPZ ? saving->names[i] : "arr_0");
    }
    return WK_OK;
}

static wk_status check_contents(const wk_saving *saving, file_format format) {
    const wk_save_options *options = &saving->options;
    if (saving->count < 0 || options->metadata_count < 0) return wk_fail(WK_INVALID, "wk_save: a count is negative");
    if (saving->count > MOST_NAMES - options->metadata_count)
        return wk_fail(WK_UNSUPPORTED, "wk_save: a file holds at most %d tensors and metadata keys", MOST_NAMES);
    if (format == NPY && saving->count != 1)
        return wk_fail(WK_INVALID, "wk_save: an .npy file holds one tensor, not %" PRId64 "; use .npz", saving->count);
    if (format != SAFETENSORS && options->metadata_count > 0)
        return wk_fail(WK_INVALID, "wk_save: NumPy's formats have no metadata; use safetensors");

    wk_status status = format == NPY ? WK_OK : check_keys("name", saving->count, saving->names);
    if (status == WK_OK) status = check_keys("metadata key", options->metadata_count, options->metadata_keys);
    if (status == WK_OK) status = check_texts("metadata value", options->metadata_count, options->metadata_values);
    return status == WK_OK ? check_tensors(saving, format) : status;
}

static wk_status choose_format(const char *path, file_format *format) {
    if (!path || !*path) return wk_fail(WK_INVALID, "wk_save: there is no path");

    const char *ending = strrchr(path, '.') ? strrchr(path, '.') : "";
    if (strcasecmp(ending, ".json") == 0 || strcasecmp(ending, ".gguf") == 0)
        return wk_fail(WK_UNSUPPORTED, "wk_save: cannot write %s files; end the name in .safetensors, .npz or .npy",
                       ending);

    *format = strcasecmp(ending, ".npy") == 0 ? NPY : strcasecmp(ending, ".npz") == 0 ? NPZ : SAFETENSORS;
    return WK_OK;
}

// Only a large save looks for abandoned drafts, or filling a folder with small files would take quadratic time.
static bool is_large(const wk_saving *saving) {
    int64_t lacking = WK_PIECE_BYTES;
    for (int64_t i = 0; i < saving->count && lacking > 0; i++) lacking -= wk_packed_bytes(saving->tensors[i]);
    return lacking <= 0;
}

wk_status wk_save(const char *path, const char *const *names, wk_tensor *const *tensors, int64_t count,
                  const wk_save_options *options) {
    wk_saving saving = {.count = count, .names = names, .tensors = tensors};
    file_format format = SAFETENSORS;
    wk_status status = wk_read_options("wk_save", &saving.options, sizeof saving.options, options);
    if (status == WK_OK) status = choose_format(path, &format);
    if (status == WK_OK) status = check_contents(&saving, format);
    if (status != WK_OK) return status;

    saving.piece = malloc(WK_PIECE_BYTES);
    if (!saving.piece) return wk_out_of_memory();

    status = wk_draft_begin(&saving.draft, path);
    if (status == WK_OK && is_large(&saving)) wk_draft_remove_abandoned(&saving.draft);
    if (status == WK_OK)
        status = format == NPY   ? write_npy(&saving)
                 : format == NPZ ? wk_npz_write(&saving)
                                 : wk_safetensors_write(&saving);
    free(saving.piece);
    return wk_draft_end(&saving.draft, status);
}
