// Top-k of long rows for a small k, with no sorting network.
//
// A threadgroup takes a tile. Its k-th smallest item is no larger than the k-th smallest of its threads' smallest, and
// few items but the first k pass that bar: at worst, all those of k threads. Each one's place is the count of the
// smaller ones. Latency bounds it.
#include "sort_items.metal"

typedef Chunk<ulong, WK_SELECT_ITEMS> Held;

// `count` is even.
inline uint count_below(threadgroup const ulong *items, uint count, ulong item) {
    uint below = 0;
#pragma unroll 8
    for (uint i = 0; i < count / 2; i++) {
        const Chunk<ulong, 2> pair = ((threadgroup const Chunk<ulong, 2> *)items)[i];
        below += uint(pair.at[0] < item) + uint(pair.at[1] < item);
    }
    return below;
}

// Where fewer than k threads have an item, all but the padding passes.
inline ulong find_bar(thread const Held &held, uint keep, Thread t) {
    threadgroup ulong *slots = (threadgroup ulong *)t.scratch;
    threadgroup ulong *bar = slots + WK_SELECT_SLOTS;
    ulong least = PADDING;
#pragma unroll
    for (int i = 0; i < WK_SELECT_ITEMS; i++) least = held.at[i] < least ? held.at[i] : least;

    slots[t.index] = least;
    if (t.index == 0) *bar = PADDING - 1;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (count_below(slots, THREADS, least) == keep - 1 && least != PADDING) *bar = least;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return *bar;
}

// Packs the items that pass into the slots, with padding up to an even number, and returns how many they are.
inline uint gather_passing(thread const Held &held, ulong bar, Thread t) {
    threadgroup ulong *slots = (threadgroup ulong *)t.scratch;
    threadgroup uint *counts = (threadgroup uint *)(slots + WK_SELECT_SLOTS + 1);
    uint own = 0;
#pragma unroll
    for (int i = 0; i < WK_SELECT_ITEMS; i++) own += uint(held.at[i] <= bar);

    Tally tally = tally_group(own, counts, t);
#pragma unroll
    for (int i = 0; i < WK_SELECT_ITEMS; i++)
        if (held.at[i] <= bar) slots[tally.before++] = held.at[i];
    if (t.index == 0 && tally.total % 2 == 1) slots[tally.total] = PADDING;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return tally.total;
}

// The tiles' results are interleaved, so that the next pass finds the smallest in different threads.
template <typename T>
void select_tiles(device const T *x, device const ulong *, device const ulong *items, device ulong *out,
                  device T *values, Pass p, Thread t) {
    const Rows<T> rows = {x, nullptr, items, out, values};
    const Piece tile = own_piece(WK_SELECT_TILE, p, t);
    const uint keep = uint(p.keep);
    const Held held = read_items<WK_SELECT_ITEMS>(rows, tile, t.index, THREADS, p);

    const uint passing = gather_passing(held, find_bar(held, keep, t), t);
    threadgroup const ulong *slots = (threadgroup const ulong *)t.scratch;
    for (uint index = t.index; index < max(passing, keep); index += THREADS) {
        const ulong item = index < passing ? slots[index] : PADDING;
        const uint place = index < passing ? count_below(slots, passing + passing % 2, item) : index;
        if (place < keep)
            write_item(rows, tile.row, place * long(p.groups_per_row) + tile.start / WK_SELECT_TILE, item, p);
    }
}
