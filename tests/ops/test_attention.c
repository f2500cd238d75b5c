// wk_attention.
#include <math.h>

#include "support/attention_problem.h"
#include "support/expect.h"
#include "support/reference.h"
#include "support/tolerance.h"

static void every_head_size(void) {
    static const int64_t dims[] = {1, 7, 8, 20, 32, 64, 80, 96, 128, 256, 512};

    for (int i = 0; i < COUNT(dims); i++) {
        CHECK(4, 2, 1, 77, dims[i], .batch = 2);
        CHECK(2, 1, 3, 40, dims[i], .causal = true);
        CHECK(2, 2, 67, 67, dims[i], .causal = true);
        CHECK(2, 1, 20, 70, dims[i]);
    }
}

static void every_group_size(void) {
    static const int64_t groups[] = {1, 2, 3, 4, 7, 8, 16, 33};

    for (int i = 0; i < COUNT(groups); i++) {
        for (int64_t dim = 64; dim <= 128; dim *= 2) {
            CHECK(2 * groups[i], 2, 1, 150, dim, .batch = 2, .causal = true);
            CHECK(2 * groups[i], 2, 2, 35, dim, .causal = true);
            CHECK(2 * groups[i], 2, 19, 19, dim, .causal = true);
        }
    }
}

static void every_length(void) {
    static const int64_t lengths[] = {1, 2, 4, 5, 8, 9, 16, 17, 33, 63, 64, 65, 127, 128, 129, 200};

    for (int i = 0; i < COUNT(lengths); i++) {
        const int64_t dim = i % 2 ? 64 : 128;
        CHECK(2, 1, lengths[i], lengths[i], dim, .causal = true);
        CHECK(1, 1, lengths[i], lengths[i] + 70, dim, .causal = true, .marked = true);
        CHECK(1, 1, lengths[i], 45, 192 - dim);
    }
}

static void every_count_of_keys_across_tiles(void) {
    for (int64_t keys = 1; keys <= 136; keys++) {
        const wk_dtype dtype = WK_F16 + keys % 3;
        check_attention(dtype, &(attention_problem){2, 1, 1, keys, 64, .causal = true, .marked = true});
        check_attention(dtype, &(attention_problem){1, 1, 18, keys, 64, .causal = true, .marked = true});
    }
}

static void long_contexts(void) {
    CHECK(8, 2, 1, 255, 128, .marked = true);
    CHECK(3, 1, 1, 513, 64, .marked = true);
    CHECK(4, 1, 1, 4099, 128, .marked = true);
    CHECK(2, 2, 1, 2048, 64);
    CHECK(4, 1, 3, 2500, 80, .causal = true);
    CHECK(12, 1, 1, 1537, 64, .marked = true);
    CHECK(3, 1, 7, 1600, 20, .batch = 3, .causal = true, .window = 901, .length_dtype = WK_I64,
          .key_lengths = {1600, 0, 771}, .marked = true);
    CHECK(1, 1, 520, 520, 64, .causal = true);

    // The shape on which a peer gave NaN, with an eighth of its heads.
    check_attention(WK_F16, &(attention_problem){4, 1, 98, 1748, 128, .causal = true});
}

// On Hopper the heads of a group then share a block, which they may not fill, and the keys are split.
static void few_queries_over_many_keys(void) {
    check_attention(WK_BF16,
                    &(attention_problem){6, 2, 30, 1100, 64, .batch = 3, .causal = true, .length_dtype = WK_I64,
                                         .key_lengths = {1100, 0, 130}, .marked = true});
    check_attention(WK_F16, &(attention_problem){5, 1, 64, 700, 64, .mask = BOOL_MASK});
    check_attention(WK_BF16, &(attention_problem){1, 1, 130, 1300, 64, .window = 400, .marked = true});
}

// On a GPU of 132 cores, these fill it in one round with blocks of 192 queries, and of 256.
static void many_short_sequences(void) {
    CHECK(70, 7, 150, 40, 24, .marked = true);
    CHECK(35, 5, 200, 131, 8, .batch = 2, .length_dtype = WK_I64, .key_lengths = {131, 3}, .marked = true);
}

static void windows(void) {
    static const int64_t sizes[] = {1, 2, 17, 64, 65, 149, 150, INT64_MAX};

    for (int i = 0; i < COUNT(sizes); i++) {
        CHECK(4, 2, 1, 150, 64, .causal = true, .window = sizes[i], .marked = true);
        CHECK(2, 1, 5, 150, 20, .causal = i % 2, .window = sizes[i], .marked = true);
        CHECK(1, 1, 140, 150, 64, .causal = true, .window = sizes[i], .marked = true);
        CHECK(1, 1, 40, 150, 128, .window = sizes[i], .marked = true);
    }
    CHECK(4, 1, 1, 3000, 128, .causal = true, .window = 700, .marked = true);
}

