// CUMSUM, SOFTMAX and LOG_SOFTMAX, which turn each line into another. Lines that are not packed, or not of the dtype to
// compute in, go through a tile of packed ones.
#include "core/lines.h"
#include "cpu/kernels/folds.h"
#include "cpu/kernels/runs.h"
#include "cpu/simd/f64_functions.h"
#include "cpu/simd/functions.h"

enum { WAYS = 4, STRIP = WAYS * LANES, SUM_BLOCK = 64 * LANES, TILE_LINES = 16, PACKED_TILE = 2048, LINE_CYCLES = 60 };

// `out` may be x.
typedef void line_function(void *out, const void *x, int64_t length);

typedef struct along_job {
    const wk_view *x;
    const wk_view *out;
    wk_lines lines;
    wk_dtype dtype;          // to compute in
    line_function *function; // or NULL for log_softmax_tile
    int64_t tile_lines;
} along_job;

typedef struct tile {
    char *data;
    wk_dtype dtype;
    int64_t line_stride;
    int64_t step;
} tile;

// A NaN may be dropped here, and then reaches the result through the sum.
static float largest_of(const float *x, int64_t length) {
    floats largest = splat(-INFINITY);
    int64_t i = 0;
    for (; i + STRIP <= length; i += STRIP) {
        floats own = load(x + i);
        UNROLLED for (int64_t way = 1; way < WAYS; way++) own = larger(own, load(x + i + way * LANES));
        largest = larger(largest, own);
    }
    for (; i < length; i += LANES)
        largest = larger(largest, first_lanes(load_until(WK_F32, x, i, length), length - i, x[0]));
    return largest_lane(largest);
}

// The sum of exp(x - largest), whose terms go to `out` if they are `kept`. This pass also fetches what follows the two
// lines, which is usually the next ones, so that memory and arithmetic overlap.
INLINE double sum_decays(float *out, const float *x, int64_t length, float largest, bool kept) {
    double total = 0;
    for (int64_t start = 0; start < length; start += SUM_BLOCK) {
        const int64_t end = least(length, start + SUM_BLOCK);
        floats sum = {0};
        int64_t i = start;
        for (; i + STRIP <= end; i += STRIP) {
            floats weights[WAYS];
            UNROLLED for (int64_t way = 0; way < WAYS; way++) weights[way] = decay(load(x + i + way * LANES) - largest);
            UNROLLED for (int64_t j = i; j < i + STRIP; j += CACHE_LINE / sizeof(float)) {
                __builtin_prefetch(x + length + j, 0, 2);
                __builtin_prefetch(out + length + j, 1, 2);
            }
            UNROLLED for (int64_t way = 0; way < WAYS; way++) {
                if (kept) store(out + i + way * LANES, weights[way]);
                sum += weights[way];
            }
        }

        for (; i < end; i += LANES) {
            const floats weight = first_lanes(decay(load_until(WK_F32, x, i, length) - largest), length - i, 0);
            if (kept) store_until(WK_F32, out, i, length, weight);
            sum += weight;
        }
        total += sum_lanes(sum);
    }
    return total;
}

static void softmax_floats(void *out, const void *x, int64_t length) {
    if (length <= LANES) {
        const floats weights = first_lanes(decay(load_until(WK_F32, x, 0, length) - largest_of(x, length)), length, 0);
        store_until(WK_F32, out, 0, length, weights * (float)(1 / (double)sum_lanes(weights)));
        return;
    }

    const float scale = (float)(1 / sum_decays(out, x, length, largest_of(x, length), true));
    for (int64_t i = 0; i < length; i++) ((float *)out)[i] *= scale;
}

