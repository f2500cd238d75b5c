// wk_kv_cache: sequences fed in pieces against the same sequences attended whole.
#include <wick/kv_cache.h>

#include "support/expect.h"
#include "support/reference.h"

enum { HEADS = 4, KV_HEADS = 2, DIM = 64, BATCH = 3, ALL = WK_ALL_SEQUENCES };

// Whole sequences, and the reference's causal attention over them.
typedef struct script {
    array *q;
    array *k;
    array *v;
    array *wanted;
    wk_attention_options options;
} script;

static script new_script(wk_dtype dtype, int64_t length, wk_attention_options options) {
    script whole = {.options = options};
    whole.options.size = sizeof options;
    whole.options.causal = true;
    whole.q = random_array(dtype, WK_SHAPE(BATCH, HEADS, length, DIM), PACKED);
    whole.k = random_array(dtype, WK_SHAPE(BATCH, KV_HEADS, length, DIM), PACKED);
    whole.v = random_array(dtype, whole.k->shape, PACKED);
    whole.wanted = reference_attention(whole.q, whole.k, whole.v, NULL, &whole.options);
    return whole;
}

static wk_kv_cache *new_cache(wk_dtype dtype, int64_t limit) {
    wk_kv_cache *cache =
        wk_kv_cache_new(device, dtype, KV_HEADS, DIM, WK_OPTIONS(wk_kv_cache_options, .batch = BATCH, .limit = limit));
    assert_non_null(cache);
    return cache;
}

static array *stretch_of(const array *x, int64_t sequence, int64_t start, int64_t count) {
    return reference_narrow(reference_narrow(x, 0, sequence, 1), 2, start, count);
}

// The next `count` positions of the sequences that are meant.
static wk_tensor *next_of(const array *x, const wk_kv_cache *cache, int64_t sequence, int64_t count) {
    if (sequence != ALL)
        return wk_narrow(wk_narrow(x->tensor, 0, sequence, 1), 2, wk_kv_cache_length(cache, sequence), count);

    wk_tensor *parts[BATCH];
    for (int i = 0; i < BATCH; i++)
        parts[i] = wk_narrow(wk_narrow(x->tensor, 0, i, 1), 2, wk_kv_cache_length(cache, i), count);
    return wk_cat(parts, BATCH, 0);
}

static void expect_answers(wk_tensor *got, const wk_kv_cache *cache, const script *whole, int64_t sequence) {
    const int64_t count = wk_size(got, 2);
    expect_ok(wk_check(got));
    for (int64_t i = 0; i < wk_size(got, 0); i++) {
        const int64_t index = sequence == ALL ? i : sequence;
        expect_array(wk_narrow(got, 0, i, 1),
                     stretch_of(whole->wanted, index, wk_kv_cache_length(cache, index) - count, count));
    }
}

static void feed(wk_kv_cache *cache, const script *whole, int64_t sequence, int64_t count) {
    const int64_t before = wk_kv_cache_length(cache, sequence);
    begin_step("%lld after %lld", (long long)count, (long long)before);

    wk_tensor *q = next_of(whole->q, cache, sequence, count);
    wk_tensor *k = next_of(whole->k, cache, sequence, count);
    expect_ok(wk_kv_cache_append(cache, sequence, k, next_of(whole->v, cache, sequence, count)));
    assert_int_equal(wk_kv_cache_length(cache, sequence), before + count);
    expect_answers(wk_kv_cache_attend(cache, sequence, q, &whole->options), cache, whole, sequence);
}

static void expect_contents(const wk_kv_cache *cache, const script *whole, const int64_t lengths[BATCH]) {
    for (int i = 0; i < BATCH; i++) {
        expect_array(wk_kv_cache_keys(cache, i), stretch_of(whole->k, i, 0, lengths[i]));
        expect_array(wk_narrow(wk_narrow(wk_kv_cache_values(cache, ALL), 0, i, 1), 2, 0, lengths[i]),
                     stretch_of(whole->v, i, 0, lengths[i]));
    }
}

