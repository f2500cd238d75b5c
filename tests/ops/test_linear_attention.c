// wk_linear_attention, against its quadratic definition in float64.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/expect.h"
#include "support/tolerance.h"

enum { MAX_BATCH = 4, MAX_PIECES = 8, REACH = 3, LONGEST_CHUNK = 64 };

typedef struct problem {
    int64_t heads;
    int64_t kv_heads;
    int64_t length;
    int64_t dim;
    int64_t value_dim; // dim by default
    int64_t keys;      // length by default
    int64_t batch;     // 1 by default
    wk_dtype dtype;
    wk_feature_map feature_map;
    bool causal;
    bool unnormalized;
    double epsilon;
    wk_dtype length_dtype; // none for no lengths
    double lengths[MAX_BATCH];
    layout layouts[3]; // of q, k and v
    bool side_by_side;

    // With a state, the tokens go in as these pieces and then the rest. Only a causal problem has pieces.
    bool has_state;
    layout state_layout;
    int64_t pieces[MAX_PIECES];
    int64_t earlier; // the first so many keys go into the state in a call of their own, with no queries

    // Each value is 1 in a single channel and 0 elsewhere, so one key too many or too few shows even in bf16.
    bool marked;
} problem;

typedef struct operands {
    array *q;
    array *k;
    array *v;
} operands;

// The reference

static int64_t key_count(const problem *p, int64_t sequence) {
    return p->length_dtype ? (int64_t)p->lengths[sequence] : p->keys;
}

static const double *features_of(const problem *p, const array *x) {
    double *features = scratch(x->count, sizeof *features);
    for (int64_t i = 0; i < x->count; i++) {
        const double value = x->values[i];
        if (p->feature_map == WK_FEATURES_ELU)
            features[i] = value > 0 ? value + 1 : exp(value);
        else
            features[i] = p->feature_map == WK_FEATURES_RELU && value < 0 ? 0 : value;
    }
    return features;
}

static bool on_tensor_cores(void) {
    const char *portable = getenv("WICK_CUDA_PORTABLE");
    return on_cuda() && (!portable || strtol(portable, NULL, 10) == 0);
}

// The relative error that a term of the sums may have. A query's feature, a key's, and the sums or a score are the
// `factors` that tensor cores take as TF32. An f32 goes as two, whose products lack 2^-21 of each and 2^-22 of both.
// Each of their instructions, which adds 8 products, may cut off a unit in the last place of a product and of the sum.
static double term_error(const problem *p, int64_t keys, int factors) {
    const double error = 2 * exponential_error(REACH) + sum_error(keys, 1) + sum_error(p->dim, 1);
    if (!on_tensor_cores()) return error;

    const double instructions = (double)(p->dim + 2 * (int64_t)LONGEST_CHUNK) / 8 * (p->dtype == WK_F32 ? 3 : 1);
    return error + factors * (p->dtype == WK_F32 ? 0x1p-20 : 0x1p-11) + instructions * 4 * ROUNDING;
}

// A sum, and the sum of its terms' magnitudes.
typedef struct tally {
    double sum;
    double magnitude;
} tally;

static void set_quotients(array *result, int64_t row, const problem *p, const tally *sums, int64_t keys) {
    const double share = term_error(p, keys, 3);
    const double epsilon = p->epsilon != 0 ? p->epsilon : 1e-6;
    const double divisor = p->unnormalized ? 1 : sums[p->value_dim].sum + epsilon;
    const double doubt = p->unnormalized ? 0 : share * sums[p->value_dim].magnitude;
    if (doubt >= fabs(divisor)) fail_case("the total of row %lld cancels, so it tests nothing", (long long)row);

    for (int64_t i = 0; i < p->value_dim; i++) {
        const double exact = sums[i].sum / divisor;
        const double error = (share * sums[i].magnitude + doubt * fabs(exact)) / (fabs(divisor) - doubt);
        set_result(result, row * p->value_dim + i, exact, sums[i].magnitude == 0 ? 0 : error + function_error(exact));
    }
}

