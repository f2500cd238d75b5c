// The primitives of simd.h in AVX2, with FMA and F16C.
#ifndef WICK_CPU_SIMD_AVX2_H
#define WICK_CPU_SIMD_AVX2_H

#include <immintrin.h>
#include <stdbool.h>

enum { LANES = 8, REGISTERS = 16, FUSED = true };

#include "cpu/simd/types.h"

INLINE floats splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE word_pairs multiply_wide(word_pairs pairs, uint32_t x) {
    return (word_pairs)_mm256_mul_epu32((__m256i)pairs, _mm256_set1_epi32((int)x));
}

INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE floats square_root(floats x) {
    return _mm256_sqrt_ps(x);
}

INLINE floats larger(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE bool any(ints mask) {
    return _mm256_movemask_ps((floats)mask) != 0;
}

INLINE floats zip_low(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE floats zip_high(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

INLINE words load_u16(const void *from) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE void store_u16(void *to, words value) {
    const __m128i upper = _mm256_extracti128_si256((__m256i)value, 1);
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)value), upper));
}

INLINE floats load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void store_f16(void *to, floats value) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

#endif
