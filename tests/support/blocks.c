// Reads blocks by byte offsets, one value at a time, and shares nothing with the library.
#include "support/blocks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A value is scale * code + shift, and no code is larger than `top`.
typedef struct term {
    double scale;
    int code;
    double shift;
    int top;
} term;

static double half_at(const uint8_t *bytes) {
    const int exponent = bytes[1] >> 2 & 31;
    const int fraction = (bytes[1] & 3) << 8 | bytes[0];
    const double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
    return (bytes[1] >> 7 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
}

static int short_code(const uint8_t *high, const uint8_t *low, int i) {
    return (low[i % 16] >> i / 16 * 4 & 15) + (high ? 16 * (high[i / 8] >> i % 8 & 1) : 0);
}

static int bit_of(const uint8_t *bytes, int i) {
    return bytes[i % 32] >> i / 32 & 1;
}

static int pair_of(const uint8_t *bytes, int i) {
    return bytes[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3;
}

static term six_bit_term(const uint8_t *block, const uint8_t *high, const uint8_t *low, int i) {
    const uint8_t *packed = block + 4;
    const int g = i / 32;
    const int factor = g < 4 ? packed[g] % 64 : packed[g + 4] % 16 + packed[g - 4] / 64 * 16;
    const int drop = g < 4 ? packed[g + 4] % 64 : packed[g + 4] / 16 + packed[g] / 64 * 16;
    const int code = (low[i / 64 * 32 + i % 32] >> g % 2 * 4 & 15) + (high ? 16 * bit_of(high, i) : 0);
    return (term){half_at(block) * factor, code, -half_at(block + 2) * drop, high ? 31 : 15};
}

static term term_of(wk_dtype dtype, const uint8_t *b, int i) {
    const int g = i / 16;
    switch (dtype) {
    case WK_Q4_0:
        return (term){half_at(b), short_code(NULL, b + 2, i) - 8, -0.0, 8};
    case WK_Q4_1:
        return (term){half_at(b), short_code(NULL, b + 4, i), half_at(b + 2), 15};
    case WK_Q5_0:
        return (term){half_at(b), short_code(b + 2, b + 6, i) - 16, -0.0, 16};
    case WK_Q5_1:
        return (term){half_at(b), short_code(b + 4, b + 8, i), half_at(b + 2), 31};
    case WK_Q8_0:
        return (term){half_at(b), (int8_t)b[2 + i], -0.0, 128};
    case WK_Q2_K:
        return (term){half_at(b + 80) * (b[g] & 15), pair_of(b + 16, i), -half_at(b + 82) * (b[g] >> 4), 3};
    case WK_Q3_K: {
        const int factor = (b[96 + g % 8] >> g / 8 * 4 & 15) + 16 * (b[104 + g % 4] >> g / 4 * 2 & 3);
        return (term){half_at(b + 108) * (factor - 32), pair_of(b + 32, i) + 4 * bit_of(b, i) - 4, -0.0, 4};
    }
    case WK_Q4_K:
        return six_bit_term(b, NULL, b + 16, i);
    case WK_Q5_K:
        return six_bit_term(b, b + 16, b + 48, i);
    default: {
        const int low = b[i / 128 * 64 + i % 64] >> i / 64 % 2 * 4 & 15;
        return (term){half_at(b + 208) * (int8_t)b[192 + g], low + 16 * pair_of(b + 128, i) - 32, -0.0, 32};
    }
    }
}

blocks *blocks_of(wk_dtype dtype, wk_shape shape, uint8_t *bytes) {
    const int64_t size = wk_dtype_block_size(dtype);
    const size_t block_bytes = wk_dtype_bytes(dtype, size);
    blocks *made = scratch(1, sizeof *made);
    made->bytes = bytes;
    made->byte_count = wk_dtype_bytes(dtype, count_of(shape));
    made->tensor = wk_from_data(device, dtype, shape, bytes);
    made->values = new_array(WK_F32, shape);
    made->reaches = scratch(count_of(shape), sizeof(double));

    for (int64_t i = 0; i < made->values->count; i++) {
        const term parts = term_of(dtype, bytes + (size_t)(i / size) * block_bytes, (int)(i % size));
        made->values->values[i] = (float)(parts.scale * parts.code + parts.shift);
        made->reaches[i] = fabs(parts.scale) * parts.top + fabs(parts.shift);
    }
    describe_case(" %s%s", wk_dtype_name(dtype), shape_text(shape));
    return made;
}

blocks *random_blocks(wk_dtype dtype, wk_shape shape) {
    // Where each dtype's f16 start, how many it has, and the bits of its largest factor times its largest code.
    static const int halves[][3] = {{0, 1, 3},  {0, 2, 4},   {0, 1, 4},  {0, 2, 5},  {0, 1, 7},
                                    {80, 2, 5}, {108, 1, 7}, {0, 2, 10}, {0, 2, 11}, {208, 1, 12}};
    const int *place = halves[dtype - WK_Q4_0];
    const size_t count = wk_dtype_bytes(dtype, count_of(shape));
    uint8_t *bytes = scratch((int64_t)count, 1);
    for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)(random_bits() >> 24);

    for (size_t start = 0; start < count; start += wk_dtype_bytes(dtype, 1)) {
        for (int i = 0; i < place[1]; i++) {
            uint8_t *upper = &bytes[start + (size_t)(place[0] + 2 * i + 1)];
            *upper = (uint8_t)((*upper & 0x83) | (15 - place[2] - random_below(4)) << 2);
        }
    }
    return blocks_of(dtype, shape, bytes);
}

void expect_bytes(wk_tensor *got, const uint8_t *bytes, size_t count) {
    uint8_t *read = scratch((int64_t)count, 1);
    if (wk_read(got, read, count) != WK_OK)
        fail_case("%s", wk_last_error());
    else if (memcmp(read, bytes, count) != 0)
        fail_case("the bytes differ");
}