// Each query is scored against each key that it sees. Query i of a causal problem stands at key `earlier` + i.
static array *reference_result(const problem *p, operands x) {
    array *result = new_array(p->dtype, WK_SHAPE(p->batch, p->heads, p->length, p->value_dim));
    const double *queries = features_of(p, x.q);
    const double *keys = features_of(p, x.k);
    tally *sums = scratch(p->value_dim + 1, sizeof *sums);

    for (int64_t row = 0; row < p->batch * p->heads * p->length; row++) {
        const int64_t line = row / p->length / (p->heads / p->kv_heads);
        const int64_t count = key_count(p, line / p->kv_heads);
        const int64_t position = p->earlier + row % p->length;
        const int64_t seen = !p->causal ? count : position < count ? position + 1 : 0;

        memset(sums, 0, (size_t)(p->value_dim + 1) * sizeof *sums);
        for (int64_t key = line * p->keys; key < line * p->keys + seen; key++) {
            tally score = {0};
            for (int64_t i = 0; i < p->dim; i++) {
                score.sum += queries[row * p->dim + i] * keys[key * p->dim + i];
                score.magnitude += fabs(queries[row * p->dim + i] * keys[key * p->dim + i]);
            }
            for (int64_t i = 0; i <= p->value_dim; i++) {
                const double value = i < p->value_dim ? x.v->values[key * p->value_dim + i] : 1;
                sums[i].sum += score.sum * value;
                sums[i].magnitude += score.magnitude * fabs(value);
            }
        }
        set_quotients(result, row, p, sums, seen);
    }
    return result;
}

// Writes what the state should hold after all the keys.
static void reference_state(array *state, const problem *p, operands x) {
    const double *keys = features_of(p, x.k);
    for (int64_t i = 0; i < state->count; i++) {
        const int64_t line = i / p->dim / (p->value_dim + 1);
        const int64_t row = i / p->dim % (p->value_dim + 1);
        const int64_t count = key_count(p, line / p->kv_heads);

        tally total = {0};
        for (int64_t key = line * p->keys; key < line * p->keys + count; key++) {
            const double value = row < p->value_dim ? x.v->values[key * p->value_dim + row] : 1;
            total.sum += keys[key * p->dim + i % p->dim] * value;
            total.magnitude += fabs(keys[key * p->dim + i % p->dim] * value);
        }
        set_result(state, i, total.sum, term_error(p, count, 1) * total.magnitude);
    }
}

// Running a problem

// NaN from each sequence's length on, for rows whose first stands at `position`.
static void spoil_padding(array *x, const problem *p, int64_t position) {
    const int64_t width = x->shape.sizes[3];
    for (int64_t i = 0; i < x->count; i++) {
        const int64_t count = key_count(p, i / (x->count / p->batch));
        if (position + i / width % x->shape.sizes[2] >= count) x->values[i] = NAN;
    }
}

static operands make_operands(const problem *p) {
    const operands x = {new_array(p->dtype, WK_SHAPE(p->batch, p->heads, p->length, p->dim)),
                        new_array(p->dtype, WK_SHAPE(p->batch, p->kv_heads, p->keys, p->dim)),
                        new_array(p->dtype, WK_SHAPE(p->batch, p->kv_heads, p->keys, p->value_dim))};
    randomize(x.q, REACH);
    randomize(x.k, REACH);
    randomize(x.v, 1);
    for (int64_t i = 0; p->marked && i < x.v->count; i++)
        x.v->values[i] = i / p->value_dim % p->value_dim == i % p->value_dim;

    // Features of either sign could make a total cancel, so under a normalizer they lean to one side.
    const bool leans = p->feature_map == WK_FEATURES_IDENTITY && !p->unnormalized;
    for (int64_t i = 0; leans && i < x.q->count; i++) x.q->values[i] = fabs(x.q->values[i]) - 0.25;
    for (int64_t i = 0; leans && i < x.k->count; i++) x.k->values[i] = fabs(x.k->values[i]) - 0.25;

    if (p->causal) spoil_padding(x.q, p, p->earlier);
    spoil_padding(x.k, p, 0);
    spoil_padding(x.v, p, 0);
    return (operands){upload(x.q, p->layouts[0]), upload(x.k, p->layouts[1]), upload(x.v, p->layouts[2])};
}

