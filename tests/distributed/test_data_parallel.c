// Data-parallel training, alone or in any number of ranks, against a float64 loop over the joined batch.
//
// Usage: test_data_parallel [PATTERN], which picks tests by name.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <wick/autograd.h>
#include <wick/distributed.h>
#include <wick/optimizer.h>

#include "support/expect.h"

// The network is the sum of scale * tanh(x weight^T + bias), and its loss is the mean squared error.
enum { IN = 3, HIDDEN = 5, ROWS = 4, STEPS = 5 };
enum { WEIGHT, BIAS, SCALE, TENSORS };

static const double RATE = 0.1;
static const double TOLERANCE = 2e-6; // some twenty roundings to f32 of values under 2

static int rank;
static int size;

static void descend(array *const *parameters, const array *batch) {
    double *weight = parameters[WEIGHT]->values;
    double *bias = parameters[BIAS]->values;
    double *scale = parameters[SCALE]->values;
    const int64_t rows = batch->shape.sizes[0];
    double slopes[TENSORS][HIDDEN * IN] = {{0}};

    for (const double *row = batch->values; row < batch->values + batch->count; row += IN + 1) {
        double hidden[HIDDEN];
        double miss = -row[IN];
        for (int h = 0; h < HIDDEN; h++) {
            double sum = bias[h];
            for (int i = 0; i < IN; i++) sum += weight[h * IN + i] * row[i];
            hidden[h] = tanh(sum);
            miss += scale[h] * hidden[h];
        }

        for (int h = 0; h < HIDDEN; h++) {
            const double inner = 2 * miss * scale[h] * (1 - hidden[h] * hidden[h]);
            slopes[SCALE][h] += 2 * miss * hidden[h];
            slopes[BIAS][h] += inner;
            for (int i = 0; i < IN; i++) slopes[WEIGHT][h * IN + i] += inner * row[i];
        }
    }

    for (int t = 0; t < TENSORS; t++)
        for (int64_t i = 0; i < parameters[t]->count; i++)
            parameters[t]->values[i] -= RATE * slopes[t][i] / (double)rows;
}

static wk_tensor *loss_of(wk_tensor *const *parameters, wk_tensor *rows) {
    wk_tensor *hidden = wk_tanh(wk_linear(wk_narrow(rows, 1, 0, IN), parameters[WEIGHT], parameters[BIAS]));
    wk_tensor *miss = wk_sub(wk_sum(wk_mul(hidden, parameters[SCALE]), WK_AXES(1), false), wk_select(rows, 1, IN));
    return wk_mean(wk_mul(miss, miss), WK_ALL_AXES, false);
}

// This rank's rows are taken in `parts` passes.
static void take_step(wk_tensor *const *parameters, wk_tensor *batch, int parts, wk_data_parallel *parallel,
                      wk_optimizer *optimizer) {
    const wk_scope scope = wk_scope_begin();
    for (int part = 0; part < parts; part++) {
        wk_data_parallel_set_sync(parallel, part == parts - 1);
        wk_tensor *rows = wk_narrow(batch, 0, rank * ROWS + part * ROWS / parts, ROWS / parts);
        expect_ok(wk_backward(loss_of(parameters, rows), NULL));
    }
    expect_ok(wk_optimizer_step(optimizer, WK_OPTIONS(wk_step_options, .gradient_factor = 1.0 / parts)));
    wk_scope_end(scope);
}

