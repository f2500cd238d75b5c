// What the generated kernels of chains are made of. A value is a chunk in its stored type, so each step rounds as its
// op would alone.
#ifndef WICK_CHAIN_METAL
#define WICK_CHAIN_METAL

#include "convert.metal"
#include "formulas.metal"
#include "slopes.metal"

// Names a type among a function's arguments, where overloads can choose by it.
template <typename T> struct As {};

// A cast to bool, which chains hold as uchar.
struct to_truth {
    template <typename T> static bool of(T x) {
        return x != T(0);
    }
};

template <int WIDTH, typename T> Chunk<T, WIDTH> repeated(T x) {
    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = x;
    return chunk;
}

template <int WIDTH, typename T, typename Index> Chunk<T, WIDTH> gather(device const T *source, Index stride) {
    Chunk<T, WIDTH> chunk;
    for (uint i = 0; i < WIDTH; i++) chunk.at[i] = source[i * stride];
    return chunk;
}

template <typename T, int WIDTH> Chunk<typename Computed<T>::type, WIDTH> computed(Chunk<T, WIDTH> stored) {
    Chunk<typename Computed<T>::type, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = to_computed(stored.at[i]);
    return chunk;
}

template <typename T, typename Value, int WIDTH> Chunk<T, WIDTH> rounded(As<T>, Chunk<Value, WIDTH> values) {
    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = Stored<T>::from(values.at[i]);
    return chunk;
}

template <typename Op, typename Out, int WIDTH, typename... Values>
Chunk<Out, WIDTH> by_formula(Chunk<Values, WIDTH>... operands) {
    Chunk<typename Computed<Out>::type, WIDTH> results;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) results.at[i] = typename Computed<Out>::type(Op::of(operands.at[i]...));
    return rounded(As<Out>(), results);
}

template <typename Op, typename Out, int WIDTH, typename... Ts>
Chunk<Out, WIDTH> apply(Op, As<Out>, Chunk<Ts, WIDTH>... operands) {
    return by_formula<Op, Out, WIDTH>(computed(operands)...);
}

// The compiler cannot know that `zero` is, and so cannot contract a product into the next step's sum.
template <typename T, int WIDTH> Chunk<T, WIDTH> sealed(Chunk<T, WIDTH> chunk, ulong zero) {
    typedef typename conditional<sizeof(T) == 4, uint, ulong>::type Bits;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = as_type<T>(as_type<Bits>(chunk.at[i]) ^ Bits(zero));
    return chunk;
}

#endif
