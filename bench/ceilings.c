// Loops that do nothing but read, or multiply, on one core. ceilings.py compiles them for the CPU at hand.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
enum { BYTES = 64, CHAINS = 12 };
#elif defined(__AVX2__)
enum { BYTES = 32, CHAINS = 12 };
#else
enum { BYTES = 16, CHAINS = 24 };
#endif

enum { SUMS = 4, LANES = BYTES / 4 };

typedef float floats __attribute__((vector_size(BYTES)));
typedef int32_t words __attribute__((vector_size(BYTES)));

static volatile words sink;

// Each returns the bytes that it read, or the operations that it did.
double ceiling_read(const void *memory, size_t bytes, int rounds, bool apart);
double ceiling_f32(int rounds);
double ceiling_bf16(int rounds);
double ceiling_i8(int rounds);

// Some CPUs keep more lines on their way when the sums read places far `apart`, and others when they share one stream.
double ceiling_read(const void *memory, size_t bytes, int rounds, bool apart) {
    const size_t count = bytes / BYTES / SUMS;
    const size_t between = apart ? count : 1;
    const size_t step = apart ? 1 : SUMS;
    const volatile words *data = memory;
    words sums[SUMS] = {0};
    for (int round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++)
            for (int sum = 0; sum < SUMS; sum++) sums[sum] |= data[sum * between + i * step];

    for (int sum = 0; sum < SUMS; sum++) sink = sums[sum];
    return (double)rounds * (double)count * SUMS * BYTES;
}

static words add_f32(words sum, words factor) {
    return (words)((floats)sum * (floats)factor + (floats)factor);
}

#if defined(__AVX512BF16__)
enum { BF16_A_LANE = 2 };
static words add_bf16(words sum, words factor) {
    return (words)_mm512_dpbf16_ps((__m512)sum, (__m512bh)factor, (__m512bh)factor);
}
#else
enum { BF16_A_LANE = 1 };
static words add_bf16(words sum, words factor) {
    return add_f32(sum, factor);
}
#endif

// Without a dot product, a sum is a factor too, or the compiler would multiply only once.
static words add_i8(words sum, words factor) {
#if defined(__AVX512VNNI__)
    return (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)factor, (__m512i)factor);
#elif defined(__AVX512F__)
    return (words)_mm512_add_epi16((__m512i)factor, _mm512_maddubs_epi16((__m512i)sum, (__m512i)factor));
#elif defined(__AVXVNNI__)
    return (words)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)factor, (__m256i)factor);
#elif defined(__AVX2__)
    return (words)_mm256_add_epi16((__m256i)factor, _mm256_maddubs_epi16((__m256i)sum, (__m256i)factor));
#elif defined(__ARM_FEATURE_DOTPROD)
    return (words)vdotq_s32((int32x4_t)sum, (int8x16_t)factor, (int8x16_t)factor);
#else
    return sum * factor + factor;
#endif
}

// Returns how many lanes `add` has worked on.
static inline __attribute__((always_inline)) double repeat(words (*add)(words, words), int rounds) {
    sink = (words)((floats){0} + 0.5f);
    const words factor = sink;
    words sums[CHAINS];
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sums[i] = sink;

    for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) sums[i] = add(sums[i], factor);
    }
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sink = sums[i];
    return (double)rounds * CHAINS * LANES;
}

double ceiling_f32(int rounds) {
    return 2 * repeat(add_f32, rounds);
}

double ceiling_bf16(int rounds) {
    return 2 * BF16_A_LANE * repeat(add_bf16, rounds);
}

double ceiling_i8(int rounds) {
    return 2 * 4 * repeat(add_i8, rounds);
}
