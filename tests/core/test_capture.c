// Capturing graphs and replaying them. Fusion has tests of its own.
#include "support/expect.h"
#include "support/reference.h"

enum { RUNS = 4 };

static wk_scope begin_capture(void) {
    assert_int_equal(wk_capture_begin(device), WK_OK);
    return wk_scope_begin();
}

static wk_graph *end_capture(wk_scope scope, wk_tensor *result) {
    if (result)
        wk_scope_keep(scope, result);
    else
        wk_scope_end(scope);

    wk_graph *graph = wk_capture_end();
    if (!graph) fail_msg("%s", wk_last_error());
    return graph;
}

static void replay_reads_new_inputs(void) {
    array *x = random_array(WK_F32, WK_SHAPE(5, 33), TRANSPOSED);
    const array *weight = random_array(WK_F32, WK_SHAPE(33, 7), PACKED);

    const wk_scope scope = begin_capture();
    const array *constant = VECTOR(WK_F32, 1, 2, 3, 4, 5, 6, 7);
    wk_tensor *y = wk_mul(wk_matmul(wk_relu(x->tensor), weight->tensor), constant->tensor);
    assert_string_equal(shape_text(wk_shape_of(y)), "[5, 7]");
    wk_graph *graph = end_capture(scope, y);

    for (int run = 0; run < RUNS; run++) {
        change(x);
        expect_ok(wk_graph_run(graph));
        const array *product = reference_matmul(reference_unary(WK_OP_RELU, x), weight);
        expect_array(y, reference_binary(WK_OP_MUL, product, constant));
    }
    wk_graph_free(graph);
}

// Nothing is read between the runs, so each write must wait its turn.
static void ops_in_place_take_effect_at_each_run_and_not_before(void) {
    wk_tensor *total = wk_zeros(device, WK_I32, WK_SHAPE());
    wk_tensor *term = wk_zeros(device, WK_I32, WK_SHAPE());
    wk_tensor *history = VECTOR(WK_I32, -1, -2, -3)->tensor;

    const wk_scope scope = begin_capture();
    wk_copy_(total, wk_add(total, term));
    wk_copy_(wk_narrow(history, 0, 1, 2), wk_narrow(history, 0, 0, 2));
    wk_copy_(wk_select(history, 0, 0), total);
    wk_graph *graph = end_capture(scope, NULL);
    EXPECT_VALUES(history, WK_I32, WK_SHAPE(3), -1, -2, -3);

    for (int32_t run = 1; run <= 100; run++) {
        expect_ok(wk_write(term, &run, sizeof run));
        expect_ok(wk_graph_run(graph));
    }
    wk_graph_free(graph);
    EXPECT_VALUES(history, WK_I32, WK_SHAPE(3), 5050, 4950, 4851);
}

// The strided and the large tensor are read without running ahead.
static void a_read_before_a_run_sees_the_last_run_alone(void) {
    enum { LARGE = 70000 };
    static int32_t values[LARGE];
    wk_tensor *counts = wk_zeros(device, WK_I32, WK_SHAPE(LARGE));
    wk_tensor *parts[] = {wk_narrow(counts, 0, 5, 3), wk_select(wk_reshape(counts, WK_SHAPE(2, -1)), 1, 0), counts};

    const wk_scope scope = begin_capture();
    wk_add_(counts, wk_integer(1));
    wk_graph *graph = end_capture(scope, NULL);

    for (int run = 0; run < 3 * RUNS; run++) {
        const int64_t count = wk_numel(parts[run / RUNS]);
        expect_ok(wk_graph_run_after_read(graph, parts[run / RUNS], values, (size_t)count * sizeof *values));
        assert_int_equal(values[0], run);
        assert_int_equal(values[count - 1], run);
    }

    expect_status(wk_graph_run_after_read(graph, parts[0], values, 8), WK_INVALID, "takes 12 bytes");
    expect_status(wk_graph_run_after_read(NULL, parts[0], values, 12), WK_INVALID, "graph");
    expect_status(wk_graph_run_after_read(graph, NULL, values, 12), WK_INVALID, "NULL");
    expect_status(wk_graph_run_after_read(graph, parts[0], NULL, 12), WK_INVALID, "NULL");

    expect_ok(wk_capture_begin(device));
    expect_status(wk_graph_run_after_read(graph, parts[0], values, 12), WK_INVALID, "during a capture");
    wk_graph_free(wk_capture_end());
    wk_graph_free(graph);
    EXPECT_VALUES(parts[0], WK_I32, WK_SHAPE(3), 3 * RUNS, 3 * RUNS, 3 * RUNS);
}

