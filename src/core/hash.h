// A quick 64-bit hash for tables and for noticing damage. It is no defence against chosen input.
#ifndef WICK_CORE_HASH_H
#define WICK_CORE_HASH_H

#include <stdint.h>
#include <string.h>

static inline uint64_t wk_hash_step(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15; // 2^64 over the golden ratio
    return state ^ state >> 29;
}

// To hash several pieces as one, pass each result as the next seed.
static inline uint64_t wk_hash(uint64_t seed, const void *data, size_t bytes) {
    uint64_t state = wk_hash_step(seed, bytes + 1);
    for (size_t at = 0; at < bytes; at += sizeof state) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        state = wk_hash_step(state, word);
    }
    return wk_hash_step(state, 0);
}

#endif