static wk_tensor *tokens_of(const problem *p, const array *x, int64_t first, int64_t count) {
    wk_tensor *tokens = wk_narrow(x->tensor, 2, first, count);
    if (!p->side_by_side) return tokens;

    const int64_t width = x->shape.sizes[1] * x->shape.sizes[3];
    return wk_reshape(wk_transpose(tokens, 1, 2),
                      p->batch > 1 ? WK_SHAPE(p->batch, count, width) : WK_SHAPE(count, width));
}

// One call, on `queries` queries and `keys` keys from key number `first` on. The result has four axes.
static wk_tensor *feed(const problem *p, operands x, const array *state, int64_t first, int64_t queries, int64_t keys) {
    wk_linear_attention_options options = {
        .size = sizeof options,
        .feature_map = p->feature_map,
        .causal = p->causal && queries == keys,
        .unnormalized = p->unnormalized,
        .epsilon = p->epsilon,
        .state = tensor_of(state),
        .heads = p->side_by_side ? p->heads : 0,
    };
    if (p->length_dtype) {
        double lengths[MAX_BATCH];
        for (int64_t i = 0; i < p->batch; i++) lengths[i] = fmin(fmax(p->lengths[i] - (double)first, 0), (double)keys);
        options.lengths = array_of(p->length_dtype, WK_SHAPE(p->batch), lengths)->tensor;
    }

    wk_tensor *out = wk_linear_attention(tokens_of(p, x.q, queries ? first - p->earlier : 0, queries),
                                         tokens_of(p, x.k, first, keys), tokens_of(p, x.v, first, keys), &options);
    if (!p->side_by_side) return out;

    if (wk_check(out) == WK_OK && wk_rank(out) != (p->batch > 1 ? 3 : 2)) fail_case("the rank is %d", wk_rank(out));
    return wk_transpose(wk_reshape(out, WK_SHAPE(p->batch, queries, p->heads, p->value_dim)), 1, 2);
}

static wk_tensor *feed_in_pieces(const problem *p, operands x, const array *state) {
    if (p->earlier) expect_ok(wk_check(feed(p, x, state, 0, 0, p->earlier)));

    wk_tensor *results[MAX_PIECES + 1];
    int count = 0;
    int64_t first = p->earlier;
    for (; count < MAX_PIECES && p->pieces[count]; first += p->pieces[count++])
        results[count] = feed(p, x, state, first, p->pieces[count], p->pieces[count]);
    results[count] = feed(p, x, state, first, p->length - (first - p->earlier), p->keys - first);
    return count ? wk_cat(results, count + 1, 2) : results[0];
}

static void check_dtype(wk_dtype dtype, problem p) {
    p.dtype = dtype;
    if (!p.batch) p.batch = 1;
    if (!p.value_dim) p.value_dim = p.dim;
    if (!p.keys) p.keys = p.earlier + p.length;
    if (!affords(p.batch * p.heads * p.length * p.keys * (p.dim + p.value_dim))) return;

    begin_case("linear attention, causal %d, map %d, unnormalized %d, state %d after %lld, side by side %d", p.causal,
               p.feature_map, p.unnormalized, p.has_state, (long long)p.earlier, p.side_by_side);
    const operands x = make_operands(&p);
    const wk_shape sums = WK_SHAPE(p.batch, p.kv_heads, p.value_dim + 1, p.dim);
    array *state = p.has_state ? upload(new_array(WK_F32, sums), p.state_layout) : NULL;
    expect_array(feed_in_pieces(&p, x, state), reference_result(&p, x));
    if (!state) return;

    begin_step("the state");
    reference_state(state, &p, x);
    expect_storage(state);
}

static void check(problem p) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) check_dtype(dtype, p);
}

#define PROBLEM(query_heads, ...) ((problem){.heads = query_heads, __VA_ARGS__})
#define CHECK(...) check(PROBLEM(__VA_ARGS__))

// The tests

