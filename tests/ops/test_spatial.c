// Convolution, pooling, resizing, and the products of f64 and integers.
#include <math.h>

#include <wick/autograd.h>

#include "support/expect.h"
#include "support/tolerance.h"

typedef struct conv_case {
    int64_t channels;
    int64_t outputs;
    int64_t groups;
    int64_t image[2];
    int64_t kernel[2];
    int64_t stride[2];
    int64_t padding[2];
    int64_t dilation[2];
} conv_case;

// Each CPU path: pointwise, whole-image, direct, tiles of rows and of one long row, several slabs, and each stride.
static const conv_case conv_cases[] = {
    {7, 9, 1, {5, 7}, {1, 1}, {1, 1}, {0, 0}, {1, 1}},    {3, 7, 1, {3, 4}, {3, 4}, {1, 1}, {0, 0}, {1, 1}},
    {4, 8, 4, {9, 37}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},   {3, 13, 1, {19, 17}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
    {2, 7, 1, {2, 530}, {2, 3}, {1, 2}, {1, 2}, {1, 3}},  {6, 18, 2, {11, 13}, {3, 2}, {3, 4}, {2, 1}, {2, 2}},
    {31, 6, 1, {15, 16}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, {2, 2, 2, {1, 1100}, {1, 5}, {1, 1}, {0, 2}, {1, 1}},
};

static int64_t conv_size(const conv_case *c, int axis, bool transposed) {
    const int64_t reach = (c->kernel[axis] - 1) * c->dilation[axis] + 1;
    if (transposed) return (c->image[axis] - 1) * c->stride[axis] + reach - 2 * c->padding[axis];
    return (c->image[axis] + 2 * c->padding[axis] - reach) / c->stride[axis] + 1;
}

// Each weight joins a pixel of the side with fewer pixels to one of the side with more, whichever way the data flows.
static array *reference_conv(const conv_case *c, bool transposed, const array *x, const array *weight,
                             const array *bias) {
    const int64_t sizes[] = {conv_size(c, 0, transposed), conv_size(c, 1, transposed)};
    const int64_t *few = transposed ? c->image : sizes;
    const int64_t *many = transposed ? sizes : c->image;
    const int64_t *shape = weight->shape.sizes;
    array *out = new_array(x->dtype, WK_SHAPE(1, c->outputs, sizes[0], sizes[1]));
    double *magnitudes = scratch(out->count, sizeof(double));

    for (int64_t w = 0; w < weight->count; w++) {
        const int64_t first = w / (shape[1] * shape[2] * shape[3]);
        const int64_t second = first / (shape[0] / c->groups) * shape[1] + w / (shape[2] * shape[3]) % shape[1];
        for (int64_t i = 0; i < few[0] * few[1]; i++) {
            const int64_t row = i / few[1] * c->stride[0] - c->padding[0] + w / shape[3] % shape[2] * c->dilation[0];
            const int64_t column = i % few[1] * c->stride[1] - c->padding[1] + w % shape[3] * c->dilation[1];
            if (row < 0 || row >= many[0] || column < 0 || column >= many[1]) continue;

            const int64_t ends[] = {first * few[0] * few[1] + i, (second * many[0] + row) * many[1] + column};
            const double term = weight->values[w] * x->values[ends[!transposed]];
            out->values[ends[transposed]] += term;
            magnitudes[ends[transposed]] += fabs(term);
        }
    }

    const double precision = x->dtype == WK_F64 ? 0x1p-28 : 1;
    for (int64_t i = 0; i < out->count; i++) {
        const double shift = bias->values[i / (sizes[0] * sizes[1])];
        const double error = sum_error(weight->count / c->outputs, magnitudes[i] + fabs(shift));
        set_result(out, i, out->values[i] + shift, error * precision);
    }
    return out;
}

static wk_tensor *convolve(const conv_case *c, bool transposed, const array *x, const array *weight,
                           const array *bias) {
    const wk_conv_options *options =
        WK_OPTIONS(wk_conv_options, .stride = wk_make_shape(c->stride, 2), .padding = wk_make_shape(c->padding, 2),
                   .dilation = wk_make_shape(c->dilation, 2), .groups = c->groups);
    return (transposed ? wk_conv_transpose2d : wk_conv2d)(x->tensor, weight->tensor, bias->tensor, options);
}

static void convolutions_on_every_path(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F64; dtype++) {
        for (int i = 0; i < 2 * COUNT(conv_cases) && holds(dtype); i++) {
            const conv_case *c = &conv_cases[i / 2];
            const bool transposed = i % 2;
            const int64_t first = transposed ? c->channels : c->outputs;
            const int64_t second = (transposed ? c->outputs : c->channels) / c->groups;

            begin_case("%s %d", transposed ? "conv_transpose2d" : "conv2d", i / 2);
            const array *x =
                random_array(dtype, WK_SHAPE(1, c->channels, c->image[0], c->image[1]), random_below(LAYOUT_COUNT));
            const array *weight =
                random_array(dtype, WK_SHAPE(first, second, c->kernel[0], c->kernel[1]), random_below(LAYOUT_COUNT));
            const array *bias = random_array(dtype, WK_SHAPE(c->outputs), OFFSET);
            expect_array(convolve(c, transposed, x, weight, bias), reference_conv(c, transposed, x, weight, bias));
        }
    }
}

// The CPU cuts the outputs of a small image into a block for each thread. In bf16, a sum's last bits show only where it
// cancels, so the second half of the channels undoes the first.
static void convolutions_do_not_depend_on_the_threads(void) {
    for (wk_dtype dtype = WK_BF16; dtype <= WK_F32 && device == cpu; dtype++) {
        begin_case("128 outputs, %s", wk_dtype_name(dtype));
        wk_tensor *image = random_array(dtype, WK_SHAPE(1, 32, 6, 6), PACKED)->tensor;
        wk_tensor *kernels = random_array(dtype, WK_SHAPE(128, 32, 3, 3), PACKED)->tensor;
        wk_tensor *x = wk_cat((wk_tensor *[]){image, wk_neg(image)}, 2, 1);
        wk_tensor *weight = wk_cat((wk_tensor *[]){kernels, kernels}, 2, 1);

        expect_ok(wk_set_num_threads(1));
        const array *alone = download(wk_conv2d(x, weight, NULL, NULL));
        assert_non_null(alone);
        for (int threads = 2; threads <= 3; threads++) {
            expect_ok(wk_set_num_threads(threads));
            expect_array(wk_conv2d(x, weight, NULL, NULL), alone);
        }
    }
    expect_ok(wk_set_num_threads(0));
}

// Windows of 3 by 3, two apart, with a padding of 1.
static array *reference_pool(const array *x, bool maximum) {
    const int64_t height = x->shape.sizes[1];
    const int64_t width = x->shape.sizes[2];
    array *out = new_array(x->dtype, WK_SHAPE(x->shape.sizes[0], (height + 1) / 2, (width + 1) / 2));
    const int64_t *sizes = out->shape.sizes;

    for (int64_t i = 0; i < out->count; i++) {
        double result = maximum ? -INFINITY : 0;
        for (int tap = 0; tap < 9; tap++) {
            const int64_t row = i / sizes[2] % sizes[1] * 2 - 1 + tap / 3;
            const int64_t column = i % sizes[2] * 2 - 1 + tap % 3;
            if (row < 0 || row >= height || column < 0 || column >= width) continue;

            const double value = x->values[(i / sizes[2] / sizes[1] * height + row) * width + column];
            result = !maximum ? result + value / 9 : value > result || isnan(value) ? value : result;
        }
        set_result(out, i, result, maximum ? 0 : sum_error(9, x->dtype == WK_F64 ? 0x1p-28 : 1));
    }
    return out;
}

static void pooling_in_lanes_and_one_by_one(void) {
    const wk_shape shapes[] = {WK_SHAPE(3, 13, 9), WK_SHAPE(1, 3, 530), WK_SHAPE(2, 5, 530)};
    const wk_pool_options *options = WK_OPTIONS(wk_pool_options, .stride = WK_SHAPE(2), .padding = WK_SHAPE(1));

    for (wk_dtype dtype = WK_F16; dtype <= WK_F64; dtype++) {
        for (int i = 0; i < COUNT(shapes) && holds(dtype); i++) {
            begin_case("pooling");
            array *x = random_array(dtype, shapes[i], i == 0 ? PADDED : PACKED);
            x->values[10] = NAN;
            upload_again(x);
            expect_array(wk_max_pool2d(x->tensor, WK_SHAPE(3), options), reference_pool(x, true));
            expect_array(wk_avg_pool2d(x->tensor, WK_SHAPE(3), options), reference_pool(x, false));
        }
    }
}

// A row of windows is {width, kernel, stride, padding, dilation}. Small whole numbers give ties, and exact sums.
static void check_maxima_along(wk_dtype dtype, const int64_t row[5]) {
    const int64_t count = (row[0] + 2 * row[3] - (row[1] - 1) * row[4] - 1) / row[2] + 1;
    array *x = new_array(dtype, WK_SHAPE(9, row[0]));
    array *slopes = new_array(dtype, x->shape);
    array *maxima = new_array(dtype, WK_SHAPE(9, count));
    array *g = new_array(dtype, maxima->shape);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = i % 41 < 6 ? -INFINITY : (double)random_below(9) - 8;
    x->values[row[0] - 1] = x->values[row[0] - 2] = NAN;

    for (int64_t i = 0; i < maxima->count; i++) {
        int64_t best = -1;
        for (int64_t tap = 0; tap < row[1]; tap++) {
            const int64_t column = i % count * row[2] - row[3] + tap * row[4];
            const int64_t at = i / count * row[0] + column;
            if (column >= 0 && column < row[0] && (best < 0 || x->values[at] > x->values[best] || isnan(x->values[at])))
                best = at;
        }
        maxima->values[i] = x->values[best];
        g->values[i] = (double)random_below(5);
        slopes->values[best] += g->values[i];
    }

    upload(x, PACKED);
    upload(g, PACKED);
    wk_tensor *out = wk_max_pool1d(wk_requires_grad_(x->tensor, true), WK_SHAPE(row[1]),
                                   WK_OPTIONS(wk_pool_options, .stride = WK_SHAPE(row[2]), .padding = WK_SHAPE(row[3]),
                                              .dilation = WK_SHAPE(row[4])));
    expect_array(wk_detach(out), maxima);
    expect_ok(wk_backward(out, WK_OPTIONS(wk_backward_options, .gradient = g->tensor)));
    expect_array(wk_grad(x->tensor), slopes);
}

static void maxima_of_long_rows_and_their_gradients(void) {
    static const int64_t rows[][5] = {{530, 5, 1, 2, 3}, {1061, 3, 2, 1, 1},   {67, 2, 2, 0, 1},  {100, 3, 3, 1, 2},
                                      {131, 4, 4, 2, 1}, {300, 64, 16, 32, 1}, {310, 9, 17, 4, 1}};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(rows); i++) {
            begin_case("max_pool1d %d, %s", i, wk_dtype_name(dtype));
            check_maxima_along(dtype, rows[i]);
        }
    }
}

