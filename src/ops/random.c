// Drawing random numbers.
#include <float.h>
#include <math.h>

#include <wick/random.h>

#include "autograd/record.h"
#include "core/number.h"
#include "ops/create.h"
#include "ops/losses.h"

wk_tensor *wk_generator(wk_device *device, uint64_t seed) {
    if (wk_check_creation("wk_generator", WK_OP_EMPTY, device, WK_I64, WK_SHAPE(2)) != WK_OK) return wk_error_tensor();
    return wk_from_data(device, WK_I64, WK_SHAPE(2), (uint64_t[]){seed, 0});
}

static wk_status check_draw(const char *function, wk_op op, wk_tensor *generator, wk_dtype dtype, wk_shape shape) {
    wk_status status = wk_check_operand(function, generator);
    if (status != WK_OK) return status;
    if (wk_dtype_of(generator) != WK_I64 || wk_rank(generator) != 1 || wk_numel(generator) != 2)
        return wk_fail(WK_INVALID, "%s: a generator is i64 [2], not %s %s", function,
                       wk_dtype_name(wk_dtype_of(generator)), WK_SIZES_TEXT(generator));

    status = wk_check_writable(function, generator);
    return status == WK_OK ? wk_check_creation(function, op, wk_device_of(generator), dtype, shape) : status;
}

static wk_tensor *draw(wk_op op, wk_tensor *generator, wk_dtype dtype, wk_shape shape, wk_shape_attributes how) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(generator), dtype, shape);
    return wk_scope_keep(scope,
                         wk_apply(&(wk_application){.op = op, .outputs = {out, generator}, .attributes.shape = how}));
}

// A value's bits in the precision that `dtype` is drawn in.
static uint64_t drawn_bits(wk_dtype dtype, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return dtype == WK_F64 ? bits : wk_float_bits((float)value);
}

static double largest_value(wk_dtype dtype) {
    return dtype == WK_F16 ? 65504 : dtype == WK_BF16 ? 0x1.fep127 : dtype == WK_F32 ? FLT_MAX : DBL_MAX;
}

static int significant_bits(wk_dtype dtype) {
    return dtype == WK_F16 ? 11 : dtype == WK_BF16 ? 8 : dtype == WK_F32 ? FLT_MANT_DIG : DBL_MANT_DIG;
}

// The least value of the dtype that is not below x.
static double round_up(wk_dtype dtype, double x) {
    if (dtype == WK_F64) return x;

    int exponent;
    frexp(x, &exponent);
    const int least_exponent = dtype == WK_F16 ? -13 : FLT_MIN_EXP;
    const double unit = ldexp(1, (exponent > least_exponent ? exponent : least_exponent) - significant_bits(dtype));
    return ceil(x / unit) * unit + 0.0;
}

wk_tensor *wk_uniform(wk_tensor *generator, wk_dtype dtype, wk_shape shape, double low, double high) {
    if (check_draw("wk_uniform", WK_OP_UNIFORM, generator, dtype, shape) != WK_OK) return wk_error_tensor();

    const double lowest = low == high ? low : round_up(dtype, low);
    const double highest = low == high ? low : 0.0 - round_up(dtype, nextafter(-high, INFINITY));
    const double widest = largest_value(dtype == WK_F64 ? WK_F64 : WK_F32);
    const char *fault = NULL;
    if (!(fabs(low) <= largest_value(dtype) && fabs(high) <= largest_value(dtype) && high - low <= widest))
        fault = "that is past the dtype's range";
    else if (lowest > highest)
        fault = "there is no such value";
    if (fault) {
        wk_fail(WK_INVALID, "wk_uniform: cannot draw %s from %.15g up to %.15g: %s", wk_dtype_name(dtype), low, high,
                fault);
        return wk_error_tensor();
    }

    const wk_shape_attributes how = {.draw = {drawn_bits(dtype, high - low), drawn_bits(dtype, low),
                                              drawn_bits(dtype, lowest), drawn_bits(dtype, highest)}};
    return draw(WK_OP_UNIFORM, generator, dtype, shape, how);
}

