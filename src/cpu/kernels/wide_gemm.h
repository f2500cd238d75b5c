// Matrix products that f32 cannot hold: f64, and the integers, which wrap.
#ifndef WICK_CPU_KERNELS_WIDE_GEMM_H
#define WICK_CPU_KERNELS_WIDE_GEMM_H

#include "cpu/kernels/tiles.h"

enum { WIDE_ROWS = 192, WIDE_COLUMNS = 128 };

// out = a b + bias, for a of at most WIDE_ROWS lines and b of at most WIDE_COLUMNS. Strides are for rows and columns.
typedef struct wide_block {
    matrix a;
    matrix b;
    const char *bias; // or NULL
    int64_t bias_strides[2];
    char *out;
    int64_t out_stride;
} wide_block;

// Takes the task's scratch, and returns false if there is none.
bool ISA(multiply_wide_block)(const wide_block *block);

wk_status ISA(wide_matmul)(const wk_call *call);

#endif