static void a_read_before_a_run_reports_an_earlier_index_error(void) {
    wk_tensor *table = wk_ones(device, WK_F32, WK_SHAPE(2, 1));
    const wk_scope scope = begin_capture();
    wk_add_(table, table);
    wk_graph *graph = end_capture(scope, NULL);

    float values[2];
    wk_status status = wk_check(wk_embedding(VECTOR(WK_I64, 77)->tensor, table));
    if (status == WK_OK) status = wk_graph_run_after_read(graph, table, values, sizeof values);
    expect_status(status, WK_INVALID, "77");
    expect_ok(wk_graph_run_after_read(graph, table, values, sizeof values));
    wk_graph_free(graph);
}

static void a_temporary_can_be_filled_piece_by_piece(void) {
    wk_tensor *x = VECTOR(WK_F32, 1, 2)->tensor;

    const wk_scope scope = begin_capture();
    wk_tensor *padded = wk_zeros(device, WK_F32, WK_SHAPE(5));
    wk_tensor *left = wk_narrow(padded, 0, 0, 2);
    wk_copy_(left, wk_add(left, x));
    wk_copy_(wk_narrow(padded, 0, 3, 2), wk_neg(wk_affine(x, 10, 0)));
    wk_tensor *y = wk_affine(padded, 2, 0);
    wk_graph *graph = end_capture(scope, y);

    for (int run = 0; run < RUNS; run++) {
        expect_ok(wk_graph_run(graph));
        EXPECT_VALUES(y, WK_F32, WK_SHAPE(5), 2, 4, 0, -20, -40);
    }
    wk_graph_free(graph);
}

// As in a backward pass, where the weights' gradients wait for the update while activations come and go.
static void small_lasting_temporaries_leave_large_buffers_free(void) {
    enum { PARTS = 100, LENGTH = 1 << 16 };
    wk_tensor *x = wk_full(device, WK_I32, WK_SHAPE(LENGTH), 3);
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    const wk_scope scope = begin_capture();
    wk_tensor *parts[PARTS];
    for (int i = 0; i < PARTS; i++) {
        wk_tensor *twice = wk_add(x, x);
        parts[i] = wk_clone(wk_select(wk_add(twice, x), 0, i));
    }
    wk_tensor *total = parts[0];
    for (int i = 1; i < PARTS; i++) total = wk_add(total, parts[i]);
    wk_graph *graph = end_capture(scope, total);
    assert_in_range(wk_device_memory(device, WK_MEMORY_USED) - before, 1, 8 * wk_dtype_bytes(WK_I32, LENGTH));

    expect_ok(wk_graph_run(graph));
    EXPECT_VALUES(total, WK_I32, WK_SHAPE(), 9 * PARTS);
    wk_graph_free(graph);
}

