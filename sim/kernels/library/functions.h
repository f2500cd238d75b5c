// The math, integer, relational and geometric functions. Scalars have plain overloads, so that arguments of mixed
// types are ambiguous, as they are in Metal.
namespace __sim {

// Fast sine and cosine reduce their argument in float, and promise only an absolute error of 2^-13.
inline float reduced(float x) {
    const float turns = x * (0.5f * M_1_PI_F);
    return (turns - __builtin_rintf(turns)) * (2.0f * M_PI_F);
}
inline float coarse(float x) {
    return __builtin_rintf(x * 0x1p13f) * 0x1p-13f;
}

inline float fast_exp(float x) {
    return __builtin_exp2f(x * M_LOG2E_F);
}
inline float fast_tanh(float x) {
    const float t = fast_exp(2.0f * x);
    return (t - 1.0f) / (t + 1.0f);
}
inline float fast_pow(float x, float y) {
    return __builtin_exp2f(y * __builtin_log2f(x));
}

inline float eased(float x) {
    const float t = __builtin_fminf(__builtin_fmaxf(x, 0.0f), 1.0f);
    return t * t * (3.0f - 2.0f * t);
}

// Fast maths assumes that there are no NaNs or infinities, and so finds none.
inline uint magnitude(float x) {
    return __SIM_FAST_MATH ? 0 : as_type<uint>(x) & 0x7fffffff;
}

} // namespace __sim

#define __SIM_VECTOR_OF(name, parameters, ...)                                                                         \
    template <typename T, int N, typename = decltype(name(__VA_ARGS__))> auto name parameters
#define __SIM_OTHER __sim::exactly<vec<T, N>>
#define __SIM_EACH(name, ...) __sim::each<N>([](auto... parts) { return name(parts...); }, __VA_ARGS__)
#define __SIM_VECTOR_1(name)                                                                                           \
    __SIM_VECTOR_OF(name, (vec<T, N> x), T()) {                                                                        \
        return __SIM_EACH(name, x);                                                                                    \
    }
#define __SIM_VECTOR_2(name)                                                                                           \
    __SIM_VECTOR_OF(name, (vec<T, N> x, __SIM_OTHER y), T(), T()) {                                                    \
        return __SIM_EACH(name, x, y);                                                                                 \
    }
#define __SIM_VECTOR_3(name)                                                                                           \
    __SIM_VECTOR_OF(name, (vec<T, N> x, __SIM_OTHER y, __SIM_OTHER z), T(), T(), T()) {                                \
        return __SIM_EACH(name, x, y, z);                                                                              \
    }

#define __SIM_SCALAR_1(R, T, name, expression)                                                                         \
    inline R name(T x) {                                                                                               \
        return R(expression);                                                                                          \
    }
#define __SIM_SCALAR_2(T, name, expression)                                                                            \
    inline T name(T x, T y) {                                                                                          \
        return T(expression);                                                                                          \
    }
#define __SIM_SCALAR_3(T, name, expression)                                                                            \
    inline T name(T x, T y, T z) {                                                                                     \
        return T(expression);                                                                                          \
    }

