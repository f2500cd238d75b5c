// How the threads of users' kernels work together on CUDA: barriers, atomics, SIMD-group functions and matrices.
//
// NVIDIA's lanes may run apart, so "the active lanes" would depend on timing. Each SIMD-group function therefore waits
// for all the lanes that have not returned.
#pragma once

#include <portable_functions.cu>

namespace __wick {

constexpr uint __ALL_LANES = ~0u;

inline uint __lane() {
    return threadIdx.x % 32;
}

inline uint __live_lanes() {
    return __ballot_sync(__ALL_LANES, true);
}

template <typename T> T __from_lane(T x, uint lane) {
    uint words[(sizeof x + 3) / 4] = {};
    memcpy(words, &x, sizeof x);
    for (uint &word : words) word = __shfl_sync(__ALL_LANES, word, lane);
    memcpy(&x, words, sizeof x);
    return x;
}

template <typename T, typename Step> T __reduce(T x, Step step) {
    const uint live = __live_lanes();
    if (live == __ALL_LANES) {
        for (uint gap = 16; gap > 0; gap /= 2) x = step(x, __from_lane(x, __lane() ^ gap));
        return x;
    }

    T total = __from_lane(x, __ffs(live) - 1);
    for (uint rest = live & (live - 1); rest; rest &= rest - 1) total = step(total, __from_lane(x, __ffs(rest) - 1));
    return total;
}

// Over the lanes before this one.
template <typename T, typename Step> T __scan(T x, T identity, Step step) {
    const uint live = __live_lanes();
    if (live == __ALL_LANES) {
        for (uint gap = 1; gap < 32; gap *= 2) {
            const T earlier = __from_lane(x, __lane() - gap);
            if (__lane() >= gap) x = step(earlier, x);
        }
        x = __from_lane(x, __lane() - 1);
        return __lane() > 0 ? x : identity;
    }

    for (uint rest = live; rest; rest &= rest - 1) {
        const T other = __from_lane(x, __ffs(rest) - 1);
        if (__ffs(rest) <= __lane()) identity = step(identity, other);
    }
    return identity;
}

// A lane holds two neighbours in one row of a matrix. They lie as NVIDIA's tensor cores want them, unless the source
// looks at them, and then as on Apple's GPUs.
#ifdef __WICK_APPLE_LAYOUT
constexpr bool __apple_layout = true;
#else
constexpr bool __apple_layout = false;
#endif

inline uint __own_row() {
    return __apple_layout ? (__lane() & 16) >> 2 | (__lane() & 6) >> 1 : __lane() / 4;
}

inline uint __own_column() {
    return __apple_layout ? (__lane() & 8) >> 1 | (__lane() & 1) << 1 : __lane() % 4 * 2;
}

inline uint __holder(uint row, uint column) {
    return __apple_layout ? (row & 4) << 2 | (row & 3) << 1 | (column & 4) << 1 | (column & 2) >> 1
                          : row * 4 + column / 2;
}

// The instruction has 16 rows, of which the last 8 are left empty, and takes its right factor transposed.
#define __WICK_MMA(type)                                                                                               \
    asm volatile("{\n"                                                                                                 \
                 ".reg .b32 turned;\n"                                                                                 \
                 ".reg .f32 spare<2>;\n"                                                                               \
                 "movmatrix.sync.aligned.m8n8.trans.b16 turned, %3;\n"                                                 \
                 "mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32"                                          \
                 " {%0, %1, spare0, spare1}, {%2, %4}, {turned}, {%0, %1, %5, %5};\n"                                  \
                 "}"                                                                                                   \
                 : "+f"(sum.x), "+f"(sum.y)                                                                            \
                 : "r"(as_type<uint>(a)), "r"(as_type<uint>(b)), "r"(0), "f"(0.0f))

template <typename A, typename B> float2 __multiply(vec<A, 2> a, vec<B, 2> b, float2 sum) {
    constexpr bool on_tensor_cores = !__apple_layout && is_same_v<A, B>;
    if constexpr (on_tensor_cores && is_same_v<A, half> && __CUDA_ARCH__ >= 750) {
        __WICK_MMA("f16");
    } else if constexpr (on_tensor_cores && is_same_v<A, bfloat> && __CUDA_ARCH__ >= 800) {
        __WICK_MMA("bf16");
    } else {
#pragma unroll
        for (uint k = 0; k < 8; k++) {
            const float left = __from_lane(a[k % 2], __holder(__own_row(), k));
            const vec<B, 2> right = __from_lane(b, __holder(k, __own_column()));
            sum = float2(fmaf(left, right.x, sum.x), fmaf(left, right.y, sum.y));
        }
    }
    return sum;
}

// This lane's first element, once every lane is done with what came before.
template <typename T> T *__own_element(T *memory, ulong pitch, ulong2 origin, bool transpose) {
    __syncwarp();
    const uint row = transpose ? __own_column() : __own_row();
    const uint column = transpose ? __own_row() : __own_column();
    return memory + (origin.y + row) * pitch + origin.x + column;
}

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2 };

