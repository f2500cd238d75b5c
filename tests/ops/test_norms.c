// wk_softmax, wk_rms_norm, wk_layer_norm and wk_add_layer_norm.
#include <math.h>

#include <wick/autograd.h>

#include "support/expect.h"
#include "support/reference.h"

static const double EPSILON = 1e-5;

static void check_softmax(const array *x, int axis) {
    begin_step("softmax on axis %d", axis);
    expect_array(wk_softmax(x->tensor, axis), reference_softmax(x, axis));
}

static void check_norms(const array *x, const array *weight, const array *bias, double epsilon) {
    begin_step("rms_norm");
    expect_array(wk_rms_norm(x->tensor, tensor_of(weight), epsilon), reference_rms_norm(x, weight, epsilon));

    begin_step("layer_norm");
    expect_array(wk_layer_norm(x->tensor, tensor_of(weight), tensor_of(bias), epsilon),
                 reference_layer_norm(x, weight, bias, epsilon));
}

// The bits of `affine` ask for a weight and for a bias.
static void check_all(wk_dtype dtype, wk_shape shape, layout kind, layout weight_layout, int affine) {
    begin_case("rows");
    array *x = new_array(dtype, shape);
    randomize(x, 5);
    upload(x, kind);

    const wk_shape width = WK_SHAPE(shape.sizes[shape.rank - 1]);
    const array *weight = affine & 1 ? random_array(dtype, width, weight_layout) : NULL;
    const array *bias = affine & 2 ? random_array(dtype, width, weight_layout) : NULL;
    check_softmax(x, -1);
    check_norms(x, weight, bias, EPSILON);
}

static void every_width(void) {
    static const int64_t widths[] = {1,   2,   7,    8,    16,   31,   32,   33,   64,    100,   255,   256,
                                     257, 576, 1023, 1024, 1025, 4096, 4104, 8193, 16384, 50257, 128256};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) {
            check_all(dtype, WK_SHAPE(widths[i] > 10000 ? 2 : 5, widths[i]), PACKED, PACKED, 3);
            if (widths[i] < 10000) check_all(dtype, WK_SHAPE(widths[i]), PACKED, PACKED, i % 3);
        }
    }
}

static void many_rows_and_none(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        check_all(dtype, WK_SHAPE(66000, 2), PACKED, PACKED, 3);
        check_all(dtype, WK_SHAPE(3, 131, 128), PACKED, PACKED, 1);
        check_all(dtype, WK_SHAPE(3, 7, 1501), PACKED, PACKED, 3);
        check_all(dtype, WK_SHAPE(0, 8), PACKED, PACKED, 3);
        check_all(dtype, WK_SHAPE(8, 0), PACKED, PACKED, 3);
    }
}

static void every_layout(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            check_all(dtype, WK_SHAPE(2, 3, 64), kind, PACKED, 3);
            check_all(dtype, WK_SHAPE(2, 3, 64), PACKED, kind, 3);
            check_all(dtype, WK_SHAPE(5, 37), kind, kind, 3);
        }
    }
}

static void softmax_on_every_axis(void) {
    for (int axis = -4; axis < 4; axis++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            begin_case("rows");
            check_softmax(random_array(WK_F16 + kind % 3, WK_SHAPE(3, 1, 19, 6), kind), axis);
        }
    }
}

// Each row has its own trouble, which must not reach the others.
static void softmax_of_special_values(void) {
    static const int64_t widths[] = {3, 40, 1500, 4099, 20000};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) {
            begin_case("special values");
            const int64_t width = widths[i];
            array *x = new_array(dtype, WK_SHAPE(8, width));
            randomize(x, 3);

            for (int64_t j = 0; j < width; j++) {
                x->values[j] = -INFINITY;
                if (j < width - 2) x->values[width + j] = -INFINITY;
                x->values[2 * width + j] += 1000;
                x->values[3 * width + j] -= 60000;
                x->values[4 * width + j] *= 50;
            }
            x->values[5 * width + width / 2] = NAN;
            x->values[6 * width + width - 1] = INFINITY;
            check_softmax(upload(x, PACKED), -1);
        }
    }
}