// The temporary is larger than either result, so no lending of whole buffers would do.
static void held_results_lie_where_a_temporary_did(void) {
    enum { LENGTH = 1 << 15, WHOLE = 3 * LENGTH, PART = 2 * LENGTH };
    const array *x = random_array(WK_I32, WK_SHAPE(WHOLE), PACKED);
    wk_tensor *part = wk_narrow(x->tensor, 0, 0, PART);
    wk_empty_cache(device);
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    const wk_scope scope = begin_capture();
    wk_tensor *last = wk_flip(wk_narrow(wk_flip(x->tensor, WK_SHAPE(0)), 0, 0, 2), WK_SHAPE(0));
    wk_tensor *held[] = {wk_retain(last), wk_retain(wk_flip(part, WK_SHAPE(0))), NULL};
    held[2] = wk_retain(wk_flip(held[1], WK_SHAPE(0)));
    wk_graph *graph = end_capture(scope, NULL);
    assert_in_range(wk_device_memory(device, WK_MEMORY_USED) - before, 1, 2 * wk_dtype_bytes(WK_I32, PART + 64));

    for (int run = 0; run < RUNS; run++) expect_ok(wk_graph_run(graph));
    wk_graph_free(graph);
    const wk_scope checks = wk_scope_begin();
    EXPECT_VALUES(held[0], WK_I32, WK_SHAPE(2), x->values[WHOLE - 2], x->values[WHOLE - 1]);
    EXPECT_VALUES(wk_select(held[1], 0, 0), WK_I32, WK_SHAPE(), x->values[PART - 1]);
    expect_values(held[2], WK_I32, WK_SHAPE(PART), x->values);
    wk_scope_end(checks);

    for (int i = 0; i < COUNT(held); i++) wk_release(held[i]);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);
}

// Random sums of earlier results, which therefore die in no particular order. The flips keep them from fusing.
static void temporaries_share_memory_without_harm(void) {
    enum { NODES = 300, LENGTH = 4096 };
    const array *nodes[NODES] = {random_array(WK_I32, WK_SHAPE(LENGTH), PACKED)};
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    const wk_scope scope = begin_capture();
    for (int i = 1; i < NODES; i++) {
        const array *other = nodes[i - 1 - random_below(i < 12 ? i : 12)];
        array *sum = reference_binary(WK_OP_ADD, nodes[i - 1], other);
        sum->tensor = wk_add(wk_flip(wk_flip(nodes[i - 1]->tensor, WK_SHAPE(0)), WK_SHAPE(0)), other->tensor);
        nodes[i] = sum;
    }
    wk_graph *graph = end_capture(scope, nodes[NODES - 1]->tensor);
    assert_int_equal(wk_graph_steps(graph), 3 * (NODES - 1));
    assert_in_range(wk_device_memory(device, WK_MEMORY_USED) - before, 1, 16 * wk_dtype_bytes(WK_I32, LENGTH));

    for (int run = 0; run < RUNS; run++) {
        // Other tensors come and go between the runs, and the graph must not be using their memory.
        wk_tensor *bystander = wk_full(device, WK_I32, WK_SHAPE(LENGTH), 9);
        expect_ok(wk_graph_run(graph));
        expect_array(nodes[NODES - 1]->tensor, nodes[NODES - 1]);
        EXPECT_VALUES(wk_select(bystander, 0, 0), WK_I32, WK_SHAPE(), 9);
        wk_empty_cache(device);
    }
    wk_graph_free(graph);
}

static void expect_same(wk_tensor *got, wk_tensor *eager) {
    const array *wanted = download(eager);
    if (wanted)
        expect_array(got, wanted);
    else
        fail_case("%s", wk_last_error());
}

