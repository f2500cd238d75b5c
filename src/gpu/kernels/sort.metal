// Sorting and top-k by a merge sort, which takes the fewest launches.
//
// A threadgroup sorts a tile with a bitonic network. Each thread holds neighbouring items, so of a full tile's 66
// stages 30 stay in registers, 30 are shuffles, and 6 go through threadgroup memory. Integer instructions bound it.
#include "sort_items.metal"

enum { ITEMS = WK_SORT_ITEMS, TILE = WK_SORT_TILE };

typedef Chunk<ulong, ITEMS> Items;

inline void order_pair(thread ulong &low, thread ulong &high) {
    const ulong a = low;
    const ulong b = high;
    const bool swaps = b < a;
    low = swaps ? b : a;
    high = swaps ? a : b;
}

// Orders each item with the one whose number differs in the bits of MASK.
template <int MASK> void order_pairs(thread Items &items) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
        if ((i ^ MASK) > i) order_pair(items.at[i], items.at[i ^ MASK]);
}

inline void sort_in_thread(thread Items &items) {
    order_pairs<1>(items);
    order_pairs<3>(items);
    order_pairs<1>(items);
    order_pairs<7>(items);
    order_pairs<2>(items);
    order_pairs<1>(items);
}

// This and the next sort a bitonic sequence.
inline void merge_in_thread(thread Items &items) {
    order_pairs<4>(items);
    order_pairs<2>(items);
    order_pairs<1>(items);
}

inline void merge_across(uint threads, thread Items &items, Thread t) {
    threadgroup ulong *shared = (threadgroup ulong *)t.scratch;
    uint gap = threads / 2;

    for (; gap >= SIMD_WIDTH; gap /= 2) {
        const bool upper = (t.index & gap) != 0;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) shared[i * THREADS + t.index] = items.at[i];
        threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            const ulong other = shared[i * THREADS + (t.index ^ gap)];
            items.at[i] = (other < items.at[i]) != upper ? other : items.at[i];
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    for (; gap > 0; gap /= 2) {
        const bool upper = (t.index & gap) != 0;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            const ulong other = ulong(simd_shuffle_xor(uint(items.at[i] >> 32), ushort(gap))) << 32 |
                                simd_shuffle_xor(uint(items.at[i]), ushort(gap));
            items.at[i] = (other < items.at[i]) != upper ? other : items.at[i];
        }
    }
    merge_in_thread(items);
}

// Padded so that a SIMD-group meets no bank twice, whether its threads take neighbouring items or ITEMS apiece.
inline threadgroup ulong &slot(uint place, Thread t) {
    return ((threadgroup ulong *)t.scratch)[place + place / 16];
}

inline void share_items(thread const Items &items, Thread t) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) slot(t.index * ITEMS + i, t) = items.at[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
}

// Writes out the tile in the threadgroup's slots: the first `kept` of each span, to one row after another.
template <typename T> void write_tile(Rows<T> rows, long first_row, long start, uint kept, Pass p, Thread t) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const uint place = i * THREADS + t.index;
        const uint column = place & ((1u << p.span_bits) - 1);
        const long row = first_row + (place >> p.span_bits);
        if (column < kept && row < p.rows) write_item(rows, row, start + column, slot(place, t), p);
    }
}

// Sorts a piece of a long row, or several short rows.
template <typename T>
void sort_tiles(device const T *x, device const ulong *earlier, device const ulong *unsorted, device ulong *out,
                device T *values, Pass p, Thread t) {
    const Rows<T> rows = {x, earlier, unsorted, out, values};
    const uint threads = (1u << p.span_bits) / ITEMS;
    Piece piece = own_piece(TILE, p, t);
    const long first_row = piece.row * (TILE >> p.span_bits);
    piece.row = min(first_row + (t.index * ITEMS >> p.span_bits), p.rows - 1);

    // The order within a span is free, so neighbouring threads read neighbouring elements.
    Items items = read_items<ITEMS>(rows, piece, t.index & (threads - 1), threads, p);

    // Every other run must fall, so its items are inverted while it is being sorted.
    ulong inverted = 0;
    for (uint run = 1; run <= threads; run *= 2) {
        const ulong wanted = run < threads && (t.index & run) != 0 ? PADDING : 0;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) items.at[i] ^= inverted ^ wanted;
        inverted = wanted;

        if (run == 1)
            sort_in_thread(items);
        else
            merge_across(run, items, t);
    }

    share_items(items, t);
    write_tile(rows, first_row, piece.start / TILE * p.keep, min(piece.length, uint(p.keep)), p, t);
}

