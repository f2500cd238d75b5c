// Folding a block of lines, which is in the cache and of the dtype to compute in, into one number for each line.
#ifndef WICK_CPU_KERNELS_FOLDS_H
#define WICK_CPU_KERNELS_FOLDS_H

#include "cpu/kernels/kernels.h"

// Short enough that sums in f32 lanes stay accurate. The caller adds up blocks in f64.
enum { BLOCK_LINES = 1024, ROW_BLOCK = 4096, COLUMN_BLOCK = 128 };

typedef union number {
    double real;
    int64_t whole; // for a block of i64
} number;

typedef struct block {
    const void *data;
    wk_dtype dtype; // f32, f64 or i64; for FOLD_SUM also f16 or bf16
    bool columns;   // neighbouring lines are packed, rather than the neighbours within a line
    int64_t lines;
    int64_t length;
    int64_t stride; // in the direction that is not packed
} block;

// Integers take the first five. The largest and smallest of anything with a NaN is NaN.
#define FOLDS(X)                                                                                                       \
    X(FOLD_SUM)                                                                                                        \
    X(FOLD_PRODUCT)                                                                                                    \
    X(FOLD_LARGEST)                                                                                                    \
    X(FOLD_SMALLEST)                                                                                                   \
    X(FOLD_NONZEROS)                                                                                                   \
    X(FOLD_LARGEST_MAGNITUDE)                                                                                          \
    X(FOLD_SMALLEST_MAGNITUDE)                                                                                         \
    X(FOLD_MAGNITUDES)                                                                                                 \
    X(FOLD_OFFSETS) /* the sum of x - center */                                                                        \
    X(FOLD_SQUARES) /* of its square */                                                                                \
    X(FOLD_DECAYS)  /* of its exponential */                                                                           \
    X(FOLD_POWERS)  /* of |x| to the power `center`; not for f32 */

#define FOLD_NAME(name) name,
typedef enum fold { FOLDS(FOLD_NAME) } fold;
#undef FOLD_NAME

static inline wk_dtype computing_dtype(wk_dtype dtype) {
    return is_float(dtype) ? WK_F32 : dtype == WK_F64 ? WK_F64 : WK_I64;
}

// Whether a block of columns is folded NARROW rows at a time, and so may be that many times as long.
enum { NARROW = 16 };

static inline bool is_narrow(wk_dtype dtype, int64_t lines, int64_t stride) {
    return WK_REALS >> dtype & 1 && lines < NARROW && stride == lines;
}

// `centers` has a number for each line, or is NULL for zeros.
void ISA(fold_block)(fold kind, const block *x, const number *centers, number *results);

// Where each line first has its wanted value, which may be NaN and which it must have.
void ISA(find_in_block)(const block *x, const number *wanted, int32_t *positions);

#endif
