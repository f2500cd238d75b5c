// What the sorting kernels share. They move 64-bit items, each a key above its position. No two are equal, which makes
// every sort stable, and the largest number is padding.
#ifndef WICK_SORT_ITEMS_METAL
#define WICK_SORT_ITEMS_METAL

#include "index_parameters.h"
#include "lanes.metal"

typedef constant wk_sort_parameters &Pass;

enum { THREADS = WK_SORT_THREADS };

constant constexpr ulong PADDING = ~ulong(0);

template <typename T> uint key_of(T bits, Pass p) {
    const T sign = T(p.sign);
    const T size = T(bits & ~sign);
    const T real = size > T(p.infinity) ? T(sign + T(p.infinity) + 1) : bits != size ? T(sign - size) : T(sign + size);
    const T key = T((p.infinity ? real : T(bits ^ sign)) ^ T(p.flip));
    return uint(sizeof(T) == 8 && p.high_half ? ulong(key) >> 32 : ulong(key));
}

// What a pass reads and writes.
template <typename T> struct Rows {
    device const T *x;
    device const ulong *earlier;
    device const ulong *items;
    device ulong *out;
    device T *values;
};

template <typename T> uint position_in_x(Rows<T> rows, long row, uint position, Pass p) {
    return sizeof(T) == 8 && p.high_half ? uint(rows.earlier[row * p.width + position]) : position;
}

// A stretch of a row, which is not empty.
struct Piece {
    long row;
    uint start;
    uint length;
};

// This threadgroup's, where each takes `length` items.
inline Piece own_piece(uint length, Pass p, Thread t) {
    const uint start = t.group % p.groups_per_row * length;
    return Piece{long(t.group / p.groups_per_row), start, min(length, uint(p.read) - start)};
}

// The items of a piece that lie `step` apart from `first` on, and padding for those past its end.
template <int COUNT, typename T>
Chunk<ulong, COUNT> read_items(Rows<T> rows, Piece piece, uint first, uint step, Pass p) {
    Chunk<ulong, COUNT> items;
    if (p.has_items) {
        device const ulong *source = rows.items + piece.row * p.read + piece.start;
#pragma unroll
        for (int i = 0; i < COUNT; i++) items.at[i] = source[min(first + i * step, piece.length - 1)];
    } else {
        device const T *source = rows.x + piece.row * p.stride;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const uint position = piece.start + min(first + i * step, piece.length - 1);
            items.at[i] = ulong(key_of(source[position_in_x(rows, piece.row, position, p)], p)) << 32 | position;
        }
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) items.at[i] = first + i * step < piece.length ? items.at[i] : PADDING;
    return items;
}

// An item's element of x. A whole key tells it, unless it is a zero or a NaN, which spares a scattered read.
template <typename T> T value_of(Rows<T> rows, long row, ulong item, Pass p) {
    // Only indices, and -1, are ordered by their low halves alone.
    if (sizeof(T) == 8 && !p.high_half) return item >> 32 == ~0u ? T(~T(0)) : T(item >> 32);

    const T sign = T(p.sign);
    const T key = T(T(item >> 32) ^ T(p.flip));
    const T size = key < sign ? T(sign - key) : T(key - sign);
    if (sizeof(T) == 8 || (p.infinity && (size == 0 || size > T(p.infinity))))
        return rows.x[row * p.stride + position_in_x(rows, row, uint(item), p)];
    return p.infinity ? T(size | (key < sign ? sign : T(0))) : T(key ^ sign);
}

// The last pass writes a position, and perhaps a value.
template <typename T> void write_item(Rows<T> rows, long row, long column, ulong item, Pass p) {
    if (p.has_values) rows.values[row * p.kept + column] = value_of(rows, row, item, p);
    rows.out[row * p.kept + column] = p.is_last ? ulong(position_in_x(rows, row, uint(item), p)) : item;
}

#endif
