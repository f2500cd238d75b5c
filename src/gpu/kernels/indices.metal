// What the indexing kernels share: walking over axes, and reading indices.
#ifndef WICK_INDICES_METAL
#define WICK_INDICES_METAL

#include "common.metal"
#include "index_parameters.h"

// Leaves the quotient in `number`. Dividing in 32 bits is several times quicker.
inline long take_remainder(thread long &number, long divisor) {
    const long whole = number;
    number = (whole | divisor) >> 32 == 0 ? long(uint(whole) / uint(divisor)) : whole / divisor;
    return whole - number * divisor;
}

// Each operand's offset at a position among the first `rank` axes.
template <int OPERANDS> Chunk<long, OPERANDS> offsets_at(constant wk_index_walk &walk, int rank, long position) {
    Chunk<long, OPERANDS> offsets = {};
#pragma unroll 1
    for (int axis = rank - 1; axis >= 0; axis--) {
        const long coordinate = axis > 0 ? take_remainder(position, walk.sizes[axis]) : position;
        for (int i = 0; i < OPERANDS; i++) offsets.at[i] += coordinate * walk.strides[i][axis];
    }
    return offsets;
}

inline long index_as_given(device const int *indices, long offset, constant wk_index_range &range) {
    return range.is_wide ? ((device const long *)indices)[offset] : long(indices[offset]);
}

inline long counted_from_start(long index, constant wk_index_range &range) {
    return index < 0 ? index + range.wrap : index;
}

// An index as it counts from the start, or -1 once it has been reported.
inline long checked(long given, constant wk_index_range &range, device wk_fault *fault) {
    const long index = counted_from_start(given, range);
    if (ulong(index) < ulong(range.size)) return index;

    check_index(given, range.size - 1, range.op, fault);
    return -1;
}

#endif
