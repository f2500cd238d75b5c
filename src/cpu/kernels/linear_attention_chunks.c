// Linear attention a chunk of tokens at a time, bound by the GEMM microkernel. Values get a last channel of ones, so
// that z is one more row of the sums, and a query's total one more of its results. Queries lie one in each lane.
//
// Where there are few heads, sequences are cut into parts. One pass sums each part's keys, a scan turns those sums
// into what each part starts from, and a last pass answers the queries.
#include "cpu/kernels/linear_attention.h"

enum {
    CHUNK = PANEL > 32 ? PANEL : 32,
    ENOUGH_LINES = 8, // that parts are not worth their extra pass
    WANTED_TASKS = 32,
    MIN_PART_TOKENS = 512,
};

typedef struct plan {
    const linear_attention *job;
    int64_t parts;
    float *slots; // [lines][parts] sums, laid out like the state
} plan;

typedef struct token_range {
    int64_t begin;
    int64_t end;
} token_range;

typedef struct walker {
    const linear_attention *job;
    int64_t line;
    int64_t rows;        // of the sums
    int64_t pitch;       // of the sums and of features
    int64_t value_pitch; // of values and of answers

    float *sums;
    float *keys;     // [CHUNK] rows of features
    float *values;   // [CHUNK] rows
    float *features; // [PANEL] rows, of queries
    float *packed;   // those queries, or the keys
    float *scores;   // [CHUNK][PANEL]
    float *results;  // [rows][PANEL]
    float *answers;  // [LANES] rows: results, transposed
} walker;

static bool make_walker(const linear_attention *job, walker *w) {
    *w = (walker){job, .rows = job->value_dim + 1, .pitch = round_up(job->dim, LANES)};
    w->value_pitch = round_up(w->rows, LANES);

    const int64_t tiled_rows = w->value_pitch + TILE_ROWS;
    float **const blocks[] = {&w->sums,   &w->keys,   &w->values,  &w->features,
                              &w->packed, &w->scores, &w->results, &w->answers};
    const int64_t sizes[] = {tiled_rows * w->pitch, CHUNK * w->pitch,      CHUNK * w->value_pitch,
                             PANEL * w->pitch,      CHUNK * w->pitch,      (int64_t)(CHUNK + TILE_ROWS) * PANEL,
                             tiled_rows * PANEL,    LANES * w->value_pitch};
    enum { BLOCKS = sizeof sizes / sizeof *sizes };

    int64_t total = 0;
    for (int i = 0; i < BLOCKS; i++) total += sizes[i];
    float *room = scratch_floats(WK_SCRATCH_TASK, total);
    for (int i = 0; room && i < BLOCKS; room += sizes[i++]) *blocks[i] = room;
    return room != NULL;
}

// From zeros if `sums` is NULL.
static void start_walk(walker *w, int64_t line, const float *sums) {
    const int64_t dim = w->job->dim;
    w->line = line;
    memset(w->sums, 0, (size_t)(round_up(w->rows, TILE_ROWS) * w->pitch) * sizeof(float));
    for (int64_t row = 0; sums && row < w->rows; row++)
        memcpy(w->sums + row * w->pitch, sums + row * dim, (size_t)dim * sizeof(float));
}

static void finish_walk(const walker *w, float *sums) {
    const int64_t dim = w->job->dim;
    for (int64_t row = 0; row < w->rows; row++)
        memcpy(sums + row * dim, w->sums + row * w->pitch, (size_t)dim * sizeof(float));
}

static matrix feature_rows(const walker *w, const float *first, int64_t count) {
    return (matrix){(const char *)first, WK_F32, count, w->job->dim, w->pitch, 1};
}

// The chunk's first `count` values, with a row for each channel.
static scalars value_channels(const walker *w, int64_t count) {
    return (scalars){
        (const char *)w->values, w->rows, count, 4, 4 * w->value_pitch, .upcoming = feature_rows(w, w->sums, w->rows)};
}