static void every_head_size(void) {
    static const int64_t dims[] = {64, 1, 7, 20, 32, 80, 96, 128, 130, 256, 260, 512};

    for (int i = 0; i < COUNT(dims); i++) {
        const wk_dtype dtype = WK_F16 + i % 3;
        CHECK(2, 1, 37, dims[i], .causal = true, .has_state = true, .pieces = {1, 34});
        check_dtype(dtype, PROBLEM(1, 1, 19, dims[i], .keys = 45));
        check_dtype(dtype, PROBLEM(1, 1, 140, dims[i], .causal = true));
    }
    check_dtype(WK_F32, PROBLEM(1, 1, 140, 301, 5, .causal = true));
}

static void every_value_width(void) {
    static const int64_t widths[] = {1, 5, 16, 60, 64, 68, 128, 132, 700};

    for (int i = 0; i < COUNT(widths); i++) {
        const wk_dtype dtype = WK_F16 + i % 3;
        check_dtype(dtype, PROBLEM(2, 2, 40, 64, widths[i], .causal = true, .has_state = true, .pieces = {2, 35}));
        check_dtype(dtype, PROBLEM(2, 1, 9, 16, widths[i], .has_state = true, .earlier = 20));
    }
}

static void every_length_across_chunks(void) {
    for (int64_t length = 1; length <= 264; length += length < 68 || length % 128 > 125 || length % 128 < 2 ? 1 : 4) {
        const wk_dtype dtype = WK_F16 + length % 3;
        check_dtype(dtype, PROBLEM(1, 1, length, 8, 64, .causal = true, .marked = true));
        check_dtype(dtype, PROBLEM(1, 1, 9, 8, 64, .keys = length, .marked = true));
        check_dtype(dtype, PROBLEM(1, 1, length, 8, .keys = 9));
        check_dtype(dtype, PROBLEM(1, 1, 6 + length, 8, .causal = true, .length_dtype = WK_I64,
                                   .lengths = {(double)length}, .has_state = true));
    }
}

// clang-format off
enum {
    CAUSAL, RELU, IDENTITY, UNNORMALIZED, EPSILON, GROUPED, MULTI_QUERY, LENGTHS, STATE, SIDE_BY_SIDE, STRIDED,
    UNALIGNED, OWN_VALUE_WIDTH, FEATURE_COUNT,
};
// clang-format on

static problem with_features(unsigned set, int64_t length) {
    problem p = {4, 4, length, 8, .batch = 3, .causal = set >> CAUSAL & 1, .unnormalized = set >> UNNORMALIZED & 1};
    if (set >> RELU & 1) p.feature_map = WK_FEATURES_RELU;
    if (set >> IDENTITY & 1) p.feature_map = WK_FEATURES_IDENTITY;
    if (set >> EPSILON & 1) p.epsilon = 20;
    if (set >> GROUPED & 1) p.kv_heads = 2;
    if (set >> MULTI_QUERY & 1) p.kv_heads = 1;
    if (set >> OWN_VALUE_WIDTH & 1) p.value_dim = 12;
    if (set >> STRIDED & 1) p.layouts[0] = p.layouts[1] = p.layouts[2] = HEADS_LAST;
    if (set >> UNALIGNED & 1) p.layouts[1] = PADDED;
    p.side_by_side = set >> SIDE_BY_SIDE & 1;
    p.has_state = set >> STATE & 1;
    p.earlier = p.has_state ? 11 : 0;

    if (set >> LENGTHS & 1) p.length_dtype = WK_I32;
    p.lengths[0] = floor((double)length * 0.6) + (double)p.earlier;
    p.lengths[2] = (double)(length + p.earlier);
    return p;
}

// For a token or two, for one part and for several.
static void every_pair_of_features(void) {
    static const int64_t lengths[] = {37, 2, 140};
    int count = 0;

    for (int first = 0; first < FEATURE_COUNT; first++) {
        for (int second = first; second < FEATURE_COUNT; second++, count++) {
            for (int i = 0; i < COUNT(lengths); i++) {
                const unsigned set = 1U << first | 1U << second;
                check_dtype(WK_F16 + (count + i) % 3, with_features(set, lengths[i]));
                if (first != CAUSAL && i < 2)
                    check_dtype(WK_F16 + count % 3, with_features(set | 1U << CAUSAL, lengths[i]));
            }
        }
    }
}