// In f16 a running sum of ones sticks at 2048, and 65520 of them overflow.
static void sums_are_kept_in_f32(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
        begin_case("ones");
        const array *one = VECTOR(dtype, 1);
        check_softmax(upload(reference_expand(one, WK_SHAPE(2, 4096)), PACKED), 1);
        check_softmax(upload(reference_expand(one, WK_SHAPE(4096, 2)), PACKED), 0);
        check_norms(upload(reference_expand(one, WK_SHAPE(65536)), PACKED), NULL, NULL, EPSILON);
    }
}

static void norms_of_special_values(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t width = 5; width < 5000; width *= 12) {
            begin_case("special values");
            array *x = new_array(dtype, WK_SHAPE(7, width));
            randomize(x, 1);

            for (int64_t j = 0; j < width; j++) {
                x->values[j] = 0;
                x->values[width + j] *= 1e-3;    // epsilon outweighs the variance
                x->values[2 * width + j] *= 6e4; // the squares overflow f16
                x->values[3 * width + j] += 300; // mean(x^2) - mean(x)^2 would cancel
            }
            x->values[4 * width + width / 2] = NAN;
            x->values[5 * width + width - 1] = INFINITY;
            upload(x, PACKED);
            check_norms(x, random_array(dtype, WK_SHAPE(width), PACKED), NULL, EPSILON);
            check_norms(x, NULL, NULL, 0.25);
        }
    }
}

// Around 30, a half type would round off much of the residual.
static void check_norm_of_sum(wk_dtype dtype, wk_shape shape, layout x_layout, layout residual_layout) {
    begin_case("a sum");
    array *x = new_array(dtype, shape);
    randomize(x, 1);
    for (int64_t i = 0; i < x->count; i++) x->values[i] += 30;
    upload(x, x_layout);
    const array *residual = random_array(dtype, shape, residual_layout);
    const array *weight = random_array(dtype, WK_SHAPE(shape.sizes[shape.rank - 1]), PACKED);

    array *sum = new_array(dtype, shape);
    for (int64_t i = 0; i < x->count; i++) sum->values[i] = (float)(x->values[i] + residual->values[i]);
    expect_array(wk_add_layer_norm(x->tensor, residual->tensor, weight->tensor, weight->tensor, EPSILON),
                 reference_layer_norm(sum, weight, weight, EPSILON));
}

static void norms_of_sums(void) {
    static const int64_t widths[] = {0, 1, 37, 768, 4095, 16383, 16384, 40000};
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) check_norm_of_sum(dtype, WK_SHAPE(3, widths[i]), PACKED, PACKED);
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            check_norm_of_sum(dtype, WK_SHAPE(2, 3, 64), kind, PACKED);
            check_norm_of_sum(dtype, WK_SHAPE(2, 3, 64), PACKED, kind);
        }
    }

    begin_case("mistakes");
    wk_tensor *x = random_array(WK_F32, WK_SHAPE(2, 4), PACKED)->tensor;
    expect_error(wk_add_layer_norm(x, wk_select(x, 0, 0), NULL, NULL, 0), WK_INVALID, "[4] does not fit input [2, 4]");
    expect_error(wk_add_layer_norm(x, wk_cast(x, WK_F16), NULL, NULL, 0), WK_INVALID, "f32 and f16");
}

// The normalized row is (-1, 1) / sqrt(2). Its first element has the slopes (1, -1) / (4 sqrt(2)).
static void both_terms_of_a_sum_get_its_gradient(void) {
    begin_case("gradients");
    wk_tensor *terms[] = {VECTOR(WK_F32, 1, 0)->tensor, VECTOR(WK_F32, -2, 1)->tensor};
    for (int i = 0; i < 2; i++) wk_requires_grad_(terms[i], true);
    assert_int_equal(wk_backward(wk_select(wk_add_layer_norm(terms[0], terms[1], NULL, NULL, 1), 0, 0), NULL), WK_OK);

    for (int i = 0; i < 2; i++) {
        float slopes[2];
        assert_int_equal(wk_read(wk_grad(terms[i]), slopes, sizeof slopes), WK_OK);
        assert_float_equal(slopes[0], 1 / sqrt(32), 1e-6);
        assert_float_equal(slopes[1], -1 / sqrt(32), 1e-6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_width),
        TEST(many_rows_and_none),
        TEST(every_layout),
        TEST(softmax_on_every_axis),
        TEST(softmax_of_special_values),
        TEST(sums_are_kept_in_f32),
        TEST(norms_of_special_values),
        TEST(norms_of_sums),
        TEST(both_terms_of_a_sum_get_its_gradient),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
