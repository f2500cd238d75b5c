// Metal's types, traits and constants for users' kernels on CUDA. Wick's own kernels make do with metal_stdlib, which
// compiles sooner. The namespace hides CUDA's types and functions of the same names.
#pragma once

#undef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF INFINITY
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define FLT_MAX 3.40282347e38f
#define FLT_MIN 1.17549435e-38f
#define FLT_EPSILON 1.19209290e-7f
#define MAXFLOAT FLT_MAX
#define HALF_MAX half(65504)
#define INT_MAX 0x7fffffff
#define INT_MIN (-1 - INT_MAX)
#define UINT_MAX 0xffffffffu
#define M_E_F 2.718281828459045235f
#define M_LN2_F 0.693147180559945309f
#define M_LN10_F 2.302585092994045684f
#define M_PI_F 3.141592653589793238f
#define M_PI_2_F (M_PI_F / 2)
#define M_PI_4_F (M_PI_F / 4)
#define M_1_PI_F 0.318309886183790672f
#define M_2_PI_F (2 * M_1_PI_F)
#define M_SQRT2_F 1.414213562373095049f

namespace __wick {

typedef short int16_t;

template <bool BRAIN> struct __float16;
typedef __float16<false> half;
typedef __float16<true> bfloat;

namespace metal {

using ::metal::conditional;
template <bool CONDITION, typename A, typename B> using conditional_t = typename conditional<CONDITION, A, B>::type;

template <bool CONDITION, typename T = void> struct enable_if {};
template <typename T> struct enable_if<true, T> { typedef T type; };
template <bool CONDITION, typename T = void> using enable_if_t = typename enable_if<CONDITION, T>::type;

// NVRTC emits each instance of a variable template, so the lists are searched without one.
template <typename A, typename B> struct is_same {
    enum : bool { value = false };
};
template <typename T> struct is_same<T, T> {
    enum : bool { value = true };
};
template <typename A, typename B> constexpr bool is_same_v = is_same<A, B>::value;
template <typename T, typename... List> constexpr bool __among = (... || is_same<const T, const List>::value);

template <typename T>
constexpr bool is_integral_v = __among<T, bool, char, int8_t, uchar, short, ushort, int, uint, long, ulong>;
template <typename T> constexpr bool is_floating_point_v = __among<T, float, half, bfloat>;
template <typename T> constexpr bool is_signed_v = __among<T, char, int8_t, short, int, long, float, half, bfloat>;

template <typename T> struct is_integral { static constexpr bool value = is_integral_v<T>; };
template <typename T> struct is_floating_point { static constexpr bool value = is_floating_point_v<T>; };
template <typename T> struct is_signed { static constexpr bool value = is_signed_v<T>; };

template <typename T, int N, bool PACKED = false> struct vec;
template <typename T, int N> using packed_vec = vec<T, N, true>;

} // namespace metal

using namespace metal;

template <bool CONDITION, typename T = int> using __if = enable_if_t<CONDITION, T>;
template <typename T> constexpr bool __whole = is_integral_v<T> || __is_enum(T);

// Only float is an implicit target, or `x > 0 ? x : 0` could go either way.
template <bool BRAIN> struct __float16 {
    conditional_t<BRAIN, ::bfloat, ::half> __stored;

    __float16() = default;
    template <typename T, __if<__whole<T> || is_same_v<T, float>> = 0> __float16(T x) : __stored(float(x)) {
    }
    explicit __float16(__float16<!BRAIN> x) : __stored(float(x.__stored)) {
    }

    template <typename T, __if<is_same_v<T, float>> = 0> operator T() const {
        return float(__stored);
    }
    template <typename T, __if<is_integral_v<T>, long> = 0> explicit operator T() const {
        return T(float(__stored));
    }

    __float16 operator+() const {
        return *this;
    }
    __float16 operator-() const {
        return as_type<__float16>(ushort(__stored.bits ^ 0x8000));
    }
};

inline half operator""h(long double x) {
    return float(x);
}

// The type in which an operation is done that has a half or a bfloat on at least one side.
template <typename A, typename B> struct __common {};
template <bool BRAIN> struct __common<__float16<BRAIN>, __float16<BRAIN>> { typedef __float16<BRAIN> type; };
template <bool BRAIN, typename B>
struct __common<__float16<BRAIN>, B>
    : enable_if<__whole<B> || is_same_v<B, float>, conditional_t<__whole<B>, __float16<BRAIN>, float>> {};
template <typename A, bool BRAIN> struct __common<A, __float16<BRAIN>> : __common<__float16<BRAIN>, A> {};
template <bool LEFT, bool RIGHT> struct __common<__float16<LEFT>, __float16<RIGHT>> {};

#define __WICK_WITH_COMMON template <typename A, typename B, typename C = typename __common<A, B>::type>
#define __WICK_OPERATOR(symbol, Result)                                                                                \
    __WICK_WITH_COMMON Result operator symbol(A a, B b) {                                                              \
        return Result(float(C(a)) symbol float(C(b)));                                                                 \
    }
#define __WICK_COMPARISON(symbol) __WICK_OPERATOR(symbol, bool)
#define __WICK_ARITHMETIC(symbol)                                                                                      \
    __WICK_OPERATOR(symbol, C)                                                                                         \
    __WICK_WITH_COMMON A &operator symbol##=(A &a, B b) {                                                              \
        return a = A(a symbol b);                                                                                      \
    }