wk_tensor *wk_normal(wk_tensor *generator, wk_dtype dtype, wk_shape shape, double mean, double deviation) {
    if (check_draw("wk_normal", WK_OP_NORMAL, generator, dtype, shape) != WK_OK) return wk_error_tensor();
    if (!(fabs(mean) <= largest_value(dtype) && deviation >= 0 && deviation <= largest_value(dtype))) {
        wk_fail(WK_INVALID, "wk_normal: cannot draw %s with mean %.15g and deviation %.15g", wk_dtype_name(dtype), mean,
                deviation);
        return wk_error_tensor();
    }

    const wk_shape_attributes how = {.draw = {.scale = drawn_bits(dtype, deviation), .shift = drawn_bits(dtype, mean)}};
    return draw(WK_OP_NORMAL, generator, dtype, shape, how);
}

// Whether the dtype holds every whole number from 0 to `value`.
static bool reaches(wk_dtype dtype, int64_t value) {
    if (dtype == WK_I64) return true;
    if (dtype == WK_BOOL) return value == 0 || value == 1;
    if (WK_REALS >> dtype & 1) {
        const int64_t most = (int64_t)1 << significant_bits(dtype);
        return value >= -most && value <= most;
    }

    const bool is_signed = dtype != WK_U8 && dtype != WK_U32;
    const int64_t end = (int64_t)1 << (8 * wk_dtype_bytes(dtype, 1) - is_signed);
    return value >= (is_signed ? -end : 0) && value < end;
}

wk_tensor *wk_randint(wk_tensor *generator, wk_dtype dtype, wk_shape shape, int64_t low, int64_t high) {
    if (check_draw("wk_randint", WK_OP_RANDINT, generator, dtype, shape) != WK_OK) return wk_error_tensor();
    if (low >= high || !reaches(dtype, low) || !reaches(dtype, high - 1)) {
        wk_fail(WK_INVALID, "wk_randint: cannot draw %s from %" PRId64 " up to %" PRId64 ": %s", wk_dtype_name(dtype),
                low, high, low >= high ? "there is no such value" : "that is past the dtype's range");
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    const wk_dtype drawn = dtype == WK_F64 ? WK_I64 : WK_FLOATS >> dtype & 1 ? WK_I32 : dtype;
    const wk_shape_attributes how = {.draw = {.scale = (uint64_t)high - (uint64_t)low, .shift = (uint64_t)low}};
    return wk_scope_keep(scope, wk_cast(draw(WK_OP_RANDINT, generator, drawn, shape, how), dtype));
}

static wk_status check_dropout(wk_tensor *x, double probability, wk_tensor *generator) {
    wk_status status = wk_check_operands("wk_dropout", 2, 2, (wk_tensor *[]){x, generator});
    if (status == WK_OK) status = check_draw("wk_dropout", WK_OP_DROPOUT, generator, wk_dtype_of(x), wk_shape_of(x));
    if (status != WK_OK || (probability >= 0 && probability <= 1)) return status;
    return wk_fail(WK_INVALID, "wk_dropout: the probability must be from 0 to 1, but is %g", probability);
}

wk_tensor *wk_drop(wk_tensor *x, wk_tensor *start, wk_tensor *generator, const wk_loss_attributes *how) {
    wk_tensor *values = wk_reshape(wk_contiguous(x), WK_SHAPE(wk_numel(x)));
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_DROPOUT,
        .inputs = {values, start},
        .outputs = {wk_empty_as(values, wk_shape_of(values)), generator},
        .attributes.loss = *how,
    });
    return wk_reshape(out, wk_shape_of(x));
}

// The kernel reads a copy of the generator, from which the gradient draws the same mask.
wk_tensor *wk_dropout(wk_tensor *x, double probability, wk_tensor *generator) {
    if (check_dropout(x, probability, generator) != WK_OK) return wk_error_tensor();
    if (probability == 0) return wk_tensor_again(x);

    const wk_loss_attributes how = {
        .dropout = {(uint32_t)ceil(probability * 0x1p24), probability < 1 ? 1 / (1 - probability) : 0}};
    const wk_scope scope = wk_scope_begin();
    wk_tensor *start = wk_clone(generator);
    wk_record record = {WK_OP_DROPOUT, &wk_dropout_rule, {x, start}, WK_SETTINGS(how)};
    wk_begin_record(&record);
    return wk_scope_keep(scope, wk_end_record(&record, wk_drop(x, start, generator, &how)));
}