static void pieces_equal_the_whole(void) {
    static const int64_t pieces[] = {2, 3, 1, 57, 1, 1, 0, 66, 1, 4};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        begin_case("a cache fed in pieces");
        const script whole = new_script(dtype, 136, (wk_attention_options){.window = dtype == WK_BF16 ? 40 : 0});
        wk_kv_cache *cache = new_cache(dtype, 0);
        for (int i = 0; i < COUNT(pieces); i++) feed(cache, &whole, ALL, pieces[i]);
        expect_contents(cache, &whole, (int64_t[]){136, 136, 136});
        wk_kv_cache_free(cache);
    }
}

static void append_nan(wk_kv_cache *cache, wk_dtype dtype, int64_t count) {
    wk_tensor *wrong = wk_full(device, dtype, WK_SHAPE(BATCH, KV_HEADS, count, DIM), __builtin_nan(""));
    expect_ok(wk_kv_cache_append(cache, ALL, wrong, wrong));
}

static void sequences_of_their_own_lengths_grow_and_rewind(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        begin_case("a ragged cache");
        const script whole = new_script(dtype, 140, (wk_attention_options){.softcap = dtype == WK_F32 ? 0.5 : 0});
        wk_kv_cache *cache = new_cache(dtype, 0);
        feed(cache, &whole, 0, 62);
        feed(cache, &whole, 2, 5);
        for (int step = 0; step < 4; step++) feed(cache, &whole, ALL, 1);

        append_nan(cache, dtype, 70);
        const int64_t kept[BATCH] = {66, 0, 7};
        for (int i = 0; i < BATCH; i++) expect_ok(wk_kv_cache_rewind(cache, i, kept[i]));
        feed(cache, &whole, ALL, 3);
        feed(cache, &whole, 1, 130);
        feed(cache, &whole, ALL, 1);
        expect_contents(cache, &whole, (int64_t[]){70, 134, 11});

        expect_ok(wk_kv_cache_rewind(cache, ALL, 10));
        feed(cache, &whole, ALL, 20);
        wk_kv_cache_free(cache);
    }
}

static wk_tensor *side_by_side(wk_tensor *x, int rank) {
    wk_tensor *rows = wk_reshape(wk_transpose(x, 1, 2), WK_SHAPE(wk_size(x, 0), wk_size(x, 2), -1));
    return rank == 3 ? rows : wk_squeeze(rows, 0);
}

static void heads_side_by_side(void) {
    begin_case("a cache fed as projections leave their results");
    script whole = new_script(WK_F32, 10, (wk_attention_options){0});
    whole.options.heads = HEADS;
    wk_kv_cache *cache = new_cache(WK_F32, 0);

    for (int rank = 2; rank <= 3; rank++) {
        const int64_t sequence = rank == 2 ? 1 : ALL;
        wk_tensor *q = side_by_side(next_of(whole.q, cache, sequence, 5), rank);
        wk_tensor *k = side_by_side(next_of(whole.k, cache, sequence, 5), rank);
        expect_ok(wk_kv_cache_append(cache, sequence, k, side_by_side(next_of(whole.v, cache, sequence, 5), rank)));

        wk_tensor *got = wk_kv_cache_attend(cache, sequence, q, &whole.options);
        assert_int_equal(wk_rank(got), rank);
        expect_answers(wk_transpose(wk_reshape(got, WK_SHAPE(-1, 5, HEADS, DIM)), 1, 2), cache, &whole, sequence);
    }
    wk_kv_cache_free(cache);
}

static void an_empty_cache_gives_zeros(void) {
    begin_case("an empty cache");
    wk_kv_cache *cache = new_cache(WK_F32, 0);
    const array *q = random_array(WK_F32, WK_SHAPE(BATCH, HEADS, 1, DIM), PACKED);
    expect_array(wk_kv_cache_attend(cache, ALL, q->tensor, NULL), new_array(WK_F32, q->shape));
    expect_array(wk_kv_cache_keys(cache, ALL), new_array(WK_F32, WK_SHAPE(BATCH, KV_HEADS, 0, DIM)));
    wk_kv_cache_free(cache);
}

