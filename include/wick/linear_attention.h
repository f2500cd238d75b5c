// Linear attention, whose time grows with the length and not with its square. With a feature map phi,
//
//     out[i] = phi(q[i]) S / (phi(q[i]) . z + epsilon),    S = sum of phi(k[j])^T v[j],    z = sum of phi(k[j]),
//
// summed over the keys j that query i sees. Operands may have any layout and must share a device. Queries, keys and
// values are f32, f16 or bf16, all of one dtype; S and z are kept in f32. Lengths are i64 or i32, and one out of range
// is reported as attention.h says.
#ifndef WICK_LINEAR_ATTENTION_H
#define WICK_LINEAR_ATTENTION_H

#include <wick/attention.h>

typedef enum wk_feature_map {
    WK_FEATURES_ELU = 0,      // elu(x) + 1
    WK_FEATURES_RELU = 1,     // max(x, 0)
    WK_FEATURES_IDENTITY = 2, // x, for features that the caller has made
} wk_feature_map;

typedef struct wk_linear_attention_options {
    size_t size;
    wk_feature_map feature_map;
    bool causal;       // query i sees keys 0 to i; there must be as many keys as queries
    bool unnormalized; // out[i] = phi(q[i]) S
    double epsilon;    // positive; 1e-6 by default

    // [batch]: each sequence's count of keys; what lies past it has no effect. With `causal` it counts the queries too,
    // and the rows past it are zeros.
    wk_tensor *lengths;

    // The sums over earlier keys, which every query sees. The call adds its own keys to them, in place. A contiguous
    // f32 [batch, kv_heads, value_dim + 1, head_dim]: S transposed, and then z as the last row. It starts as zeros.
    wk_tensor *state;

    // If positive, the heads lie side by side, as a projection leaves them: q is [length, heads * head_dim] or
    // [batch, length, heads * head_dim], and k, v and the result are the same with their own sizes.
    int64_t heads;
} wk_linear_attention_options;

// q is [batch, heads, length, head_dim], k is [batch, kv_heads, keys, head_dim] and v is
// [batch, kv_heads, keys, value_dim], where kv_heads divides heads and head_dim is at most WK_MAX_HEAD_DIM. The result
// is [batch, heads, length, value_dim], laid out so that merging its heads (transpose 1 and 2, then reshape) copies
// nothing. A query that sees no key gives zeros.
WK_API wk_tensor *wk_linear_attention(wk_tensor *q, wk_tensor *k, wk_tensor *v,
                                      const wk_linear_attention_options *options);

#endif
