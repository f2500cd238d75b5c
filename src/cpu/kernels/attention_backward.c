// ATTENTION_BACKWARD, in f32 and bound by the GEMM microkernel. A block of queries, one in each lane, is scored against
// all the keys that it sees, so its softmax is made once. A second sweep, a chunk of keys at a time, makes the other
// four products. Memory grows with the keys, and not with the queries.
//
// A task sums the gradients of one KV head's keys and values. Where there are few heads, their blocks are dealt to
// several parts, whose sums are added at the end.
#include "cpu/kernels/attention.h"

enum { BLOCK = 64, CHUNK = 16 * TILE_ROWS, WANTED_TASKS = 16, MOST_PARTIAL_FLOATS = 64 << 20 };

typedef struct plan {
    attention job;
    const wk_view *grad;
    const wk_view *const *results;
    int64_t pitch;      // of rows along the head
    int64_t key_floats; // in the sums of one head's keys, which those of its values follow
    int64_t parts;
    float *partials; // [heads][parts][2][key_floats], if there are several parts
} plan;

// A block's queries, or the gradients of their results, packed for both kinds of product.
typedef struct packed_rows {
    float *by_query;
    float *by_channel;
} packed_rows;

typedef struct block {
    const plan *plan;
    int64_t head;
    int64_t first;
    int64_t count;
    int64_t width; // the count, rounded up to whole vectors
    key_range keys;

    int32_t begins[BLOCK]; // of what each query sees, from the block's first key
    int32_t ends[BLOCK];
    float means[BLOCK];    // of the weights' gradients, under the weights
    float inverses[BLOCK]; // of the weights' totals

    packed_rows queries;
    packed_rows grads;
    float *query_sums; // [BLOCK][pitch]
    float *rows;       // [CHUNK] rows on their way
    float *chunk;      // [CHUNK][width]: the mask, or the scores' gradients
    float *panels;     // a chunk's keys
    float *weights;    // [keys][width]
    float *slopes;     // of the soft cap, likewise
    float *key_sums;
} block;

static bool equip(block *b) {
    const plan *p = b->plan;
    const int64_t rows = (int64_t)(CHUNK + TILE_ROWS) * most(p->pitch, CHUNK);
    const int64_t scores = (p->job.k->sizes[2] + TILE_ROWS) * round_up(least(BLOCK, p->job.queries), LANES);
    float **const small[] = {&b->queries.by_query,
                             &b->queries.by_channel,
                             &b->grads.by_query,
                             &b->grads.by_channel,
                             &b->query_sums,
                             &b->rows,
                             &b->chunk,
                             &b->panels};
    enum { SMALL = sizeof small / sizeof *small };

    const int64_t slopes = p->job.softcap > 0 ? scores : 0;
    float *room =
        scratch_floats(WK_SCRATCH_TASK, SMALL * rows + scores + slopes + (p->partials ? 0 : 2 * p->key_floats));
    if (!room) return false;

    for (int i = 0; i < SMALL; i++, room += rows) *small[i] = room;
    b->weights = room;
    b->slopes = room + scores;
    b->key_sums = b->slopes + slopes;
    return true;
}

static matrix held_rows(const block *b, int64_t count) {
    return (matrix){(const char *)b->rows, WK_F32, count, b->plan->job.dim, b->plan->pitch, 1};
}

static void pack_rows(const block *b, const wk_view *view, packed_rows packed) {
    const attention *job = &b->plan->job;
    for (int64_t i = 0; i < b->count; i++) {
        const char *row = query_row(job, view, b->head, b->first + i);
        for (int64_t c = 0; c < job->dim; c += LANES)
            store(b->rows + i * b->plan->pitch + c, load_until(view->dtype, row, c, job->dim));
    }
    ISA(pack)(packed.by_query, held_rows(b, b->count), PANEL);
    ISA(pack)(packed.by_channel, transposed(held_rows(b, b->count)), PANEL);
}

static void start_block(block *b) {
    const attention *job = &b->plan->job;
    b->count = least(BLOCK, job->queries - b->first);
    b->width = round_up(b->count, LANES);
    b->keys.begin = visible_keys(job, b->head, b->first).begin;
    b->keys.end = most(b->keys.begin, visible_keys(job, b->head, b->first + b->count - 1).end);

    pack_rows(b, job->q, b->queries);
    pack_rows(b, b->plan->grad, b->grads);
    for (int64_t i = 0; i < b->width; i++) {
        const int64_t own = least(i, b->count - 1);
        const key_range visible = visible_keys(job, b->head, b->first + own);
        b->begins[i] = (int32_t)(visible.begin - b->keys.begin);
        b->ends[i] = (int32_t)most(0, visible.end - b->keys.begin);

        floats sum = {0};
        const char *out = query_row(job, job->out, b->head, b->first + own);
        for (int64_t c = 0; c < job->dim; c += LANES)
            sum += load(b->rows + own * b->plan->pitch + c) * load_until(job->out->dtype, out, c, job->dim);
        b->means[i] = sum_lanes(sum);
    }
    memset(b->query_sums, 0, (size_t)((BLOCK + TILE_ROWS) * b->plan->pitch) * sizeof(float));
}