// Each step is taken for all of a tile's lines before the next, or a short line would wait for each in turn.
static void log_softmax_tile(tile out, tile x, int64_t lines, int64_t length) {
    float largest[TILE_LINES];
    double totals[TILE_LINES];
    float shifts[TILE_LINES];
    float *to = (float *)out.data;
    const float *from = (const float *)x.data;

    for (int64_t i = 0; i < lines; i++) largest[i] = largest_of(from + i * x.line_stride, length);
    for (int64_t i = 0; i < lines; i++)
        totals[i] = sum_decays(to + i * out.line_stride, from + i * x.line_stride, length, largest[i], false);
    for (int64_t i = 0; i < lines; i++) shifts[i] = (float)log(totals[i]);

    for (int64_t i = 0; i < lines; i++, to += out.line_stride, from += x.line_stride)
        for (int64_t j = 0; j < length; j += LANES)
            store_until(WK_F32, to, j, length, load_until(WK_F32, from, j, length) - largest[i] - shifts[i]);
}

INLINE void softmax_or_its_log(double *out, const double *x, int64_t length, bool logarithmic) {
    f64s leaders = splat_f64(-INFINITY);
    for (int64_t i = 0; i < length; i += F64_LANES) {
        const f64s values = first_f64s(load_f64s(x, i, length), length - i, x[0]);
        leaders = choose_f64(values > leaders, values, leaders);
    }
    double largest = leaders[0];
    for (int lane = 1; lane < F64_LANES; lane++) largest = leaders[lane] > largest ? leaders[lane] : largest;

    // Each block starts from what rounding lost of the last.
    f64s totals = {0};
    f64s sum = {0};
    for (int64_t start = 0; start < length; start += SUM_BLOCK) {
        for (int64_t i = start; i < least(length, start + SUM_BLOCK); i += F64_LANES) {
            const f64s shifted = load_f64s(x, i, length) - largest;
            const f64s weight = first_f64s(exponential_f64(shifted), length - i, 0);
            store_f64s(out, i, length, logarithmic ? shifted : weight);
            sum += weight;
        }
        const f64s before = totals;
        totals += sum;
        sum -= totals - before;
    }

    double total = 0;
    for (int lane = 0; lane < F64_LANES; lane++) total += totals[lane];

    const double shift = log(total);
    for (int64_t i = 0; i < length; i++) out[i] = logarithmic ? out[i] - shift : out[i] / total;
}

static void softmax_reals(void *out, const void *x, int64_t length) {
    softmax_or_its_log(out, x, length, false);
}

static void log_softmax_reals(void *out, const void *x, int64_t length) {
    softmax_or_its_log(out, x, length, true);
}

static void cumsum_floats(void *out, const void *x, int64_t length) {
    double total = 0;
    for (int64_t i = 0; i < length; i++) ((float *)out)[i] = (float)(total += ((const float *)x)[i]);
}

static void cumsum_reals(void *out, const void *x, int64_t length) {
    double total = 0;
    for (int64_t i = 0; i < length; i++) ((double *)out)[i] = total += ((const double *)x)[i];
}

static void cumsum_wholes(void *out, const void *x, int64_t length) {
    uint64_t total = 0;
    for (int64_t i = 0; i < length; i++) ((uint64_t *)out)[i] = total += ((const uint64_t *)x)[i];
}

// Turns `rows` rows of `width` floats into `width` rows of `rows`. Both count up to LANES.
INLINE void transpose_square(char *to, wk_dtype to_dtype, int64_t to_stride, const char *from, wk_dtype from_dtype,
                             int64_t from_stride, int64_t rows, int64_t width) {
    floats square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? load_until(from_dtype, from, i * from_stride, i * from_stride + width) : splat(0);
    }
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < width) store_until(to_dtype, to, i * to_stride, i * to_stride + rows, square[i]);
    }
}

static char *tile_element(tile at, int64_t line, int64_t position) {
    return at.data + (line * at.line_stride + position * at.step) * element_bytes(at.dtype);
}

// One of the two has packed lines.
static void move_tile(tile to, tile from, int64_t lines, int64_t length) {
    const bool gathers = from.step != 1 && from.line_stride == 1;
    const bool scatters = to.step != 1 && to.line_stride == 1;
    if (!is_float(from.dtype) || lines < LANES / 2 || !(gathers || scatters)) {
        for (int64_t i = 0; i < lines; i++) {
            const run source = {tile_element(from, i, 0), from.dtype, from.step};
            copy_run((run){tile_element(to, i, 0), to.dtype, to.step}, source, length);
        }
        return;
    }

    for (int64_t position = 0; position < length; position += LANES) {
        for (int64_t line = 0; line < lines; line += LANES) {
            const int64_t across = least(LANES, lines - line);
            const int64_t along = least(LANES, length - position);
            transpose_square(tile_element(to, line, position), to.dtype, gathers ? to.line_stride : to.step,
                             tile_element(from, line, position), from.dtype, gathers ? from.step : from.line_stride,
                             gathers ? along : across, gathers ? across : along);
        }
    }
}

