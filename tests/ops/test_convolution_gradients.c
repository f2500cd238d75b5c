// Convolutions of a batch with both of their gradients, at the edges of each device's tiles and strips.
#include <float.h>
#include <math.h>

#include <wick/autograd.h>

#include "support/expect.h"
#include "support/tolerance.h"

// The windows slide over the image, and each gives a response. A transposed convolution goes from those to the image.
enum { IMAGE, WEIGHT, RESPONSES, SIDES };

typedef struct layer {
    int64_t batch;
    int64_t groups;
    int64_t channels; // of a group, as is the next
    int64_t outputs;
    int64_t image[2];
    int64_t kernel[2];
    int64_t stride[2];
    int64_t padding[2];
    int64_t dilation[2];
} layer;

static const layer layers[] = {
    {3, 3, 1, 1, {19, 6}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},    // depthwise
    {9, 2, 1, 2, {1, 1000}, {1, 9}, {1, 1}, {0, 4}, {1, 1}},  // one row, in blocks of taps and in parts
    {2, 2, 3, 5, {11, 9}, {2, 5}, {3, 1}, {2, 1}, {2, 2}},    // lines that share nothing, and a phase with no taps
    {3, 1, 3, 9, {13, 11}, {5, 5}, {2, 2}, {2, 2}, {1, 1}},   // less than a chunk of channels
    {2, 2, 17, 18, {9, 8}, {3, 2}, {2, 3}, {1, 2}, {3, 2}},   // groups that end within a chunk
    {2, 9, 3, 8, {6, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},     // groups that share a tile
    {2, 1, 72, 70, {4, 4}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},   // few tiles, with long sums
    {3, 1, 16, 136, {7, 7}, {1, 1}, {1, 1}, {0, 0}, {1, 1}},  // pointwise, over unaligned planes
    {3, 1, 16, 24, {8, 8}, {1, 1}, {1, 1}, {0, 0}, {1, 1}},   // and over aligned ones
    {2, 1, 8, 16, {9, 8}, {1, 1}, {2, 2}, {0, 0}, {1, 1}},    // skips pixels
    {2, 1, 8, 8, {1, 60}, {1, 19}, {1, 17}, {0, 1}, {1, 1}},  // more phases than a GPU takes at once
    {1, 2, 2, 3, {70, 75}, {3, 4}, {2, 2}, {1, 5}, {1, 3}},   // narrow groups, in two of the CPU's tiles
    {1, 2, 1, 1, {1, 2101}, {1, 2}, {1, 2}, {0, 0}, {1, 2}},  // and in two along a row, with no odd outputs
    {1, 2, 1, 2, {23, 9}, {4, 3}, {3, 2}, {5, 1}, {2, 1}},    // rows that share their terms, between wide edges
    {1, 1, 67, 2, {12, 11}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},  // the CPU's weight gradient in two blocks of channels,
    {1, 1, 2, 131, {13, 11}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}, // in two of outputs,
    {3, 1, 1, 3, {50, 25}, {3, 2}, {2, 1}, {1, 2}, {1, 3}},   // in chunks that end within an image,
    {2, 1, 1, 2, {1, 1100}, {1, 3}, {1, 1}, {0, 1}, {1, 1}},  // and in tiles along a row
};

static int64_t spare_room(const layer *l, int axis) {
    return l->image[axis] + 2 * l->padding[axis] - (l->kernel[axis] - 1) * l->dilation[axis] - 1;
}

static wk_shape shape_of_side(const layer *l, int side) {
    if (side == IMAGE) return WK_SHAPE(l->batch, l->groups * l->channels, l->image[0], l->image[1]);
    if (side == WEIGHT) return WK_SHAPE(l->groups * l->outputs, l->channels, l->kernel[0], l->kernel[1]);
    return WK_SHAPE(l->batch, l->groups * l->outputs, spare_room(l, 0) / l->stride[0] + 1,
                    spare_room(l, 1) / l->stride[1] + 1);
}

// Each product joins an element of each side, and any side's result sums the products of the other two.
static void find_references(const layer *l, array *const given[SIDES], array *wanted[SIDES]) {
    const int64_t *windows = &given[RESPONSES]->shape.sizes[2];
    const int64_t plane = windows[0] * windows[1];
    const int64_t taps = l->kernel[0] * l->kernel[1];
    double *magnitudes[SIDES];
    for (int side = 0; side < SIDES; side++) {
        wanted[side] = new_array(given[side]->dtype, given[side]->shape);
        magnitudes[side] = scratch(given[side]->count, sizeof(double));
    }

    for (int64_t r = 0; r < given[RESPONSES]->count; r++) {
        for (int64_t k = 0; k < l->channels * taps; k++) {
            const int64_t tap = k % taps;
            const int64_t row =
                r % plane / windows[1] * l->stride[0] + tap / l->kernel[1] * l->dilation[0] - l->padding[0];
            const int64_t column = r % windows[1] * l->stride[1] + tap % l->kernel[1] * l->dilation[1] - l->padding[1];
            if (row < 0 || row >= l->image[0] || column < 0 || column >= l->image[1]) continue;

            const int64_t channel = r / plane / l->outputs * l->channels + k / taps;
            const int64_t places[] = {(channel * l->image[0] + row) * l->image[1] + column,
                                      r / plane % (l->groups * l->outputs) * l->channels * taps + k, r};
            for (int side = 0; side < SIDES; side++) {
                const int next = (side + 1) % SIDES;
                const int last = (side + 2) % SIDES;
                const double term = given[next]->values[places[next]] * given[last]->values[places[last]];
                wanted[side]->values[places[side]] += term;
                magnitudes[side][places[side]] += fabs(term);
            }
        }
    }

    const int64_t terms[] = {l->outputs * taps, l->batch * plane, l->channels * taps};
    for (int side = 0; side < SIDES; side++)
        for (int64_t i = 0; i < wanted[side]->count; i++)
            set_result(wanted[side], i, wanted[side]->values[i], sum_error(terms[side], magnitudes[side][i]));
}

static wk_tensor *as_leaf(const array *x, bool channels_last) {
    wk_tensor *tensor = x->tensor;
    if (channels_last)
        tensor = wk_permute(wk_contiguous(wk_permute(tensor, WK_SHAPE(0, 2, 3, 1))), WK_SHAPE(0, 3, 1, 2));
    return wk_detach(tensor);
}

static void check_layer(const layer *l, wk_dtype dtype, bool transposed, bool channels_last) {
    array *given[SIDES];
    array *wanted[SIDES];
    wk_tensor *tensors[SIDES];
    for (int side = 0; side < SIDES; side++) {
        given[side] = random_array(dtype, shape_of_side(l, side), transposed ? random_below(LAYOUT_COUNT) : PACKED);
        tensors[side] = as_leaf(given[side], channels_last);
    }
    find_references(l, given, wanted);

    wk_conv_options options = {sizeof options, .stride = wk_make_shape(l->stride, 2),
                               .padding = wk_make_shape(l->padding, 2), .dilation = wk_make_shape(l->dilation, 2),
                               .groups = l->groups};
    if (transposed) options.output_padding = WK_SHAPE(spare_room(l, 0) % l->stride[0], spare_room(l, 1) % l->stride[1]);

    const int from = transposed ? RESPONSES : IMAGE;
    const int to = transposed ? IMAGE : RESPONSES;
    wk_tensor *inputs[] = {wk_requires_grad_(tensors[from], true), wk_requires_grad_(tensors[WEIGHT], true)};
    wk_tensor *result = (transposed ? wk_conv_transpose2d : wk_conv2d)(inputs[0], inputs[1], NULL, &options);
    wk_tensor *gradients[2] = {0};
    expect_ok(wk_gradients(result, inputs, 2, WK_OPTIONS(wk_backward_options, .gradient = tensors[to]), gradients));

    expect_array(wk_detach(result), wanted[to]);
    expect_array(gradients[0], wanted[from]);
    expect_array(gradients[1], wanted[WEIGHT]);
}

static void results_and_gradients(void) {
    for (int i = 0; i < COUNT(layers); i++) {
        for (int form = 0; form < 3; form++) {
            for (int wide = 0; wide < 2; wide++) {
                begin_case("layer %d, %s", i, (const char *[]){"plain", "transposed", "channels last"}[form]);
                check_layer(&layers[i], wide ? WK_F32 : i % 2 ? WK_F16 : WK_BF16, form == 1, form == 2);
            }
        }
    }
}

// Hopper's tensor cores get an f32 in parts, which must not turn these into NaN or lose their last bits.
static void extreme_floats_keep_their_products(void) {
    static const double values[] = {INFINITY, -INFINITY, NAN, FLT_MAX, -0x1.fffffep-100, 0x1.555556p0, 0};
    static const double factors[] = {-1, 0.5, 0x1p-20, 1, -0.25, 0, INFINITY, -INFINITY};

    begin_case("extreme floats");
    const array *x = array_of(WK_F32, WK_SHAPE(1, 1, COUNT(values)), values);
    const array *weight = array_of(WK_F32, WK_SHAPE(COUNT(factors), 1, 1), factors);
    array *wanted = new_array(WK_F32, WK_SHAPE(1, COUNT(factors), COUNT(values)));
    for (int i = 0; i < wanted->count; i++) wanted->values[i] = factors[i / COUNT(values)] * values[i % COUNT(values)];
    expect_array(wk_conv1d(x->tensor, weight->tensor, NULL, NULL), wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(results_and_gradients), TEST(extreme_floats_keep_their_products)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