static void windows_on_both_sides(void) {
    static const int64_t sizes[] = {1, 2, 17, 64, 65, 139, 140};

    for (int i = 0; i < COUNT(sizes); i++) {
        CHECK(2, 1, 4, 9, 64, .window = i + 1, .marked = true);
        CHECK(1, 1, 140, 140, 64, .window = sizes[i], .marked = true);
        CHECK(2, 1, 140, 30, 128, .window = sizes[i], .marked = true);
    }
}

static void causal_from_the_first_key(void) {
    static const int64_t lengths[] = {1, 3, 18, 64, 65, 130};

    for (int i = 0; i < COUNT(lengths); i++) {
        CHECK(2, 1, lengths[i], 200, 64, .is_causal = true, .marked = true);
        CHECK(2, 1, lengths[i], 2, 64, .is_causal = true, .marked = true);
        CHECK(2, 1, lengths[i], 70, 128, .is_causal = true, .window = 9, .marked = true);
        CHECK(1, 1, lengths[i], 131, 64, .batch = 4, .is_causal = true, .length_dtype = WK_I64,
              .key_lengths = {131, 0, 2, 64}, .marked = true);
    }
}

// From a cap that flattens every score to one that leaves them as they are.
static void softcaps(void) {
    static const double caps[] = {0.01, 1, 50, 1e4, 1e-12, 1e12};

    for (int i = 0; i < COUNT(caps); i++) {
        for (int64_t length = 1; length < 100; length += 69) {
            CHECK(2, 1, length, 150, 64, .softcap = caps[i]);
            CHECK(2, 1, length, 150, 64, .softcap = caps[i], .scale = i % 2 ? -10 : 10, .causal = true);
        }
    }
}

// NaN lies past each length. A query that stands before the first key gives zeros.
static void key_lengths(void) {
    static const int64_t lengths[] = {1, 3, 66};

    for (int i = 0; i < COUNT(lengths); i++) {
        for (int mask = 0; mask < 3; mask++) {
            CHECK(2, 1, lengths[i], 131, mask == 1 ? 128 : 64, .batch = 6, .causal = mask > 0,
                  .window = mask == 2 ? 30 : 0, .length_dtype = mask ? WK_I64 : WK_I32,
                  .key_lengths = {131, 0, 1, 64, 65, 100}, .marked = mask > 0);
        }
        CHECK(3, 1, lengths[i], 50, 20, .batch = 2, .causal = true, .length_dtype = WK_I64, .key_lengths = {2, 37});
    }

    // A large cache that is mostly empty, as when decoding starts.
    CHECK(4, 1, 1, 2048, 64, .batch = 4, .causal = true, .length_dtype = WK_I64, .key_lengths = {3, 0, 2047, 600},
          .marked = true);
}

// More blocks of queries than a GPU has cores, of unequal cost and some with no keys, so that a core takes several.
static void many_blocks_of_queries(void) {
    for (int64_t dim = 64; dim <= 128; dim *= 2) {
        const attention_problem p = {dim == 64 ? 30 : 15,
                                     3,
                                     130,
                                     300,
                                     dim,
                                     .batch = 5,
                                     .causal = true,
                                     .window = dim == 64 ? 150 : 0,
                                     .length_dtype = WK_I64,
                                     .key_lengths = {300, 0, 1, 140, 257}};
        check_attention(dim == 64 ? WK_F16 : WK_BF16, &p);
    }
    check_attention(WK_F16, &(attention_problem){43, 1, 260, 260, 8, .batch = 2, .causal = true, .marked = true});
    check_attention(WK_BF16, &(attention_problem){140, 1, 65, 65, 64, .causal = true});
    check_attention(WK_BF16, &(attention_problem){140, 2, 130, 70, 32, .batch = 2, .causal = true});
}

static void nothing_to_attend_to(void) {
    CHECK(2, 1, 3, 0, 8);
    CHECK(2, 1, 0, 5, 8);
    CHECK(2, 1, 70, 3, 64, .causal = true);
}

