// Metal's math, integer, relational and geometric functions for users' kernels on CUDA. Each is written for float or
// for the integers, and lifted to half and to vectors.
#pragma once

#include <portable_types.cu>

namespace __wick {

template <typename... T>
constexpr bool __of_halves = (... || is_same_v<T, half>)&&(... && (is_same_v<T, half> || __whole<T>));

// A float result becomes a half again, and a bool stays as it is.
template <typename T> conditional_t<is_same_v<T, float>, half, T> __narrow(T x) {
    return x;
}

#define __WICK_LIFT(name)                                                                                              \
    template <typename... T, __if<__of_halves<T...>> = 0> auto name(T... x) {                                          \
        return __narrow(name(float(half(x))...));                                                                      \
    }                                                                                                                  \
    template <typename T, int N, bool PACKED, typename... Rest> auto name(vec<T, N, PACKED> x, Rest... rest) {         \
        typedef decltype(name(x[0], T(__part(rest, 0))...)) Result;                                                    \
        __WICK_EACH(Result, name(x[i], T(__part(rest, i))...))                                                         \
    }
#define __WICK_REAL(name, parameters, expression)                                                                      \
    inline auto name parameters {                                                                                      \
        return expression;                                                                                             \
    }                                                                                                                  \
    __WICK_LIFT(name)
#define __WICK_1(name, expression) __WICK_REAL(name, (float x), expression)
#define __WICK_2(name, expression) __WICK_REAL(name, (float x, float y), expression)
#define __WICK_3(name, expression) __WICK_REAL(name, (float x, float y, float z), expression)
#define __WICK_C_1(name) __WICK_1(name, name##f(x))
#define __WICK_C_2(name) __WICK_2(name, name##f(x, y))

// Plain overloads, so that arguments of mixed types are ambiguous, as they are in Metal.
#define __WICK_INTEGER_FUNCTIONS(T)                                                                                    \
    inline T abs(T x) {                                                                                                \
        return x < 0 ? T(0 - ulong(x)) : x;                                                                            \
    }                                                                                                                  \
    inline T min(T x, T y) {                                                                                           \
        return y < x ? y : x;                                                                                          \
    }                                                                                                                  \
    inline T max(T x, T y) {                                                                                           \
        return y > x ? y : x;                                                                                          \
    }                                                                                                                  \
    inline T clamp(T x, T low, T high) {                                                                               \
        return min(max(x, low), high);                                                                                 \
    }

// An integer's bits at the top of a word of 32 or of 64.
template <typename T> auto __at_top(T x) {
    typedef conditional_t<sizeof(T) == 8, ulong, uint> Word;
    return Word(x) << 8 * (sizeof(Word) - sizeof(T));
}

namespace metal {

__WICK_INTEGERS(__WICK_INTEGER_FUNCTIONS)

template <typename T, __if<is_integral_v<T>> = 0> T popcount(T x) {
    return T(sizeof x == 8 ? __popcll(x) : __popc(__at_top(x)));
}
template <typename T, __if<is_integral_v<T>> = 0> T clz(T x) {
    return T(x == 0 ? 8 * sizeof x : sizeof x == 8 ? __clzll(x) : __clz(__at_top(x)));
}
template <typename T, __if<is_integral_v<T>> = 0> T ctz(T x) {
    return T(x == 0 ? 8 * sizeof x : (sizeof x == 8 ? __ffsll(x) : __ffs(x)) - 1);
}
template <typename T, __if<is_integral_v<T>> = 0> T reverse_bits(T x) {
    return T(sizeof x == 8 ? __brevll(x) : __brev(__at_top(x)));
}
template <typename T, __if<is_integral_v<T>> = 0> T mulhi(T x, T y) {
    if constexpr (sizeof x == 8)
        return is_signed_v<T> ? T(__mul64hi(x, y)) : T(__umul64hi(x, y));
    else
        return T(ulong(x) * ulong(y) >> 8 * sizeof x);
}

// clang-format off
__WICK_LIFT(popcount) __WICK_LIFT(clz) __WICK_LIFT(ctz) __WICK_LIFT(mulhi)
__WICK_C_1(acos) __WICK_C_1(acosh) __WICK_C_1(asin) __WICK_C_1(asinh) __WICK_C_1(atan) __WICK_C_1(atanh)
__WICK_C_1(ceil) __WICK_C_1(cos) __WICK_C_1(cosh) __WICK_C_1(exp) __WICK_C_1(exp2) __WICK_C_1(exp10) __WICK_C_1(fabs)
__WICK_C_1(floor) __WICK_C_1(log) __WICK_C_1(log2) __WICK_C_1(log10) __WICK_C_1(rint) __WICK_C_1(round)
__WICK_C_1(rsqrt) __WICK_C_1(sin) __WICK_C_1(sinh) __WICK_C_1(sqrt) __WICK_C_1(tan) __WICK_C_1(tanh) __WICK_C_1(trunc)
__WICK_C_2(atan2) __WICK_C_2(copysign) __WICK_C_2(fdim) __WICK_C_2(fmax) __WICK_C_2(fmin) __WICK_C_2(fmod)
__WICK_C_2(pow)
__WICK_1(abs, fabsf(x))
__WICK_1(fract, fminf(x - floorf(x), 1 - FLT_EPSILON / 2))
__WICK_1(saturate, __saturatef(x))
__WICK_1(sign, x != x ? 0.0f : x == 0 ? x : copysignf(1, x))
__WICK_1(isnan, x != x)
__WICK_1(isinf, fabsf(x) == INFINITY)
__WICK_1(isfinite, fabsf(x) < INFINITY)
__WICK_1(signbit, __float_as_int(x) < 0)
__WICK_2(divide, x / y)
__WICK_2(max, fmaxf(x, y))
__WICK_2(min, fminf(x, y))
__WICK_2(powr, x < 0 ? NAN : powf(x, y))
__WICK_2(step, float(!(y < x)))
__WICK_3(clamp, fminf(fmaxf(x, y), z))
__WICK_3(fma, fmaf(x, y, z))
__WICK_3(mix, fmaf(y - x, z, x))
__WICK_3(smoothstep, (z = __saturatef((z - x) / (y - x)), z * z * (3 - 2 * z)))

namespace precise {
using namespace metal;
}

// Those that CUDA has a quicker form of. A name that is not here is looked for in `metal`.
namespace fast {
using namespace metal;
__WICK_1(cos, __cosf(x)) __WICK_1(sin, __sinf(x)) __WICK_1(exp, __expf(x)) __WICK_1(log, __logf(x))
__WICK_1(exp2, ::metal::fast::exp2(x)) __WICK_1(log2, __log2f(x))
__WICK_2(divide, __fdividef(x, y)) __WICK_2(pow, __powf(x, y))
}
// clang-format on

template <typename T, __if<is_floating_point_v<T>> = 0> T ldexp(T x, int exponent) {
    return T(ldexpf(x, exponent));
}

template <typename T, __if<is_floating_point_v<T>> = 0> T frexp(T x, int &exponent) {
    return T(frexpf(x, &exponent));
}

template <typename T, __if<is_floating_point_v<T>> = 0> T sincos(T x, T &cosine) {
    float parts[2];
    sincosf(x, &parts[0], &parts[1]);
    cosine = T(parts[1]);
    return T(parts[0]);
}

template <typename T, __if<__width<T> == 1> = 0> T select(T no, __if<true, T> yes, bool choice) {
    return choice ? yes : no;
}

template <typename T, int N> vec<T, N> select(vec<T, N> no, vec<T, N> yes, __if<true, vec<bool, N>> choice) {
    __WICK_EACH(T, choice[i] ? yes[i] : no[i])
}

template <int N> bool all(vec<bool, N> x) {
    bool every = true;
    for (int i = 0; i < N; i++) every &= x[i];
    return every;
}

template <int N> bool any(vec<bool, N> x) {
    return !all(!x);
}

template <typename T, int N> T dot(vec<T, N> x, vec<T, N> y) {
    float sum = float(x[0]) * float(y[0]);
    for (int i = 1; i < N; i++) sum = fmaf(x[i], y[i], sum);
    return T(sum);
}

template <typename T, int N> T length_squared(vec<T, N> x) {
    return dot(x, x);
}

template <typename T, int N> T length(vec<T, N> x) {
    return sqrt(dot(x, x));
}

template <typename T, int N> T distance(vec<T, N> x, vec<T, N> y) {
    return length(x - y);
}

template <typename T, int N> vec<T, N> normalize(vec<T, N> x) {
    return x * rsqrt(dot(x, x));
}

template <typename T> vec<T, 3> cross(vec<T, 3> a, vec<T, 3> b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

} // namespace metal
} // namespace __wick