static tile tile_of(const along_job *job, const wk_view *view, const cursor *at, int which) {
    return (tile){element_at(view, at->offsets[which]), view->dtype, wk_inner_stride(&job->lines.kept, which),
                  wk_inner_stride(&job->lines.along, which)};
}

static bool along_task(const void *context, int64_t begin, int64_t end) {
    const along_job *job = context;
    const wk_walk *kept = &job->lines.kept;
    const int64_t length = job->lines.length;
    const bool reads_in_place = job->x->dtype == job->dtype && wk_inner_stride(&job->lines.along, 0) == 1;
    const bool writes_in_place = job->out->dtype == job->dtype && wk_inner_stride(&job->lines.along, 1) == 1;

    // The gap keeps the lines of a tile out of one set of the cache.
    tile room = {NULL, job->dtype, round_up(length, LANES) + LANES, 1};
    if (!reads_in_place || !writes_in_place) {
        room.data =
            wk_scratch(WK_SCRATCH_TASK, (size_t)(job->tile_lines * room.line_stride * element_bytes(room.dtype)));
        if (!room.data) return false;
    }

    const int64_t last = least(end * job->tile_lines, job->lines.count);
    cursor at = cursor_at(kept, 2, begin * job->tile_lines);
    for (int64_t line = begin * job->tile_lines; line < last;) {
        const int64_t lines = least(least(job->tile_lines, last - line), left_in_run(kept, &at));
        const tile x = tile_of(job, job->x, &at, 0);
        const tile out = tile_of(job, job->out, &at, 1);
        const tile from = reads_in_place ? x : room;
        const tile to = writes_in_place ? out : room;

        if (!reads_in_place) move_tile(room, x, lines, length);
        if (!job->function) log_softmax_tile(to, from, lines, length);
        for (int64_t i = 0; job->function && i < lines; i++)
            job->function(tile_element(to, i, 0), tile_element(from, i, 0), length);
        if (!writes_in_place) move_tile(out, room, lines, length);

        advance(kept, 2, &at, lines);
        line += lines;
    }
    return true;
}

static wk_status map_lines(const wk_call *call, line_function *function) {
    along_job job = {
        .x = call->inputs[0],
        .out = call->outputs[0],
        .lines = wk_lines_of(call->inputs[0], call->attributes.reduce.axes, false),
        .dtype = computing_dtype(call->inputs[0]->dtype),
        .function = function,
    };
    const bool packed = wk_inner_stride(&job.lines.along, 0) == 1 && wk_inner_stride(&job.lines.along, 1) == 1;

    // Short lines go through each step together even when they are packed, which spreads the cost of a tile.
    const int64_t most_lines = packed ? least(TILE_LINES, 1 + PACKED_TILE / (job.lines.length + 1)) : TILE_LINES;
    job.tile_lines = least(most_lines, wk_inner_size(&job.lines.kept));
    return wk_parallel(along_task, &job, divide_up(job.lines.count, job.tile_lines),
                       job.tile_lines * (LINE_CYCLES + job.lines.length));
}

wk_status ISA(softmax)(const wk_call *call) {
    const bool wide = call->inputs[0]->dtype == WK_F64;
    if (call->op == WK_OP_SOFTMAX) return map_lines(call, wide ? softmax_reals : softmax_floats);
    return map_lines(call, wide ? log_softmax_reals : NULL);
}

wk_status ISA(cumsum)(const wk_call *call) {
    const wk_dtype dtype = computing_dtype(call->inputs[0]->dtype);
    return map_lines(call, dtype == WK_F32 ? cumsum_floats : dtype == WK_F64 ? cumsum_reals : cumsum_wholes);
}
