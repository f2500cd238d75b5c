// The reductions, running sums and the norms over channels, against float64 loops.
#include <wick/norms.h>
#include <wick/reduce.h>

#include "support/expect.h"
#include "support/reference.h"
#include "support/tolerance.h"

static const double EPSILON = 1e-5;

// What is known of one line of an array.
typedef struct line {
    int64_t length;
    double sum;
    double magnitude;
    double squares; // around the mean
    double decays;  // exp(x - largest)
    double cubes;   // of the magnitudes
    double largest;
    double smallest;
    int64_t smallest_at;
    int64_t nonzeros;
} line;

static int64_t line_of(const array *x, unsigned axes, int64_t index) {
    int64_t number = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t size = x->shape.sizes[axis];
        if (!(axes >> axis & 1)) number = number * size + index / count_after(x->shape, axis) % size;
    }
    return number;
}

static line *measure_lines(const array *x, unsigned axes) {
    line *lines = scratch(line_of(x, axes, x->count - 1) + 1, sizeof *lines);
    int64_t *numbers = scratch(x->count, sizeof *numbers);
    for (int64_t i = 0; i < x->count; i++) {
        line *own = &lines[numbers[i] = line_of(x, axes, i)];
        const double value = x->values[i];
        if (own->length == 0 || value > own->largest) own->largest = value;
        if (own->length == 0 || value < own->smallest) {
            own->smallest = value;
            own->smallest_at = own->length;
        }
        own->length++;
        own->sum += value;
        own->magnitude += fabs(value);
        own->cubes += fabs(value * value * value);
        own->nonzeros += value != 0;
    }

    for (int64_t i = 0; i < x->count; i++) {
        line *own = &lines[numbers[i]];
        const double offset = own->largest == own->smallest ? 0 : x->values[i] - own->sum / (double)own->length;
        own->squares += offset * offset;
        own->decays += exp(x->values[i] - own->largest);
    }
    return lines;
}

enum { SUM, MAX, ALL, ARGMIN, MEAN, VAR, LOGSUMEXP, NORM, RESULTS };

static void set_results(array *const wanted[RESULTS], int64_t index, line of) {
    const double length = (double)of.length;
    const double variance = of.squares / length;
    const double logarithm = of.largest + log(of.decays);
    set_result(wanted[SUM], index, of.sum, sum_error(of.length, of.magnitude));
    set_result(wanted[MAX], index, of.largest, 0);
    set_result(wanted[ALL], index, of.nonzeros == of.length, 0);
    set_result(wanted[ARGMIN], index, (double)of.smallest_at, 0);
    if (!is_float(wanted[MEAN]->dtype)) return;

    set_result(wanted[MEAN], index, of.sum / length, sum_error(of.length, of.magnitude / length));
    set_result(wanted[VAR], index, variance, sum_error(of.length, variance) + function_error(variance));
    set_result(wanted[LOGSUMEXP], index, logarithm, sum_error(of.length, 1) + function_error(1 + fabs(logarithm)));
    set_result(wanted[NORM], index, cbrt(of.cubes),
               sum_error(of.length, cbrt(of.cubes)) + function_error(cbrt(of.cubes)));
}

static void check_reductions(const array *x, unsigned bits) {
    wk_shape axes = {0};
    wk_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!(bits >> axis & 1)) continue;
        axes.sizes[axes.rank++] = axis;
        shape.sizes[axis] = 1;
    }
    begin_step("over %s", shape_text(axes));

    const wk_dtype dtypes[RESULTS] = {
        [SUM] = is_float(x->dtype) ? x->dtype : WK_I64, [ALL] = WK_BOOL, [ARGMIN] = WK_I64};
    array *wanted[RESULTS];
    for (int i = 0; i < RESULTS; i++) wanted[i] = new_array(dtypes[i] ? dtypes[i] : x->dtype, shape);

    const line *lines = measure_lines(x, bits);
    for (int64_t i = 0; i < wanted[SUM]->count; i++) set_results(wanted, i, lines[i]);

    expect_array(wk_sum(x->tensor, axes, true), wanted[SUM]);
    expect_array(wk_max(x->tensor, axes, true), wanted[MAX]);
    expect_array(wk_all(x->tensor, axes, true), wanted[ALL]);
    if (axes.rank == 1) expect_array(wk_argmin(x->tensor, (int)axes.sizes[0], true), wanted[ARGMIN]);
    if (!is_float(x->dtype)) return;

    expect_array(wk_mean(x->tensor, axes, true), wanted[MEAN]);
    expect_array(wk_var(x->tensor, axes, 0, true), wanted[VAR]);
    expect_array(wk_logsumexp(x->tensor, axes, true), wanted[LOGSUMEXP]);
    expect_array(wk_norm(x->tensor, 3, axes, true), wanted[NORM]);
}

