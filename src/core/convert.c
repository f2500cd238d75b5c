// Scalar casts. Integers pass through i64 and floats through f64, both of which hold their values exactly.
#include "core/convert.h"

#include "core/number.h"

enum { BATCH = 256 };

static void read_integers(int64_t *out, const void *in, wk_dtype dtype, int64_t count) {
    switch (dtype) {
    case WK_BOOL:
        for (int64_t i = 0; i < count; i++) out[i] = ((const uint8_t *)in)[i] != 0;
        break;
    case WK_U8:
        for (int64_t i = 0; i < count; i++) out[i] = ((const uint8_t *)in)[i];
        break;
    case WK_I8:
        for (int64_t i = 0; i < count; i++) out[i] = (int64_t)((const int8_t *)in)[i];
        break;
    case WK_I16:
        for (int64_t i = 0; i < count; i++) out[i] = ((const int16_t *)in)[i];
        break;
    case WK_I32:
        for (int64_t i = 0; i < count; i++) out[i] = ((const int32_t *)in)[i];
        break;
    case WK_U32:
        for (int64_t i = 0; i < count; i++) out[i] = ((const uint32_t *)in)[i];
        break;
    default:
        memcpy(out, in, (size_t)count * sizeof *out);
    }
}

static void write_integers(void *out, wk_dtype dtype, const int64_t *in, int64_t count) {
    switch (dtype) {
    case WK_BOOL:
        for (int64_t i = 0; i < count; i++) ((uint8_t *)out)[i] = in[i] != 0;
        break;
    case WK_U8:
    case WK_I8:
        for (int64_t i = 0; i < count; i++) ((uint8_t *)out)[i] = (uint8_t)in[i];
        break;
    case WK_I16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = (uint16_t)in[i];
        break;
    case WK_I32:
    case WK_U32:
        for (int64_t i = 0; i < count; i++) ((uint32_t *)out)[i] = (uint32_t)in[i];
        break;
    case WK_F16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = wk_float_to_f16((float)in[i]);
        break;
    case WK_BF16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = wk_float_to_bf16((float)in[i]);
        break;
    case WK_F32:
        for (int64_t i = 0; i < count; i++) ((float *)out)[i] = (float)in[i];
        break;
    case WK_F64:
        for (int64_t i = 0; i < count; i++) ((double *)out)[i] = (double)in[i];
        break;
    default:
        memcpy(out, in, (size_t)count * sizeof *in);
    }
}

static void read_reals(double *out, const void *in, wk_dtype dtype, int64_t count) {
    switch (dtype) {
    case WK_F16:
        for (int64_t i = 0; i < count; i++) out[i] = wk_f16_to_float(((const uint16_t *)in)[i]);
        break;
    case WK_BF16:
        for (int64_t i = 0; i < count; i++) out[i] = wk_bf16_to_float(((const uint16_t *)in)[i]);
        break;
    case WK_F32:
        for (int64_t i = 0; i < count; i++) out[i] = ((const float *)in)[i];
        break;
    default:
        memcpy(out, in, (size_t)count * sizeof *out);
    }
}

// C leaves the cast undefined for NaN and out of range.
static int64_t truncate_real(double value) {
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : 0;
}

static void write_reals(void *out, wk_dtype dtype, const double *in, int64_t count) {
    int64_t whole[BATCH];
    switch (dtype) {
    case WK_BOOL:
        for (int64_t i = 0; i < count; i++) ((uint8_t *)out)[i] = in[i] != 0;
        break;
    case WK_F16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = wk_float_to_f16((float)in[i]);
        break;
    case WK_BF16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = wk_float_to_bf16((float)in[i]);
        break;
    case WK_F32:
        for (int64_t i = 0; i < count; i++) ((float *)out)[i] = (float)in[i];
        break;
    case WK_F64:
        memcpy(out, in, (size_t)count * sizeof *in);
        break;
    default:
        for (int64_t i = 0; i < count; i++) whole[i] = truncate_real(in[i]);
        write_integers(out, dtype, whole, count);
    }
}

void wk_convert(void *out, wk_dtype out_dtype, const void *in, wk_dtype in_dtype, int64_t count) {
    const bool real = in_dtype == WK_F16 || in_dtype == WK_BF16 || in_dtype == WK_F32 || in_dtype == WK_F64;

    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = count - done < BATCH ? count - done : BATCH;
        const char *source = (const char *)in + wk_dtype_bytes(in_dtype, done);
        char *target = (char *)out + wk_dtype_bytes(out_dtype, done);

        if (real) {
            double values[BATCH];
            read_reals(values, source, in_dtype, batch);
            write_reals(target, out_dtype, values, batch);
        } else {
            int64_t values[BATCH];
            read_integers(values, source, in_dtype, batch);
            write_integers(target, out_dtype, values, batch);
        }
    }
}