static void appends_are_in_place_and_growth_is_rare(void) {
    begin_case("a cache's memory");
    const script whole = new_script(WK_F32, 3, (wk_attention_options){0});
    wk_kv_cache *cache = new_cache(WK_F32, 0);
    expect_ok(wk_kv_cache_reserve(cache, 128));
    append_nan(cache, WK_F32, 3);
    wk_tensor *earlier_view = wk_kv_cache_keys(cache, ALL);

    expect_ok(wk_kv_cache_rewind(cache, ALL, 0));
    feed(cache, &whole, ALL, 3);
    append_nan(cache, WK_F32, 125);
    expect_array(earlier_view, whole.k);
    assert_int_equal(wk_kv_cache_capacity(cache), 128);

    expect_ok(wk_kv_cache_reserve(cache, 1024));
    expect_ok(wk_kv_cache_reserve(cache, 1025));
    assert_int_equal(wk_kv_cache_capacity(cache), 1536);
    wk_kv_cache_free(cache);
    expect_array(earlier_view, whole.k);
}

static void views_of_the_cache_may_be_appended(void) {
    begin_case("a cache's keys and values, swapped");
    const script whole = new_script(WK_F32, 3, (wk_attention_options){0});
    wk_kv_cache *cache = new_cache(WK_F32, 0);
    expect_ok(wk_kv_cache_append(cache, ALL, whole.v->tensor, whole.k->tensor));
    wk_tensor *k = wk_kv_cache_values(cache, ALL);
    wk_tensor *v = wk_kv_cache_keys(cache, ALL);

    expect_ok(wk_kv_cache_rewind(cache, ALL, 0));
    expect_ok(wk_kv_cache_append(cache, ALL, k, v));
    expect_contents(cache, &whole, (int64_t[]){3, 3, 3});
    wk_kv_cache_free(cache);
}

#define FLOATS(...) wk_zeros(device, WK_F32, WK_SHAPE(__VA_ARGS__))
#define REFUSED(call, words) expect_status(call, WK_INVALID, words)

static void a_failed_call_changes_nothing(void) {
    begin_case("a cache's errors");
    const script whole = new_script(WK_F32, 10, (wk_attention_options){0});
    wk_kv_cache *cache = new_cache(WK_F32, 10);
    feed(cache, &whole, ALL, 2);
    feed(cache, &whole, 1, 6);

    wk_tensor *one = FLOATS(3, 2, 1, 64);
    wk_tensor *three = FLOATS(3, 2, 3, 64);
    REFUSED(wk_kv_cache_append(cache, ALL, three, three), "3 keys after 8 would pass the cache's limit of 10");
    REFUSED(wk_kv_cache_append(cache, ALL, one, three), "got 1 keys and 3 values");
    REFUSED(wk_kv_cache_append(cache, 0, one, one),
            "k must be [1, 2, length, 64] or [1, length, 128], not [3, 2, 1, 64]");
    REFUSED(wk_kv_cache_append(cache, ALL, one, FLOATS(3, 1, 96)), "v must be [3, 2, length, 64]");
    REFUSED(wk_kv_cache_append(cache, ALL, one, wk_cast(one, WK_F16)), "f32 and f16");
    REFUSED(wk_kv_cache_append(cache, ALL, one, NULL), "NULL");
    REFUSED(wk_kv_cache_append(cache, ALL, one, wk_narrow(one, 9, 0, 1)), "wk_narrow");
    REFUSED(wk_kv_cache_append(cache, 3, one, one), "sequence 3 is out of range (0 to 2)");
    REFUSED(wk_kv_cache_rewind(cache, -1, 0), "sequence -1 is out of range");
    REFUSED(wk_kv_cache_rewind(cache, ALL, 3), "cannot keep 3 keys of 2");
    REFUSED(wk_kv_cache_rewind(cache, 1, -1), "cannot keep -1 keys of 8");
    REFUSED(wk_kv_cache_reserve(cache, 11), "length 11 is out of range (0 to 10)");
    REFUSED(wk_check(wk_kv_cache_attend(cache, ALL, FLOATS(3, 3, 1, 64), NULL)), "3 query heads do not divide among 2");
    REFUSED(wk_check(wk_kv_cache_attend(cache, ALL, one, WK_OPTIONS(wk_attention_options, .heads = 2))),
            "q [3, 2, 1, 64]");
    REFUSED(wk_check(wk_kv_cache_attend(cache, ALL, one, WK_OPTIONS(wk_attention_options, .key_lengths = one))),
            "has its own");

    expect_contents(cache, &whole, (int64_t[]){2, 8, 2});
    feed(cache, &whole, ALL, 2);
    assert_int_equal(wk_kv_cache_capacity(cache), 10);
    wk_kv_cache_free(cache);
}

