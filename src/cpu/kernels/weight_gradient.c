// The gradient of an ungrouped convolution's weight, with no patch unfolded. The GEMM's tiles sum over pixels: their
// rows are the taps' stretches of the staged input (patches.h), read in place, and their columns are the responses.
//
// Where the weight has few blocks, the pixels are cut into chunks too, whose sums are added in order. The cuts depend
// on the shape alone, so results do not depend on the number of threads.
#include "core/ops/convolution.h"
#include "cpu/kernels/patches.h"

enum {
    TILE_PIXELS = LANES >= 16 ? 512 : 256,
    GROUP_CHANNELS = TILE_ROWS, // are staged together, and fill whole tiles with any number of taps
    BLOCK_ROWS = 576,
    BLOCK_OUTPUTS = 128,
    WANTED_ITEMS = 32,
    LEAST_CHUNK_PIXELS = 1024,
};

typedef struct gradient_job {
    const wk_view *x;
    const wk_view *responses;
    const wk_view *out;
    int64_t taps;
    tiling tiles;
    int64_t all_tiles;
    staging input;

    int64_t block_channels;
    int64_t channel_blocks;
    int64_t blocks;
    int64_t chunks;

    int64_t stride;
    int64_t block_words;
    float *sums; // [chunk][block][channel][tap][stride]
} gradient_job;

typedef struct block {
    int64_t first_channel;
    int64_t channels;
    int64_t first_output;
    int64_t outputs;
    float *sums;
} block;

typedef struct rooms {
    int64_t *offsets; // of a group's rows
    float *staged;
    float *panels;
} rooms;

static block block_of(const gradient_job *job, int64_t item) {
    block at = {
        .first_channel = item % job->channel_blocks * job->block_channels,
        .first_output = item % job->blocks / job->channel_blocks * BLOCK_OUTPUTS,
        .sums = job->sums + item * job->block_words,
    };
    at.channels = least(job->block_channels, job->out->sizes[1] - at.first_channel);
    at.outputs = least(BLOCK_OUTPUTS, job->out->sizes[0] - at.first_output);
    return at;
}

static void multiply_tile(const gradient_job *job, const block *at, const rooms *room, int64_t tile, bool add) {
    const wk_view *g = job->responses;
    const int64_t *counts = job->tiles.counts;
    const int64_t image = tile / counts[1] / counts[0];
    const int64_t top = tile / counts[1] % counts[0] * job->tiles.sizes[0];
    const int64_t left = tile % counts[1] * job->tiles.sizes[1];
    const int64_t pixels =
        least(job->tiles.sizes[0], g->sizes[2] - top) * least(job->tiles.sizes[1], g->sizes[3] - left);

    const char *first = row_at(g, image, at->first_output, top) + left * float_bytes(g->dtype);
    ISA(pack)(room->panels, (matrix){first, g->dtype, at->outputs, pixels, g->strides[1], 1}, PANEL);

    scalars rows = {.data = (const char *)room->staged, .steps = pixels, .step_bytes = sizeof(float)};
    rows.row_offsets = room->offsets;
    rows.upcoming = (matrix){.data = rows.data, .dtype = WK_F32};
    for (int64_t done = 0; done < at->channels; done += GROUP_CHANNELS) {
        const int64_t channels = least(GROUP_CHANNELS, at->channels - done);
        for (int64_t i = 0; i < channels; i++) {
            const char *channel = row_at(job->x, image, at->first_channel + done + i, 0);
            ISA(stage)(&job->input, room->staged + i * job->input.words, channel, top, left);
        }

        rows.rows = channels * job->taps;
        ISA(multiply_panels)
        (at->sums + done * job->taps * job->stride, job->stride, add, rows, room->panels, at->outputs);
    }
}

