// COPY and FILL. A copy follows the output's memory order. Where the input's order crosses it, the copy goes in tiles,
// each transposed into a buffer, so that both sides are visited along whole cache lines, whatever their strides. Blocks
// of LANES x LANES are transposed in registers.
#include "cpu/kernels/runs.h"

enum { OUT, IN, VIEWS };
enum { ITEM = 256, ITEM_CYCLES = 32, TILE_ROWS = 32, TILE_COLUMNS = 128, TILE_CYCLES = TILE_ROWS * TILE_COLUMNS / 2 };

// Rows no wider than a tile are copied in strips. An axis no longer than SHORT is not worth a loop of its own.
enum { STRIP_ROWS = 256, SHORT = 8 };

typedef struct copy_job {
    const wk_view *out;
    const wk_view *in; // NULL for a fill
    const uint64_t *bits;
    wk_walk walk;
    int64_t numel;
} copy_job;

static inline run source_at(const copy_job *job, const cursor *at) {
    return job->in ? run_at(&job->walk, at, job->in, IN) : (run){(char *)job->bits, job->out->dtype, 0};
}

static bool copy_runs_task(const void *context, int64_t begin, int64_t end) {
    const copy_job *job = context;
    const wk_walk *walk = &job->walk;

    cursor at = cursor_at(walk, VIEWS, begin * ITEM);
    for (int64_t left = least(end * ITEM, job->numel) - begin * ITEM; left > 0;) {
        const int64_t count = least(left, left_in_run(walk, &at));
        copy_run(run_at(walk, &at, job->out, OUT), source_at(job, &at), count);
        advance(walk, VIEWS, &at, count);
        left -= count;
    }
    return true;
}

// Strides are in bytes.
INLINE void transpose_block(char *out, int64_t out_stride, const char *in, int64_t in_stride, int64_t bytes) {
    floats block[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        block[i] = bytes == 4 ? load(in + i * in_stride) : (floats)load_u16(in + i * in_stride);
    }

    transpose(block);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (bytes == 4)
            store(out + i * out_stride, block[i]);
        else
            store_u16(out + i * out_stride, (words)block[i]);
    }
}

// The input's columns are packed and `stride` bytes apart. The tile's rows are TILE_COLUMNS elements apart.
INLINE void gather_tile(char *tile, const char *in, int64_t stride, int64_t rows, int64_t columns, int64_t bytes) {
    const bool in_registers = bytes == 2 || bytes == 4;
    const int64_t block_rows = in_registers ? rows / LANES * LANES : 0;
    const int64_t block_columns = columns / LANES * LANES;

    for (int64_t column = 0; in_registers && column < block_columns; column += LANES)
        for (int64_t row = 0; row < block_rows; row += LANES)
            transpose_block(tile + (row * TILE_COLUMNS + column) * bytes, TILE_COLUMNS * bytes,
                            in + column * stride + row * bytes, stride, bytes);

    for (int64_t column = 0; column < columns; column++)
        for (int64_t row = column < block_columns ? block_rows : 0; row < rows; row++)
            memcpy(tile + (row * TILE_COLUMNS + column) * bytes, in + column * stride + row * bytes, (size_t)bytes);
}

// The output's rows are packed and `out.stride` apart; the input's columns are packed and `in.stride` apart.
static void transpose_tile(run out, run in, int64_t rows, int64_t columns) {
    _Alignas(CACHE_LINE) char tile[sizeof(int64_t) * TILE_ROWS * TILE_COLUMNS];
    const int64_t out_bytes = element_bytes(out.dtype);
    const int64_t bytes = element_bytes(in.dtype);

    if (bytes == 1)
        gather_tile(tile, in.data, in.stride, rows, columns, 1);
    else if (bytes == 2)
        gather_tile(tile, in.data, in.stride * 2, rows, columns, 2);
    else if (bytes == 4)
        gather_tile(tile, in.data, in.stride * 4, rows, columns, 4);
    else
        gather_tile(tile, in.data, in.stride * 8, rows, columns, 8);

    // A call for each row would stall, since its writes to the stack queue behind those that missed the cache.
    const int64_t moved = out.dtype == in.dtype ? columns * bytes / VECTOR_BYTES * VECTOR_BYTES / bytes : 0;
    for (int64_t row = 0; row < rows; row++) {
        char *to = out.data + row * out.stride * out_bytes;
        const char *from = tile + row * TILE_COLUMNS * bytes;
        for (int64_t byte = 0; byte < moved * bytes; byte += VECTOR_BYTES) store(to + byte, load(from + byte));
        if (moved < columns)
            copy_packed(to + moved * out_bytes, out.dtype, from + moved * bytes, in.dtype, columns - moved);
    }
}

