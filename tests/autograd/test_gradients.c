// Recording, the backward walk, their errors, capture and threads. tests/parity/ops has each op's own gradient.
#include <pthread.h>

#include <wick/kv_cache.h>

#include "autograd/leaves.h"

static void gradients_add_up(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *y = wk_mul(x, x);
    assert_true(wk_is_leaf(x) && !wk_is_leaf(y) && wk_requires_grad(y) && !wk_has_grad(x));
    assert_string_equal(wk_grad_fn(y), "mul");
    assert_null(wk_grad_fn(x));

    expect_ok(wk_backward(total(wk_add(y, x)), RETAIN_GRAPH));
    wk_tensor *gradient = wk_grad(x);
    EXPECT_THREE(gradient, 3, 5, 7);

    wk_tensor *given = constant(1, 0, -1);
    expect_ok(wk_backward(y, WK_OPTIONS(wk_backward_options, .gradient = given)));
    EXPECT_THREE(gradient, 5, 5, 1);

    expect_ok(wk_set_grad(x, NULL));
    for (int i = 0; i < 2; i++) expect_ok(wk_backward(x, WK_OPTIONS(wk_backward_options, .gradient = given)));
    EXPECT_GRAD(x, 2, 0, -2);
    EXPECT_THREE(given, 1, 0, -1);
}

static void leaves_never_share_a_gradient(void) {
    wk_tensor *a = leaf(1, 2, 3);
    wk_tensor *b = leaf(4, 5, 6);
    wk_tensor *sum = wk_add(a, b);
    expect_ok(wk_retain_grad(sum));
    expect_ok(wk_backward(total(wk_mul(sum, constant(1, 2, 3))), NULL));

    wk_mul_(wk_grad(a), wk_number(10));
    wk_neg_(wk_grad(sum));
    EXPECT_GRAD(a, 10, 20, 30);
    EXPECT_GRAD(b, 1, 2, 3);
    EXPECT_GRAD(sum, -1, -2, -3);
}

static void recording_can_be_left_out(void) {
    wk_tensor *x = leaf(1, 2, 3);
    assert_true(wk_set_grad_enabled(false));
    assert_false(wk_requires_grad(wk_mul(x, x)) || wk_requires_grad(wk_select(x, 0, 1)));
    EXPECT_THREE(wk_add_(x, wk_number(1)), 2, 3, 4);
    assert_false(wk_set_grad_enabled(true));

    assert_false(wk_requires_grad(wk_gt(x, x)) || wk_requires_grad(wk_argmax(x, 0, false)));
    expect_ok(wk_backward(total(wk_mul(wk_detach(x), wk_add(x, wk_detach_(wk_mul(x, x))))), NULL));
    EXPECT_GRAD(x, 2, 3, 4);

    wk_tensor *frozen = leaf(1, 1, 1);
    wk_tensor *loss = total(wk_mul(x, frozen));
    wk_requires_grad_(frozen, false);
    expect_ok(wk_backward(loss, NULL));
    assert_false(wk_has_grad(frozen));

    // An op that fails leaves recording on.
    expect_error(wk_scatter(x, 3, x, x), WK_INVALID, "axis 3");
    expect_error(wk_add_(x, x), WK_INVALID, "leaf");
    assert_true(wk_is_grad_enabled());
}

