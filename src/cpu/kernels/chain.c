// CHAIN. Each tile of elements goes through the single ops' own loops in turn, so the results are theirs. A value has a
// room of one tile, and those stay in the nearest caches. An operand that is packed is used where it lies. Halves
// are held as f32, rounded, which spares the steps converting them.
#include "core/chain.h"
#include "cpu/kernels/formula_loops.h"
#include "cpu/kernels/runs.h"

enum { TILE = 512, STEP_CYCLES = TILE / 8, WIDEST_BYTES = TILE * sizeof(int64_t) };

// Operands of more than CACHED_ELEMENTS are fetched ahead.
enum { CACHED_ELEMENTS = 1 << 18, TILES_AHEAD = 2, WHOLE_SHARE = 256 };

// A tile is a piece of one row, or several whole rows that follow one another along the axis before the last.
typedef struct chain_job {
    const wk_chain *chain;
    int rank; // at least 2, since a single row counts as a matrix
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t tiles[WK_MAX_RANK]; // along each axis
    wk_view inputs[WK_CHAIN_INPUTS];
    wk_view outputs[WK_CHAIN_OUTPUTS];
    int written_in_place[WK_CHAIN_VALUES]; // the output whose memory is the value's room, or -1
    bool fetches_ahead;
    int shares[WK_CHAIN_STEPS + 1]; // of a later tile, fetched before each step
} chain_job;

typedef struct tile {
    int64_t starts[WK_MAX_RANK];
    int64_t rows;
    int64_t columns;
} tile;

// The packed operands' memory for a later tile.
typedef struct streams {
    int count;
    uintptr_t starts[WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS];
    int lines[WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS];
} streams;

typedef struct workspace {
    char *values[WK_CHAIN_VALUES];
    wk_dtype dtypes[WK_CHAIN_VALUES];
    batch batches[WK_CHAIN_STEPS]; // with the rooms of the operands that go by value
    char *converted[OPERANDS];

    // What each input's room holds, so that a broadcast one is not gathered again.
    const char *held[WK_CHAIN_INPUTS];
    int64_t held_count[WK_CHAIN_INPUTS];
} workspace;

static wk_dtype held_dtype(wk_dtype dtype) {
    return is_float(dtype) ? WK_F32 : dtype;
}

static bool is_packed(const chain_job *job, const wk_view *view) {
    const int last = job->rank - 1;
    return view->strides[last] == 1 && (job->tile_rows == 1 || view->strides[last - 1] == job->tile_columns);
}

static bool is_direct(const chain_job *job, const wk_view *view) {
    return held_dtype(view->dtype) == view->dtype && is_packed(job, view);
}

static grid grid_of(const chain_job *job, const wk_view *view, const tile *at) {
    int64_t offset = 0;
    for (int axis = 0; axis < job->rank; axis++) offset += at->starts[axis] * view->strides[axis];
    return (grid){{element_at(view, offset), view->dtype, view->strides[job->rank - 1]}, view->strides[job->rank - 2]};
}

static tile tile_at(const chain_job *job, int64_t index) {
    tile at = {{0}, 0, 0};
    const int last = job->rank - 1;
    for (int axis = last; axis >= 0 && index > 0; axis--) {
        at.starts[axis] = index % job->tiles[axis];
        index /= job->tiles[axis];
    }

    at.starts[last - 1] *= job->tile_rows;
    at.starts[last] *= job->tile_columns;
    at.rows = least(job->tile_rows, job->outputs->sizes[last - 1] - at.starts[last - 1]);
    at.columns = least(job->tile_columns, job->outputs->sizes[last] - at.starts[last]);
    return at;
}

static char *take_room(char **next, wk_dtype dtype) {
    char *room = *next;
    *next += TILE * element_bytes(dtype);
    return room;
}

// A value's low bytes are the same value in a narrower integer.
static char *room_of_copies(const chain_job *job, char **next, wk_dtype dtype, const uint64_t *value) {
    char *room = take_room(next, held_dtype(dtype));
    copy_run((run){room, held_dtype(dtype), 1}, (run){(char *)value, dtype, 0}, job->tile_rows * job->tile_columns);
    return room;
}

// These give one of their operands, its negative or 0.
static bool is_exact(wk_op op) {
    return op == WK_OP_NEG || op == WK_OP_ABS || op == WK_OP_RELU || op == WK_OP_RELU_GRADIENT || op == WK_OP_WHERE ||
           op == WK_OP_MAXIMUM || op == WK_OP_MINIMUM || op == WK_OP_CLAMP;
}

