// LINEAR with quantized weights: rounding x, and sharing out the weights' panels.
//
// Few tokens go past each panel one by one. For more, a task takes up to 128 tokens by 64 rows in slabs of the depth:
// the slab of x stays in L2, and that of a tile's panels is decoded once, into L1, for all the tokens.
#include "cpu/kernels/block_product.h"

#include "cpu/kernels/linear.h"

enum {
    MOST_DOT_TOKENS = TILE_TOKENS / 2,
    DOT_ROWS = 256, // that are finished together

    TILE_FEATURES = TILE_PANELS * LANES,
    BLOCK_ROWS = 64,
    BLOCK_TOKENS = 128,
    SLAB_STRIPS = LANES > 8 ? 16 : 24, // whole blocks of any dtype
    ITEMS_PER_THREAD = 4,

    ROUNDING_CYCLES = 40, // for a strip
    PRODUCT_CYCLES = 6,
};

typedef struct block_job {
    const product *work;
    const wk_view *const *weights;
    const block_routines *routines;
    int64_t strips;
    int64_t tile_tokens;
    rounded_strip *rounded; // [tile][strip][token in the tile]

    int64_t row_groups;
    int64_t block_tokens;
} block_job;

// An item is a token, or one of the zeros that fill the last tile.
static bool round_task(const void *context, int64_t begin, int64_t end) {
    const block_job *job = context;
    const matrix x = job->work->x;
    const int64_t step = job->tile_tokens;

    for (int64_t token = begin; token < end; token++) {
        rounded_strip *out = job->rounded + (token - token % step) * job->strips + token % step;
        if (token < x.lines) job->routines->round(out, step, some_lines(x, token, 1).data, x.dtype, job->strips);
        for (int64_t i = 0; token >= x.lines && i < job->strips; i++) out[i * step] = (rounded_strip){0};
    }
    return true;
}

// Enough for a panel of any dtype: Q8_0 takes the most.
static size_t panel_room(int64_t strips) {
    return (size_t)strips * LANES * sizeof(wk_q8_0);
}

static void dot_rows(const block_job *job, const wk_view *weight, stretch place, float *sums, char *room) {
    for (int64_t row = 0; row < place.count; row += LANES) {
        const char *panel = ISA(panel_at)(weight, place.first + row, 0, weight->sizes[1], room);
        for (int64_t token = 0; token < place.tokens; token++)
            store(sums + token * DOT_ROWS + row, job->routines->by_type[weight->dtype - WK_Q4_0].dot(
                                                     panel, job->rounded + token * job->strips, job->strips));
    }
}

// An item is a panel.
static bool dot_task(const void *context, int64_t begin, int64_t end) {
    const block_job *job = context;
    const product *work = job->work;
    _Alignas(CACHE_LINE) float sums[2][MOST_DOT_TOKENS * DOT_ROWS];
    char *room = wk_scratch(WK_SCRATCH_TASK, panel_room(job->strips));
    if (!room) return false;

    while (begin < end) {
        stretch place = features_of(work, LANES, begin, least(end - begin, DOT_ROWS / LANES));
        place.tokens = work->x.lines;
        dot_rows(job, job->weights[place.output], place, sums[0], room);
        if (work->gated) dot_rows(job, job->weights[1], place, sums[1], room);

        ISA(finish)(work, &place, sums[0], sums[1], DOT_ROWS);
        begin += divide_up(place.count, LANES);
    }
    return true;
}

typedef struct tile_room {
    wide_strip wide[SLAB_STRIPS * TILE_PANELS];
    _Alignas(CACHE_LINE) char panel[(size_t)SLAB_STRIPS * LANES * sizeof(wk_q8_0)];
    _Alignas(CACHE_LINE) float sums[2][(BLOCK_TOKENS + TILE_TOKENS) * BLOCK_ROWS];
} tile_room;