static void check_along(const array *x, int axis) {
    begin_step("along axis %d", axis);
    const line *lines = measure_lines(x, 1u << axis);
    double *sums = scratch(x->count, sizeof *sums);
    array *running = new_array(is_float(x->dtype) ? x->dtype : WK_I64, x->shape);
    array *logarithms = new_array(x->dtype, x->shape);

    for (int64_t i = 0; i < x->count; i++) {
        const int64_t number = line_of(x, 1u << axis, i);
        const line of = lines[number];
        const double logarithm = x->values[i] - of.largest - log(of.decays);
        set_result(running, i, sums[number] += x->values[i], sum_error(of.length, of.magnitude));
        if (is_float(x->dtype))
            set_result(logarithms, i, logarithm, sum_error(of.length, 1) + function_error(1 - logarithm));
    }

    expect_array(wk_cumsum(x->tensor, axis), running);
    if (is_float(x->dtype)) expect_array(wk_log_softmax(x->tensor, axis), logarithms);
}

static void every_axis_and_layout(void) {
    static const wk_dtype dtypes[] = {WK_F32, WK_BF16, WK_I16, WK_F64};
    for (int i = 0; i < COUNT(dtypes); i++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT && holds(dtypes[i]); kind++) {
            begin_case("lines");
            const array *x = random_array(dtypes[i], WK_SHAPE(3, 19, kind % 2 ? 21 : 24), kind);
            for (unsigned bits = 1; bits < 8; bits++) check_reductions(x, bits);
            for (int axis = 0; axis < 3; axis++) check_along(x, axis);
        }
    }
}

static void lines_in_blocks_and_parts(void) {
    static const int64_t shapes[][2] = {{1, 70001}, {700, 130}, {5, 1031}, {4200, 3}};
    for (int i = 0; i < COUNT(shapes); i++) {
        begin_case("long lines");
        const array *x = random_array(WK_F32, WK_SHAPE(shapes[i][0], shapes[i][1]), PACKED);
        for (unsigned bits = 1; bits < 4; bits++) check_reductions(x, bits);
        check_along(x, shapes[i][0] < shapes[i][1]);
    }
}

// A running f32 sum of these sticks at 2^24.
static void millions_of_terms(void) {
    enum { TERMS = 20000000 };
    begin_case("ones");
    wk_tensor *ones = wk_expand(wk_full(device, WK_F32, WK_SHAPE(4000), 1), WK_SHAPE(TERMS / 4000, 4000));
    EXPECT_VALUES(wk_sum(ones, WK_ALL_AXES, false), WK_F32, WK_SHAPE(), TERMS);
}