static void chosen_gradients_change_no_tensor(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *unused = leaf(0, 0, 0);
    wk_tensor *square = wk_mul(x, x);
    wk_tensor *loss = total(wk_mul(square, x));

    wk_tensor *found[3];
    expect_status(wk_gradients(loss, (wk_tensor *[]){x, unused}, 2, NULL, found), WK_INVALID, "not depend on input 1");
    expect_error(found[0], WK_INVALID, "not depend on input 1");
    expect_status(wk_gradients(loss, (wk_tensor *[]){constant(1, 2, 3)}, 1, NULL, found), WK_INVALID,
                  "input 0 does not");

    expect_ok(wk_gradients(loss, (wk_tensor *[]){square, unused, x}, 3,
                           WK_OPTIONS(wk_backward_options, .allow_unused = true, .retain_graph = true), found));
    EXPECT_THREE(found[0], 1, 2, 3);
    assert_null(found[1]);
    EXPECT_THREE(found[2], 3, 12, 27);
    assert_false(wk_has_grad(x));

    // What lies before the input is not spent.
    expect_ok(wk_gradients(loss, &square, 1, NULL, found));
    expect_ok(wk_backward(total(square), NULL));
    EXPECT_GRAD(x, 2, 4, 6);
}

static void missing_gradients_are_errors(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *y = wk_mul(x, x);
    expect_error(wk_grad(x), WK_INVALID, "no wk_backward has reached it");
    expect_error(wk_grad(y), WK_INVALID, "not a leaf");
    expect_error(wk_grad(constant(1, 2, 3)), WK_INVALID, "does not require one");
    expect_status(wk_backward(total(constant(1, 2, 3)), NULL), WK_INVALID, "does not require a gradient");
    expect_status(wk_backward(y, NULL), WK_INVALID, "[3] is not one number");
    expect_status(wk_backward(y, WK_OPTIONS(wk_backward_options, .gradient = total(x))), WK_INVALID, "does not fit");
    expect_status(wk_backward(wk_matmul(x, total(x)), NULL), WK_INVALID, "cannot multiply");
    expect_status(wk_backward(NULL, NULL), WK_INVALID, "NULL");

    expect_status(wk_backward(total(wk_add(wk_floor_divide(x, x), x)), NULL), WK_UNSUPPORTED, "floor_divide has no");
    wk_tensor *values = wk_reshape(x, WK_SHAPE(1, 1, 1, 3));
    wk_kv_cache *cache = wk_kv_cache_new(device, WK_F32, 1, 3, NULL);
    expect_status(wk_kv_cache_append(cache, 0, values, values), WK_UNSUPPORTED, "cache_write has no gradient");
    wk_kv_cache_free(cache);
    assert_false(wk_has_grad(x));

    expect_ok(wk_backward(total(y), NULL));
    expect_status(wk_backward(total(wk_add(y, x)), NULL), WK_INVALID, "retain_graph");
    EXPECT_GRAD(x, 2, 4, 6);

    expect_error(wk_requires_grad_(wk_zeros(device, WK_I32, WK_SHAPE(2)), true), WK_INVALID, "only floats");
    expect_error(wk_requires_grad_(y, false), WK_INVALID, "only a leaf");
    expect_status(wk_set_grad(x, total(x)), WK_INVALID, "cannot be the gradient of f32 [3]");
    expect_status(wk_retain_grad(constant(1, 2, 3)), WK_INVALID, "does not require");
}

static void a_leaf_cannot_be_changed_while_recording(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *indices = wk_zeros(device, WK_I64, WK_SHAPE(1));
    expect_error(wk_neg_(x), WK_INVALID, "wk_neg_: a leaf");
    expect_error(wk_copy_(wk_select(x, 0, 1), wk_number(0)), WK_INVALID, "a view of a leaf");
    expect_error(wk_scatter_(x, 0, indices, wk_number(0)), WK_INVALID, "a leaf");
    expect_error(wk_index_put_(x, &indices, 1, wk_number(0), false), WK_INVALID, "a leaf");
    expect_error(wk_index_add_(x, 0, indices, wk_narrow(x, 0, 0, 1)), WK_INVALID, "a leaf");
    EXPECT_THREE(x, 1, 2, 3);
}

