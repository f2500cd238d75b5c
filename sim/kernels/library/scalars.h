// Metal's scalar types.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef signed char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
typedef ulong size_t;
typedef long ptrdiff_t;
typedef long intptr_t;
typedef ulong uintptr_t;
typedef _Float16 half;

constexpr half operator""h(long double value) {
    return half(value);
}

namespace __sim {

template <bool CONDITION, typename T> struct enable {};
template <typename T> struct enable<true, T> { typedef T type; };
template <bool CONDITION, typename T = int> using when = typename enable<CONDITION, T>::type;

// For a parameter that takes no part in deduction.
template <typename T> using exactly = when<true, T>;

template <typename T> constexpr bool is_integer = __is_integral(T) || __is_enum(T);
template <typename T> constexpr bool is_real = __is_same(T, float) || __is_same(T, half);

// What the GPU lacks may be named, as in a function that nothing calls, but not used.
#if __SIM_BFLOAT
constexpr void need_bfloat() {
}
#else
__attribute__((error("this GPU has no bfloat"))) void lacks_bfloat();
constexpr void need_bfloat() {
    if (!__builtin_is_constant_evaluated()) lacks_bfloat();
}
#endif

} // namespace __sim

template <typename To, typename From> constexpr To as_type(From value) {
    static_assert(sizeof(To) == sizeof(From), "as_type needs types of equal size");
    return __builtin_bit_cast(To, value);
}

#if __METAL_VERSION__ >= 310
#define __HAVE_BFLOAT__ 1

// A class, since the compiler's own type converts too freely.
class bfloat {
    ushort bits;

    static constexpr ushort round(float value) {
        __sim::need_bfloat();
        const uint wide = as_type<uint>(value);
        return (wide & 0x7fffffff) > 0x7f800000 ? wide >> 16 | 0x40 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }

    // Folds what a float cannot hold into one sticky bit, so that the value is rounded only once.
    template <typename T> static constexpr float shorten(T value) {
        const bool negative = value < T(0);
        ulong size = negative ? 0 - ulong(value) : ulong(value);
        if (size >> 24) {
            const ulong unit = 1ul << (40 - __builtin_clzl(size));
            size = (size & (0 - unit)) | (size & (unit - 1) ? unit : 0);
        }
        return negative ? -float(size) : float(size);
    }

    constexpr float widen() const {
        __sim::need_bfloat();
        return as_type<float>(uint(bits) << 16);
    }

  public:
    bfloat() = default;
    template <typename T, __sim::when<__sim::is_real<T>> = 0> explicit constexpr bfloat(T x) : bits(round(x)) {
    }
    template <typename T, __sim::when<__sim::is_integer<T>, long> = 0> constexpr bfloat(T x) : bits(round(shorten(x))) {
    }

    template <typename T, __sim::when<__is_same(T, float)> = 0> constexpr operator T() const {
        return widen();
    }
    template <typename T, __sim::when<__is_integral(T) || __is_same(T, half), long> = 0>
    explicit constexpr operator T() const {
        return T(widen());
    }

    constexpr bfloat operator+() const {
        return *this;
    }
    constexpr bfloat operator-() const {
        return as_type<bfloat>(ushort(bits ^ 0x8000));
    }
};

namespace __sim {

// The type of an operation with a bfloat on one side. There is none with half.
template <typename A, typename B> struct mixed {};
template <typename B> struct mixed<bfloat, B> : enable<is_integer<B>, bfloat> {};
template <typename A> struct mixed<A, bfloat> : enable<is_integer<A>, bfloat> {};
template <> struct mixed<bfloat, bfloat> : enable<true, bfloat> {};
template <> struct mixed<bfloat, float> : enable<true, float> {};
template <> struct mixed<float, bfloat> : enable<true, float> {};

} // namespace __sim

#define __SIM_MIXED template <typename A, typename B, typename R = typename __sim::mixed<A, B>::type> constexpr
#define __SIM_ARITHMETIC(op)                                                                                           \
    __SIM_MIXED R operator op(A a, B b) {                                                                              \
        return R(float(R(a)) op float(R(b)));                                                                          \
    }                                                                                                                  \
    __SIM_MIXED A &operator op##=(A &a, B b) {                                                                         \
        return a = a op b;                                                                                             \
    }
#define __SIM_COMPARISON(op)                                                                                           \
    __SIM_MIXED bool operator op(A a, B b) {                                                                           \
        return float(R(a)) op float(R(b));                                                                             \
    }
#define __SIM_LIST(X, Y) X(+) X(-) X(*) X(/) Y(==) Y(!=) Y(<) Y(<=) Y(>) Y(>=)
__SIM_LIST(__SIM_ARITHMETIC, __SIM_COMPARISON)
#undef __SIM_LIST
#undef __SIM_ARITHMETIC
#undef __SIM_COMPARISON
#endif
