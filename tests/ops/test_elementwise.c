// The values of the elementwise ops. Those that the op table lists by kind are tested from their rows.
#include <float.h>
#include <math.h>

#include "support/expect.h"
#include "support/reference.h"
#include "support/tolerance.h"

typedef struct elementwise_op {
    const char *name;
    wk_op op;
    unsigned dtypes;
    wk_tensor *(*unary)(wk_tensor *);
    wk_tensor *(*binary)(wk_tensor *, wk_tensor *);
} elementwise_op;

#define UNARY(id, name, dtypes, result, ...) {#name, WK_OP_##id, dtypes, wk_##name, NULL},
#define BINARY(id, name, dtypes, result, ...) {#name, WK_OP_##id, dtypes, NULL, wk_##name},
static const elementwise_op ops[] = {WK_UNARY_OPS(UNARY) WK_PREDICATE_OPS(UNARY) WK_BINARY_OPS(BINARY)
                                         WK_COMPARISON_OPS(BINARY)};
static const elementwise_op subtraction = {"sub", WK_OP_SUB, WK_NUMBERS, NULL, wk_sub};

// Both sides of a vector and of a batch. The last is enough to be split between threads.
static const int64_t lengths[] = {1, 3, 8, 15, 16, 17, 65, 512, 1027, 20001};

static const double special_values[] = {
    NAN, INFINITY, -INFINITY, 0,  -0.0, 1,    -1,   0.5, 1e-4, -1e-4, 1e-20,  1.0001, 0.9999, 20.6, -20.6, 50,
    -50, 87,       88.5,      89, -87,  -100, -200, 257, 1e4,  65504, -65504, 1e10,   -1e10,  1e30, -1e30,
};

static bool takes(const elementwise_op *op, wk_dtype dtype) {
    return op->dtypes >> dtype & 1;
}

// Of the cases that only repeat the shared loops, each op gets one in `share`, by the seed.
static bool is_drawn(int share) {
    return random_below(share) == 0;
}

static array *operand(wk_dtype dtype, wk_shape shape, layout kind) {
    array *x = new_array(dtype, shape);
    randomize(x, 6);
    return upload(x, kind);
}

// A unary op ignores `b`.
static void check(const elementwise_op *op, const array *a, const array *b) {
    array *wanted = op->unary ? reference_unary(op->op, a) : reference_binary(op->op, a, b);

    // Metal's arithmetic may flush a denormal to zero.
    const bool flushes = on_metal();
    for (int64_t i = 0; i < wanted->count && flushes; i++)
        if (fabs(wanted->values[i]) < FLT_MIN) wanted->errors[i] = fmax(wanted->errors[i], fabs(wanted->values[i]));
    expect_array(op->unary ? op->unary(a->tensor) : op->binary(a->tensor, b->tensor), wanted);
}

// Integer divisors must not be 0, and integer powers must stay exact in a double.
static void check_random(const elementwise_op *op, wk_dtype dtype, wk_shape shape, layout first, layout second) {
    begin_case("%s", op->name);
    if (!takes(op, dtype) || !holds(dtype)) return;

    array *a = operand(dtype, shape, first);
    array *b = op->unary ? a : operand(dtype, shape, second);
    const bool divides = op->op == WK_OP_FLOOR_DIVIDE || op->op == WK_OP_REMAINDER;
    if (!is_float(dtype) && (divides || op->op == WK_OP_POW || dtype == WK_U32)) {
        for (int64_t i = 0; i < a->count; i++) {
            if (!divides) a->values[i] = fmod(a->values[i], 1000);
            b->values[i] = op->op == WK_OP_POW ? fabs(fmod(b->values[i], 6)) : fmod(b->values[i], 100);
            if (divides && b->values[i] == 0) b->values[i] = 7;
        }
        upload_again(a);
        upload_again(b);
    }
    check(op, a, b);
}

static void every_dtype_and_length(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++)
        for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++)
            for (int i = 0; i < COUNT(lengths) && takes(op, dtype); i++)
                if (lengths[i] == 65 || is_drawn(5)) check_random(op, dtype, WK_SHAPE(lengths[i]), PACKED, PACKED);
}

