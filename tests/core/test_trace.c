// Traces on any device: their life, spans, graphs, threads and files. tests/python/test_tracing.py checks the costs.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include <wick/trace.h>

#include "core/trace_events.h"
#include "support/harness.h"

static wk_tensor *sixteen(void) {
    static const float values[16] = {1, 2, 3};
    return wk_from_data(device, WK_F32, WK_SHAPE(16), values);
}

static wk_trace *begin_file(void) {
    wk_trace *trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = trace_path()));
    if (!trace) fail_msg("%s", wk_last_error());
    return trace;
}

static void end_file(wk_trace *trace) {
    assert_int_equal(wk_trace_end(trace), WK_OK);
    wk_trace_free(trace);
    read_events();
}

static void expect_error(const char *words) {
    if (!strstr(wk_last_error(), words)) fail_msg("'%s' lacks '%s'", wk_last_error(), words);
}

static void rows_count_and_cost_each_op(void) {
    wk_tensor *x = sixteen();
    wk_tensor *y = sixteen();
    wk_trace *trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .by_shape = true));
    for (int i = 0; i < 3; i++) wk_add(x, y);
    assert_null(wk_trace_row_at(trace, 0));
    assert_null(wk_trace_table(trace));
    expect_error("still running");
    assert_null(wk_trace_begin(NULL));
    expect_error("already running");
    assert_int_equal(wk_trace_end(trace), WK_OK);
    wk_add(x, y);

    const wk_trace_row *row = wk_trace_row_at(trace, 0);
    assert_ptr_equal(row->device, device);
    assert_string_equal(row->op, "add");
    assert_string_equal(row->operands, "f32[16], f32[16] -> f32[16]");
    assert_true(row->count == 3 && row->bytes == 3 * 3 * 64 && row->flops == 0 && row->seconds > 0);
    assert_null(wk_trace_row_at(trace, 1));

    char *table = wk_trace_table(trace);
    assert_non_null(strstr(table, "100.0%"));
    assert_non_null(strstr(table, row->operands));
    wk_free(table);
    assert_int_equal(wk_trace_end(trace), WK_INVALID);
    assert_int_equal(wk_trace_end(NULL), WK_INVALID);
    wk_trace_free(trace);
}

static void spans_enclose_their_ops(void) {
    wk_tensor *x = sixteen();
    wk_add(x, x);
    assert_false(wk_spans_are_seen());
    const wk_span_id unseen = wk_span_begin("unseen");

    wk_trace *trace = begin_file();
    const wk_span_id outer = wk_span_begin("layer %d", 7);
    wk_add(x, x);
    const wk_span_id inner = wk_span_begin("inner");
    wk_span_end(unseen);
    wk_add(x, x);
    wk_span_end(outer);
    const wk_span_id left_open = wk_span_begin("left open");
    wk_span_end(inner);
    wk_add(x, x);
    end_file(trace);
    wk_span_end(left_open);

    const event *adds[3];
    for (int i = 0; i < 3; i++) adds[i] = find_event("op", "add", NULL, i);
    const event *layer = find_event("span", "layer 7", adds[0], 0);
    const event *within = find_event("span", "inner", adds[0], 0);
    assert_true(encloses(layer, adds[0]) && encloses(layer, within) && !encloses(layer, adds[2]));
    assert_true(encloses(within, adds[1]) && !encloses(within, adds[0]));
    assert_true(encloses(find_event("span", "left open", adds[0], 0), adds[2]));
    assert_int_equal(count_events("span", "unseen"), 0);
    assert_int_equal(count_events("launch", "add"), device == cpu ? 0 : 3);
}

// The graph is captured and recorded before the trace, and inside a span that is not its own.
static void a_graph_replays_its_spans(void) {
    wk_tensor *x = sixteen();
    wk_trace *earlier = wk_trace_begin(NULL);
    const wk_span_id around = wk_span_begin("around");
    wk_trace_free(earlier);

    assert_int_equal(wk_capture_begin(device), WK_OK);
    wk_tensor *sum = x;
    for (int layer = 0; layer < 2; layer++) {
        const wk_span_id span = wk_span_begin("layer");
        sum = wk_add(sum, x);
        wk_span_begin("rest");
        sum = wk_cumsum(sum, 0);
        wk_span_end(span);
    }
    wk_graph *graph = wk_capture_end();
    wk_span_end(around);
    for (int run = 0; run < 2; run++) assert_int_equal(wk_graph_run(graph), WK_OK);

    wk_trace *trace = begin_file();
    assert_int_equal(wk_write(x, (float[16]){5}, 64), WK_OK);
    for (int run = 0; run < 2; run++) assert_int_equal(wk_graph_run(graph), WK_OK);
    wk_graph_free(graph);
    end_file(trace);

    float values[16];
    assert_int_equal(wk_read(sum, values, sizeof values), WK_OK);
    assert_true(values[0] == 15 && values[15] == 165);
    assert_int_equal(count_events("span", "around"), 0);
    for (int i = 0; i < 4; i++) {
        const event *add = find_event("op", "add", NULL, i);
        const event *layer = find_event("span", "layer", add, i);
        const event *rest = find_event("span", "rest", add, i);
        assert_true(encloses(find_event("graph", "graph", add, i / 2), layer));
        assert_true(encloses(layer, add) && encloses(layer, rest) && !encloses(rest, add));
        assert_true(encloses(rest, find_event("op", "cumsum", NULL, i)));
    }
}

