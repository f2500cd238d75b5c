// Flash attention, bound by the GEMM microkernel. A tile is a panel of queries, one in each lane, that goes through the
// keys that they can see in blocks of 96 with an online softmax. Keys and values are the broadcast side of both
// products, so the softmax needs no sum across lanes. Neighbouring tiles form a team, which widens each block once. A
// block that a mask hides from a whole tile is skipped.
#include "cpu/kernels/attention.h"

enum { SPAN = 8 * KEY_BLOCK, TEAM_QUERIES = 64, MOST_TILES = TEAM_QUERIES / PANEL };
enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };

_Static_assert(!MAY_DOT_PAIRS || MOST_TILES == 1, "a tile cannot start in the middle of a pair of values");

typedef struct query_tile {
    floats maxima[PANEL_VECTORS];
    floats totals[PANEL_VECTORS];

    int64_t head;
    int64_t first;
    int64_t count;
    int64_t width; // the count, rounded up to whole vectors
    key_range visible[PANEL];
    run masks[PANEL];
    bool has_added;

    float *queries; // packed
    float *sums;    // [dim][width]

    // The team shares these.
    float *scores;        // [keys][width]
    float *added;         // the mask, like the scores, if `has_added`
    float *room;          // for the rows of the queries, of their mask or of their results
    float *relative_room; // NULL without relative terms
} query_tile;

typedef struct team {
    query_tile tiles[MOST_TILES];
    int64_t count;
    float *key_room;
    float *value_room;
} team;

static void start_tile(const attention *job, query_tile *tile) {
    tile->count = least(PANEL, job->queries - tile->first);
    tile->width = round_up(tile->count, LANES);
    for (int64_t i = 0; i < tile->width; i++)
        tile->visible[i] = visible_keys(job, tile->head, tile->first + least(i, tile->count - 1));
    for (int64_t i = 0; job->mask && i < tile->count; i++) tile->masks[i] = mask_row(job, tile->head, tile->first + i);

    for (int i = 0; i < PANEL_VECTORS; i++) {
        tile->maxima[i] = splat(-INFINITY);
        tile->totals[i] = splat(0);
    }

    ISA(pack)(tile->queries, gather_queries(job, tile->room, tile->head, tile->first, tile->count), PANEL);
    memset(tile->sums, 0, (size_t)(job->dim * tile->width) * sizeof(float));
}

static unsigned read_mask_by_queries(const attention *job, query_tile *tile, key_range keys) {
    const wk_view *mask = job->mask;
    const int64_t count = keys.end - keys.begin;
    const bool is_shared = (job->group == 1 || mask->strides[1] == 0) && (mask->sizes[2] == 1 || mask->strides[2] == 0);

    unsigned effect = 0;
    for (int64_t i = 0; i < (is_shared ? 1 : tile->count); i++)
        effect |= ISA(read_mask)(tile->room + i * KEY_BLOCK, skip(tile->masks[i], keys.begin), count);

    const matrix rows = {(const char *)tile->room, WK_F32, tile->count, count, is_shared ? 0 : KEY_BLOCK, 1};
    if (effect == (SHOWS_KEYS | CHANGES_SCORES)) ISA(pack)(tile->added, rows, PANEL);
    return effect;
}

// For a transposed mask, which lies as the scores do.
static unsigned read_mask_by_keys(query_tile *tile, key_range keys) {
    unsigned effect = 0;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        const run column = {skip(tile->masks[0], key).data, tile->masks[0].dtype, 1};
        effect |= ISA(read_mask)(tile->added + (key - keys.begin) * tile->width, column, tile->count);
    }
    return effect;
}

