// The table of a checkpoint's tensors and metadata, whatever its format.
#include "formats/weights.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/last_error.h"
#include "core/shape.h"
#include "formats/archive.h"

typedef struct row {
    char *key;
    void *value;
    size_t arrival; // breaks ties between equal keys, as qsort is not stable
} row;

typedef struct table {
    row *rows;
    size_t count;
    size_t capacity;
} table;

struct wk_weights {
    char *name;
    const char *format;
    wk_weights_file *files;
    table tensors;  // of wk_stored_tensor
    table metadata; // of strings
};

static wk_status out_of_memory(const char *name) {
    return wk_fail(WK_NO_MEMORY, "out of memory while opening %s", name);
}

static bool add_row(table *list, const char *key, const void *value, size_t value_bytes) {
    if (list->count == list->capacity) {
        const size_t capacity = list->capacity ? 2 * list->capacity : 64;
        row *rows = realloc(list->rows, capacity * sizeof *rows);
        if (!rows) return false;
        list->rows = rows;
        list->capacity = capacity;
    }

    const row added = {.key = strdup(key), .value = malloc(value_bytes), .arrival = list->count};
    if (!added.key || !added.value) {
        free(added.key);
        free(added.value);
        return false;
    }

    memcpy(added.value, value, value_bytes);
    list->rows[list->count++] = added;
    return true;
}

static int compare_rows(const void *left, const void *right) {
    const row *a = left;
    const row *b = right;
    const int order = strcmp(a->key, b->key);
    return order ? order : (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static void sort_rows(table *list) {
    if (list->count) qsort(list->rows, list->count, sizeof *list->rows, compare_rows);
}

static void drop_repeats(table *list) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const row next = list->rows[i];
        if (kept && strcmp(list->rows[kept - 1].key, next.key) == 0) {
            free(next.key);
            free(next.value);
        } else {
            list->rows[kept++] = next;
        }
    }
    list->count = kept;
}

static int compare_key(const void *key, const void *element) {
    return strcmp(key, ((const row *)element)->key);
}

static const void *value_for(const table *list, const char *key) {
    if (!key || !list->count) return NULL;
    const row *found = bsearch(key, list->rows, list->count, sizeof *list->rows, compare_key);
    return found ? found->value : NULL;
}

static const char *key_at(const table *list, int64_t index) {
    return index >= 0 && (size_t)index < list->count ? list->rows[index].key : NULL;
}

static void free_rows(table *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->rows[i].key);
        free(list->rows[i].value);
    }
    free(list->rows);
}

int64_t wk_stored_bytes(const wk_stored_tensor *tensor) {
    // Empty axes stay out of the product, so that the strides of an empty tensor fit too.
    int64_t bytes = tensor->dtype ? (int64_t)wk_dtype_bytes(tensor->dtype, 1) : 1;
    bool is_empty = false;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const int64_t size = tensor->shape.sizes[axis];
        is_empty |= size == 0;
        if (size && __builtin_mul_overflow(bytes, size, &bytes)) return -1;
    }
    return is_empty ? 0 : bytes;
}

int64_t wk_stored_span(const wk_stored_tensor *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->shape.sizes[axis] - 1, tensor->strides.sizes[axis], &reach) ||
            __builtin_add_overflow(span, reach, &span))
            return -1;
    }
    return span;
}

wk_weights *wk_weights_new(const char *name) {
    wk_weights *weights = malloc(sizeof *weights);
    if (weights) *weights = (wk_weights){.name = strdup(name)};
    if (weights && weights->name) return weights;

    free(weights);
    out_of_memory(name);
    return NULL;
}

static wk_status open_file(wk_weights_file *file) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return wk_fail(errno == ENOENT ? WK_NOT_FOUND : WK_IO, "cannot open %s: %s", file->path, strerror(errno));
    if (!S_ISREG(facts.st_mode)) return wk_fail(WK_IO, "cannot map %s: it is not a regular file", file->path);

    file->bytes = facts.st_size;
    const size_t bytes = file->bytes < (int64_t)sizeof file->start ? (size_t)file->bytes : sizeof file->start - 1;
    return wk_weights_file_read(file, file->start, bytes, 0);
}

wk_weights_file *wk_weights_add_file(wk_weights *weights, const char *path) {
    wk_weights_file *file = malloc(sizeof *file);
    if (file) *file = (wk_weights_file){.next = weights->files, .path = strdup(path)};
    if (!file || !file->path) {
        free(file);
        out_of_memory(path);
        return NULL;
    }

    weights->files = file;
    return open_file(file) == WK_OK ? file : NULL;
}

wk_status wk_weights_add_tensor(wk_weights *weights, const char *name, const wk_stored_tensor *tensor) {
    return add_row(&weights->tensors, name, tensor, sizeof *tensor) ? WK_OK : out_of_memory(weights->name);
}

