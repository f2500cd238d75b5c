// The primitives of simd.h in AVX2, with FMA and F16C.
#ifndef WICK_CPU_SIMD_AVX2_H
#define WICK_CPU_SIMD_AVX2_H

#include <immintrin.h>
#include <stdbool.h>
#include <string.h>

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

INLINE floats evens(floats a, floats b) {
    return (floats)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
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

#define HAS_MASKS

INLINE floats load_bytes(const void *from, int64_t bytes) {
    const ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    const int32_t whole = (int32_t)(bytes >> 2);
    const floats value = _mm256_maskload_ps(from, (__m256i)(lanes < whole));
    if (!(bytes & 2)) return value;

    uint16_t last;
    memcpy(&last, (const char *)from + bytes - sizeof last, sizeof last);
    return (floats)((ints)value | ((lanes == whole) & last));
}

// In pieces, since AMD's masked stores are slow.
INLINE void store_bytes(void *to, floats value, int64_t bytes) {
    __m128i rest = _mm256_castsi256_si128((__m256i)value);
    if (bytes & 16) {
        memcpy(to, &rest, 16);
        rest = _mm256_extracti128_si256((__m256i)value, 1);
    }
    if (bytes & 8) {
        memcpy((char *)to + (bytes & 16), &rest, 8);
        rest = _mm_srli_si128(rest, 8);
    }
    if (bytes & 4) {
        memcpy((char *)to + (bytes & 24), &rest, 4);
        rest = _mm_srli_si128(rest, 4);
    }
    if (bytes & 2) memcpy((char *)to + (bytes & 28), &rest, 2);
}

INLINE floats load_half(const void *from) {
    return _mm256_castps128_ps256(_mm_loadu_ps(from));
}

#define HAS_TRANSPOSE

// Squares of four are turned within each half of a vector, so that only the last round crosses the halves.
INLINE void transpose(floats rows[LANES]) {
    floats turned[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        const floats low[] = {_mm256_unpacklo_ps(rows[i], rows[i + 1]), _mm256_unpacklo_ps(rows[i + 2], rows[i + 3])};
        const floats high[] = {_mm256_unpackhi_ps(rows[i], rows[i + 1]), _mm256_unpackhi_ps(rows[i + 2], rows[i + 3])};
        turned[i] = _mm256_shuffle_ps(low[0], low[1], 0x44);
        turned[i + 1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
        turned[i + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
        turned[i + 3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(turned[i], turned[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(turned[i], turned[i + 4], 0x31);
    }
}

#endif
