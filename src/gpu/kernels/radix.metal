// Sorting by digits, for work so large that memory bounds it, and narrowing rows to their first k in the same way.
//
// Each digit of the keys, from the lowest up, takes up to three launches: count_digits counts it in each piece of a
// row, sum_counts makes running sums of those, and spread_digits moves the items. None waits for another threadgroup,
// which Metal does not promise to be running. A thread stands for one value of the digit.
#include "sort_items.metal"

enum { DIGIT_BITS = WK_RADIX_BITS, DIGITS = 1 << DIGIT_BITS, SIMDGROUPS = THREADS / SIMD_WIDTH };
enum { HELD = WK_RADIX_ITEMS, RADIX_TILE = WK_RADIX_TILE, BATCH = 4 };

static_assert(int(DIGITS) == int(THREADS), "a thread for each digit");

inline uint digit_of(ulong item, uint shift) {
    return uint(item >> 32) >> shift & (DIGITS - 1);
}

// How many items have this thread's digit, of those whose keys match `prefix` in the bits of `mask`.
template <int COUNT, typename T>
uint count_in_piece(Rows<T> rows, Piece piece, uint shift, uint prefix, uint mask, Pass p, Thread t) {
    threadgroup atomic_uint *counts = (threadgroup atomic_uint *)t.scratch;
    atomic_store_explicit(counts + t.index, 0u, memory_order_relaxed);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint first = t.index; first < piece.length; first += COUNT * THREADS) {
        const Chunk<ulong, COUNT> items = read_items<COUNT>(rows, piece, first, THREADS, p);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (first + i * THREADS < piece.length && (uint(items.at[i] >> 32) & mask) == prefix)
                atomic_fetch_add_explicit(counts + digit_of(items.at[i], shift), 1u, memory_order_relaxed);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return atomic_load_explicit(counts + t.index, memory_order_relaxed);
}

// The table has a line for each row and digit, with a count for each piece and then their total.
inline long line_of_table(long row, uint digit, Pass p) {
    return (row * DIGITS + digit) * (p.groups_per_row + 1);
}

template <typename T>
void count_digits(device const T *x, device const ulong *earlier, device const ulong *items, device ulong *, device T *,
                  device uint *table, Pass p, Thread t) {
    const Rows<T> rows = {x, earlier, items, nullptr, nullptr};
    const Piece piece = own_piece(p.piece, p, t);
    table[line_of_table(piece.row, t.index, p) + t.group % p.groups_per_row] =
        count_in_piece<HELD>(rows, piece, p.shift, 0, 0, p, t);
}

// A SIMD-group replaces each count in a line with the sum of those before it.
inline void sum_counts(device uint *table, Pass p, Thread t) {
    table += (long(t.group) * SIMDGROUPS + t.simdgroup) * (p.groups_per_row + 1);
    uint sum = 0;
    for (uint start = 0; start <= p.groups_per_row; start += HELD * SIMD_WIDTH) {
        const uint first = start + t.lane * HELD;
        uint counts[HELD];
        uint own = 0;
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            counts[i] = own;
            own += first + i < p.groups_per_row ? table[first + i] : 0u;
        }

        const Tally tally = tally_lanes(own, t);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (first + i <= p.groups_per_row) table[first + i] = sum + tally.before + counts[i];
        sum += tally.total;
    }
}

// A line of a few pieces has not been through sum_counts.
inline Tally tally_pieces(device const uint *line, uint own, Pass p) {
    if (p.groups_per_row > WK_RADIX_FEW_PIECES) return Tally{line[own], line[p.groups_per_row]};

    Tally tally = {0, 0};
#pragma unroll 4
    for (uint piece = 0; piece < p.groups_per_row; piece++) {
        tally.before += piece < own ? line[piece] : 0u;
        tally.total += line[piece];
    }
    return tally;
}

// How many earlier items of the SIMD-group have each one's digit. `counts` ends with how many have each in all.
inline Chunk<uint, HELD> rank_items(thread const Chunk<ulong, HELD> &items, threadgroup ushort *counts, Pass p,
                                    Thread t) {
    typedef Chunk<ushort, DIGITS / SIMD_WIDTH> Share;
    ((threadgroup Share *)counts)[t.lane] = Share{};
    simdgroup_barrier(mem_flags::mem_threadgroup);

    Chunk<uint, HELD> ranks;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        const uint digit = digit_of(items.at[i], p.shift);
        const uint alike = lanes_alike<DIGIT_BITS>(digit);
        ranks.at[i] = counts[digit] + rank_among(alike, t);
        simdgroup_barrier(mem_flags::mem_threadgroup);
        if (alike >> t.lane == 1) counts[digit] = ushort(ranks.at[i] + 1);
        simdgroup_barrier(mem_flags::mem_threadgroup);
    }
    return ranks;
}

