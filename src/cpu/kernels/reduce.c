// The reductions. A task takes a tile of neighbouring lines, or one part of a tile where tiles are few, and folds it a
// block at a time into an f64 or i64 summary of each line. The cuts depend on the shape and strides alone.
#include <math.h>

#include "core/lines.h"
#include "cpu/kernels/folds.h"
#include "cpu/kernels/runs.h"

enum {
    SHORT = 8,            // a run under this length is not worth a vector of its own
    TILE_ELEMENTS = 8192, // in a block of rows
    ONE_PASS_FACTOR = 4,  // how much larger a block may be if it need not stay in the cache
    PART_ELEMENTS = 32768,
    ENOUGH_ITEMS = 256,
    LINE_CYCLES = 20,
};

typedef enum method { FOLDING, LOCATING, SPREAD, EXPONENTIALS } method;

typedef struct summary {
    number value; // SPREAD: about the mean. EXPONENTIALS: the largest element
    union {
        int64_t position;
        double drift; // SPREAD: the mean less `value`
    };
    double sum; // SPREAD: of the squares around the mean. EXPONENTIALS: of exp(x - value)
} summary;

// One task's memory.
typedef struct workspace {
    summary totals[BLOCK_LINES];
    summary latest[BLOCK_LINES];
    number numbers[3][BLOCK_LINES];
    int32_t positions[BLOCK_LINES];
    number room[];
} workspace;

typedef struct reduce_job {
    const wk_call *call;
    wk_lines lines;
    method method;
    fold fold;
    wk_dtype dtype; // to compute in
    bool columns;
    bool in_place; // blocks need no copy
    int64_t tile_lines;
    int64_t block_length;
    int64_t parts;
    int64_t part_length;
    summary *partials; // [tiles, parts, tile_lines], if there are several parts
} reduce_job;

typedef struct tile {
    int64_t lines;
    int64_t offset;
    int64_t out_offset;
} tile;

static fold norm_fold(double order) {
    if (isinf(order)) return order > 0 ? FOLD_LARGEST_MAGNITUDE : FOLD_SMALLEST_MAGNITUDE;
    return order == 0 ? FOLD_NONZEROS : order == 1 ? FOLD_MAGNITUDES : order == 2 ? FOLD_SQUARES : FOLD_POWERS;
}

static fold fold_of(const wk_call *call) {
    switch (call->op) {
    case WK_OP_PROD:
        return FOLD_PRODUCT;
    case WK_OP_MAX:
    case WK_OP_ARGMAX:
    case WK_OP_LOGSUMEXP:
        return FOLD_LARGEST;
    case WK_OP_MIN:
    case WK_OP_ARGMIN:
        return FOLD_SMALLEST;
    case WK_OP_ANY:
    case WK_OP_ALL:
        return FOLD_NONZEROS;
    case WK_OP_NORM:
        return norm_fold(call->attributes.reduce.order);
    default:
        return FOLD_SUM;
    }
}

static method method_of(wk_op op) {
    if (op == WK_OP_VAR || op == WK_OP_STD || op == WK_OP_MOMENTS) return SPREAD;
    return op == WK_OP_ARGMAX || op == WK_OP_ARGMIN ? LOCATING : op == WK_OP_LOGSUMEXP ? EXPONENTIALS : FOLDING;
}

static bool seeks_extreme(fold kind) {
    return kind == FOLD_LARGEST || kind == FOLD_SMALLEST || kind == FOLD_LARGEST_MAGNITUDE ||
           kind == FOLD_SMALLEST_MAGNITUDE;
}

// Whether a later value takes the place of an earlier one as the extreme.
static inline bool beats(const reduce_job *job, number later, number earlier) {
    const bool largest = job->fold == FOLD_LARGEST || job->fold == FOLD_LARGEST_MAGNITUDE;
    if (job->dtype == WK_I64) return largest ? later.whole > earlier.whole : later.whole < earlier.whole;
    return !isnan(earlier.real) && !(largest ? later.real <= earlier.real : later.real >= earlier.real);
}

// Infinities cannot be subtracted from themselves.
static double finite_or_zero(double x) {
    return isfinite(x) ? x : 0;
}

static void join_spreads(summary *total, summary next, double before, double length) {
    const double gap = (next.value.real - total->value.real) + (next.drift - total->drift);
    const double share = length / (before + length);
    total->drift += gap * share;
    total->sum += next.sum + gap * gap * before * share;
}

