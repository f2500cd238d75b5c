// Rounding, loading and storing the values of every dtype.
#include "support/numbers.h"

#include <math.h>
#include <string.h>

// A 16-bit float has a sign, then the exponent, then the fraction.
typedef struct half_format {
    int fraction_bits;
    int bias;
} half_format;

enum { HALF_SIGN = 0x8000 };

static half_format format_of(wk_dtype dtype) {
    return dtype == WK_F16 ? (half_format){10, 15} : (half_format){7, 127};
}

// These two spare the tests ldexp and ilogb, which would take most of their time.
static double power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int exponent_in(half_format format, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);

    const int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
    return exponent > -format.bias ? exponent : 1 - format.bias;
}

static double round_to_half(half_format format, double value) {
    if (!isfinite(value)) return value;

    const int step = exponent_in(format, value) - format.fraction_bits;
    const double rounded = rint(value * power_of_two(-step)) * power_of_two(step);
    return fabs(rounded) < power_of_two(format.bias + 1) ? rounded : copysign(INFINITY, value);
}

static uint16_t encode_half(half_format format, double value) {
    const int infinity = (2 * format.bias + 1) << format.fraction_bits;
    const int sign = signbit(value) ? HALF_SIGN : 0;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (format.fraction_bits - 1));
    if (isinf(value)) return (uint16_t)(sign | infinity);

    // A normal number's leading one carries into the exponent field.
    const int exponent = exponent_in(format, value);
    const int significand = (int)(fabs(value) * power_of_two(format.fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + format.bias - 1) << format.fraction_bits) + significand));
}

static double decode_half(half_format format, uint16_t bits) {
    const int one = 1 << format.fraction_bits;
    const int fraction = bits & (one - 1);
    const int field = (bits & (HALF_SIGN - 1)) >> format.fraction_bits;
    const double sign = bits & HALF_SIGN ? -1 : 1;

    if (field == 2 * format.bias + 1) return fraction ? NAN : sign * INFINITY;
    if (field == 0) return sign * fraction * power_of_two(1 - format.bias - format.fraction_bits);
    return sign * (one + fraction) * power_of_two(field - format.bias - format.fraction_bits);
}

bool is_float(wk_dtype dtype) {
    return dtype == WK_F16 || dtype == WK_BF16 || dtype == WK_F32 || dtype == WK_F64;
}

double round_to(wk_dtype dtype, double value) {
    if (dtype == WK_BOOL) return value != 0;
    if (dtype == WK_F16 || dtype == WK_BF16) return round_to_half(format_of(dtype), value);
    if (dtype == WK_F32) return (float)value;
    if (dtype == WK_F64) return value;

    int64_t element = 0;
    store_number(dtype, &element, 0, value);
    return load_number(dtype, &element, 0);
}

// Each size is spelled out, since a call of memcpy for each element is slow under a sanitizer or an emulator.
static void copy_element(void *to, const void *from, size_t size) {
    if (size == 1) memcpy(to, from, 1);
    if (size == 2) memcpy(to, from, 2);
    if (size == 4) memcpy(to, from, 4);
    if (size == 8) memcpy(to, from, 8);
}

double load_number(wk_dtype dtype, const void *elements, int64_t index) {
    union {
        uint8_t u8;
        int8_t i8;
        int16_t i16;
        uint16_t half;
        int32_t i32;
        uint32_t u32;
        int64_t i64;
        float f32;
        double f64;
    } element = {.i64 = 0};
    const size_t size = wk_dtype_bytes(dtype, 1);
    copy_element(&element, (const char *)elements + (size_t)index * size, size);

    if (dtype == WK_F16 || dtype == WK_BF16) return decode_half(format_of(dtype), element.half);
    if (dtype == WK_F32) return element.f32;
    if (dtype == WK_F64) return element.f64;
    if (dtype == WK_I64) return (double)element.i64;
    if (dtype == WK_U32) return element.u32;
    if (dtype == WK_I32) return element.i32;
    if (dtype == WK_I16) return element.i16;
    return dtype == WK_I8 ? element.i8 : element.u8;
}

void store_number(wk_dtype dtype, void *elements, int64_t index, double value) {
    if (dtype == WK_F16 || dtype == WK_BF16) {
        ((uint16_t *)elements)[index] = encode_half(format_of(dtype), value);
    } else if (dtype == WK_F32) {
        ((float *)elements)[index] = (float)value;
    } else if (dtype == WK_F64) {
        ((double *)elements)[index] = value;
    } else {
        // Every supported machine is little-endian, so the first bytes are the wrapped value.
        const int64_t integer = (int64_t)value;
        const size_t size = wk_dtype_bytes(dtype, 1);
        copy_element((char *)elements + (size_t)index * size, &integer, size);
    }
}
