// The vectors that kernels are written in. Arithmetic, bit operations and comparisons are the compiler's own vector
// operators; the header of an instruction set adds the rest:
//
//   LANES, REGISTERS             floats in a vector, and vector registers
//   splat(x)                     x in every lane
//   multiply_add(a, b, c)        a * b + c, rounded once if FUSED
//   multiply_add_f64(a, b, c)    multiply_add on half as many lanes of doubles
//   square_root(x)
//   multiply_wide(pairs, x)      the lower word of each pair times x, in 64 bits
//   larger(a, b), smaller(a, b)  NaN if b is; if only a is NaN, either of the two
//   any(mask)                    whether a comparison held in some lane
//   zip_low(a, b), zip_high      the first or second halves of a and b, interleaved
//   evens(a, b)                  every other lane of a and then of b
//   load_u16, store_u16          LANES 16-bit values, one in each 32-bit lane
//   load_f16, store_f16
//
// A set may also replace a portable routine with its own: load_bytes, store_bytes and load_half (HAS_MASKS),
// transpose (HAS_TRANSPOSE), native_dot_pairs (HAS_BF16_DOT), store_past_cache (HAS_BYPASS), and scale_by in
// functions.h (HAS_SCALING).
#ifndef WICK_CPU_SIMD_H
#define WICK_CPU_SIMD_H

#include <wick/tensor.h>

#include "core/number.h"

#if defined(WK_ISA_AVX512)
#include "cpu/simd/avx512.h"
#elif defined(WK_ISA_AVX2)
#include "cpu/simd/avx2.h"
#elif defined(WK_ISA_NEON)
#include "cpu/simd/neon.h"
#else
#include "cpu/simd/plain.h"
#endif

enum { VECTOR_BYTES = sizeof(floats) };

INLINE floats load(const void *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, floats value) {
    memcpy(to, &value, sizeof value);
}

#ifndef HAS_MASKS
// An even number of bytes that is less than a vector, with zeros after it.
INLINE floats load_bytes(const void *from, int64_t bytes) {
    floats value = {0};
    memcpy(&value, from, (size_t)bytes);
    return value;
}

INLINE void store_bytes(void *to, floats value, int64_t bytes) {
    memcpy(to, &value, (size_t)bytes);
}

// Fills the first half of a vector, and reads no more: a load that is wider than the store before it stalls.
INLINE floats load_half(const void *from) {
    return load_bytes(from, VECTOR_BYTES / 2);
}
#endif

#ifndef HAS_BYPASS
// Writes an aligned vector without first reading its line. Other threads may see it only after end_stores_past_cache.
INLINE void store_past_cache(void *to, floats value) {
    store(to, value);
}

INLINE void end_stores_past_cache(void) {
}
#endif

#ifdef HAS_BF16_DOT
enum { MAY_DOT_PAIRS = true };
#else
enum { MAY_DOT_PAIRS = false };
#endif

// Each lane of a and b holds two bf16. Adds both of their products to the lane of `sum`. Only a CPU for which
// wk_cpu_dots_pairs holds may run it with `native`.
INLINE floats dot_pairs(bool native, floats a, floats b, floats sum) {
#ifdef HAS_BF16_DOT
    if (native) return native_dot_pairs(a, b, sum);
#else
    (void)native;
#endif
    sum = multiply_add((floats)((words)a << 16), (floats)((words)b << 16), sum);
    return multiply_add((floats)((words)a & 0xffff0000), (floats)((words)b & 0xffff0000), sum);
}

// Each lane from `yes` where the comparison held, else from `no`.
INLINE floats choose(ints mask, floats yes, floats no) {
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

INLINE floats magnitude(floats x) {
    return (floats)((words)x & 0x7fffffff);
}

INLINE ints is_nan(floats x) {
    return (ints)magnitude(x) > 0x7f800000;
}

// 0, 1, 2 and so on.
INLINE ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ints)load(numbers);
}