static void other_dtypes_are_refused(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++) {
        for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
            if (takes(op, dtype)) continue;

            begin_case("%s", op->name);
            if (!holds(dtype)) continue;

            wk_tensor *x = operand(dtype, WK_SHAPE(3), PACKED)->tensor;
            wk_tensor *result = op->unary ? op->unary(x) : op->binary(x, x);
            expect_error(result, WK_UNSUPPORTED, op->name);
            expect_error(result, WK_UNSUPPORTED, wk_dtype_name(dtype));
        }
    }
}

static void every_layout(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            const wk_dtype dtype = (wk_dtype)(WK_BOOL + random_below(WK_F64));
            check_random(op, dtype, WK_SHAPE(3, 5, 37), kind, (layout)random_below(LAYOUT_COUNT));
        }

        const wk_dtype dtype = takes(op, WK_F16) ? WK_F16 : WK_I16;
        check_random(op, dtype, WK_SHAPE(), OFFSET, PACKED);
        check_random(op, dtype, WK_SHAPE(2, 1, 1, 0), PACKED, PADDED);
        check_random(op, dtype, WK_SHAPE(2, 3, 1, 2, 3, 2, 2, 3), HEADS_LAST, STEPPED);
    }
}

static void every_pair_of_layouts(void) {
    const elementwise_op *sub = &subtraction;

    for (wk_dtype dtype = WK_U8; dtype <= WK_F32; dtype++)
        for (layout first = PACKED; first < LAYOUT_COUNT && takes(sub, dtype); first++)
            for (layout second = PACKED; second < LAYOUT_COUNT; second++)
                check_random(sub, dtype, WK_SHAPE(2, 3, 32), first, second);

    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++)
        check_random(sub, WK_F32, WK_SHAPE(3, 130, 257), kind, PACKED);
}

static void broadcasting(void) {
    const wk_shape pairs[][2] = {
        {WK_SHAPE(5, 40), WK_SHAPE(40)},     {WK_SHAPE(5, 40), WK_SHAPE(5, 1)},
        {WK_SHAPE(7, 1), WK_SHAPE(1, 19)},   {WK_SHAPE(4, 33), WK_SHAPE()},
        {WK_SHAPE(1), WK_SHAPE(1, 1, 1)},    {WK_SHAPE(2, 1, 3, 1, 5), WK_SHAPE(4, 1, 6, 1)},
        {WK_SHAPE(3, 0), WK_SHAPE(2, 1, 1)}, {WK_SHAPE(2, 1, 2, 1, 2, 1, 2, 1), WK_SHAPE(3, 1, 3, 1, 3, 1, 3)},
    };

    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++) {
        for (int i = 0; i < 2 * COUNT(pairs) && op->binary && takes(op, WK_F32); i++) {
            if (op->op != WK_OP_SUB && !is_drawn(4)) continue;

            begin_case("%s", op->name);
            const array *a = operand(WK_F32, pairs[i / 2][i % 2], PACKED);
            check(op, a, operand(WK_F32, pairs[i / 2][1 - i % 2], PACKED));
        }
    }
}

// The widths lie on both sides of a vector, and of the longest row that the CPU takes unpacked.
static void arithmetic_on_broadcast_rows(void) {
    static const elementwise_op arithmetic[] = {
        {"add", WK_OP_ADD, .binary = wk_add},
        {"sub", WK_OP_SUB, .binary = wk_sub},
        {"mul", WK_OP_MUL, .binary = wk_mul},
        {"div", WK_OP_DIV, .binary = wk_div},
        {"maximum", WK_OP_MAXIMUM, .binary = wk_maximum},
        {"minimum", WK_OP_MINIMUM, .binary = wk_minimum},
    };
    static const int64_t widths[] = {7, 8, 15, 16, 17, 200, 4096, 4097};

    for (int i = 0; i < COUNT(widths); i++) {
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
            const elementwise_op *op = device == cpu ? &arithmetic[(i + dtype) % COUNT(arithmetic)] : &subtraction;
            begin_case("%s", op->name);
            array *x = operand(dtype, WK_SHAPE(2, 5, widths[i]), PADDED);
            const array *column = operand(dtype, WK_SHAPE(2, 5, 1), PACKED);
            const array *row = operand(dtype, WK_SHAPE(2, 1, widths[i]), OFFSET);
            check(op, x, column);
            check(op, column, row);
            check(op, row, x);

            wk_sub_(x->tensor, column->tensor);
            x->values = reference_binary(WK_OP_SUB, x, column)->values;
            expect_storage(x);
        }
    }
}

