// The GPU layer and the CUDA driver, with the real NVRTC and a stand-in for the GPU: every kernel compiles, and memory,
// graphs and failures are handled. Values are checked by the op tests, on a real GPU.
//
// Usage: test_cuda_host ARCHITECTURE, such as 90.
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <wick/autograd.h>
#include <wick/functional.h>
#include <wick/graph.h>
#include <wick/interop.h>
#include <wick/ops.h>
#include <wick/trace.h>
#include <wick/views.h>

#include "core/op_table.h"
#include "gpu/fake_cuda.h"

enum { EXIT_SKIPPED = 77, SAMPLE = 6 };

static wk_device *gpu;
static wk_scope scope;

static int begin(void **state) {
    (void)state;
    scope = wk_scope_begin();
    return 0;
}

static int end(void **state) {
    (void)state;
    wk_scope_end(scope);
    return fake_cuda.context_depth != 0 || fake_cuda.live_graphs != 0;
}

static wk_tensor *halves(wk_shape shape) {
    return wk_empty(gpu, WK_BF16, shape);
}

static wk_tensor *indices(int64_t count) {
    return wk_empty(gpu, WK_I64, WK_SHAPE(count));
}

// The op that made `result` queued `count` kernels, counted since the last such check.
static void expect_launches(wk_tensor *result, int count) {
    if (wk_check(result) != WK_OK) fail_msg("%s", wk_last_error());
    assert_int_equal(fake_cuda.launches, count);
    fake_cuda.launches = 0;
}

#define ENTRY_POINT(id, name, dtypes, result, ...) wk_##name,

// The self-test's kernels, which include every op, go through NVRTC in the dialect check.
static void elementwise_kernels_compile(void **state) {
    (void)state;
    wk_tensor *(*const unary[])(wk_tensor *) = {WK_UNARY_OPS(ENTRY_POINT)};
    wk_tensor *(*const binary[])(wk_tensor *, wk_tensor *) = {WK_BINARY_OPS(ENTRY_POINT)};
    const char *seed = getenv("WICK_TEST_SEED");
    const size_t first = (size_t)(fake_cuda.architecture + (seed ? strtol(seed, NULL, 10) : 0)) % SAMPLE;
    wk_tensor *wide = wk_empty(gpu, WK_F64, WK_SHAPE(40));
    wk_tensor *whole = indices(40);
    for (size_t i = first; i < sizeof unary / sizeof *unary; i += SAMPLE)
        expect_launches(unary[i](unary[i] == wk_bitwise_not ? whole : wide), 1);
    for (size_t i = first; i < sizeof binary / sizeof *binary; i += SAMPLE) {
        const bool is_bitwise =
            binary[i] == wk_bitwise_and || binary[i] == wk_bitwise_or || binary[i] == wk_bitwise_xor;
        expect_launches(binary[i](is_bitwise ? whole : wide, wk_integer(7)), 1);
    }

    wk_tensor *x = halves(WK_SHAPE(24, 64));
    expect_launches(wk_add_(x, wk_number(0.5)), 1);
    expect_launches(wk_affine(wk_transpose(x, 0, 1), 2, 1), 1);
    expect_launches(wk_contiguous(wk_transpose(x, 0, 1)), 1);
    expect_launches(wk_copy_(wk_select(x, 1, 0), wk_number(1)), 1);
    expect_launches(wk_where(wk_gt(x, wk_select(x, 0, 1)), x, wk_number(0)), 2);
    for (wk_dtype dtype = WK_BOOL + first % 2; dtype < WK_F64; dtype += 2)
        expect_launches(wk_cast(wk_empty(gpu, dtype, WK_SHAPE(40)), dtype + 1), 1);
    expect_launches(wk_cast(wide, WK_BOOL), 1);
}

