// Checks of rotary embedding and cache writes, apart and fused.
#include "errors.h"
#include "suite.h"

enum { BATCH = 2, HEADS = 3, LENGTH = 5, CAPACITY = 12 };

typedef struct position_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    int width;
    int angles;
    wk_rope_pairing pairing;
} position_case;

// Laid out as a projection leaves them: position by position.
static wk_tensor *random_heads(trial *run, const position_case *size, int heads) {
    return wk_transpose(random_operand(run, size->dtype, WK_SHAPE(BATCH, LENGTH, heads, size->width)), 1, 2);
}

static wk_tensor *random_table(trial *run, const position_case *size) {
    return random_operand(run, WK_F32, WK_SHAPE(BATCH, 1, LENGTH, size->angles));
}

static wk_tensor *random_cache(trial *run, const position_case *size) {
    return random_operand(run, size->dtype, WK_SHAPE(BATCH, HEADS, CAPACITY, size->width));
}

static wk_tensor *starts_at(const trial *run, int64_t first, int64_t second) {
    return wk_from_data(run->device, WK_I64, WK_SHAPE(BATCH), (int64_t[]){first, second});
}

// A turned value is the sum of two products of numbers below 1.
static void allow_turning_error(trial *run) {
    if (run->is_reference) allow_error(run, wk_full(run->device, WK_F32, WK_SHAPE(), 2 * sum_error(2)));
}

static void try_rope(trial *run, const void *settings) {
    const position_case *size = settings;
    wk_tensor *x = random_heads(run, size, HEADS);
    wk_tensor *cosines = random_table(run, size);
    add_result(run, wk_rope(x, cosines, random_table(run, size), size->pairing));
    allow_turning_error(run);
}

static void try_cache_write(trial *run, const void *settings) {
    wk_tensor *cache = random_cache(run, settings);
    add_result(run, wk_cache_write_(cache, random_heads(run, settings, HEADS), starts_at(run, CAPACITY - LENGTH, 0)));
}

static void try_bad_start(trial *run, const void *settings) {
    wk_tensor *cache = random_cache(run, settings);
    wk_tensor *starts = starts_at(run, 0, CAPACITY - LENGTH + 1);
    add_fault(run, wk_cache_write_(cache, random_heads(run, settings, HEADS), starts));
}

static void try_rope_and_cache(trial *run, const void *settings) {
    const position_case *size = settings;
    wk_tensor *q = random_heads(run, size, 2 * HEADS);
    wk_tensor *k = random_heads(run, size, HEADS);
    wk_tensor *v = random_heads(run, size, HEADS);
    wk_tensor *cosines = random_table(run, size);
    wk_tensor *sines = random_table(run, size);
    wk_tensor *keys = random_cache(run, size);
    wk_tensor *values = random_cache(run, size);
    wk_tensor *starts = starts_at(run, 2, CAPACITY - LENGTH);

    const replay captured = begin_replay(run, &sines);
    add_result(run, wk_rope(q, cosines, sines, size->pairing));
    allow_turning_error(run);
    add_result(run, wk_cache_write_(keys, wk_rope(k, cosines, sines, size->pairing), starts));
    allow_turning_error(run);
    add_result(run, wk_cache_write_(values, v, starts));
    end_replay(run, captured);
}

static const position_case position_cases[] = {
    {"rope by halves", try_rope, WK_BF16, 64, 32, WK_ROPE_HALVES},
    {"rope by halves, in part", try_rope, WK_F32, 23, 7, WK_ROPE_HALVES},
    {"rope by neighbours", try_rope, WK_BF16, 10, 5, WK_ROPE_ADJACENT},
    {"rope by neighbours, in part", try_rope, WK_F16, 48, 16, WK_ROPE_ADJACENT},
    {"cache write", try_cache_write, WK_BF16, .width = 64},
    {"cache write", try_cache_write, WK_F32, .width = 23},
    {"cache write, a start out of range", try_bad_start, WK_F32, .width = 23},
    {"replay of rope and cache writes", try_rope_and_cache, WK_BF16, 64, 32, WK_ROPE_HALVES},
    {"replay of rope and cache writes", try_rope_and_cache, WK_F32, 24, 8, WK_ROPE_ADJACENT},
};

void check_positions(suite *all) {
    for (const position_case *size = position_cases; size < position_cases + COUNT_OF(position_cases); size++)
        check(all, size->body, size, "%s, %s width %d", size->name, wk_dtype_name(size->dtype), size->width);
}