static void scales(void) {
    for (int64_t length = 1; length < 100; length += 39) {
        CHECK(2, 1, length, 300, 64, .scale = 1.0 / 64);
        CHECK(2, 1, length, 300, 64, .scale = -0.2, .causal = true);

        // Scores in the hundreds, whose exponentials overflow unless the largest is taken off first.
        CHECK(2, 1, length, 300, 64, .scale = 10, .causal = true);
    }
}

static void every_layout(void) {
    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
        for (int64_t length = 1; length < 100; length += length + 19) {
            CHECK(4, 2, length, 23, 64, .batch = 2, .causal = true, .layouts = {kind, kind, kind});
            for (int operand = 0; operand < 3; operand++) {
                attention_problem p = {2, 2, length, 23, 64, .batch = 2};
                p.layouts[operand] = kind;
                check_attention(WK_F16 + (kind + operand) % 3, &p);
            }
        }
    }
}

// Heads `first` onward of the second sequence of [batch, length, heads, dim].
static array *heads_of(const array *fused, int64_t first, int64_t count) {
    array *part = reference_transpose(reference_narrow(reference_narrow(fused, 0, 1, 1), 2, first, count), 1, 2);
    part->tensor = wk_transpose(wk_narrow(wk_narrow(fused->tensor, 0, 1, 1), 2, first, count), 1, 2);
    return part;
}

static void slices_of_one_projection(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t length = 1; length < 100; length += 69) {
            begin_case("attention on a fused qkv");
            const array *fused = random_array(dtype, WK_SHAPE(2, length, 8, 64), PACKED);
            check_attention_of(heads_of(fused, 0, 4), heads_of(fused, 4, 2), heads_of(fused, 6, 2), NULL, NULL,
                               (wk_attention_options){.causal = true});
        }
    }
}

static void heads_side_by_side(void) {
    for (int64_t length = 1; length < 100; length += 2 * length + 20) {
        for (int rank = 2; rank <= 3; rank++) {
            CHECK(4, 2, length, 70, 64, .batch = rank - 1, .causal = true, .rank = rank);
            CHECK(3, 1, length, 33, 20, .batch = rank - 1, .rank = rank, .layouts = {PADDED, SPACED, TRANSPOSED},
                  .length_dtype = WK_I64, .key_lengths = {30, 5});
        }
    }
    CHECK(2, 1, 3, 0, 8, .rank = 2);
    CHECK(2, 1, 0, 5, 8, .rank = 3);
}

// Equal scores of 3e10, where one rounding is worth a factor of e^1000.
static void huge_scores(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t length = 9; length < 200; length += 130) {
            begin_case("attention of huge scores");
            array *x = new_array(dtype, WK_SHAPE(1, 1, length, 64));
            for (int64_t i = 0; i < x->count; i++) set_result(x, i, 57344, sum_error(length, 57344));
            upload(x, PACKED);
            expect_array(wk_attention(x->tensor, x->tensor, x->tensor, NULL), x);
        }
    }
}

static void nan_stays_with_its_query(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t length = 1; length < 100; length += 39) {
            begin_case("attention with NaN in a query");
            array *q = random_array(dtype, WK_SHAPE(1, 4, length, 64), PACKED);
            const array *k = random_array(dtype, WK_SHAPE(1, 1, 90, 64), PACKED);
            q->values[q->count / 2 + 3] = NAN;
            upload_again(q);
            check_attention_of(q, k, k, NULL, NULL, (wk_attention_options){.causal = true});
        }
    }
}

static void merging_the_heads_copies_nothing(void) {
    const array *q = random_array(WK_F32, WK_SHAPE(2, 3, 5, 8), PACKED);
    wk_tensor *result = wk_attention(q->tensor, q->tensor, q->tensor, NULL);

    expect_array(result, reference_attention(q, q, q, NULL, &(wk_attention_options){0}));
    assert_true(wk_is_contiguous(wk_transpose(result, 1, 2)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_head_size),
        TEST(every_group_size),
        TEST(every_length),
        TEST(every_count_of_keys_across_tiles),
        TEST(long_contexts),
        TEST(few_queries_over_many_keys),
        TEST(many_short_sequences),
        TEST(windows),
        TEST(windows_on_both_sides),
        TEST(causal_from_the_first_key),
        TEST(softcaps),
        TEST(key_lengths),
        TEST(many_blocks_of_queries),
        TEST(nothing_to_attend_to),
        TEST(scales),
        TEST(huge_scores),
        TEST(every_layout),
        TEST(slices_of_one_projection),
        TEST(heads_side_by_side),
        TEST(nan_stays_with_its_query),
        TEST(merging_the_heads_copies_nothing),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
