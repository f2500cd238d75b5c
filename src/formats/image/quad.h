// Four 32-bit sums of weighted bytes, in one register of the instruction set that every CPU of its kind has.
#ifndef WICK_FORMATS_IMAGE_QUAD_H
#define WICK_FORMATS_IMAGE_QUAD_H

#include <stdint.h>
#include <string.h>

typedef int32_t wk_quad __attribute__((vector_size(16)));

// first[i] * weights[0] + second[i] * weights[1]. Eight bytes of each must be readable.
static inline wk_quad wk_quad_weigh(const uint8_t *first, const uint8_t *second, const int16_t *weights);

// Writes four bytes, clamped.
static inline void wk_quad_store(uint8_t *out, wk_quad values);

#if defined(__SSE2__)
#include <emmintrin.h>

static inline wk_quad wk_quad_weigh(const uint8_t *first, const uint8_t *second, const int16_t *weights) {
    int32_t both;
    memcpy(&both, weights, sizeof both);
    const __m128i pairs =
        _mm_unpacklo_epi8(_mm_loadl_epi64((const void *)first), _mm_loadl_epi64((const void *)second));
    return (wk_quad)_mm_madd_epi16(_mm_unpacklo_epi8(pairs, _mm_setzero_si128()), _mm_set1_epi32(both));
}

static inline void wk_quad_store(uint8_t *out, wk_quad values) {
    const __m128i halves = _mm_packs_epi32((__m128i)values, (__m128i)values);
    const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(halves, halves));
    memcpy(out, &bytes, sizeof bytes);
}

#elif defined(__ARM_NEON)
#include <arm_neon.h>

static inline int16x4_t wk_quad_widen(const uint8_t *bytes) {
    return vreinterpret_s16_u16(vget_low_u16(vmovl_u8(vld1_u8(bytes))));
}

static inline wk_quad wk_quad_weigh(const uint8_t *first, const uint8_t *second, const int16_t *weights) {
    return (wk_quad)vmlal_n_s16(vmull_n_s16(wk_quad_widen(first), weights[0]), wk_quad_widen(second), weights[1]);
}

static inline void wk_quad_store(uint8_t *out, wk_quad values) {
    const int16x4_t halves = vqmovn_s32((int32x4_t)values);
    const uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vqmovun_s16(vcombine_s16(halves, halves))), 0);
    memcpy(out, &bytes, sizeof bytes);
}

#else

static inline wk_quad wk_quad_weigh(const uint8_t *first, const uint8_t *second, const int16_t *weights) {
    wk_quad sums;
    for (int i = 0; i < 4; i++) sums[i] = first[i] * weights[0] + second[i] * weights[1];
    return sums;
}

static inline void wk_quad_store(uint8_t *out, wk_quad values) {
    for (int i = 0; i < 4; i++) out[i] = (uint8_t)(values[i] < 0 ? 0 : values[i] > UINT8_MAX ? UINT8_MAX : values[i]);
}

#endif

#endif
