// The ops that neural networks are made of. Operands may have any layout and must share a device. Data and weights
// are f32, f16 or bf16, all of one dtype; sums are kept in f32. Indices and lengths are i64 or i32.
//
// An index out of range is an error on every device. The CPU reports it at once; a GPU reports it at the next read or
// wk_synchronize of the thread that queued the op or ran its graph.
#ifndef WICK_FUNCTIONAL_H
#define WICK_FUNCTIONAL_H

#include <wick/norms.h>

// Rows of `table` [entries, width], of any dtype, picked by `ids` [...]: gives [..., width].
WK_API wk_tensor *wk_embedding(wk_tensor *ids, wk_tensor *table);

// x [..., in] times the transpose of `weight` [out, in], plus `bias` [out] unless NULL: gives [..., out].
WK_API wk_tensor *wk_linear(wk_tensor *x, wk_tensor *weight, wk_tensor *bias);

// Which two channels rotary embedding turns by angle i of n.
typedef enum wk_rope_pairing {
    WK_ROPE_HALVES = 0,   // i and n + i, as in Hugging Face checkpoints
    WK_ROPE_ADJACENT = 1, // 2i and 2i + 1
} wk_rope_pairing;

// Rotary position embedding of x [..., width], of rank 4 at most. `cosines` and `sines` are [..., n], with leading
// axes that broadcast to x's, and are used in f32. Each pair (a, b) becomes (a cos - b sin, b cos + a sin); channels
// from 2n on pass through.
WK_API wk_tensor *wk_rope(wk_tensor *x, wk_tensor *cosines, wk_tensor *sines, wk_rope_pairing pairing);

// With `count` keys and `length` queries, query i stands at position count - length + i: the last query stands at the
// last key, as a KV cache needs.
typedef struct wk_attention_options {
    size_t size;
    double scale;           // multiplies the scores; 1 / sqrt(head_dim) by default
    bool causal;            // a query sees no key after its own position
    int64_t window;         // if positive, a query sees no key `window` or more positions before its own
    wk_tensor *key_lengths; // [batch]: each sequence's count of keys; what lies past it has no effect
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