static void any_split_equals_the_whole(void) {
    for (int round = 0; round < 30; round++) {
        problem p = {4, 2, 0, 8, 12, .batch = 2, .causal = true, .has_state = true, .marked = round % 2};
        for (int i = 0; i < 5; i++) {
            p.pieces[i] = 1 + random_below(i == round % 5 ? 200 : random_below(2) ? 4 : 40);
            p.length += p.pieces[i];
        }
        p.length += random_below(3);
        p.length_dtype = WK_I64;
        p.lengths[0] = (double)random_below(p.length);
        p.lengths[1] = (double)p.length;
        check_dtype(WK_F16 + round % 3, p);
    }
}

static void many_parts(void) {
    CHECK(1, 1, 1100, 4, .causal = true, .has_state = true, .earlier = 30);
    CHECK(2, 1, 1030, 4, .batch = 2, .causal = true, .length_dtype = WK_I64, .lengths = {513, 1024});
    CHECK(2, 1, 9, 4, 8, .keys = 5000, .has_state = true, .earlier = 2100, .marked = true);
    CHECK(2, 2, 3000, 4, .keys = 20, .has_state = true);
    check_dtype(WK_BF16, PROBLEM(1, 1, 700, 128, .causal = true, .marked = true));
    check_dtype(WK_F32, PROBLEM(3, 3, 200, 4, .batch = 200, .causal = true));
}

// Equal keys and values, so that the result is known with no quadratic loop: 8 tokens' sums already pass f16's range.
static void long_sums_do_not_overflow_f16(void) {
    enum { LENGTH = 65536, DIM = 4, KEY = 99, VALUE = 100 };
    const problem p = {.dim = DIM, .dtype = WK_F16};
    if (!affords((int64_t)2 * LENGTH * DIM * DIM)) return;

    for (int causal = 0; causal < 2; causal++) {
        begin_case("%d equal tokens, causal %d", LENGTH, causal);
        const wk_shape shape = WK_SHAPE(1, 1, LENGTH, DIM);
        wk_tensor *k = wk_full(device, WK_F16, shape, KEY);
        wk_tensor *v = wk_full(device, WK_F16, shape, VALUE);

        array *wanted = new_array(WK_F16, shape);
        for (int64_t i = 0; i < wanted->count; i++) set_result(wanted, i, VALUE, 2 * VALUE * term_error(&p, LENGTH, 3));
        expect_array(wk_linear_attention(k, k, v, WK_OPTIONS(wk_linear_attention_options, .causal = causal)), wanted);
    }
}

static void every_layout(void) {
    for (layout kind = 0; kind < LAYOUT_COUNT; kind++) {
        for (int operand = 0; operand < 3; operand++) {
            problem p = {4, 2, 21, 8, .batch = 2, .causal = true, .has_state = true, .pieces = {1}};
            p.layouts[operand] = kind;
            check_dtype(WK_F16 + (kind + operand) % 3, p);
        }
    }
    CHECK(2, 2, 21, 8, .causal = true, .has_state = true, .state_layout = OFFSET, .pieces = {1});
}

static void nothing_to_attend_to(void) {
    for (int length = 2; length < 20; length += 17) {
        begin_case("no keys for %d queries", length);
        wk_tensor *q = wk_full(device, WK_F32, WK_SHAPE(1, 2, length, 8), NAN);
        wk_tensor *none = wk_narrow(q, 2, 0, 0);
        const array *zeros = new_array(WK_F32, wk_shape_of(q));
        expect_array(wk_linear_attention(q, none, none, NULL), zeros);
        expect_array(wk_linear_attention(none, q, q, NULL), new_array(WK_F32, wk_shape_of(none)));
        wk_tensor *lengths = VECTOR(WK_I64, 0)->tensor;
        expect_array(wk_linear_attention(q, q, q, WK_OPTIONS(wk_linear_attention_options, .lengths = lengths)), zeros);
    }

    // All the keys come from the state.
    CHECK(2, 1, 2, 8, .keys = 30, .has_state = true, .earlier = 30);
    CHECK(2, 1, 19, 8, .keys = 30, .has_state = true, .earlier = 30);
}

