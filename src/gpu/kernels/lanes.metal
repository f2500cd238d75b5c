// How threads find their places among one another. A set of lanes has a bit for each, and every lane must take part.
#ifndef WICK_LANES_METAL
#define WICK_LANES_METAL

#include "common.metal"

inline uint lanes_where(bool holds) {
    return uint(simd_vote::vote_t(simd_ballot(holds)));
}

// The lanes whose `value` has the same low BITS as this one's.
template <int BITS> uint lanes_alike(uint value) {
    uint alike = ~0u;
#pragma unroll
    for (int bit = 0; bit < BITS; bit++) {
        // With the bit as a sign, this takes a third fewer instructions.
        const int at_top = int(value << (31 - bit));
        alike &= ~(lanes_where(at_top < 0) ^ uint(at_top >> 31));
    }
    return alike;
}

// How many of the lanes come before this one.
inline uint rank_among(uint lanes, Thread t) {
    return popcount(lanes & ((1u << t.lane) - 1));
}

// Metal shuffles no more than 32 bits.
template <typename T> T from_lane(T x, uint lane) {
    if constexpr (sizeof(T) == sizeof(ulong)) {
        const ulong bits = as_type<ulong>(x);
        const uint low = simd_shuffle(uint(bits), ushort(lane));
        return as_type<T>(ulong(simd_shuffle(uint(bits >> 32), ushort(lane))) << 32 | low);
    } else {
        return simd_shuffle(x, ushort(lane));
    }
}

struct Tally {
    uint before; // this thread
    uint total;
};

inline Tally tally_lanes(uint count, Thread t) {
    Tally tally = {0, count};
#pragma unroll
    for (ushort gap = 1; gap < SIMD_WIDTH; gap *= 2) {
        const uint other = simd_shuffle_xor(tally.total, gap);
        if (t.lane & gap) tally.before += other;
        tally.total += other;
    }
    return tally;
}

// The same over the threadgroup, through a barrier and a word for each SIMD-group.
inline Tally tally_group(uint count, threadgroup uint *shared, Thread t) {
    Tally tally = tally_lanes(count, t);
    if (t.lane == 0) shared[t.simdgroup] = tally.total;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    tally.total = 0;
#pragma unroll
    for (uint other = 0; other < t.count / SIMD_WIDTH; other++) {
        tally.before += other < t.simdgroup ? shared[other] : 0u;
        tally.total += shared[other];
    }
    return tally;
}

#endif
