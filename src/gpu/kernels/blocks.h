// The blocks of the quantized dtypes, read as C and as Metal. They are GGML's, byte for byte, and files hold them, so
// they never change. Fields named `scale` and `least` are the bits of an f16. A block is aligned to two bytes at most.
//
// Each comment gives value i of a block. Products are taken from left to right in f32, where all are exact; so is the
// whole value, but for one rounding of the sum or difference.
#ifndef WICK_GPU_KERNELS_BLOCKS_H
#define WICK_GPU_KERNELS_BLOCKS_H

enum { WK_SHORT_BLOCK = 32, WK_LONG_BLOCK = 256 };

// In the next four, low(i) is the nibble low[i % 16] >> 4 (i / 16), and high(i) is the bit high[i / 8] >> i % 8.

// scale (low(i) - 8)
typedef struct wk_q4_0 {
    uint16_t scale;
    uint8_t low[16];
} wk_q4_0;

// scale low(i) + least
typedef struct wk_q4_1 {
    uint16_t scale;
    uint16_t least;
    uint8_t low[16];
} wk_q4_1;

// scale (16 high(i) + low(i) - 16)
typedef struct wk_q5_0 {
    uint16_t scale;
    uint8_t high[4];
    uint8_t low[16];
} wk_q5_0;

// scale (16 high(i) + low(i)) + least
typedef struct wk_q5_1 {
    uint16_t scale;
    uint16_t least;
    uint8_t high[4];
    uint8_t low[16];
} wk_q5_1;

// scale codes[i]
typedef struct wk_q8_0 {
    uint16_t scale;
    int8_t codes[32];
} wk_q8_0;

// The long blocks are cut into groups of 16 or 32 values, each with a small integer that multiplies `scale`, and in
// some types another that multiplies `least`. Their codes lie in strips of 32 bytes, which hold one field of 32
// neighbouring values in their lowest bits, the same field of the next 32 above that, and so on:
//   bit(array, i)     array[i % 32] >> i / 32
//   pair(array, i)    array[i / 128 * 32 + i % 32] >> 2 (i / 32 % 4)
//   nibble(array, i)  array[i / 64 * 32 + i % 32] >> 4 (i / 32 % 2)

// scale (groups[i / 16] & 15) pair(low, i) - least (groups[i / 16] >> 4)
typedef struct wk_q2_k {
    uint8_t groups[16];
    uint8_t low[64];
    uint16_t scale;
    uint16_t least;
} wk_q2_k;

// scale (factor(i / 16) - 32) (4 bit(high, i) + pair(low, i) - 4), where factor(g) has the nibble
// groups[g % 8] >> 4 (g / 8) below the two bits groups[8 + g % 4] >> 2 (g / 4).
typedef struct wk_q3_k {
    uint8_t high[32];
    uint8_t low[64];
    uint8_t groups[12];
    uint16_t scale;
} wk_q3_k;

// scale factor(i / 32) nibble(low, i) - least drop(i / 32). For g under 4, factor(g) and drop(g) are the low six bits
// of groups[g] and of groups[g + 4]. For the others, they are the low and the high nibble of groups[g + 4], below the
// top two bits of groups[g - 4] and of groups[g].
typedef struct wk_q4_k {
    uint16_t scale;
    uint16_t least;
    uint8_t groups[12];
    uint8_t low[128];
} wk_q4_k;

// The same, with the code 16 bit(high, i) + nibble(low, i).
typedef struct wk_q5_k {
    uint16_t scale;
    uint16_t least;
    uint8_t groups[12];
    uint8_t high[32];
    uint8_t low[128];
} wk_q5_k;

// scale groups[i / 16] (16 pair(high, i) + low(i) - 32). Its strips of nibbles are twice as long: low(i) is the nibble
// low[i / 128 * 64 + i % 64] >> 4 (i / 64 % 2).
typedef struct wk_q6_k {
    uint8_t low[128];
    uint8_t high[64];
    int8_t groups[16];
    uint16_t scale;
} wk_q6_k;

// (ID, name, values in a block)
#define WK_BLOCK_TYPES(X)                                                                                              \
    X(Q4_0, q4_0, WK_SHORT_BLOCK)                                                                                      \
    X(Q4_1, q4_1, WK_SHORT_BLOCK)                                                                                      \
    X(Q5_0, q5_0, WK_SHORT_BLOCK)                                                                                      \
    X(Q5_1, q5_1, WK_SHORT_BLOCK)                                                                                      \
    X(Q8_0, q8_0, WK_SHORT_BLOCK)                                                                                      \
    X(Q2_K, q2_k, WK_LONG_BLOCK)                                                                                       \
    X(Q3_K, q3_k, WK_LONG_BLOCK)                                                                                       \
    X(Q4_K, q4_k, WK_LONG_BLOCK)                                                                                       \
    X(Q5_K, q5_k, WK_LONG_BLOCK)                                                                                       \
    X(Q6_K, q6_k, WK_LONG_BLOCK)

// In the order of the dtypes: a dtype's is `dtype - WK_Q4_0`.
#define WK_BLOCK_ID(id, name, values) WK_BLOCK_##id,
enum { WK_BLOCK_TYPES(WK_BLOCK_ID) WK_BLOCK_TYPE_COUNT };
#undef WK_BLOCK_ID

#endif