static void nan_stays_with_its_query(void) {
    for (wk_feature_map map = WK_FEATURES_ELU; map <= WK_FEATURES_IDENTITY; map++) {
        begin_case("NaN in one query, map %d", map);
        const problem p = {1, 1, 20, 8, 8, 20, 1, WK_F16 + map, map, .causal = true};
        const operands x = make_operands(&p);
        x.q->values[13 * p.dim + 2] = NAN;
        upload_again(x.q);
        expect_array(feed(&p, x, NULL, 0, p.length, p.keys), reference_result(&p, x));
    }
}

static void merging_the_heads_copies_nothing(void) {
    wk_tensor *q = random_array(WK_F32, WK_SHAPE(2, 3, 5, 8), PACKED)->tensor;
    wk_tensor *result = wk_linear_attention(q, q, q, NULL);
    expect_ok(wk_check(result));
    assert_true(wk_is_contiguous(wk_transpose(result, 1, 2)));
}

static void a_captured_step_advances_the_state(void) {
    for (int64_t piece = 1; piece < 10; piece += 8) {
        begin_case("a graph of %lld tokens, run 4 times", (long long)piece);
        const problem p = {4, 2, 4 * piece, 8, 8, 4 * piece, 2, WK_F32, .causal = true};
        const operands x = make_operands(&p);
        const array *whole[] = {x.q, x.k, x.v};
        wk_tensor *inputs[3];
        for (int i = 0; i < 3; i++) inputs[i] = wk_clone(tokens_of(&p, whole[i], 0, piece));
        wk_tensor *state = wk_zeros(device, WK_F32, WK_SHAPE(2, 2, 9, 8));

        expect_ok(wk_capture_begin(device));
        wk_tensor *out = wk_linear_attention(inputs[0], inputs[1], inputs[2],
                                             WK_OPTIONS(wk_linear_attention_options, .causal = true, .state = state));
        wk_graph *graph = wk_capture_end();
        assert_non_null(graph);

        wk_tensor *results[4];
        for (int run = 0; run < COUNT(results); run++) {
            for (int i = 0; i < 3; i++) wk_copy_(inputs[i], tokens_of(&p, whole[i], run * piece, piece));
            expect_ok(wk_graph_run(graph));
            results[run] = wk_clone(out);
        }
        expect_array(wk_cat(results, COUNT(results), 2), reference_result(&p, x));
        wk_graph_free(graph);
    }
}

static void operands_may_be_views_of_the_state(void) {
    wk_tensor *state = wk_abs(random_array(WK_F32, WK_SHAPE(1, 1, 9, 8), PACKED)->tensor);
    wk_tensor *copy = wk_clone(state);
    wk_tensor *x = wk_narrow(state, 2, 0, 2);
    wk_tensor *apart = wk_clone(x);

    wk_linear_attention_options options = {.size = sizeof options, .causal = true, .state = copy};
    const array *wanted = download(wk_linear_attention(apart, apart, apart, &options));
    assert_non_null(wanted);
    options.state = state;
    expect_array(wk_linear_attention(x, x, x, &options), wanted);
}

#define ZEROS(...) wk_zeros(device, WK_F32, WK_SHAPE(__VA_ARGS__))
#define REFUSE(q, k, v, words, ...)                                                                                    \
    expect_error(wk_linear_attention(q, k, v, WK_OPTIONS(wk_linear_attention_options, __VA_ARGS__)), WK_INVALID, words)