#define __WICK_REAL_OPERATORS(X, Y) X(+) X(-) X(*) X(/) Y(==) Y(!=) Y(<) Y(<=) Y(>) Y(>=)
__WICK_REAL_OPERATORS(__WICK_ARITHMETIC, __WICK_COMPARISON)

template <typename T> constexpr int __width = 1;
template <typename T, int N, bool PACKED> constexpr int __width<vec<T, N, PACKED>> = N;

// A scalar stands for a vector of copies.
template <typename T> auto __part(const T &x, int i) {
    if constexpr (__width<T> == 1)
        return x;
    else
        return x[i];
}

template <typename T, int N, bool PACKED> struct __parts;
template <typename T, bool PACKED> struct __parts<T, 2, PACKED> { T x, y; };
template <typename T, bool PACKED> struct __parts<T, 3, PACKED> {
    union {
        struct {
            T x, y, z;
        };
        vec<T, 2, PACKED> xy;
    };
};
template <typename T, bool PACKED> struct __parts<T, 4, PACKED> {
    union {
        struct {
            T x, y, z, w;
        };
        struct {
            vec<T, 2, PACKED> xy, zw;
        };
    };
};

#define __WICK_EACH(Element, expression)                                                                               \
    vec<Element, N> result;                                                                                            \
    for (int i = 0; i < N; i++) result[i] = Element(expression);                                                       \
    return result;
#define __WICK_VECTOR_UNARY(symbol, Element)                                                                           \
    vec<Element, N> operator symbol() const {                                                                          \
        __WICK_EACH(Element, symbol(*this)[i])                                                                         \
    }
#define __WICK_VECTOR_BINARY(symbol, Element)                                                                          \
    friend vec<Element, N> operator symbol(vec a, vec b) {                                                             \
        __WICK_EACH(Element, a[i] symbol b[i])                                                                         \
    }
#define __WICK_VECTOR_TEST(symbol) __WICK_VECTOR_BINARY(symbol, bool)
#define __WICK_VECTOR_ARITHMETIC(symbol)                                                                               \
    __WICK_VECTOR_BINARY(symbol, T)                                                                                    \
    vec &operator symbol##=(vec b) {                                                                                   \
        return *this = *this symbol b;                                                                                 \
    }
