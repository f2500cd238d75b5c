// The gradient of wk_attention across the edges of its tiles. test_attention_pairs has its features in pairs.
#include <float.h>

#include "support/attention_problem.h"

#define DIFFERENTIATE(query_heads, ...) CHECK(query_heads, .differentiated = true, __VA_ARGS__)

static void lengths_across_the_edges(void) {
    static const int64_t lengths[] = {1, 2, 7, 8, 9, 16, 17, 31, 33, 63, 64, 65, 96, 97, 127, 129, 193};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        const int64_t other = lengths[(7 * i + 3) % COUNT(lengths)];
        DIFFERENTIATE(1, .kv_heads = 1, .length = lengths[i], .keys = lengths[i], .dim = 64, .causal = true);
        DIFFERENTIATE(3, .kv_heads = 1, .length = lengths[i], .keys = other, .dim = 64, .causal = i % 2);
        DIFFERENTIATE(1, .kv_heads = 1, .length = other, .keys = lengths[i], .dim = 128, .is_causal = i % 2,
                      .window = i % 3 ? lengths[i / 2] : 0);
    }
}

static void odd_heads(void) {
    static const int64_t dims[] = {1, 13, 65, 511};
    for (size_t i = 0; i < COUNT(dims); i++) DIFFERENTIATE(2, .kv_heads = 1, .length = 19, .keys = 35, .dim = dims[i]);
}

// The CPU cuts few heads into parts, and gives each of many to one task.
static void many_heads(void) {
    DIFFERENTIATE(12, .kv_heads = 6, .batch = 3, .length = 40, .keys = 101, .dim = 64, .causal = true,
                  .length_dtype = WK_I64, .key_lengths = {101, 0, 33});
}

// More blocks than a GPU has cores, of unequal cost and some with no keys, so that a core takes several.
static void many_blocks(void) {
    check_attention(WK_F16,
                    &(attention_problem){17, 17, 270, 270, 8, .batch = 5, .causal = true, .length_dtype = WK_I64,
                                         .key_lengths = {270, 0, 1, 140, 257}, .differentiated = true});
    check_attention(WK_BF16, &(attention_problem){4, 2, 300, 420, 8, .window = 70, .differentiated = true});
}

static void large_heads_with_many_queries(void) {
    static const int64_t dims[] = {72, 136, 256};
    for (size_t i = 0; i < COUNT(dims); i++)
        check_attention(WK_F16 + i % 2,
                        &(attention_problem){2, 1, 130, 150, dims[i], .causal = true, .differentiated = true});
}

// Their logarithms of totals cannot take in the largest score without losing precision.
static void scores_in_the_thousands(void) {
    check_attention(WK_BF16, &(attention_problem){1, 1, 70, 70, 64, .scale = 40, .differentiated = true});
}

static void any_layout_of_the_gradient(void) {
    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++)
        DIFFERENTIATE(2, .kv_heads = 2, .batch = 2, .length = 20, .keys = 20, .dim = 64, .grad_layout = kind);
}

// As transformers hides keys. A row in which all are hidden so has equal weights.
static void a_mask_of_the_lowest_float(void) {
    DIFFERENTIATE(2, .kv_heads = 1, .length = 40, .keys = 70, .dim = 64, .mask = F32_MASK, .hidden = -FLT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(lengths_across_the_edges),
                                       TEST(odd_heads),
                                       TEST(many_heads),
                                       TEST(many_blocks),
                                       TEST(large_heads_with_many_queries),
                                       TEST(scores_in_the_thousands),
                                       TEST(any_layout_of_the_gradient),
                                       TEST(a_mask_of_the_lowest_float)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
