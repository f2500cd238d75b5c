// Flash attention, bound by the GEMM microkernel. A task takes a panel of queries, one in each lane, and goes through
// the keys that they can see in blocks of 96 with an online softmax. Keys and values are the broadcast side of both
// products, so the softmax needs no sum across lanes. A block that a mask hides from the whole panel is skipped.
#include "cpu/kernels/attention.h"

enum { KEY_BLOCK = 16 * TILE_ROWS };

typedef struct query_tile {
    floats maxima[PANEL_VECTORS];
    floats totals[PANEL_VECTORS];

    int64_t head;
    int64_t first;
    int64_t count;
    int64_t width; // the count, rounded up to whole vectors
    key_range visible[PANEL];
    bool has_added;

    float *queries; // packed
    float *scores;  // [keys][width]
    float *added;   // the mask, like the scores, if `has_added`
    float *sums;    // [dim][width]
    float *room;    // for a block of keys, of values or of the mask, or for the queries' rows
} query_tile;

static void start_tile(const attention *job, query_tile *tile) {
    tile->count = least(PANEL, job->queries - tile->first);
    tile->width = round_up(tile->count, LANES);
    for (int64_t i = 0; i < tile->width; i++)
        tile->visible[i] = visible_keys(job, tile->head, tile->first + least(i, tile->count - 1));

    for (int i = 0; i < PANEL_VECTORS; i++) {
        tile->maxima[i] = splat(-INFINITY);
        tile->totals[i] = splat(0);
    }

    ISA(pack)(tile->queries, gather_queries(job, tile->room, tile->head, tile->first, tile->count), PANEL);
    memset(tile->sums, 0, (size_t)(job->dim * tile->width) * sizeof(float));
}

// Whether the mask shows any of the keys to any of the queries.
static bool read_masks(const attention *job, query_tile *tile, key_range keys) {
    const wk_view *mask = job->mask;
    const bool is_shared = (job->group == 1 || mask->strides[1] == 0) && (mask->sizes[2] == 1 || mask->strides[2] == 0);

    unsigned effect = 0;
    for (int64_t i = 0; i < (is_shared ? 1 : tile->count); i++)
        effect |= ISA(read_mask)(tile->room + i * KEY_BLOCK, job, tile->head, tile->first + i, keys);

    tile->has_added = effect == (SHOWS_KEYS | CHANGES_SCORES);
    if (tile->has_added) {
        const matrix rows = {(const char *)tile->room,  WK_F32, tile->count, keys.end - keys.begin,
                             is_shared ? 0 : KEY_BLOCK, 1};
        ISA(pack)(tile->added, rows, PANEL);
    }
    return effect & SHOWS_KEYS;
}

// Scales, caps and adds to a block's scores, which most calls do not need. Returns the scale that is left to apply.
static float adjust_scores(const attention *job, const query_tile *tile, int64_t keys) {
    const float scale = job->scale;
    const float softcap = job->softcap;
    const float *added = tile->has_added ? tile->added : NULL;
    if (softcap == 0 && !added) return scale;

    float *scores = tile->scores;
    for (int64_t i = 0, end = keys * tile->width; i < end; i += LANES) {
        floats score = load(scores + i) * scale;
        if (softcap > 0) score = capped(score, softcap);
        store(scores + i, added ? with_mask(score, load(added + i)) : score);
    }
    return 1;
}

// Scales and masks one vector's scores, and returns their maximum.
static floats mask_scores(const query_tile *tile, int64_t column, key_range keys, float scale) {
    const key_range *visible = tile->visible + column;
    const int32_t count = (int32_t)(keys.end - keys.begin);
    const bool masked = visible[LANES - 1].begin > keys.begin || visible[0].end < keys.end;

    ints begins = {0};
    ints ends = {0};
    for (int lane = 0; masked && lane < LANES; lane++) {
        begins[lane] = (int32_t)most(0, least(count, visible[lane].begin - keys.begin));
        ends[lane] = (int32_t)most(0, least(count, visible[lane].end - keys.begin));
    }

    floats maximum = splat(-INFINITY);
    float *scores = tile->scores + column;
    const int64_t width = tile->width;
    for (int32_t key = 0; key < count; key++) {
        floats score = load(scores + key * width) * scale;
        if (masked) score = choose((begins <= key) & (ends > key), score, splat(-INFINITY));
        store(scores + key * width, score);
        maximum = larger(maximum, score);
    }
    return maximum;
}

// Turns a column of scores into weights, in place, and returns their sum.
static floats weigh(float *scores, int64_t width, int64_t count, floats shift) {
    floats total = {0};
    for (int64_t key = 0; key < count; key++) {
        const floats weight = decay(load(scores + key * width) - shift);
        store(scores + key * width, weight);
        total += weight;
    }
    return total;
}