static wk_tensor *resize(const array *x, int64_t width, wk_interpolate_mode mode, bool antialias) {
    wk_tensor *rows = wk_expand(x->tensor, WK_SHAPE(1, 1, 5, x->count));
    const wk_interpolate_options *options = WK_OPTIONS(wk_interpolate_options, .mode = mode, .antialias = antialias);
    return wk_reshape(wk_select(wk_interpolate(rows, WK_SHAPE(5, width), options), 2, 4), WK_SHAPE(width));
}

// Worked out from each filter's formula, on values for which every step is exact.
static void resizing_places_its_samples(void) {
    begin_case("resizing");
    const array *bytes = VECTOR(WK_U8, 10, 20, 30, 40, 50);
    EXPECT_VALUES(resize(bytes, 2, WK_INTERPOLATE_NEAREST, false), WK_U8, WK_SHAPE(2), 10, 30);
    EXPECT_VALUES(resize(bytes, 2, WK_INTERPOLATE_NEAREST_EXACT, false), WK_U8, WK_SHAPE(2), 20, 40);

    const array *ramp = VECTOR(WK_F32, 0, 256);
    EXPECT_VALUES(resize(ramp, 4, WK_INTERPOLATE_LINEAR, false), WK_F32, WK_SHAPE(4), 0, 64, 192, 256);
    EXPECT_VALUES(resize(ramp, 4, WK_INTERPOLATE_CUBIC, false), WK_F32, WK_SHAPE(4), -27, 58, 198, 283);
    EXPECT_VALUES(resize(VECTOR(WK_F32, 0, 7, 0, 7), 2, WK_INTERPOLATE_LINEAR, true), WK_F32, WK_SHAPE(2), 3, 4);
    EXPECT_VALUES(wk_adaptive_avg_pool1d(wk_unsqueeze(VECTOR(WK_F32, 1, 3, 5, 7, 9)->tensor, 0), WK_SHAPE(3)), WK_F32,
                  WK_SHAPE(1, 3), 2, 5, 8);
}

