// Convolution, a tile of pixels at a time. The weights are the rows of the GEMM's tiles and are read in place; the
// staged input (patches.h) is packed into its panels, a slab of the depth at a time, so unfolded patches never leave
// L2. A group with too few outputs to fill a tile is summed straight from the staged input.
#include "core/ops/convolution.h"
#include "cpu/amx.h"
#include "cpu/kernels/patches.h"
#include "cpu/kernels/wide_gemm.h"

enum {
    TILE_PIXELS = 256,
    DIRECT_PIXELS = 1024,
    SLAB_WORDS = (LANES >= 16 ? 64 : 32) << 10,
    GROUP_ROWS = 48, // whole tiles and whole vectors
    MOST_ROWS = 11 * GROUP_ROWS,
    ITEMS_PER_THREAD = 2,
};

typedef struct conv_job {
    const wk_view *x;
    const wk_view *weight;
    const wk_view *bias;
    const wk_view *out;
    const wk_sliding *axes;
    bool mirrored;
    bool pointwise;
    bool direct;

    int64_t groups;
    int64_t outputs; // of a group
    int64_t taps;
    int64_t depth;

    tiling tiles;
    int64_t block_rows; // output channels of an item
    int64_t blocks;
    int64_t slab_depth;
    int64_t stride; // of the sums
    staging input;
} conv_job;

// One item: a block of one group's output channels, over one tile of one image.
typedef struct tile {
    const char *x; // the group's first channel
    int64_t top;
    int64_t left;
    int64_t pixels;
    int64_t stretch; // from its first pixel to its last, when staged
    matrix weights;
    const char *bias;
    char *out;
} tile;

typedef struct rooms {
    int64_t *offsets; // of the taps
    float *staged;    // two channels, since a pair of bf16 may straddle them
    float *sums;
    float *panels;
    float *rows;
} rooms;

static tile tile_of(const conv_job *job, int64_t item) {
    const int64_t *sizes = job->out->sizes;
    const int64_t first = item % job->blocks * job->block_rows;
    const int64_t place = item / job->blocks % (job->tiles.counts[0] * job->tiles.counts[1]);
    const int64_t plane = item / job->blocks / (job->tiles.counts[0] * job->tiles.counts[1]);
    const int64_t image = plane / job->groups;
    const int64_t group = plane % job->groups;
    const int64_t output = group * job->outputs + first;

    tile at = {
        .x = element_at(job->x, image * job->x->strides[0] + group * job->weight->sizes[1] * job->x->strides[1]),
        .top = place / job->tiles.counts[1] * job->tiles.sizes[0],
        .left = place % job->tiles.counts[1] * job->tiles.sizes[1],
        .weights = {element_at(job->weight, output * job->depth), job->weight->dtype,
                    least(job->block_rows, job->outputs - first), job->depth, job->depth, 1},
        .bias = job->bias ? element_at(job->bias, output) : NULL,
    };
    const int64_t rows = least(job->tiles.sizes[0], sizes[2] - at.top);
    const int64_t columns = least(job->tiles.sizes[1], sizes[3] - at.left);
    at.pixels = rows * columns;
    at.stretch = (rows - 1) * job->input.across.extent + columns;
    at.out = element_at(job->out, ((image * sizes[1] + output) * sizes[2] + at.top) * sizes[3] + at.left);
    return at;
}

INLINE void finish_as(wk_dtype dtype, const conv_job *job, const tile *at, const float *sums, int64_t first,
                      int64_t count) {
    const int64_t plane_bytes = job->out->sizes[2] * job->out->sizes[3] * float_bytes(dtype);
    const int64_t pixels = at->pixels;
    const int64_t pitch = job->input.across.extent;
    const int64_t length = job->tiles.sizes[0] > 1 && pitch > job->tiles.sizes[1] ? job->tiles.sizes[1] : pixels;

    // Where the sums have gaps, what runs over the end of one row is overwritten by the next.
    for (int64_t row = first; row < first + count; row++) {
        const float bias = at->bias ? (float)real_at(dtype, at->bias, row) : 0;
        const float *from = sums + row * job->stride;
        char *to = at->out + row * plane_bytes;
        for (int64_t done = 0; done < pixels; done += length, from += pitch)
            for (int64_t i = 0; i < length; i += LANES) store_until(dtype, to, done + i, pixels, load(from + i) + bias);
    }
}

