// wk_attention with a mask tensor.
#include <float.h>
#include <math.h>

#include "support/attention_problem.h"
#include "support/expect.h"
#include "support/reference.h"

// With two heads to a key head: one query, a few, and several tiles of them.
static const int64_t LENGTHS[] = {1, 3, 67};

// Runs a problem at each length with each kind of mask, in a dtype that changes from call to call.
static void check_masks(attention_problem p, int turn) {
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        for (p.mask = BOOL_MASK; p.mask < MASK_KIND_COUNT; p.mask++) {
            p.length = LENGTHS[i];
            check_attention(WK_F16 + (turn + i + p.mask) % 3, &p);
        }
    }
}

static void every_broadcast(void) {
    static const char *const patterns[] = {"BHLK", "BHL1", "BH1K", "BH11", "B1LK", "B1L1", "B11K",
                                           "B111", "1HLK", "1HL1", "1H1K", "1H11", "11LK", "11L1",
                                           "111K", "1111", "HLK",  "LK",   "L1",   "K",    ""};

    for (int i = 0; i < COUNT(patterns); i++)
        check_masks((attention_problem){4, 2, 0, 72 + i % 2, 64, .batch = 2, .mask_axes = patterns[i], .marked = true},
                    i);
}

static void every_layout(void) {
    static const int64_t counts[] = {77, 78, 144};

    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++)
        for (int i = 0; i < COUNT(counts); i++)
            check_masks(
                (attention_problem){2, 1 + i % 2, 0, counts[i], 64, .batch = 2, .mask_layout = kind, .marked = true},
                (int)kind + i);
}

static void with_a_causal_flag_at_every_count_of_keys(void) {
    for (int64_t keys = 1; keys <= 136; keys++) {
        for (int i = 0; i < COUNT(LENGTHS); i++) {
            const bool from_first_key = LENGTHS[i] > 3 && keys % 4 == 0;
            check_attention(WK_F16 + keys % 3,
                            &(attention_problem){i < 2 ? 2 : 1, 1, LENGTHS[i], keys, 64, .causal = !from_first_key,
                                                 .is_causal = from_first_key, .mask = BOOL_MASK + keys / 3 % 3,
                                                 .mask_axes = "LK", .marked = true});
        }
    }
}

// Whole spans of a split range of keys are hidden.
static void long_contexts(void) {
    for (mask_kind kind = BOOL_MASK; kind < MASK_KIND_COUNT; kind++) {
        CHECK(8, 2, 1, 2500, 64, .batch = 2, .mask = kind, .marked = true);
        CHECK(2, 1, 3, 4099, 64, .causal = true, .mask = kind, .marked = true);
        CHECK(4, 1, 5, 1700, 64, .mask = kind, .mask_axes = kind == BOOL_MASK ? "K" : "HLK", .marked = true);
    }

    // The shape on which a peer gave NaN, with an eighth of its heads.
    check_attention(WK_F16, &(attention_problem){4, 1, 98, 1748, 128, .mask = ADDED_MASK, .mask_axes = "LK"});
}

static double lowest(wk_dtype dtype) {
    if (dtype == WK_F16) return -65504;
    return dtype == WK_BF16 ? -0x1.fep127 : -FLT_MAX;
}

// As transformers writes them. A row that holds nothing else is a softmax like any other, not zeros.
static void finite_numbers_that_hide_keys(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(LENGTHS); i++) {
            attention_problem p = {4, 2, LENGTHS[i], i == 0 ? 700 : 150, 64, .batch = 3, .marked = true};
            for (p.mask = ADDED_MASK; p.mask <= F32_MASK; p.mask++) {
                const wk_dtype mask_dtype = p.mask == F32_MASK ? WK_F32 : dtype;
                const double numbers[] = {lowest(mask_dtype), mask_dtype == WK_F16 ? -1e4 : -1e9};
                for (int variant = 0; variant < 4; variant++) {
                    p.hidden = numbers[variant % 2];
                    p.causal = variant / 2;
                    check_attention(dtype, &p);
                }
            }
        }
    }
}