// Rows of k or of v in f32, from the block's key number `first` on.
static matrix read_chunk(const block *b, const wk_view *view, int64_t first, int64_t count) {
    const matrix rows = key_rows(view, b->head, b->keys.begin + first, count);
    if (view->dtype == WK_F32) return rows;

    for (int64_t i = 0; i < count; i++)
        copy_packed(b->rows + i * b->plan->pitch, WK_F32, some_lines(rows, i, 1).data, view->dtype, rows.depth);
    return held_rows(b, count);
}

static void read_mask_chunk(const block *b, int64_t first, int64_t count) {
    for (int64_t i = 0; i < b->count; i++) {
        const run row = mask_row(&b->plan->job, b->head, b->first + i);
        ISA(read_mask)(b->rows + i * CHUNK, skip(row, b->keys.begin + first), count);
    }
    ISA(pack)(b->chunk, (matrix){(const char *)b->rows, WK_F32, b->count, count, CHUNK, 1}, b->width);
}

static void score_chunk(const block *b, int64_t first, int64_t count, floats *maxima) {
    const attention *job = &b->plan->job;
    const int64_t width = b->width;
    const float scale = job->scale;
    const float cap = job->softcap;
    const float *added = job->mask ? b->chunk : NULL;
    float *scores = b->weights + first * width;

    const scalars keys = ISA(as_scalars)(read_chunk(b, job->k, first, count), NULL);
    ISA(multiply_panels)(scores, width, false, keys, b->queries.by_query, b->count);
    if (added) read_mask_chunk(b, first, count);

    for (int64_t column = 0; column < width; column += LANES) {
        const ints begins = (ints)load(b->begins + column) - (int32_t)first;
        const ints ends = (ints)load(b->ends + column) - (int32_t)first;
        floats maximum = maxima[column / LANES];
        for (int32_t key = 0; key < count; key++) {
            const int64_t at = key * width + column;
            floats score = load(scores + at) * scale;
            if (cap > 0) {
                const floats ratio = hyperbolic_tangent(score * (1 / cap));
                store(b->slopes + first * width + at, 1 - ratio * ratio);
                score = ratio * cap;
            }
            if (added) score = with_mask(score, load(added + at));
            score = choose((begins <= key) & (ends > key), score, splat(-INFINITY));
            store(scores + at, score);
            maximum = larger(maximum, score);
        }
        maxima[column / LANES] = maximum;
    }
}

static void weigh_keys(block *b) {
    const int64_t keys = b->keys.end - b->keys.begin;
    const int64_t width = b->width;
    floats maxima[BLOCK / LANES];
    floats totals[BLOCK / LANES] = {0};
    for (int i = 0; i < BLOCK / LANES; i++) maxima[i] = splat(-INFINITY);
    for (int64_t first = 0; first < keys; first += CHUNK) score_chunk(b, first, least(CHUNK, keys - first), maxima);

    for (int64_t first = 0; first < keys; first += CHUNK) {
        for (int64_t column = 0; column < width; column += LANES) {
            const floats shift = shift_for(maxima[column / LANES]);
            totals[column / LANES] +=
                weigh(b->weights + first * width + column, width, least(CHUNK, keys - first), shift);
        }
    }
    for (int64_t column = 0; column < width; column += LANES)
        store(b->inverses + column, inverse_of(totals[column / LANES]));
}

// Adds `factors` [count][width] times the block's rows to the keys' or the values' sums. The microkernel writes whole
// tiles, so the last one is filled up with zeros.
static void add_to_keys(const block *b, float *sums, float *factors, int64_t count, const packed_rows *packed) {
    const int64_t tiled = round_up(count, TILE_ROWS);
    memset(factors + count * b->width, 0, (size_t)((tiled - count) * b->width) * sizeof(float));

    const matrix rows = {(const char *)factors, WK_F32, tiled, b->count, b->width, 1};
    ISA(multiply_panels)(sums, b->plan->pitch, true, ISA(as_scalars)(rows, NULL), packed->by_channel, b->plan->job.dim);
}