// Adds the bias to `count` rows of sums, and stores them.
static void finish(const conv_job *job, const tile *at, const float *sums, int64_t first, int64_t count) {
    if (job->out->dtype == WK_F32)
        finish_as(WK_F32, job, at, sums, first, count);
    else if (job->out->dtype == WK_BF16)
        finish_as(WK_BF16, job, at, sums, first, count);
    else
        finish_as(WK_F16, job, at, sums, first, count);
}

static void stage_channel(const conv_job *job, const tile *at, int64_t channel, float *room) {
    ISA(stage)(&job->input, room, at->x + channel * job->x->strides[1] * float_bytes(job->x->dtype), at->top, at->left);
}

static void sum_directly(const conv_job *job, const tile *at, const rooms *room) {
    enum { VECTORS = 4 };
    const int64_t taps = job->taps;

    for (int64_t channel = 0; channel < job->weight->sizes[1]; channel++) {
        stage_channel(job, at, channel, room->staged);

        for (int64_t row = 0; row < at->weights.lines; row++) {
            const matrix kernel = some_depth(some_lines(at->weights, row, 1), channel * taps, taps);
            const float *weights = packed_as(WK_F32, (run){(char *)kernel.data, kernel.dtype, 1}, taps, room->rows);

            for (int64_t first = 0; first < at->stretch; first += (int64_t)VECTORS * LANES) {
                float *to = room->sums + row * job->stride + first;
                floats sums[VECTORS];
                UNROLLED for (int64_t i = 0; i < VECTORS; i++) sums[i] = channel ? load(to + i * LANES) : splat(0);
                for (int64_t tap = 0; tap < taps; tap++) {
                    const float *from = room->staged + room->offsets[tap] + first;
                    UNROLLED for (int64_t i = 0; i < VECTORS; i++) {
                        sums[i] = multiply_add(splat(weights[tap]), load(from + i * LANES), sums[i]);
                    }
                }
                UNROLLED for (int64_t i = 0; i < VECTORS; i++) store(to + i * LANES, sums[i]);
            }
        }
    }
    finish(job, at, room->sums, 0, at->weights.lines);
}

// Writes one step of every panel, from one tap or from a pair.
INLINE void pack_step(bool paired, float *panels, int64_t step, int64_t steps, int64_t pixels,
                      const float *const from[2]) {
    for (int64_t first = 0; first < pixels; first += PANEL) {
        const int64_t width = least(PANEL, round_up(pixels - first, LANES));
        float *to = panels + first * steps + step * width;

        UNROLLED for (int64_t i = 0; i < PANEL; i += LANES) {
            if (i >= width) break;
            words value = (words)load(from[0] + first + i);
            if (paired) value = value >> 16 | (from[1] ? (words)load(from[1] + first + i) : (words){0});
            store(to + i, (floats)value);
        }
    }
}

static void pack_patches(const conv_job *job, const tile *at, const rooms *room, int64_t first, int64_t depth) {
    const wk_view *x = job->x;
    if (job->pointwise) {
        const matrix whole = {at->x,        x->dtype, x->sizes[3], job->depth, x->sizes[3] > 1 ? x->strides[3] : 1,
                              x->strides[1]};
        ISA(pack)(room->panels, some_depth(some_lines(whole, at->left, at->pixels), first, depth), PANEL);
        return;
    }

    const bool paired = is_paired(x->dtype);
    int64_t channel = first / job->taps;
    int64_t tap = first % job->taps;
    const float *from[2] = {0};
    for (int64_t i = 0; i < depth; i++) {
        float *staged = room->staged + (paired ? channel % 2 * job->input.words : 0);
        if (tap == 0 || i == 0) stage_channel(job, at, channel, staged);

        from[1] = NULL;
        from[paired ? i % 2 : 0] = staged + room->offsets[tap];
        if (!paired)
            pack_step(false, room->panels, i, depth, at->pixels, from);
        else if (i % 2 == 1 || i == depth - 1)
            pack_step(true, room->panels, i / 2, divide_up(depth, 2), at->pixels, from);

        channel += ++tap == job->taps;
        if (tap == job->taps) tap = 0;
    }
}