static void prepare_step(const chain_job *job, workspace *space, int index, char **next) {
    const wk_chain_step *step = &job->chain->steps[index];
    const uint64_t *constants = job->chain->values[index];
    const int value = WK_CHAIN_INPUTS + index;
    space->dtypes[value] = held_dtype((wk_dtype)step->result);
    space->values[value] = step->op == WK_OP_FILL ? room_of_copies(job, next, (wk_dtype)step->result, constants)
                                                  : take_room(next, space->dtypes[value]);
    if (step->op == WK_OP_FILL || step->op == WK_OP_COPY) return;

    batch *work = &space->batches[index];
    work->computed = computed_dtype((wk_dtype)step->dtype);
    const bool rounds = space->dtypes[value] != step->result && !is_exact((wk_op)step->op);
    work->rounding = rounds ? (wk_dtype)step->result : WK_NO_DTYPE;
    work->dtypes[OUT] = dtype_in_loop(space->dtypes[value], work->computed);
    for (int i = 0; i < WK_MAX_ARITY; i++) {
        if (i >= step->arity) {
            work->dtypes[A + i] = work->dtypes[A];
        } else if (step->operands[i] == WK_CHAIN_BY_VALUE) {
            work->dtypes[A + i] = work->computed;
            work->data[A + i] = room_of_copies(job, next, work->computed, &constants[i]);
        } else {
            work->dtypes[A + i] = dtype_in_loop(space->dtypes[step->operands[i]], work->computed);
        }
    }
}

static bool prepare(const chain_job *job, workspace *space) {
    const wk_chain *chain = job->chain;
    const int most_rooms = chain->input_count + OPERANDS * (chain->step_count + 1);
    char *next = wk_scratch(WK_SCRATCH_TASK, (size_t)most_rooms * WIDEST_BYTES);
    if (!next) return false;

    for (int i = 0; i < chain->input_count; i++) {
        space->dtypes[i] = held_dtype(job->inputs[i].dtype);
        space->values[i] = is_direct(job, &job->inputs[i]) ? NULL : take_room(&next, space->dtypes[i]);
    }
    for (int i = 0; i < chain->step_count; i++) prepare_step(job, space, i, &next);
    for (int i = 0; i < OPERANDS; i++) space->converted[i] = take_room(&next, WK_I64);
    return true;
}

static void run_step(const wk_chain_step *step, workspace *space, int index, int64_t count) {
    char *result = space->values[WK_CHAIN_INPUTS + index];
    const wk_dtype dtype = space->dtypes[WK_CHAIN_INPUTS + index];
    if (step->op == WK_OP_FILL) return;
    if (step->op == WK_OP_COPY) {
        const run source = {space->values[step->operands[0]], space->dtypes[step->operands[0]], 1};
        const wk_dtype cast = (wk_dtype)step->result;
        copy_packed(result, dtype, packed_as(cast, source, count, space->converted[OUT]), cast, count);
        return;
    }

    batch *work = &space->batches[index];
    for (int i = 0; i < WK_MAX_ARITY; i++) {
        const int value = step->operands[i];
        if (i >= step->arity)
            work->data[A + i] = work->data[A];
        else if (value != WK_CHAIN_BY_VALUE)
            work->data[A + i] =
                (char *)packed_as(work->dtypes[A + i], (run){space->values[value], space->dtypes[value], 1}, count,
                                  space->converted[A + i]);
    }

    work->count = count;
    work->data[OUT] = work->dtypes[OUT] == dtype ? result : space->converted[OUT];
    ISA(loop_of)((wk_op)step->op)(work);
    if (work->data[OUT] != result) copy_packed(result, dtype, work->data[OUT], work->dtypes[OUT], count);
}

static void copy_tile(grid to, grid from, const tile *at) {
    const bool are_runs =
        to.row_stride == at->columns * to.first.stride && from.row_stride == at->columns * from.first.stride;
    if (are_runs || at->rows == 1)
        copy_run(to.first, from.first, at->rows * at->columns);
    else
        ISA(copy_grid)(to, from, at->rows, at->columns);
}

static void note_ahead(const chain_job *job, const wk_view *view, const char *data, int64_t count, streams *ahead) {
    if (!job->fetches_ahead || !is_packed(job, view)) return;

    const int64_t bytes = count * element_bytes(view->dtype);
    ahead->starts[ahead->count] = (uintptr_t)data + (uintptr_t)(TILES_AHEAD * bytes);
    ahead->lines[ahead->count++] = (int)(bytes / CACHE_LINE);
}