// Attention over a growing cache, a product and top-k: the ops for which a back end may need scratch memory.
static void check_decoding(wk_dtype dtype, int64_t tokens) {
    enum { DIM = 64, CAPACITY = 1200, ENTRIES = 3000, STRIDE = 290 };
    begin_case("decoding");
    array *start = VECTOR(WK_I32, 0);
    array *length = VECTOR(WK_I64, 0);
    array *ids = upload(new_array(WK_I64, WK_SHAPE(1, 1, tokens)), PACKED);
    array *cache = random_array(dtype, WK_SHAPE(1, 1, CAPACITY, DIM), PACKED);
    const array *table = random_array(dtype, WK_SHAPE(ENTRIES, DIM), PACKED);
    const wk_attention_options *options =
        WK_OPTIONS(wk_attention_options, .causal = true, .key_lengths = length->tensor);

    assert_int_equal(wk_capture_begin(device), WK_OK);
    wk_tensor *x = wk_embedding(ids->tensor, table->tensor);
    wk_cache_write_(cache->tensor, x, start->tensor);
    wk_tensor *attended = wk_attention(x, cache->tensor, cache->tensor, options);
    wk_tensor *logits = wk_linear(attended, table->tensor, NULL);
    wk_tensor *best = wk_argmax(logits, -1, false);
    wk_tensor *top = wk_topk(logits, 50, -1, true).indices;
    wk_graph *graph = wk_capture_end();

    for (int run = 0; run < RUNS; run++) {
        begin_step("run %d", run);
        start->values[0] = run * STRIDE;
        length->values[0] = start->values[0] + (double)tokens;
        for (int64_t i = 0; i < tokens; i++) ids->values[i] = (double)random_below(ENTRIES);
        upload_again(start);
        upload_again(length);
        upload_again(ids);
        expect_ok(wk_graph_run(graph));

        const array *embedded = reference_embedding(ids, table);
        reference_cache_write(cache, embedded, start);
        expect_array(attended, reference_attention(embedded, cache, cache, length, options));

        // The rest is checked from the values that the graph gave for the step before.
        const array *hidden = download(attended);
        if (hidden) expect_array(logits, reference_linear(hidden, table, NULL));
        expect_same(best, wk_argmax(logits, -1, false));
        expect_same(top, wk_topk(logits, 50, -1, true).indices);
    }
    wk_graph_free(graph);
}

static void decoding_steps_replay_at_new_positions(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        check_decoding(dtype, 1);
        check_decoding(dtype, 20);
    }
}

static void an_empty_graph_runs(void) {
    const wk_scope scope = begin_capture();
    wk_tensor *y = wk_neg(wk_zeros(device, WK_F32, WK_SHAPE(0, 2)));
    wk_graph *graph = end_capture(scope, y);

    assert_int_equal(wk_graph_steps(graph), 0);
    for (int run = 0; run < RUNS; run++) expect_ok(wk_graph_run(graph));
    expect_array(y, new_array(WK_F32, WK_SHAPE(0, 2)));
    wk_graph_free(graph);
}

static void one_graph_feeds_another(void) {
    wk_tensor *x = VECTOR(WK_F32, 1)->tensor;
    wk_scope scope = begin_capture();
    wk_tensor *doubled = wk_affine(wk_neg(x), -2, 0);
    wk_graph *first = end_capture(scope, doubled);

    scope = begin_capture();
    wk_copy_(x, wk_affine(doubled, 1, 1));
    wk_graph *second = end_capture(scope, NULL);

    for (int run = 0; run < RUNS; run++) {
        expect_ok(wk_graph_run(first));
        expect_ok(wk_graph_run(second));
    }
    wk_graph_free(first);
    wk_graph_free(second);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(1), 31);
}

static void inputs_results_and_graph_are_freed_in_any_order(void) {
    static const char *const orders[] = {"xyg", "xgy", "yxg", "ygx", "gxy", "gyx"};
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    for (int i = 0; i < COUNT(orders); i++) {
        const wk_scope outer = wk_scope_begin();
        wk_tensor *x = wk_retain(VECTOR(WK_F32, 3)->tensor);
        const wk_scope scope = begin_capture();
        wk_tensor *y = wk_retain(wk_neg(wk_mul(x, x)));
        wk_graph *graph = end_capture(scope, NULL);
        wk_scope_end(outer);

        for (const char *next = orders[i]; *next; next++) {
            if (graph) expect_ok(wk_graph_run(graph));
            if (*next == 'y') EXPECT_VALUES(y, WK_F32, WK_SHAPE(1), -9);

            if (*next == 'g') {
                wk_graph_free(graph);
                graph = NULL;
            } else {
                wk_release(*next == 'x' ? x : y);
            }
        }
        assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);
    }
}