typedef struct tiled_job {
    const copy_job *copy;
    bool transposes; // the input is packed along the row axis; else a tile is a strip of short rows, or of few
    int row_axis;
    int64_t tile_rows;
    wk_walk tiles; // the copy's walk, with the row axis and the last axis counted in tiles
} tiled_job;

static bool tiles_task(const void *context, int64_t begin, int64_t end) {
    const tiled_job *job = context;
    const copy_job *copy = job->copy;
    const wk_walk *walk = &copy->walk;
    const int last = walk->rank - 1;

    cursor at = cursor_at(&job->tiles, VIEWS, begin);
    for (int64_t tile = begin; tile < end; tile++) {
        const grid out = {run_at(walk, &at, copy->out, OUT), walk->strides[OUT][job->row_axis]};
        const grid in = {source_at(copy, &at), walk->strides[IN][job->row_axis]};
        const int64_t rows =
            least(job->tile_rows, walk->sizes[job->row_axis] - at.indices[job->row_axis] * job->tile_rows);
        const int64_t columns = least(TILE_COLUMNS, walk->sizes[last] - at.indices[last] * TILE_COLUMNS);

        if (job->transposes)
            transpose_tile((run){out.first.data, out.first.dtype, out.row_stride}, in.first, rows, columns);
        else
            ISA(copy_grid)(out, in, rows, columns);
        advance(&job->tiles, VIEWS, &at, 1);
    }
    return true;
}

static wk_status copy_in_tiles(const copy_job *copy, int row_axis, bool transposes) {
    tiled_job job = {copy, transposes, row_axis, transposes ? TILE_ROWS : STRIP_ROWS, copy->walk};

    int64_t count = 1;
    for (int axis = 0; axis < job.tiles.rank; axis++) {
        const int64_t side = axis == row_axis ? job.tile_rows : axis == job.tiles.rank - 1 ? TILE_COLUMNS : 1;
        job.tiles.sizes[axis] = divide_up(job.tiles.sizes[axis], side);
        for (int view = 0; view < VIEWS; view++) job.tiles.strides[view][axis] *= side;
        count *= job.tiles.sizes[axis];
    }
    return wk_parallel(tiles_task, &job, count, least(TILE_CYCLES, copy->numel / count));
}

wk_status ISA(copy)(const wk_call *call) {
    copy_job job = {.out = call->outputs[0], .in = call->inputs[0], .bits = &call->attributes.bits};
    job.numel = wk_view_numel(job.out);
    wk_coalesce_in_memory_order((const wk_view *const[]){job.out, job.in}, VIEWS, &job.walk);

    const int last = job.walk.rank - 1;
    if (job.walk.sizes[last] > SHORT && job.walk.strides[OUT][last] == 1 && job.walk.strides[IN][last] > 1)
        for (int axis = 0; axis < last; axis++)
            if (job.walk.strides[IN][axis] == 1) return copy_in_tiles(&job, axis, job.walk.sizes[axis] > SHORT);

    for (int axis = last - 1; job.walk.sizes[last] <= TILE_COLUMNS && axis >= 0; axis--)
        if (job.walk.sizes[axis] > SHORT) return copy_in_tiles(&job, axis, false);

    return wk_parallel(copy_runs_task, &job, divide_up(job.numel, ITEM), ITEM_CYCLES);
}

wk_status ISA(fill)(const wk_call *call) {
    return ISA(copy)(call);
}
