// Softmax attention. Operands may have any layout and must share a device. Queries, keys and values are f32, f16 or
// bf16, all of one dtype; sums are kept in f32. Lengths are i64 or i32.
//
// A length out of range is an error on every device. The CPU reports it at once; a GPU reports it at the next read or
// wk_synchronize of the thread that queued the op or ran its graph. A call with nothing to compute reads no lengths.
#ifndef WICK_ATTENTION_H
#define WICK_ATTENTION_H

#include <wick/tensor.h>

// With `count` keys and `length` queries, query i stands at position count - length + i: the last query stands at the
// last key, as a KV cache needs. With `is_causal` it stands at position i, as in PyTorch.
//
// A query sees the keys that all the options let it see.
typedef struct wk_attention_options {
    size_t size;
    double scale;           // multiplies the scores; 1 / sqrt(head_dim) by default
    double softcap;         // 1e-12 to 1e12: a scaled score s becomes softcap * tanh(s / softcap), before any mask
    bool causal;            // a query sees no key after its own position
    bool is_causal;         // the same, with the first query at the first key; not together with `causal`
    int64_t window;         // if positive, a query sees no key `window` or more positions from its own, on either side
    wk_tensor *key_lengths; // [batch]: each sequence's count of keys; what lies past it has no effect

    // Broadcasts to [batch, heads, length, keys]. A bool mask is true where a query sees a key. One in f32 or in the
    // queries' dtype is added to the scores, and hides a key with minus infinity.
    wk_tensor *mask;

    // If positive, the heads lie side by side, as a projection leaves them: q is [length, heads * head_dim] or
    // [batch, length, heads * head_dim], and k and v are the same with their own counts of heads and of keys.
    int64_t heads;

    // Relative terms, as in DeBERTa. Query i and key j are at distance d = i - j + keys - 1, whatever the key lengths,
    // and in bucket b = relative_buckets[d], or else b = d. Either table may be NULL. They have the queries' dtype and
    // are added before the scale; not together with `softcap`.
    wk_tensor *relative_keys;    // [heads or 1, buckets, head_dim]: adds q[i] . relative_keys[b] to a score
    wk_tensor *relative_queries; // the same: adds k[j] . relative_queries[b]
    wk_tensor *relative_buckets; // [length + keys - 1], i64 or i32
} wk_attention_options;

enum { WK_MAX_HEAD_DIM = 512 };

// softmax(q k^T * scale) v, without storing the scores. q is [batch, heads, length, head_dim]; k and v are
// [batch, kv_heads, keys, head_dim], where kv_heads divides heads. The result has q's shape, laid out so that merging
// its heads (transpose 1 and 2, then reshape) copies nothing. A query that sees no key gives zeros.
WK_API wk_tensor *wk_attention(wk_tensor *q, wk_tensor *k, wk_tensor *v, const wk_attention_options *options);

// Writes `values` [batch, heads, length, head_dim] into `cache` [batch, heads, capacity, head_dim], in place, at
// positions starts[b] onward for sequence b, and returns `cache`. The cache's last axis must be packed.
WK_API wk_tensor *wk_cache_write_(wk_tensor *cache, wk_tensor *values, wk_tensor *starts);

#endif
