// Chains of f16 and bf16 from sm_80 on, two elements to an instruction. Rounding after every step would otherwise cost
// more than memory does.
//
// A sum or a product of two halves, rounded to f32 and then to their type, is what one rounding gives, since f32 has
// more than twice their precision. So those steps need no conversions at all.
#pragma once

#include "chain.metal"

template <typename T> struct Halves {};

template <> struct Halves<half> {
    static constexpr uint ONE = 0x3c003c00;

    static uint pack(float low, float high) {
        uint pair;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
    static uint multiply_add(uint a, uint b, uint c) {
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
        return a;
    }
};

template <> struct Halves<bfloat> {
    static constexpr uint ONE = 0x3f803f80;

    static uint pack(float low, float high) {
        uint pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
    static uint multiply_add(uint a, uint b, uint c) {
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
        return a;
    }
};

// Both signs, which alone make two negative zeros.
constexpr uint SIGNS = 0x80008000;

template <typename T, int WIDTH> Chunk<uint, WIDTH / 2> pairs_of(Chunk<T, WIDTH> chunk) {
    return as_type<Chunk<uint, WIDTH / 2>>(chunk);
}

template <int WIDTH> Chunk<float, WIDTH> computed(Chunk<bfloat, WIDTH> stored) {
    const auto pairs = pairs_of(stored);
    Chunk<float, WIDTH> chunk;
    for (int i = 0; i < WIDTH / 2; i++) {
        chunk.at[2 * i] = __uint_as_float(pairs.at[i] << 16);
        chunk.at[2 * i + 1] = __uint_as_float(pairs.at[i] & 0xffff0000);
    }
    return chunk;
}

// Naming ONE keeps this overload, and those below, to the halves.
template <typename T, int WIDTH, uint = Halves<T>::ONE> Chunk<T, WIDTH> rounded(As<T>, Chunk<float, WIDTH> values) {
    Chunk<uint, WIDTH / 2> pairs;
    for (int i = 0; i < WIDTH / 2; i++) pairs.at[i] = Halves<T>::pack(values.at[2 * i], values.at[2 * i + 1]);
    return as_type<Chunk<T, WIDTH>>(pairs);
}

template <typename T, int PAIRS>
Chunk<T, 2 * PAIRS> multiply_add(Chunk<uint, PAIRS> a, Chunk<uint, PAIRS> b, Chunk<uint, PAIRS> c) {
    for (int i = 0; i < PAIRS; i++) a.at[i] = Halves<T>::multiply_add(a.at[i], b.at[i], c.at[i]);
    return as_type<Chunk<T, 2 * PAIRS>>(a);
}

template <typename T, int WIDTH, uint ONE = Halves<T>::ONE>
Chunk<T, WIDTH> apply(op_add, As<T>, Chunk<T, WIDTH> a, Chunk<T, WIDTH> b) {
    return multiply_add<T>(pairs_of(a), repeated<WIDTH / 2>(ONE), pairs_of(b));
}

template <typename T, int WIDTH, uint ONE = Halves<T>::ONE>
Chunk<T, WIDTH> apply(op_sub, As<T>, Chunk<T, WIDTH> a, Chunk<T, WIDTH> b) {
    return multiply_add<T>(pairs_of(b), repeated<WIDTH / 2>(ONE | SIGNS), pairs_of(a));
}

template <typename T, int WIDTH, uint = Halves<T>::ONE>
Chunk<T, WIDTH> apply(op_mul, As<T>, Chunk<T, WIDTH> a, Chunk<T, WIDTH> b) {
    return multiply_add<T>(pairs_of(a), pairs_of(b), repeated<WIDTH / 2>(SIGNS));
}

template <typename T, int WIDTH, uint = Halves<T>::ONE> Chunk<T, WIDTH> apply(op_square, As<T>, Chunk<T, WIDTH> x) {
    return apply(op_mul(), As<T>(), x, x);
}

template <typename T, int WIDTH, uint ONE = Halves<T>::ONE> Chunk<T, WIDTH> apply(op_neg, As<T>, Chunk<T, WIDTH> x) {
    return multiply_add<T>(pairs_of(x), repeated<WIDTH / 2>(ONE | SIGNS), repeated<WIDTH / 2>(SIGNS));
}
