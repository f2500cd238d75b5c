// Elementwise ops, casts and fills. Bound by memory. The first threadgroups take the rows' whole chunks, and the rest
// take single elements: what is left of each row, or all of it where the output is not aligned. A thread asks for all
// its inputs, with no branch among the loads, before it computes.
#include "convert.metal"
#include "elementwise_parameters.h"
#include "formulas.metal"
#include "slopes.metal"

typedef constant wk_map_parameters &Map;

// An op's third input has the type of the others, unless it is a condition.
template <typename Op, typename In> struct Third { typedef In type; };
template <typename In> struct Third<op_where, In> { typedef uchar type; };

template <typename Op> struct Divides {
    enum { value = false };
};
template <> struct Divides<op_floor_divide> {
    enum { value = true };
};
template <> struct Divides<op_remainder> {
    enum { value = true };
};

template <typename Index> struct Offsets { Index of[4]; };

// A RANK of 0 stands for the parameters' own.
template <typename Index, int RANK, int WIDTH>
Offsets<Index> offsets_of(Index item, constant wk_map_part &part, Map p) {
    const Index per_row = Index(part.per_row);
    const Index column = Index(part.start) + (RANK == 1 ? item : item % per_row) * WIDTH;
    Offsets<Index> offsets;
    for (int i = 0; i < 4; i++) offsets.of[i] = column * Index(p.strides[i][0]);

    const uint rank = RANK > 0 ? uint(RANK) : p.rank;
    Index row = RANK == 1 ? Index(0) : item / per_row;
    for (uint axis = 1; axis < rank; axis++) {
        const Index further = axis + 1 < rank ? row / Index(p.sizes[axis]) : Index(0);
        for (int i = 0; i < 4; i++) offsets.of[i] += (row - further * Index(p.sizes[axis])) * Index(p.strides[i][axis]);
        row = further;
    }
    return offsets;
}

template <int MODE, int WIDTH, typename T, typename Index>
Chunk<T, WIDTH> read(device const T *source, Index offset, Index stride) {
    Chunk<T, WIDTH> chunk = {};
    if constexpr (MODE == WK_MAP_CHUNKED) chunk = load<WIDTH>(source + offset);
    if constexpr (MODE == WK_MAP_STRIDED)
        for (uint i = 0; i < WIDTH; i++) chunk.at[i] = source[offset + i * stride];
    return chunk;
}

template <int MODE, typename T> typename Computed<T>::type value_of(T element, ulong bits) {
    typedef typename Computed<T>::type Value;
    typedef typename conditional<sizeof(Value) == 4, uint, ulong>::type Bits;
    return MODE == WK_MAP_BY_VALUE ? as_type<Value>(Bits(bits)) : to_computed(element);
}

template <typename Op, typename Out, int ARITY, typename T, typename Last>
Out compute(T a, T b, Last c, device wk_fault *fault, Map p) {
    if constexpr (Divides<Op>::value && is_integral<T>::value)
        if (b == 0) check_index(-1, 0, p.op, fault);

    if constexpr (ARITY == 1)
        return Stored<Out>::from(Op::of(a));
    else if constexpr (ARITY == 2)
        return Stored<Out>::from(Op::of(a, b));
    else
        return Stored<Out>::from(Op::of(a, b, c));
}

template <typename Op, typename Index, int RANK, int MODES, int WIDTH, int STEPS, typename Out, typename In,
          typename Last>
void map_part(device Out *out, device const In *a, device const In *b, device const Last *c, device wk_fault *fault,
              constant wk_map_part &part, uint group, Map p, Thread t) {
    enum { A = MODES / 100, B = MODES / 10 % 10, C = MODES % 10, ARITY = C != 0 ? 3 : B != 0 ? 2 : 1 };
    const Index first = Index(group) * (STEPS * t.count) + t.index;
    const Index count = Index(part.count);
    if (first >= count) return;

    // A step past the end reads the first step's inputs again.
    Index destinations[STEPS];
    Chunk<In, WIDTH> as[STEPS];
    Chunk<In, WIDTH> bs[STEPS];
    Chunk<Last, WIDTH> cs[STEPS];
#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        const Index item = first + step * t.count;
        const Offsets<Index> offsets = offsets_of<Index, RANK, WIDTH>(item < count ? item : first, part, p);
        destinations[step] = offsets.of[0];
        as[step] = read<A, WIDTH>(a, offsets.of[1], Index(p.strides[1][0]));
        bs[step] = read<B, WIDTH>(b, offsets.of[2], Index(p.strides[2][0]));
        cs[step] = read<C, WIDTH>(c, offsets.of[3], Index(p.strides[3][0]));
    }

#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        if (first + step * t.count >= count) return;

        Chunk<Out, WIDTH> results;
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            results.at[i] = compute<Op, Out, ARITY>(value_of<A>(as[step].at[i], p.values[0]),
                                                    value_of<B>(bs[step].at[i], p.values[1]),
                                                    value_of<C>(cs[step].at[i], p.values[2]), fault, p);
        store(out + destinations[step], results);
    }
}

template <typename Op, typename Out, typename In, typename Index, int RANK, int MODES>
void map(device Out *out, device const In *a, device const In *b, device const typename Third<Op, In>::type *c,
         device wk_fault *fault, Map p, Thread t) {
    enum { WIDTH = 16 / (sizeof(Out) > sizeof(In) ? sizeof(Out) : sizeof(In)) };
    if (t.group < p.chunk_groups)
        map_part<Op, Index, RANK, MODES, WIDTH, WK_MAP_CHUNK_STEPS>(out, a, b, c, fault, p.chunks, t.group, p, t);
    else
        map_part<Op, Index, RANK, MODES, 1, WK_MAP_SINGLE_STEPS>(out, a, b, c, fault, p.singles,
                                                                 t.group - p.chunk_groups, p, t);
}