static void compiling_is_not_the_devices_time(void) {
    wk_tensor *x = sixteen();
    wk_trace *trace = begin_file();
    for (int i = 0; i < 2; i++) wk_sin(x);
    end_file(trace);

    assert_int_equal(count_events("op", "sin"), 2);
    assert_int_equal(count_events("compile", NULL), device != cpu);
    if (device == cpu) return;

    // The device's clock is matched to the host's only roughly, so the op must start in the second half at least.
    const event *compiling = find_event("compile", NULL, NULL, 0);
    assert_true(encloses(find_event("launch", "sin", NULL, 0), compiling));
    assert_true(find_event("op", "sin", NULL, 0)->start > (compiling->start + compiling->end) / 2);
}

enum { THREADS = 3, ADDS = 400 };

static void *add_in_spans(void *x) {
    wk_span_begin("ended by the thread's exit");
    for (int i = 0; i < ADDS; i++) {
        const wk_span_id span = wk_span_begin("step");
        wk_release(wk_add(x, x));
        wk_span_end(span);
    }
    return NULL;
}

// Together they queue more ops than a GPU has marks.
static void threads_have_tracks_of_their_own(void) {
    wk_tensor *x = sixteen();
    wk_trace *trace = begin_file();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, add_in_spans, x), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    end_file(trace);

    assert_int_equal(count_events("op", "add"), THREADS * ADDS);
    assert_int_equal(count_events("span", "step"), THREADS * ADDS * (device == cpu ? 1 : 2));
    for (int i = 1; i <= THREADS; i++) {
        const event *whole = find_event("span", "ended by the thread's exit", &(event){.track = 1000 + 1 + i}, 0);
        assert_true(encloses(whole, find_event("span", "step", whole, ADDS - 1)));
    }
}

static void traces_come_and_go_under_working_threads(void) {
    wk_tensor *x = sixteen();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, add_in_spans, x), 0);
    for (int i = 0; i < 20; i++) end_file(begin_file());
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    wk_trace *trace = begin_file();
    wk_add(x, x);
    end_file(trace);
    assert_int_equal(count_events("op", NULL), 1);
}

static void depth_and_rows_are_bounded(void) {
    wk_tensor *x = wk_zeros(cpu, WK_F32, WK_SHAPE(1100));
    wk_trace *trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = trace_path(), .by_shape = true));
    const wk_span_id first = wk_span_begin("deep");
    for (int i = 0; i < 200; i++) wk_span_begin("deep");
    for (int size = 1; size <= 1100; size++) wk_neg_(wk_narrow(x, 0, 0, size));
    wk_span_end(first);
    assert_int_equal(wk_trace_end(trace), WK_OK);

    size_t rows = 0;
    for (const wk_trace_row *row; (row = wk_trace_row_at(trace, rows)); rows++)
        assert_int_equal(row->count, strcmp(row->operands, "other shapes") == 0 ? 1100 - 1024 : 1);
    assert_int_equal(rows, 1025);
    wk_trace_free(trace);
    read_events();
    assert_int_equal(count_events("span", "deep"), 128);
}

static void a_full_disk_leaves_a_valid_file_and_the_whole_table(void) {
    wk_tensor *x = wk_zeros(cpu, WK_F32, WK_SHAPE(4));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);

    wk_trace *trace = begin_file();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, before.rlim_max});
    for (int i = 0; i < 2000; i++) wk_neg_(x);
    const wk_status status = wk_trace_end(trace);
    setrlimit(RLIMIT_FSIZE, &before);

    assert_int_equal(status, WK_IO);
    expect_error("File too large; it holds only the events before that");
    assert_int_equal(wk_trace_row_at(trace, 0)->count, 2000);
    wk_trace_free(trace);
    read_events();
    assert_in_range(count_events("op", "neg"), 100, 1000);

    assert_null(wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = "/no/such/folder/trace.json")));
    expect_error("cannot write the trace /no/such/folder/trace.json: No such file or directory");
    assert_false(wk_spans_are_seen());
}

static void peaks_can_be_reset(void) {
    enum { BYTES = 1 << 20 };
    wk_empty_cache(device);
    wk_reset_peak_memory(device);
    const size_t used = wk_device_memory(device, WK_MEMORY_USED);
    const size_t allocations = wk_device_memory(device, WK_MEMORY_ALLOCATIONS);
    const int64_t sizes[] = {2 * (int64_t)BYTES, BYTES, BYTES};
    for (int i = 0; i < COUNT(sizes); i++) {
        const wk_scope scope = wk_scope_begin();
        wk_empty(device, WK_U8, WK_SHAPE(sizes[i]));
        wk_scope_end(scope);
    }
    assert_int_equal(wk_device_memory(device, WK_MEMORY_PEAK) - used, 2 * BYTES);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_PEAK_HELD) - used, 3 * BYTES);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_ALLOCATIONS) - allocations, 2);

    wk_reset_peak_memory(device);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_PEAK), used);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_PEAK_HELD) - used, 3 * BYTES);
}

int main(void) {
    const int failure = open_devices();
    if (failure) return failure;

    const struct CMUnitTest tests[] = {
        TEST(rows_count_and_cost_each_op),
        TEST(spans_enclose_their_ops),
        TEST(a_graph_replays_its_spans),
        TEST(compiling_is_not_the_devices_time),
        TEST(threads_have_tracks_of_their_own),
        TEST(traces_come_and_go_under_working_threads),
        TEST(depth_and_rows_are_bounded),
        TEST(a_full_disk_leaves_a_valid_file_and_the_whole_table),
        TEST(peaks_can_be_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