static void special_values(void) {
    begin_case("special values");
    wk_tensor *x = VECTOR(WK_F32, 3, NAN, 1, 5, NAN)->tensor;
    EXPECT_VALUES(wk_min(x, WK_ALL_AXES, false), WK_F32, WK_SHAPE(), NAN);
    EXPECT_VALUES(wk_argmin(x, 0, false), WK_I64, WK_SHAPE(), 1);
    EXPECT_VALUES(wk_logsumexp(VECTOR(WK_F32, -INFINITY, -INFINITY)->tensor, WK_ALL_AXES, false), WK_F32, WK_SHAPE(),
                  -INFINITY);
    EXPECT_VALUES(wk_prod(VECTOR(WK_I8, -100, 100, 3)->tensor, WK_ALL_AXES, false), WK_I64, WK_SHAPE(), -30000);
    EXPECT_VALUES(wk_norm(VECTOR(WK_F16, -3, 4)->tensor, 2, WK_ALL_AXES, false), WK_F16, WK_SHAPE(), 5);
    EXPECT_VALUES(wk_norm(VECTOR(WK_F16, -3, 4)->tensor, -INFINITY, WK_ALL_AXES, false), WK_F16, WK_SHAPE(), 3);
    EXPECT_VALUES(wk_var(VECTOR(WK_F32, 16777215, 16777216)->tensor, WK_ALL_AXES, 1, false), WK_F32, WK_SHAPE(), 0.5);
    EXPECT_VALUES(wk_var(VECTOR(WK_F32, 0x1p127, 0x1p127, 0x1p127)->tensor, WK_ALL_AXES, 1, false), WK_F32, WK_SHAPE(),
                  0);

    wk_tensor *empty = wk_zeros(device, WK_F32, WK_SHAPE(2, 0));
    EXPECT_VALUES(wk_prod(empty, WK_AXES(1), false), WK_F32, WK_SHAPE(2), 1, 1);
    EXPECT_VALUES(wk_mean(empty, WK_ALL_AXES, true), WK_F32, WK_SHAPE(1, 1), NAN);
    EXPECT_VALUES(wk_any(empty, WK_ALL_AXES, false), WK_BOOL, WK_SHAPE(), 0);
}

// `lines` is x in the shape whose lines along `axes` share their statistics.
static array *normalized(const array *x, const array *lines, unsigned axes, const array *weight, const array *bias) {
    const line *measured = measure_lines(lines, axes);
    array *result = new_array(x->dtype, x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        const line of = measured[line_of(lines, axes, i)];
        const int64_t channel = line_of(x, ~2u, i);
        const double plain =
            (x->values[i] - of.sum / (double)of.length) / sqrt(of.squares / (double)of.length + EPSILON);
        set_result(result, i, plain * weight->values[channel] + bias->values[channel],
                   sum_error(of.length, 1 + fabs(plain)) + function_error(1 + fabs(plain)));
    }
    return result;
}

static void norms_over_channels(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F64 && holds(dtype); dtype++) {
        for (int64_t width = 1; width < 100; width *= 37) {
            begin_case("far from zero");
            array *x = new_array(dtype, WK_SHAPE(5, 18, width));
            for (int64_t i = 0; i < x->count; i++) x->values[i] = random_real() + (dtype >= WK_F32 ? 10000 : 1);
            upload(x, width == 1 ? PACKED : TRANSPOSED);

            const array *weight = random_array(dtype == WK_BF16 ? WK_F32 : dtype, WK_SHAPE(18), STEPPED);
            const array *bias = random_array(weight->dtype, WK_SHAPE(18), PACKED);
            expect_array(wk_group_norm(x->tensor, 3, weight->tensor, bias->tensor, EPSILON),
                         normalized(x, reference_reshape(x, WK_SHAPE(5, 3, 6 * width)), 4, weight, bias));
            expect_array(wk_batch_norm(x->tensor, NULL, NULL, weight->tensor, bias->tensor, true, 0.1, EPSILON),
                         normalized(x, x, 5, weight, bias));
        }
    }
}

