// How elementwise ops take their operands: numbers, layouts, destinations that overlap, captures and mistakes.
#include <math.h>

#include <wick/shapes.h>

#include "support/expect.h"
#include "support/reference.h"

#define TYPED(dtype, ...) VECTOR(dtype, __VA_ARGS__)->tensor

static void numbers_change_only_the_kind(void) {
    begin_case("kinds");
    EXPECT_VALUES(wk_add(TYPED(WK_U8, 1, 255), wk_integer(300)), WK_U8, WK_SHAPE(2), 45, 43);
    EXPECT_VALUES(wk_sub(wk_number(0.5), TYPED(WK_I64, 1, 2)), WK_F32, WK_SHAPE(2), -0.5, -1.5);
    EXPECT_VALUES(wk_add(TYPED(WK_BOOL, 0, 1), wk_integer(2)), WK_I64, WK_SHAPE(2), 2, 3);
    EXPECT_VALUES(wk_add(TYPED(WK_BOOL, 0, 1), wk_boolean(true)), WK_BOOL, WK_SHAPE(2), 1, 1);
    EXPECT_VALUES(wk_mul(wk_select(TYPED(WK_F16, 3), 0, 0), wk_number(2)), WK_F16, WK_SHAPE(), 6);
    EXPECT_VALUES(wk_add(wk_number(1.5), wk_integer(2)), WK_F32, WK_SHAPE(), 3.5);
    EXPECT_VALUES(wk_where(TYPED(WK_BOOL, 0, 1), wk_integer(3), wk_number(0.5)), WK_F32, WK_SHAPE(2), 0.5, 3);
    EXPECT_VALUES(wk_mul(wk_full(cpu, WK_F64, WK_SHAPE(), 0.5), TYPED(WK_BF16, 3)), WK_BF16, WK_SHAPE(1), 1.5);
}

static void numbers_are_rounded_as_in_pytorch(void) {
    begin_case("rounding");
    EXPECT_VALUES(wk_mul(TYPED(WK_F16, 0.25), wk_number(0x1p17)), WK_F16, WK_SHAPE(1), 0x1p15);
    EXPECT_VALUES(wk_eq(TYPED(WK_F16, 0.1, 0.2), wk_number(0.1)), WK_BOOL, WK_SHAPE(2), 1, 0);
    if (holds(WK_F64)) EXPECT_VALUES(wk_add(TYPED(WK_F64, 1), wk_number(0.1)), WK_F64, WK_SHAPE(1), 1.1);
}

static void common_powers_are_exact(void) {
    static const double exponents[] = {0, 1, 2, 3, 0.5, -0.5, -1, -2};
    for (int i = 0; i < COUNT(exponents); i++) {
        begin_case("to the power %g", exponents[i]);
        const double e = exponents[i];
        EXPECT_VALUES(wk_pow(TYPED(WK_F32, 4, 0.25, 0), wk_number(e)), WK_F32, WK_SHAPE(3), pow(4, e), pow(0.25, e),
                      pow(0, e));
    }
    EXPECT_VALUES(wk_pow(TYPED(WK_I32, 1, -1, -1, 5), TYPED(WK_I32, -3, -3, -2, -1)), WK_I32, WK_SHAPE(4), 1, -1, 1, 0);
}

static void a_result_follows_its_operands_layout(void) {
    begin_case("layout");
    wk_tensor *turned = random_array(WK_F32, WK_SHAPE(5, 8), TRANSPOSED)->tensor;
    assert_true(wk_is_contiguous(wk_transpose(wk_add(turned, wk_select(turned, 0, 0)), 0, 1)));
    assert_true(wk_is_contiguous(wk_add(turned, wk_contiguous(turned))));
}

static void in_place_forms_write_any_layout(void) {
    for (wk_dtype dtype = WK_I8; dtype <= WK_F32; dtype++) {
        for (layout kind = PACKED; kind < WRITABLE_LAYOUT_COUNT; kind++) {
            begin_case("in place");
            array *x = random_array(dtype, WK_SHAPE(2, 3, 37), kind);
            const array *y = random_array(dtype, WK_SHAPE(3, 37), (layout)random_below(LAYOUT_COUNT));
            assert_ptr_equal(wk_neg_(wk_sub_(x->tensor, y->tensor)), x->tensor);
            x->values = reference_unary(WK_OP_NEG, reference_binary(WK_OP_SUB, x, y))->values;
            expect_storage(x);

            wk_copy_(x->tensor, wk_integer(7));
            for (int64_t i = 0; i < x->count; i++) x->values[i] = 7;
            expect_storage(x);
        }
    }
    EXPECT_VALUES(wk_add_(TYPED(WK_F16, 2048), TYPED(WK_F32, 1 + 0x1p-11)), WK_F16, WK_SHAPE(1), 2050);
}