static array *filled(wk_dtype dtype, wk_shape shape, double value) {
    array *x = new_array(dtype, shape);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = value;
    return upload(x, PACKED);
}

// Queries of zeros leave nothing for the mask to swallow, so the bound is tight.
static void one_number_on_every_key_changes_nothing(void) {
    static const double numbers[] = {-FLT_MAX, -1e9, 1e9, FLT_MAX};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(LENGTHS) * COUNT(numbers); i++) {
            begin_case("attention with a mask of %g", numbers[i % COUNT(numbers)]);
            const array *q = filled(dtype, WK_SHAPE(1, 2, LENGTHS[i / COUNT(numbers)], 64), 0);
            const array *k = random_array(dtype, WK_SHAPE(1, 1, 300, 64), PACKED);
            const array *mask = filled(WK_F32, WK_SHAPE(300), numbers[i % COUNT(numbers)]);
            expect_array(
                wk_attention(q->tensor, k->tensor, k->tensor, WK_OPTIONS(wk_attention_options, .mask = mask->tensor)),
                reference_attention(q, k, k, NULL, &(wk_attention_options){0}));
        }
    }
}

static void a_mask_that_hides_everything_gives_zeros(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < 2 * COUNT(LENGTHS); i++) {
            begin_case("attention with every key hidden");
            const array *q = random_array(dtype, WK_SHAPE(1, 2, LENGTHS[i / 2], 64), PACKED);
            const array *k = random_array(dtype, WK_SHAPE(1, 1, 700, 64), PACKED);
            const array *mask = i % 2 ? filled(WK_BOOL, WK_SHAPE(700), 0) : filled(dtype, WK_SHAPE(700), -INFINITY);
            expect_array(
                wk_attention(q->tensor, k->tensor, k->tensor, WK_OPTIONS(wk_attention_options, .mask = mask->tensor)),
                new_array(dtype, q->shape));
        }
    }
}

static void nan_in_a_key_that_a_bool_mask_hides_has_no_effect(void) {
    enum { KEYS = 150, DIM = 64 };

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(LENGTHS); i++) {
            begin_case("attention with NaN in hidden keys");
            const array *q = random_array(dtype, WK_SHAPE(1, 2, LENGTHS[i], DIM), PACKED);
            array *k = random_array(dtype, WK_SHAPE(1, 1, KEYS, DIM), PACKED);
            const array *v = random_array(dtype, k->shape, PACKED);
            const array *mask = random_array(WK_BOOL, WK_SHAPE(KEYS), PACKED);
            for (int64_t key = 0; key < KEYS; key++)
                if (mask->values[key] == 0) k->values[key * DIM + key % DIM] = key % 2 ? NAN : INFINITY;
            upload_again(k);
            check_attention_of(q, k, v, NULL, mask, (wk_attention_options){0});
        }
    }
}

// What a mask holds for a key that another option hides is never added.
static void nan_in_the_mask_past_a_length_has_no_effect(void) {
    enum { KEYS = 150, SEEN = 101 };

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(LENGTHS); i++) {
            begin_case("attention with NaN in the mask");
            const array *q = random_array(dtype, WK_SHAPE(1, 2, LENGTHS[i], 64), PACKED);
            const array *k = random_array(dtype, WK_SHAPE(1, 1, KEYS, 64), PACKED);
            array *mask = random_array(dtype, WK_SHAPE(KEYS), PACKED);
            for (int64_t key = SEEN; key < KEYS; key++) mask->values[key] = NAN;
            upload_again(mask);
            check_attention_of(q, k, k, VECTOR(WK_I64, SEEN), mask, (wk_attention_options){0});
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_broadcast),
        TEST(every_layout),
        TEST(with_a_causal_flag_at_every_count_of_keys),
        TEST(long_contexts),
        TEST(finite_numbers_that_hide_keys),
        TEST(one_number_on_every_key_changes_nothing),
        TEST(a_mask_that_hides_everything_gives_zeros),
        TEST(nan_in_a_key_that_a_bool_mask_hides_has_no_effect),
        TEST(nan_in_the_mask_past_a_length_has_no_effect),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
