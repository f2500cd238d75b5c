// Working out where a pickled tensor's values are.
#include <stdio.h>
#include <string.h>

#include "formats/pytorch/objects.h"

// A broadcast view may stand for far more than its file holds. This keeps sums over a file's tensors in range.
#define LARGEST_TENSOR ((int64_t)1 << 40)

enum { LONGEST_KEY = 64, MOST_WRAPPERS = 4 };
enum { STORAGE, OFFSET, SIZES, STRIDES, REQUIRES_GRAD, HOOKS, DTYPE };

typedef struct subject {
    const wk_torch_file *file;
    const char *name;
} subject;

static wk_status fail(const subject *about, wk_status status, const char *problem) {
    return wk_fail(status, "%s%s: tensor '%s' %s", about->file->records.file->path,
                   status == WK_CORRUPT ? " is damaged" : "", about->name, problem);
}

static bool is_tuple(const wk_pickled *value, uint32_t least) {
    return value->kind == WK_PICKLED_TUPLE && value->count >= least;
}

static bool read_count(const wk_pickled *value, int64_t *count) {
    if (value->kind != WK_PICKLED_INTEGER || value->integer < 0) return false;
    *count = value->integer;
    return true;
}

static bool has_role(const wk_pickled *value, wk_torch_role role) {
    return wk_torch_name_of(value) && wk_torch_name_of(value)->role == role;
}

// ("storage", class, key, device, count), and in the older format then None or a view: (key, first, count).
bool wk_torch_storage_of(const wk_pickled *value, wk_torch_storage *storage) {
    if (value->kind != WK_PICKLED_REFERENCE || !is_tuple(value->items[0], 5)) return false;

    wk_pickled *const *parts = value->items[0]->items;
    *storage = (wk_torch_storage){.type = wk_torch_name_of(parts[1]), .key = parts[2]};
    if (!has_role(parts[1], WK_TORCH_STORAGE) || parts[2]->kind != WK_PICKLED_TEXT || parts[2]->count > LONGEST_KEY ||
        !read_count(parts[4], &storage->count))
        return false;

    if (value->items[0]->count == 5 || parts[5]->kind == WK_PICKLED_NONE) return true;
    return is_tuple(parts[5], 3) && read_count(parts[5]->items[1], &storage->first) &&
           read_count(parts[5]->items[2], &storage->count);
}

// Looks through parameters and attributes for the arguments that make the tensor itself. NULL if there are none.
static const wk_pickled *unwrap(const wk_pickled *call, bool *is_typed) {
    const wk_pickled *callee = call->items[0];
    const wk_pickled *arguments = call->items[1];
    for (int i = 0; i < MOST_WRAPPERS && is_tuple(arguments, 1); i++) {
        *is_typed = has_role(callee, WK_TORCH_TYPED_TENSOR);
        if (*is_typed || has_role(callee, WK_TORCH_TENSOR))
            return is_tuple(arguments, *is_typed ? DTYPE + 1 : STRIDES + 1) ? arguments : NULL;

        const wk_pickled *first = arguments->items[0];
        if (has_role(callee, WK_TORCH_PARAMETER) && first->kind == WK_PICKLED_CALL) {
            callee = first->items[0];
            arguments = first->items[1];
        } else if (has_role(callee, WK_TORCH_WITH_ATTRIBUTES) && is_tuple(arguments, 3)) {
            callee = first;
            arguments = arguments->items[2];
        }
    }
    return NULL;
}

static wk_status read_axes(const subject *about, const wk_pickled *list, wk_shape *axes) {
    const bool is_size = list->kind == WK_PICKLED_CALL && has_role(list->items[0], WK_TORCH_SIZE);
    if (is_size && is_tuple(list->items[1], 1)) list = list->items[1]->items[0];
    if (!is_tuple(list, 0)) return fail(about, WK_CORRUPT, "has wrong sizes or strides");
    if (list->count > WK_MAX_RANK) return fail(about, WK_UNSUPPORTED, "has more than 8 axes");

    axes->rank = (int)list->count;
    for (int axis = 0; axis < axes->rank; axis++)
        if (!read_count(list->items[axis], &axes->sizes[axis]))
            return fail(about, WK_CORRUPT, "has wrong sizes or strides");
    return WK_OK;
}

// The stride of an axis of size 1 may be anything, so it is cleared.
static bool is_packed(wk_stored_tensor *tensor) {
    bool packed = true;
    int64_t stride = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (tensor->shape.sizes[axis] == 1) tensor->strides.sizes[axis] = 0;
        packed &= tensor->shape.sizes[axis] == 1 || tensor->strides.sizes[axis] == stride;
        stride *= tensor->shape.sizes[axis];
    }
    return packed;
}