static void check_training(int64_t bucket_bytes, int parts, bool captured) {
    begin_case("buckets of %d bytes, %d passes a step", (int)bucket_bytes, parts);
    wk_module *module = wk_module_new(device, NULL);
    array *wanted[TENSORS];
    wk_tensor *parameters[TENSORS];
    for (int t = 0; t < TENSORS; t++) {
        wanted[t] = random_array(WK_F32, t == WEIGHT ? WK_SHAPE(HIDDEN, IN) : WK_SHAPE(HIDDEN),
                                 t == WEIGHT ? TRANSPOSED : PACKED);
        if (rank > 0) wk_affine_(wanted[t]->tensor, 0, rank);
        parameters[t] = wk_module_add_parameter(module, (char[]){(char)('a' + t), 0}, wk_detach(wanted[t]->tensor));
    }

    wk_data_parallel *parallel =
        wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = bucket_bytes));
    if (!parallel) fail_msg("%s", wk_last_error());
    wk_optimizer *optimizer = wk_optimizer_new(module, WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = RATE));
    array *batch = random_array(WK_F32, WK_SHAPE((int64_t)size * ROWS, IN + 1), PACKED);

    wk_graph *graph = NULL;
    if (captured) {
        expect_ok(wk_capture_begin(device));
        take_step(parameters, batch->tensor, parts, parallel, optimizer);
        graph = wk_capture_end();
    }
    for (int step = 0; step < STEPS; step++) {
        change(batch);
        descend(wanted, batch);
        if (captured)
            expect_ok(wk_graph_run(graph));
        else
            take_step(parameters, batch->tensor, parts, parallel, optimizer);
    }

    for (int t = 0; t < TENSORS; t++) {
        for (int64_t i = 0; i < wanted[t]->count; i++) wanted[t]->errors[i] = TOLERANCE;
        expect_array(wk_detach(parameters[t]), wanted[t]);

        begin_step("the ranks are alike to the bit");
        wk_tensor *own = wk_clone(wk_detach(parameters[t]));
        const array *before = download(own);
        expect_array(wk_broadcast_(own, 0), before);
    }

    wk_graph_free(graph);
    wk_optimizer_free(optimizer);
    wk_data_parallel_free(parallel);
    wk_module_free(module);
}

static void the_ranks_equal_one_on_the_joined_batch(void) {
    check_training(0, 1, false);
    check_training(1, 1, false);
    check_training(80, 2, false);
}

static void a_captured_step_does_too(void) {
    check_training(48, 2, true);
}

static wk_tensor *add_pair(wk_module *module, const char *name, wk_dtype dtype) {
    return wk_module_add_parameter(module, name, wk_full(device, dtype, WK_SHAPE(2), 1));
}

// Adds `slope` to the gradient of x.
static wk_tensor *sloped(wk_tensor *x, double slope) {
    return wk_sum(wk_cast(wk_affine(x, slope, 0), WK_F32), WK_ALL_AXES, false);
}

static void expect_gradient(wk_tensor *x, double value) {
    EXPECT_VALUES(wk_grad(x), wk_dtype_of(x), WK_SHAPE(2), value, value);
}

// Slopes are multiples of 24, so that their means over up to four ranks are exact.
static void ranks_may_reach_different_parameters(void) {
    for (int64_t bucket_bytes = 0; bucket_bytes < 2; bucket_bytes++) {
        begin_case("buckets of %d bytes", (int)bucket_bytes);
        wk_module *module = wk_module_new(device, NULL);
        wk_tensor *always = add_pair(module, "always", WK_F32);
        wk_tensor *half = add_pair(module, "half", WK_BF16);
        wk_tensor *never = add_pair(module, "never", WK_F32);
        wk_tensor *thawed = wk_requires_grad_(add_pair(module, "thawed", WK_F32), false);
        wk_tensor *earlier = add_pair(module, "earlier", WK_F32);
        wk_tensor *first = add_pair(module, "first", WK_F32);
        wk_module_add_parameter(module, "tied", always);
        wk_data_parallel *parallel =
            wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = bucket_bytes));
        wk_requires_grad_(thawed, true);

        wk_data_parallel_set_sync(parallel, false);
        if (rank == size - 1) expect_ok(wk_backward(sloped(earlier, 48), NULL));
        wk_data_parallel_set_sync(parallel, true);

        wk_tensor *loss = wk_add(sloped(always, 24 * rank), sloped(half, 48 * rank));
        expect_ok(wk_backward(rank == 0 ? wk_add(loss, wk_add(sloped(first, 24), sloped(thawed, 72))) : loss, NULL));
        expect_gradient(always, 12 * (size - 1));
        expect_gradient(half, 24 * (size - 1));
        expect_gradient(first, 24.0 / size);
        expect_gradient(earlier, 48.0 / size);
        expect_gradient(thawed, 72.0 / size);
        assert_false(wk_has_grad(never));

        begin_step("only one rank has a batch");
        expect_ok(wk_set_grad(first, NULL));
        expect_ok(rank == 0 ? wk_backward(sloped(first, 48), NULL) : wk_data_parallel_average(parallel));
        expect_gradient(first, 48.0 / size);

        begin_step("alone again");
        wk_data_parallel_free(parallel);
        expect_ok(wk_backward(sloped(never, rank), NULL));
        expect_gradient(never, rank);
        wk_module_free(module);
    }
}