static void read_chunk(const walker *w, int64_t first, int64_t count) {
    const linear_attention *job = w->job;
    ISA(make_features)(job, w->keys, job->k, key_row(job->k, w->line, first), count);

    const grid values = {{key_row(job->v, w->line, first), job->v->dtype, 1}, job->v->strides[2]};
    ISA(copy_grid)((grid){{(char *)w->values, WK_F32, 1}, w->value_pitch}, values, count, job->value_dim);
    for (int64_t i = 0; i < count; i++) w->values[i * w->value_pitch + job->value_dim] = 1;
}

static void add_chunk(const walker *w, int64_t count) {
    ISA(pack)(w->packed, transposed(feature_rows(w, w->keys, count)), PANEL);
    ISA(multiply_panels)(w->sums, w->pitch, true, value_channels(w, count), w->packed, w->job->dim);
}

// Adds what the packed queries see of the chunk. The first of them stands at its key number `offset`.
static void add_scored_values(const walker *w, int64_t offset, int64_t count) {
    const int64_t width = round_up(count, LANES);
    const int64_t keys = offset + count;
    ISA(multiply_panels)
    (w->scores, width, false, ISA(as_scalars)(feature_rows(w, w->keys, keys), NULL), w->packed, count);

    for (int64_t key = offset; key < keys; key++) {
        for (int64_t i = 0; i < key - offset; i += LANES) {
            float *scores = w->scores + key * width + i;
            store(scores, choose(lane_numbers() < (int32_t)(key - offset - i), splat(0), load(scores)));
        }
    }
    ISA(multiply_panels)(w->results, PANEL, true, value_channels(w, keys), w->scores, count);
}

// At most a panel of one head's queries, from number `offset` of the chunk that starts at `chunk`.
static void answer_panel(const walker *w, int64_t member, int64_t chunk, int64_t offset, int64_t count) {
    const linear_attention *job = w->job;
    ISA(make_features)(job, w->features, job->q, member_row(job, job->q, w->line, member, chunk + offset), count);
    ISA(pack)(w->packed, feature_rows(w, w->features, count), PANEL);

    // A head's rows of the output lie apart, where the CPU does not foresee them.
    char *out = member_row(job, job->out, w->line, member, chunk + offset);
    const int64_t row_bytes = job->out->strides[2] * float_bytes(job->out->dtype);
    for (int64_t i = 0; i < count; i++)
        for (int64_t byte = 0; byte < job->value_dim * float_bytes(job->out->dtype); byte += CACHE_LINE)
            __builtin_prefetch(out + i * row_bytes + byte, 1, 2);

    const scalars sums = ISA(as_scalars)(feature_rows(w, w->sums, w->rows), NULL);
    ISA(multiply_panels)(w->results, PANEL, false, sums, w->packed, count);
    if (job->causal) add_scored_values(w, offset, count);

    for (int64_t i = 0; i < count; i++) {
        if (i % LANES == 0) ISA(transpose_columns)(w->answers, w->value_pitch, w->results + i, PANEL, w->rows);
        ISA(write_answer)(job, out + i * row_bytes, w->answers + i % LANES * w->value_pitch);
    }
}

static void add_keys(const walker *w, token_range keys) {
    const int64_t end = least(keys.end, key_count(w->job, w->line));
    for (int64_t chunk = keys.begin; chunk < end; chunk += CHUNK) {
        read_chunk(w, chunk, least(CHUNK, end - chunk));
        add_chunk(w, least(CHUNK, end - chunk));
    }
}

// Under a causal mask it adds their keys as it goes.
static void answer_queries(const walker *w, token_range queries) {
    const linear_attention *job = w->job;
    const int64_t keys = key_count(job, w->line);
    const bool stops_at_keys = job->causal || (keys == 0 && !job->state);
    const int64_t end = stops_at_keys ? least(queries.end, keys) : queries.end;

    for (int64_t chunk = queries.begin; chunk < end; chunk += CHUNK) {
        const int64_t count = least(CHUNK, end - chunk);
        if (job->causal) read_chunk(w, chunk, count);
        for (int64_t member = 0; member < job->group; member++)
            for (int64_t offset = 0; offset < count; offset += PANEL)
                answer_panel(w, member, chunk, offset, least(PANEL, count - offset));
        if (job->causal) add_chunk(w, count);
    }
    ISA(clear_answers)(job, w->line, most(queries.begin, end), queries.end);
}

