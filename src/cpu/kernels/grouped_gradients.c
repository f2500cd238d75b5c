// The gradients of convolutions with narrow groups, such as depthwise ones, which are too thin for the GEMM's tiles.
#include "cpu/kernels/patches.h"

#include "core/ops/convolution.h"

enum { TILE_PIXELS = 1024, TAPS_AT_ONCE = 9 };

// The weight's gradient: a tap's is the dot product of its staged stretch of the input with the responses.
typedef struct weight_job {
    const wk_view *x;
    const wk_view *responses;
    const wk_view *out;
    int64_t outputs; // of a group
    int64_t taps;    // rounded up to TAPS_AT_ONCE
    tiling tiles;
    staging input;
} weight_job;

// Adds to a vector of sums for each of TAPS_AT_ONCE taps.
static void add_dots(float *sums, const float *staged, const int64_t *offsets, const float *responses, int64_t pixels) {
    floats dots[TAPS_AT_ONCE] = {0};
    int64_t i = 0;
    for (; i + LANES <= pixels; i += LANES) {
        const floats response = load(responses + i);
        UNROLLED for (int tap = 0; tap < TAPS_AT_ONCE; tap++) {
            dots[tap] = multiply_add(load(staged + offsets[tap] + i), response, dots[tap]);
        }
    }

    if (i < pixels) {
        const floats response = load_until(WK_F32, responses, i, pixels);
        UNROLLED for (int tap = 0; tap < TAPS_AT_ONCE; tap++) {
            dots[tap] = multiply_add(first_lanes(load(staged + offsets[tap] + i), pixels - i, 0), response, dots[tap]);
        }
    }
    UNROLLED for (int64_t tap = 0; tap < TAPS_AT_ONCE; tap++)
        store(sums + tap * LANES, load(sums + tap * LANES) + dots[tap]);
}

// `room` holds the staged input, and then a tile of responses.
static void add_image(const weight_job *job, int64_t image, int64_t channel, const int64_t *offsets, float *sums,
                      float *room) {
    const wk_view *g = job->responses;
    const int64_t *sizes = job->tiles.sizes;
    const int64_t first_output = channel / job->out->sizes[1] * job->outputs;

    for (int64_t top = 0; top < g->sizes[2]; top += sizes[0]) {
        for (int64_t left = 0; left < g->sizes[3]; left += sizes[1]) {
            const int64_t pixels = least(sizes[0], g->sizes[2] - top) * least(sizes[1], g->sizes[3] - left);
            ISA(stage)(&job->input, room, row_at(job->x, image, channel, 0), top, left);

            for (int64_t output = 0; output < job->outputs; output++) {
                const run row = {row_at(g, image, first_output + output, top), g->dtype, 1};
                const float *responses = packed_as(WK_F32, skip(row, left), pixels, room + job->input.words);
                for (int64_t tap = 0; tap < job->taps; tap += TAPS_AT_ONCE)
                    add_dots(sums + (output * job->taps + tap) * LANES, room, offsets + tap, responses, pixels);
            }
        }
    }
}

// An item is a channel of the input.
static bool weight_task(const void *context, int64_t begin, int64_t end) {
    const weight_job *job = context;
    const wk_view *out = job->out;
    const int64_t offset_words = round_up(2 * job->taps, LANES);
    const int64_t sum_words = job->outputs * job->taps * LANES;

    float *memory = scratch_floats(WK_SCRATCH_TASK, offset_words + sum_words + job->input.words + TILE_PIXELS);
    if (!memory) return false;
    int64_t *offsets = memset(memory, 0, (size_t)offset_words * sizeof *memory);
    float *sums = memory + offset_words;
    ISA(find_taps)(&job->input, false, offsets);

    for (int64_t channel = begin; channel < end; channel++) {
        memset(sums, 0, (size_t)sum_words * sizeof *sums);
        for (int64_t image = 0; image < job->x->sizes[0]; image++)
            add_image(job, image, channel, offsets, sums, sums + sum_words);

        for (int64_t i = 0; i < job->outputs * job->taps; i++) sums[i] = sum_lanes(load(sums + i * LANES));
        for (int64_t output = 0; output < job->outputs; output++)
            copy_packed(row_at(out, channel / out->sizes[1] * job->outputs + output, channel % out->sizes[1], 0),
                        out->dtype, sums + output * job->taps, WK_F32, out->sizes[2] * out->sizes[3]);
    }
    return true;
}

