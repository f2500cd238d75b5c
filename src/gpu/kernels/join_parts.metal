// Adding up the parts of a convolution's sums, in order. Bound by memory.
#include "common.metal"
#include "window_parameters.h"

// A threadgroup takes TAPS taps of as many filters as give each thread SHARE elements. It reads along the filters, and
// writes along the taps. Past an end a thread reads the last element again, so that no load waits behind a branch.
template <typename T, int TAPS, int SHARE>
void join_parts(device const float *parts, device T *out, constant wk_join_parameters &p, Thread t) {
    const uint filters = SHARE * t.count / TAPS;
    const uint tap_blocks = (p.taps - 1) / TAPS + 1;
    const uint first_tap = t.group % tap_blocks * TAPS;
    const uint first_filter = t.group / tap_blocks * filters;

    uint places[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const uint slot = t.index + i * t.count;
        const uint filter = min(first_filter + slot % filters, p.filters - 1);
        const uint tap = min(first_tap + slot / filters, p.taps - 1);
        places[i] = (filter / p.channels * p.taps + tap) * p.pitch + filter % p.channels;
        if (p.merged > 1) places[i] += filter / p.channels / p.outputs % p.merged * p.channels;
    }

    const uint BATCH = WK_JOINED_TERMS / SHARE;
    float sums[SHARE] = {};
    for (uint split = 0; split < p.splits; split += BATCH) {
        float terms[WK_JOINED_TERMS];
#pragma unroll
        for (uint i = 0; i < WK_JOINED_TERMS; i++)
            terms[i] = parts[ulong(min(split + i / SHARE, p.splits - 1)) * p.part_size + places[i % SHARE]];
#pragma unroll
        for (uint i = 0; i < WK_JOINED_TERMS; i++) sums[i % SHARE] += split + i / SHARE < p.splits ? terms[i] : 0.0f;
    }

    threadgroup float *shared = (threadgroup float *)t.scratch;
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const uint slot = t.index + i * t.count;
        if (slot < filters * TAPS) shared[slot % filters * TAPS + slot / filters] = sums[i];
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const uint slot = t.index + i * t.count;
        const uint filter = first_filter + slot / TAPS;
        const uint tap = first_tap + slot % TAPS;
        if (slot < filters * TAPS && filter < p.filters && tap < p.taps) out[filter * p.taps + tap] = T(shared[slot]);
    }
}
