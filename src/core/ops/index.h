// The rows of the sorting and indexing ops, and the forms of their operands.
//
//   EMBEDDING       ids i64 [count], contiguous; table as rows (there may be none) -> out [count, width].
//   TOPK            x as rows -> values [rows, k]; indices i64 [rows, k].
#ifndef WICK_CORE_OPS_INDEX_H
#define WICK_CORE_OPS_INDEX_H

#include <wick/tensor.h>

#define WK_INDEX_OPS(X)                                                                                                \
    X(EMBEDDING, embedding, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, embedding)                        \
    X(TOPK, topk, WK_FLOATS, WK_KEEPS, WK_GRADIENT, topk)

#define WK_INDEX_COMPOSITES(X)

typedef union wk_index_attributes {
    bool largest; // TOPK
} wk_index_attributes;

#endif