static wk_status pass_again(void *context, wk_tensor *gradient) {
    (void)gradient;
    wk_set_grad_enabled(true);
    const wk_status status = wk_backward(sloped(context, 48 * rank), NULL);
    wk_set_grad_enabled(false);
    return status;
}

static wk_status refuse(void *context, wk_tensor *gradient) {
    (void)context;
    (void)gradient;
    return wk_fail(WK_CANCELLED, "the hook refuses");
}

static void a_pass_may_fail_or_hold_another(void) {
    begin_case("failing");
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *x = add_pair(module, "x", WK_F32);
    wk_tensor *y = add_pair(module, "y", WK_F32);
    wk_data_parallel *parallel = wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = 1));

    expect_ok(wk_add_grad_hook(y, refuse, NULL, NULL));
    expect_status(wk_backward(sloped(y, 0), NULL), WK_CANCELLED, "the hook refuses");
    expect_ok(wk_remove_grad_hook(y, refuse, NULL));

    begin_step("nested");
    expect_ok(wk_add_grad_hook(x, pass_again, y, NULL));
    expect_ok(wk_backward(wk_add(sloped(x, 24 * rank), sloped(y, 24 * rank)), NULL));
    expect_gradient(x, 12 * (size - 1));
    expect_gradient(y, 36 * (size - 1));

    wk_data_parallel_free(parallel);
    wk_module_free(module);
}

static void buffers_follow_the_first_rank(void) {
    for (int own = 0; own < 2; own++) {
        begin_case("own buffers: %d", own);
        wk_module *module = wk_module_new(device, NULL);
        wk_tensor *x = add_pair(module, "x", WK_F32);
        wk_tensor *count = wk_module_add_buffer(module, "count", wk_full(device, WK_I64, WK_SHAPE(), 5 + rank));
        wk_data_parallel *parallel =
            wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .own_buffers = own));
        EXPECT_VALUES(count, WK_I64, WK_SHAPE(), 5);

        wk_add_(count, wk_integer(1 + rank));
        expect_ok(wk_backward(sloped(x, 1), NULL));
        EXPECT_VALUES(count, WK_I64, WK_SHAPE(), own ? 6 + rank : 6);

        wk_data_parallel_free(parallel);
        wk_module_free(module);
    }
}

static void expect_refusal(wk_module *module, int64_t bucket_bytes, const char *words) {
    assert_null(wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = bucket_bytes)));
    expect_status(wk_last_status(), wk_last_status(), words);
    wk_module_free(module);
}

static void models_that_differ_are_refused(void) {
    begin_case("refusals");
    expect_refusal(wk_module_new(device, NULL), rank == 0 ? -1 : 0, "bucket_bytes cannot be -1");
    expect_refusal(NULL, 0, "the module is NULL");
    if (size == 1) return;

    expect_refusal(wk_module_new(device, NULL), 1 + rank, "but rank 1 has bucket_bytes 2");

    wk_module *module = wk_module_new(cpu, NULL);
    wk_module_add_parameter(module, "w", wk_zeros(cpu, WK_F32, rank == 0 ? WK_SHAPE(2, 3) : WK_SHAPE(3, 2)));
    expect_refusal(module, 0,
                   "wk_data_parallel_new: rank 0 has the trained tensor 'w', f32 [2, 3] on cpu, but rank 1 has the "
                   "trained tensor 'w', f32 [3, 2] on cpu");

    module = wk_module_new(device, NULL);
    if (rank > 0) add_pair(module, "extra", WK_F32);
    expect_refusal(module, 0, "rank 0 has no more tensors, but rank 1 has the trained tensor 'extra'");
}

int main(int argc, char **argv) {
    const int failure = open_devices();
    if (failure) return failure;

    rank = wk_distributed_rank();
    size = wk_distributed_size();
    if (argc > 1) cmocka_set_test_filter(argv[1]);

    const struct CMUnitTest tests[] = {
        TEST(the_ranks_equal_one_on_the_joined_batch), TEST(a_captured_step_does_too),
        TEST(ranks_may_reach_different_parameters),    TEST(a_pass_may_fail_or_hold_another),
        TEST(buffers_follow_the_first_rank),           TEST(models_that_differ_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
