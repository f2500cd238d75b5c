// Strips: 32 values along the depth, which are the step of a quantized product. This decodes those of a panel.
#ifndef WICK_CPU_KERNELS_STRIPS_H
#define WICK_CPU_KERNELS_STRIPS_H

#include "cpu/kernels/block_product.h"
#include "cpu/simd/dots.h"

// A strip's values are scale * (code - centre) + shift, with one scale and shift for each of its one or two groups.
typedef struct strip_form {
    int groups;
    int centre_bits; // the centre is 2 to this power, or 0 if this is 0
    bool shifted;
    bool is_signed;
} strip_form;

// Centred codes times 127 add up to under 2^15 in each half of a narrow sum, which is why Q5_1 and Q5_K get a centre.
INLINE strip_form form_of(wk_dtype dtype) {
    switch (dtype) {
    case WK_Q4_0:
        return (strip_form){1, .centre_bits = 3};
    case WK_Q5_0:
        return (strip_form){1, .centre_bits = 4};
    case WK_Q8_0:
        return (strip_form){1, .centre_bits = HAS_SIGNED_DOTS ? 0 : 7, .is_signed = HAS_SIGNED_DOTS};
    case WK_Q2_K:
        return (strip_form){2, .shifted = true};
    case WK_Q3_K:
        return (strip_form){2, .centre_bits = 2};
    case WK_Q6_K:
        return (strip_form){2, .centre_bits = 5};
    case WK_Q5_1:
    case WK_Q5_K:
        return (strip_form){1, .centre_bits = 4, .shifted = true};
    default:
        return (strip_form){1, .shifted = true};
    }
}

// Word `index` of the field that is `offset` bytes into a block.
INLINE words word_at(const char *block, size_t offset, int64_t index) {
    return (words)load(block + offset * LANES + index * VECTOR_BYTES);
}

// `bits` bits of each byte, moved from bit `from` to bit `to`.
INLINE words moved(words bytes, int64_t from, int bits, int to) {
    return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & 0x01010101U * (((1U << bits) - 1) << to);
}

// `bits` bits, from bit `from` on, of byte `index` of a field.
INLINE words byte_at(const char *block, size_t offset, int64_t index, int64_t from, int bits) {
    return word_at(block, offset, index / 4) >> (index % 4 * 8 + from) & ((1U << bits) - 1);
}

INLINE floats as_floats(words x) {
    return __builtin_convertvector((ints)x, floats);
}

// The codes of values 4 i to 4 i + 3 of strip `s` of a block.
INLINE words codes_at(wk_dtype dtype, const char *block, int64_t s, int64_t i) {
    switch (dtype) {
    case WK_Q4_0:
        return moved(word_at(block, offsetof(wk_q4_0, low), i % 4), i / 4 * 4, 4, 0);
    case WK_Q4_1:
        return moved(word_at(block, offsetof(wk_q4_1, low), i % 4), i / 4 * 4, 4, 0);
    case WK_Q5_0:
        return moved(word_at(block, offsetof(wk_q5_0, low), i % 4), i / 4 * 4, 4, 0) |
               moved(word_at(block, offsetof(wk_q5_0, high), 0), i, 1, 4);
    case WK_Q5_1:
        return moved(word_at(block, offsetof(wk_q5_1, low), i % 4), i / 4 * 4, 4, 0) |
               moved(word_at(block, offsetof(wk_q5_1, high), 0), i, 1, 4);
    case WK_Q8_0:
        return word_at(block, offsetof(wk_q8_0, codes), i) ^ (HAS_SIGNED_DOTS ? 0 : 0x80808080U);
    case WK_Q2_K:
        return moved(word_at(block, offsetof(wk_q2_k, low), s / 4 * 8 + i), s % 4 * 2, 2, 0);
    case WK_Q3_K:
        return moved(word_at(block, offsetof(wk_q3_k, low), s / 4 * 8 + i), s % 4 * 2, 2, 0) |
               moved(word_at(block, offsetof(wk_q3_k, high), i), s, 1, 2);
    case WK_Q4_K:
        return moved(word_at(block, offsetof(wk_q4_k, low), s / 2 * 8 + i), s % 2 * 4, 4, 0);
    case WK_Q5_K:
        return moved(word_at(block, offsetof(wk_q5_k, low), s / 2 * 8 + i), s % 2 * 4, 4, 0) |
               moved(word_at(block, offsetof(wk_q5_k, high), i), s, 1, 4);
    default:
        return moved(word_at(block, offsetof(wk_q6_k, low), s / 4 * 16 + s % 2 * 8 + i), s / 2 % 2 * 4, 4, 0) |
               moved(word_at(block, offsetof(wk_q6_k, high), s / 4 * 8 + i), s % 4 * 2, 2, 4);
    }
}

typedef struct scaling {
    floats scale;
    floats shift;
} scaling;

// A block's f16, with the sign that `least` has in a value.
INLINE scaling block_scaling(wk_dtype dtype, const char *block) {
    const size_t offset = dtype == WK_Q2_K   ? offsetof(wk_q2_k, scale)
                          : dtype == WK_Q3_K ? offsetof(wk_q3_k, scale)
                          : dtype == WK_Q6_K ? offsetof(wk_q6_k, scale)
                                             : 0;
    if (!form_of(dtype).shifted) return (scaling){.scale = load_f16(block + offset * LANES)};

    const words pair = word_at(block, offset, 0);
    uint16_t halves[2][LANES];
    store_u16(halves[0], pair & 0xffff);
    store_u16(halves[1], pair >> 16);
    return (scaling){load_f16(halves[0]), dtype >= WK_Q2_K ? -load_f16(halves[1]) : load_f16(halves[1])};
}

// That of group `g` of a block, from the block's own.
INLINE scaling group_scaling(wk_dtype dtype, const char *block, scaling whole, int64_t g) {
    if (dtype == WK_Q2_K) {
        whole.scale *= as_floats(byte_at(block, offsetof(wk_q2_k, groups), g, 0, 4));
        whole.shift *= as_floats(byte_at(block, offsetof(wk_q2_k, groups), g, 4, 4));
    } else if (dtype == WK_Q3_K) {
        const size_t at = offsetof(wk_q3_k, groups);
        const words four =
            moved(word_at(block, at, g / 4 % 2), g / 8 * 4, 4, 0) | moved(word_at(block, at, 2), g / 4 * 2, 2, 4);
        whole.scale *= as_floats((four >> g % 4 * 8 & 63) - 32);
    } else if (dtype == WK_Q6_K) {
        const words four = word_at(block, offsetof(wk_q6_k, groups), g / 4);
        whole.scale *= as_floats((words)((ints)(four << (24 - g % 4 * 8)) >> 24));
    } else if (dtype == WK_Q4_K || dtype == WK_Q5_K) {
        const size_t at = offsetof(wk_q4_k, groups);
        words factors = word_at(block, at, 0);
        words drops = word_at(block, at, 1);
        if (g >= 4) {
            factors = moved(factors, 6, 2, 4) | moved(word_at(block, at, 2), 0, 4, 0);
            drops = moved(drops, 6, 2, 4) | moved(word_at(block, at, 2), 4, 4, 0);
        }
        whole.scale *= as_floats(factors >> g % 4 * 8 & 63);
        whole.shift *= as_floats(drops >> g % 4 * 8 & 63);
    }

    if (dtype == WK_Q5_1 || dtype == WK_Q5_K) whole.shift = multiply_add(whole.scale, splat(16), whole.shift);
    return whole;
}

#endif