// The same, but leaves the weights as pairs of bf16, with a zero after an odd last one.
static floats weigh_in_pairs(float *scores, int64_t width, int64_t count, floats shift) {
    floats total = {0};
    for (int64_t key = 0; key < count; key += 2) {
        const floats first = decay(load(scores + key * width) - shift);
        const floats second = key + 1 < count ? decay(load(scores + (key + 1) * width) - shift) : splat(0);
        store(scores + key / 2 * width,
              (floats)(((words)first + 0x8000) >> 16 | (((words)second + 0x8000) & 0xffff0000)));
        total += first + second;
    }
    return total;
}

// One step of the online softmax for a vector of queries: what earlier blocks summed fades to the new maximum.
static void soften_scores(const attention *job, query_tile *tile, int64_t vector, key_range keys, float scale) {
    const int64_t width = tile->width;
    const floats earlier = tile->maxima[vector];
    const floats maximum = larger(earlier, mask_scores(tile, vector * LANES, keys, scale));
    const floats shift = shift_for(maximum);

    const floats total = (is_paired(job->v->dtype) ? weigh_in_pairs : weigh)(tile->scores + vector * LANES, width,
                                                                             keys.end - keys.begin, shift);

    const floats fade = decay(earlier - shift);
    tile->maxima[vector] = maximum;
    tile->totals[vector] = multiply_add(tile->totals[vector], fade, total);

    float *sums = tile->sums + vector * LANES;
    for (int64_t i = 0, dim = job->dim; i < dim; i++) store(sums + i * width, load(sums + i * width) * fade);
}

// The values' channels are the rows. A block is small enough to read across its lines in place.
static scalars value_rows(matrix values, float *room) {
    if (values.dtype != WK_F32) return ISA(as_scalars)(transposed(values), room);
    return (scalars){values.data, values.depth, values.lines, 4, 4 * values.line_stride, false, transposed(values)};
}

static void attend_block(const attention *job, query_tile *tile, key_range keys) {
    const int64_t count = keys.end - keys.begin;
    if (job->mask && !read_masks(job, tile, keys)) return;

    const scalars k = ISA(as_scalars)(key_rows(job->k, tile->head, keys.begin, count), tile->room);
    ISA(multiply_panels)(tile->scores, tile->width, false, k, tile->queries, tile->count);

    const float scale = adjust_scores(job, tile, count);
    for (int64_t vector = 0; vector < tile->width / LANES; vector++) soften_scores(job, tile, vector, keys, scale);

    const scalars v = value_rows(key_rows(job->v, tile->head, keys.begin, count), tile->room);
    ISA(multiply_panels)(tile->sums, tile->width, true, v, tile->scores, tile->count);
}

static void store_tile(const attention *job, query_tile *tile) {
    const int64_t stride = round_up(job->dim, LANES);

    for (int64_t column = 0; column < tile->count; column += LANES) {
        const floats inverse = inverse_of(tile->totals[column / LANES]);
        ISA(transpose_columns)(tile->room, stride, tile->sums + column, tile->width, job->dim);

        for (int64_t lane = 0; lane < least(LANES, tile->count - column); lane++) {
            char *out = query_row(job, job->out, tile->head, tile->first + column + lane);
            for (int64_t i = 0; i < job->dim; i += LANES)
                store_until(job->out->dtype, out, i, job->dim, load(tile->room + lane * stride + i) * inverse[lane]);
        }
    }
}

// An item is a panel of queries. A head's last panel comes first, since a causal mask gives it the most keys.
static bool flash_task(const void *context, int64_t begin, int64_t end) {
    const attention *job = context;
    const int64_t panels = divide_up(job->queries, PANEL);
    const int64_t padded_dim = round_up(job->dim + TILE_ROWS, LANES);
    const int64_t room = KEY_BLOCK * most(padded_dim, PANEL);

    query_tile tile = {0};
    tile.queries = scratch_floats(WK_SCRATCH_TASK, 2 * (padded_dim + KEY_BLOCK) * PANEL + room);
    if (!tile.queries) return false;
    tile.sums = tile.queries + padded_dim * PANEL;
    tile.room = tile.sums + padded_dim * PANEL;
    tile.scores = tile.room + room;
    tile.added = tile.scores + (int64_t)KEY_BLOCK * PANEL;

    for (int64_t item = begin; item < end; item++) {
        tile.head = item / panels;
        tile.first = (panels - 1 - item % panels) * PANEL;
        start_tile(job, &tile);

        const int64_t last = tile.visible[tile.count - 1].end;
        for (int64_t key = tile.visible[0].begin; key < last; key += KEY_BLOCK)
            attend_block(job, &tile, (key_range){key, least(key + KEY_BLOCK, last)});
        store_tile(job, &tile);
    }
    return true;
}

wk_status ISA(flash_attention)(const attention *job) {
    const int64_t cycles = job->k->sizes[2] * job->dim * PANEL_VECTORS;
    return wk_parallel(flash_task, job, job->heads * divide_up(job->queries, PANEL), cycles);
}