// The second of each dtype differs only in its sizes and its numbers.
static void a_chain_is_one_kernel_for_any_sizes_and_numbers(void **state) {
    (void)state;
    for (wk_dtype dtype = WK_F16; dtype <= WK_F64; dtype++) {
        for (int64_t turn = 1; turn <= 2; turn++) {
            wk_tensor *x = wk_empty(gpu, dtype, WK_SHAPE(3 * turn, 64 * turn));
            assert_int_equal(wk_capture_begin(gpu), WK_OK);
            const wk_scope inner = wk_scope_begin();
            wk_tensor *sum = wk_add(wk_mul(x, wk_select(x, 0, 0)), wk_integer(turn));
            wk_tensor *mixed = wk_sub(wk_neg(wk_square(sum)), wk_tanh(wk_mul(x, wk_number(0.1 * (double)turn))));
            wk_tensor *y = wk_scope_keep(inner, wk_where(wk_cast(sum, WK_BOOL), mixed, wk_cast(sum, WK_I16)));
            wk_graph *graph = wk_capture_end();

            const int modules = fake_cuda.modules;
            assert_int_equal(wk_graph_run(graph), WK_OK);
            wk_graph_free(graph);
            expect_launches(y, 1);
            assert_int_equal(fake_cuda.modules - modules, turn == 1);
        }
    }
}

static void a_small_matrix_takes_one_launch_either_way(void **state) {
    (void)state;
    for (wk_dtype dtype = WK_BF16; dtype <= WK_F32; dtype++) {
        wk_tensor *x = wk_empty(gpu, dtype, WK_SHAPE(1024, 1024));
        for (int turn = 0; turn < 2; turn++, x = wk_transpose(x, 0, 1)) {
            expect_launches(wk_argmin(x, -1, false), 1);
            expect_launches(wk_softmax(x, -1), 1);
        }
    }
}

static void row_kernels_compile(void **state) {
    (void)state;
    wk_tensor *x = halves(WK_SHAPE(2, 128256));
    wk_tensor *row = wk_select(x, 0, 0);
    expect_launches(wk_embedding(indices(3), x), 1);
    expect_launches(wk_softmax(x, -1), 2);
    expect_launches(wk_rms_norm(x, row, 1e-5), 2);
    expect_launches(wk_layer_norm(x, row, row, 1e-5), 2);
    expect_launches(wk_argmax(x, -1, false), 2);
    expect_launches(wk_topk(x, 50, -1, true).values, 2);
    expect_launches(wk_topk(x, 3000, -1, true).values, 3);
}

// The emulated matrix unit takes NVRTC seconds for each large kernel.
static void skip_if_emulated(void) {
    const char *portable = getenv("WICK_CUDA_PORTABLE");
    if (!portable || strcmp(portable, "1") != 0) return;

    print_message("skipped: the dialect check compiles these kernels\n");
    skip();
}

static void attention_kernels_compile(void **state) {
    (void)state;
    skip_if_emulated();
    wk_tensor *cache = halves(WK_SHAPE(1, 8, 4096, 128));
    wk_tensor *step = halves(WK_SHAPE(1, 8, 1, 128));
    wk_tensor *angles = wk_empty(gpu, WK_F32, WK_SHAPE(64));
    expect_launches(wk_rope(step, angles, angles, WK_ROPE_ADJACENT), 1);
    expect_launches(wk_cache_write_(cache, step, indices(1)), 1);
    expect_launches(wk_attention(halves(WK_SHAPE(1, 32, 1, 128)), cache, cache, NULL), 2);
    expect_launches(wk_attention(halves(WK_SHAPE(1, 32, 2048, 128)), cache, cache, NULL), 1);

    wk_tensor *mask = wk_empty(gpu, WK_BOOL, WK_SHAPE(4096));
    expect_launches(
        wk_attention(halves(WK_SHAPE(1, 8, 20, 128)), cache, cache, WK_OPTIONS(wk_attention_options, .mask = mask)), 2);

    wk_tensor *widest = wk_empty(gpu, WK_F16, WK_SHAPE(1, 1, 70, 512));
    wk_tensor *unsplit = wk_narrow(widest, 2, 0, 64);
    expect_launches(wk_attention(widest, unsplit, unsplit, NULL), 1);
    wk_tensor *odd = wk_empty(gpu, WK_F32, WK_SHAPE(1, 1, 40, 37));
    expect_launches(wk_attention(odd, odd, odd, NULL), 1);
}