wk_status ISA(grouped_weight_gradient)(const wk_call *call) {
    const wk_sliding *axes = call->attributes.spatial.convolution.axes;
    weight_job job = {
        .x = call->inputs[WK_CONV_X], .responses = call->inputs[WK_CONV_RESPONSES], .out = call->outputs[0]};
    const int64_t channels = job.x->sizes[1];
    job.outputs = job.out->sizes[0] / (channels / job.out->sizes[1]);
    job.taps = round_up(axes[0].kernel * axes[1].kernel, TAPS_AT_ONCE);
    job.tiles = plan_tiles(job.responses, TILE_PIXELS);
    job.input = ISA(plan_staging)(job.x, axes, job.tiles.sizes, false);

    const int64_t pixels = wk_view_numel(job.responses) / job.responses->sizes[1];
    return wk_parallel(weight_task, &job, channels, (job.outputs + 1) * job.taps * divide_up(pixels, LANES));
}

// The input's gradient, or any transposed convolution, where the stride along a row is 2. A row's even and odd outputs
// are each a sum of shifted rows of x, from a copy that has zeros on both sides, and are interleaved as they are
// stored.
typedef struct spread_job {
    const wk_view *x;
    const wk_view *weight;
    const wk_view *bias;
    const wk_view *out;
    wk_sliding down;
    wk_sliding across;
    int64_t channels; // of a group
    int64_t margin;   // before each row of the copy
    int64_t pitch;
} spread_job;

typedef struct term {
    const float *row;
    float weight;
} term;

// The terms of the even outputs of a row, and those of the odd.
typedef struct terms {
    term *lists[2];
    int64_t counts[2];
} terms;

static void find_terms(const spread_job *job, terms *found, const float *rows, const float *weights, int64_t y) {
    const int64_t height = job->x->sizes[2];
    found->counts[0] = found->counts[1] = 0;

    for (int64_t line = 0; line < job->down.kernel; line++) {
        const int64_t place = y + job->down.padding - line * job->down.dilation;
        const int64_t row = place / job->down.stride;
        if (place < 0 || row * job->down.stride != place || row >= height) continue;

        for (int64_t channel = 0; channel < job->channels; channel++) {
            const float *own = weights + (channel * job->down.kernel + line) * job->across.kernel;
            for (int64_t tap = 0; tap < job->across.kernel; tap++) {
                const int64_t shift = job->across.padding - tap * job->across.dilation;
                const int64_t phase = shift & 1;
                found->lists[phase][found->counts[phase]++] =
                    (term){rows + (channel * height + row) * job->pitch + (shift + phase) / 2, own[tap]};
            }
        }
    }
}

// The terms' rows are read `shift` words further on.
INLINE void spread_row(wk_dtype dtype, char *out, int64_t width, const terms found, int64_t shift, float bias) {
    for (int64_t i = 0; 2 * i < width; i += LANES) {
        floats sums[2];
        UNROLLED for (int phase = 0; phase < 2; phase++) {
            sums[phase] = splat(bias);
            for (const term *at = found.lists[phase]; at < found.lists[phase] + found.counts[phase]; at++)
                sums[phase] = multiply_add(splat(at->weight), load(at->row + shift + i), sums[phase]);
        }

        store_until(dtype, out, 2 * i, width, zip_low(sums[0], sums[1]));
        if (2 * i + LANES < width) store_until(dtype, out, 2 * i + LANES, width, zip_high(sums[0], sums[1]));
    }
}