static void running_out_of_memory_changes_nothing(void) {
    begin_case("a cache too large for any device");
    wk_kv_cache *cache = wk_kv_cache_new(device, WK_F32, 256, 512, NULL);
    const array *k = random_array(WK_F32, WK_SHAPE(1, 256, 1, 512), PACKED);
    expect_ok(wk_kv_cache_append(cache, 0, k->tensor, k->tensor));

    expect_status(wk_kv_cache_reserve(cache, INT32_MAX), WK_NO_MEMORY, "");
    assert_int_equal(wk_kv_cache_capacity(cache), 64);
    expect_array(wk_kv_cache_values(cache, 0), k);
    wk_kv_cache_free(cache);
}

static wk_status status_of_new(wk_device *where, wk_dtype dtype, int64_t heads, int64_t dim, int64_t batch,
                               int64_t limit) {
    assert_null(
        wk_kv_cache_new(where, dtype, heads, dim, WK_OPTIONS(wk_kv_cache_options, .batch = batch, .limit = limit)));
    return wk_last_status();
}

static void caches_that_cannot_be(void) {
    REFUSED(status_of_new(NULL, WK_F32, 1, 8, 1, 0), "device is NULL");
    REFUSED(status_of_new(device, WK_F32, 0, 8, 1, 0), "0 heads of size 8");
    REFUSED(status_of_new(device, WK_F32, INT64_MAX, 8, 1, 0), "too large");
    REFUSED(status_of_new(device, WK_F32, 1, 8, -2, 0), "batch of -2");
    REFUSED(status_of_new(device, WK_F32, 1, 8, 1, -3), "limit of -3");
    expect_status(status_of_new(device, WK_F32, 1, 513, 1, 0), WK_UNSUPPORTED, "513 is past the limit of 512");
    expect_status(status_of_new(device, WK_I32, 1, 8, 1, 0), WK_UNSUPPORTED, "i32");

    REFUSED(wk_kv_cache_reserve(NULL, 1), "cache is NULL");
    REFUSED(wk_check(wk_kv_cache_keys(NULL, 0)), "cache is NULL");
    assert_int_equal(wk_kv_cache_length(NULL, 0), -1);
    wk_kv_cache_free(NULL);
}

static void a_capture_is_refused(void) {
    begin_case("a cache during a capture");
    wk_kv_cache *cache = new_cache(WK_F32, 0);
    wk_tensor *x = FLOATS(3, 2, 1, 64);

    expect_ok(wk_capture_begin(device));
    REFUSED(wk_kv_cache_append(cache, ALL, x, x), "cannot be captured");
    REFUSED(wk_kv_cache_reserve(cache, 1), "cannot be captured");
    REFUSED(wk_check(wk_kv_cache_attend(cache, ALL, x, NULL)), "cannot be captured");
    assert_null(wk_capture_end());
    REFUSED(wk_last_status(), "wk_kv_cache_append");

    assert_int_equal(wk_kv_cache_length(cache, ALL), 0);
    wk_kv_cache_free(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(pieces_equal_the_whole),
        TEST(sequences_of_their_own_lengths_grow_and_rewind),
        TEST(heads_side_by_side),
        TEST(an_empty_cache_gives_zeros),
        TEST(appends_are_in_place_and_growth_is_rare),
        TEST(views_of_the_cache_may_be_appended),
        TEST(a_failed_call_changes_nothing),
        TEST(running_out_of_memory_changes_nothing),
        TEST(caches_that_cannot_be),
        TEST(a_capture_is_refused),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