// Joins many runs at once: a thread finds its item's place by counting the smaller ones in each, with binary searches
// that wait for memory together. That is more work than merging in pairs, for fewer launches.
template <typename T>
void merge_many(device const T *x, device const ulong *earlier, device const ulong *items, device ulong *out,
                device T *values, Pass p, Thread t) {
    const long row = t.group / p.groups_per_row;
    const uint column = t.group % p.groups_per_row * THREADS + t.index;
    if (column >= p.read) return;

    const uint run = uint(p.run);
    const uint family = column / (run * p.ways);
    const uint first = family * run * p.ways;
    const uint length = min(run * p.ways, uint(p.read) - first);
    items += row * p.read + first;
    const ulong item = items[column - first];

    uint first_step = 1;
    while (2 * first_step <= run) first_step *= 2;

    uint place = 0;
    for (uint start = 0; start < length && place < p.keep; start += WK_SORT_SEARCHES * run) {
        uint reached[WK_SORT_SEARCHES];
#pragma unroll
        for (int i = 0; i < WK_SORT_SEARCHES; i++) reached[i] = min(start + i * run, length);

#pragma unroll 1
        for (uint step = first_step; step > 0; step /= 2) {
            uint probes[WK_SORT_SEARCHES];
            ulong rivals[WK_SORT_SEARCHES];
#pragma unroll
            for (int i = 0; i < WK_SORT_SEARCHES; i++) {
                probes[i] = min(reached[i] + step, min(start + (i + 1) * run, length));
                rivals[i] = items[probes[i] - 1];
            }
#pragma unroll
            for (int i = 0; i < WK_SORT_SEARCHES; i++) reached[i] = rivals[i] < item ? probes[i] : reached[i];
        }

#pragma unroll
        for (int i = 0; i < WK_SORT_SEARCHES; i++) place += reached[i] - min(start + i * run, length);
    }

    if (place < p.keep) write_item(Rows<T>{x, earlier, items, out, values}, row, family * p.keep + place, item, p);
}

// How many of the `count` smallest items of two runs are the first's. Each lane tests one guess.
inline long share_of_first(device const ulong *a, long a_length, device const ulong *b, long b_length, long count,
                           Thread t) {
    long low = max(count - b_length, long(0));
    long high = min(count, a_length);
    while (low < high) {
        const long step = (high - low + SIMD_WIDTH - 1) / SIMD_WIDTH;
        const long probe = low + (t.lane + 1) * step - 1;
        const bool belongs = probe < high && a[probe] < b[count - 1 - probe];
        low += simd_sum(uint(belongs)) * step;
        high = min(high, low + step - 1);
    }
    return low;
}

// Makes one tile of the merge of two runs. The first run's share, and then the second's backward, is a bitonic
// sequence.
template <typename T>
void merge_pairs(device const T *x, device const ulong *earlier, device const ulong *items, device ulong *out,
                 device T *values, Pass p, Thread t) {
    const long row = t.group / p.groups_per_row;
    const uint tiles_per_pair = uint((p.keep + TILE - 1) / TILE);
    const long pair = t.group % p.groups_per_row / tiles_per_pair;
    const long begin = long(t.group % p.groups_per_row % tiles_per_pair) * TILE;

    const long length = min(2 * p.run, p.read - pair * 2 * p.run);
    const long a_length = min(p.run, length);
    const long end = min(begin + TILE, min(length, p.keep));
    if (begin >= end) return;

    device const ulong *a = items + row * p.read + pair * 2 * p.run;
    device const ulong *b = a + a_length;
    threadgroup long *shares = (threadgroup long *)t.scratch + WK_SORT_SLOTS;
    if (t.simdgroup < 2) {
        const long share = share_of_first(a, a_length, b, length - a_length, t.simdgroup ? end : begin, t);
        if (t.lane == 0) shares[t.simdgroup] = share;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    const uint from_a = uint(shares[1] - shares[0]);
    const uint from_b = uint(end - begin) - from_a;
    a += shares[0];
    b += begin - shares[0];

    // With a thread's items THREADS apart, the widest stages stay in registers.
    Items held;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const uint place = i * THREADS + t.index;
        const uint back = TILE - 1 - place;
        device const ulong *source = place < from_a ? a + place : b + back;
        held.at[i] = place < from_a || back < from_b ? *source : PADDING;
    }
    merge_in_thread(held);

#pragma unroll
    for (int i = 0; i < ITEMS; i++) slot(i * THREADS + t.index, t) = held.at[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) held.at[i] = slot(t.index * ITEMS + i, t);
    merge_across(THREADS / ITEMS, held, t);
    share_items(held, t);

    write_tile(Rows<T>{x, earlier, items, out, values}, row, pair * p.keep + begin, from_a + from_b, p, t);
}
