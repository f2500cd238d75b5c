// DEQUANTIZE: the values of blocks, as gpu/kernels/blocks.h gives them.
#include "cpu/kernels/panels.h"
#include "cpu/kernels/runs.h"
#include "cpu/simd/dots.h"

enum { STRIP = 32, HALF_STRIP = 16, PIECE = 4 * WK_LONG_BLOCK };

typedef uint8_t half_strip __attribute__((vector_size(HALF_STRIP)));

// Sixteen fields of `bits` bits, from bit `from` of each byte, moved to bit `to`.
INLINE half_strip fields(const void *bytes, int64_t from, int bits, int to) {
    half_strip value;
    memcpy(&value, bytes, sizeof value);
    return (value >> (uint8_t)from & (uint8_t)((1 << bits) - 1)) << (uint8_t)to;
}

INLINE half_strip fifth_bits(const uint8_t *high) {
    static const half_strip places = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    typedef uint64_t halves __attribute__((vector_size(HALF_STRIP)));
    const half_strip copies = (half_strip)(halves){high[0] * 0x0101010101010101U, high[1] * 0x0101010101010101U};
    return (half_strip)((copies & places) != 0) & 16;
}

// Adding -0 changes no value, not even the sign of a zero.
INLINE void scale_codes(float *out, half_strip codes, uint8_t offset, float scale, float shift) {
    codes -= offset;
    UNROLLED for (int i = 0; i < HALF_STRIP; i += LANES)
        store(out + i, __builtin_convertvector(load_signed_bytes((char *)&codes + i), floats) * scale + shift);
}

static void decode_short(wk_dtype dtype, const void *block, float *out) {
    const wk_q4_0 *q4_0 = block;
    const wk_q4_1 *q4_1 = block;
    const wk_q5_0 *q5_0 = block;
    const wk_q5_1 *q5_1 = block;
    const wk_q8_0 *q8_0 = block;
    uint16_t halves[2];
    memcpy(halves, block, sizeof halves);
    const float scale = wk_f16_to_float(halves[0]);
    const float shift = dtype == WK_Q4_1 || dtype == WK_Q5_1 ? wk_f16_to_float(halves[1]) : -0.0f;

    UNROLLED for (int64_t g = 0; g < 2; g++) {
        half_strip codes;
        if (dtype == WK_Q4_0)
            codes = fields(q4_0->low, 4 * g, 4, 0) - 8;
        else if (dtype == WK_Q4_1)
            codes = fields(q4_1->low, 4 * g, 4, 0);
        else if (dtype == WK_Q5_0)
            codes = (fields(q5_0->low, 4 * g, 4, 0) | fifth_bits(q5_0->high + 2 * g)) - 16;
        else if (dtype == WK_Q5_1)
            codes = fields(q5_1->low, 4 * g, 4, 0) | fifth_bits(q5_1->high + 2 * g);
        else
            codes = fields(q8_0->codes + g * HALF_STRIP, 0, 8, 0);
        scale_codes(out + g * HALF_STRIP, codes, 0, scale, shift);
    }
}

// In the next three, `i` is the first of sixteen values.

INLINE half_strip bits_at(const uint8_t *array, int64_t i, int to) {
    return fields(array + i % STRIP, i / STRIP, 1, to);
}

INLINE half_strip pairs_at(const uint8_t *array, int64_t i, int to) {
    return fields(array + i / 128 * STRIP + i % STRIP, i / STRIP % 4 * 2, 2, to);
}

INLINE half_strip nibbles_at(const uint8_t *array, int64_t i, int64_t strip) {
    return fields(array + i / (2 * strip) * strip + i % strip, i / strip % 2 * 4, 4, 0);
}

static void decode_q2_k(const wk_q2_k *block, float *out) {
    const float scale = wk_f16_to_float(block->scale);
    const float drop = wk_f16_to_float(block->least);
    UNROLLED for (int64_t g = 0; g < 16; g++)
        scale_codes(out + g * HALF_STRIP, pairs_at(block->low, g * HALF_STRIP, 0), 0,
                    scale * (float)(block->groups[g] & 15), -(drop * (float)(block->groups[g] >> 4)));
}