// Away from the edges, rows that are a stride apart have the same terms, a row of x apart.
INLINE void spread_plane(wk_dtype dtype, const spread_job *job, char *plane, terms found, const float *rows,
                         const float *weights, float bias) {
    const wk_sliding down = job->down;
    const int64_t height = job->out->sizes[2];
    const int64_t row_bytes = job->out->strides[2] * float_bytes(dtype);
    const int64_t first_repeated = (down.kernel - 1) * down.dilation - down.padding + down.stride;
    const int64_t end_repeated = job->x->sizes[2] * down.stride - down.padding;

    for (int64_t top = 0; top < least(down.stride, height); top++) {
        for (int64_t y = top, shift = 0; y < height; y += down.stride, shift += job->pitch) {
            if (y == top || y < first_repeated || y >= end_repeated) {
                find_terms(job, &found, rows, weights, y);
                shift = 0;
            }
            spread_row(dtype, plane + y * row_bytes, job->out->sizes[3], found, shift, bias);
        }
    }
}

static void copy_group(const spread_job *job, float *rows, int64_t image, int64_t first_channel) {
    const wk_view *x = job->x;
    for (int64_t channel = 0; channel < job->channels; channel++) {
        const grid to = {{(char *)(rows + channel * x->sizes[2] * job->pitch), WK_F32, 1}, job->pitch};
        const grid from = {{row_at(x, image, first_channel + channel, 0), x->dtype, x->strides[3]}, x->strides[2]};
        ISA(copy_grid)(to, from, x->sizes[2], x->sizes[3]);
    }
}

static void copy_weights(const spread_job *job, float *to, int64_t first_channel, int64_t output) {
    const wk_view *weight = job->weight;
    for (int64_t channel = 0; channel < job->channels; channel++)
        for (int64_t line = 0; line < job->down.kernel; line++, to += job->across.kernel) {
            const run from = {row_at(weight, first_channel + channel, output, line), weight->dtype, weight->strides[3]};
            copy_run((run){(char *)to, WK_F32, 1}, from, job->across.kernel);
        }
}

// An item is a plane of the output.
static bool spread_task(const void *context, int64_t begin, int64_t end) {
    const spread_job *job = context;
    const wk_view *out = job->out;
    const int64_t outputs = job->weight->sizes[1];
    const int64_t taps = job->channels * job->down.kernel * job->across.kernel;
    const int64_t row_words = job->channels * job->x->sizes[2] * job->pitch;

    term *lists =
        wk_scratch(WK_SCRATCH_TASK, 2 * (size_t)taps * sizeof(term) + (size_t)(taps + row_words) * sizeof(float));
    if (!lists) return false;
    const terms found = {.lists = {lists, lists + taps}};
    float *weights = (float *)(lists + 2 * taps);
    float *rows = (float *)memset(weights + taps, 0, (size_t)row_words * sizeof(float)) + job->margin;

    for (int64_t item = begin; item < end; item++) {
        const int64_t image = item / out->sizes[1];
        const int64_t output = item % out->sizes[1];
        const int64_t first_channel = output / outputs * job->channels;
        const float bias = job->bias ? (float)real_at(out->dtype, element_at(job->bias, 0), output) : 0;
        if (item == begin || output % outputs == 0) copy_group(job, rows, image, first_channel);
        copy_weights(job, weights, first_channel, output % outputs);

        if (out->dtype == WK_F32)
            spread_plane(WK_F32, job, row_at(out, image, output, 0), found, rows, weights, bias);
        else
            spread_plane(out->dtype, job, row_at(out, image, output, 0), found, rows, weights, bias);
    }
    return true;
}

wk_status ISA(grouped_transposed_convolution)(const wk_call *call) {
    const wk_sliding *axes = call->attributes.spatial.convolution.axes;
    spread_job job = {call->inputs[WK_CONV_X],
                      call->inputs[WK_CONV_WEIGHT],
                      call->inputs[WK_CONV_BIAS],
                      call->outputs[0],
                      .down = axes[0],
                      .across = axes[1]};
    const int64_t *sizes = job.out->sizes;
    job.channels = job.x->sizes[1] / (sizes[1] / job.weight->sizes[1]);
    job.margin = (job.across.kernel - 1) * job.across.dilation / 2 + 1;

    const int64_t farthest = round_up(divide_up(sizes[3], 2), LANES) + job.across.padding / 2 + 1;
    job.pitch = job.margin + most(job.x->sizes[3], farthest);
    return wk_parallel(spread_task, &job, sizes[0] * sizes[1], sizes[2] * sizes[3] * job.channels);
}
