// The blocked matrix product. One side gives the tiles' rows and is read in place; the other gives their columns and is
// packed. Weights that are packed along the depth, as a model's are, give the rows: they are never copied, only the
// activations are, and the sums are transposed on their way out.
//
// A task multiplies about 192 rows by 128 columns, in slabs of the depth whose packed columns fit in L2, and keeps its
// sums in f32 until the last slab. Slabs depend on the shape alone, so results do not depend on the number of threads.
// Where blocks are too few for the threads, each slab is a task of its own, and their sums are added in the same order.
//
// A few tokens past the last whole vector would cost a tile as much as a full one. These loose tokens are not packed:
// their sums are dot products, taken while each group of weights is still in the cache.
#include "cpu/kernels/amx_tiles.h"
#include "cpu/kernels/linear.h"

enum {
    ITEM_ROWS = 3 * LANES, // whole tiles and whole vectors
    GROUP_ROWS = 48,       // which are converted at once
    BLOCK_ROWS = 4 * GROUP_ROWS,
    BLOCK_COLUMNS = 128,
    WIDEST_BLOCK = 4 * BLOCK_COLUMNS,
    SLAB_WORDS = (LANES >= 16 ? 128 : 64) << 10, // half of the L2 that such CPUs tend to have
    CHUNK_WORDS = 2 << 20,                       // what the threads pack together before they multiply
    MOST_DIRECT_WORDS = 2 << 20,                 // a larger output is stored past the cache
    PARTIAL_WORDS = 2 << 20,                     // the sums of slabs that wait to be added up
    FEWEST_SPLIT_SLABS = 4,
    ITEMS_PER_THREAD = 4,
    MOST_LOOSE_TOKENS = LANES / 8 * 4, // dot products take four at a time
    LEAST_LOOSE_STEPS = 16 * LANES,    // with fewer, adding up their lanes costs more than they save
};

typedef struct gemm_job {
    const product *work;
    bool weights_are_rows;
    int64_t slab_depth;
    int64_t slab_steps;
    int64_t slabs;

    int64_t wanted_items;
    int64_t item_rows;
    int64_t row_groups;
    int64_t most_rows; // of a block
    int64_t most_columns;
    int64_t block_columns;
    int64_t loose_tokens;

    int64_t chunk_start;
    matrix chunk;  // the columns of this round
    float *packed; // the chunk as [slab][panel][step][column], or NULL if each task packs its own columns

    // Where slabs are tasks: those of this round, and their sums as [1 + slab][block], after the earlier rounds' total.
    int64_t first_slab;
    int64_t round_slabs;
    float *partial_sums;
} gemm_job;

typedef struct block {
    stretch rows;
    int64_t first_column; // within the chunk
    int64_t columns;
    int64_t loose_tokens; // which follow the columns
    int64_t stride;
    float *sums;
    float *up_sums;
    float *row_room;
    float *column_room;
} block;

static matrix slab_of(const gemm_job *job, matrix m, int64_t slab) {
    return some_depth(m, slab * job->slab_depth, job->slab_depth);
}

static float *packed_at(const gemm_job *job, int64_t slab, int64_t column) {
    const int64_t before = slab * job->slab_steps * round_up(job->chunk.lines, LANES);
    return job->packed + before + column * steps_of(slab_of(job, job->chunk, slab));
}

// An item is one panel of one slab.
static bool pack_task(const void *context, int64_t begin, int64_t end) {
    const gemm_job *job = context;
    const int64_t panels = divide_up(job->chunk.lines, PANEL);

    while (begin < end) {
        const int64_t slab = begin / panels;
        const int64_t panel = begin % panels;
        const int64_t count = least(end - begin, panels - panel);

        const matrix part = some_lines(slab_of(job, job->chunk, slab), panel * PANEL, count * PANEL);
        ISA(pack)(packed_at(job, slab, panel * PANEL), part, PANEL);
        begin += count;
    }
    return true;
}

static void multiply_loose(float *sums, int64_t stride, bool add, matrix rows, matrix tokens) {
    _Alignas(CACHE_LINE) float dots[GROUP_ROWS][LANES] = {0};
    ISA(dot_lines)((float *)dots, LANES, tokens, rows);
    for (int64_t row = 0; row < rows.lines; row++, sums += stride)
        store(sums, add ? load(sums) + load(dots[row]) : load(dots[row]));
}

