// Creating, joining, cutting and rearranging, against loops over the positions.
#include <math.h>
#include <stdlib.h>

#include <wick/create.h>
#include <wick/shapes.h>

#include "support/expect.h"

static const wk_dtype one_of_each_size[] = {WK_U8, WK_BF16, WK_F32, WK_I64};

// Turns a position in the result into one in x. False where the result has `fill` instead.
typedef bool source_rule(int64_t *position, wk_shape sizes, const int64_t *settings);

static array *rearranged(const array *x, wk_shape shape, source_rule *rule, const int64_t *settings, double fill) {
    array *result = new_array(x->dtype, shape);
    for (int64_t i = 0; i < result->count; i++) {
        int64_t at[3] = {i / shape.sizes[2] / shape.sizes[1], i / shape.sizes[2] % shape.sizes[1], i % shape.sizes[2]};
        const bool exists = rule(at, x->shape, settings);
        result->values[i] = exists ? x->values[(at[0] * x->shape.sizes[1] + at[1]) * x->shape.sizes[2] + at[2]] : fill;
    }
    return result;
}

static bool flipped(int64_t *position, wk_shape sizes, const int64_t *flags) {
    for (int axis = 0; axis < 3; axis++)
        if (flags[axis]) position[axis] = sizes.sizes[axis] - 1 - position[axis];
    return true;
}

static bool rolled(int64_t *position, wk_shape sizes, const int64_t *shifts) {
    for (int axis = 0; axis < 3; axis++)
        position[axis] = (position[axis] - shifts[axis] + 1000 * sizes.sizes[axis]) % sizes.sizes[axis];
    return true;
}

static bool in_band(int64_t *position, wk_shape sizes, const int64_t *diagonals) {
    (void)sizes;
    return position[2] - position[1] >= diagonals[0] && position[2] - position[1] <= diagonals[1];
}

// The settings are the mode, and the widths before the last two axes.
static bool padded(int64_t *position, wk_shape sizes, const int64_t *settings) {
    for (int axis = 1; axis < 3; axis++) {
        const int64_t size = sizes.sizes[axis];
        const int64_t entry = position[axis] - settings[axis];
        if (settings[0] == WK_PAD_CONSTANT && (entry < 0 || entry >= size)) return false;

        position[axis] = settings[0] == WK_PAD_REFLECT    ? size - 1 - llabs(size - 1 - llabs(entry))
                         : settings[0] == WK_PAD_CIRCULAR ? (entry + size) % size
                                                          : (int64_t)fmin(fmax((double)entry, 0), (double)size - 1);
    }
    return true;
}

static void check_remaps(const array *x) {
    wk_tensor *t = x->tensor;
    const int64_t *sizes = x->shape.sizes;

    begin_step("flip");
    expect_array(wk_flip(t, WK_AXES(-1, 0)), rearranged(x, x->shape, flipped, (int64_t[]){1, 0, 1}, 0));
    expect_array(wk_flip(t, WK_AXES(0)), rearranged(x, x->shape, flipped, (int64_t[]){1, 0, 0}, 0));
    begin_step("roll");
    expect_array(wk_roll(t, WK_SHAPE(-7, 100, 3), WK_AXES(1, 2, 2)),
                 rearranged(x, x->shape, rolled, (int64_t[]){0, -7, 103}, 0));
    begin_step("triangles");
    expect_array(wk_tril(t, 1), rearranged(x, x->shape, in_band, (int64_t[]){INT64_MIN, 1}, 0));
    expect_array(wk_triu(t, -2), rearranged(x, x->shape, in_band, (int64_t[]){-2, INT64_MAX}, 0));
    expect_array(wk_triu(t, INT64_MAX), new_array(x->dtype, x->shape));
    expect_array(wk_tril(t, INT64_MAX), x);
    begin_step("repeat");
    expect_array(wk_repeat(t, WK_SHAPE(2, 1, 3)),
                 rearranged(x, WK_SHAPE(2 * sizes[0], sizes[1], 3 * sizes[2]), rolled, (int64_t[]){0, 0, 0}, 0));

    for (wk_pad_mode mode = WK_PAD_CONSTANT; mode <= WK_PAD_CIRCULAR; mode++) {
        begin_step("pad, mode %d", mode);
        const int64_t left = mode == WK_PAD_CIRCULAR ? 1 : -1;
        const wk_shape shape = WK_SHAPE(sizes[0], sizes[1] + 5, sizes[2] + left + sizes[2] - 1);
        expect_array(wk_pad(t, WK_SHAPE(4, left), WK_SHAPE(1, sizes[2] - 1), mode, 7),
                     rearranged(x, shape, padded, (int64_t[]){mode, 4, left}, 7));
    }
}

