// Choosing chunks, teams and parts.
#include "gpu/ops/lines.h"

#include <string.h>

enum {
    MAX_WIDTH = 8,
    SMALL_STATES = 32,      // bytes, for all the lines of a thread
    COLUMN_BYTES = 256,     // that a threadgroup reads in one run, where it can
    FEW_BATCHES = 4,        // a thread does this many sooner than a second kernel could start
    PART_BATCHES = 8,       // few enough that the last threadgroups to run do not leave the memory idle for long
    ACCURATE_BATCHES = 256, // that one thread may add up
    MAX_PARTS = 4096,       // unless accuracy needs more
    BUSY_GROUPS = 4,        // on each core
    PLENTY_OF_GROUPS = 16,
};

static int copy_axes(wk_line_axis *axes, const wk_walk *walk) {
    for (int i = 0; i < walk->rank; i++) {
        const int axis = walk->rank - 1 - i;
        axes[i] = (wk_line_axis){walk->sizes[axis], walk->strides[0][axis], walk->strides[1][axis]};
    }
    return walk->rank;
}

// The OR of the strides of the axes from `first` outward.
static int64_t stride_bits(const wk_line_axis *axes, int first, int rank) {
    int64_t bits = 0;
    for (int axis = first; axis < rank; axis++) bits |= axes[axis].size > 1 ? axes[axis].stride : 0;
    return bits;
}

wk_gpu_lines wk_gpu_lines_of(const wk_view *x, unsigned axes, bool reduces) {
    const wk_lines found = wk_lines_of(x, axes, reduces);
    wk_gpu_lines lines = {x, 1, found.interleaved, WK_LINE_THREADS,
                          .parameters = {.lines = found.count, .length = found.length}};

    wk_line_parameters *p = &lines.parameters;
    p->kept_rank = copy_axes(p->kept, &found.kept);
    p->along_rank = copy_axes(p->along, &found.along);
    p->step = p->along[0].stride;
    p->out_step = p->along[0].out_stride;
    p->flags = p->kept[0].out_stride == 1 ? WK_LINE_PACKED_OUT : 0;

    const int width = (int)wk_clamp(WK_CHUNK_BYTES / (int64_t)wk_dtype_bytes(x->dtype, 1), 1, MAX_WIDTH);
    const wk_line_axis *inner = lines.columns ? p->kept : p->along;
    const int64_t bits = x->offset | inner->size | stride_bits(p->kept, lines.columns, p->kept_rank) |
                         stride_bits(p->along, !lines.columns, p->along_rank);
    if (inner->stride == 1 && (bits & (width - 1)) == 0 && (reduces || lines.columns || p->out_step == 1))
        lines.width = width;
    return lines;
}

void wk_gpu_set_teams(wk_gpu_lines *lines, int team) {
    wk_line_parameters *p = &lines->parameters;
    const int lines_per_team = lines->columns ? lines->width : 1;
    if (team > 1 && team < lines_per_team) team = lines_per_team;

    if (lines->threads < team) lines->threads = team;
    p->team_bits = (uint32_t)__builtin_ctz((unsigned)team);
    p->slot_bits = (uint32_t)__builtin_ctz((unsigned)lines->threads) - p->team_bits;
    p->tiles = (uint32_t)wk_divide_up(p->lines, (int64_t)lines_per_team << p->slot_bits);
    p->parts = 1;
    p->part_length = (uint32_t)p->length;
}

static int batch_of(const wk_gpu_lines *lines) {
    return lines->width == 1 ? WK_ELEMENT_BATCH : WK_CHUNK_BATCH;
}

// A team grows past a SIMD-group, and so needs a barrier, only if its line is long or the cores lack work.
static int row_team(const wk_gpu *gpu, const wk_gpu_lines *lines, int64_t batches) {
    const int64_t wanted_threads = (int64_t)gpu->cores * BUSY_GROUPS * WK_LINE_THREADS;
    int team = wk_power_of_two(batches, 1, WK_SIMD_WIDTH);
    while (team < WK_LINE_THREADS && team < batches &&
           (batches > (int64_t)team * FEW_BATCHES || lines->parameters.lines * team < wanted_threads))
        team *= 2;
    return team;
}

