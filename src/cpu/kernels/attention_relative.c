// Adding relative terms to a block of flash attention's scores. A panel of queries or of keys meets only as many
// distances as the two sides have lines together, so each term is one small product, read along its diagonals.
#include "cpu/kernels/attention.h"

// The products of `count` rows of a table, from distance `first` on, with a panel: [count][lines in whole vectors].
static const float *multiply_table(const attention *job, const wk_view *table, int64_t head, int64_t first,
                                   int64_t count, const float *panel, int64_t lines, float *room) {
    const char *data = element_at(table, head % table->sizes[0] * table->strides[0] + first * table->strides[1]);
    const scalars rows = ISA(as_scalars)((matrix){data, table->dtype, count, job->dim, table->strides[1], 1},
                                         room + (int64_t)MOST_DISTANCES * PANEL);
    ISA(multiply_panels)(room, round_up(lines, LANES), false, rows, panel, lines);
    return room;
}

static int64_t distance_of(const attention *job, int64_t query, int64_t key) {
    return query - key + job->k->sizes[2] - 1;
}

static void add_query_terms(const attention *job, const score_block *block, float *room) {
    const int64_t width = round_up(block->queries, LANES);
    const int64_t keys = block->keys.end - block->keys.begin;
    const float *products =
        multiply_table(job, job->relative_keys, block->head, distance_of(job, block->first, block->keys.end - 1),
                       keys + block->queries - 1, block->panel, block->queries, room);

    for (int64_t key = 0; key < keys; key++) {
        const float *diagonal = products + (keys - 1 - key) * width;
        float *scores = block->scores + key * width;
        for (int64_t query = 0; query < block->queries; query++) scores[query] += diagonal[query * (width + 1)];
    }
}

static void add_key_terms(const attention *job, const score_block *block, int64_t first_key, float *room) {
    const int64_t keys = least(PANEL, block->keys.end - first_key);
    const int64_t stride = round_up(keys, LANES);
    const int64_t width = round_up(block->queries, LANES);

    ISA(pack)(room, key_rows(job->k, block->head, first_key, keys), PANEL);
    const float *products =
        multiply_table(job, job->relative_queries, block->head, distance_of(job, block->first, first_key + keys - 1),
                       keys + block->queries - 1, room, keys, room + round_up(job->dim, LANES) * PANEL);

    for (int64_t key = 0; key < keys; key++) {
        const float *column = products + (keys - 1 - key) * stride + key;
        float *scores = block->scores + (first_key - block->keys.begin + key) * width;
        for (int64_t query = 0; query < block->queries; query++) scores[query] += column[query * stride];
    }
}

void ISA(add_relative_terms)(const attention *job, const score_block *block, float *room) {
    if (job->relative_keys) add_query_terms(job, block, room);
    for (int64_t key = block->keys.begin; job->relative_queries && key < block->keys.end; key += PANEL)
        add_key_terms(job, block, key, room);
}
