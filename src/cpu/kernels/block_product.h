// The register-level parts of products with quantized weights. Both operands go along the depth in strips of 32 values,
// whose product is a sum of integers. Strips are scaled and added up in order, in the same steps by both kinds of
// routine, so a token's result does not depend on what it is multiplied together with.
#ifndef WICK_CPU_KERNELS_BLOCK_PRODUCT_H
#define WICK_CPU_KERNELS_BLOCK_PRODUCT_H

#include "cpu/kernels/panels.h"

enum { STRIP = 32, STRIP_WORDS = STRIP / 4, TILE_PANELS = 2, TILE_TOKENS = REGISTERS > 16 ? 6 : 4 };
enum { SUMS_STRIDE = 64 };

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

// A panel by one token.
typedef struct dot_product {
    const char *panel;
    const rounded_strip *x;
    float *sums; // a vector, which the product is added to
} dot_product;

// A slab of TILE_PANELS decoded panels by some tiles of tokens.
typedef struct slab_product {
    const wide_strip *weights; // [strips][TILE_PANELS]
    const rounded_strip *x;    // each tile is [strips][TILE_TOKENS]
    int64_t tile_stride;
    int64_t tiles;
    int64_t strips;
    float *sums; // [tokens][SUMS_STRIDE], which the product is added to

    // What to fetch meanwhile: at each strip of each tile, this many more bytes of each stretch.
    const char *upcoming[TILE_PANELS];
    int64_t fetch_bytes;
} slab_product;

typedef struct block_routines {
    // Rounds `count` strips of packed floats to out[0], out[step] and so on.
    void (*round)(rounded_strip *out, int64_t step, const char *x, wk_dtype dtype, int64_t count);

    struct {
        // For few tokens: the products advance together, a block at a time.
        void (*dot)(const dot_product *products, int64_t count, int64_t strips);

        // For many: decodes a panel to out[0], out[TILE_PANELS] and so on.
        void (*widen)(wide_strip *out, const char *panel, int64_t count);
        void (*multiply)(const slab_product *slab);
    } by_type[WK_BLOCK_TYPE_COUNT];
} block_routines;

extern const block_routines ISA(block_routines);

#if defined(WK_ISA_AVX512) || defined(WK_ISA_NEON)
#define MAY_DOT_BYTES
extern const block_routines ISA(dotting_block_routines);
#endif

#endif