static void attention_in_warpgroups_compiles(void **state) {
    (void)state;
    skip_if_emulated();

    wk_tensor *x = halves(WK_SHAPE(1, 1, 70, 32));
    wk_tensor *table = halves(WK_SHAPE(1, 139, 32));
    expect_launches(
        wk_attention(x, x, x, WK_OPTIONS(wk_attention_options, .relative_keys = table, .relative_queries = table)), 1);

    wk_tensor *q = wk_requires_grad_(wk_detach(x), true);
    wk_tensor *unsplit = wk_narrow(x, 2, 0, 64);
    wk_tensor *y = wk_attention(q, unsplit, unsplit, NULL);
    expect_launches(y, 1);
    wk_gradients(y, &q, 1, WK_OPTIONS(wk_backward_options, .gradient = x), &y);
    expect_launches(y, 2);

    // The heads share a block, and the keys are split.
    wk_tensor *cache = halves(WK_SHAPE(1, 1, 4096, 32));
    wk_tensor *mask = wk_empty(gpu, WK_BOOL, WK_SHAPE(4096));
    expect_launches(
        wk_attention(halves(WK_SHAPE(1, 4, 20, 32)), cache, cache, WK_OPTIONS(wk_attention_options, .mask = mask)), 2);
}

static void gradient_and_quantized_kernels_compile(void **state) {
    (void)state;
    skip_if_emulated();
    for (wk_dtype dtype = WK_BF16; dtype <= WK_F32; dtype++) {
        wk_tensor *x = wk_empty(gpu, dtype, WK_SHAPE(1, 1, 9, 32));
        wk_tensor *q = wk_requires_grad_(wk_detach(x), true);
        wk_tensor *y = wk_attention(q, x, x, NULL);
        expect_launches(y, 1);
        wk_gradients(y, &q, 1, WK_OPTIONS(wk_backward_options, .gradient = x), &y);
        expect_launches(y, 2);
    }
    expect_launches(wk_linear(halves(WK_SHAPE(4, 256)), wk_empty(gpu, WK_Q4_K, WK_SHAPE(40, 256)), NULL), 1);
}

static void linear_attention_kernels_compile(void **state) {
    (void)state;
    skip_if_emulated();
    wk_linear_attention_options options = {.size = sizeof options, .causal = true};
    wk_tensor *prompt = halves(WK_SHAPE(1, 2, 4096, 64));
    expect_launches(wk_linear_attention(prompt, prompt, prompt, &options), 3);
    wk_tensor *widest = wk_empty(gpu, WK_F32, WK_SHAPE(1, 1, 40, 512));
    expect_launches(wk_linear_attention(widest, widest, widest, &options), 1);

    wk_tensor *step = halves(WK_SHAPE(1, 2, 1, 64));
    options.state = wk_empty(gpu, WK_F32, WK_SHAPE(1, 2, 65, 64));
    expect_launches(wk_linear_attention(step, step, step, &options), 1);
}

static wk_tensor *feed_forward(wk_tensor *x, wk_tensor *gain, wk_tensor *weight) {
    const wk_scope inner = wk_scope_begin();
    wk_tensor *normed = wk_rms_norm(x, gain, 1e-5);
    wk_tensor *hidden = wk_swiglu(wk_linear(normed, weight, NULL), wk_linear(normed, weight, gain));
    return wk_scope_keep(inner, wk_argmax(wk_add(x, wk_linear(hidden, weight, NULL)), -1, false));
}

static void a_graph_is_fused_and_replayed(void **state) {
    (void)state;
    wk_tensor *x = halves(WK_SHAPE(1, 512));
    wk_tensor *gain = halves(WK_SHAPE(512));
    wk_tensor *weight = halves(WK_SHAPE(512, 512));
    assert_int_equal(wk_capture_begin(gpu), WK_OK);
    wk_tensor *best = feed_forward(x, gain, weight);
    wk_graph *graph = wk_capture_end();
    expect_launches(best, 0);

    for (int run = 0; run < 5; run++)
        if (wk_graph_run(graph) != WK_OK) fail_msg("%s", wk_last_error());
    expect_launches(best, 3);
    assert_int_equal(fake_cuda.recorded_launches, 3);
    assert_int_equal(fake_cuda.graph_launches, 4);
    wk_graph_free(graph);
}

static bool has_own_products(void) {
    if (fake_cuda.architecture == 90 && !getenv("WICK_CUDA_PORTABLE")) return true;

    print_message("skipped: only Hopper has all of CUDA's own products\n");
    return false;
}