static void overlapping_operands_are_read_first(void) {
    enum { SIDE = 150 };
    for (int how = 0; how < 4; how++) {
        begin_case("overlap %d", how);
        const array *x = random_array(WK_I32, WK_SHAPE(SIDE, SIDE), PACKED);
        const array *sources[] = {x, reference_transpose(x, 0, 1), reference_narrow(x, 0, 0, 1),
                                  reference_narrow(x, 0, 0, SIDE - 1)};
        wk_tensor *views[] = {x->tensor, wk_transpose(x->tensor, 0, 1), wk_narrow(x->tensor, 0, 0, 1),
                              wk_narrow(x->tensor, 0, 0, SIDE - 1)};

        const int start = how == 3;
        expect_array(wk_add_(wk_narrow(x->tensor, 0, start, SIDE - start), views[how]),
                     reference_binary(WK_OP_ADD, reference_narrow(x, 0, start, SIDE - start), sources[how]));
    }
}

// The linear reads the tensor that the sum then overwrites, so the two must not fuse.
static void numbers_and_writes_are_captured(void) {
    begin_case("capture");
    wk_tensor *x = wk_unsqueeze(TYPED(WK_F32, 1, 2), 0);
    wk_tensor *swap = wk_reshape(TYPED(WK_F32, 0, 1, 2, 0), WK_SHAPE(2, 2));

    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    wk_add_(x, wk_linear(x, swap, NULL));
    wk_tensor *shifted = wk_add(wk_linear(x, swap, NULL), wk_integer(1));
    wk_tensor *y = wk_scope_keep(scope, wk_neg(wk_mul_(shifted, wk_number(0.5))));
    wk_graph *graph = wk_capture_end();
    assert_int_equal(wk_graph_steps(graph), 4);

    for (int run = 0; run < 3; run++) expect_ok(wk_graph_run(graph));
    wk_graph_free(graph);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(1, 2), 17, 24);
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(1, 2), -12.5, -17.5);
}

static wk_status outcome(wk_tensor *result) {
    return wk_check(result) != WK_OK ? wk_last_status() : wk_synchronize(device);
}

static void integer_division_by_zero_is_an_error(void) {
    begin_case("zero divisors");
    wk_tensor *x = TYPED(WK_I16, 7, 8);
    expect_error(wk_remainder(x, wk_integer(0)), WK_INVALID, "wk_remainder: integer division by zero");
    expect_status(outcome(wk_floor_divide_(x, TYPED(WK_I16, 1, 0))), WK_INVALID,
                  "wk_floor_divide_: integer division by zero");
    EXPECT_VALUES(x, WK_I16, WK_SHAPE(2), 7, 8);
}

static void mistakes_are_named(void) {
    wk_tensor *x = TYPED(WK_U8, 1, 2, 3);
    wk_tensor *mask = TYPED(WK_BOOL, 1, 0, 1);
    expect_error(wk_div_(x, x), WK_INVALID, "wk_div_: cannot write a result of dtype f32 into u8");
    expect_error(wk_add_(x, wk_unsqueeze(x, 1)), WK_INVALID, "wk_add_: cannot write a result of shape [3, 3] into [3]");
    expect_error(wk_neg_(wk_expand(x, WK_SHAPE(2, 3))), WK_INVALID, "is broadcast along axis 0");
    expect_error(wk_neg_(wk_unfold(x, 0, 2, 1)), WK_INVALID, "wk_neg_: cannot write to a view that overlaps itself");
    expect_error(wk_neg_(NULL), WK_INVALID, "wk_neg_: a tensor argument is NULL");
    expect_error(wk_clamp(x, NULL, NULL), WK_INVALID, "wk_clamp: both bounds are NULL");
    expect_error(wk_clamp(x, wk_integer(-1), NULL), WK_INVALID, "wk_clamp: -1 is out of range for u8");
    expect_error(wk_copy_(x, wk_integer(256)), WK_INVALID, "wk_copy_: 256 is out of range for u8");
    expect_error(wk_where(x, x, x), WK_INVALID, "wk_where: the condition must be bool, not u8");
    expect_error(wk_masked_fill(x, mask, x), WK_INVALID, "the value must be a number or have rank 0, not [3]");
    expect_error(wk_pow(x, wk_integer(-1)), WK_INVALID, "wk_pow: integers cannot be raised to the negative power -1");
    expect_error(wk_bitwise_and(x, wk_number(1)), WK_UNSUPPORTED, "wk_bitwise_and: not available for f32");
    if (device != cpu) expect_error(wk_add_(wk_to(wk_select(x, 0, 0), cpu), x), WK_INVALID, "different devices");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(numbers_change_only_the_kind),
        TEST(numbers_are_rounded_as_in_pytorch),
        TEST(common_powers_are_exact),
        TEST(a_result_follows_its_operands_layout),
        TEST(in_place_forms_write_any_layout),
        TEST(overlapping_operands_are_read_first),
        TEST(numbers_and_writes_are_captured),
        TEST(integer_division_by_zero_is_an_error),
        TEST(mistakes_are_named),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