static void sum_by_tiles(const conv_job *job, const tile *at, const rooms *room) {
    for (int64_t first = 0; first < job->depth; first += job->slab_depth) {
        const matrix slab = some_depth(at->weights, first, job->slab_depth);
        pack_patches(job, at, room, first, slab.depth);

        for (int64_t row = 0; row < slab.lines; row += GROUP_ROWS) {
            const scalars group = ISA(as_scalars)(some_lines(slab, row, GROUP_ROWS), room->rows);
            ISA(multiply_panels)
            (room->sums + row * job->stride, job->stride, first > 0, group, room->panels, at->pixels);
            if (first + slab.depth == job->depth) finish(job, at, room->sums, row, group.rows);
        }
    }
}

static bool float_task(const void *context, int64_t begin, int64_t end) {
    const conv_job *job = context;
    const int64_t steps = job->direct ? 0 : job->slab_depth / (is_paired(job->x->dtype) ? 2 : 1);
    const int64_t offset_words = round_up(2 * job->taps, LANES);
    const int64_t sum_words = round_up(job->block_rows, TILE_ROWS) * job->stride;
    const int64_t row_words = job->direct ? job->taps : GROUP_ROWS * steps;

    float *memory = scratch_floats(WK_SCRATCH_TASK,
                                   offset_words + 2 * job->input.words + sum_words + steps * job->stride + row_words);
    if (!memory) return false;

    rooms room = {.offsets = (int64_t *)memory, .staged = memory + offset_words};
    room.sums = room.staged + 2 * job->input.words;
    room.panels = room.sums + sum_words;
    room.rows = room.panels + steps * job->stride;
    ISA(find_taps)(&job->input, job->mirrored, room.offsets);

    for (int64_t item = begin; item < end; item++) {
        const tile at = tile_of(job, item);
        if (job->direct)
            sum_directly(job, &at, &room);
        else
            sum_by_tiles(job, &at, &room);
    }
    return true;
}

// Fills patches[depth][pixels].
static void unfold_doubles(const conv_job *job, const tile *at, double *patches) {
    const wk_view *x = job->x;
    const wk_sliding down = job->axes[0];
    const wk_sliding across = job->axes[1];
    const int64_t columns = least(at->pixels, job->tiles.sizes[1]);

    for (int64_t step = 0; step < job->depth; step++) {
        const int64_t tap = job->mirrored ? job->taps - 1 - step % job->taps : step % job->taps;
        const double *channel = (const double *)at->x + step / job->taps * x->strides[1];
        const int64_t left = at->left * across.stride - across.padding + tap % across.kernel * across.dilation;
        int64_t y = at->top * down.stride - down.padding + tap / across.kernel * down.dilation;

        for (int64_t done = 0; done < at->pixels; done += columns, y += down.stride) {
            for (int64_t i = 0, column = left; i < columns; i++, column += across.stride) {
                const bool inside = y >= 0 && y < x->sizes[2] && column >= 0 && column < x->sizes[3];
                *patches++ = inside ? channel[y * x->strides[2] + column * x->strides[3]] : 0;
            }
        }
    }
}