static void wide_products_in_both_orders(void) {
    static const wk_dtype dtypes[] = {WK_F64, WK_I64, WK_I32, WK_U8};
    static const int64_t sizes[][3] = {{7, 5, 3}, {197, 3, 131}, {8, 260, 37}, {50, 9, 1}, {1, 21, 131}, {6, 9, 32}};

    for (int i = 0; i < COUNT(dtypes) * COUNT(sizes) * 2; i++) {
        const wk_dtype dtype = dtypes[i / 2 / COUNT(sizes)];
        const int64_t *size = sizes[i / 2 % COUNT(sizes)];
        if (!holds(dtype)) continue;

        begin_case("matmul");
        array *operands[] = {new_array(dtype, WK_SHAPE(2, 1, size[0], size[1])),
                             new_array(dtype, WK_SHAPE(2, size[1], size[2]))};
        for (int side = 0; side < 2; side++) {
            for (int64_t j = 0; j < operands[side]->count; j++) operands[side]->values[j] = (double)random_below(200);
            upload(operands[side], i % 2 ? TRANSPOSED : PACKED);
        }

        array *wanted = new_array(dtype, WK_SHAPE(2, 2, size[0], size[2]));
        for (int64_t j = 0; j < wanted->count; j++) {
            const int64_t matrix = j / size[2] / size[0];
            const double *row = operands[0]->values + (matrix / 2 * size[0] + j / size[2] % size[0]) * size[1];
            const double *column = operands[1]->values + matrix % 2 * size[1] * size[2] + j % size[2];
            for (int64_t k = 0; k < size[1]; k++) wanted->values[j] += row[k] * column[k * size[2]];
            if (dtype == WK_U8) wanted->values[j] = fmod(wanted->values[j], 256);
        }
        expect_array(wk_matmul(operands[0]->tensor, operands[1]->tensor), wanted);
    }
}