static wk_status locate_storage(const subject *about, const wk_pickled *key, wk_stored_tensor *place) {
    const wk_records *records = &about->file->records;
    char name[sizeof "data/" + LONGEST_KEY];
    const int length =
        snprintf(name, sizeof name, "%s%.*s", about->file->is_archive ? "data/" : "", (int)key->count, key->bytes);
    const wk_record *record = wk_records_find(records, name, (size_t)length);
    if (record && about->file->is_archive) return wk_locate_entry(records, record, place);
    if (!record || !record->offset) return fail(about, WK_CORRUPT, "has no storage in the file");

    *place = (wk_stored_tensor){.file = records->file, .offset = record->offset, .bytes = record->bytes};
    return WK_OK;
}

// Each comparison divides, since the file's numbers could overflow a product.
static wk_status place_values(const subject *about, const wk_torch_storage *storage, int64_t first, int64_t width,
                              wk_stored_tensor *tensor) {
    wk_stored_tensor place = {0};
    const wk_status status = locate_storage(about, storage->key, &place);
    if (status != WK_OK) return status;

    const int64_t storage_width = storage->type->element_bytes;
    if (storage->count > place.bytes / storage_width - storage->first)
        return fail(about, WK_CORRUPT, "has a storage that is smaller than it says");

    const int64_t span = wk_stored_span(tensor);
    if (span < 0 || span > storage->count * storage_width / width - first)
        return fail(about, WK_CORRUPT, "reaches past the end of its storage");

    tensor->entry = place.entry;
    tensor->entry_bytes = place.entry_bytes;
    tensor->offset = place.offset + storage->first * storage_width + first * width;
    return WK_OK;
}

// A flag says that the values are to be negated or conjugated as they are read.
static bool has_flags(const wk_pickled *arguments, bool is_typed) {
    const uint32_t place = is_typed ? DTYPE + 1 : DTYPE;
    return arguments->count > place && arguments->items[place]->kind == WK_PICKLED_DICT &&
           arguments->items[place]->count > 0;
}

static void set_dtype(wk_stored_tensor *tensor, const wk_torch_name *type, bool is_flagged) {
    const char *name = type->dtype           ? wk_dtype_name(type->dtype)
                       : type->foreign_dtype ? type->foreign_dtype
                                             : type->name + strlen("torch.");
    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "%s%s", is_flagged && type->dtype ? "negated " : "", name);
    tensor->dtype = is_flagged ? WK_NO_DTYPE : type->dtype;
}

wk_status wk_torch_describe_tensor(const wk_torch_file *file, const char *name, const wk_pickled *call,
                                   wk_stored_tensor *tensor) {
    const subject about = {file, name};
    bool is_typed = false;
    const wk_pickled *arguments = unwrap(call, &is_typed);
    wk_torch_storage storage;
    int64_t first;
    if (!arguments || !wk_torch_storage_of(arguments->items[STORAGE], &storage) ||
        !read_count(arguments->items[OFFSET], &first) ||
        (is_typed && !has_role(arguments->items[DTYPE], WK_TORCH_DTYPE)))
        return fail(&about, WK_CORRUPT, "is not described as torch.save would");

    *tensor = (wk_stored_tensor){.file = file->records.file, .big_endian = file->big_endian};
    wk_status status = read_axes(&about, arguments->items[SIZES], &tensor->shape);
    if (status == WK_OK) status = read_axes(&about, arguments->items[STRIDES], &tensor->strides);
    if (status != WK_OK) return status;
    if (tensor->strides.rank != tensor->shape.rank) return fail(&about, WK_CORRUPT, "has wrong sizes or strides");

    const wk_torch_name *type = is_typed ? wk_torch_name_of(arguments->items[DTYPE]) : storage.type;
    const int64_t elements = wk_stored_bytes(tensor); // it has no dtype yet
    set_dtype(tensor, type, has_flags(arguments, is_typed));
    if (elements < 0 || elements > LARGEST_TENSOR / type->element_bytes || wk_stored_bytes(tensor) < 0)
        return fail(&about, WK_UNSUPPORTED, "is past the limit of 1 TiB");
    if (elements == 0) return WK_OK;

    tensor->bytes = elements * type->element_bytes;
    const bool packed = is_packed(tensor);
    status = place_values(&about, &storage, first, type->element_bytes, tensor);
    if (packed) tensor->strides.rank = 0;
    return status;
}