// Name, number of arguments, precise form, fast form.
#define __SIM_LIBM(X, name) X(name, 1, __builtin_##name##f(x), __builtin_##name##f(x))
#define __SIM_SAME(X, name, count, expression) X(name, count, expression, expression)
#define __SIM_REAL_FUNCTIONS(X)                                                                                        \
    __SIM_LIBM(X, acos)                                                                                                \
    __SIM_LIBM(X, acosh)                                                                                               \
    __SIM_LIBM(X, asin)                                                                                                \
    __SIM_LIBM(X, asinh)                                                                                               \
    __SIM_LIBM(X, atan)                                                                                                \
    __SIM_LIBM(X, atanh)                                                                                               \
    __SIM_LIBM(X, ceil)                                                                                                \
    __SIM_LIBM(X, cosh)                                                                                                \
    __SIM_LIBM(X, exp2)                                                                                                \
    __SIM_LIBM(X, exp10)                                                                                               \
    __SIM_LIBM(X, fabs)                                                                                                \
    __SIM_LIBM(X, floor)                                                                                               \
    __SIM_LIBM(X, log)                                                                                                 \
    __SIM_LIBM(X, log2)                                                                                                \
    __SIM_LIBM(X, log10)                                                                                               \
    __SIM_LIBM(X, rint)                                                                                                \
    __SIM_LIBM(X, round)                                                                                               \
    __SIM_LIBM(X, sinh)                                                                                                \
    __SIM_LIBM(X, sqrt)                                                                                                \
    __SIM_LIBM(X, tan)                                                                                                 \
    __SIM_LIBM(X, trunc)                                                                                               \
    __SIM_SAME(X, abs, 1, __builtin_fabsf(x))                                                                          \
    __SIM_SAME(X, fract, 1, __builtin_fminf(x - __builtin_floorf(x), 0x1.fffffep-1f))                                  \
    __SIM_SAME(X, saturate, 1, __builtin_fminf(__builtin_fmaxf(x, 0.0f), 1.0f))                                        \
    __SIM_SAME(X, sign, 1, x > 0 ? 1.0f : x < 0 ? -1.0f : x == 0 ? float(x) : 0.0f)                                    \
    __SIM_SAME(X, atan2, 2, __builtin_atan2f(x, y))                                                                    \
    __SIM_SAME(X, copysign, 2, __builtin_copysignf(x, y))                                                              \
    __SIM_SAME(X, fdim, 2, __builtin_fdimf(x, y))                                                                      \
    __SIM_SAME(X, fmax, 2, __builtin_fmaxf(x, y))                                                                      \
    __SIM_SAME(X, fmin, 2, __builtin_fminf(x, y))                                                                      \
    __SIM_SAME(X, fmod, 2, __builtin_fmodf(x, y))                                                                      \
    __SIM_SAME(X, max, 2, __builtin_fmaxf(x, y))                                                                       \
    __SIM_SAME(X, min, 2, __builtin_fminf(x, y))                                                                       \
    __SIM_SAME(X, step, 2, y < x ? 0.0f : 1.0f)                                                                        \
    __SIM_SAME(X, clamp, 3, __builtin_fminf(__builtin_fmaxf(x, y), z))                                                 \
    __SIM_SAME(X, fma, 3, __builtin_fmaf(x, y, z))                                                                     \
    __SIM_SAME(X, mix, 3, x + (y - x) * z)                                                                             \
    __SIM_SAME(X, smoothstep, 3, __sim::eased((z - x) / (y - x)))                                                      \
    X(cos, 1, __builtin_cosf(x), __sim::coarse(__builtin_cosf(__sim::reduced(x))))                                     \
    X(exp, 1, __builtin_expf(x), __sim::fast_exp(x))                                                                   \
    X(rsqrt, 1, 1 / __builtin_sqrt(x), 1.0f / __builtin_sqrtf(x))                                                      \
    X(sin, 1, __builtin_sinf(x), __sim::coarse(__builtin_sinf(__sim::reduced(x))))                                     \
    X(tanh, 1, __builtin_tanhf(x), __sim::fast_tanh(x))                                                                \
    X(divide, 2, x / y, x * (1.0f / y))                                                                                \
    X(pow, 2, __builtin_powf(x, y), __sim::fast_pow(x, y))                                                             \
    X(powr, 2, x < 0 ? NAN : __builtin_powf(x, y), __sim::fast_pow(x, y))

#define __SIM_REAL_1(T, name, expression) __SIM_SCALAR_1(T, T, name, expression)
#define __SIM_REAL_2 __SIM_SCALAR_2
#define __SIM_REAL_3 __SIM_SCALAR_3
#define __SIM_PRECISE(name, count, precise, fast) __SIM_REAL_##count(float, name, precise) __SIM_VECTOR_##count(name)
#define __SIM_FAST(name, count, precise, fast) __SIM_REAL_##count(float, name, fast) __SIM_VECTOR_##count(name)
#define __SIM_HALF(name, count, precise, fast) __SIM_REAL_##count(half, name, precise)

#define __SIM_INTEGER_FUNCTIONS(T)                                                                                     \
    __SIM_SCALAR_1(T, T, abs, x < 0 ? 0 - ulong(x) : x)                                                                \
    __SIM_SCALAR_1(T, T, popcount, __builtin_popcountl(ulong(x) << (64 - 8 * sizeof x)))                               \
    __SIM_SCALAR_1(T, T, clz, x ? __builtin_clzl(ulong(x) << (64 - 8 * sizeof x)) : 8 * sizeof x)                      \
    __SIM_SCALAR_1(T, T, ctz, x ? __builtin_ctzl(x) : 8 * sizeof x)                                                    \
    __SIM_SCALAR_1(T, T, reverse_bits, __builtin_bitreverse64(x) >> (64 - 8 * sizeof x))                               \
    __SIM_SCALAR_2(T, min, y < x ? y : x)                                                                              \
    __SIM_SCALAR_2(T, max, x < y ? y : x)                                                                              \
    __SIM_SCALAR_2(T, mulhi, (unsigned __int128)x *(unsigned __int128)y >> 8 * sizeof x)                               \
    __SIM_SCALAR_3(T, clamp, min(max(x, y), z))                                                                        \
    __SIM_SELECT(T)

