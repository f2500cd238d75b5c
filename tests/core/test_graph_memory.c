// A graph, with its results, takes no more memory than its ops do at their peak when they run eagerly.
#include <string.h>

#include <wick/autograd.h>

#include "program.h"
#include "support/expect.h"

// A result of up to 1 KiB has memory of its own, and any result starts at a multiple of 256 bytes. Metal may
// take a little more, to compile fewer kernels.
enum { TINY_BYTES = 1024, ALIGNMENT = 256, LAYERS = 6 };

typedef int work(const void *context, wk_tensor **results);

static void release_all(int count, wk_tensor *const *results) {
    for (int i = 0; i < count; i++) wk_release(results[i]);
}

static void check_memory(work *run, const void *context) {
    wk_tensor *results[MOST_NODES];
    wk_empty_cache(device);
    wk_reset_peak_memory(device);
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);
    const int count = run(context, results);
    const size_t eager = wk_device_memory(device, WK_MEMORY_PEAK) - before;
    release_all(count, results);

    wk_empty_cache(device);
    expect_ok(wk_capture_begin(device));
    run(context, results);
    wk_graph *graph = wk_capture_end();
    assert_non_null(graph);

    size_t allowance = on_metal() ? eager / 16 + (64 << 10) : ALIGNMENT;
    for (int i = 0; i < count; i++)
        if (wk_dtype_bytes(wk_dtype_of(results[i]), wk_numel(results[i])) <= TINY_BYTES) allowance += TINY_BYTES;
    const size_t planned = wk_device_memory(device, WK_MEMORY_USED) - before;
    if (planned > eager + allowance) fail_case("the graph takes %zu bytes, and the eager run %zu", planned, eager);

    wk_graph_free(graph);
    release_all(count, results);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);
}

static int run_random(const void *context, wk_tensor **results) {
    return run_program(context, results);
}

static void random_graphs_keep_to_the_eager_peak(void) {
    // A GPU must compile each program's kernels.
    const int programs = strncmp(wk_device_name(device), "cpu", 3) == 0 ? 200 : 12;
    for (int i = 0; i < programs; i++) {
        begin_case("program %d", i);
        const unsigned features = WITH_VIEWS | WITH_OTHER_OPS | (i % 2 ? WITH_GRADIENTS : WITH_WRITES | WITH_RESULTS);
        check_memory(run_random, random_program(i % 3 ? WK_F32 : WK_BF16, WK_SHAPE(4, 16, 64), 10 + i % 40, features));
    }
}

typedef struct network {
    wk_tensor *x;
    wk_tensor *weights[2 * LAYERS];
    bool keeps_gradients;
} network;

static wk_tensor *block(wk_tensor *x, wk_tensor *const *weights) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *hidden = wk_gelu(wk_linear(wk_layer_norm(x, NULL, NULL, 1e-5), weights[0], NULL));
    return wk_scope_keep(scope, wk_add(x, wk_linear(hidden, weights[1], NULL)));
}

static wk_tensor *loss_of(const network *model) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = model->x;
    for (int i = 0; i < 2 * LAYERS; i += 2) x = block(x, &model->weights[i]);
    return wk_scope_keep(scope, wk_mean(wk_square(x), WK_ALL_AXES, false));
}

static int run_step(const void *context, wk_tensor **results) {
    const network *model = context;
    const wk_scope scope = wk_scope_begin();
    int count = 0;
    results[count++] = wk_retain(loss_of(model));
    expect_ok(wk_backward(results[0], NULL));
    wk_scope_end(scope);

    for (int i = 0; i < 2 * LAYERS; i++) {
        const wk_scope update = wk_scope_begin();
        wk_tensor *weight = model->weights[i];
        wk_sub_(wk_detach(weight), wk_mul(wk_grad(weight), wk_number(1e-3)));
        if (model->keeps_gradients) results[count++] = wk_retain(wk_grad(weight));
        expect_ok(wk_set_grad(weight, NULL));
        wk_scope_end(update);
    }
    return count;
}

// From a step whose gradients take most of the memory to one whose activations do.
static void a_training_step_keeps_to_the_eager_peak(void) {
    for (int64_t rows = 8; rows <= 512; rows *= 2) {
        for (int keeps = 0; keeps < 2; keeps++) {
            begin_case("%d rows, %s gradients", (int)rows, keeps ? "keeping" : "dropping");
            network model = {wk_ones(device, WK_F32, WK_SHAPE(rows, 64)), .keeps_gradients = keeps};
            for (int i = 0; i < 2 * LAYERS; i++)
                model.weights[i] =
                    wk_requires_grad_(wk_zeros(device, WK_F32, i % 2 ? WK_SHAPE(64, 192) : WK_SHAPE(192, 64)), true);
            check_memory(run_step, &model);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(random_graphs_keep_to_the_eager_peak),
        TEST(a_training_step_keeps_to_the_eager_peak),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
