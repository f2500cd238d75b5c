// What every kernel builds on.
//
// Beyond Metal's own library, each driver defines three hints before this file, which may do nothing:
//   await_inputs()              A kernel may start before those ahead of it have finished. Until it has called this, it
//                               must not write device memory, and may read it only as volatile, to choose a prefetch.
//   prefetch(pointer, bytes)    Starts moving 16-byte-aligned memory toward the cache. Allowed before await_inputs.
//   load_once(pointer)          *pointer, for data that is not worth keeping in the nearest cache.
// It also defines with_byte(word, place, source, index): `word`, whose byte `place` is zero, with byte `index` of
// `source` there.
#ifndef WICK_COMMON_METAL
#define WICK_COMMON_METAL

#include <metal_stdlib>

#include "parameters.h"

using namespace metal;

enum { SIMD_WIDTH = 32 };

// A thread's place in a one-dimensional grid.
struct Thread {
    uint group;
    uint index; // in the threadgroup
    uint count; // of threads in it, known when the kernel is compiled
    uint lane;
    uint simdgroup;
    threadgroup uchar *scratch; // 16-byte aligned, and garbage at the start
};

// Neighbouring elements that move in one access.
template <typename T, int WIDTH> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Chunk { T at[WIDTH]; };

template <int WIDTH, typename T> Chunk<T, WIDTH> load(device const T *source) {
    return *(device const Chunk<T, WIDTH> *)source;
}

template <int WIDTH, typename T> void store(device T *destination, Chunk<T, WIDTH> chunk) {
    *(device Chunk<T, WIDTH> *)destination = chunk;
}

template <int WIDTH, typename T> Chunk<float, WIDTH> widen(Chunk<T, WIDTH> chunk) {
    Chunk<float, WIDTH> result;
    for (int i = 0; i < WIDTH; i++) result.at[i] = float(chunk.at[i]);
    return result;
}

template <int WIDTH, typename T> Chunk<float, WIDTH> load_floats(device const T *source) {
    return widen(load<WIDTH>(source));
}

template <int WIDTH, typename T> void store_floats(device T *destination, Chunk<float, WIDTH> floats) {
    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = T(floats.at[i]);
    store(destination, chunk);
}

// Reductions over a threadgroup. Each use in a kernel takes its own `slot` of SIMD_WIDTH floats in the scratch.

inline float across_simdgroups(float x, float identity, uint slot, Thread t) {
    threadgroup float *shared = (threadgroup float *)t.scratch + slot * SIMD_WIDTH;
    if (t.lane == 0) shared[t.simdgroup] = x;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return t.lane < t.count / SIMD_WIDTH ? shared[t.lane] : identity;
}

inline float group_sum(float x, uint slot, Thread t) {
    x = simd_sum(x);
    return t.count == SIMD_WIDTH ? x : simd_sum(across_simdgroups(x, 0.0f, slot, t));
}

inline float group_max(float x, uint slot, Thread t) {
    x = simd_max(x);
    return t.count == SIMD_WIDTH ? x : simd_max(across_simdgroups(x, -INFINITY, slot, t));
}

// Whether an index lies in 0 to `limit`. If not, the host hears of it at its next wait. Threads of one kernel may race
// here, but they differ only in which bad index they tell of.
inline bool check_index(long index, long limit, uint op, device wk_fault *fault) {
    if (index >= 0 && index <= limit) return true;

    if (fault->op == 0) {
        fault->index = index;
        fault->limit = limit;
        fault->op = op;
    }
    return false;
}

// One value of a pair that RoPE turns. The sine is negated for the first.
inline float turned(float value, float partner, float cosine, float sine) {
    return fma(value, cosine, partner * sine);
}

inline float silu(float x) {
    return fast::divide(x, 1.0f + exp(-x));
}

#endif