static void mixed_dtypes(void) {
    static const wk_dtype promotions[][3] = {
        {WK_F16, WK_BF16, WK_F32}, {WK_BF16, WK_F32, WK_F32}, {WK_I16, WK_F16, WK_F16},   {WK_U8, WK_I8, WK_I16},
        {WK_BOOL, WK_U8, WK_U8},   {WK_I32, WK_I64, WK_I64},  {WK_I64, WK_BF16, WK_BF16}, {WK_U32, WK_I8, WK_I64},
        {WK_U32, WK_I32, WK_I64},  {WK_U32, WK_U8, WK_U32},
    };

    for (int i = 0; i < COUNT(promotions); i++) {
        begin_case("add");
        const array *a = operand(promotions[i][0], WK_SHAPE(3, 21), TRANSPOSED);
        const array *b = operand(promotions[i][1], WK_SHAPE(21), OFFSET);
        const wk_dtype common = promotions[i][2];
        const array *sum = reference_binary(WK_OP_ADD, reference_cast(a, common), reference_cast(b, common));
        expect_array(wk_add(a->tensor, b->tensor), sum);
        expect_array(wk_add(b->tensor, a->tensor), sum);
    }
}

static void special_values_and_their_pairs(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++) {
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32 && takes(op, dtype); dtype++) {
            begin_case("%s of special values", op->name);
            array *column = array_of(dtype, WK_SHAPE(COUNT(special_values), 1), special_values);
            const array *row = array_of(dtype, WK_SHAPE(COUNT(special_values)), special_values);

            // Where an activation is too small for f32, its product with infinity is NaN there but not in float64.
            const bool is_gated = op->op == WK_OP_SWIGLU || op->op == WK_OP_GEGLU || op->op == WK_OP_GEGLU_TANH;
            for (int64_t i = 0; i < column->count && is_gated; i++)
                if (isfinite(column->values[i]))
                    column->values[i] = fmax(column->values[i], op->op == WK_OP_SWIGLU ? -80 : -5);
            upload_again(column);
            check(op, column, row);
        }
    }
}

static void every_normal_16_bit_float(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops) && op->unary; op++) {
        for (wk_dtype dtype = WK_F16; dtype <= WK_BF16 && takes(op, dtype); dtype++) {
            if (op->op != WK_OP_GELU && !is_drawn(2)) continue;

            begin_case("%s of every value", op->name);
            array *x = new_array(dtype, WK_SHAPE(1 << 16));
            for (int64_t i = 0; i < x->count; i++) {
                const double value = load_number(dtype, &(uint16_t){(uint16_t)i}, 0);
                x->values[i] = fabs(value) < FLT_MIN ? 0 : value;
            }
            check(op, upload(x, PACKED), x);
        }
    }
}

static void f32_over_many_magnitudes(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops) && op->unary; op++) {
        if (!takes(op, WK_F32)) continue;

        begin_case("%s of many magnitudes", op->name);
        array *x = new_array(WK_F32, WK_SHAPE(20000));
        for (int64_t i = 0; i < x->count; i++) x->values[i] = ldexp(random_real(), (int)(i % 50) - 25);
        check(op, upload(x, PACKED), x);
    }
}