// Each tile is first put in order in threadgroup memory, so that neighbouring threads write neighbouring items.
template <typename T>
void spread_digits(device const T *x, device const ulong *earlier, device const ulong *items, device ulong *out,
                   device T *values, device const uint *table, Pass p, Thread t) {
    const Rows<T> rows = {x, earlier, items, out, values};
    const Piece piece = own_piece(p.piece, p, t);
    threadgroup ulong *slots = (threadgroup ulong *)t.scratch;
    threadgroup ushort *counts = (threadgroup ushort *)(slots + RADIX_TILE);
    threadgroup ushort *own_counts = counts + t.simdgroup * DIGITS;
    threadgroup uint *shifts = (threadgroup uint *)(counts + SIMDGROUPS * DIGITS); // from a slot to its column
    threadgroup uint *tallies = shifts + DIGITS;

    const Tally pieces = tally_pieces(table + line_of_table(piece.row, t.index, p), t.group % p.groups_per_row, p);
    uint next_column = pieces.before + tally_group(pieces.total, tallies, t).before;

    for (uint start = 0; start < piece.length; start += RADIX_TILE) {
        const uint first = start + t.simdgroup * HELD * SIMD_WIDTH + t.lane;
        const Chunk<ulong, HELD> held = read_items<HELD>(rows, piece, first, SIMD_WIDTH, p);
        const Chunk<uint, HELD> ranks = rank_items(held, own_counts, p, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        uint count = 0;
#pragma unroll
        for (int i = 0; i < SIMDGROUPS; i++) count += counts[i * DIGITS + t.index];
        uint slot = tally_group(count, tallies, t).before;
        shifts[t.index] = next_column - slot;
        next_column += count;
#pragma unroll
        for (int i = 0; i < SIMDGROUPS; i++) {
            const uint share = counts[i * DIGITS + t.index];
            counts[i * DIGITS + t.index] = ushort(slot);
            slot += share;
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);

#pragma unroll
        for (int i = 0; i < HELD; i++) slots[own_counts[digit_of(held.at[i], p.shift)] + ranks.at[i]] = held.at[i];
        threadgroup_barrier(mem_flags::mem_threadgroup);

        // The padding has gone to the end.
        const uint length = min(uint(RADIX_TILE), piece.length - start);
#pragma unroll 4
        for (uint place = t.index; place < length; place += THREADS) {
            const ulong item = slots[place];
            const uint column = shifts[digit_of(item, p.shift)] + place;
            if (column < p.kept) write_item(rows, piece.row, column, item, p);
        }
    }
}

// Where the first k of a piece end: every smaller key is among them, and the earliest `ties` of this one.
struct Cut {
    uint key;
    uint ties;
};

template <typename T> Cut find_cut(Rows<T> rows, Piece piece, uint keep, Pass p, Thread t) {
    threadgroup uint *tallies = (threadgroup uint *)t.scratch + DIGITS;
    threadgroup Cut *found = (threadgroup Cut *)(tallies + SIMDGROUPS);
    Cut cut = {0, keep};
    uint mask = 0;
#pragma unroll 1
    for (int shift = int(p.shift); shift >= 0; shift -= DIGIT_BITS) {
        const uint count = count_in_piece<BATCH>(rows, piece, shift, cut.key, mask, p, t);
        const uint before = tally_group(count, tallies, t).before;
        if (before < cut.ties && cut.ties <= before + count)
            *found = Cut{cut.key | t.index << shift, cut.ties - before};
        threadgroup_barrier(mem_flags::mem_threadgroup);
        cut = *found;
        mask |= uint(DIGITS - 1) << shift;
    }
    return cut;
}

// Keeps the first k of each piece, in the order that they came in. A thread takes neighbouring items.
template <typename T>
void narrow_pieces(device const T *x, device const ulong *, device const ulong *items, device ulong *out, device T *,
                   Pass p, Thread t) {
    const Rows<T> rows = {x, nullptr, items, out, nullptr};
    const Piece piece = own_piece(p.piece, p, t);
    const Cut cut = find_cut(rows, piece, min(piece.length, uint(p.keep)), p, t);
    out += piece.row * p.kept + t.group % p.groups_per_row * p.keep;

    uint smaller = 0;
    uint equal = 0;
    for (uint start = 0, turn = 0; start < piece.length; start += BATCH * THREADS, turn ^= 1) {
        const uint first = start + t.index * BATCH;
        const Chunk<ulong, BATCH> held = read_items<BATCH>(rows, piece, first, 1, p);

        // Each half of a word counts one kind.
        uint kinds[BATCH];
        uint own = 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const uint key = uint(held.at[i] >> 32);
            kinds[i] = key < cut.key ? 1u : key == cut.key && first + i < piece.length ? 1u << 16 : 0u;
            own += kinds[i];
        }

        Tally tally = tally_group(own, (threadgroup uint *)t.scratch + turn * SIMDGROUPS, t);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const uint ties = equal + (tally.before >> 16);
            if (kinds[i] == 1 || (kinds[i] && ties < cut.ties))
                out[smaller + (tally.before & 0xffff) + min(ties, cut.ties)] = held.at[i];
            tally.before += kinds[i];
        }
        smaller += tally.total & 0xffff;
        equal += tally.total >> 16;
    }
}
