// The random stream, read as C by the CPU's kernel and as Metal by the GPUs'. Users store seeds and generators, so no
// value that comes from here or from random_reals.h may ever change. docs/random.md describes both.
#ifndef WICK_GPU_KERNELS_RANDOM_STREAM_H
#define WICK_GPU_KERNELS_RANDOM_STREAM_H

// The words come from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with zeros in the upper half of its counter.
#define WK_PHILOX_ROUNDS 10
#define WK_PHILOX_FIRST_FACTOR 0xD2511F53U
#define WK_PHILOX_SECOND_FACTOR 0xCD9E8D57U

static inline uint32_t wk_philox_key(uint64_t seed, uint32_t turn, int which) {
    return which == 0 ? (uint32_t)seed + turn * 0x9E3779B9U : (uint32_t)(seed >> 32) + turn * 0xBB67AE85U;
}

static inline uint64_t wk_join_words(uint32_t low, uint32_t high) {
    return (uint64_t)high << 32 | low;
}

// An integer is the whole part of its range times a random fraction. That has two words for a narrow range, and
// else three, so no value's chance is off by more than one part in 2^32.

static inline bool wk_range_is_narrow(uint64_t range) {
    return (range - 1) >> 32 == 0;
}

static inline uint64_t wk_narrow_integer(uint32_t low, uint32_t high, uint64_t range) {
    return (high * range + (low * range >> 32)) >> 32;
}

#endif