static bool double_task(const void *context, int64_t begin, int64_t end) {
    const conv_job *job = context;
    double *patches = wk_scratch(WK_SCRATCH_OPERAND,
                                 (size_t)(job->depth * job->tiles.sizes[0] * job->tiles.sizes[1]) * sizeof(double));
    if (!patches) return false;

    for (int64_t item = begin; item < end; item++) {
        const tile at = tile_of(job, item);
        if (item == begin || item % job->blocks == 0) unfold_doubles(job, &at, patches);

        const wide_block block = {
            .a = at.weights,
            .b = {(const char *)patches, WK_F64, at.pixels, job->depth, 1, at.pixels},
            .bias = at.bias,
            .bias_strides = {1, 0},
            .out = at.out,
            .out_stride = job->out->sizes[2] * job->out->sizes[3],
        };
        if (!ISA(multiply_wide_block)(&block)) return false;
    }
    return true;
}

wk_status ISA(convolution)(const wk_call *call) {
    if (call->inputs[WK_CONV_RESPONSES]) return ISA(weight_gradient)(call);
    if (wk_is_transposed_convolution(call->op)) return ISA(grouped_transposed_convolution)(call);

    conv_job job = {
        .x = call->inputs[0],
        .weight = call->inputs[1],
        .bias = call->inputs[2],
        .out = call->outputs[0],
        .axes = call->attributes.spatial.convolution.axes,
        .mirrored = call->attributes.spatial.convolution.mirrored,
    };
    job.groups = job.x->sizes[1] / job.weight->sizes[1];
    job.outputs = job.out->sizes[1] / job.groups;
    job.taps = job.axes[0].kernel * job.axes[1].kernel;
    job.depth = job.weight->sizes[1] * job.taps;
    job.pointwise = wk_is_pointwise(job.axes, job.x, job.out);
    job.direct = job.outputs < TILE_ROWS && (job.x->strides[3] == 1 || job.x->sizes[3] == 1);

    const bool wide = job.x->dtype == WK_F64;
    job.tiles = plan_tiles(job.out, wide ? WIDE_COLUMNS : job.direct ? DIRECT_PIXELS : TILE_PIXELS);
    const int64_t pixels = job.tiles.sizes[0] * job.tiles.sizes[1];
    const int64_t tiles = job.x->sizes[0] * job.groups * job.tiles.counts[0] * job.tiles.counts[1];

    // Each block packs the tile again, so there are only as many as the threads and the cache need.
    const int threads = wk_get_num_threads();
    const int64_t wanted = threads > 1 ? divide_up((int64_t)ITEMS_PER_THREAD * threads, tiles) : 1;
    const int64_t blocks = most(least(tiles == 1 ? threads : wanted, divide_up(job.outputs, GROUP_ROWS)),
                                divide_up(job.outputs, wide ? WIDE_ROWS : MOST_ROWS));

    // AMX rounds in its own way and takes only groups that fill its registers, so the threads must not move the groups.
    const bool on_amx = !job.direct && is_paired(job.x->dtype) && wk_cpu_has_amx();
    job.block_rows = round_up(divide_up(job.outputs, blocks), on_amx ? GROUP_ROWS : TILE_ROWS);
    job.blocks = divide_up(job.outputs, job.block_rows);

    const int64_t cycles = (least(job.block_rows, job.outputs) + 2) * divide_up(pixels, LANES) * job.depth;
    if (wide) return wk_parallel(double_task, &job, tiles * job.blocks, 4 * cycles);

    job.input = ISA(plan_staging)(job.x, job.axes, job.tiles.sizes, job.direct);
    const int64_t stretch = (job.tiles.sizes[0] - 1) * job.input.across.extent + job.tiles.sizes[1];

    // An odd number of vectors spreads a column of the sums over the cache's sets.
    job.stride = round_up(stretch, (int64_t)4 * LANES) + LANES;
    const int64_t pair = is_paired(job.x->dtype) ? 2 : 1;
    const int64_t slabs = divide_up(job.depth, pair * SLAB_WORDS / round_up(pixels, PANEL));
    job.slab_depth = round_up(divide_up(job.depth, slabs), pair * LANES);
    return wk_parallel(float_task, &job, tiles * job.blocks, cycles);
}
