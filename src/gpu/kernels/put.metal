// Writing and adding by index, with no atomics. There is a thread for each chunk of the source, and of those that share
// a place one does all the writing. It knows the others by comparing indices if there are few entries, and else because
// the entries have been sorted by index.
//
// So that a long run of one index does not fall to one thread, each aligned block of 32 sorted entries that lies within
// a run is summed beforehand, and each block of 32 such blocks, and so on.
#include "indices.metal"

typedef constant wk_put_parameters &Put;

enum { SOURCE, INDICES, X };
enum { FAN = 1 << WK_PUT_FAN_BITS };

// A thread's share: one of the entries, or blocks of them, in one column.
struct Spot {
    long entry;
    long outer;
    long inner;
    Chunk<long, 3> offsets;
};

inline bool find_spot(thread Spot &spot, long entries, Put p, Thread t) {
    spot.outer = long(t.group) * t.count + t.index;
    if (spot.outer >= p.columns * entries) return false;

    spot.inner = take_remainder(spot.outer, p.inner);
    spot.entry = take_remainder(spot.outer, entries);
    spot.offsets = offsets_at<3>(p.walk, int(p.walk.rank), spot.outer * p.inner + spot.inner);
    return true;
}

inline long given_index(device const int *indices, thread const Spot &spot, long entry, Put p) {
    return index_as_given(indices, spot.offsets.at[INDICES] + entry * p.index_stride, p.range);
}

inline bool has_index(device const int *indices, thread const Spot &spot, long entry, long index, Put p) {
    return entry >= 0 && entry < p.entries &&
           counted_from_start(given_index(indices, spot, entry, p), p.range) == index;
}

// The spot's index, or -1 if it is out of range.
inline long own_index(device const int *indices, thread const Spot &spot, device wk_fault *fault, Put p) {
    const long given = given_index(indices, spot, spot.entry, p);
    return p.sorted ? given : checked(given, p.range, fault);
}

// In a row that has no aligned chunks, a thread takes elements `inner` apart, and its first again in place of any that
// is past the end.
inline long spread_column(thread const Spot &spot, int i, Put p) {
    return spot.inner + i * p.inner < p.row_length ? i * p.inner : 0;
}

template <int WIDTH, bool SPREAD, typename T>
Chunk<T, WIDTH> load_columns(device const T *start, thread const Spot &spot, int view, Put p) {
    if constexpr (SPREAD) {
        Chunk<T, WIDTH> chunk;
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            chunk.at[i] = start[spread_column(spot, i, p) * p.walk.strides[view][p.walk.rank - 1]];
        return chunk;
    } else {
        return load<WIDTH>(start);
    }
}

template <bool SPREAD, typename T, int WIDTH>
void store_columns(device T *x, Chunk<T, WIDTH> chunk, thread const Spot &spot, Put p) {
    if constexpr (SPREAD) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) x[spread_column(spot, i, p) * p.walk.strides[X][p.walk.rank - 1]] = chunk.at[i];
    } else {
        store(x, chunk);
    }
}

template <int WIDTH, bool SPREAD, typename T>
Chunk<T, WIDTH> load_entry(device const T *source, device const long *order, thread const Spot &spot, long entry,
                           Put p) {
    if (p.sorted) entry = order[spot.offsets.at[INDICES] + entry];
    return load_columns<WIDTH, SPREAD>(source + spot.offsets.at[SOURCE] + entry * p.source_stride, spot, SOURCE, p);
}

template <typename T, int WIDTH, bool SPREAD>
void put_last(device const T *source, device const int *indices, device const long *order, device T *x,
              device wk_fault *fault, Put p, Thread t) {
    Spot spot;
    if (!find_spot(spot, p.entries, p, t)) return;

    const long index = own_index(indices, spot, fault, p);
    bool is_last = index >= 0;
    for (uint later = 1; later <= p.rivals; later++) is_last &= !has_index(indices, spot, spot.entry + later, index, p);
    if (is_last)
        store_columns<SPREAD>(x + spot.offsets.at[X] + index * p.range.stride,
                              load_entry<WIDTH, SPREAD>(source, order, spot, spot.entry, p), spot, p);
}

template <typename Sum, typename T, int WIDTH> void add_to(thread Chunk<Sum, WIDTH> &sum, Chunk<T, WIDTH> chunk) {
    for (int i = 0; i < WIDTH; i++) sum.at[i] += Sum(chunk.at[i]);
}