// Rows that must be converted first go a group at a time, which keeps the copy small. Widening can take a single tile.
static void multiply_slab(const gemm_job *job, const block *at, int64_t slab, bool add, float *sums, matrix whole,
                          const float *panels) {
    const matrix rows = slab_of(job, some_lines(whole, at->rows.first, at->rows.count), slab);
    const bool is_widened = rows.depth_stride == 1 && rows.dtype != WK_F32 && !is_paired(rows.dtype);
    const int64_t count = is_widened && !at->loose_tokens ? TILE_ROWS : GROUP_ROWS;
    for (int64_t row = 0; row < rows.lines; row += count, sums += count * at->stride) {
        const matrix group = some_lines(rows, row, count);
        ISA(multiply_panels)(sums, at->stride, add, ISA(as_scalars)(group, at->row_room), panels, at->columns);
        if (!at->loose_tokens) continue;

        const matrix tokens = some_lines(job->work->x, job->work->x.lines - at->loose_tokens, at->loose_tokens);
        multiply_loose(sums + at->columns, at->stride, add, group, slab_of(job, tokens, slab));
    }
}

static void multiply_block(const gemm_job *job, const block *at, int64_t first_slab, int64_t slabs) {
    const product *work = job->work;
    const matrix rows = job->weights_are_rows ? work->weights[at->rows.output] : work->x;
    const matrix columns = some_lines(job->chunk, at->first_column, at->columns);

    for (int64_t slab = first_slab; slab < first_slab + slabs; slab++) {
        const float *panels = job->packed ? packed_at(job, slab, at->first_column) : at->column_room;
        if (!job->packed) ISA(pack)(at->column_room, slab_of(job, columns, slab), PANEL);

        multiply_slab(job, at, slab, slab > first_slab, at->sums, rows, panels);
        if (work->gated) multiply_slab(job, at, slab, slab > first_slab, at->up_sums, work->weights[1], panels);
    }
}

static void finish_block(const gemm_job *job, const block *at) {
    const int64_t first_column = job->chunk_start + at->first_column;

    if (!job->weights_are_rows) {
        const stretch place = {
            .token = at->rows.first, .tokens = at->rows.count, .first = first_column, .count = at->columns};
        ISA(finish)(job->work, &place, at->sums, at->sums, at->stride);
        return;
    }

    _Alignas(CACHE_LINE) float sums[LANES][BLOCK_ROWS];
    _Alignas(CACHE_LINE) float up_sums[LANES][BLOCK_ROWS];
    stretch place = at->rows;
    const int64_t tokens = at->columns + at->loose_tokens;
    for (int64_t column = 0; column < tokens; column += LANES) {
        ISA(transpose_columns)((float *)sums, BLOCK_ROWS, at->sums + column, at->stride, place.count);
        if (job->work->gated)
            ISA(transpose_columns)((float *)up_sums, BLOCK_ROWS, at->up_sums + column, at->stride, place.count);

        place.token = first_column + column;
        place.tokens = least(LANES, tokens - column);
        ISA(finish)(job->work, &place, (float *)sums, (float *)up_sums, BLOCK_ROWS);
    }
}

// Finished f32 sums in whole tiles need no room of their own, and their stores then overlap the next tile's work.
static bool multiply_into_output(const gemm_job *job, block at) {
    const product *work = job->work;
    const int64_t width = work->weights[0].lines;
    const bool is_plain = work->weights[0].dtype == WK_F32 && !work->biases[0] && !work->residual && !work->gated;
    if (!is_plain || job->weights_are_rows || job->slabs > 1 || work->x.lines * width >= MOST_DIRECT_WORDS)
        return false;
    if (at.rows.count % TILE_ROWS != 0 || at.columns % LANES != 0) return false;

    at.sums = (float *)work->outputs[0] + at.rows.first * width + job->chunk_start + at.first_column;
    at.stride = width;
    multiply_block(job, &at, 0, job->slabs);
    return true;
}

// An odd number of vectors spreads a column of the sums over the cache's sets. One is for the loose tokens.
static int64_t sum_stride(const gemm_job *job) {
    return ((job->block_columns / LANES + 1) | 1) * LANES;
}

static bool make_room(const gemm_job *job, block *at) {
    at->stride = sum_stride(job);
    const int64_t sum_words = BLOCK_ROWS * at->stride;
    const int64_t row_words = GROUP_ROWS * job->slab_steps;
    const int64_t column_words = job->packed ? 0 : job->block_columns * job->slab_steps;

    at->sums = scratch_floats(WK_SCRATCH_TASK, 2 * sum_words + row_words + column_words);
    if (!at->sums) return false;

    at->up_sums = at->sums + sum_words;
    at->row_room = at->up_sums + sum_words;
    at->column_room = at->row_room + row_words;
    return true;
}

static stretch rows_of(const gemm_job *job, int64_t group, int64_t count) {
    if (job->weights_are_rows) return features_of(job->work, job->item_rows, group, count);

    const int64_t first = group * job->item_rows;
    return (stretch){.first = first, .count = least(count * job->item_rows, job->work->x.lines - first)};
}