static void long_dot_product_of_f64(void) {
    if (!holds(WK_F64)) return;

    begin_case("dot product");
    const double count = 9003;
    wk_tensor *x = wk_arange(device, WK_F64, 1, count + 1, 1);
    EXPECT_VALUES(wk_matmul(x, x), WK_F64, WK_SHAPE(), count * (count + 1) * (2 * count + 1) / 6);
}

static size_t steps_of_matmul(wk_tensor *a, wk_tensor *b) {
    expect_ok(wk_capture_begin(device));
    expect_ok(wk_check(wk_matmul(a, b)));
    wk_graph *graph = wk_capture_end();
    const size_t steps = wk_graph_steps(graph);
    wk_graph_free(graph);
    return steps;
}

static void matmul_copies_no_operand(void) {
    begin_case("steps of matmul");
    wk_tensor *square = wk_zeros(device, WK_BF16, WK_SHAPE(256, 256));
    wk_tensor *queries = wk_zeros(device, WK_BF16, WK_SHAPE(2, 3, 4, 5, 8));
    wk_tensor *keys = wk_zeros(device, WK_BF16, WK_SHAPE(2, 3, 1, 7, 8));
    wk_tensor *heads = wk_transpose(wk_zeros(device, WK_BF16, WK_SHAPE(2, 5, 3, 8)), 1, 2);

    assert_int_equal(steps_of_matmul(square, square), 1);
    assert_int_equal(steps_of_matmul(wk_transpose(square, 0, 1), wk_transpose(square, 0, 1)), 1);
    assert_int_equal(steps_of_matmul(queries, wk_transpose(keys, -1, -2)), 1);
    assert_int_equal(steps_of_matmul(heads, wk_transpose(heads, -1, -2)), 1);
}