static void join_exponentials(summary *total, summary next) {
    const double largest =
        next.value.real > total->value.real || isnan(next.value.real) ? next.value.real : total->value.real;
    total->sum = total->sum * exp(total->value.real - finite_or_zero(largest)) +
                 next.sum * exp(next.value.real - finite_or_zero(largest));
    total->value.real = largest;
}

// `totals` sum up the first `before` elements of each line, and `next` the `length` after those.
static void join(const reduce_job *job, summary *totals, const summary *next, int64_t lines, int64_t before,
                 int64_t length) {
    const bool multiplies = job->fold == FOLD_PRODUCT;
    if (job->method == SPREAD) {
        for (int64_t i = 0; i < lines; i++) join_spreads(&totals[i], next[i], (double)before, (double)length);
    } else if (job->method == EXPONENTIALS) {
        for (int64_t i = 0; i < lines; i++) join_exponentials(&totals[i], next[i]);
    } else if (seeks_extreme(job->fold)) {
        for (int64_t i = 0; i < lines; i++)
            if (beats(job, next[i].value, totals[i].value)) totals[i] = next[i];
    } else if (job->dtype == WK_I64) {
        for (int64_t i = 0; i < lines; i++) {
            const uint64_t a = (uint64_t)totals[i].value.whole;
            const uint64_t b = (uint64_t)next[i].value.whole;
            totals[i].value.whole = (int64_t)(multiplies ? a * b : a + b);
        }
    } else {
        for (int64_t i = 0; i < lines; i++) {
            const double a = totals[i].value.real;
            totals[i].value.real = multiplies ? a * next[i].value.real : a + next[i].value.real;
        }
    }
}

// The squares are taken around a rough mean, and then corrected by how far off that was. A sum that overflowed leaves
// the line's first element to serve as the mean.
static void summarize_spread(const block *x, workspace *space, summary *out) {
    number *centers = space->numbers[0];
    const double length = (double)x->length;
    for (int64_t i = 0; i < x->lines; i++) {
        const int64_t first = x->columns ? i : i * x->stride;
        const double mean = centers[i].real / length;
        if (x->dtype == WK_F32)
            centers[i].real = isfinite(mean) ? (float)mean : ((const float *)x->data)[first];
        else
            centers[i].real = isfinite(mean) ? mean : ((const double *)x->data)[first];
    }

    ISA(fold_block)(FOLD_OFFSETS, x, centers, space->numbers[1]);
    ISA(fold_block)(FOLD_SQUARES, x, centers, space->numbers[2]);
    for (int64_t i = 0; i < x->lines; i++) {
        const double drift = space->numbers[1][i].real / length;
        const double squares = space->numbers[2][i].real;
        out[i] = (summary){centers[i], .drift = drift, .sum = squares - drift * drift * length};
    }
}

// The block starts at `position`. Unless `out` is the totals, those cover what came before it.
static void summarize(const reduce_job *job, const block *x, int64_t position, workspace *space, summary *out) {
    number *values = space->numbers[0];
    number *centers = space->numbers[1];
    for (int64_t i = 0; job->fold == FOLD_POWERS && i < x->lines; i++)
        centers[i].real = job->call->attributes.reduce.order;

    ISA(fold_block)(job->fold, x, job->fold == FOLD_POWERS ? centers : NULL, values);
    for (int64_t i = 0; i < x->lines; i++) out[i].value = values[i];

    if (job->method == SPREAD) {
        summarize_spread(x, space, out);
    } else if (job->method == EXPONENTIALS) {
        for (int64_t i = 0; i < x->lines; i++) centers[i].real = finite_or_zero(values[i].real);
        ISA(fold_block)(FOLD_DECAYS, x, centers, values);
        for (int64_t i = 0; i < x->lines; i++) out[i].sum = values[i].real;
    } else if (job->method == LOCATING) {
        bool needed = out == space->totals;
        for (int64_t i = 0; !needed && i < x->lines; i++) needed = beats(job, values[i], space->totals[i].value);
        if (!needed) return;

        ISA(find_in_block)(x, values, space->positions);
        for (int64_t i = 0; i < x->lines; i++) out[i].position = position + space->positions[i];
    }
}