// An item is one group of rows by one block of columns. This takes up to `count` of them, as far as they share columns.
static void place_block(const gemm_job *job, block *at, int64_t item, int64_t count) {
    at->rows = rows_of(job, item % job->row_groups, count);
    at->first_column = item / job->row_groups * job->block_columns;
    at->columns = least(job->block_columns, job->chunk.lines - at->first_column);

    const bool is_last = job->chunk_start + at->first_column + at->columns + job->loose_tokens == job->work->x.lines;
    at->loose_tokens = is_last ? job->loose_tokens : 0;
}

static int64_t count_items(const gemm_job *job) {
    return job->row_groups * divide_up(job->chunk.lines, job->block_columns);
}

static bool multiply_task(const void *context, int64_t begin, int64_t end) {
    const gemm_job *job = context;
    block at;
    if (!make_room(job, &at)) return false;

    while (begin < end) {
        place_block(job, &at, begin, least(end - begin, job->most_rows / job->item_rows));
        if (!multiply_into_output(job, at)) {
            multiply_block(job, &at, 0, job->slabs);
            finish_block(job, &at);
        }
        begin += divide_up(at.rows.count, job->item_rows);
    }
    return true;
}

static float *partial_sums_at(const gemm_job *job, int64_t slot, int64_t item) {
    return job->partial_sums + (slot * count_items(job) + item) * job->item_rows * sum_stride(job);
}

// An item is one slab of one block.
static bool slab_task(const void *context, int64_t begin, int64_t end) {
    const gemm_job *job = context;
    const int64_t blocks = count_items(job);
    block at;
    if (!make_room(job, &at)) return false;

    for (int64_t item = begin; item < end; item++) {
        place_block(job, &at, item % blocks, 1);
        at.sums = partial_sums_at(job, 1 + item / blocks, item % blocks);
        multiply_block(job, &at, job->first_slab + item / blocks, 1);
    }
    return true;
}

// An item is LANES rows of one block.
static bool total_task(const void *context, int64_t begin, int64_t end) {
    const gemm_job *job = context;
    const int64_t parts = job->item_rows / LANES;
    const int64_t slot_words = partial_sums_at(job, 1, 0) - job->partial_sums;
    block at = {.stride = sum_stride(job)};

    for (int64_t item = begin; item < end; item++) {
        const int64_t row = item % parts * LANES;
        place_block(job, &at, item / parts, 1);
        at.rows.first += row;
        at.rows.count = least(at.rows.count - row, LANES);
        at.sums = partial_sums_at(job, 0, item / parts) + row * at.stride;
        if (at.rows.count <= 0) continue;

        for (int64_t slab = 0; slab < job->round_slabs; slab++) {
            const bool add = job->first_slab + slab > 0;
            for (float *to = at.sums; to < at.sums + at.rows.count * at.stride; to += at.stride) {
                const float *from = to + (1 + slab) * slot_words;
                for (int64_t i = 0; i < at.columns + at.loose_tokens; i += LANES)
                    store(to + i, add ? load(to + i) + load(from + i) : load(from + i));
            }
        }
        if (job->first_slab + job->round_slabs == job->slabs) finish_block(job, &at);
    }
    return true;
}

static int64_t count_row_groups(const gemm_job *job, int64_t size) {
    return job->weights_are_rows ? feature_groups(job->work, size) : divide_up(job->work->x.lines, size);
}

static void plan_slabs(gemm_job *job, matrix columns) {
    const int64_t steps = steps_of(columns);
    const int64_t most_steps = SLAB_WORDS / most(PANEL, least(job->most_columns, round_up(columns.lines, LANES)));

    job->slab_steps = round_up(divide_up(steps, divide_up(steps, most_steps)), LANES);
    job->slab_depth = job->slab_steps * (is_paired(columns.dtype) ? 2 : 1);
    job->slabs = divide_up(steps, job->slab_steps);
}

// Narrows the blocks until there are enough items, if each comes in `pieces`.
static void plan_blocks(gemm_job *job, int64_t pieces) {
    const int64_t wanted = divide_up(job->wanted_items, job->row_groups * pieces);
    const int64_t blocks = most(wanted, divide_up(job->chunk.lines, job->most_columns));
    job->block_columns = divide_up(divide_up(job->chunk.lines, PANEL), blocks) * PANEL;
}

static int64_t cycles_per_step(const gemm_job *job) {
    const int64_t rows = job->weights_are_rows ? job->work->weights[0].lines : job->work->x.lines;
    return least(job->item_rows, rows) * divide_up(least(job->chunk.lines, job->block_columns), LANES);
}

