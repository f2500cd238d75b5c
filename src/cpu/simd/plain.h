// The primitives of simd.h in plain C, for any little-endian CPU.
#ifndef WICK_CPU_SIMD_PLAIN_H
#define WICK_CPU_SIMD_PLAIN_H

#include <math.h>
#include <stdbool.h>

#include "core/number.h"

enum { LANES = 4, REGISTERS = 16, FUSED = false };

#include "cpu/simd/types.h"

INLINE floats splat(float x) {
    return (floats){x, x, x, x};
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
}

INLINE word_pairs multiply_wide(word_pairs pairs, uint32_t x) {
    return (word_pairs){(pairs[0] & UINT32_MAX) * x, (pairs[1] & UINT32_MAX) * x};
}

INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c) {
    return a * b + c;
}

INLINE floats square_root(floats x) {
    return (floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE floats larger(floats a, floats b) {
    for (int i = 0; i < LANES; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

INLINE floats smaller(floats a, floats b) {
    for (int i = 0; i < LANES; i++) a[i] = a[i] < b[i] ? a[i] : b[i];
    return a;
}

INLINE bool any(ints mask) {
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

INLINE floats zip_low(floats a, floats b) {
    return (floats){a[0], b[0], a[1], b[1]};
}

INLINE floats zip_high(floats a, floats b) {
    return (floats){a[2], b[2], a[3], b[3]};
}

INLINE floats evens(floats a, floats b) {
    return (floats){a[0], a[2], b[0], b[2]};
}

INLINE words load_u16(const void *from) {
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    return (words){halves[0], halves[1], halves[2], halves[3]};
}

INLINE void store_u16(void *to, words value) {
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++) halves[i] = (uint16_t)value[i];
    memcpy(to, halves, sizeof halves);
}

// Shifted into an f32's fields, a finite f16 is its value over 2^112, subnormal or not.
INLINE floats load_f16(const void *from) {
    const words bits = load_u16(from);
    const words finite = (words)((floats)((bits & 0x7fff) << 13) * 0x1p112f);
    const words special = (words)((bits & 0x7c00) == 0x7c00) & 0x7f800000;
    return (floats)(finite | special | (bits & 0x8000) << 16);
}

static inline void store_f16(void *to, floats value) {
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++) halves[i] = wk_float_to_f16(value[i]);
    memcpy(to, halves, sizeof halves);
}

#endif
