// Conversions between f32 and the 16-bit floats, one value at a time, rounding to nearest even.
#ifndef WICK_CORE_NUMBER_H
#define WICK_CORE_NUMBER_H

#include <stdint.h>
#include <string.h>

static inline uint32_t wk_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float wk_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float wk_bf16_to_float(uint16_t bits) {
    return wk_float_from_bits((uint32_t)bits << 16);
}

static inline uint16_t wk_float_to_bf16(float value) {
    const uint32_t bits = wk_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float wk_f16_to_float(uint16_t bits) {
    const uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    const uint32_t magnitude = bits & 0x7fff;

    if (magnitude >= 0x7c00) return wk_float_from_bits(sign | 0x7f800000 | (magnitude & 0x3ff) << 13);
    if (magnitude < 0x400) return wk_float_from_bits(sign | wk_float_bits((float)magnitude * 0x1p-24f));
    return wk_float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t wk_float_to_f16(float value) {
    const uint32_t sign = wk_float_bits(value) >> 16 & 0x8000;
    const uint32_t magnitude = wk_float_bits(value) & 0x7fffffff;

    if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
    if (magnitude >= wk_float_bits(65520.0f)) return (uint16_t)(sign | 0x7c00);

    // Floats from 0.5 up are 2^-24 apart, as f16's subnormals are, so this sum does the rounding.
    if (magnitude < wk_float_bits(0x1p-14f))
        return (uint16_t)(sign | (wk_float_bits(wk_float_from_bits(magnitude) + 0.5f) - wk_float_bits(0.5f)));

    const uint32_t rebased = magnitude - ((127 - 15) << 23);
    return (uint16_t)(sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13);
}

#endif