static void errors_name_the_numbers(void) {
    wk_tensor *x = ZEROS(2, 4, 5, 8);
    wk_tensor *three_heads = ZEROS(2, 3, 5, 8);
    wk_tensor *longer = ZEROS(2, 4, 7, 8);
    REFUSE(x, three_heads, three_heads, "4 query heads do not divide among 3 key heads", .causal = false);
    REFUSE(x, x, longer, "q [2, 4, 5, 8], k [2, 4, 5, 8] and v [2, 4, 7, 8] do not fit", .causal = false);
    REFUSE(x, ZEROS(2, 4, 5, 6), x, "k [2, 4, 5, 6]", .causal = false);
    REFUSE(x, longer, longer, "as many keys as queries, not 7 for 5", .causal = true);
    REFUSE(x, x, wk_cast(x, WK_F16), "f16", .causal = false);
    REFUSE(ZEROS(5, 30), ZEROS(5, 30), ZEROS(5, 30), "30, does not divide among 4 heads", .heads = 4);
    REFUSE(x, x, x, "3 is not a feature map", .feature_map = WK_FEATURES_IDENTITY + 1);
    REFUSE(x, x, x, "but is -1", .epsilon = -1);
    REFUSE(x, x, x, "but is 1e-60", .epsilon = 1e-60);
    REFUSE(x, x, x, "lengths must be [2], one for each sequence, not [3]", .lengths = VECTOR(WK_I64, 1, 2, 3)->tensor);
    REFUSE(x, x, x, "must be f32 [2, 4, 9, 8]", .state = ZEROS(2, 4, 8, 8));
    REFUSE(x, x, x, "not f16 [2, 4, 9, 8]", .state = wk_cast(ZEROS(2, 4, 9, 8), WK_F16));
    REFUSE(x, x, x, "contiguous", .state = wk_transpose(ZEROS(2, 4, 8, 9), 2, 3));
    REFUSE(x, x, ZEROS(2, 4, 5, 0), "v is [2, 4, 5, 0]", .state = ZEROS(2, 4, 1, 8));

    wk_tensor *wide = ZEROS(1, 1, 2, 513);
    expect_error(wk_linear_attention(wide, wide, wide, NULL), WK_UNSUPPORTED, "513 is past the limit of 512");
}

static void a_length_out_of_range_is_reported(void) {
    for (int length = 1; length < 10; length += 8) {
        begin_case("%d tokens", length);
        wk_tensor *x = ZEROS(2, 1, length, 8);
        wk_linear_attention_options options = {.size = sizeof options, .lengths = VECTOR(WK_I64, 1, 10)->tensor};
        wk_status status = wk_check(wk_linear_attention(x, x, x, &options));
        if (status == WK_OK) status = wk_synchronize(device);
        expect_status(status, WK_INVALID, "wk_linear_attention: length 10 is out of range (0 to ");
    }
}

// Keys of zeros have features of 1, so with values of 1 each token adds 1 to every sum.
static void a_length_out_of_range_spares_its_state(void) {
    for (int length = 1; length < 10; length += 8) {
        begin_case("%d tokens", length);
        wk_tensor *k = ZEROS(2, 1, length, 8);
        wk_tensor *v = wk_full(device, WK_F32, wk_shape_of(k), 1);
        wk_linear_attention_options options = {.size = sizeof options, .causal = true};
        options.state = wk_full(device, WK_F32, WK_SHAPE(2, 1, 9, 8), 5);
        options.lengths = VECTOR(WK_I64, length, -1)->tensor;
        wk_status status = wk_check(wk_linear_attention(k, k, v, &options));
        if (status == WK_OK) status = wk_synchronize(device);
        expect_status(status, WK_INVALID, "length -1 is out of range");

        array *wanted = new_array(WK_F32, wk_shape_of(options.state));
        for (int64_t i = 0; i < wanted->count; i++)
            wanted->values[i] = device != cpu && i < wanted->count / 2 ? 5 + length : 5;
        expect_array(options.state, wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_head_size),
        TEST(every_value_width),
        TEST(every_length_across_chunks),
        TEST(every_pair_of_features),
        TEST(any_split_equals_the_whole),
        TEST(many_parts),
        TEST(long_sums_do_not_overflow_f16),
        TEST(every_layout),
        TEST(nothing_to_attend_to),
        TEST(nan_stays_with_its_query),
        TEST(merging_the_heads_copies_nothing),
        TEST(a_captured_step_advances_the_state),
        TEST(operands_may_be_views_of_the_state),
        TEST(errors_name_the_numbers),
        TEST(a_length_out_of_range_is_reported),
        TEST(a_length_out_of_range_spares_its_state),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