static void small_batch_kernels_compile(void **state) {
    (void)state;
    if (!has_own_products()) skip();

    wk_tensor *x = halves(WK_SHAPE(7, 256));
    expect_launches(wk_linear(x, halves(WK_SHAPE(40, 256)), NULL), 1);
    expect_launches(wk_linear(x, wk_empty(gpu, WK_Q6_K, WK_SHAPE(40, 256)), NULL), 1);
    expect_launches(wk_linear(halves(WK_SHAPE(9, 256)), wk_empty(gpu, WK_Q4_K, WK_SHAPE(40, 256)), NULL), 2);
}

// One launch copies the operands and one multiplies. The weight's gradient is in parts, which a third joins.
static void convolution_kernels_compile(void **state) {
    (void)state;
    if (!has_own_products()) skip();

    for (wk_dtype dtype = WK_BF16; dtype <= WK_F32; dtype++) {
        wk_tensor *weight = wk_requires_grad_(wk_empty(gpu, dtype, WK_SHAPE(8, 3, 2, 2)), true);
        wk_tensor *y = wk_conv2d(wk_empty(gpu, dtype, WK_SHAPE(2, 3, 9, 9)), weight, NULL, NULL);
        expect_launches(y, 2);
        if (dtype == WK_F32) continue;

        wk_gradients(y, &weight, 1, WK_OPTIONS(wk_backward_options, .gradient = wk_detach(y)), &y);
        expect_launches(y, 3);
    }
}

// A product that fills the GPU, then its GELU. `copied` has a bit for each operand that one more step makes.
static wk_graph *activated_product(unsigned copied, bool holds_product) {
    enum { SIDE = 2048 };
    wk_tensor *operands[] = {halves(WK_SHAPE(SIDE, SIDE)), halves(WK_SHAPE(SIDE, SIDE))};
    assert_int_equal(wk_capture_begin(gpu), WK_OK);
    const wk_scope inner = wk_scope_begin();
    for (int i = 0; i < 2; i++)
        if (copied >> i & 1) operands[i] = wk_neg_(wk_clone(operands[i]));

    wk_tensor *product = wk_linear(operands[0], operands[1], NULL);
    wk_tensor *held[] = {wk_retain(wk_gelu(product)), holds_product ? wk_retain(product) : NULL};
    wk_scope_end(inner);
    wk_graph *graph = wk_capture_end();
    for (int i = 0; i < 2; i++) wk_release(held[i]);
    return graph;
}

// One step would need an operand, the product and the activation at once, and two steps never do.
static void an_op_joins_a_product_unless_that_takes_more_memory(void **state) {
    (void)state;
    if (!has_own_products()) skip();

    for (unsigned copied = 0; copied < 3; copied++) {
        for (int holds = 0; holds < 2; holds++) {
            wk_graph *graph = activated_product(copied, holds);
            const size_t steps = wk_graph_steps(graph);
            const wk_status status = copied ? WK_OK : wk_graph_run(graph);
            wk_graph_free(graph);
            assert_int_equal(status, WK_OK);
            assert_int_equal(steps, !copied ? 1 : 2 + holds);
        }
    }
    assert_int_equal(fake_cuda.launches, 2);
    fake_cuda.launches = 0;
}

static void the_tiled_product_compiles(void **state) {
    (void)state;
    if (!getenv("WICK_CUDA_PORTABLE")) {
        print_message("cuBLASLt needs a real GPU; the run with WICK_CUDA_PORTABLE covers this\n");
        skip();
    }
    wk_tensor *x = halves(WK_SHAPE(3, 70, 33));
    expect_launches(wk_matmul(x, wk_transpose(x, 1, 2)), 1);
}

static void steady_work_allocates_and_loads_nothing(void **state) {
    (void)state;
    wk_tensor *x = halves(WK_SHAPE(2, 128256));
    fake_cuda_state warm = fake_cuda;
    for (int step = 0; step < 50; step++) {
        if (step == 1) warm = fake_cuda;
        const wk_scope inner = wk_scope_begin();
        expect_launches(wk_argmax(wk_softmax(x, -1), -1, false), 4);
        wk_scope_end(inner);
    }
    assert_int_equal(fake_cuda.allocations, warm.allocations);
    assert_int_equal(fake_cuda.modules, warm.modules);
}

