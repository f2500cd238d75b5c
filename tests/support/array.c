// Makes arrays, lays them out on the device and reads them back.
#include "support/array.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct layout_recipe {
    const char *name;
    int offset;
    int gap_before;
    int gap_after;
    int step;
    int swapped; // this axis, counted back from the last, trades places with the one after it
} layout_recipe;

static const layout_recipe recipes[LAYOUT_COUNT] = {
    [PACKED] = {"packed", .step = 1},
    [OFFSET] = {"offset", .offset = 1, .step = 1},
    [PADDED] = {"padded", .gap_before = 1, .gap_after = 2, .step = 1},
    [SPACED] = {"spaced", .gap_before = 16, .gap_after = 16, .step = 1},
    [STEPPED] = {"stepped", .step = 2},
    [TRANSPOSED] = {"transposed", .step = 1, .swapped = 1},
    [HEADS_LAST] = {"heads-last", .step = 1, .swapped = 2},
    [REPEATED_FIRST] = {"repeated-first", .step = 1},
    [REPEATED_LAST] = {"repeated-last", .step = 1},
};

// Every storage ends in a gap, which a kernel that runs past the last row reads or writes.
enum { TAIL = 16, GAP_INTEGER = 85 };

typedef struct placement {
    wk_shape stored; // packed in the storage, from the recipe's offset
    int swapped;     // an axis, or negative
    int64_t first;
    int64_t strides[WK_MAX_RANK];
} placement;

int64_t count_of(wk_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.sizes[axis];
    return count;
}

const char *shape_text(wk_shape shape) {
    enum { BYTES = 256 };
    char *text = scratch(BYTES, 1);

    int length = snprintf(text, BYTES, "[");
    for (int axis = 0; axis < shape.rank; axis++)
        length += snprintf(text + length, BYTES - length, "%s%lld", axis ? ", " : "", (long long)shape.sizes[axis]);
    snprintf(text + length, BYTES - length, "]");
    return text;
}

wk_shape broadcast_shapes(wk_shape a, wk_shape b) {
    wk_shape result = a.rank >= b.rank ? a : b;
    const wk_shape shorter = a.rank >= b.rank ? b : a;

    for (int back = 1; back <= shorter.rank; back++)
        if (result.sizes[result.rank - back] == 1)
            result.sizes[result.rank - back] = shorter.sizes[shorter.rank - back];
    return result;
}

int64_t broadcast_index(wk_shape shape, wk_shape result, int64_t index) {
    int64_t found = 0;
    int64_t stride = 1;
    for (int back = 1; back <= shape.rank; back++) {
        const int64_t size = result.sizes[result.rank - back];
        if (shape.sizes[shape.rank - back] != 1) found += index % size * stride;
        stride *= shape.sizes[shape.rank - back];
        index /= size;
    }
    return found;
}

array *new_array(wk_dtype dtype, wk_shape shape) {
    array *x = scratch(1, sizeof *x);
    x->dtype = dtype;
    x->shape = shape;
    x->count = count_of(shape);
    x->values = scratch(x->count, sizeof(double));
    x->errors = scratch(x->count, sizeof(double));
    return x;
}

void randomize(array *x, double scale) {
    // Integers of this size are exact in f32 and their products in a double, yet the products overflow i32.
    const double integer_scale = 1 << 20;

    for (int64_t i = 0; i < x->count; i++) {
        const double real = random_real();
        x->values[i] = x->dtype == WK_BOOL ? real > 0 : real * (is_float(x->dtype) ? scale : integer_scale);
    }
}

static void swap_with_next(int64_t *list, int axis) {
    const int64_t first = list[axis];
    list[axis] = list[axis + 1];
    list[axis + 1] = first;
}

static placement place(const array *x) {
    const layout_recipe *recipe = &recipes[x->layout];
    const int last = x->shape.rank - 1;
    placement where = {.stored = x->shape, .swapped = -1, .first = recipe->offset};
    if (last < 0) return where;

    const int repeated = x->layout == REPEATED_FIRST ? 0 : x->layout == REPEATED_LAST ? last : -1;
    if (repeated >= 0) where.stored.sizes[repeated] = 1;
    if (recipe->swapped) where.swapped = last - recipe->swapped;
    if (where.swapped >= 0) swap_with_next(where.stored.sizes, where.swapped);
    where.stored.sizes[last] = recipe->gap_before + where.stored.sizes[last] * recipe->step + recipe->gap_after;
    where.first += recipe->gap_before;

    where.strides[last] = 1;
    for (int axis = last; axis > 0; axis--) where.strides[axis - 1] = where.strides[axis] * where.stored.sizes[axis];
    where.strides[last] = recipe->step;
    if (where.swapped >= 0) swap_with_next(where.strides, where.swapped);
    if (repeated >= 0) where.strides[repeated] = 0;
    return where;
}