static void a_captured_convolution_follows_its_input(void) {
    const conv_case *c = &conv_cases[5];
    begin_case("captured conv_transpose2d");
    array *x = random_array(WK_F32, WK_SHAPE(1, 6, 11, 13), PACKED);
    const array *weight = random_array(WK_F32, WK_SHAPE(6, 9, 3, 2), PACKED);
    const array *bias = random_array(WK_F32, WK_SHAPE(18), PACKED);

    expect_ok(wk_capture_begin(device));
    wk_tensor *out = convolve(c, true, x, weight, bias);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 3; run++) {
        change(x);
        expect_ok(wk_graph_run(graph));
        expect_array(out, reference_conv(c, true, x, weight, bias));
    }
    wk_graph_free(graph);
}

static void errors_name_their_cause(void) {
    begin_case("errors");
    wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(2, 4, 5, 5));
    wk_tensor *w = wk_zeros(device, WK_F32, WK_SHAPE(4, 4, 3, 3));

    expect_error(wk_conv1d(x, w, NULL, NULL), WK_INVALID,
                 "wk_conv1d: the input must have 2 or 3 axes, but is [2, 4, 5, 5]");
    expect_error(wk_conv2d(x, w, x, NULL), WK_INVALID, "bias [2, 4, 5, 5] does not fit 4 output channels");
    expect_error(wk_conv2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .groups = 3)), WK_INVALID, "split into 3 groups");
    expect_error(wk_conv2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .groups = 2)), WK_INVALID, "the channels of input");
    expect_error(wk_conv2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .stride = WK_SHAPE(1, 0))), WK_INVALID, "stride 0");
    expect_error(wk_conv2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .stride = WK_SHAPE(1, 1, 1))), WK_INVALID,
                 "3 values");
    expect_error(wk_conv2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .dilation = WK_SHAPE(3))), WK_INVALID, "spans 7");
    expect_error(wk_conv2d(x, w, NULL, &(wk_conv_options){0}), WK_INVALID, "size field");
    expect_error(wk_conv_transpose2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .output_padding = WK_SHAPE(1))),
                 WK_INVALID, "output padding 1 must be less than stride 1");
    expect_error(wk_conv_transpose2d(x, w, NULL, WK_OPTIONS(wk_conv_options, .stride = WK_SHAPE(INT32_MAX))),
                 WK_INVALID, "too large");
    expect_error(wk_max_pool2d(x, WK_SHAPE(), NULL), WK_INVALID, "wk_max_pool2d: no kernel size");
    expect_error(wk_avg_pool2d(x, WK_SHAPE(3), WK_OPTIONS(wk_pool_options, .padding = WK_SHAPE(2))), WK_INVALID,
                 "half of");
    expect_error(wk_interpolate(x, WK_SHAPE(2), WK_OPTIONS(wk_interpolate_options, .scales = {NAN})), WK_INVALID,
                 "scale nan");
    expect_error(wk_interpolate(wk_cast(x, WK_U8), WK_SHAPE(2),
                                WK_OPTIONS(wk_interpolate_options, .mode = WK_INTERPOLATE_LINEAR)),
                 WK_UNSUPPORTED, "only the nearest modes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(convolutions_on_every_path),
        TEST(convolutions_do_not_depend_on_the_threads),
        TEST(pooling_in_lanes_and_one_by_one),
        TEST(maxima_of_long_rows_and_their_gradients),
        TEST(resizing_places_its_samples),
        TEST(wide_products_in_both_orders),
        TEST(long_dot_product_of_f64),
        TEST(matmul_copies_no_operand),
        TEST(a_captured_convolution_follows_its_input),
        TEST(errors_name_their_cause),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