static void the_cache_is_emptied_before_memory_runs_out(void **state) {
    (void)state;
    wk_empty_cache(gpu);
    const int64_t eighth = (int64_t)fake_cuda.capacity / 8;
    const wk_scope inner = wk_scope_begin();
    assert_int_equal(wk_check(wk_empty(gpu, WK_U8, WK_SHAPE(3 * eighth))), WK_OK);
    wk_scope_end(inner);
    assert_true(wk_device_memory(gpu, WK_MEMORY_CACHED) >= (size_t)(3 * eighth));

    assert_int_equal(wk_check(wk_empty(gpu, WK_U8, WK_SHAPE(6 * eighth))), WK_OK);
    assert_int_equal(wk_check(wk_empty(gpu, WK_U8, WK_SHAPE(3 * eighth))), WK_NO_MEMORY);
    assert_string_equal(wk_last_error(),
                        "out of memory on cuda:0: 384.0 MiB more is needed, with 768.0 MiB in use and 256.0 MiB free");
}

static void the_cache_gives_way_to_a_new_kernel(void **state) {
    (void)state;
    wk_empty_cache(gpu);
    wk_tensor *x = wk_empty(gpu, WK_I16, WK_SHAPE(3));
    const wk_scope inner = wk_scope_begin();
    assert_int_equal(wk_check(wk_empty(gpu, WK_U8, WK_SHAPE(1 << 20))), WK_OK);
    assert_int_equal(wk_check(wk_empty(gpu, WK_I16, WK_SHAPE(3))), WK_OK);
    wk_scope_end(inner);

    const size_t capacity = fake_cuda.capacity;
    fake_cuda.capacity = fake_cuda.allocated;
    wk_tensor *negated = wk_neg(x);
    fake_cuda.capacity = capacity;
    expect_launches(negated, 1);
}

static void a_failure_of_queued_work_reaches_the_read(void **state) {
    (void)state;
    const float values[] = {1, 2, 3};
    float back[3];
    wk_tensor *x = wk_from_data(gpu, WK_F32, WK_SHAPE(3), values);
    assert_int_equal(wk_read(x, back, sizeof back), WK_OK);
    assert_memory_equal(back, values, sizeof values);

    fake_cuda.fail_next_wait = true;
    assert_int_equal(wk_read(x, back, sizeof back), WK_DEVICE);
    assert_string_equal(wk_last_error(), "cuda:0 failed while running queued work: unspecified launch failure");
}

static void note_waits(void *waits) {
    *(int *)waits = fake_cuda.stream_waits;
}

static void borrowed_memory_is_returned_after_queued_work(void **state) {
    (void)state;
    wk_tensor *owner = wk_from_data(gpu, WK_F32, WK_SHAPE(4), (float[]){1, 2, 3, 4});
    void *address = NULL;
    assert_int_equal(wk_address_of(wk_narrow(owner, 0, 1, 2), &address), WK_OK);

    int waits_at_release = -1;
    const wk_scope inner = wk_scope_begin();
    wk_tensor *borrowed = wk_borrow(gpu, WK_F32, WK_SHAPE(2), address,
                                    WK_OPTIONS(wk_borrow_options, .release = note_waits, .context = &waits_at_release));
    float values[2];
    assert_int_equal(wk_read(borrowed, values, sizeof values), WK_OK);
    assert_true(values[0] == 2 && values[1] == 3);

    // It overlaps the memory that it came from, so it is set aside before that is written.
    fake_cuda.launches = 0;
    expect_launches(wk_copy_(wk_narrow(owner, 0, 0, 2), borrowed), 2);
    expect_launches(wk_copy_(wk_empty(gpu, WK_F32, WK_SHAPE(2)), borrowed), 1);

    const int waits = fake_cuda.stream_waits;
    assert_int_equal(waits_at_release, -1);
    wk_scope_end(inner);
    assert_int_equal(waits_at_release, waits + 1);
}

