// The vector types, for an instruction set's header to include once it has defined LANES.
#ifndef WICK_CPU_SIMD_TYPES_H
#define WICK_CPU_SIMD_TYPES_H

#include <stdbool.h>
#include <stdint.h>

// A cast from one of these to another keeps the bits. A comparison gives ints or long_ints: all ones where it holds.
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint64_t word_pairs __attribute__((vector_size(4 * LANES)));
typedef int64_t long_ints __attribute__((vector_size(4 * LANES)));
typedef double f64s __attribute__((vector_size(4 * LANES)));

// Constant arguments of an INLINE function, such as a dtype or a tile's size, specialize it as a template's would.
#define INLINE static inline __attribute__((always_inline))

// For a loop of constant length over an array that must live in registers.
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#endif