// Each replay moves the running statistics halfway to a mean of 4 and an unbiased variance of 8.
static void running_statistics_under_capture(void) {
    begin_case("capture");
    wk_tensor *x = wk_reshape(VECTOR(WK_F16, 2, 6)->tensor, WK_SHAPE(2, 1));
    wk_tensor *mean = VECTOR(WK_F32, 0)->tensor;
    wk_tensor *variance = VECTOR(WK_F32, 40)->tensor;

    expect_ok(wk_capture_begin(device));
    wk_tensor *sums = wk_cumsum(wk_batch_norm(x, mean, variance, NULL, NULL, true, 0.5, 0), 0);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 2; run++) expect_ok(wk_graph_run(graph));

    EXPECT_VALUES(sums, WK_F16, WK_SHAPE(2, 1), -1, 0);
    EXPECT_VALUES(mean, WK_F32, WK_SHAPE(1), 3);
    EXPECT_VALUES(variance, WK_F32, WK_SHAPE(1), 16);
    EXPECT_VALUES(wk_batch_norm(x, mean, variance, NULL, NULL, false, 0, 0), WK_F16, WK_SHAPE(2, 1), -0.25, 0.75);
    wk_graph_free(graph);
}

// A fused linear reads its norm's weight in x's dtype, so these two must stay apart.
static void a_norm_with_f32_weights_before_a_linear(void) {
    begin_case("capture");
    wk_tensor *x = VECTOR(WK_BF16, 2, -2)->tensor;
    wk_tensor *gains = VECTOR(WK_F32, 3, 1)->tensor;
    wk_tensor *weight = wk_reshape(VECTOR(WK_BF16, 4, 1)->tensor, WK_SHAPE(1, 2));

    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    wk_tensor *y = wk_scope_keep(scope, wk_linear(wk_rms_norm(x, gains, 0), weight, NULL));
    wk_graph *graph = wk_capture_end();
    expect_ok(wk_graph_run(graph));
    EXPECT_VALUES(y, WK_BF16, WK_SHAPE(1), 11);
    wk_graph_free(graph);
}

static void errors(void) {
    begin_case("errors");
    wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(1, 6));
    wk_tensor *channels = wk_select(x, 0, 0);
    wk_tensor *empty = wk_narrow(x, 1, 0, 0);
    expect_error(wk_sum(x, WK_AXES(1, -1), false), WK_INVALID, "wk_sum: axis 1 comes twice in [1, -1]");
    expect_error(wk_any(x, WK_AXES(INT64_C(1) << 32), false), WK_INVALID, "axis 4294967296 is out of range (-2 to 1)");
    expect_error(wk_min(empty, WK_ALL_AXES, false), WK_INVALID, "wk_min: axis 1 of [1, 0] is empty");
    expect_error(wk_norm(empty, INFINITY, WK_AXES(1), false), WK_INVALID, "wk_norm: axis 1 of [1, 0] is empty");
    expect_error(wk_norm(x, NAN, WK_ALL_AXES, false), WK_INVALID, "wk_norm: the order is NaN");
    expect_error(wk_mean(wk_cast(x, WK_I32), WK_ALL_AXES, false), WK_UNSUPPORTED, "wk_mean: not available for i32");

    expect_error(wk_layer_norm(x, wk_cast(channels, WK_F16), NULL, 0), WK_INVALID, "different dtypes, f32 and f16");
    expect_error(wk_group_norm(x, 4, NULL, NULL, 0), WK_INVALID, "cannot split the channels of [1, 6] into 4 groups");
    expect_error(wk_group_norm(channels, 1, NULL, NULL, 0), WK_INVALID, "must be [batch, channels, ...], not [6]");
    expect_error(wk_batch_norm(x, NULL, NULL, NULL, NULL, true, 0.1, 0), WK_INVALID, "more than one value");
    expect_error(wk_batch_norm(x, NULL, NULL, NULL, NULL, false, 0.1, 0), WK_INVALID, "needed unless training");
    expect_error(wk_batch_norm(x, channels, NULL, NULL, NULL, true, 0.1, 0), WK_INVALID, "must come together");
    expect_error(wk_batch_norm(x, x, channels, NULL, NULL, false, 0, 0), WK_INVALID,
                 "running_mean [1, 6] does not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_axis_and_layout),
        TEST(lines_in_blocks_and_parts),
        TEST(millions_of_terms),
        TEST(special_values),
        TEST(norms_over_channels),
        TEST(running_statistics_under_capture),
        TEST(a_norm_with_f32_weights_before_a_linear),
        TEST(errors),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