static void other_streams_are_ordered(void **state) {
    (void)state;
    char foreign;
    void *own = NULL;
    void *context = NULL;
    const int waits = fake_cuda.stream_waits;
    assert_int_equal(wk_device_handle(gpu, &context), WK_OK);
    assert_non_null(context);
    assert_int_equal(wk_device_stream(gpu, &own), WK_OK);
    assert_int_equal(wk_stream_follow(gpu, &foreign), WK_OK);
    assert_int_equal(wk_stream_follow(gpu, own), WK_OK);
    assert_ptr_equal(fake_cuda.follower, &foreign);
    assert_ptr_equal(fake_cuda.leader, own);
    assert_int_equal(fake_cuda.live_events, 0);
    assert_int_equal(fake_cuda.stream_waits + fake_cuda.context_waits, waits);

    assert_int_equal(wk_wait_for_all_streams(gpu), WK_OK);
    assert_int_equal(fake_cuda.context_waits, 1);
}

// A recorded graph runs call by call in a trace, and as one launch again after it.
static void a_trace_times_each_launch(void **state) {
    (void)state;
    enum { RUNS = 1500 };
    wk_tensor *x = halves(WK_SHAPE(64));
    assert_int_equal(wk_capture_begin(gpu), WK_OK);
    wk_add(x, x);
    wk_graph *graph = wk_capture_end();
    for (int i = 0; i < 2; i++) wk_graph_run(graph);

    const int graph_launches = fake_cuda.graph_launches;
    wk_trace *trace = wk_trace_begin(NULL);
    for (int i = 0; i < RUNS; i++) assert_int_equal(wk_graph_run(graph), WK_OK);
    assert_int_equal(wk_trace_end(trace), WK_OK);
    wk_graph_run(graph);
    wk_graph_free(graph);
    assert_int_equal(fake_cuda.graph_launches, graph_launches + 1);

    const wk_trace_row *row = wk_trace_row_at(trace, 0);
    assert_int_equal(row->count, RUNS);
    assert_int_equal((int)(row->seconds * 1e6 + 0.5), RUNS * FAKE_CUDA_LAUNCH_MICROSECONDS);
    assert_true(fake_cuda.live_events < 2 * RUNS);
    wk_trace_free(trace);
    assert_int_equal(wk_metal_capture_begin(gpu, "a.gputrace"), WK_UNSUPPORTED);
}

static void devices_are_found_by_name(void **state) {
    (void)state;
    assert_ptr_equal(wk_device_open("auto"), gpu);
    assert_ptr_equal(wk_device_at(1), gpu);
    assert_null(wk_device_open("cuda:1"));
    assert_int_equal(wk_last_status(), WK_DEVICE);
}

#define TEST(body) cmocka_unit_test_setup_teardown(body, begin, end)

int main(int count, char **arguments) {
    if (count > 1) fake_cuda.architecture = (int)strtol(arguments[1], NULL, 10);
    gpu = wk_device_open("cuda");
    if (!gpu) {
        printf("%s\n", wk_last_error());
        return strstr(wk_last_error(), "NVRTC") ? EXIT_SKIPPED : EXIT_FAILURE;
    }

    const struct CMUnitTest tests[] = {
        TEST(elementwise_kernels_compile),
        TEST(row_kernels_compile),
        TEST(a_chain_is_one_kernel_for_any_sizes_and_numbers),
        TEST(a_small_matrix_takes_one_launch_either_way),
        TEST(attention_kernels_compile),
        TEST(attention_in_warpgroups_compiles),
        TEST(gradient_and_quantized_kernels_compile),
        TEST(linear_attention_kernels_compile),
        TEST(a_graph_is_fused_and_replayed),
        TEST(small_batch_kernels_compile),
        TEST(convolution_kernels_compile),
        TEST(an_op_joins_a_product_unless_that_takes_more_memory),
        TEST(the_tiled_product_compiles),
        TEST(steady_work_allocates_and_loads_nothing),
        TEST(the_cache_is_emptied_before_memory_runs_out),
        TEST(the_cache_gives_way_to_a_new_kernel),
        TEST(a_failure_of_queued_work_reaches_the_read),
        TEST(borrowed_memory_is_returned_after_queued_work),
        TEST(other_streams_are_ordered),
        TEST(a_trace_times_each_launch),
        TEST(devices_are_found_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
