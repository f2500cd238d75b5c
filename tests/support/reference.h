// Every op as a plain float64 loop over arrays. Each takes the arguments of the function that it stands for.
//
// Those that fusion chains (binary ops, linear, rope and cache writes) carry their inputs' errors into their results.
#ifndef WICK_TESTS_SUPPORT_REFERENCE_H
#define WICK_TESTS_SUPPORT_REFERENCE_H

#include "core/op_table.h"
#include "support/array.h"

array *reference_unary(wk_op op, const array *x);
array *reference_binary(wk_op op, const array *a, const array *b); // of one dtype
array *reference_affine(const array *x, double scale, double shift);
array *reference_cast(const array *x, wk_dtype dtype);
array *reference_expand(const array *x, wk_shape shape);
array *reference_transpose(const array *x, int axis0, int axis1);
array *reference_narrow(const array *x, int axis, int64_t start, int64_t length);
array *reference_reshape(const array *x, wk_shape shape);

array *reference_matmul(const array *a, const array *b); // of rank 2 or more
array *reference_linear(const array *x, const array *weight, const array *bias);

array *reference_softmax(const array *x, int axis);
array *reference_rms_norm(const array *x, const array *weight, double epsilon);
array *reference_layer_norm(const array *x, const array *weight, const array *bias, double epsilon);

array *reference_embedding(const array *ids, const array *table);
array *reference_rope(const array *x, const array *cosines, const array *sines, wk_rope_pairing pairing);
void reference_cache_write(array *cache, const array *values, const array *starts);

// The lengths and the mask come as arrays, which may be NULL, and not from the options. The operands have four axes.
array *reference_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                           const wk_attention_options *options);
array *reference_masked_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                                  const array *mask, const wk_attention_options *options);

// Any of these may be NULL.
typedef struct relative_terms {
    const array *keys;
    const array *queries;
    const array *buckets;
} relative_terms;

array *reference_relative_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                                    const array *mask, relative_terms terms, const wk_attention_options *options);

// Those of q, k and v, given the `result` that attention gave, with its rounding, and that result's gradient.
void reference_attention_gradients(array *gradients[3], const array *q, const array *k, const array *v,
                                   const array *key_lengths, const array *mask, const array *result, const array *grad,
                                   const wk_attention_options *options);

// The product of the sizes after an axis, which may be negative.
int64_t count_after(wk_shape shape, int axis);

#endif