// The block is read in place if it can be, and else copied to `room`.
static block block_at(const reduce_job *job, int64_t offset, int64_t lines, int64_t length, char *room) {
    const wk_view *x = job->call->inputs[0];
    const int64_t packed_stride = wk_inner_stride(job->columns ? &job->lines.kept : &job->lines.along, 0);
    const int64_t stride = wk_inner_stride(job->columns ? &job->lines.along : &job->lines.kept, 0);
    if (job->in_place) return (block){element_at(x, offset), x->dtype, job->columns, lines, length, stride};

    const int64_t run_length = job->columns ? lines : length;
    const grid from = {{element_at(x, offset), x->dtype, packed_stride}, stride};
    ISA(copy_grid)((grid){{room, job->dtype, 1}, run_length}, from, job->columns ? length : lines, run_length);
    return (block){room, job->dtype, job->columns, lines, length, run_length};
}

static tile tile_at(const reduce_job *job, int64_t index) {
    const int64_t inner = wk_inner_size(&job->lines.kept);
    const int64_t tiles = divide_up(inner, job->tile_lines);
    const int64_t first = index % tiles * job->tile_lines;
    const cursor at = cursor_at(&job->lines.kept, 2, index / tiles * inner + first);
    return (tile){least(job->tile_lines, inner - first), at.offsets[0], at.offsets[1]};
}

static number result_of(const reduce_job *job, const summary *total) {
    const wk_reduce_attributes *attributes = &job->call->attributes.reduce;
    const double value = total->value.real;
    switch (job->call->op) {
    case WK_OP_ALL:
        if (job->dtype == WK_I64) return (number){.whole = total->value.whole == job->lines.length};
        return (number){value == (double)job->lines.length};
    case WK_OP_MEAN:
        return (number){value / attributes->divisor};
    case WK_OP_VAR:
    case WK_OP_MOMENTS:
        return (number){(total->sum < 0 ? 0 : total->sum) / attributes->divisor};
    case WK_OP_STD:
        return (number){sqrt((total->sum < 0 ? 0 : total->sum) / attributes->divisor)};
    case WK_OP_LOGSUMEXP:
        return (number){isfinite(value) ? value + log(total->sum) : value};
    case WK_OP_NORM:
        if (job->fold == FOLD_POWERS) return (number){pow(value, 1 / attributes->order)};
        return (number){job->fold == FOLD_SQUARES ? sqrt(value) : value};
    case WK_OP_ARGMAX:
    case WK_OP_ARGMIN:
        return (number){.whole = total->position};
    default:
        return total->value;
    }
}

static void finish(const reduce_job *job, tile at, const summary *totals, number results[3][BLOCK_LINES]) {
    const wk_view *out = job->call->outputs[0];
    const bool with_means = job->call->op == WK_OP_MOMENTS;
    if (job->call->op == WK_OP_SUM)
        for (int64_t i = 0; i < at.lines; i++) results[0][i] = totals[i].value;
    else
        for (int64_t i = 0; i < at.lines; i++) results[0][i] = result_of(job, &totals[i]);
    for (int64_t i = 0; with_means && i < at.lines; i++) {
        const double mean = totals[i].value.real + totals[i].drift;
        results[1][i].real = out->dtype == WK_F32 ? (float)mean : mean;
        results[2][i].real = (totals[i].value.real - results[1][i].real) + totals[i].drift;
    }

    const wk_dtype dtype = job->dtype == WK_I64 || job->method == LOCATING ? WK_I64 : WK_F64;
    for (int row = 0; row < (with_means ? 3 : 1); row++) {
        char *first = element_at(out, row * job->lines.count + at.out_offset);
        const run to = {first, out->dtype, wk_inner_stride(&job->lines.kept, 1)};
        copy_run(to, (run){(char *)results[row], dtype, 1}, at.lines);
    }
}

static void fold_part(const reduce_job *job, tile at, int64_t part, workspace *space) {
    const wk_walk *along = &job->lines.along;
    const int64_t begin = part * job->part_length;
    const int64_t end = least(begin + job->part_length, job->lines.length);

    cursor place = cursor_at(along, 1, begin);
    for (int64_t position = begin; position < end;) {
        const int64_t length = least(least(job->block_length, end - position), left_in_run(along, &place));
        const block x = block_at(job, at.offset + place.offsets[0], at.lines, length, (char *)space->room);
        summarize(job, &x, position, space, position == begin ? space->totals : space->latest);
        if (position > begin) join(job, space->totals, space->latest, at.lines, position - begin, length);

        advance(along, 1, &place, length);
        position += length;
    }
}

