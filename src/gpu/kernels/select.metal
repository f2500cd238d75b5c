// Argmax and top-k, on keys whose high half orders the values and whose low half is the inverted position. The best
// element has the largest key, no two are equal, and 0 is padding that loses to all.
#include "common.metal"

typedef constant wk_select_parameters &Pass;

template <typename T> ulong key_of(T element, long position, Pass p) {
    const float value = float(element);
    const uint bits = value == 0.0f ? 0 : as_type<uint>(value); // the two zeros are equal
    const uint rank = isnan(value) ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    return ulong(p.largest ? rank : ~rank) << 32 | ~uint(position);
}

inline ulong key_of(ulong key, long, Pass) {
    return key;
}

inline uint position_of(ulong key) {
    return ~uint(key);
}

// Metal's SIMD reductions stop at 32 bits.
inline ulong simd_best(ulong key) {
    const uint high = simd_max(uint(key >> 32));
    return ulong(high) << 32 | simd_max(uint(key >> 32) == high ? uint(key) : 0u);
}

// The best key of each part of each row or, in the last pass, its position.
template <typename T, int WIDTH, bool LAST> void best_key(device const T *x, device ulong *out, Pass p, Thread t) {
    const uint parts = uint(p.parts);
    x += t.group / parts * p.stride;

    ulong best = 0;
    for (long column = long(t.group % parts * t.count + t.index) * WIDTH; column < p.width;
         column += parts * t.count * WIDTH) {
        const Chunk<T, WIDTH> values = load<WIDTH>(x + column);
        for (int i = 0; i < WIDTH; i++) best = max(best, key_of(values.at[i], column + i, p));
    }

    threadgroup ulong *shared = (threadgroup ulong *)t.scratch;
    best = simd_best(best);
    if (t.lane == 0) shared[t.simdgroup] = best;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    best = simd_best(t.lane < t.count / SIMD_WIDTH ? shared[t.lane] : 0);
    if (t.index == 0) out[t.group] = LAST ? position_of(best) : best;
}

// A bitonic sort of one tile in threadgroup memory, of which the best keys are kept.
template <typename T, int TILE> void sort_tiles(device const T *x, device ulong *out, Pass p, Thread t) {
    threadgroup ulong *keys = (threadgroup ulong *)t.scratch;
    const long first = long(t.group % uint(p.parts)) * TILE;
    x += t.group / uint(p.parts) * p.stride;

    for (uint i = t.index; i < TILE; i += t.count)
        keys[i] = first + i < p.width ? key_of(x[first + i], first + i, p) : 0;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint run = 2; run <= TILE; run *= 2) {
        for (uint gap = run / 2; gap > 0; gap /= 2) {
            for (uint pair = t.index; pair < TILE / 2; pair += t.count) {
                const uint low = 2 * pair - (pair & (gap - 1));
                const ulong a = keys[low];
                const ulong b = keys[low + gap];
                if ((a < b) == ((low & run) == 0)) {
                    keys[low] = b;
                    keys[low + gap] = a;
                }
            }
            threadgroup_barrier(mem_flags::mem_threadgroup);
        }
    }

    for (uint i = t.index; i < p.keep; i += t.count) out[t.group * p.keep + i] = keys[i];
}

// Merges neighbouring runs: each key finds its place by counting, with a binary search, the keys of the other run that
// go before it. A last run with no neighbour merges with padding.
inline void merge_runs(device const ulong *keys, device ulong *out, Pass p, Thread t) {
    const uint groups_per_pair = uint((2 * p.run + t.count - 1) / t.count);
    const uint pair = t.group / groups_per_pair;
    const long index = long(t.group % groups_per_pair) * t.count + t.index;
    if (index >= 2 * p.run) return;

    keys += pair / uint(p.parts) * p.stride;
    const long first = pair % uint(p.parts) * 2 * p.run;
    const bool second = index >= p.run;
    const ulong key = first + index < p.width ? keys[first + index] : 0;
    const long other = second ? first : first + p.run;

    long low = 0;
    long high = other < p.width ? p.run : 0;
    while (low < high) {
        const long middle = (low + high) / 2;
        const ulong rival = keys[other + middle];
        if (rival > key || (second && rival == key))
            low = middle + 1;
        else
            high = middle;
    }

    const long place = low + (second ? index - p.run : index);
    if (place < p.keep) out[pair * p.keep + place] = key;
}

template <typename T>
void gather_keys(device const ulong *keys, device const T *x, device T *values, device long *indices, Pass p,
                 Thread t) {
    const uint groups_per_row = uint((p.keep + t.count - 1) / t.count);
    const long row = t.group / groups_per_row;
    const long column = long(t.group % groups_per_row) * t.count + t.index;
    if (column >= p.keep) return;

    const uint position = position_of(keys[row * p.keep + column]);
    values[row * p.keep + column] = x[row * p.stride + position];
    indices[row * p.keep + column] = position;
}