static token_range part_of(const plan *work, const wk_view *view, int64_t part) {
    const int64_t length = round_up(divide_up(view->sizes[2], work->parts), CHUNK);
    return (token_range){part * length, least((part + 1) * length, view->sizes[2])};
}

static float *state_of(const linear_attention *job, int64_t line) {
    return job->state ? job->state + line * job->state_floats : NULL;
}

// In this task and in answer_task, an item is a part of a line.
static bool sum_task(const void *context, int64_t begin, int64_t end) {
    const plan *work = context;
    walker w;
    if (!make_walker(work->job, &w)) return false;

    for (int64_t item = begin; item < end; item++) {
        start_walk(&w, item / work->parts, NULL);
        add_keys(&w, part_of(work, work->job->k, item % work->parts));
        finish_walk(&w, work->slots + item * work->job->state_floats);
    }
    return true;
}

// Leaves in each slot the state and the parts before it; without a causal mask, the state and all the parts in the
// first. An item is a row of a line's sums.
static bool scan_task(const void *context, int64_t begin, int64_t end) {
    const plan *work = context;
    const linear_attention *job = work->job;

    for (int64_t item = begin; item < end; item++) {
        const int64_t line = item / (job->value_dim + 1);
        float *first = work->slots + line * (work->parts - 1) * job->state_floats + item * job->dim;
        for (int64_t i = 0; i < job->dim; i += LANES) {
            floats total = job->state ? load_until(WK_F32, job->state + item * job->dim, i, job->dim) : splat(0);
            for (int64_t part = 0; part < work->parts; part++) {
                float *row = first + part * job->state_floats;
                const floats own = load_until(WK_F32, row, i, job->dim);
                store_until(WK_F32, row, i, job->dim, total);
                total += own;
            }
            if (!job->causal) store_until(WK_F32, first, i, job->dim, total);
        }
    }
    return true;
}

static bool answer_task(const void *context, int64_t begin, int64_t end) {
    const plan *work = context;
    const linear_attention *job = work->job;
    walker w;
    if (!make_walker(job, &w)) return false;

    for (int64_t item = begin; item < end; item++) {
        const int64_t line = item / work->parts;
        const int64_t part = item % work->parts;
        const int64_t slot = job->causal ? item : item - part;
        start_walk(&w, line, work->slots ? work->slots + slot * job->state_floats : state_of(job, line));
        if (!work->slots && !job->causal) add_keys(&w, part_of(work, job->k, 0));

        answer_queries(&w, part_of(work, job->q, part));
        if (job->state && part == work->parts - 1) finish_walk(&w, state_of(job, line));
    }
    return true;
}

wk_status ISA(linear_attention_in_chunks)(const linear_attention *job) {
    const int64_t tokens = most(job->q->sizes[2], job->k->sizes[2]);
    const int64_t most_parts = job->lines < ENOUGH_LINES ? WANTED_TASKS / job->lines : 1;
    plan work = {job, .parts = most(1, least(most_parts, tokens / MIN_PART_TOKENS))};
    const int64_t items = job->lines * work.parts;
    const int64_t cycles = (tokens / work.parts + 1) * job->state_floats / LANES;

    wk_status status = WK_OK;
    if (work.parts > 1) {
        work.slots = scratch_floats(WK_SCRATCH_SHARED, items * job->state_floats);
        status = work.slots ? wk_parallel(sum_task, &work, items, cycles) : wk_fail_scratch();
        if (status == WK_OK)
            status = wk_parallel(scan_task, &work, job->lines * (job->value_dim + 1), work.parts * job->dim);
    }
    return status == WK_OK ? wk_parallel(answer_task, &work, items, cycles * (job->group + 1)) : status;
}