static void decode_q3_k(const wk_q3_k *block, float *out) {
    const float scale = wk_f16_to_float(block->scale);
    UNROLLED for (int64_t g = 0; g < 16; g++) {
        const int64_t i = g * HALF_STRIP;
        const int factor = (block->groups[g % 8] >> g / 8 * 4 & 15) | (block->groups[8 + g % 4] >> g / 4 * 2 & 3) << 4;
        scale_codes(out + i, bits_at(block->high, i, 2) | pairs_at(block->low, i, 0), 4, scale * (float)(factor - 32),
                    -0.0f);
    }
}

// Q4_K, which has no `high`, and Q5_K.
INLINE void decode_six_bit_groups(float scale, float drop, const uint8_t *groups, const uint8_t *high,
                                  const uint8_t *low, float *out) {
    UNROLLED for (int64_t i = 0; i < WK_LONG_BLOCK; i += HALF_STRIP) {
        const int64_t g = i / STRIP;
        const int factor = g < 4 ? groups[g] & 63 : (groups[g + 4] & 15) | groups[g - 4] >> 6 << 4;
        const int drops = g < 4 ? groups[g + 4] & 63 : groups[g + 4] >> 4 | groups[g] >> 6 << 4;
        const half_strip codes = high ? nibbles_at(low, i, STRIP) | bits_at(high, i, 4) : nibbles_at(low, i, STRIP);
        scale_codes(out + i, codes, 0, scale * (float)factor, -(drop * (float)drops));
    }
}

static void decode_q4_k(const wk_q4_k *block, float *out) {
    decode_six_bit_groups(wk_f16_to_float(block->scale), wk_f16_to_float(block->least), block->groups, NULL, block->low,
                          out);
}

static void decode_q5_k(const wk_q5_k *block, float *out) {
    decode_six_bit_groups(wk_f16_to_float(block->scale), wk_f16_to_float(block->least), block->groups, block->high,
                          block->low, out);
}

static void decode_q6_k(const wk_q6_k *block, float *out) {
    const float scale = wk_f16_to_float(block->scale);
    UNROLLED for (int64_t g = 0; g < 16; g++) {
        const int64_t i = g * HALF_STRIP;
        scale_codes(out + i, pairs_at(block->high, i, 4) | nibbles_at(block->low, i, 64), 32,
                    scale * (float)block->groups[g], -0.0f);
    }
}

static void decode(wk_dtype dtype, const void *block, float *out) {
    switch (dtype) {
    case WK_Q2_K:
        decode_q2_k(block, out);
        break;
    case WK_Q3_K:
        decode_q3_k(block, out);
        break;
    case WK_Q4_K:
        decode_q4_k(block, out);
        break;
    case WK_Q5_K:
        decode_q5_k(block, out);
        break;
    case WK_Q6_K:
        decode_q6_k(block, out);
        break;
    default:
        decode_short(dtype, block, out);
    }
}

// An item is a row.
static bool dequantize_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *table = call->inputs[0];
    const int64_t *ids = (const int64_t *)data_or_null(call->inputs[1]);
    const wk_view *out = call->outputs[0];
    const int64_t width = table->sizes[1];

    for (int64_t row = begin; row < end; row++) {
        const int64_t start = (ids ? ids[row] : row) * table->strides[0];
        for (int64_t column = 0; column < width; column += PIECE) {
            const int64_t count = least(PIECE, width - column);
            char *to = element_at(out, row * width + column);
            _Alignas(CACHE_LINE) float wide[PIECE];
            float *values = out->dtype == WK_F32 ? (float *)to : wide;

            wk_q8_0 room[PIECE / WK_SHORT_BLOCK];
            const char *block = ISA(blocks_at)(table, start + column, count, room);
            for (int64_t i = 0; i < count; i += block_values(table->dtype), block += block_bytes(table->dtype))
                decode(table->dtype, block, values + i);
            if (values == wide) copy_packed(to, out->dtype, wide, WK_F32, count);
        }
    }
    return true;
}

wk_status ISA(dequantize)(const wk_call *call) {
    const wk_view *ids = call->inputs[1];
    const wk_status status = ids ? ISA(check_indices)(WK_OP_EMBEDDING, ids, call->inputs[0]->sizes[0] - 1) : WK_OK;
    if (status != WK_OK) return status;

    return wk_parallel(dequantize_task, call, call->outputs[0]->sizes[0], call->outputs[0]->sizes[1] / 2);
}