static void a_failed_op_fails_the_capture_with_the_first_cause(void) {
    wk_tensor *x = VECTOR(WK_F32, 1, 2)->tensor;
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    const wk_scope scope = begin_capture();
    wk_tensor *y = wk_neg(x);
    wk_copy_(x, y);
    wk_reshape(y, WK_SHAPE(3));
    wk_softmax(y, 5);
    wk_scope_keep(scope, y);
    assert_null(wk_capture_end());
    expect_status(wk_last_status(), WK_INVALID, "cannot reshape [2] to [3]");
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);

    float values[2] = {0};
    expect_status(wk_read(y, values, sizeof values), WK_INVALID, "capture that failed");
    expect_status(wk_write(y, values, sizeof values), WK_INVALID, "capture that failed");
    expect_error(wk_neg(y), WK_INVALID, "capture that failed");
    assert_null(wk_to_string(y));
    EXPECT_VALUES(wk_neg(x), WK_F32, WK_SHAPE(2), -1, -2);
}

static void a_graph_too_large_for_memory_is_an_error(void) {
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);

    const wk_scope scope = begin_capture();
    wk_exp(wk_expand(wk_zeros(device, WK_F32, WK_SHAPE()), WK_SHAPE(INT64_C(1) << 45)));
    wk_scope_end(scope);
    assert_null(wk_capture_end());
    expect_status(wk_last_status(), WK_NO_MEMORY, "out of memory");
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);
}

static void calls_at_the_wrong_time_are_refused(void) {
    assert_null(wk_capture_end());
    expect_status(wk_last_status(), WK_INVALID, "not capturing");
    expect_status(wk_capture_begin(NULL), WK_INVALID, "NULL");
    expect_status(wk_graph_run(NULL), WK_INVALID, "NULL");
    wk_graph_free(NULL);

    wk_tensor *x = VECTOR(WK_F32, 1)->tensor;
    wk_graph *graph = end_capture(begin_capture(), NULL);
    float value = 5;

    const wk_scope scope = begin_capture();
    expect_status(wk_capture_begin(device), WK_INVALID, "already capturing");
    expect_status(wk_graph_run(graph), WK_INVALID, "during a capture");
    expect_status(wk_read(x, &value, sizeof value), WK_INVALID, "during a capture");
    expect_status(wk_write(x, &value, sizeof value), WK_INVALID, "during a capture");
    assert_null(wk_to_string(x));
    wk_graph_free(end_capture(scope, NULL));

    wk_graph_free(graph);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(1), 1);
}

static void an_index_error_in_a_replay_is_reported_and_passes(void) {
    array *ids = VECTOR(WK_I64, 0);
    wk_tensor *table = array_of(WK_F32, WK_SHAPE(2, 1), (double[]){10, 20})->tensor;
    const wk_scope scope = begin_capture();
    wk_tensor *y = wk_neg(wk_embedding(ids->tensor, table));
    wk_graph *graph = end_capture(scope, y);

    for (int run = 0; run < 2 * RUNS; run++) {
        ids->values[0] = run % 2 ? 1 : 77;
        upload_again(ids);
        wk_status status = wk_graph_run(graph);
        if (status == WK_OK) status = wk_synchronize(device);

        if (run % 2)
            EXPECT_VALUES(y, WK_F32, WK_SHAPE(1, 1), -20);
        else
            expect_status(status, WK_INVALID, "77");
    }
    wk_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(replay_reads_new_inputs),
        TEST(ops_in_place_take_effect_at_each_run_and_not_before),
        TEST(a_read_before_a_run_sees_the_last_run_alone),
        TEST(a_read_before_a_run_reports_an_earlier_index_error),
        TEST(a_temporary_can_be_filled_piece_by_piece),
        TEST(small_lasting_temporaries_leave_large_buffers_free),
        TEST(held_results_lie_where_a_temporary_did),
        TEST(temporaries_share_memory_without_harm),
        TEST(decoding_steps_replay_at_new_positions),
        TEST(an_empty_graph_runs),
        TEST(one_graph_feeds_another),
        TEST(inputs_results_and_graph_are_freed_in_any_order),
        TEST(a_failed_op_fails_the_capture_with_the_first_cause),
        TEST(a_graph_too_large_for_memory_is_an_error),
        TEST(calls_at_the_wrong_time_are_refused),
        TEST(an_index_error_in_a_replay_is_reported_and_passes),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
