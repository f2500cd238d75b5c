// Writing and adding by index where each line of x has indices of its own, with no sort and no atomics.
//
// A threadgroup holds a window of one line in its memory: for each place the sum so far, or one more than the number of
// the last entry. Its SIMD-groups join the entries that share a place among each 32, side by side, and then take turns
// to enter them, so the order of the sums is fixed. Memory bounds it.
#include "indices.metal"
#include "lanes.metal"

typedef constant wk_put_parameters &Put;

enum { SOURCE, INDICES, X };
enum { BATCH = WK_PUT_BATCH };

constant constexpr uint NOWHERE = ~0u;

// Leaves what the lanes have for one place with the last of them, and sends the others nowhere.
template <bool ADDS, typename Sum> void join_alike(thread uint &place, thread Sum &value, Thread t) {
    const uint alike = lanes_alike<WK_PUT_WINDOW_BITS>(place) & lanes_where(place != NOWHERE);
    if (alike >> t.lane != 1) place = NOWHERE;
    if (!ADDS) return;

    const Sum own = value;
    uint others = place == NOWHERE ? 0u : alike ^ 1u << t.lane;
    while (lanes_where(others != 0)) {
        const Sum other = from_lane(own, ctz(others) % SIMD_WIDTH);
        if (others) value += other;
        others &= others - 1;
    }
}

// Adding -0 changes no number, so it marks a place that may be left alone.
template <typename Sum> bool is_untouched(Sum sum) {
    typedef typename conditional<sizeof(Sum) == sizeof(ulong), ulong, uint>::type Bits;
    return as_type<Bits>(sum) == as_type<Bits>(Sum(-Sum(0)));
}

template <typename T, typename Sum, bool ADDS>
void write_window(device const T *source, device T *x, threadgroup const Sum *window, uint length, Put p, Thread t) {
    for (uint first = t.index; first < length; first += BATCH * t.count) {
        Sum sums[BATCH];
        T values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const uint place = first + i * t.count;
            sums[i] = place < length ? window[place] : -Sum(0);
            if (!is_untouched(sums[i]))
                values[i] = ADDS ? x[place * p.range.stride] : source[(long(sums[i]) - 1) * p.source_stride];
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (!is_untouched(sums[i]))
                x[(first + i * t.count) * p.range.stride] = ADDS ? T(Sum(values[i]) + sums[i]) : values[i];
    }
}

template <typename T, typename Sum, bool ADDS>
void put_lines(device const T *source, device const int *indices, device T *x, device wk_fault *fault, Put p,
               Thread t) {
    const uint windows = (uint(p.range.size) + p.window - 1) / p.window;
    const uint window_start = t.group % windows * p.window;
    const uint length = min(p.window, uint(p.range.size) - window_start);
    const Chunk<long, 3> offsets = offsets_at<3>(p.walk, int(p.walk.rank), t.group / windows);
    source += offsets.at[SOURCE];

    threadgroup Sum *window = (threadgroup Sum *)t.scratch;
    for (uint place = t.index; place < length; place += t.count) window[place] = -Sum(0);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (long start = 0; start < p.entries; start += BATCH * t.count) {
        const long first = start + t.simdgroup * BATCH * SIMD_WIDTH;
        const int count = int(min(p.entries - first, long(BATCH * SIMD_WIDTH)));
        long given[BATCH];
        Sum values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const long entry = first + min(i * SIMD_WIDTH + int(t.lane), count - 1);
            given[i] = index_as_given(indices, offsets.at[INDICES] + entry * p.index_stride, p.range);
            values[i] = ADDS ? Sum(source[entry * p.source_stride]) : Sum(entry + 1);
        }

        uint places[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            places[i] = NOWHERE;
            if (i * SIMD_WIDTH >= count) continue;

            const uint place = uint(checked(given[i], p.range, fault)) - window_start;
            if (i * SIMD_WIDTH + int(t.lane) < count && place < length) places[i] = place;
            join_alike<ADDS>(places[i], values[i], t);
        }

        for (uint turn = 0; turn < t.count / SIMD_WIDTH && start + turn * BATCH * SIMD_WIDTH < p.entries; turn++) {
            if (turn == t.simdgroup) {
#pragma unroll
                for (int i = 0; i < BATCH; i++) {
                    if (places[i] != NOWHERE) window[places[i]] = ADDS ? window[places[i]] + values[i] : values[i];
                    simdgroup_barrier(mem_flags::mem_threadgroup);
                }
            }
            threadgroup_barrier(mem_flags::mem_threadgroup);
        }
    }

    write_window<T, Sum, ADDS>(source, x + offsets.at[X] + window_start * p.range.stride,
                               (threadgroup const Sum *)window, length, p, t);
}
