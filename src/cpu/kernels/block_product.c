// LINEAR with quantized weights: rounding x, and sharing out the weights' panels.
//
// Few tokens go past the panels as those stream from memory. For more, a task takes up to 128 tokens by 64 rows in
// slabs of the depth: the slab of x stays in L2, and that of a tile's panels is decoded once, into L1, for all the
// tokens, while the next is fetched.
#include "cpu/kernels/block_product.h"

#include "cpu/kernels/linear.h"

enum {
    MOST_DOT_TOKENS = TILE_TOKENS / 2,
    MOST_STREAMS = 4,
    DOT_ROWS = 256, // that are finished together

    TILE_FEATURES = TILE_PANELS * LANES,
    BLOCK_ROWS = SUMS_STRIDE,
    BLOCK_TOKENS = 128,
    SLAB_STRIPS = LANES > 8 ? 16 : 24, // whole blocks of any dtype
    ITEMS_PER_THREAD = 4,

    ROUNDING_CYCLES = 80, // for a strip
    PRODUCT_CYCLES = 6,
    BYTES_PER_CYCLE = 4, // from memory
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

// An item is a strip of a token, or of one of the zeros that fill the last tile.
static bool round_task(const void *context, int64_t begin, int64_t end) {
    const block_job *job = context;
    const matrix x = job->work->x;
    const int64_t step = job->tile_tokens;

    while (begin < end) {
        const int64_t token = begin / job->strips;
        const int64_t first = begin % job->strips;
        const int64_t count = least(end - begin, job->strips - first);
        rounded_strip *out = job->rounded + (token - token % step) * job->strips + first * step + token % step;

        if (token < x.lines)
            job->routines->round(out, step, some_depth(some_lines(x, token, 1), first * STRIP, count * STRIP).data,
                                 x.dtype, count);
        for (int64_t i = 0; token >= x.lines && i < count; i++) out[i * step] = (rounded_strip){0};
        begin += count;
    }
    return true;
}

// Enough for a panel of any dtype: Q8_0 takes the most.
static size_t panel_room(int64_t strips) {
    return (size_t)strips * LANES * sizeof(wk_q8_0);
}

// Most cores get more from memory through several distant streams than through one, so the rows are cut into runs that
// advance together. Long blocks are bursts of reads, of which the CPU can have fewer under way.
static void dot_rows(const block_job *job, const wk_view *weight, stretch place, float *sums, char *room) {
    const bool is_lone = reads_one_stream() || !lies_in_panels(weight);
    const int64_t streams = is_lone ? 1 : block_values(weight->dtype) > STRIP ? 2 : MOST_STREAMS;
    const int64_t spacing = round_up(divide_up(place.count, streams), LANES);

    for (int64_t first = 0; first < spacing; first += LANES) {
        dot_product products[MOST_STREAMS * MOST_DOT_TOKENS];
        int64_t count = 0;
        for (int64_t row = first; row < place.count; row += spacing) {
            const char *panel = ISA(panel_at)(weight, place.first + row, 0, weight->sizes[1], room);
            for (int64_t token = 0; token < place.tokens; token++, count++) {
                products[count] =
                    (dot_product){panel, job->rounded + token * job->strips, sums + token * DOT_ROWS + row};
                store(products[count].sums, splat(0));
            }
        }
        job->routines->by_type[weight->dtype - WK_Q4_0].dot(products, count, job->strips);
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

// Has a slab fetch its panels' next one, or after the last, the first of the panels in the next block of rows.
static void plan_fetches(const block_job *job, const wk_view *weight, stretch place, int64_t first,
                         slab_product *slab) {
    const int64_t next = first + slab->strips < job->strips ? first + slab->strips : 0;
    const int64_t distance = next ? slab->strips * LANES : place.count * job->strips - first * LANES;
    for (int p = 0; p < TILE_PANELS; p++) slab->upcoming[p] += bytes_of_values(weight->dtype, distance * STRIP);

    const int64_t bytes = bytes_of_values(weight->dtype, least(SLAB_STRIPS, job->strips - next) * STRIP * LANES);
    slab->fetch_bytes = divide_up(bytes, slab->tiles * slab->strips);
}

static void multiply_slab(const block_job *job, const wk_view *weight, stretch place, int64_t first, float *sums,
                          tile_room *room) {
    const int type = (int)weight->dtype - WK_Q4_0;
    slab_product slab = {
        .weights = room->wide,
        .x = job->rounded + place.token * job->strips + first * TILE_TOKENS,
        .tile_stride = job->strips * TILE_TOKENS,
        .tiles = divide_up(place.tokens, TILE_TOKENS),
        .strips = least(SLAB_STRIPS, job->strips - first),
    };

    for (int64_t row = 0; row < place.count; row += TILE_FEATURES) {
        for (int64_t p = 0; p < TILE_PANELS; p++) {
            // A tile that the rows do not fill repeats its first panel.
            const int64_t own = place.first + row + (row + p * LANES < place.count ? p * LANES : 0);
            slab.upcoming[p] = ISA(panel_at)(weight, own, first * STRIP, slab.strips * STRIP, room->panel);
            job->routines->by_type[type].widen(room->wide + p, slab.upcoming[p], slab.strips);
        }
        if (lies_in_panels(weight)) plan_fetches(job, weight, place, first, &slab);

        slab.sums = sums + row;
        job->routines->by_type[type].multiply(&slab);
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

    const wk_status status = wk_parallel(round_task, &job, padded * job.strips, ROUNDING_CYCLES);
    if (status != WK_OK) return status;

    const int64_t halves = work->gated ? 2 : 1;
    const int64_t token_cycles = halves * job.strips * PRODUCT_CYCLES;
    const int64_t fetch_cycles = halves * bytes_of_values(weights[0]->dtype, LANES * work->x.depth) / BYTES_PER_CYCLE;
    if (job.tile_tokens == 1)
        return wk_parallel(dot_task, &job, feature_groups(work, LANES), fetch_cycles + tokens * token_cycles);

    job.row_groups = most(1, feature_groups(work, TILE_FEATURES));
    const int64_t wanted_blocks = divide_up((int64_t)ITEMS_PER_THREAD * wk_get_num_threads(), job.row_groups);
    job.block_tokens = round_up(divide_up(tokens, most(wanted_blocks, divide_up(tokens, BLOCK_TOKENS))), TILE_TOKENS);
    return wk_parallel(tile_task, &job, job.row_groups * divide_up(tokens, job.block_tokens),
                       TILE_PANELS * (fetch_cycles + job.block_tokens * token_cycles));
}