static void differentiate_chunk(const block *b, int64_t first, int64_t count) {
    const attention *job = &b->plan->job;
    const int64_t width = b->width;
    const float *slopes = job->softcap > 0 ? b->slopes + first * width : NULL;
    float *weights = b->weights + first * width;
    float *changes = b->chunk;

    const scalars values = ISA(as_scalars)(read_chunk(b, job->v, first, count), NULL);
    ISA(multiply_panels)(changes, width, false, values, b->grads.by_query, b->count);
    for (int64_t column = 0; column < width; column += LANES) {
        const floats inverse = load(b->inverses + column);
        const floats mean = load(b->means + column);
        for (int64_t at = column; at < count * width; at += width) {
            const floats weight = load(weights + at) * inverse;
            const floats change = weight * (load(changes + at) - mean);
            store(weights + at, weight);
            store(changes + at, slopes ? change * load(slopes + at) : change);
        }
    }

    float *key_sums = b->key_sums + (b->keys.begin + first) * b->plan->pitch;
    add_to_keys(b, key_sums, changes, count, &b->queries);
    add_to_keys(b, key_sums + b->plan->key_floats, weights, count, &b->grads);

    const matrix keys = transposed(read_chunk(b, job->k, first, count));
    const scalars by_query = {(const char *)changes, b->count, count, 4, 4 * width, .upcoming = held_rows(b, 0)};
    ISA(pack)(b->panels, keys, PANEL);
    ISA(multiply_panels)(b->query_sums, b->plan->pitch, true, by_query, b->panels, job->dim);
}

static void differentiate_block(block *b) {
    const attention *job = &b->plan->job;
    start_block(b);
    weigh_keys(b);

    const int64_t keys = b->keys.end - b->keys.begin;
    for (int64_t first = 0; first < keys; first += CHUNK) differentiate_chunk(b, first, least(CHUNK, keys - first));

    for (int64_t i = 0; i < b->count; i++) {
        char *row = query_row(job, b->plan->results[WK_ATTENTION_Q], b->head, b->first + i);
        for (int64_t c = 0; c < job->dim; c += LANES)
            store_until(job->q->dtype, row, c, job->dim, load(b->query_sums + i * b->plan->pitch + c) * job->scale);
    }
}

// Writes the gradients of one key and its value, from the sums of the head's parts.
static void write_key(const plan *p, const float *sums, int64_t head, int64_t key) {
    for (int which = WK_ATTENTION_K; which <= WK_ATTENTION_V; which++, sums += p->key_floats) {
        const wk_view *result = p->results[which];
        char *row = row_at(result, head / result->sizes[1], head % result->sizes[1], key);
        for (int64_t c = 0; c < p->job.dim; c += LANES) {
            floats sum = {0};
            for (int64_t part = 0; part < p->parts; part++)
                sum += load(sums + 2 * part * p->key_floats + key * p->pitch + c);
            store_until(result->dtype, row, c, p->job.dim, which == WK_ATTENTION_K ? sum * p->job.scale : sum);
        }
    }
}

// An item is one part of one head.
static bool part_task(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    block b = {.plan = p};
    if (!equip(&b)) return false;

    for (int64_t item = begin; item < end; item++) {
        b.head = item / p->parts;
        if (p->partials) b.key_sums = p->partials + 2 * item * p->key_floats;
        memset(b.key_sums, 0, (size_t)(2 * p->key_floats) * sizeof(float));

        for (b.first = item % p->parts * BLOCK; b.first < p->job.queries; b.first += p->parts * BLOCK)
            differentiate_block(&b);
        for (int64_t key = 0; !p->partials && key < p->job.k->sizes[2]; key++) write_key(p, b.key_sums, b.head, key);
    }
    return true;
}

// An item is one key of one head.
static bool join_task(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const int64_t keys = p->job.k->sizes[2];
    for (int64_t item = begin; item < end; item++)
        write_key(p, p->partials + 2 * (item / keys) * p->parts * p->key_floats, item / keys, item % keys);
    return true;
}

wk_status ISA(attention_backward)(const wk_call *call) {
    plan p = {.grad = call->inputs[WK_ATTENTION_GRAD], .results = call->outputs};
    wk_status status = ISA(describe_attention)(call, call->inputs[WK_ATTENTION_RESULT], &p.job);
    if (status != WK_OK) return status;

    const int64_t keys = p.job.k->sizes[2];
    const int64_t heads = p.job.heads;
    p.pitch = round_up(p.job.dim, LANES);
    p.key_floats = (keys + TILE_ROWS) * p.pitch;
    p.parts = least(divide_up(WANTED_TASKS, heads), divide_up(p.job.queries, BLOCK));
    p.parts = most(1, least(p.parts, MOST_PARTIAL_FLOATS / (2 * heads * p.key_floats)));
    if (p.parts > 1) {
        p.partials = scratch_floats(WK_SCRATCH_SHARED, 2 * heads * p.parts * p.key_floats);
        if (!p.partials) return wk_fail_scratch();
    }

    status = wk_parallel(part_task, &p, heads * p.parts, p.job.queries / p.parts * p.key_floats / 4);
    return status == WK_OK && p.partials ? wk_parallel(join_task, &p, heads * keys, p.parts * p.pitch) : status;
}