// The first `count` lanes of x, and `filler` in the others.
INLINE floats first_lanes(floats x, int64_t count, float filler) {
    return count >= LANES ? x : choose(lane_numbers() < (int32_t)count, x, splat(filler));
}

// Both halve the number of distinct lanes at each step.
INLINE float sum_lanes(floats x) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) x = zip_low(x, x) + zip_high(x, x);
    return x[0];
}

INLINE float largest_lane(floats x) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) x = larger(zip_low(x, x), zip_high(x, x));
    return x[0];
}

// The sums of the lanes of four vectors, in the first four lanes.
INLINE floats sum_lanes_of_four(floats a, floats b, floats c, floats d) {
    const floats even = zip_low(a, c) + zip_high(a, c);
    const floats odd = zip_low(b, d) + zip_high(b, d);
    const floats mixed = zip_low(even, odd) + zip_high(even, odd);

    typedef float quad __attribute__((vector_size(16)));
    union {
        floats whole;
        quad parts[LANES / 4];
    } sums = {mixed};
    UNROLLED for (int i = 1; i < LANES / 4; i++) sums.parts[0] += sums.parts[i];
    return sums.whole;
}

#ifndef HAS_TRANSPOSE
// Each round of interleaving moves one bit of the row number into the lane number.
INLINE void transpose(floats rows[LANES]) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) {
        floats zipped[LANES];
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            zipped[i] = zip_low(rows[i / 2], rows[(LANES + i) / 2]);
            zipped[i + 1] = zip_high(rows[i / 2], rows[(LANES + i) / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
#endif

// Rounds to nearest even, and leaves the bf16 in the upper half of each lane. The CPUs' own instruction for this
// flushes subnormals to zero.
INLINE words round_to_bf16(floats x) {
    const words bits = (words)x;
    return (words)choose(is_nan(x), (floats)(bits | 0x400000), (floats)(bits + 0x7fff + (bits >> 16 & 1)));
}

// From here on, `dtype` is f32, f16 or bf16, and `index` counts its elements.

INLINE int64_t float_bytes(wk_dtype dtype) {
    return dtype == WK_F32 ? 4 : 2;
}

INLINE floats load_as(wk_dtype dtype, const void *base, int64_t index) {
    if (dtype == WK_F32) return load((const float *)base + index);
    if (dtype == WK_BF16) return (floats)(load_u16((const uint16_t *)base + index) << 16);
    return load_f16((const uint16_t *)base + index);
}

INLINE void store_as(wk_dtype dtype, void *base, int64_t index, floats value) {
    if (dtype == WK_F32)
        store((float *)base + index, value);
    else if (dtype == WK_BF16)
        store_u16((uint16_t *)base + index, round_to_bf16(value) >> 16);
    else
        store_f16((uint16_t *)base + index, value);
}

// Like load_as, but touches nothing from index `end` on, and gives zeros there. `index` is below `end`.
INLINE floats load_until(wk_dtype dtype, const void *base, int64_t index, int64_t end) {
    if (__builtin_expect(end - index >= LANES, 1)) return load_as(dtype, base, index);

    const floats raw = load_bytes((const char *)base + index * float_bytes(dtype), (end - index) * float_bytes(dtype));
    return load_as(dtype, &raw, 0);
}

INLINE void store_until(wk_dtype dtype, void *base, int64_t index, int64_t end, floats value) {
    if (__builtin_expect(end - index >= LANES, 1)) {
        store_as(dtype, base, index, value);
        return;
    }

    if (dtype != WK_F32) {
        uint16_t halves[LANES];
        store_as(dtype, halves, 0, value);
        value = load_half(halves);
    }
    store_bytes((char *)base + index * float_bytes(dtype), value, (end - index) * float_bytes(dtype));
}

// What x would be after a store and a load.
INLINE floats round_as(wk_dtype dtype, floats x) {
    if (dtype == WK_F32) return x;
    if (dtype == WK_BF16) return (floats)(round_to_bf16(x) & 0xffff0000);

    uint16_t halves[LANES];
    store_f16(halves, x);
    return load_f16(halves);
}

#endif