constexpr mem_flags operator|(mem_flags a, mem_flags b) {
    return mem_flags(uint(a) | uint(b));
}

inline void threadgroup_barrier(mem_flags) {
    __syncthreads();
}

inline void simdgroup_barrier(mem_flags) {
    __syncwarp();
}

enum memory_order { memory_order_relaxed };

template <typename T> struct atomic {
    static_assert(__among<T, int, uint, float>, "an atomic holds an int, a uint or a float");
    T __value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<float> atomic_float;

template <typename T> T atomic_load_explicit(const volatile atomic<T> *object, memory_order) {
    return object->__value;
}

template <typename T> void atomic_store_explicit(volatile atomic<T> *object, __if<true, T> value, memory_order) {
    object->__value = value;
}

template <typename T>
bool atomic_compare_exchange_weak_explicit(volatile atomic<T> *object, T *expected, __if<true, T> value, memory_order,
                                           memory_order) {
    const uint wanted = as_type<uint>(*expected);
    const uint found = atomicCAS((uint *)object, wanted, as_type<uint>(value));
    *expected = as_type<T>(found);
    return found == wanted;
}

#define __WICK_ATOMIC(name, function, operand)                                                                         \
    template <typename T> T atomic_##name##_explicit(volatile atomic<T> *object, __if<true, T> x, memory_order) {      \
        return function((T *)object, operand);                                                                         \
    }
#define __WICK_SHUFFLE(name, source)                                                                                   \
    template <typename T> T simd_##name(T x, ushort n) {                                                               \
        return __from_lane(x, source);                                                                                 \
    }
#define __WICK_REDUCTION(name, expression)                                                                             \
    template <typename T> T simd_##name(T x) {                                                                         \
        return __reduce(x, [](T a, T b) { return T(expression); });                                                    \
    }
#define __WICK_SCANS(name, symbol, identity)                                                                           \
    template <typename T> T simd_prefix_exclusive_##name(T x) {                                                        \
        return __scan(x, T(identity), [](T a, T b) { return T(a symbol b); });                                         \
    }                                                                                                                  \
    template <typename T> T simd_prefix_inclusive_##name(T x) {                                                        \
        return T(simd_prefix_exclusive_##name(x) symbol x);                                                            \
    }

// clang-format off
__WICK_ATOMIC(exchange, atomicExch, x) __WICK_ATOMIC(fetch_add, atomicAdd, x) __WICK_ATOMIC(fetch_sub, atomicAdd, -x)
__WICK_ATOMIC(fetch_min, atomicMin, x) __WICK_ATOMIC(fetch_max, atomicMax, x) __WICK_ATOMIC(fetch_and, atomicAnd, x)
__WICK_ATOMIC(fetch_or, atomicOr, x) __WICK_ATOMIC(fetch_xor, atomicXor, x)

__WICK_SHUFFLE(shuffle, n) __WICK_SHUFFLE(broadcast, n) __WICK_SHUFFLE(shuffle_xor, __lane() ^ n)
__WICK_SHUFFLE(shuffle_up, __lane() < n ? __lane() : __lane() - n)
__WICK_SHUFFLE(shuffle_down, __lane() + n > 31 ? __lane() : __lane() + n)
__WICK_SHUFFLE(shuffle_rotate_up, (__lane() - n) % 32) __WICK_SHUFFLE(shuffle_rotate_down, (__lane() + n) % 32)

