// Constants, and the limits of each type.
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VALF INFINITY
#define HUGE_VALH half(INFINITY)
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define MAXFLOAT FLT_MAX
#define HALF_MAX half(65504.0f)
#define HALF_MIN half(0x1p-14f)
#define HALF_EPSILON half(0x1p-10f)
#define MAXHALF HALF_MAX

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define LONG_MAX 9223372036854775807l
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615ul

#define M_E_F 2.71828182845904524f
#define M_LOG2E_F 1.44269504088896341f
#define M_LOG10E_F 0.434294481903251828f
#define M_LN2_F 0.693147180559945309f
#define M_LN10_F 2.30258509299404568f
#define M_PI_F 3.14159265358979324f
#define M_PI_2_F 1.57079632679489662f
#define M_PI_4_F 0.785398163397448310f
#define M_1_PI_F 0.318309886183790672f
#define M_2_PI_F 0.636619772367581343f
#define M_2_SQRTPI_F 1.12837916709551257f
#define M_SQRT2_F 1.41421356237309505f
#define M_SQRT1_2_F 0.707106781186547524f

namespace metal {

template <typename T> struct numeric_limits {
    static_assert(__is_integral(T), "numeric_limits needs a scalar type");
    static constexpr bool is_integer = true;
    static constexpr bool is_signed = __is_signed(T);
    static constexpr bool has_infinity = false;
    static constexpr int digits = __is_same(T, bool) ? 1 : sizeof(T) * 8 - is_signed;

    static constexpr T max() {
        return T(~0ul >> (64 - digits));
    }
    static constexpr T min() {
        return is_signed ? T(-max() - 1) : T(0);
    }
    static constexpr T lowest() {
        return min();
    }
};

#define __SIM_LIMIT(T, name, value)                                                                                    \
    static constexpr T name() {                                                                                        \
        return T(value);                                                                                               \
    }
#define __SIM_LIMITS(T, bits, smallest, largest)                                                                       \
    template <> struct numeric_limits<T> {                                                                             \
        static constexpr bool is_integer = false;                                                                      \
        static constexpr bool is_signed = true;                                                                        \
        static constexpr bool has_infinity = true;                                                                     \
        static constexpr int digits = bits;                                                                            \
        __SIM_LIMIT(T, min, smallest)                                                                                  \
        __SIM_LIMIT(T, max, largest)                                                                                   \
        __SIM_LIMIT(T, lowest, -largest)                                                                               \
        __SIM_LIMIT(T, epsilon, 2.0f / (1 << bits))                                                                    \
        __SIM_LIMIT(T, infinity, INFINITY)                                                                             \
        __SIM_LIMIT(T, quiet_NaN, NAN)                                                                                 \
    };
__SIM_LIMITS(float, 24, FLT_MIN, FLT_MAX)
__SIM_LIMITS(half, 11, HALF_MIN, HALF_MAX)
#ifdef __HAVE_BFLOAT__
__SIM_LIMITS(bfloat, 8, FLT_MIN, 0x1.fep127f)
#endif

} // namespace metal