// Tiles are wide for the memory's sake, unless narrow ones give every core work in a single launch.
static int column_team(const wk_gpu *gpu, const wk_gpu_lines *lines, int64_t batches) {
    const int64_t slots = lines->parameters.lines / lines->width;
    const int widest = lines->width == 1 ? WK_SIMD_WIDTH : COLUMN_BYTES / WK_CHUNK_BYTES;
    const int across = wk_power_of_two(lines->parameters.kept[0].size / lines->width, 1, widest);
    const int wide = wk_power_of_two(batches, 1, WK_LINE_THREADS / across);

    int narrow = wide;
    while (narrow < WK_LINE_THREADS && narrow < batches &&
           slots * narrow < (int64_t)gpu->cores * WK_LINE_THREADS * 3 / 4)
        narrow *= 2;
    if (batches <= (int64_t)narrow * FEW_BATCHES && narrow > wide) return narrow;

    // With lines enough, short ones are not worth a join.
    const bool plenty = slots >= (int64_t)gpu->cores * PLENTY_OF_GROUPS * WK_LINE_THREADS;
    return plenty && batches <= PART_BATCHES ? 1 : wide;
}

// `batches` is each thread's share of a whole line.
static int64_t part_count(const wk_gpu *gpu, const wk_line_parameters *p, int64_t batches) {
    const int64_t fewest = wk_divide_up(batches, ACCURATE_BATCHES);
    if (batches <= FEW_BATCHES || p->tiles >= (int64_t)gpu->cores * PLENTY_OF_GROUPS) return fewest;

    const int64_t busy = (int64_t)gpu->cores * BUSY_GROUPS / p->tiles;
    int64_t parts = wk_clamp(busy, wk_divide_up(batches, PART_BATCHES), batches);

    // Some kernels have each part read the states of all the others.
    while (parts > MAX_PARTS || parts * parts > p->length) parts /= 2;
    return parts > fewest ? parts : fewest;
}

void wk_gpu_share_lines(const wk_gpu *gpu, wk_gpu_lines *lines) {
    wk_line_parameters *p = &lines->parameters;
    const int64_t batches = wk_divide_up(wk_gpu_line_chunks(lines), batch_of(lines));
    wk_gpu_set_teams(lines, lines->columns ? column_team(gpu, lines, batches) : row_team(gpu, lines, batches));

    const int64_t rounds = wk_divide_up(batches, (int64_t)1 << p->team_bits);
    const int64_t round_length = (int64_t)batch_of(lines) * (lines->columns ? 1 : lines->width) << p->team_bits;
    p->part_length = (uint32_t)(wk_divide_up(rounds, part_count(gpu, p, rounds)) * round_length);
    p->parts = (uint32_t)wk_divide_up(p->length, p->part_length);
}

wk_gpu_launch wk_gpu_line_launch(const wk_gpu_lines *lines, wk_gpu_variant variant, size_t state_bytes, int joins) {
    const size_t thread_bytes = state_bytes * (size_t)(lines->columns ? lines->width : 1);
    const size_t join_bytes = lines->columns ? thread_bytes * (size_t)lines->threads : WK_ROW_JOIN_BYTES;
    variant.kernel += lines->threads > WK_LINE_THREADS || thread_bytes > SMALL_STATES || lines->x->dtype == WK_F64;
    variant.threads = lines->threads;
    return (wk_gpu_launch){
        .variant = variant,
        .buffers = {wk_gpu_pointer_to(lines->x)},
        .parameters = &lines->parameters,
        .parameter_bytes = sizeof lines->parameters,
        .groups = (int64_t)lines->parameters.tiles * lines->parameters.parts,
        .scratch_bytes = (size_t)joins * join_bytes,
    };
}

wk_real wk_gpu_real(double value) {
    wk_real real = {.narrow = (float)value};
    memcpy(&real.wide_bits, &value, sizeof value);
    return real;
}
