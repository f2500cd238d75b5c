// Resizing in fixed point, with the rounding of torchvision or of Pillow.
//
// Both filter along the rows, round to bytes, and filter along the columns. They differ in the weights: Pillow's have
// 22 fraction bits, and PyTorch's as many as let an axis's largest fit in 16. Here a weight of Pillow's is two of 16
// bits, so one kernel serves both, and both axes. It makes four quads of bytes at once, two taps a step.
#include "formats/image/resize.h"

#include <math.h>
#include <stdlib.h>

#include "core/array.h"
#include "formats/image/quad.h"

enum { QUADS = 4, QUAD_BYTES = 4, MOST_FRACTION_BITS = 22, LOW_BITS = 8 };

// The kernel reads and writes this far past the pixels that it needs, at most.
enum { SLACK = 32 };

// Which inputs make an output. `count` may include one past the end, with no weight.
typedef struct window {
    int64_t first;
    int64_t count;
} window;

typedef struct axis {
    int64_t taps; // the room for each window's weights; even
    window *windows;
    int16_t *weights;
    int16_t *low_weights; // the last LOW_BITS of each, or NULL if `weights` holds them whole
    int fraction_bits;
} axis;

static double filter_at(wk_image_filter filter, double distance) {
    const double x = fabs(distance);
    if (filter == WK_IMAGE_BILINEAR) return x < 1 ? 1 - x : 0;

    // Keys' cubic, with a = -1/2.
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double reach(wk_image_filter filter, double scale) {
    return (filter == WK_IMAGE_BILINEAR ? 1 : 2) * fmax(scale, 1);
}

static window weigh_window(double *weights, int64_t index, int64_t inputs, double scale, wk_image_filter filter) {
    const double centre = ((double)index + 0.5) * scale;
    const double step = 1 / fmax(scale, 1);
    const int64_t first = (int64_t)fmax(centre - reach(filter, scale) + 0.5, 0);
    const int64_t count = (int64_t)fmin(centre + reach(filter, scale) + 0.5, (double)inputs) - first;

    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        weights[i] = filter_at(filter, ((double)(first + i) - centre + 0.5) * step);
        total += weights[i];
    }
    for (int64_t i = 0; i < count; i++) weights[i] /= total;
    return (window){first, count + count % 2};
}

static int fitting_bits(const double *weights, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++) largest = weights[i] > largest ? weights[i] : largest;

    int bits = MOST_FRACTION_BITS;
    while (ldexp(largest, bits) + 0.5 >= INT16_MAX + 1) bits--;
    return bits;
}

static void round_weights(axis *plan, const double *exact, size_t count) {
    plan->fraction_bits = plan->low_weights ? MOST_FRACTION_BITS : fitting_bits(exact, count);
    const double one = ldexp(1, plan->fraction_bits);
    for (size_t i = 0; i < count; i++) {
        const int32_t weight = (int32_t)(exact[i] * one + copysign(0.5, exact[i]));
        plan->weights[i] = (int16_t)(plan->low_weights ? weight >> LOW_BITS : weight);
        if (plan->low_weights) plan->low_weights[i] = (int16_t)(weight & ((1 << LOW_BITS) - 1));
    }
}

// Free the plan after a failure too.
static bool plan_axis(axis *plan, int64_t inputs, int64_t outputs, const wk_image_preparation *how) {
    const double scale = (double)inputs / (double)outputs;
    plan->taps = 2 * (int64_t)ceil(reach(how->filter, scale)) + 2;

    const size_t count = (size_t)(plan->taps * outputs);
    double *exact = calloc(count, sizeof *exact);
    plan->windows = calloc((size_t)outputs, sizeof *plan->windows);
    plan->weights = calloc(count, (how->like_pillow ? 2 : 1) * sizeof *plan->weights);
    const bool has_room = exact && plan->windows && plan->weights;
    if (has_room) {
        plan->low_weights = how->like_pillow ? plan->weights + count : NULL;
        for (int64_t i = 0; i < outputs; i++)
            plan->windows[i] = weigh_window(exact + i * plan->taps, i, inputs, scale, how->filter);
        round_weights(plan, exact, count);
    }
    free(exact);
    return has_room;
}