static void a_saved_tensor_cannot_be_changed(void) {
    enum { OP, VIEW, DETACHED, WRITE, SCATTER, GRAPH, ROUTES };
    for (int route = 0; route < ROUTES; route++) {
        begin_case("route %d", route);
        wk_tensor *saved = constant(4, 5, 6);
        expect_ok(wk_capture_begin(device));
        wk_neg_(saved);
        wk_graph *graph = wk_capture_end();

        wk_tensor *x = leaf(1, 2, 3);
        wk_tensor *late = leaf(1, 2, 3);
        wk_tensor *loss = total(wk_add(wk_mul(x, saved), late));
        if (route == OP) wk_neg_(saved);
        if (route == VIEW) wk_copy_(wk_select(saved, 0, 2), wk_number(0));
        if (route == DETACHED) wk_neg_(wk_detach(saved));
        if (route == WRITE) expect_ok(wk_write(saved, (float[]){7, 8, 9}, 3 * sizeof(float)));
        if (route == SCATTER) wk_scatter_(saved, 0, wk_zeros(device, WK_I64, WK_SHAPE(1)), wk_number(0));
        if (route == GRAPH) expect_ok(wk_graph_run(graph));
        wk_graph_free(graph);

        expect_status(wk_backward(loss, NULL), WK_INVALID, "that mul saved for its gradient, f32 [3], has since been");
        assert_false(wk_has_grad(x) || wk_has_grad(late));
    }

    begin_case("what is not needed is not saved");
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *y = wk_add(x, x);
    wk_tensor *loss = total(wk_mul(y, constant(4, 5, 6)));
    wk_neg_(y);
    expect_ok(wk_backward(loss, NULL));
    EXPECT_GRAD(x, 8, 10, 12);
}

static void writes_reach_every_view(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *rows = wk_zeros(device, WK_F32, WK_SHAPE(2, 3));
    wk_tensor *column = wk_select(rows, 1, 2);
    wk_tensor *row = wk_copy_(wk_select(rows, 0, 1), x);
    expect_ok(wk_retain_grad(row));
    wk_mul_(row, row);
    assert_true(wk_requires_grad(rows) && wk_requires_grad(column));

    expect_ok(wk_backward(wk_add(total(column), total(row)), NULL));
    EXPECT_GRAD(x, 2, 4, 12);
    EXPECT_GRAD(row, 1, 1, 1);
}

static void gradients_cross_devices_and_dtypes(void) {
    wk_tensor *x = wk_requires_grad_(wk_from_data(cpu, WK_F64, WK_SHAPE(3), (double[]){1, 2, 3}), true);
    wk_tensor *moved = wk_to(wk_cast(x, WK_F32), device);
    expect_ok(wk_backward(total(wk_cast(wk_to(wk_mul(moved, moved), cpu), WK_BF16)), NULL));
    assert_ptr_equal(wk_device_of(wk_grad(x)), cpu);
    EXPECT_VALUES(wk_grad(x), WK_F64, WK_SHAPE(3), 2, 4, 6);

    expect_ok(wk_set_data(x, constant(5, 6, 7)));
    expect_status(wk_backward(total(x), NULL), WK_INVALID, "other data");
    expect_ok(wk_set_grad(x, NULL));
    expect_ok(wk_backward(total(wk_mul(x, x)), NULL));
    EXPECT_GRAD(x, 10, 12, 14);
}

// A residual that was fused into the linear would lose the product, which the loss saves.
static wk_tensor *descend(wk_tensor *weight, wk_tensor *x, wk_tensor *residual) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *product = wk_linear(x, weight, NULL);
    wk_tensor *loss = total(wk_mul(wk_add(product, residual), product));
    expect_ok(wk_backward(loss, NULL));

    wk_set_grad_enabled(false);
    wk_add_(weight, wk_mul(wk_grad(weight), wk_number(-0.125)));
    wk_set_grad_enabled(true);
    expect_ok(wk_set_grad(weight, NULL));
    return wk_scope_keep(scope, wk_detach(loss));
}

