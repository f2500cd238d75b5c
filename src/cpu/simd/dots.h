// Dot products of the four bytes in each lane, for quantized weights. With WK_BYTE_DOTS defined, these use VNNI or
// Arm's dotprod, and only a CPU for which wk_cpu_dots_bytes holds may run them. Those two are written in assembly,
// since a compiler that was told of them might use them anywhere.
//
//   NARROW_SUMS                   a running sum is two 16-bit halves that wrap, for bytes 0 and 1 and for bytes 2 and 3
//   dot_bytes(sum, codes, x)      adds the products of unsigned codes and signed x. Codes are under 128, but with VNNI.
//   whole_sum(sum)                a running sum as one 32-bit number
//   HAS_SIGNED_DOTS, and then
//   dot_signed_bytes(sum, a, x)   adds the products of signed bytes to a 32-bit number. No x is -128.
//   store_low_bytes(to, x)        LANES bytes, each the lowest of its lane
//   load_signed_bytes(from)       LANES bytes, one in each lane
#ifndef WICK_CPU_SIMD_DOTS_H
#define WICK_CPU_SIMD_DOTS_H

#include "cpu/simd/simd.h"

typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));

#if defined(WK_BYTE_DOTS)

enum { NARROW_SUMS = false };

INLINE ints dot_bytes(ints sum, words codes, words x) {
#ifdef WK_ISA_AVX512
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
#elif defined(__ARM_FEATURE_DOTPROD)
    sum = (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)codes, (int8x16_t)x);
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(codes), "w"(x));
#endif
    return sum;
}

INLINE ints whole_sum(ints sum) {
    return sum;
}

#ifdef WK_ISA_AVX512
enum { HAS_SIGNED_DOTS = false };
#else
enum { HAS_SIGNED_DOTS = true };
#endif

INLINE ints dot_signed_bytes(ints sum, words a, words x) {
    return dot_bytes(sum, a, x);
}

#else

enum { NARROW_SUMS = true, HAS_SIGNED_DOTS = true };

#if defined(WK_ISA_AVX512)

INLINE words pair_products(words codes, words x) {
    return (words)_mm512_maddubs_epi16((__m512i)codes, (__m512i)x);
}

INLINE words signed_pair_products(words a, words x) {
    const __m512i zero = _mm512_setzero_si512();
    const __m512i flipped = _mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask((__m512i)a), zero, (__m512i)x);
    return pair_products((words)_mm512_abs_epi8((__m512i)a), (words)flipped);
}

INLINE ints whole_sum(ints sum) {
    return (ints)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1));
}

#elif defined(WK_ISA_AVX2)

INLINE words pair_products(words codes, words x) {
    return (words)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
}

INLINE words signed_pair_products(words a, words x) {
    return pair_products((words)_mm256_abs_epi8((__m256i)a), (words)_mm256_sign_epi8((__m256i)x, (__m256i)a));
}

INLINE ints whole_sum(ints sum) {
    return (ints)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1));
}

#else

INLINE shorts even_bytes(words x) {
    return (shorts)((unsigned_shorts)x << 8) >> 8;
}

INLINE words signed_pair_products(words a, words x) {
    return (words)(even_bytes(a) * even_bytes(x) + ((shorts)a >> 8) * ((shorts)x >> 8));
}

INLINE words pair_products(words codes, words x) {
    return signed_pair_products(codes, x);
}

INLINE ints whole_sum(ints sum) {
    return ((ints)((words)sum << 16) >> 16) + (sum >> 16);
}

#endif

// Left to itself, the compiler regroups a long sum so that all its terms are live at once, and spills them.
INLINE ints in_order(ints sum) {
#if defined(WK_ISA_AVX512) || defined(WK_ISA_AVX2)
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

INLINE ints dot_bytes(ints sum, words codes, words x) {
    return in_order((ints)((unsigned_shorts)sum + (unsigned_shorts)pair_products(codes, x)));
}

INLINE ints dot_signed_bytes(ints sum, words a, words x) {
    return in_order(sum + whole_sum((ints)signed_pair_products(a, x)));
}

#endif

// A running sum times 2^bits.
INLINE ints doubled_sum(ints sum, int bits) {
    return NARROW_SUMS ? (ints)((unsigned_shorts)sum << bits) : (ints)((words)sum << bits);
}

INLINE void store_low_bytes(void *to, words x) {
#if defined(WK_ISA_AVX2)
    const __m256i lowest = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1)));
#else
    typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
    const lane_bytes bytes = __builtin_convertvector(x, lane_bytes);
    memcpy(to, &bytes, sizeof bytes);
#endif
}

INLINE ints load_signed_bytes(const void *from) {
#if defined(WK_ISA_AVX512)
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#elif defined(WK_ISA_AVX2)
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#else
    const int8_t *bytes = from;
    return (ints){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

#endif
