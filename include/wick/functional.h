// The ops that neural networks are made of. Operands may have any layout and must share a device. Data and weights
// are f32, f16 or bf16, all of one dtype, unless a weight is quantized; sums are kept in f32. Indices and lengths are
// i64 or i32.
//
// An index out of range is an error on every device. The CPU reports it at once; a GPU reports it at the next read or
// wk_synchronize of the thread that queued the op or ran its graph.
#ifndef WICK_FUNCTIONAL_H
#define WICK_FUNCTIONAL_H

#include <wick/attention.h>
#include <wick/linear_attention.h>
#include <wick/norms.h>

// Rows of `table` [entries, width], of any dtype, picked by `ids` [...]: gives [..., width], in the table's dtype, or
// in f32 if that is quantized.
WK_API wk_tensor *wk_embedding(wk_tensor *ids, wk_tensor *table);

// The same in `dtype`, which is f32, f16 or bf16, so that one model can run on a dense table or a quantized one.
WK_API wk_tensor *wk_embedding_as(wk_tensor *ids, wk_tensor *table, wk_dtype dtype);

// wk_embedding, but row `padding_index` of the table, which may count from the end, gets no gradient.
WK_API wk_tensor *wk_padded_embedding(wk_tensor *ids, wk_tensor *table, int64_t padding_index);

// x [..., in] times the transpose of `weight` [out, in], plus `bias` [out] unless NULL: gives [..., out]. The weight
// may be quantized; x and the bias then share a dtype, which is the result's.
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

#endif
