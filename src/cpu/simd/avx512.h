// The primitives of simd.h in AVX-512, with or without its BF16 extension.
#ifndef WICK_CPU_SIMD_AVX512_H
#define WICK_CPU_SIMD_AVX512_H

#include <immintrin.h>
#include <stdbool.h>

enum { LANES = 16, REGISTERS = 32, FUSED = true };

#include "cpu/simd/types.h"

INLINE floats splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE word_pairs multiply_wide(word_pairs pairs, uint32_t x) {
    return (word_pairs)_mm512_mul_epu32((__m512i)pairs, _mm512_set1_epi32((int)x));
}

INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE floats square_root(floats x) {
    return _mm512_sqrt_ps(x);
}

INLINE floats larger(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE bool any(ints mask) {
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

INLINE floats zip_low(floats a, floats b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}

INLINE floats zip_high(floats a, floats b) {
    const __m512i order = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    return _mm512_permutex2var_ps(a, order, b);
}

INLINE floats evens(floats a, floats b) {
    const __m512i order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return _mm512_permutex2var_ps(a, order, b);
}

INLINE words load_u16(const void *from) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE void store_u16(void *to, words value) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)value));
}

INLINE floats load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void store_f16(void *to, floats value) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

#define HAS_SCALING

INLINE floats scale_by(floats x, floats n) {
    return _mm512_scalef_ps(x, n);
}

#define HAS_MASKS

INLINE floats load_bytes(const void *from, int64_t bytes) {
    return (floats)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
}

INLINE void store_bytes(void *to, floats value, int64_t bytes) {
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << bytes) - 1, (__m512i)value);
}

INLINE floats load_half(const void *from) {
    return _mm512_castps256_ps512(_mm256_loadu_ps(from));
}

#define HAS_BYPASS

INLINE void store_past_cache(void *to, floats value) {
    _mm512_stream_ps(to, value);
}

INLINE void end_stores_past_cache(void) {
    _mm_sfence();
}

#define HAS_BF16_DOT

INLINE floats native_dot_pairs(floats a, floats b, floats sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#endif
