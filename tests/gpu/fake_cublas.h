// A stand-in for cuBLASLt that multiplies on the host, and fails the test at a call that breaks the library's rules.
#ifndef WICK_TESTS_GPU_FAKE_CUBLAS_H
#define WICK_TESTS_GPU_FAKE_CUBLAS_H

#include <wick/tensor.h>

typedef struct fake_cublas_state {
    bool declines; // the heuristic finds nothing
    int products;
    int fused_biases;
} fake_cublas_state;

extern fake_cublas_state fake_cublas;

// Element i of an array of f16, bf16, f32 or f64.
double get_real(wk_dtype dtype, const void *array, int64_t i);
void set_real(wk_dtype dtype, void *array, int64_t i, double value);

#endif