#define __WICK_BIT_OPERATORS(X, Y) X(%) X(&) X(|) X(^) X(<<) X(>>) Y(&&) Y(||)

template <typename T, int N, bool PACKED>
struct alignas(sizeof(T) * (PACKED ? 1 : N + N % 2)) metal::vec : __parts<T, N, PACKED> {
    vec() = default;

    template <typename U, __if<__whole<U> || is_floating_point_v<U>> = 0> vec(U scalar) {
        for (int i = 0; i < N; i++) (*this)[i] = T(scalar);
    }
    vec(const vec<T, N, !PACKED> &other) {
        __fill(0, other);
    }
    template <typename U, bool OTHER, __if<!is_same_v<U, T>> = 0> explicit vec(vec<U, N, OTHER> other) {
        __fill(0, other);
    }
    template <typename... Parts, __if<(sizeof...(Parts) > 1) && (0 + ... + __width<Parts>) == N> = 0>
    vec(Parts... parts) {
        int next = 0;
        ((next = __fill(next, parts)), ...);
    }

    T &operator[](int i) {
        return ((T *)this)[i];
    }
    const T &operator[](int i) const {
        return ((const T *)this)[i];
    }

    __WICK_VECTOR_UNARY(+, T)
    __WICK_VECTOR_UNARY(-, T)
    __WICK_VECTOR_UNARY(~, T)
    __WICK_VECTOR_UNARY(!, bool)
    __WICK_REAL_OPERATORS(__WICK_VECTOR_ARITHMETIC, __WICK_VECTOR_TEST)
    __WICK_BIT_OPERATORS(__WICK_VECTOR_ARITHMETIC, __WICK_VECTOR_TEST)

    template <typename Part> int __fill(int first, const Part &part) {
        for (int i = 0; i < __width<Part>; i++) (*this)[first + i] = T(__part(part, i));
        return first + __width<Part>;
    }
};

#define __WICK_VECTORS(T)                                                                                              \
    typedef vec<T, 2> T##2;                                                                                            \
    typedef vec<T, 3> T##3;                                                                                            \
    typedef vec<T, 4> T##4;                                                                                            \
    typedef packed_vec<T, 2> packed_##T##2;                                                                            \
    typedef packed_vec<T, 3> packed_##T##3;                                                                            \
    typedef packed_vec<T, 4> packed_##T##4;
#define __WICK_INTEGERS(X) X(char) X(uchar) X(short) X(ushort) X(int) X(uint) X(long) X(ulong)
__WICK_INTEGERS(__WICK_VECTORS)
__WICK_VECTORS(bool)
__WICK_VECTORS(half)
__WICK_VECTORS(bfloat)
__WICK_VECTORS(float)

namespace metal {

template <typename T> struct numeric_limits {
    template <typename Real> static constexpr T __pick(Real whole, float of_half, float of_bfloat, float of_float) {
        if constexpr (is_integral_v<T>)
            return T(whole);
        else
            return T(is_same_v<T, half> ? of_half : is_same_v<T, bfloat> ? of_bfloat : of_float);
    }
    static constexpr ulong __most = ~0ul >> (64 - 8 * sizeof(T) + is_signed_v<T>);

    static constexpr T max() {
        return __pick(__most, 65504, 0x1.fep127f, FLT_MAX);
    }
    static constexpr T min() {
        return __pick(is_signed_v<T> ? ~__most : 0, 0x1p-14f, FLT_MIN, FLT_MIN);
    }
    static constexpr T lowest() {
        return is_integral_v<T> ? min() : T(-max());
    }
    static constexpr T epsilon() {
        return __pick(0, 0x1p-10f, 0x1p-7f, FLT_EPSILON);
    }
    static constexpr T infinity() {
        return __pick(0, INFINITY, INFINITY, INFINITY);
    }
    static constexpr T quiet_NaN() {
        return __pick(0, NAN, NAN, NAN);
    }
};

} // namespace metal
} // namespace __wick