// An item is one chunk of one block.
static bool multiply_task(const void *context, int64_t begin, int64_t end) {
    const gradient_job *job = context;
    const int64_t offset_words = round_up(2 * job->taps * GROUP_CHANNELS, LANES);
    const int64_t staged_words = GROUP_CHANNELS * job->input.words;
    float *memory = scratch_floats(WK_SCRATCH_TASK, offset_words + staged_words + TILE_PIXELS * job->stride);
    if (!memory) return false;

    const rooms room = {(int64_t *)memory, memory + offset_words, memory + offset_words + staged_words};
    ISA(find_taps)(&job->input, false, room.offsets);
    for (int64_t row = job->taps; row < GROUP_CHANNELS * job->taps; row++)
        room.offsets[row] = room.offsets[row - job->taps] + job->input.words;

    for (int64_t item = begin; item < end; item++) {
        const block at = block_of(job, item);
        const int64_t chunk = item / job->blocks;
        const int64_t first = chunk * job->all_tiles / job->chunks;
        for (int64_t tile = first; tile < (chunk + 1) * job->all_tiles / job->chunks; tile++)
            multiply_tile(job, &at, &room, tile, tile > first);
    }
    return true;
}

// An item is LANES rows of one block.
static bool total_task(const void *context, int64_t begin, int64_t end) {
    const gradient_job *job = context;
    const int64_t parts = job->block_words / job->stride / LANES;
    const int64_t chunk_words = job->blocks * job->block_words;
    const wk_dtype dtype = job->out->dtype;

    for (int64_t item = begin; item < end; item++) {
        const block at = block_of(job, item / parts);
        const int64_t first = item % parts * LANES;
        const int64_t rows = least(LANES, at.channels * job->taps - first);

        for (int64_t output = 0; rows > 0 && output < at.outputs; output += LANES) {
            floats square[LANES] = {0};
            for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
                const float *sums = at.sums + chunk * chunk_words + first * job->stride + output;
                for (int64_t i = 0; i < rows; i++) square[i] += load(sums + i * job->stride);
            }

            transpose(square);
            for (int64_t i = 0; i < least(LANES, at.outputs - output); i++) {
                char *to = row_at(job->out, at.first_output + output + i, at.first_channel, 0);
                store_until(dtype, to, first, first + rows, square[i]);
            }
        }
    }
    return true;
}

wk_status ISA(weight_gradient)(const wk_call *call) {
    const wk_sliding *axes = call->attributes.spatial.convolution.axes;
    gradient_job job = {
        .x = call->inputs[WK_CONV_X], .responses = call->inputs[WK_CONV_RESPONSES], .out = call->outputs[0]};
    const int64_t outputs = job.out->sizes[0];
    const int64_t channels = job.out->sizes[1];
    if (channels != job.x->sizes[1]) return ISA(grouped_weight_gradient)(call);

    job.taps = axes[0].kernel * axes[1].kernel;
    job.tiles = plan_tiles(job.responses, TILE_PIXELS);
    job.all_tiles = job.x->sizes[0] * job.tiles.counts[0] * job.tiles.counts[1];
    job.input = ISA(plan_staging)(job.x, axes, job.tiles.sizes, false);

    job.block_channels = round_up(divide_up(channels, divide_up(channels * job.taps, BLOCK_ROWS)), GROUP_CHANNELS);
    job.channel_blocks = divide_up(channels, job.block_channels);
    job.blocks = job.channel_blocks * divide_up(outputs, BLOCK_OUTPUTS);

    const int64_t pixels = wk_view_numel(job.responses) / outputs;
    job.chunks = least(divide_up(WANTED_ITEMS, job.blocks), divide_up(pixels, LEAST_CHUNK_PIXELS));

    const int64_t block_rows = round_up(job.block_channels * job.taps, LANES);
    job.stride = round_up(least(outputs, BLOCK_OUTPUTS), LANES);
    job.block_words = block_rows * job.stride;
    job.sums = scratch_floats(WK_SCRATCH_SHARED, job.chunks * job.blocks * job.block_words);
    if (!job.sums) return wk_fail_scratch();

    const wk_status status =
        wk_parallel(multiply_task, &job, job.chunks * job.blocks, job.block_words / LANES * (pixels / job.chunks));
    if (status != WK_OK) return status;
    return wk_parallel(total_task, &job, job.blocks * block_rows / LANES, (job.chunks + 2) * job.stride);
}