// Where each element lies in the storage.
static const int64_t *positions_of(const array *x, const placement *where) {
    int64_t *positions = scratch(x->count, sizeof *positions);
    if (x->count == 0) return positions;

    positions[0] = where->first;
    int64_t done = 1;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        for (int64_t i = done; i < done * x->shape.sizes[axis]; i++)
            positions[i] = positions[i - done] + where->strides[axis];
        done *= x->shape.sizes[axis];
    }
    return positions;
}

static array *image_at(const array *x, const placement *where, const int64_t *positions) {
    array *image = new_array(x->dtype, WK_SHAPE(recipes[x->layout].offset + count_of(where->stored) + TAIL));
    const double gap = is_float(x->dtype) ? NAN : round_to(x->dtype, GAP_INTEGER);

    for (int64_t i = 0; i < image->count; i++) image->values[i] = gap;
    for (int64_t i = 0; i < x->count; i++) {
        image->values[positions[i]] = x->values[i];
        if (x->errors[i] != 0) image->errors[positions[i]] = x->errors[i];
    }
    return image;
}

array *storage_image(const array *x) {
    const placement where = place(x);
    return image_at(x, &where, positions_of(x, &where));
}

void upload_again(array *x) {
    for (int64_t i = 0; i < x->count; i++) x->values[i] = round_to(x->dtype, x->values[i]);

    const placement where = place(x);
    const int64_t *positions = positions_of(x, &where);
    const array *image = image_at(x, &where, positions);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = image->values[positions[i]];

    void *elements = scratch(image->count, wk_dtype_bytes(x->dtype, 1));
    for (int64_t i = 0; i < image->count; i++) store_number(x->dtype, elements, i, image->values[i]);

    if (!x->storage)
        x->storage = wk_from_data(device, x->dtype, image->shape, elements);
    else if (wk_write(x->storage, elements, wk_dtype_bytes(x->dtype, image->count)) != WK_OK)
        fail_case("%s", wk_last_error());
}

array *upload(array *x, layout kind) {
    const layout_recipe *recipe = &recipes[kind];
    describe_case(", %s %s %s", wk_dtype_name(x->dtype), shape_text(x->shape), recipe->name);

    x->layout = kind;
    x->storage = NULL;
    upload_again(x);

    const placement where = place(x);
    wk_tensor *view = wk_reshape(wk_narrow(x->storage, 0, recipe->offset, count_of(where.stored)), where.stored);
    if (x->shape.rank > 0)
        view = wk_slice(view, -1, recipe->gap_before, wk_size(view, -1) - recipe->gap_after, recipe->step);
    if (where.swapped >= 0) view = wk_transpose(view, where.swapped, where.swapped + 1);
    x->tensor = wk_expand(view, x->shape);
    return x;
}

void change(array *x) {
    randomize(x, 1);
    upload_again(x);
}

array *random_array(wk_dtype dtype, wk_shape shape, layout kind) {
    array *x = new_array(dtype, shape);
    randomize(x, 1);
    return upload(x, kind);
}

array *array_of(wk_dtype dtype, wk_shape shape, const double *values) {
    array *x = new_array(dtype, shape);
    memcpy(x->values, values, (size_t)x->count * sizeof *values);
    return upload(x, PACKED);
}

wk_tensor *tensor_of(const array *x) {
    return x ? x->tensor : NULL;
}

array *download(wk_tensor *tensor) {
    if (wk_check(tensor) != WK_OK) return NULL;

    array *x = new_array(wk_dtype_of(tensor), wk_shape_of(tensor));
    void *elements = scratch(x->count, wk_dtype_bytes(x->dtype, 1));
    if (wk_read(tensor, elements, wk_dtype_bytes(x->dtype, x->count)) != WK_OK) return NULL;

    for (int64_t i = 0; i < x->count; i++) x->values[i] = load_number(x->dtype, elements, i);
    return x;
}
