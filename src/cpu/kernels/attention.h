// What attention's kernels share. They work on one KV head at a time, and treat the queries of all the heads that
// share it as one list, ordered by position, so that each key and value is read once for the group.
#ifndef WICK_CPU_KERNELS_ATTENTION_H
#define WICK_CPU_KERNELS_ATTENTION_H

#include "cpu/kernels/tiles.h"
#include "cpu/simd/functions.h"

typedef struct attention {
    const wk_view *q;
    const wk_view *k;
    const wk_view *v;
    const wk_view *out;
    const wk_view *mask;
    const wk_view *relative_keys;
    const wk_view *relative_queries;
    const int64_t *key_lengths;
    float scale;
    float softcap;
    bool causal;
    bool from_first_key;
    int64_t window;

    int64_t dim;
    int64_t group;   // heads for each KV head
    int64_t queries; // for each KV head
    int64_t heads;   // KV heads in the whole batch, which is what `head` counts below
} attention;

// Fails for a key length out of range.
wk_status ISA(describe_attention)(const wk_call *call, const wk_view *out, attention *job);

typedef struct key_range {
    int64_t begin;
    int64_t end;
} key_range;

// Neither bound falls as `query` rises.
static inline key_range visible_keys(const attention *job, int64_t head, int64_t query) {
    const int64_t count = job->key_lengths ? job->key_lengths[head / job->k->sizes[1]] : job->k->sizes[2];
    const int64_t position = (job->from_first_key ? 0 : count - job->q->sizes[2]) + query / job->group;
    const int64_t reach = job->causal ? position + 1 : job->window > 0 ? position + job->window : count;
    return (key_range){
        .begin = job->window > 0 && position >= job->window ? position - job->window + 1 : 0,
        .end = most(0, least(count, reach)),
    };
}

static inline key_range keys_of_head(const attention *job, int64_t head) {
    return (key_range){visible_keys(job, head, 0).begin, visible_keys(job, head, job->queries - 1).end};
}

static inline key_range overlap(key_range a, key_range b) {
    return (key_range){most(a.begin, b.begin), least(a.end, b.end)};
}

// A query's row of q, of the mask or of the output.
static inline char *query_row(const attention *job, const wk_view *view, int64_t head, int64_t query) {
    const int64_t kv_heads = job->k->sizes[1];
    return row_at(view, head / kv_heads, head % kv_heads * job->group + query % job->group, query / job->group);
}

// Some rows of k or of v, as lines.
static inline matrix key_rows(const wk_view *view, int64_t head, int64_t first, int64_t count) {
    const char *data = row_at(view, head / view->sizes[1], head % view->sizes[1], first);
    return (matrix){data, view->dtype, count, view->sizes[3], view->strides[2], 1};
}

// Copies queries next to one another.
static inline matrix gather_queries(const attention *job, void *room, int64_t head, int64_t first, int64_t count) {
    const int64_t bytes = job->dim * float_bytes(job->q->dtype);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)room + i * bytes, query_row(job, job->q, head, first + i), (size_t)bytes);
    return (matrix){room, job->q->dtype, count, job->dim, job->dim, 1};
}

// What a stretch of a mask does. Those of several rows are joined with |.
enum { SHOWS_KEYS = 1, CHANGES_SCORES = 2 };

// A query's row of the mask.
static inline run mask_row(const attention *job, int64_t head, int64_t query) {
    return (run){query_row(job, job->mask, head, query), job->mask->dtype, job->mask->strides[3]};
}

// Writes a stretch of a mask as numbers to add, in whole vectors, and returns what it does.
unsigned ISA(read_mask)(float *added, run mask, int64_t count);

// A hidden key's score may be NaN.
INLINE floats with_mask(floats score, floats added) {
    return choose(added == -__builtin_inff(), added, score + added);
}

INLINE floats capped(floats score, float cap) {
    return hyperbolic_tangent(score * (1 / cap)) * cap;
}

// What to subtract from scores before exp: their maximum, or 0 while all are masked, where that would give NaN.
INLINE floats shift_for(floats maximum) {
    return choose(maximum == -__builtin_inff(), splat(0), maximum);
}

// Turns a column of scores into weights, in place, and returns their sum.
static inline floats weigh(float *scores, int64_t width, int64_t count, floats shift) {
    floats total = {0};
    for (int64_t key = 0; key < count; key++) {
        const floats weight = decay(load(scores + key * width) - shift);
        store(scores + key * width, weight);
        total += weight;
    }
    return total;
}

// What turns weighted sums into averages. A query that sees no key gives zeros.
INLINE floats inverse_of(floats total) {
    return choose(total == 0, splat(0), 1 / total);
}

// The most keys in a block of flash attention, and the distances from those to a panel of queries, in whole tiles.
enum { KEY_BLOCK = 16 * TILE_ROWS, MOST_DISTANCES = KEY_BLOCK + PANEL + LANES };

// The scores of some keys with a panel of queries from number `first` on: [keys][queries in whole vectors].
typedef struct score_block {
    float *scores;
    const float *panel;
    int64_t head;
    int64_t first;
    int64_t queries;
    key_range keys;
} score_block;

// How many floats of room add_relative_terms needs; none without such terms.
static inline int64_t relative_room(const attention *job) {
    const int64_t dim = round_up(job->dim, LANES);
    return job->relative_keys || job->relative_queries ? dim * PANEL + MOST_DISTANCES * (PANEL + dim) : 0;
}

void ISA(add_relative_terms)(const attention *job, const score_block *block, float *room);

// With few queries, each head's visible keys are cut into spans, so that one sequence can occupy many threads. A span
// gives partial sums under its own maximum, and a second pass merges them.
typedef struct key_spans {
    const attention *problem;
    int64_t length;
    int64_t count; // of the head that has the most
    int64_t stride;
    float *partials; // [heads][count][queries][stride]
} key_spans;

// A partial result is `stride` floats: the weighted sum of values, then these.
enum { MAXIMUM = -2, TOTAL = -1 };

static inline float *partial_at(const key_spans *spans, int64_t head, int64_t span, int64_t query) {
    return spans->partials + ((head * spans->count + span) * spans->problem->queries + query) * spans->stride;
}

// Empty past a head's last span.
static inline key_range keys_of_span(const key_spans *spans, int64_t head, int64_t span) {
    const key_range keys = keys_of_head(spans->problem, head);
    const int64_t first = keys.begin + span * spans->length;
    return (key_range){first, least(first + spans->length, keys.end)};
}

key_spans ISA(cut_keys)(const attention *job, int64_t length);

// Runs `task`, whose job is the spans and whose items are the spans of each head in turn, and merges what it wrote.
wk_status ISA(attend_by_spans)(key_spans spans, wk_task *task, int64_t span_cycles);

enum { MOST_DECODE_QUERIES = 8 };

wk_status ISA(flash_attention)(const attention *job);
wk_status ISA(decode_attention)(const attention *job);

#endif