#define __SIM_SELECT(T)                                                                                                \
    inline T select(T x, T y, bool second) {                                                                           \
        return second ? y : x;                                                                                         \
    }

#define __SIM_CLASSES(T)                                                                                               \
    __SIM_SCALAR_1(bool, T, isnan, __sim::magnitude(x) > 0x7f800000)                                                   \
    __SIM_SCALAR_1(bool, T, isinf, __sim::magnitude(x) == 0x7f800000)                                                  \
    __SIM_SCALAR_1(bool, T, isfinite, __sim::magnitude(x) < 0x7f800000)                                                \
    __SIM_SCALAR_1(bool, T, signbit, as_type<uint>(float(x)) >> 31)                                                    \
    __SIM_SELECT(T)

namespace metal {

namespace precise {
__SIM_REAL_FUNCTIONS(__SIM_PRECISE)
}

namespace fast {
__SIM_REAL_FUNCTIONS(__SIM_FAST)
}

__SIM_INTEGERS(__SIM_INTEGER_FUNCTIONS)
__SIM_REAL_FUNCTIONS(__SIM_HALF)
#if __SIM_FAST_FUNCTIONS
__SIM_REAL_FUNCTIONS(__SIM_FAST)
#else
__SIM_REAL_FUNCTIONS(__SIM_PRECISE)
#endif

__SIM_SELECT(bool)
__SIM_CLASSES(float)
__SIM_CLASSES(half)
#ifdef __HAVE_BFLOAT__
__SIM_CLASSES(bfloat)
#endif

__SIM_VECTOR_1(isnan)
__SIM_VECTOR_1(isinf)
__SIM_VECTOR_1(isfinite)
__SIM_VECTOR_1(signbit)
__SIM_VECTOR_1(popcount)
__SIM_VECTOR_1(clz)
__SIM_VECTOR_1(ctz)
__SIM_VECTOR_2(mulhi)

#if __METAL_VERSION__ >= 310
__SIM_SCALAR_2(float, nextafter, __builtin_nextafterf(x, y))
#endif

template <typename T, __sim::when<__sim::is_real<T>> = 0> T ldexp(T x, int exponent) {
    return T(__builtin_ldexpf(x, exponent));
}

template <typename T, __sim::when<__sim::is_real<T>> = 0> T frexp(T x, int &exponent) {
    return T(__builtin_frexpf(x, &exponent));
}

template <typename T, __sim::when<__sim::is_real<T>> = 0> T sincos(T x, T &cosine) {
    cosine = cos(x);
    return sin(x);
}

template <typename T, int N> vec<T, N> select(vec<T, N> x, vec<T, N> y, __sim::exactly<vec<bool, N>> second) {
    return __SIM_EACH(select, x, y, second);
}

template <int N> bool any(vec<bool, N> x) {
    for (int i = 0; i < N; i++)
        if (x[i]) return true;
    return false;
}

template <int N> bool all(vec<bool, N> x) {
    return !any(!x);
}

template <typename T, int N, __sim::when<__sim::is_real<T>> = 0> T dot(vec<T, N> x, vec<T, N> y) {
    T sum = x[0] * y[0];
    for (int i = 1; i < N; i++) sum += x[i] * y[i];
    return sum;
}

template <typename T, int N> T length_squared(vec<T, N> x) {
    return dot(x, x);
}

template <typename T, int N> T length(vec<T, N> x) {
    return sqrt(length_squared(x));
}

template <typename T, int N> T distance(vec<T, N> from, vec<T, N> to) {
    return length(to - from);
}

template <typename T, int N> vec<T, N> normalize(vec<T, N> x) {
    return x / length(x);
}

template <typename T> vec<T, 3> cross(vec<T, 3> x, vec<T, 3> y) {
    vec<T, 3> result;
    for (int i = 0; i < 3; i++) result[i] = x[(i + 1) % 3] * y[(i + 2) % 3] - x[(i + 2) % 3] * y[(i + 1) % 3];
    return result;
}

} // namespace metal