static workspace *workspace_for(const reduce_job *job) {
    const size_t room = job->in_place ? 0 : (size_t)(job->tile_lines * job->block_length) * sizeof(number);
    return wk_scratch(WK_SCRATCH_TASK, sizeof(workspace) + room);
}

static bool reduce_task(const void *context, int64_t begin, int64_t end) {
    const reduce_job *job = context;
    workspace *space = workspace_for(job);
    if (!space) return false;

    for (int64_t item = begin; item < end; item++) {
        const tile at = tile_at(job, item / job->parts);
        fold_part(job, at, item % job->parts, space);
        if (job->parts == 1)
            finish(job, at, space->totals, space->numbers);
        else
            memcpy(job->partials + item * job->tile_lines, space->totals, (size_t)at.lines * sizeof(summary));
    }
    return true;
}

static bool join_task(const void *context, int64_t begin, int64_t end) {
    const reduce_job *job = context;
    workspace *space = workspace_for(job);
    if (!space) return false;

    for (int64_t index = begin; index < end; index++) {
        const tile at = tile_at(job, index);
        summary *totals = job->partials + index * job->parts * job->tile_lines;
        for (int64_t part = 1; part < job->parts; part++) {
            const int64_t before = part * job->part_length;
            const int64_t length = least(job->part_length, job->lines.length - before);
            join(job, totals, totals + part * job->tile_lines, at.lines, before, length);
        }
        finish(job, at, totals, space->numbers);
    }
    return true;
}

// Returns the number of tiles.
static int64_t cut(reduce_job *job) {
    const int64_t inner = wk_inner_size(&job->lines.kept);
    const int64_t run_length = wk_inner_size(&job->lines.along);
    const wk_dtype dtype = job->call->inputs[0]->dtype;
    const bool narrow = inner > 1 && run_length > COLUMN_BLOCK && job->method != LOCATING &&
                        wk_inner_stride(&job->lines.kept, 0) == 1 &&
                        is_narrow(dtype, inner, wk_inner_stride(&job->lines.along, 0));
    job->columns = narrow || (job->lines.interleaved && inner >= SHORT) || (run_length <= SHORT && inner > run_length);
    job->block_length = least(run_length, narrow ? NARROW * COLUMN_BLOCK : job->columns ? COLUMN_BLOCK : ROW_BLOCK);

    const bool sums_floats = job->method == FOLDING && job->fold == FOLD_SUM && is_float(dtype);
    const bool packed = wk_inner_stride(job->columns ? &job->lines.kept : &job->lines.along, 0) == 1;
    job->in_place = packed && (dtype == job->dtype || sums_floats);

    int64_t fitting = job->columns ? BLOCK_LINES / ONE_PASS_FACTOR : TILE_ELEMENTS / job->block_length;
    if (job->in_place && job->method == FOLDING) fitting *= ONE_PASS_FACTOR;
    job->tile_lines = least(inner, least(fitting, BLOCK_LINES));

    const int64_t tiles = job->lines.count / inner * divide_up(inner, job->tile_lines);
    const int64_t shortest = most(PART_ELEMENTS / job->tile_lines, (int64_t)2 * COLUMN_BLOCK);
    const int64_t parts = most(least(ENOUGH_ITEMS / tiles, job->lines.length / shortest), 1);
    job->part_length = round_up(divide_up(job->lines.length, parts), job->block_length);
    job->parts = divide_up(job->lines.length, job->part_length);
    return tiles;
}

wk_status ISA(reduce)(const wk_call *call) {
    reduce_job job = {
        .call = call,
        .lines = wk_lines_of(call->inputs[0], call->attributes.reduce.axes, true),
        .method = method_of(call->op),
        .fold = fold_of(call),
    };
    job.dtype = job.fold == FOLD_POWERS ? WK_F64 : computing_dtype(call->inputs[0]->dtype);

    const int64_t tiles = cut(&job);
    const int64_t cycles = job.tile_lines * (LINE_CYCLES + job.part_length / (job.dtype == WK_F32 ? 8 : 1));
    if (job.parts == 1) return wk_parallel(reduce_task, &job, tiles, cycles);

    job.partials = wk_scratch(WK_SCRATCH_SHARED, (size_t)(tiles * job.parts * job.tile_lines) * sizeof(summary));
    if (!job.partials) return wk_fail_scratch();

    const wk_status status = wk_parallel(reduce_task, &job, tiles * job.parts, cycles);
    return status == WK_OK ? wk_parallel(join_task, &job, tiles, job.parts * job.tile_lines) : status;
}