// Makes output `index` of four lines. Their first quads lie `line_step` apart, and a line's inputs `input_step`.
static inline __attribute__((always_inline)) void filter_quads(const axis *plan, int64_t index, const uint8_t *lines,
                                                               int64_t line_step, int64_t input_step, uint8_t *out,
                                                               int64_t out_step) {
    const window taken = plan->windows[index];
    const uint8_t *in = lines + taken.first * input_step;
    const int16_t *weights = plan->weights + index * plan->taps;
    wk_quad sums[QUADS] = {{0}};

    if (plan->low_weights) {
        const int16_t *low_weights = plan->low_weights + index * plan->taps;
        for (int64_t tap = 0; tap < taken.count; tap += 2, in += 2 * input_step) {
            for (int line = 0; line < QUADS; line++) {
                const uint8_t *first = in + line * line_step;
                sums[line] += wk_quad_weigh(first, first + input_step, weights + tap) * (1 << LOW_BITS) +
                              wk_quad_weigh(first, first + input_step, low_weights + tap);
            }
        }
    } else {
        for (int64_t tap = 0; tap < taken.count; tap += 2, in += 2 * input_step) {
            for (int line = 0; line < QUADS; line++) {
                const uint8_t *first = in + line * line_step;
                sums[line] += wk_quad_weigh(first, first + input_step, weights + tap);
            }
        }
    }

    const int bits = plan->fraction_bits;
    for (int line = 0; line < QUADS; line++)
        wk_quad_store(out + line * out_step, (sums[line] + (1 << (bits - 1))) >> bits);
}

// A quad is a pixel and a stray byte, so four rows at a time pass through buffers with slack.
static bool resize_rows(const wk_raster *from, const wk_raster *to, const axis *plan) {
    const int64_t in_bytes = from->width * WK_CHANNELS;
    const int64_t out_bytes = to->width * WK_CHANNELS;
    uint8_t *in = calloc(QUADS, (size_t)(in_bytes + SLACK + out_bytes + SLACK));
    if (!in) return false;

    uint8_t *out = in + QUADS * (in_bytes + SLACK);
    for (int64_t top = 0; top < from->height; top += QUADS) {
        const int64_t rows = from->height - top < QUADS ? from->height - top : QUADS;
        memcpy(in, from->pixels + top * in_bytes, (size_t)(rows * in_bytes));
        for (int64_t x = 0; x < to->width; x++)
            filter_quads(plan, x, in, in_bytes, WK_CHANNELS, out + x * WK_CHANNELS, out_bytes + SLACK);
        for (int64_t row = 0; row < rows; row++)
            memcpy(to->pixels + (top + row) * out_bytes, out + row * (out_bytes + SLACK), (size_t)out_bytes);
    }
    free(in);
    return true;
}

// What a row writes past its end, the next one overwrites.
static bool resize_columns(const wk_raster *from, const wk_raster *to, const axis *plan) {
    const int64_t row_bytes = from->width * WK_CHANNELS;
    for (int64_t y = 0; y < to->height; y++)
        for (int64_t at = 0; at < row_bytes; at += (int64_t)QUADS * QUAD_BYTES)
            filter_quads(plan, y, from->pixels + at, QUAD_BYTES, row_bytes, to->pixels + y * row_bytes + at,
                         QUAD_BYTES);
    return true;
}

// Changes one side, or copies. The result has a spare row and slack, which a change of height needs of `from`.
static wk_status resize_side(const wk_raster *from, wk_raster *to, const wk_image_preparation *how) {
    const size_t row_bytes = (size_t)to->width * WK_CHANNELS;
    const size_t bytes = (size_t)to->height * row_bytes;
    to->pixels = malloc(bytes + row_bytes + SLACK);
    if (!to->pixels) return wk_fail_host_memory();
    memset(to->pixels + bytes, 0, row_bytes + SLACK);

    axis plan = {0};
    bool done = true;
    if (to->width != from->width)
        done = plan_axis(&plan, from->width, to->width, how) && resize_rows(from, to, &plan);
    else if (to->height != from->height)
        done = plan_axis(&plan, from->height, to->height, how) && resize_columns(from, to, &plan);
    else
        memcpy(to->pixels, from->pixels, bytes);

    free(plan.windows);
    free(plan.weights);
    if (done) return WK_OK;

    free(to->pixels);
    to->pixels = NULL;
    return wk_fail_host_memory();
}

wk_status wk_resize_raster(const wk_raster *from, wk_raster *to, const wk_image_preparation *how) {
    // Pillow starts with the columns if they shrink, and by over twice as many pixels as the rows do.
    const int64_t lost_rows = from->height - to->height;
    const bool columns_first = how->like_pillow && lost_rows > 0 && lost_rows > 2 * (from->width - to->width);

    wk_raster stages[] = {
        {.height = from->height, .width = columns_first ? from->width : to->width},
        {.height = to->height, .width = columns_first ? from->width : to->width},
    };
    wk_status status = resize_side(from, &stages[0], how);
    if (status == WK_OK) status = resize_side(&stages[0], columns_first ? &stages[1] : to, how);
    if (status == WK_OK && columns_first) status = resize_side(&stages[1], to, how);

    free(stages[0].pixels);
    free(stages[1].pixels);
    return status;
}