wk_status wk_weights_add_metadata(wk_weights *weights, const char *key, const char *value) {
    return add_row(&weights->metadata, key, value, strlen(value) + 1) ? WK_OK : out_of_memory(weights->name);
}

wk_status wk_weights_finish(wk_weights *weights, const char *format) {
    weights->format = format;
    sort_rows(&weights->metadata);
    drop_repeats(&weights->metadata);

    sort_rows(&weights->tensors);
    const row *rows = weights->tensors.rows;
    for (size_t i = 1; i < weights->tensors.count; i++) {
        const wk_stored_tensor *first = rows[i - 1].value;
        const wk_stored_tensor *second = rows[i].value;
        if (strcmp(rows[i - 1].key, rows[i].key) != 0) continue;

        if (first->file == second->file)
            return wk_fail(WK_CORRUPT, "%s has two tensors called '%s'", first->file->path, rows[i].key);
        return wk_fail(WK_CORRUPT, "tensor '%s' is in both %s and %s", rows[i].key, first->file->path,
                       second->file->path);
    }
    return WK_OK;
}

void wk_weights_close(wk_weights *weights) {
    if (!weights) return;

    while (weights->files) {
        wk_weights_file *file = weights->files;
        weights->files = file->next;
        wk_archive_close(file->archive);
        if (file->descriptor >= 0) close(file->descriptor);
        free(file->path);
        free(file);
    }
    free_rows(&weights->tensors);
    free_rows(&weights->metadata);
    free(weights->name);
    free(weights);
}

const wk_stored_tensor *wk_weights_find(const wk_weights *weights, const char *name) {
    if (!weights) {
        wk_fail_null("cannot look up a tensor", "wk_weights");
        return NULL;
    }
    if (!name) {
        wk_fail(WK_INVALID, "cannot look up a tensor: the name is NULL");
        return NULL;
    }

    const wk_stored_tensor *tensor = value_for(&weights->tensors, name);
    if (!tensor) wk_fail(WK_NOT_FOUND, "%s has no tensor '%s'", weights->name, name);
    return tensor;
}

const char *wk_weights_format(const wk_weights *weights) {
    return weights ? weights->format : NULL;
}

int64_t wk_weights_count(const wk_weights *weights) {
    return weights ? (int64_t)weights->tensors.count : 0;
}

const char *wk_weights_name(const wk_weights *weights, int64_t index) {
    return weights ? key_at(&weights->tensors, index) : NULL;
}

bool wk_weights_has(const wk_weights *weights, const char *name) {
    return weights && value_for(&weights->tensors, name);
}

wk_tensor *wk_weights_get(const wk_weights *weights, const char *name) {
    const wk_stored_tensor *tensor = wk_weights_find(weights, name);
    return tensor ? wk_load_tensor(name, tensor, true) : wk_error_tensor();
}

wk_tensor *wk_weights_get_constant(const wk_weights *weights, const char *name) {
    const wk_stored_tensor *tensor = wk_weights_find(weights, name);
    return tensor ? wk_load_tensor(name, tensor, false) : wk_error_tensor();
}

const char *wk_weights_dtype_name(const wk_weights *weights, const char *name) {
    const wk_stored_tensor *tensor = wk_weights_find(weights, name);
    return tensor ? tensor->dtype_name : NULL;
}

wk_shape wk_weights_shape(const wk_weights *weights, const char *name) {
    const wk_stored_tensor *tensor = wk_weights_find(weights, name);
    return tensor ? tensor->shape : (wk_shape){.rank = -1};
}

int64_t wk_weights_bytes(const wk_weights *weights, const char *name) {
    const wk_stored_tensor *tensor = wk_weights_find(weights, name);
    return tensor ? tensor->bytes : -1;
}

int64_t wk_weights_metadata_count(const wk_weights *weights) {
    return weights ? (int64_t)weights->metadata.count : 0;
}

const char *wk_weights_metadata_key(const wk_weights *weights, int64_t index) {
    return weights ? key_at(&weights->metadata, index) : NULL;
}

const char *wk_weights_metadata(const wk_weights *weights, const char *key) {
    return weights ? value_for(&weights->metadata, key) : NULL;
}

static bool same_axes(wk_shape first, wk_shape second) {
    return wk_shapes_equal(first, second);
}

bool wk_weights_are_one(const wk_weights *weights, const char *first, const char *second) {
    if (!wk_weights_has(weights, first) || !wk_weights_has(weights, second)) return false;

    const wk_stored_tensor *a = wk_weights_find(weights, first);
    const wk_stored_tensor *b = wk_weights_find(weights, second);
    return a->file == b->file && a->entry == b->entry && a->offset == b->offset && a->dtype == b->dtype &&
           same_axes(a->shape, b->shape) && same_axes(a->strides, b->strides);
}
