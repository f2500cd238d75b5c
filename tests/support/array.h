// Arrays of doubles on the host, which stand beside tensors as their inputs and their expected values.
#ifndef WICK_TESTS_SUPPORT_ARRAY_H
#define WICK_TESTS_SUPPORT_ARRAY_H

#include "support/harness.h"
#include "support/numbers.h"

// How a tensor lies in its storage. Gaps hold NaN, or a fixed integer, so that a stray read or write shows.
typedef enum layout {
    PACKED,
    OFFSET,         // packed, but one element into the storage, and so unaligned
    PADDED,         // an odd gap around each row
    SPACED,         // a gap around each row that keeps its alignment
    STEPPED,        // every other element
    TRANSPOSED,     // the last two axes swapped
    HEADS_LAST,     // the two axes before the last swapped
    REPEATED_FIRST, // stride 0 on the first axis
    REPEATED_LAST,  // stride 0 on the last axis
    LAYOUT_COUNT,
    WRITABLE_LAYOUT_COUNT = REPEATED_FIRST,
} layout;

// Lasts until the case ends.
typedef struct array {
    wk_dtype dtype;
    wk_shape shape;
    int64_t count;
    double *values; // row-major
    double *errors; // how far from each value a right result may be

    // Set by upload.
    layout layout;
    wk_tensor *tensor;
    wk_tensor *storage; // the flat tensor that `tensor` is a view of
} array;

// All zeros, and not yet on the device.
array *new_array(wk_dtype dtype, wk_shape shape);

// Floats from -`scale` to `scale`; integers of either sign, over the whole range of the narrow dtypes.
void randomize(array *x, double scale);

// Rounds the values to the dtype, puts them on the device and adds the operand to the case's name. Returns `x`.
// A repeated layout first repeats the values.
array *upload(array *x, layout kind);

// Writes changed values into the same memory.
void upload_again(array *x);

// Writes new random values into the same memory.
void change(array *x);

// Both of these upload.
array *random_array(wk_dtype dtype, wk_shape shape, layout kind);
array *array_of(wk_dtype dtype, wk_shape shape, const double *values);

#define VECTOR(dtype, ...) array_of(dtype, WK_SHAPE(COUNT(((double[]){__VA_ARGS__}))), (double[]){__VA_ARGS__})

// NULL for NULL.
wk_tensor *tensor_of(const array *x);

// A tensor's values, or NULL with the error set.
array *download(wk_tensor *tensor);

// What the storage of an uploaded array should hold now, gaps included.
array *storage_image(const array *x);

// The index into an operand of `shape` that broadcasting gives to element `index` of `result`.
int64_t broadcast_index(wk_shape shape, wk_shape result, int64_t index);
wk_shape broadcast_shapes(wk_shape a, wk_shape b);

int64_t count_of(wk_shape shape);

// Such as "[2, 3]", in scratch memory.
const char *shape_text(wk_shape shape);

#endif
