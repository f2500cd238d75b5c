// The primitives of simd.h in the NEON of every 64-bit Arm CPU.
#ifndef WICK_CPU_SIMD_NEON_H
#define WICK_CPU_SIMD_NEON_H

#include <arm_neon.h>
#include <stdbool.h>

enum { LANES = 4, REGISTERS = 32, FUSED = true };

#include "cpu/simd/types.h"

INLINE floats splat(float x) {
    return vdupq_n_f32(x);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE word_pairs multiply_wide(word_pairs pairs, uint32_t x) {
    return (word_pairs)vmull_n_u32(vmovn_u64((uint64x2_t)pairs), x);
}

INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c) {
    return vfmaq_f64(c, a, b);
}

INLINE floats square_root(floats x) {
    return vsqrtq_f32(x);
}

INLINE floats larger(floats a, floats b) {
    return vmaxq_f32(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return vminq_f32(a, b);
}

INLINE bool any(ints mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

INLINE floats zip_low(floats a, floats b) {
    return vzip1q_f32(a, b);
}

INLINE floats zip_high(floats a, floats b) {
    return vzip2q_f32(a, b);
}

INLINE floats evens(floats a, floats b) {
    return vuzp1q_f32(a, b);
}

// These go through bytes, which may alias anything.

INLINE words load_u16(const void *from) {
    return (words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

INLINE void store_u16(void *to, words value) {
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32((uint32x4_t)value)));
}

INLINE floats load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE void store_f16(void *to, floats value) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(value)));
}

#endif