static wk_status multiply_chunk(gemm_job *job) {
    if (job->packed) {
        const int64_t panels = divide_up(job->chunk.lines, PANEL);
        const wk_status status = wk_parallel(pack_task, job, job->slabs * panels, job->slab_steps * PANEL / 2);
        if (status != WK_OK) return status;
    }

    plan_blocks(job, 1);
    return wk_parallel(multiply_task, job, count_items(job), cycles_per_step(job) * steps_of(job->chunk));
}

static wk_status multiply_by_slabs(gemm_job *job, matrix columns) {
    job->chunk = columns;
    job->row_groups = count_row_groups(job, BLOCK_ROWS);
    job->item_rows = job->row_groups > 1 ? BLOCK_ROWS : count_row_groups(job, ITEM_ROWS) * ITEM_ROWS;
    plan_blocks(job, job->slabs);

    const int64_t blocks = count_items(job);
    const int64_t slot_words = blocks * job->item_rows * sum_stride(job);
    const int64_t round_slabs = divide_up(job->slabs, divide_up(job->slabs, most(1, PARTIAL_WORDS / slot_words)));
    job->partial_sums = scratch_floats(WK_SCRATCH_SHARED, (1 + round_slabs) * slot_words);
    if (!job->partial_sums) return wk_fail_scratch();

    wk_status status = WK_OK;
    for (; status == WK_OK && job->first_slab < job->slabs; job->first_slab += round_slabs) {
        job->round_slabs = least(round_slabs, job->slabs - job->first_slab);
        status = wk_parallel(slab_task, job, job->round_slabs * blocks, cycles_per_step(job) * job->slab_steps);
        if (status == WK_OK)
            status = wk_parallel(total_task, job, blocks * job->item_rows / LANES,
                                 job->round_slabs * LANES * job->block_columns / 2);
    }
    return status;
}

static int64_t count_loose_tokens(matrix x) {
    if (suits_amx(x)) return 0;

    const int64_t left = x.lines % LANES;
    return x.lines > LANES && left <= MOST_LOOSE_TOKENS && x.depth_stride == 1 && steps_of(x) >= LEAST_LOOSE_STEPS
               ? left
               : 0;
}

wk_status ISA(gemm)(const product *work) {
    gemm_job job = {.work = work, .weights_are_rows = work->weights[0].depth_stride == 1};
    job.loose_tokens = job.weights_are_rows ? count_loose_tokens(work->x) : 0;
    const matrix columns =
        job.weights_are_rows ? some_lines(work->x, 0, work->x.lines - job.loose_tokens) : work->weights[0];

    // Rows that are not packed along the depth are copied once for each block, so their blocks are wider.
    job.most_rows = BLOCK_ROWS;
    job.most_columns = job.weights_are_rows || work->x.depth_stride == 1 ? BLOCK_COLUMNS : 2 * BLOCK_COLUMNS;
    plan_slabs(&job, columns);

    const int threads = work->unshared ? 1 : wk_get_num_threads();
    job.wanted_items = threads > 1 ? ITEMS_PER_THREAD * threads : 1;

    // Packed columns are worth sharing only if several blocks of rows will read them.
    const int64_t row_blocks = count_row_groups(&job, BLOCK_ROWS);
    const bool shared = row_blocks > 1;
    job.item_rows = shared ? ITEM_ROWS : BLOCK_ROWS;
    job.row_groups = count_row_groups(&job, job.item_rows);

    const int64_t steps = steps_of(columns);
    const int64_t chunk_columns =
        shared ? least(columns.lines, most(1, CHUNK_WORDS / job.most_columns / steps) * job.most_columns)
               : columns.lines;
    if (job.slabs >= FEWEST_SPLIT_SLABS && !work->gated &&
        job.row_groups * divide_up(chunk_columns, job.most_columns) < job.wanted_items &&
        row_blocks * BLOCK_ROWS * columns.lines * FEWEST_SPLIT_SLABS <= PARTIAL_WORDS)
        return multiply_by_slabs(&job, columns);

    if (shared) {
        job.packed = scratch_floats(WK_SCRATCH_SHARED, round_up(chunk_columns, LANES) * steps);
        if (!job.packed) return wk_fail_scratch();
    }

    // A shallow product's columns stay in L2 from one block to the next, so blocks can follow the rows of the output.
    while (shared && !job.weights_are_rows && job.most_columns < WIDEST_BLOCK &&
           2 * job.most_columns * steps <= SLAB_WORDS) {
        job.most_columns *= 2;
        job.most_rows /= 2;
    }

    wk_status status = WK_OK;
    for (; status == WK_OK && job.chunk_start < columns.lines; job.chunk_start += chunk_columns) {
        job.chunk = some_lines(columns, job.chunk_start, chunk_columns);
        status = multiply_chunk(&job);
    }
    return status;
}