// Within 3 ulp, and one more for the C library's own. Every seventh value is close to a multiple of pi / 2.
static void f64_over_many_magnitudes(void) {
    static const struct {
        const char *name;
        wk_tensor *(*op)(wk_tensor *);
        double (*reference)(double);
    } functions[] = {{"exp", wk_exp, exp},
                     {"sin", wk_sin, sin},
                     {"cos", wk_cos, cos},
                     {"tanh", wk_tanh, tanh},
                     {"erf", wk_erf, erf}};

    for (int which = 0; which < COUNT(functions); which++) {
        begin_case("%s of many magnitudes", functions[which].name);
        if (!holds(WK_F64)) continue;

        array *x = new_array(WK_F64, WK_SHAPE(20001));
        array *wanted = new_array(WK_F64, x->shape);
        for (int64_t i = 0; i < x->count; i++) {
            x->values[i] = i < COUNT(special_values) ? special_values[i]
                           : i % 7                   ? ldexp(random_real(), (int)(i % 50) - 25)
                                                     : (double)i * M_PI_2;
            wanted->values[i] = functions[which].reference(x->values[i]);
            const double size = fabs(wanted->values[i]);
            if (size > 0 && size < INFINITY) wanted->errors[i] = 4 * (nextafter(size, INFINITY) - size);
        }
        expect_array(functions[which].op(upload(x, PACKED)->tensor), wanted);
    }
}

// The CPU divides numbers under 2^30 as doubles.
static void integer_division_on_both_sides_of_30_bits(void) {
    for (int bits = 30; bits <= 31; bits++) {
        begin_case("%d bits", bits);
        const double limit = ldexp(1, bits);
        const double values[] = {-limit, 1 - limit, -3, 3, 7, limit / 2, limit - 2, limit - 1};
        array *a = new_array(WK_I32, WK_SHAPE(COUNT(values), COUNT(values)));
        array *b = new_array(WK_I32, a->shape);
        for (int i = 0; i < a->count; i++) {
            a->values[i] = values[i / COUNT(values)];
            b->values[i] = values[i % COUNT(values)];
        }
        upload(a, PACKED);
        upload(b, PACKED);
        expect_array(wk_floor_divide(a->tensor, b->tensor), reference_binary(WK_OP_FLOOR_DIVIDE, a, b));
        expect_array(wk_remainder(a->tensor, b->tensor), reference_binary(WK_OP_REMAINDER, a, b));
    }
}

static void integers_wrap_at_their_limits(void) {
    for (wk_dtype dtype = WK_I8; dtype <= WK_I32; dtype++) {
        begin_case("limits");
        const double limit = ldexp(1, 8 * (int)wk_dtype_bytes(dtype, 1) - 1);
        wk_tensor *x = VECTOR(dtype, -limit, limit - 1)->tensor;
        EXPECT_VALUES(wk_neg(x), dtype, WK_SHAPE(2), -limit, 1 - limit);
        EXPECT_VALUES(wk_abs(x), dtype, WK_SHAPE(2), -limit, limit - 1);
        EXPECT_VALUES(wk_add(x, x), dtype, WK_SHAPE(2), 0, -2);
        EXPECT_VALUES(wk_mul(x, x), dtype, WK_SHAPE(2), 0, 1);
    }
}

static void expect_i64(wk_tensor *tensor, const int64_t wanted[3]) {
    int64_t got[3] = {0};
    expect_ok(wk_read(tensor, got, sizeof got));
    assert_memory_equal(got, wanted, sizeof got);
}

static void i64_keeps_all_its_bits(void) {
    const int64_t odd = (INT64_C(1) << 60) + 1;
    wk_tensor *a = wk_from_data(device, WK_I64, WK_SHAPE(3), (int64_t[]){odd, INT64_MAX, INT64_MIN});
    wk_tensor *b = wk_from_data(device, WK_I64, WK_SHAPE(3), (int64_t[]){odd + 1, 2, 1});

    expect_i64(wk_add(a, b), (int64_t[]){2 * odd + 1, INT64_MIN + 1, INT64_MIN + 1});
    expect_i64(wk_sub(a, b), (int64_t[]){-1, INT64_MAX - 2, INT64_MAX});
    expect_i64(wk_mul(a, b), (int64_t[]){3 * odd - 1, -2, INT64_MIN});
    expect_i64(wk_maximum(a, b), (int64_t[]){odd + 1, INT64_MAX, 1});
    expect_i64(wk_minimum(a, b), (int64_t[]){odd, 2, INT64_MIN});
    expect_i64(wk_neg(a), (int64_t[]){-odd, -INT64_MAX, INT64_MIN});
    expect_i64(wk_abs(a), (int64_t[]){odd, INT64_MAX, INT64_MIN});
    expect_i64(wk_relu(a), (int64_t[]){odd, INT64_MAX, 0});
    expect_i64(wk_floor_divide(a, wk_integer(-1)), (int64_t[]){-odd, -INT64_MAX, INT64_MIN});
    expect_i64(wk_remainder(a, wk_integer(-1)), (int64_t[]){0, 0, 0});
    expect_i64(wk_remainder(a, wk_integer(-2)), (int64_t[]){-1, -1, 0});
    expect_i64(wk_pow(b, wk_integer(1)), (int64_t[]){odd + 1, 2, 1});
}