static void a_whole_step_replays(void) {
    wk_tensor *weight = wk_requires_grad_(wk_reshape(constant(1, 2, 3), WK_SHAPE(1, 3)), true);
    wk_tensor *x = wk_reshape(constant(1, 0, 1), WK_SHAPE(1, 3));
    wk_tensor *residual = wk_full(device, WK_F32, WK_SHAPE(1, 1), 8);

    expect_ok(wk_capture_begin(device));
    wk_tensor *loss = descend(weight, x, residual);
    wk_graph *graph = wk_capture_end();

    // With p = w x, the loss is p (p + 8), and a step takes p to p / 2 - 2.
    double product = 4;
    for (int step = 0; step < 4; step++) {
        expect_ok(wk_graph_run(graph));
        EXPECT_VALUES(loss, WK_F32, WK_SHAPE(), product * (product + 8));
        product = product / 2 - 2;
    }
    EXPECT_VALUES(weight, WK_F32, WK_SHAPE(1, 3), product / 2 - 1, 2, product / 2 + 1);
    wk_graph_free(graph);
}

static void a_capture_keeps_constants_and_saved_tensors(void) {
    wk_tensor *x = leaf(1, 2, 3);
    expect_ok(wk_capture_begin(device));
    wk_scope scope = wk_scope_begin();
    expect_ok(wk_backward(wk_add(wk_add(x, x), x), WK_OPTIONS(wk_backward_options, .gradient = constant(1, 2, 3))));
    wk_tensor *loss = wk_scope_keep(scope, total(wk_mul(wk_add(x, x), x)));
    wk_graph *graph = wk_capture_end();

    expect_ok(wk_graph_run(graph));
    expect_ok(wk_backward(loss, RETAIN_GRAPH));
    EXPECT_GRAD(x, 7, 14, 21);
    expect_ok(wk_graph_run(graph));
    EXPECT_GRAD(x, 3, 6, 9);
    expect_status(wk_backward(loss, NULL), WK_INVALID, "changed in place");
    wk_graph_free(graph);

    expect_ok(wk_capture_begin(device));
    expect_status(wk_backward(x, NULL), WK_INVALID, "not one number");
    assert_null(wk_capture_end());
}

enum { THREADS = 4, ROUNDS = 25 };

static void *walk_from(void *shared) {
    bool right = wk_is_grad_enabled();
    for (int round = 0; round < ROUNDS; round++) {
        const wk_scope scope = wk_scope_begin();
        right &= wk_backward(total(wk_mul(shared, shared)), RETAIN_GRAPH) == WK_OK;
        wk_scope_end(scope);
    }
    return right && wk_synchronize(device) == WK_OK ? shared : NULL;
}

// What they share is a view that has yet to follow a change of its base.
static void threads_share_a_graph(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *base = wk_clone(x);
    wk_tensor *view = wk_unsqueeze(base, 0);
    wk_mul_(base, x);

    wk_set_grad_enabled(false);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, walk_from, view), 0);
    wk_set_grad_enabled(true);
    for (int i = 0; i < THREADS; i++) {
        void *outcome;
        assert_int_equal(pthread_join(threads[i], &outcome), 0);
        assert_non_null(outcome);
    }
    EXPECT_GRAD(x, 4 * THREADS * ROUNDS, 32 * THREADS * ROUNDS, 108 * THREADS * ROUNDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(gradients_add_up),
        TEST(leaves_never_share_a_gradient),
        TEST(recording_can_be_left_out),
        TEST(chosen_gradients_change_no_tensor),
        TEST(missing_gradients_are_errors),
        TEST(a_leaf_cannot_be_changed_while_recording),
        TEST(a_saved_tensor_cannot_be_changed),
        TEST(writes_reach_every_view),
        TEST(gradients_cross_devices_and_dtypes),
        TEST(a_whole_step_replays),
        TEST(a_capture_keeps_constants_and_saved_tensors),
        TEST(threads_share_a_graph),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