__WICK_REDUCTION(sum, a + b) __WICK_REDUCTION(product, a * b) __WICK_REDUCTION(min, min(a, b))
__WICK_REDUCTION(max, max(a, b)) __WICK_REDUCTION(and, a & b) __WICK_REDUCTION(or, a | b) __WICK_REDUCTION(xor, a ^ b)
__WICK_SCANS(sum, +, 0) __WICK_SCANS(product, *, 1)
    // clang-format on

    template <typename T>
    T simd_broadcast_first(T x) {
    return __from_lane(x, __ffs(__live_lanes()) - 1);
}

inline bool simd_is_first() {
    return __ffs(__live_lanes()) - 1 == __lane();
}

inline bool simd_any(bool vote) {
    return __any_sync(__ALL_LANES, vote);
}

inline bool simd_all(bool vote) {
    return __all_sync(__ALL_LANES, vote);
}

struct simd_vote {
    typedef ulong vote_t;
    vote_t __lanes;

    explicit operator vote_t() const {
        return __lanes;
    }
};

inline simd_vote simd_ballot(bool vote) {
    return {__ballot_sync(__ALL_LANES, vote)};
}

template <typename T, int COLUMNS, int ROWS = COLUMNS> struct simdgroup_matrix {
    static_assert(COLUMNS == 8 && ROWS == 8 && is_floating_point_v<T>, "a simdgroup_matrix has 8 by 8 reals");
    vec<T, 2> __own;

    simdgroup_matrix() = default;
    explicit simdgroup_matrix(T diagonal) {
        for (uint i = 0; i < 2; i++) __own[i] = __own_column() + i == __own_row() ? diagonal : T(0);
    }

    vec<T, 2> &thread_elements() {
        return __own;
    }
    const vec<T, 2> &thread_elements() const {
        return __own;
    }
};
typedef simdgroup_matrix<half, 8> simdgroup_half8x8;
typedef simdgroup_matrix<bfloat, 8> simdgroup_bfloat8x8;
typedef simdgroup_matrix<float, 8> simdgroup_float8x8;

template <typename T, int COLUMNS, int ROWS = COLUMNS, typename U>
simdgroup_matrix<T, COLUMNS, ROWS> make_filled_simdgroup_matrix(U value) {
    simdgroup_matrix<T, COLUMNS, ROWS> filled;
    filled.__own = T(value);
    return filled;
}

template <typename T>
void simdgroup_load(simdgroup_matrix<T, 8> &matrix, const T *source, ulong pitch = 8, ulong2 origin = 0,
                    bool transpose = false) {
    source = __own_element(source, pitch, origin, transpose);
    matrix.__own = vec<T, 2>(source[0], source[transpose ? pitch : 1]);
}

template <typename T>
void simdgroup_store(simdgroup_matrix<T, 8> matrix, T *destination, ulong pitch = 8, ulong2 origin = 0,
                     bool transpose = false) {
    destination = __own_element(destination, pitch, origin, transpose);
    destination[0] = matrix.__own.x;
    destination[transpose ? pitch : 1] = matrix.__own.y;
}

template <typename D, typename A, typename B, typename C>
void simdgroup_multiply_accumulate(simdgroup_matrix<D, 8> &d, simdgroup_matrix<A, 8> a, simdgroup_matrix<B, 8> b,
                                   simdgroup_matrix<C, 8> c) {
    d.__own = vec<D, 2>(__multiply(a.__own, b.__own, float2(c.__own)));
}

template <typename D, typename A, typename B>
void simdgroup_multiply(simdgroup_matrix<D, 8> &d, simdgroup_matrix<A, 8> a, simdgroup_matrix<B, 8> b) {
    d.__own = vec<D, 2>(__multiply(a.__own, b.__own, float2(0)));
}

} // namespace metal
} // namespace __wick