static void affine(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F32; dtype++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            begin_case("affine");
            const array *x = operand(dtype, WK_SHAPE(3, 5, 37), kind);
            expect_array(wk_affine(x->tensor, 0.3, -1.7), reference_affine(x, 0.3, -1.7));
        }
    }

    begin_case("affine with a scale that f16 cannot hold");
    const array *x = VECTOR(WK_F16, 0.001, -0.25, 1, NAN, INFINITY);
    expect_array(wk_affine(x->tensor, 1e5, 0.5), reference_affine(x, 1e5, 0.5));
}

static void activations_with_settings(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F64; dtype++) {
        begin_case("activations");
        if (!holds(dtype)) continue;

        const array *x = operand(dtype, WK_SHAPE(3, 37), PADDED);
        array *wanted[] = {new_array(dtype, x->shape), new_array(dtype, x->shape), new_array(dtype, x->shape)};
        for (int64_t i = 0; i < x->count; i++) {
            const double a = x->values[i];
            const double values[] = {a > 0 ? a : a * 0.3, a > 0 ? a : expm1(a) * 0.3,
                                     a > 2 ? a : log1p(exp(2 * a)) / 2};
            for (int op = 0; op < 3; op++) set_result(wanted[op], i, values[op], function_error(values[op]));
        }
        expect_array(wk_leaky_relu(x->tensor, 0.3), wanted[0]);
        expect_array(wk_elu(x->tensor, 0.3), wanted[1]);
        expect_array(wk_softplus(x->tensor, 2, 4), wanted[2]);
    }
}

static void choices_among_three_operands(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        begin_case("clamp, where and masked_fill");
        if (!holds(dtype)) continue;

        const array *x = operand(dtype, WK_SHAPE(3, 37), (layout)random_below(LAYOUT_COUNT));
        const array *low = operand(dtype, x->shape, PACKED);
        const array *high = operand(dtype, WK_SHAPE(37), STEPPED);
        const array *mask = operand(WK_BOOL, x->shape, (layout)random_below(LAYOUT_COUNT));
        const array *raised = reference_binary(WK_OP_MAXIMUM, x, low);
        expect_array(wk_clamp(x->tensor, low->tensor, NULL), raised);
        expect_array(wk_clamp(x->tensor, NULL, high->tensor), reference_binary(WK_OP_MINIMUM, x, high));
        expect_array(wk_clamp(x->tensor, low->tensor, high->tensor), reference_binary(WK_OP_MINIMUM, raised, high));

        array *wanted = new_array(dtype, x->shape);
        for (int64_t i = 0; i < x->count; i++) wanted->values[i] = (mask->values[i] ? low : x)->values[i];
        expect_array(wk_where(mask->tensor, low->tensor, x->tensor), wanted);
        for (int64_t i = 0; i < x->count; i++)
            wanted->values[i] = mask->values[i] ? round_to(dtype, 2.5) : x->values[i];
        expect_array(wk_masked_fill(x->tensor, mask->tensor, wk_number(2.5)), wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_dtype_and_length),
        TEST(other_dtypes_are_refused),
        TEST(every_layout),
        TEST(every_pair_of_layouts),
        TEST(broadcasting),
        TEST(arithmetic_on_broadcast_rows),
        TEST(mixed_dtypes),
        TEST(special_values_and_their_pairs),
        TEST(every_normal_16_bit_float),
        TEST(f32_over_many_magnitudes),
        TEST(f64_over_many_magnitudes),
        TEST(integer_division_on_both_sides_of_30_bits),
        TEST(integers_wrap_at_their_limits),
        TEST(i64_keeps_all_its_bits),
        TEST(affine),
        TEST(activations_with_settings),
        TEST(choices_among_three_operands),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