// Memory would stand idle while the steps work in the cache, so each asks for its share of a later tile.
static void prefetch_share(const chain_job *job, const streams *ahead, int step) {
    for (int i = 0; i < ahead->count; i++) {
        const int end = ahead->lines[i] * job->shares[step + 1] / WHOLE_SHARE;
        for (int line = ahead->lines[i] * job->shares[step] / WHOLE_SHARE; line < end; line++)
            // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the tensor.
            __builtin_prefetch((const void *)(ahead->starts[i] + (uintptr_t)line * CACHE_LINE), 0, 2);
    }
}

static void run_tile(const chain_job *job, workspace *space, const tile *at) {
    const wk_chain *chain = job->chain;
    const int64_t count = at->rows * at->columns;
    streams ahead;
    ahead.count = 0;
    for (int i = 0; i < chain->input_count; i++) {
        const grid source = grid_of(job, &job->inputs[i], at);
        note_ahead(job, &job->inputs[i], source.first.data, count, &ahead);
        if (is_direct(job, &job->inputs[i])) {
            space->values[i] = source.first.data;
        } else if (space->held[i] != source.first.data || space->held_count[i] < count) {
            copy_tile((grid){{space->values[i], space->dtypes[i], 1}, at->columns}, source, at);
            space->held[i] = source.first.data;
            space->held_count[i] = count;
        }
    }

    for (int i = 0; i < chain->output_count; i++) {
        char *data = grid_of(job, &job->outputs[i], at).first.data;
        note_ahead(job, &job->outputs[i], data, count, &ahead);
        if (job->written_in_place[chain->stored[i]] == i) space->values[chain->stored[i]] = data;
    }
    for (int i = 0; i < chain->step_count; i++) {
        prefetch_share(job, &ahead, i);
        run_step(&chain->steps[i], space, i, count);
    }

    for (int i = 0; i < chain->output_count; i++) {
        const int value = chain->stored[i];
        if (job->written_in_place[value] == i) continue;

        const grid room = {{space->values[value], space->dtypes[value], 1}, at->columns};
        copy_tile(grid_of(job, &job->outputs[i], at), room, at);
    }
}

static bool chain_task(const void *context, int64_t begin, int64_t end) {
    const chain_job *job = context;
    workspace space = {0};
    if (!prepare(job, &space)) return false;

    for (int64_t index = begin; index < end; index++) {
        const tile at = tile_at(job, index);
        run_tile(job, &space, &at);
    }
    return true;
}

static wk_view as_matrices(const wk_view *view) {
    if (view->rank > 1) return *view;
    return (wk_view){view->storage, view->dtype, 2, view->offset, {1, view->sizes[0]}, {0, view->strides[0]}};
}

// An output that is an input too may be written only once every step has read it.
static bool can_be_room(const chain_job *job, int output) {
    const wk_chain *chain = job->chain;
    return !wk_chain_reads(chain, &chain->outputs[output]) && is_direct(job, &job->outputs[output]) &&
           chain->steps[chain->stored[output] - WK_CHAIN_INPUTS].op != WK_OP_FILL;
}

wk_status ISA(chain)(const wk_call *call) {
    const wk_chain *chain = call->attributes.chain.steps;
    chain_job job;
    job.chain = chain;
    job.outputs[0] = as_matrices(chain->outputs);
    for (int i = 1; i < chain->output_count; i++) job.outputs[i] = as_matrices(&chain->outputs[i]);
    for (int i = 0; i < chain->input_count; i++) job.inputs[i] = as_matrices(&chain->inputs[i]);

    const int64_t *sizes = job.outputs->sizes;
    const int last = job.outputs->rank - 1;
    job.rank = last + 1;
    job.tile_columns = least(sizes[last], TILE);
    job.tile_rows = least(sizes[last - 1], TILE / job.tile_columns);

    int64_t count = 1;
    for (int axis = 0; axis <= last; axis++) {
        job.tiles[axis] = divide_up(sizes[axis], axis == last       ? job.tile_columns
                                                 : axis == last - 1 ? job.tile_rows
                                                                    : 1);
        count *= job.tiles[axis];
    }

    job.fetches_ahead = wk_view_numel(job.outputs) > CACHED_ELEMENTS;
    for (int i = 0; i <= chain->step_count; i++) job.shares[i] = i * WHOLE_SHARE / chain->step_count;

    for (int value = 0; value < WK_CHAIN_VALUES; value++) job.written_in_place[value] = -1;
    for (int i = 0; i < chain->output_count; i++)
        if (can_be_room(&job, i)) job.written_in_place[chain->stored[i]] = i;
    return wk_parallel(chain_task, &job, count, (int64_t)STEP_CYCLES * (chain->step_count + chain->input_count));
}