static void remaps_on_every_layout(void) {
    static const int64_t widths[] = {3, 32, 301};
    for (int size = 0; size < COUNT(one_of_each_size); size++) {
        for (int width = 0; width < COUNT(widths); width++) {
            for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
                begin_case("remaps");
                check_remaps(random_array(one_of_each_size[size], WK_SHAPE(2, 5, widths[width]), kind));
            }
        }
    }
    begin_case("remaps on several threads");
    check_remaps(random_array(WK_F32, WK_SHAPE(3, 37, 1001), PACKED));
    begin_case("remaps that pack first");
    check_remaps(random_array(WK_U8, WK_SHAPE(2, 33, 1001), TRANSPOSED));
    begin_case("remaps of many short rows");
    check_remaps(random_array(WK_I16, WK_SHAPE(3, 5001, 5), PACKED));
}

static void edges_of_remaps(void) {
    begin_case("as PyTorch has them");
    wk_tensor *x = VECTOR(WK_F32, 0, 1, 2, 3, 4)->tensor;
    EXPECT_VALUES(wk_pad(x, WK_SHAPE(-2), WK_SHAPE(3), WK_PAD_CIRCULAR, 0), WK_F32, WK_SHAPE(6), 2, 3, 4, 2, 3, 4);
    EXPECT_VALUES(wk_pad(x, WK_SHAPE(-6), WK_SHAPE(3), WK_PAD_REFLECT, 0), WK_F32, WK_SHAPE(2), 2, 1);
    EXPECT_VALUES(wk_pad(x, WK_SHAPE(-5), WK_SHAPE(2), WK_PAD_CONSTANT, 9), WK_F32, WK_SHAPE(2), 9, 9);
    EXPECT_VALUES(wk_pad(wk_narrow(x, 0, 0, 0), WK_SHAPE(1), WK_SHAPE(1), WK_PAD_CONSTANT, 9), WK_F32, WK_SHAPE(2), 9,
                  9);
    EXPECT_VALUES(wk_roll(wk_unfold(x, 0, 2, 3), WK_SHAPE(1), WK_ALL_AXES), WK_F32, WK_SHAPE(2, 2), 4, 0, 1, 3);
    EXPECT_VALUES(wk_flip(wk_select(x, 0, 3), WK_AXES(0)), WK_F32, WK_SHAPE(), 3);

    begin_case("a repeat with more axes than a view has");
    wk_tensor *cube = wk_reshape(wk_arange(device, WK_I32, 0, 32, 1), WK_SHAPE(2, 2, 2, 2, 2));
    array *wanted = new_array(WK_I32, WK_SHAPE(4, 4, 4, 4, 4));
    for (int i = 0; i < wanted->count; i++)
        for (int axis = 0; axis < 5; axis++) wanted->values[i] += (i >> 2 * axis & 1) << axis;
    expect_array(wk_repeat(cube, WK_SHAPE(2, 2, 2, 2, 2)), wanted);
}