static void multiply_slab(const block_job *job, const wk_view *weight, stretch place, int64_t first, float *sums,
                          tile_room *room) {
    const int type = (int)weight->dtype - WK_Q4_0;
    const int64_t count = least(SLAB_STRIPS, job->strips - first);

    for (int64_t row = 0; row < place.count; row += TILE_FEATURES) {
        for (int64_t p = 0; p < TILE_PANELS; p++) {
            // A tile that the rows do not fill repeats its first panel.
            const int64_t own = place.first + row + (row + p * LANES < place.count ? p * LANES : 0);
            const char *panel = ISA(panel_at)(weight, own, first * STRIP, count * STRIP, room->panel);
            job->routines->by_type[type].widen(room->wide + p, panel, count);
        }
        for (int64_t token = 0; token < place.tokens; token += TILE_TOKENS) {
            const rounded_strip *x = job->rounded + (place.token + token) * job->strips + first * TILE_TOKENS;
            job->routines->by_type[type].multiply(sums + token * BLOCK_ROWS + row, BLOCK_ROWS, room->wide, x, count);
        }
    }
}

// An item is a tile's rows by one block of tokens.
static bool tile_task(const void *context, int64_t begin, int64_t end) {
    const block_job *job = context;
    const product *work = job->work;
    tile_room *room = wk_scratch(WK_SCRATCH_TASK, sizeof *room);
    if (!room) return false;

    while (begin < end) {
        stretch place =
            features_of(work, TILE_FEATURES, begin % job->row_groups, least(end - begin, BLOCK_ROWS / TILE_FEATURES));
        place.token = begin / job->row_groups * job->block_tokens;
        place.tokens = least(job->block_tokens, work->x.lines - place.token);

        const int halves = work->gated ? 2 : 1;
        for (int i = 0; i < halves; i++)
            memset(room->sums[i], 0, (size_t)round_up(place.tokens, TILE_TOKENS) * BLOCK_ROWS * sizeof(float));
        for (int64_t first = 0; first < job->strips; first += SLAB_STRIPS)
            for (int i = 0; i < halves; i++)
                multiply_slab(job, job->weights[place.output + i], place, first, room->sums[i], room);

        ISA(finish)(work, &place, room->sums[0], room->sums[1], BLOCK_ROWS);
        begin += divide_up(place.count, TILE_FEATURES);
    }
    return true;
}

static const block_routines *best_routines(void) {
#ifdef MAY_DOT_BYTES
    if (wk_cpu_dots_bytes) return &ISA(dotting_block_routines);
#endif
    return &ISA(block_routines);
}

wk_status ISA(block_product)(const product *work, const wk_view *const *weights) {
    const int64_t tokens = work->x.lines;
    block_job job = {
        .work = work,
        .weights = weights,
        .routines = best_routines(),
        .strips = work->x.depth / STRIP,
        .tile_tokens = tokens <= MOST_DOT_TOKENS ? 1 : TILE_TOKENS,
    };
    const int64_t padded = round_up(tokens, job.tile_tokens);
    job.rounded = wk_scratch(WK_SCRATCH_SHARED, (size_t)(padded * job.strips) * sizeof *job.rounded);
    if (!job.rounded) return wk_fail_scratch();

    const wk_status status = wk_parallel(round_task, &job, padded, job.strips * ROUNDING_CYCLES);
    if (status != WK_OK) return status;

    const int64_t token_cycles = job.strips * PRODUCT_CYCLES * (work->gated ? 2 : 1);
    if (job.tile_tokens == 1)
        return wk_parallel(dot_task, &job, feature_groups(work, LANES), 3 * tokens * token_cycles);

    job.row_groups = most(1, feature_groups(work, TILE_FEATURES));
    const int64_t wanted_blocks = divide_up((int64_t)ITEMS_PER_THREAD * wk_get_num_threads(), job.row_groups);
    job.block_tokens = round_up(divide_up(tokens, most(wanted_blocks, divide_up(tokens, BLOCK_TOKENS))), TILE_TOKENS);
    return wk_parallel(tile_task, &job, job.row_groups * divide_up(tokens, job.block_tokens),
                       TILE_PANELS * job.block_tokens * token_cycles);
}
