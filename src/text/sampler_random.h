// SplitMix64, a small generator whose stream depends on the seed alone, whatever the machine.
#ifndef WICK_TEXT_SAMPLER_RANDOM_H
#define WICK_TEXT_SAMPLER_RANDOM_H

#include <stdint.h>

// Uniform in [0, 1).
static inline double wk_next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

#endif