static void views_and_joins(void) {
    begin_case("views");
    wk_tensor *x = array_of(WK_F32, WK_SHAPE(2, 3), (double[]){0, 1, 2, 3, 4, 5})->tensor;
    EXPECT_VALUES(wk_flatten(wk_transpose(x, 0, 1), 0, -1), WK_F32, WK_SHAPE(6), 0, 3, 1, 4, 2, 5);
    EXPECT_VALUES(wk_flatten(wk_reshape(x, WK_SHAPE(1, 2, 1, 3)), 1, 2), WK_F32, WK_SHAPE(1, 2, 3), 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(wk_unfold(x, 1, 2, 1), WK_F32, WK_SHAPE(2, 2, 2), 0, 1, 1, 2, 3, 4, 4, 5);
    EXPECT_VALUES(wk_as_strided(wk_select(x, 0, 1), WK_SHAPE(2, 2), WK_SHAPE(1, 3), -2), WK_F32, WK_SHAPE(2, 2), 1, 4,
                  2, 5);

    wk_tensor *one = wk_select(wk_select(x, 0, 1), 0, 1);
    EXPECT_VALUES(wk_flatten(one, 0, -1), WK_F32, WK_SHAPE(1), 4);
    EXPECT_VALUES(wk_unfold(one, 0, 1, 1), WK_F32, WK_SHAPE(1), 4);

    begin_step("joins");
    wk_tensor *parts[3];
    expect_ok(wk_split(x, -1, (int64_t[]){1, 0, 2}, 3, parts));
    wk_tensor *mixed[] = {wk_zeros(device, WK_U8, WK_SHAPE(0)), parts[2], parts[1], wk_cast(parts[0], WK_I64)};
    EXPECT_VALUES(wk_cat(mixed, 4, 1), WK_F32, WK_SHAPE(2, 3), 1, 2, 0, 4, 5, 3);
    EXPECT_VALUES(wk_stack((wk_tensor *[]){wk_select(x, 0, 0), wk_ones(device, WK_BOOL, WK_SHAPE(3))}, 2, -1), WK_F32,
                  WK_SHAPE(3, 2), 0, 1, 1, 1, 2, 1);
}

static void sequences(void) {
    for (wk_dtype dtype = WK_U8; dtype <= WK_F64; dtype++) {
        begin_case("sequences of %s", wk_dtype_name(dtype));
        if (!holds(dtype)) continue;

        const double step = is_float(dtype) ? 0.125 : 3;
        array *wanted = new_array(dtype, WK_SHAPE(1001));
        for (int i = 0; i < 1001; i++) wanted->values[i] = round_to(dtype, 40 - step * i);
        expect_array(wk_arange(device, dtype, 40, 40 - 1000.5 * step, -step), wanted);
        if (is_float(dtype))
            expect_array(wk_linspace(device, dtype, 40, -85, 1001), wanted);
        else
            EXPECT_VALUES(wk_linspace(device, dtype, 0.7, 10.7, 5), dtype, WK_SHAPE(5), 0, 2, 5, 7, 10);
        EXPECT_VALUES(wk_linspace(device, dtype, 3, 9, 1), dtype, WK_SHAPE(1), 3);
        EXPECT_VALUES(wk_eye(device, dtype, 2, 3), dtype, WK_SHAPE(2, 3), 1, 0, 0, 0, 1, 0);
    }

    begin_case("a step that f32 does not hold");
    array *wanted = new_array(WK_F32, WK_SHAPE(20000));
    for (int i = 0; i < wanted->count; i++) wanted->values[i] = round_to(WK_F32, 0.3 + 0.1 * i);
    expect_array(wk_arange(device, WK_F32, 0.3, 2000.25, 0.1), wanted);
    EXPECT_VALUES(wk_linspace(device, WK_F32, 0x1p-100, 1, 3), WK_F32, WK_SHAPE(3), 0x1p-100, 0.5, 1);

    begin_case("one-hot rows");
    EXPECT_VALUES(wk_one_hot(VECTOR(WK_I32, 2, 0, 1)->tensor, 3), WK_I64, WK_SHAPE(3, 3), 0, 0, 1, 1, 0, 0, 0, 1, 0);
    int64_t row[3];
    expect_status(wk_read(wk_one_hot(VECTOR(WK_I64, 3)->tensor, 3), row, sizeof row), WK_INVALID,
                  "wk_one_hot: index 3 is out of range (0 to 2)");
}

static void under_capture(void) {
    begin_case("capture");
    wk_tensor *x = VECTOR(WK_F32, 1, 2)->tensor;
    expect_ok(wk_capture_begin(device));
    wk_tensor *parts[] = {wk_flip(x, WK_AXES(0)), wk_arange(device, WK_F32, 7, 9, 1),
                          wk_linspace(device, WK_I64, 0, 4, 2)};
    wk_tensor *joined = wk_cat(parts, 3, 0);
    wk_graph *graph = wk_capture_end();

    for (int run = 0; run < 3; run++) {
        expect_ok(wk_write(x, (float[]){(float)run, 5}, 2 * sizeof(float)));
        expect_ok(wk_graph_run(graph));
        EXPECT_VALUES(joined, WK_F32, WK_SHAPE(6), 5, run, 7, 8, 0, 4);
    }
    wk_graph_free(graph);
}

static void refusals(void) {
    begin_case("refusals");
    wk_tensor *x = wk_zeros(device, WK_U8, WK_SHAPE(2, 3));
    wk_tensor *deep = wk_zeros(device, WK_I64, WK_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    wk_tensor *pair[] = {x, wk_transpose(x, 0, 1)};
    const wk_shape one = WK_SHAPE(1);

    expect_error(wk_cat(pair, 2, 0), WK_INVALID,
                 "wk_cat: cannot join [2, 3] and [3, 2] (tensors 0 and 1) along axis 0");
    expect_error(wk_cat(pair, 0, 0), WK_INVALID, "wk_cat: there are no tensors");
    expect_error(wk_stack(pair, 2, 0), WK_INVALID, "wk_stack: cannot stack [2, 3] and [3, 2]");
    expect_error(wk_stack(&deep, 1, 0), WK_INVALID, "wk_stack: rank 9");
    expect_error(wk_unfold(deep, 0, 1, 1), WK_INVALID, "wk_unfold: rank 9");
    expect_error(wk_one_hot(deep, 2), WK_INVALID, "wk_one_hot: rank 9");
    expect_error(wk_flatten(x, 1, 0), WK_INVALID, "the first axis, 1, comes after the last, 0");
    expect_error(wk_unfold(x, 1, 4, 1), WK_INVALID, "windows of 4, 1 apart, along axis 1 of [2, 3]");
    expect_error(wk_as_strided(x, WK_SHAPE(2, 3), WK_SHAPE(3, 1), 1), WK_INVALID, "does not fit a storage of 6");
    expect_error(wk_as_strided(x, one, one, -1), WK_INVALID, "does not fit");
    expect_error(wk_as_strided(x, WK_SHAPE(3), WK_SHAPE(INT64_MAX), 0), WK_INVALID, "does not fit");
    expect_error(wk_repeat(x, one), WK_INVALID, "cannot repeat [2, 3] [1] times");
    expect_error(wk_repeat(x, WK_SHAPE(INT64_MAX, 1)), WK_INVALID, "cannot repeat");
    expect_error(wk_flip(x, WK_AXES(1, -1)), WK_INVALID, "axis 1 is named twice");
    expect_error(wk_flip(x, WK_AXES((int64_t)1 << 32)), WK_INVALID, "are not axes of [2, 3]");
    expect_error(wk_roll(x, one, WK_AXES(0, 1)), WK_INVALID, "cannot roll [2, 3] by [1] along axes [0, 1]");
    expect_error(wk_pad(x, WK_SHAPE(3), one, WK_PAD_REFLECT, 0), WK_INVALID, "narrower than the axis");
    expect_error(wk_pad(x, WK_SHAPE(4), one, WK_PAD_CIRCULAR, 0), WK_INVALID, "only once");
    expect_error(wk_pad(x, WK_SHAPE(-4), one, WK_PAD_CONSTANT, 0), WK_INVALID, "cuts more than there is");
    expect_error(wk_pad(x, WK_SHAPE(INT64_MAX), one, WK_PAD_CONSTANT, 0), WK_INVALID, "too large");
    expect_error(wk_pad(x, one, one, WK_PAD_CONSTANT, 256), WK_INVALID, "wk_pad: 256 is out of range for u8");
    expect_error(wk_tril(wk_select(x, 0, 0), 0), WK_INVALID, "[3] is not a matrix");
    expect_error(wk_arange(device, WK_F32, 0, 1, 0), WK_INVALID, "the step is zero");
    expect_error(wk_arange(device, WK_F32, 0, 1, -1), WK_INVALID, "leads away");
    expect_error(wk_arange(device, WK_F32, 0, 1, 1e-300), WK_INVALID, "too many");
    expect_error(wk_arange(device, WK_I64, 0, 5, 0.5), WK_INVALID, "a whole start and step");
    expect_error(wk_arange(device, WK_BOOL, 0, 1, 1), WK_UNSUPPORTED, "wk_arange: not available for bool");
    expect_error(wk_linspace(device, WK_F32, 0, 1, -1), WK_INVALID, "wk_linspace: shape [-1]");

    expect_status(wk_split(x, 1, (int64_t[]){1, 1}, 2, pair), WK_INVALID, "add up to 2 cannot split axis 1 of [2, 3]");
    expect_error(pair[1], WK_INVALID, "wk_split");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(remaps_on_every_layout), TEST(edges_of_remaps), TEST(views_and_joins), TEST(sequences),
        TEST(under_capture),          TEST(refusals),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