inline long partial_offset(thread const Spot &spot, uint level, long block, Put p) {
    return p.level_starts[level] + (spot.outer * (p.entries >> level * WK_PUT_FAN_BITS) + block) * p.inner + spot.inner;
}

// Adds some neighbouring blocks of a level. Those of level 0 are the sorted entries.
template <bool SPREAD, typename T, typename Sum, int WIDTH>
void add_blocks(thread Chunk<Sum, WIDTH> &sum, device const T *source, device const long *order,
                device const Sum *partials, thread const Spot &spot, uint level, long first, long end, Put p) {
    const int count = int(end - first);
    if (level == 0) {
        order += spot.offsets.at[INDICES] + first;
        source += spot.offsets.at[SOURCE];
#pragma unroll 4
        for (int i = 0; i < count; i++)
            add_to(sum, load_columns<WIDTH, SPREAD>(source + order[i] * p.source_stride, spot, SOURCE, p));
    } else {
        partials += partial_offset(spot, level, first, p) * WIDTH;
#pragma unroll 4
        for (int i = 0; i < count; i++) add_to(sum, load<WIDTH>(partials + i * p.inner * WIDTH));
    }
}

template <typename T, typename Sum, int WIDTH, bool SPREAD>
void sum_blocks(device const T *source, device const int *indices, device const long *order, device Sum *partials,
                Put p, Thread t) {
    const uint shift = p.level * WK_PUT_FAN_BITS;
    Spot spot;
    if (!find_spot(spot, p.entries >> shift, p, t)) return;

    const long block = spot.entry;
    if (given_index(indices, spot, block << shift, p) != given_index(indices, spot, ((block + 1) << shift) - 1, p))
        return;

    // Adding to -0 changes no number, not even a zero's sign.
    Chunk<Sum, WIDTH> sum;
    for (int i = 0; i < WIDTH; i++) sum.at[i] = -Sum(0);
    add_blocks<SPREAD>(sum, source, order, (device const Sum *)partials, spot, p.level - 1, block * FAN,
                       (block + 1) * FAN, p);
    store(partials + partial_offset(spot, p.level, block, p) * WIDTH, sum);
}

// One past the last of the sorted entries that have the spot's index.
inline long end_of_run(device const int *indices, thread const Spot &spot, long index, Put p) {
    long last = spot.entry;
    long step = 1;
    for (; has_index(indices, spot, last + step, index, p); step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2)
        if (has_index(indices, spot, last + step, index, p)) last += step;
    return last + 1;
}

template <typename T, typename Sum, int WIDTH, bool SPREAD>
void put_sums(device const T *source, device const int *indices, device const long *order, device T *x,
              device wk_fault *fault, device const Sum *partials, Put p, Thread t) {
    Spot spot;
    if (!find_spot(spot, p.entries, p, t)) return;

    const long index = own_index(indices, spot, fault, p);
    bool is_first = index >= 0;
    for (uint back = 1; back <= p.rivals; back++) is_first &= !has_index(indices, spot, spot.entry - back, index, p);
    if (!is_first) return;

    x += spot.offsets.at[X] + index * p.range.stride;
    Chunk<T, WIDTH> chunk = load_columns<WIDTH, SPREAD>((device const T *)x, spot, X, p);
    Chunk<Sum, WIDTH> sum;
    for (int i = 0; i < WIDTH; i++) sum.at[i] = Sum(chunk.at[i]);

    if (p.sorted) {
        // Each level takes the two ends of the run, and leaves the whole blocks between them to the next.
        long first = spot.entry;
        long end = end_of_run(indices, spot, index, p);
        for (uint level = 0; first < end; level++) {
            const long first_block = (first + FAN - 1) / FAN;
            const long end_block = end / FAN;
            const bool goes_on = level < p.levels && first_block < end_block;
            add_blocks<SPREAD>(sum, source, order, partials, spot, level, first, goes_on ? first_block * FAN : end, p);
            if (!goes_on) break;

            add_blocks<SPREAD>(sum, source, order, partials, spot, level, end_block * FAN, end, p);
            first = first_block;
            end = end_block;
        }
    } else {
        for (long entry = spot.entry; entry < p.entries; entry++)
            if (has_index(indices, spot, entry, index, p))
                add_to(sum, load_entry<WIDTH, SPREAD>(source, order, spot, entry, p));
    }

    for (int i = 0; i < WIDTH; i++) chunk.at[i] = T(sum.at[i]);
    store_columns<SPREAD>(x, chunk, spot, p);
}
