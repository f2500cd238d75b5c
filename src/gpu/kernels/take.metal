// Reading by index. A thread moves several chunks of one row, spread evenly along it, so it works out where the row is
// once, and has all of their loads in flight together.
#include "indices.metal"

template <typename T, int WIDTH>
void take(device const T *x, device const int *indices, device T *out, device wk_fault *fault,
          constant wk_take_parameters &p, Thread t) {
    long row = long(t.group) * t.count + t.index;
    if (row >= p.count) return;

    const int last = int(p.walk.rank) - 1;
    const long length = p.walk.sizes[last];
    const long gap = (length + WK_TAKE_CHUNKS - 1) / WK_TAKE_CHUNKS;
    const long first = take_remainder(row, gap);
    const Chunk<long, 2> start = offsets_at<2>(p.walk, last, row);

    // Past the row's end a thread reads its first chunk again, which keeps branches from between the loads.
    long columns[WK_TAKE_CHUNKS];
    long found[WK_TAKE_CHUNKS];
#pragma unroll
    for (int i = 0; i < WK_TAKE_CHUNKS; i++) {
        columns[i] = first + i * gap < length ? first + i * gap : first;
        found[i] = index_as_given(indices, start.at[1] + columns[i] * p.walk.strides[1][last], p.range);
    }
#pragma unroll
    for (int i = 0; i < WK_TAKE_CHUNKS; i++) found[i] = checked(found[i], p.range, fault);

    // Whole words keep narrow elements from taking a register each.
    typedef typename conditional<WIDTH == 1, T, uint>::type Word;
    enum { WORDS = WIDTH * sizeof(T) / sizeof(Word) };
    Chunk<Word, WORDS> chunks[WK_TAKE_CHUNKS] = {};
#pragma unroll
    for (int i = 0; i < WK_TAKE_CHUNKS; i++) {
        const long offset = start.at[0] + columns[i] * p.walk.strides[0][last] + found[i] * p.range.stride;
        if (found[i] >= 0) chunks[i] = load<WORDS>((device const Word *)(x + offset));
    }

#pragma unroll
    for (int i = 0; i < WK_TAKE_CHUNKS; i++)
        if (first + i * gap < length) store((device Word *)(out + (row * length + columns[i]) * WIDTH), chunks[i]);
}

inline void locate(device const int *indices, device const long *earlier, device long *out, device wk_fault *fault,
                   constant wk_take_parameters &p, Thread t) {
    const long position = long(t.group) * t.count + t.index;
    if (position >= p.count) return;

    const long offset = offsets_at<1>(p.walk, int(p.walk.rank), position).at[0];
    const long so_far = p.has_earlier ? earlier[position] : 0;
    const long index = checked(index_as_given(indices, offset, p.range), p.range, fault);
    out[position] = index < 0 || so_far < 0 ? -1 : so_far + index * p.range.stride;
}
