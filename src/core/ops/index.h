// The rows of the sorting and indexing ops, and the forms of their operands.
//
//   EMBEDDING  ids i64 [count], contiguous; table as rows (there may be none) -> out [count, width].
//   sort       x as rows -> indices i64 [rows, k]; (values [rows, k]): the first k of each row once it is in order.
//
// In the next three, the operands have one shape and any strides, and `indices` is i64 or i32. An element's place in x
// is that of the view, which has stride 0 wherever the indices do the choosing, plus its index times `stride`.
//
//   take       x; indices -> out.
//   put        source; indices -> x, in place, of rank 1 or more. Only elements along axis 0 can share a place.
//   LOCATE     indices; (earlier i64, contiguous) -> i64: earlier + index * stride, or -1 after an index out of range.
//
// In the last three the mask is bool [length], contiguous, and cut into blocks of WK_MASK_BLOCK. `ends` is the running
// sum of the blocks' counts.
//
//   COUNT_MASK     mask -> counts i64 [blocks].
//   NONZERO        mask; ends; x, for its shape alone -> i64 [count, rank].
//   MASKED_SELECT  mask; ends; x, with `length` elements and any strides -> out [count].
#ifndef WICK_CORE_OPS_INDEX_H
#define WICK_CORE_OPS_INDEX_H

#include <wick/tensor.h>

#define WK_INDEX_OPS(X)                                                                                                \
    X(SORT, sort, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, sort)                                                           \
    X(ARGSORT, argsort, WK_ANY_DTYPE, WK_TO_INDEX, 0, sort)                                                            \
    X(TOPK, topk, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, sort)                                                           \
    X(EMBEDDING, embedding, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, embedding)                        \
    X(INDEX_SELECT, index_select, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, take)                       \
    X(GATHER, gather, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, take)                                   \
    X(INDEX, index, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, take)                                     \
    X(INDEX_ADD, index_add, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, put)                              \
    X(SCATTER, scatter, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, put)                                  \
    X(SCATTER_ADD, scatter_add, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, put)                          \
    X(INDEX_PUT, index_put, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, put)                              \
    X(LOCATE, locate, 1 << WK_I32 | 1 << WK_I64, WK_TO_INDEX, WK_CHECKS_INDICES | WK_INTERNAL, locate)                 \
    X(COUNT_MASK, count_mask, 1 << WK_BOOL, WK_TO_INDEX, WK_INTERNAL, count_mask)                                      \
    X(NONZERO, nonzero, WK_ANY_DTYPE, WK_TO_INDEX, 0, compact)                                                         \
    X(MASKED_SELECT, masked_select, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, compact)

#define WK_INDEX_COMPOSITES(X)

enum { WK_MASK_BLOCK = 4096 };

// The longest row to sort, and the longest axis 0 of a put: positions are 32 bits, and the last one marks padding.
#define WK_MAX_SORTED ((int64_t)UINT32_MAX - 1)

typedef struct wk_index_attributes {
    int64_t size;   // of the indexed axis
    int64_t stride; // and its stride
    unsigned fault; // what wk_fail_index hears of a bad index; WK_FAULT_FROM_END also allows negative ones
    bool adds;      // put
    bool largest;   // sort: the largest come first
} wk_index_attributes;

// How an element's bits become an unsigned key of the same size, whose order is the elements'. An integer's key is
// bits ^ sign. A float's is sign + magnitude or sign - magnitude, which makes the zeros equal, with infinity + 1 as the
// magnitude of every NaN. Either is then XORed with `flip`.
typedef struct wk_key_format {
    uint64_t sign;
    uint64_t infinity; // 0 for an integer
    uint64_t flip;
} wk_key_format;

static inline wk_key_format wk_key_format_of(wk_dtype dtype, bool largest_first) {
    const uint64_t top = (uint64_t)1 << (8 * wk_dtype_bytes(dtype, 1) - 1);
    const int fraction = dtype == WK_F16 ? 10 : dtype == WK_BF16 ? 7 : dtype == WK_F32 ? 23 : dtype == WK_F64 ? 52 : 0;
    return (wk_key_format){
        .sign = dtype == WK_BOOL || dtype == WK_U8 || dtype == WK_U32 ? 0 : top,
        .infinity = fraction ? top - ((uint64_t)1 << fraction) : 0,
        .flip = largest_first ? top | (top - 1) : 0,
    };
}

#endif
