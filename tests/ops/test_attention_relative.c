// wk_attention with relative terms.
#include "support/attention_problem.h"
#include "support/expect.h"

#define BOTH .relative_keys = true, .relative_queries = true

static void lengths_across_the_tile_edges(void) {
    static const int64_t sizes[] = {1, 7, 8, 16, 17, 31, 33, 64, 65, 97};
    for (int i = 0; i < COUNT(sizes); i++)
        for (int j = 0; j < COUNT(sizes); j++)
            check_attention(WK_F16 + (i + j) % 3, &(attention_problem){2, 2, sizes[i], sizes[j], 16, BOTH});
}

static void head_sizes(void) {
    static const int64_t sizes[] = {1, 13, 64, 72, 128, 136, 512};
    for (int i = 0; i < COUNT(sizes); i++) CHECK(1, 1, 19, 35, sizes[i], BOTH);
}

static void each_term_alone(void) {
    for (int64_t length = 3; length < 50; length += 37) {
        CHECK(2, 2, length, 45, 16, .relative_keys = true);
        CHECK(2, 2, length, 45, 16, .relative_queries = true);
    }
}

static void with_each_other_option(void) {
    for (int64_t length = 2; length < 50; length += 35) {
        CHECK(3, 3, length, 100, 16, BOTH, .batch = 2, .buckets = 9);
        CHECK(3, 3, length, 40, 16, BOTH, .batch = 2, .one_table = true, .rank = 3);
        CHECK(4, 2, length, 40, 16, BOTH, .batch = 2, .causal = true, .scale = 0.1);
        CHECK(1, 1, length, 130, 16, BOTH, .window = 21);
        CHECK(2, 2, length, 70, 16, BOTH, .batch = 3, .length_dtype = WK_I32, .key_lengths = {33, 0, 70});
        for (mask_kind kind = BOOL_MASK; kind < MASK_KIND_COUNT; kind++)
            CHECK(2, 2, length, 40, 16, BOTH, .mask = kind);
    }
    CHECK(1, 1, 2, 1700, 16, BOTH);
}

// On Hopper the tables pass through a ring of several tiles, and a core takes more than one block of queries.
static void many_tiles(void) {
    check_attention(WK_F16, &(attention_problem){2, 2, 260, 450, 64, BOTH, .buckets = 50});
    check_attention(WK_BF16, &(attention_problem){1, 1, 300, 290, 24, BOTH, .window = 100});
    check_attention(WK_F16, &(attention_problem){25, 25, 130, 140, 16, BOTH, .batch = 4, .causal = true,
                                                 .length_dtype = WK_I32, .key_lengths = {140, 0, 1, 77}});
}

static void tables_of_every_layout(void) {
    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++)
        CHECK(2, 2, 18, 20, 16, BOTH, .table_layout = kind, .layouts = {kind, kind, kind});
}

static void mistakes_are_named(void) {
    begin_case("mistakes");
    wk_tensor *q = random_array(WK_F32, WK_SHAPE(1, 2, 2, 4), PACKED)->tensor;
    wk_tensor *table = random_array(WK_F32, WK_SHAPE(2, 5, 4), PACKED)->tensor;
    wk_tensor *buckets = VECTOR(WK_I64, 0, 4, 2)->tensor;

#define REFUSED(words, ...)                                                                                            \
    expect_error(wk_attention(q, q, q, WK_OPTIONS(wk_attention_options, __VA_ARGS__)), WK_INVALID, words)
    REFUSED("each of the 3 distances", .relative_keys = table);
    REFUSED("needs relative_keys or relative_queries", .relative_buckets = buckets);
    REFUSED("softcap", .relative_keys = table, .relative_buckets = buckets, .softcap = 1);
    REFUSED("dtype, f32, not f16", .relative_queries = wk_cast(table, WK_F16), .relative_buckets = buckets);
    REFUSED("[2 or 1, buckets, 4], not [5, 2, 4]", .relative_keys = wk_transpose(table, 0, 1),
            .relative_buckets = buckets);
    REFUSED("must be [3]", .relative_keys = table, .relative_buckets = VECTOR(WK_I64, 0, 1)->tensor);
    REFUSED("i64 or i32, not f32", .relative_keys = table, .relative_buckets = wk_cast(buckets, WK_F32));

    float values[16];
    wk_tensor *past = VECTOR(WK_I64, 0, 5, 2)->tensor;
    wk_tensor *result =
        wk_attention(q, q, q, WK_OPTIONS(wk_attention_options, .relative_keys = table, .relative_buckets = past));
    expect_status(wk_read(result, values, sizeof values), WK_INVALID, "5");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(lengths_across_the_tile_edges),
        TEST(head_sizes),
        TEST(each_term_alone),
        TEST(with_each_other_option),
        TEST(many_tiles),
        TEST(tables_of_every_layout),
        TEST(mistakes_are_named),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