// Whether the mask shows any of the keys to any of the queries.
static bool read_masks(const attention *job, query_tile *tile, key_range keys) {
    const bool is_transposed = job->group == 1 && job->mask->strides[2] == 1 && job->mask->strides[3] > 1;
    const unsigned effect = is_transposed ? read_mask_by_keys(tile, keys) : read_mask_by_queries(job, tile, keys);
    tile->has_added = effect & CHANGES_SCORES;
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

// Like weigh, but leaves the weights as pairs of bf16, with a zero after an odd last one.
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

INLINE void widen_lines(wk_dtype dtype, float *out, int64_t stride, matrix m) {
    for (int64_t line = 0; line < m.lines; line++) {
        const char *from = m.data + 2 * line * m.line_stride;
        for (int64_t i = 0; i < m.depth; i += LANES)
            store(out + line * stride + i, load_until(dtype, from, i, m.depth));
    }
}

// The values' channels are the rows, so the microkernel reads across the lines. Widened lines lie an odd count of cache
// lines apart, which spreads a block over all of the cache's sets.
static scalars value_rows(matrix values, float *room) {
    if (is_paired(values.dtype)) return ISA(as_scalars)(transposed(values), room);
    if (values.dtype == WK_F32)
        return (scalars){
            values.data, values.depth, values.lines, 4, 4 * values.line_stride, false, .upcoming = transposed(values)};

    const int64_t stride = (divide_up(values.depth, LINE_FLOATS) | 1) * LINE_FLOATS;
    if (values.dtype == WK_F16)
        widen_lines(WK_F16, room, stride, values);
    else
        widen_lines(WK_BF16, room, stride, values);
    return (scalars){
        (const char *)room, values.depth, values.lines, 4, 4 * stride, false, .upcoming = transposed(values)};
}

// `keys` are those of a block from its key number `skipped` on.
static void attend_block(const attention *job, query_tile *tile, key_range keys, int64_t skipped, scalars k,
                         scalars v) {
    const int64_t count = keys.end - keys.begin;
    k.data += skipped * k.row_bytes;
    k.rows = count;
    ISA(multiply_panels)(tile->scores, tile->width, false, k, tile->queries, tile->count);
    if (tile->relative_room) {
        const score_block block = {tile->scores, tile->queries, tile->head, tile->first, tile->count, keys};
        ISA(add_relative_terms)(job, &block, tile->relative_room);
    }

    const float scale = adjust_scores(job, tile, count);
    for (int64_t vector = 0; vector < tile->width / LANES; vector++) soften_scores(job, tile, vector, keys, scale);

    v.data += skipped * v.step_bytes;
    v.steps = v.paired ? divide_up(count, 2) : count;
    ISA(multiply_panels)(tile->sums, tile->width, true, v, tile->scores, tile->count);
}

static key_range keys_of_tiles(const query_tile *first, const query_tile *last) {
    return (key_range){first->visible[0].begin, last->visible[last->count - 1].end};
}

static void share_block(const attention *job, team *crew, key_range block) {
    const int64_t count = block.end - block.begin;
    scalars k = {0};
    scalars v = {0};

    for (query_tile *tile = crew->tiles; tile < crew->tiles + crew->count; tile++) {
        const key_range keys = overlap(block, keys_of_tiles(tile, tile));
        if (keys.begin >= keys.end || (job->mask && !read_masks(job, tile, keys))) continue;

        if (!k.data) {
            k = ISA(as_scalars)(key_rows(job->k, tile->head, block.begin, count), crew->key_room);
            v = value_rows(key_rows(job->v, tile->head, block.begin, count), crew->value_room);
        }
        attend_block(job, tile, keys, keys.begin - block.begin, k, v);
    }
}

// Blocks start at multiples of their size, so a result does not depend on the size of its team.
static void attend_keys(const attention *job, team *crew, key_range keys) {
    keys = overlap(keys, keys_of_tiles(crew->tiles, crew->tiles + crew->count - 1));
    for (int64_t key = keys.begin / KEY_BLOCK * KEY_BLOCK; key < keys.end && keys.begin < keys.end; key += KEY_BLOCK)
        share_block(job, crew, overlap(keys, (key_range){key, key + KEY_BLOCK}));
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

static void store_partials(const key_spans *spans, query_tile *tile, int64_t span) {
    const int64_t dim = spans->problem->dim;

    for (int64_t column = 0; column < tile->count; column += LANES) {
        ISA(transpose_columns)(tile->room, spans->stride, tile->sums + column, tile->width, dim);

        for (int64_t lane = 0; lane < least(LANES, tile->count - column); lane++) {
            float *partial = partial_at(spans, tile->head, span, tile->first + column + lane);
            memcpy(partial, tile->room + lane * spans->stride, (size_t)round_up(dim, LANES) * sizeof(float));
            partial[spans->stride + MAXIMUM] = tile->maxima[column / LANES][lane];
            partial[spans->stride + TOTAL] = tile->totals[column / LANES][lane];
        }
    }
}

static bool equip_team(const attention *job, team *crew) {
    const int64_t padded_dim = round_up(job->dim + TILE_ROWS, LANES);
    const int64_t panel = padded_dim * PANEL;
    const int64_t block = (job->dim + 2 * (int64_t)LINE_FLOATS) * KEY_BLOCK;
    const int64_t scores = (int64_t)KEY_BLOCK * PANEL;
    const int64_t plain = round_up(2 * block + 3 * scores + (2 * MOST_TILES + 1) * panel, LINE_FLOATS);

    crew->key_room = scratch_floats(WK_SCRATCH_TASK, plain + relative_room(job));
    if (!crew->key_room) return false;
    crew->value_room = crew->key_room + block;

    for (int64_t i = 0; i < MOST_TILES; i++) {
        query_tile *tile = &crew->tiles[i];
        tile->scores = crew->value_room + block;
        tile->added = tile->scores + scores;
        tile->room = tile->added + scores;
        tile->queries = tile->room + scores + (2 * i + 1) * panel;
        tile->sums = tile->queries + panel;
        tile->relative_room = relative_room(job) > 0 ? crew->key_room + plain : NULL;
    }
    return true;
}

static void start_team(const attention *job, team *crew, int64_t head, int64_t first, int64_t queries) {
    crew->count = divide_up(least(queries, job->queries - first), PANEL);
    for (int64_t i = 0; i < crew->count; i++) {
        crew->tiles[i].head = head;
        crew->tiles[i].first = first + i * PANEL;
        start_tile(job, &crew->tiles[i]);
    }
}

typedef struct flash_job {
    const attention *problem;
    int64_t team_queries;
} flash_job;

// An item is a team. A head's last one comes first, since a causal mask gives it the most keys.
static bool flash_task(const void *context, int64_t begin, int64_t end) {
    const flash_job *flash = context;
    const attention *job = flash->problem;
    const int64_t teams = divide_up(job->queries, flash->team_queries);
    team crew = {0};
    if (!equip_team(job, &crew)) return false;

    for (int64_t item = begin; item < end; item++) {
        start_team(job, &crew, item / teams, (teams - 1 - item % teams) * flash->team_queries, flash->team_queries);
        attend_keys(job, &crew, (key_range){0, job->k->sizes[2]});
        for (int64_t i = 0; i < crew.count; i++) store_tile(job, &crew.tiles[i]);
    }
    return true;
}

// An item is one span of one head, whose queries are one team.
static bool span_task(const void *context, int64_t begin, int64_t end) {
    const key_spans *spans = context;
    team crew = {0};
    if (!equip_team(spans->problem, &crew)) return false;

    for (int64_t item = begin; item < end; item++) {
        const key_range keys = keys_of_span(spans, item / spans->count, item % spans->count);
        if (keys.begin >= keys.end) continue;

        start_team(spans->problem, &crew, item / spans->count, 0, TEAM_QUERIES);
        attend_keys(spans->problem, &crew, keys);
        for (int64_t i = 0; i < crew.count; i++) store_partials(spans, &crew.tiles[i], item % spans->count);
    }
    return true;
}

wk_status ISA(flash_attention)(const attention *job) {
    const int64_t tile_cycles = job->dim * PANEL_VECTORS; // for each key
    const int64_t tiles = divide_up(job->queries, PANEL);
    if (tiles <= MOST_TILES) {
        const key_spans spans = ISA(cut_keys)(job, SPAN);
        if (spans.count > 1) return ISA(attend_by_spans)(spans, span_task, SPAN * tiles * tile_cycles);
    }

    // Teams are smaller where there would be too few to keep the threads evenly busy.
    const int64_t team_tiles = most(1, least(MOST_TILES, job->heads * tiles / (8 * (int64_t)wk_get_num_threads())));
    return wk_parallel(flash_task, &(flash_job){job, team_tiles * PANEL}, job->heads * divide_up(tiles, team_tiles),
                       job->k->sizes[2] * team_tiles * tile_cycles);
}
