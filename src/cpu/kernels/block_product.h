// The register-level parts of products with quantized weights. Both operands go along the depth in strips of 32 values,
// whose product is a sum of integers. Strips are scaled and added up in order, in the same steps by both kinds of
// routine, so a token's result does not depend on what it is multiplied together with.
#ifndef WICK_CPU_KERNELS_BLOCK_PRODUCT_H
#define WICK_CPU_KERNELS_BLOCK_PRODUCT_H

#include "cpu/kernels/panels.h"

enum { STRIP = 32, STRIP_WORDS = STRIP / 4, TILE_PANELS = 2, TILE_TOKENS = REGISTERS > 16 ? 6 : 4 };

// A strip of one token, rounded to scale * code. The sums of codes are of the whole strip, then of each half.
typedef struct rounded_strip {
    _Alignas(CACHE_LINE) int32_t codes[STRIP_WORDS];
    float scale;
    float sums[3];
    int32_t negated_sums[3]; // as running sums
} rounded_strip;

// A strip of a panel with a byte for each code, and the scale and shift of each of its groups.
typedef struct wide_strip {
    words codes[STRIP_WORDS];
    floats scalings[2][2];
} wide_strip;

typedef struct block_routines {
    // Rounds `count` strips of packed floats to out[0], out[step] and so on.
    void (*round)(rounded_strip *out, int64_t step, const char *x, wk_dtype dtype, int64_t count);

    struct {
        // For few tokens: a panel by one token.
        floats (*dot)(const char *panel, const rounded_strip *x, int64_t count);

        // For many: decodes a panel to out[0], out[TILE_PANELS] and so on.
        void (*widen)(wide_strip *out, const char *panel, int64_t count);

        // Adds the product of [count][TILE_PANELS] by [count][TILE_TOKENS] to sums[token * stride + row].
        void (*multiply)(float *sums, int64_t stride, const wide_strip *weights, const rounded_strip *x, int64_t count);
    } by_type[WK_BLOCK_TYPE_COUNT];
} block_routines;

extern const block_routines ISA(block_routines);

#if defined(WK_ISA_AVX512) || defined(WK_ISA_NEON)
#define MAY_DOT_BYTES
extern const block_routines ISA(dotting_block_routines);
#endif

#endif
