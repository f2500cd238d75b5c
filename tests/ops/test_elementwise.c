// Every unary and binary op of the op table, and wk_affine.
#include <float.h>
#include <math.h>

#include "support/expect.h"
#include "support/reference.h"

typedef struct elementwise_op {
    const char *name;
    wk_op op;
    unsigned dtypes;
    wk_tensor *(*unary)(wk_tensor *);
    wk_tensor *(*binary)(wk_tensor *, wk_tensor *);
} elementwise_op;

#define UNARY(id, name, dtypes, result, ...) {#name, WK_OP_##id, dtypes, wk_##name, NULL},
#define BINARY(id, name, dtypes, result, ...) {#name, WK_OP_##id, dtypes, NULL, wk_##name},
static const elementwise_op ops[] = {WK_UNARY_OPS(UNARY) WK_BINARY_OPS(BINARY)};

// The last is enough to be split between threads.
static const int64_t lengths[] = {1, 3, 8, 15, 16, 17, 63, 64, 65, 1024, 1027, 70001};

static const double special_values[] = {
    NAN, INFINITY, -INFINITY, 0,  -0.0, 1,    -1,   0.5, 1e-4, -1e-4, 1e-20,  1.0001, 0.9999, 20.6, -20.6, 50,
    -50, 87,       88.5,      89, -87,  -100, -200, 257, 1e4,  65504, -65504, 1e10,   -1e10,  1e30, -1e30,
};

static bool takes(const elementwise_op *op, wk_dtype dtype) {
    return op->dtypes >> dtype & 1;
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

static void check_random(const elementwise_op *op, wk_dtype dtype, wk_shape shape, layout first, layout second) {
    begin_case("%s", op->name);
    const array *a = operand(dtype, shape, first);
    check(op, a, op->unary ? a : operand(dtype, shape, second));
}

static void every_dtype_and_length(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops); op++)
        for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++)
            for (int i = 0; i < COUNT(lengths) - !is_float(dtype) && takes(op, dtype); i++)
                check_random(op, dtype, WK_SHAPE(lengths[i]), PACKED, PACKED);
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
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
            for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++)
                check_random(op, dtype, WK_SHAPE(3, 5, 37), kind, (kind + dtype) % LAYOUT_COUNT);
            check_random(op, dtype, WK_SHAPE(), OFFSET, PACKED);
            check_random(op, dtype, WK_SHAPE(2, 1, 1, 0), PACKED, PADDED);
            check_random(op, dtype, WK_SHAPE(2, 3, 1, 2, 3, 2, 2, 3), HEADS_LAST, STEPPED);
        }
    }
}

static void every_pair_of_layouts(void) {
    const elementwise_op *sub = &ops[WK_OP_SUB];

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
        for (int i = 0; i < 2 * COUNT(pairs) && op->binary; i++) {
            begin_case("%s", op->name);
            const array *a = operand(WK_F32, pairs[i / 2][i % 2], PACKED);
            check(op, a, operand(WK_F32, pairs[i / 2][1 - i % 2], PACKED));
        }
    }
}

static void mixed_dtypes(void) {
    static const wk_dtype promotions[][3] = {
        {WK_F16, WK_BF16, WK_F32}, {WK_BF16, WK_F32, WK_F32}, {WK_I16, WK_F16, WK_F16},   {WK_U8, WK_I8, WK_I16},
        {WK_BOOL, WK_U8, WK_U8},   {WK_I32, WK_I64, WK_I64},  {WK_I64, WK_BF16, WK_BF16},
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
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
            begin_case("%s of special values", op->name);
            array *column = array_of(dtype, WK_SHAPE(COUNT(special_values), 1), special_values);
            const array *row = array_of(dtype, WK_SHAPE(COUNT(special_values)), special_values);

            // Where silu is too small for f32, its product with infinity is NaN there but not in float64.
            for (int64_t i = 0; i < column->count && op->op == WK_OP_SWIGLU; i++)
                if (isfinite(column->values[i])) column->values[i] = fmax(column->values[i], -80);
            upload_again(column);
            check(op, column, row);
        }
    }
}

static void every_normal_16_bit_float(void) {
    for (const elementwise_op *op = ops; op < ops + COUNT(ops) && op->unary; op++) {
        for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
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
        begin_case("%s of many magnitudes", op->name);
        array *x = new_array(WK_F32, WK_SHAPE(40000));
        for (int64_t i = 0; i < x->count; i++) x->values[i] = ldexp(random_real(), (int)(i % 50) - 25);
        check(op, upload(x, PACKED), x);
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
}

static void affine(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F32; dtype++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT && dtype != WK_U32; kind++) {
            begin_case("affine");
            const array *x = operand(dtype, WK_SHAPE(3, 5, 37), kind);
            expect_array(wk_affine(x->tensor, 0.3, -1.7), reference_affine(x, 0.3, -1.7));
        }
    }

    begin_case("affine with a scale that f16 cannot hold");
    const array *x = VECTOR(WK_F16, 0.001, -0.25, 1, NAN, INFINITY);
    expect_array(wk_affine(x->tensor, 1e5, 0.5), reference_affine(x, 1e5, 0.5));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_dtype_and_length),
        TEST(other_dtypes_are_refused),
        TEST(every_layout),
        TEST(every_pair_of_layouts),
        TEST(broadcasting),
        TEST(mixed_dtypes),
        TEST(special_values_and_their_pairs),
        TEST(every_normal_16_bit_float),
        TEST(f32_over_many_magnitudes),
        TEST(integers_wrap_at_their_limits),
        TEST(i64_keeps_all_its_bits),
        TEST(affine),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
