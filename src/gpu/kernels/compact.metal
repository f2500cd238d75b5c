// Keeping what a mask marks. A threadgroup takes one block of the mask, and lists the places of its marks in
// threadgroup memory, so that neighbouring threads can then write neighbouring results.
#include "indices.metal"
#include "lanes.metal"

typedef constant wk_compact_parameters &Compact;

enum { MARKS = WK_COMPACT_MARKS, BLOCK = WK_COMPACT_THREADS * MARKS };

// A thread's marks, one bit each.
struct Marks {
    uint bits;
    Tally tally; // of the block's
};

inline Marks read_marks(device const uchar *mask, Compact p, Thread t) {
    const long first = long(t.group) * BLOCK + t.index * MARKS;
    Chunk<uchar, MARKS> bytes;
    if (p.is_aligned && first + MARKS <= p.length) {
        bytes = load<MARKS>(mask + first);
    } else {
#pragma unroll
        for (int i = 0; i < MARKS; i++) bytes.at[i] = first + i < p.length ? mask[first + i] : uchar(0);
    }

    Marks marks = {};
    uint count = 0;
#pragma unroll
    for (int i = 0; i < MARKS; i++) {
        marks.bits |= uint(bytes.at[i] != 0) << i;
        count += uint(bytes.at[i] != 0);
    }

    marks.tally = tally_group(count, (threadgroup uint *)t.scratch, t);
    return marks;
}

inline void count_mask(device const uchar *mask, device long *counts, Compact p, Thread t) {
    const Marks marks = read_marks(mask, p, t);
    if (t.index == 0) counts[t.group] = marks.tally.total;
}

// Writes the marked elements of x or, with LOCATES, their coordinates.
template <typename T, bool LOCATES>
void compact(device const uchar *mask, device const long *ends, device const T *x, device T *out, Compact p, Thread t) {
    const long start = t.group > 0 ? ends[t.group - 1] : 0;
    const uint room = uint(ends[t.group] - start);
    if (room == 0) return;

    Marks marks = read_marks(mask, p, t);
    threadgroup ushort *places = (threadgroup ushort *)(t.scratch + SIMD_WIDTH * sizeof(uint));
    for (int i = 0; i < MARKS; i++)
        if (marks.bits >> i & 1) places[marks.tally.before++] = ushort(t.index * MARKS + i);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    // The two differ only if another thread wrote the mask after it was counted.
    const uint count = min(marks.tally.total, room);
    const int rank = int(p.walk.rank);
    for (uint i = t.index; i < count; i += t.count) {
        long position = long(t.group) * BLOCK + places[i];
        if (LOCATES) {
            for (int axis = rank - 1; axis >= 0; axis--)
                out[(start + i) * rank + axis] = T(axis > 0 ? take_remainder(position, p.walk.sizes[axis]) : position);
        } else {
            out[start + i] = x[offsets_at<1>(p.walk, rank, position).at[0]];
        }
    }
}
