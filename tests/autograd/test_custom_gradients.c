// The parts of autograd that call the user's code: custom gradients, hooks and checkpoints.
#include "autograd/leaves.h"

typedef struct witness {
    int calls;
    int releases;
    wk_tensor *tensor;
    wk_tensor *generator;
} witness;

static void count_release(void *context) {
    ((witness *)context)->releases++;
}

// For the outputs a b and a + b.
static wk_status product_and_sum(const wk_gradient_call *call) {
    ((witness *)call->context)->calls++;
    for (int i = 0; i < 2; i++)
        if (call->needs_input_grad[i])
            call->input_grads[i] = wk_add(wk_mul(call->output_grads[0], call->saved[1 - i]), call->output_grads[1]);
    return wk_is_grad_enabled() ? wk_fail(WK_INVALID, "recording is on") : WK_OK;
}

static wk_status apply(wk_status (*backward)(const wk_gradient_call *), witness *seen, wk_tensor *a, wk_tensor *b,
                       wk_tensor **outputs) {
    wk_tensor *inputs[] = {a, b};
    const bool was_enabled = wk_set_grad_enabled(false);
    outputs[0] = wk_mul(a, b);
    outputs[1] = wk_add(a, b);
    wk_set_grad_enabled(was_enabled);
    return wk_custom_gradient(inputs, 2, outputs, 2,
                              WK_OPTIONS(wk_custom_gradient_options, .name = "pair", .backward = backward,
                                         .saved_count = 2, .saved = inputs, .context = seen, .release = count_release));
}

static void a_custom_gradient_has_several_outputs(void) {
    witness seen = {0};
    wk_tensor *a = leaf(1, 2, 3);
    wk_tensor *b = leaf(4, 5, 6);
    wk_tensor *outputs[2];

    const wk_scope scope = wk_scope_begin();
    expect_ok(apply(product_and_sum, &seen, a, b, outputs));
    assert_string_equal(wk_grad_fn(outputs[1]), "pair");
    expect_ok(wk_backward(total(outputs[0]), RETAIN_GRAPH));
    EXPECT_GRAD(a, 4, 5, 6);
    expect_ok(wk_backward(total(wk_add(outputs[0], wk_neg_(outputs[1]))), NULL));
    EXPECT_GRAD(b, 1, 3, 5);
    assert_true(seen.calls == 2 && seen.releases == 0);
    wk_scope_end(scope);
    assert_int_equal(seen.releases, 1);

    expect_ok(apply(product_and_sum, &seen, wk_detach(a), wk_detach(b), outputs));
    assert_true(seen.releases == 2 && !wk_requires_grad(outputs[0]));
    expect_status(apply(NULL, &seen, a, b, outputs), WK_INVALID, "`backward` is NULL");
    expect_error(outputs[1], WK_INVALID, "`backward` is NULL");
    assert_int_equal(seen.releases, 3);
}

static wk_status refuse(const wk_gradient_call *call) {
    (void)call;
    return wk_fail(WK_IO, "no luck");
}

static wk_status give_a_scalar(const wk_gradient_call *call) {
    call->input_grads[0] = total(call->output_grads[0]);
    return WK_OK;
}

static wk_status give_nothing(const wk_gradient_call *call) {
    (void)call;
    return WK_OK;
}

static void a_custom_gradient_can_fail(void) {
    static witness seen;
    wk_tensor *a = leaf(1, 2, 3);
    wk_tensor *b = constant(4, 5, 6);
    wk_tensor *outputs[2];
    expect_ok(apply(refuse, &seen, a, b, outputs));
    expect_status(wk_backward(total(outputs[0]), NULL), WK_IO, "the gradient of pair failed: no luck");
    expect_ok(apply(give_a_scalar, &seen, a, b, outputs));
    expect_status(wk_backward(total(outputs[0]), NULL), WK_INVALID, "pair gave a gradient of shape [] for an input of");
    expect_ok(apply(give_nothing, &seen, wk_exp(a), b, outputs));
    expect_ok(wk_backward(total(outputs[0]), NULL));

    expect_ok(apply(product_and_sum, &seen, a, b, outputs));
    wk_neg_(b);
    expect_status(wk_backward(total(outputs[0]), NULL), WK_INVALID, "that pair saved");
    assert_true(!wk_has_grad(a) && wk_is_grad_enabled());

    outputs[0] = a;
    expect_ok(wk_custom_gradient(&a, 1, outputs, 1, WK_OPTIONS(wk_custom_gradient_options, .backward = give_nothing)));
    assert_true(wk_is_leaf(a));
    expect_error(wk_neg_(outputs[0]), WK_INVALID, "shares an input's memory");
}

// The witness's tensor is a leaf that is used earlier, and so must have no gradient yet.
static wk_status double_it(void *context, wk_tensor *gradient) {
    witness *seen = context;
    seen->calls++;
    return wk_has_grad(seen->tensor) ? wk_fail(WK_CANCELLED, "too late") : wk_check(wk_add_(gradient, gradient));
}

static void a_hook_hears_of_a_complete_gradient_at_once(void) {
    witness seen = {.tensor = leaf(1, 2, 3)};
    const wk_scope scope = wk_scope_begin();
    wk_tensor *late = leaf(1, 1, 2);
    expect_ok(wk_add_grad_hook(late, double_it, &seen, count_release));

    wk_tensor *loss = total(wk_mul(wk_mul(wk_clone(seen.tensor), late), late));
    expect_ok(wk_backward(loss, RETAIN_GRAPH));
    assert_int_equal(seen.calls, 1);
    EXPECT_GRAD(late, 4, 8, 24);
    expect_status(wk_backward(loss, RETAIN_GRAPH), WK_CANCELLED, "too late");

    expect_ok(wk_remove_grad_hook(late, double_it, &seen));
    expect_status(wk_remove_grad_hook(late, double_it, &seen), WK_NOT_FOUND, "no such hook");
    expect_ok(wk_backward(loss, NULL));
    assert_true(seen.calls == 2 && seen.releases == 1);

    expect_status(wk_add_grad_hook(loss, double_it, &seen, count_release), WK_INVALID, "must be a leaf");
    expect_ok(wk_add_grad_hook(late, double_it, &seen, count_release));
    wk_scope_end(scope);
    assert_int_equal(seen.releases, 3);
}

static wk_tensor *negate(void *context, wk_tensor *gradient) {
    ((witness *)context)->calls++;
    return wk_neg_(gradient);
}

// The sum hands one gradient to both of its operands, and the filter must change only its own.
static void a_filter_replaces_a_gradient(void) {
    witness seen = {0};
    wk_tensor *a = leaf(1, 2, 3);
    wk_tensor *b = leaf(1, 2, 3);
    wk_tensor *copy = wk_clone(a);
    wk_tensor *loss = total(wk_mul(wk_add(copy, b), constant(4, 5, 6)));
    expect_ok(wk_add_grad_filter(copy, negate, &seen, count_release));
    expect_ok(wk_backward(loss, RETAIN_GRAPH));
    EXPECT_GRAD(a, -4, -5, -6);
    EXPECT_GRAD(b, 4, 5, 6);

    expect_ok(wk_add_grad_filter(a, negate, &seen, count_release));
    expect_ok(wk_backward(loss, WK_OPTIONS(wk_backward_options, .input_count = 1, .inputs = &a)));
    EXPECT_GRAD(a, 0, 0, 0);
    EXPECT_GRAD(b, 4, 5, 6);
    assert_true(seen.calls == 3 && seen.releases == 1);
    expect_status(wk_backward(total(copy), NULL), WK_INVALID, "retain_graph");

    expect_ok(wk_remove_grad_filter(a, negate, &seen));
    expect_status(wk_remove_grad_filter(a, negate, &seen), WK_NOT_FOUND, "no such filter");
    expect_status(wk_add_grad_filter(constant(1, 2, 3), negate, &seen, count_release), WK_INVALID, "does not require");
    assert_int_equal(seen.releases, 3);
}

// x squared, times a weight, and times random numbers if there is a generator.
static wk_tensor *block(void *context, wk_tensor *const *inputs) {
    witness *seen = context;
    seen->calls++;
    wk_tensor *y = wk_mul(wk_mul(inputs[0], inputs[0]), seen->tensor);
    return seen->generator ? wk_mul(y, wk_randint(seen->generator, WK_F32, WK_SHAPE(3), 1, 1000)) : y;
}

static wk_tensor *two_blocks(void *context, wk_tensor *const *inputs) {
    wk_tensor *y = wk_recompute(block, context, inputs, 1, NULL);
    return wk_recompute(block, context, &y, 1, NULL);
}

static void a_checkpoint_runs_again(void) {
    witness seen = {.tensor = leaf(1, 2, -1)};
    wk_tensor *x = leaf(1, 2, 3);
    const wk_recompute_options options = {.size = sizeof options, .release = count_release};

    wk_tensor *loss = total(wk_recompute(block, &seen, (wk_tensor *[]){x, NULL}, 2, &options));
    expect_ok(wk_backward(loss, RETAIN_GRAPH));
    EXPECT_GRAD(x, 2, 8, -6);
    expect_ok(wk_backward(loss, NULL));
    EXPECT_GRAD(seen.tensor, 2, 8, 18);
    assert_true(seen.calls == 3 && seen.releases == 1);

    // The result is x^4 w^3, and only the weight requires a gradient.
    expect_ok(wk_set_grad(seen.tensor, NULL));
    x = wk_detach(x);
    expect_ok(wk_backward(total(wk_recompute(two_blocks, &seen, &x, 1, &options)), NULL));
    EXPECT_GRAD(seen.tensor, 3, 192, 243);

    wk_set_grad_enabled(false);
    EXPECT_THREE(wk_recompute(block, &seen, &x, 1, &options), 1, 8, -9);
    wk_set_grad_enabled(true);
    assert_int_equal(seen.releases, 3);
}

// At x = 1 the gradient is twice the result, if the numbers are the same.
static wk_tensor *mismatch(witness *seen, wk_tensor *x) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *y = wk_recompute(block, seen, &x, 1,
                                WK_OPTIONS(wk_recompute_options, .generator_count = 1, .generators = &seen->generator));
    wk_randint(seen->generator, WK_F32, WK_SHAPE(3), 0, 9);
    wk_tensor *state = wk_clone(seen->generator);

    wk_tensor *gradient;
    expect_ok(wk_gradients(total(y), &x, 1, NULL, &gradient));
    wk_tensor *moved = total(wk_ne(state, seen->generator));
    return wk_scope_keep(scope, wk_detach(wk_add(wk_sub(gradient, wk_add(y, y)), moved)));
}

static void a_checkpoint_draws_the_same_numbers(void) {
    witness seen = {.tensor = constant(1, 1, 1), .generator = wk_generator(device, 7)};
    wk_tensor *x = leaf(1, 1, 1);
    EXPECT_THREE(mismatch(&seen, x), 0, 0, 0);

    expect_ok(wk_capture_begin(device));
    wk_tensor *captured = mismatch(&seen, x);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 3; run++) {
        expect_ok(wk_graph_run(graph));
        EXPECT_THREE(captured, 0, 0, 0);
    }
    wk_graph_free(graph);
}

static void a_checkpoint_notices_changes(void) {
    enum { INPUT, WEIGHT, OPS, CHANGES };
    for (int change = 0; change < CHANGES; change++) {
        begin_case("change %d", change);
        witness seen = {.tensor = constant(1, 2, 3)};
        wk_tensor *x = wk_clone(leaf(1, 2, 3));
        wk_tensor *loss = total(wk_recompute(block, &seen, &x, 1, NULL));

        if (change == OPS)
            seen.generator = wk_generator(device, 0);
        else
            wk_neg_(change == INPUT ? x : seen.tensor);
        expect_status(wk_backward(loss, NULL), WK_INVALID, change == OPS ? "did other ops" : "changed in place");
    }
    expect_error(wk_recompute(NULL, NULL, NULL, 0, NULL), WK_INVALID, "the function is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_custom_gradient_has_several_outputs),
        TEST(a_custom_gradient_can_fail),
        TEST(a_hook_hears_of_a_complete_gradient_at_once),
        TEST(a_checkpoint_runs_again),
        TEST(a_checkpoint_draws_the_same_numbers),
        TEST(a_checkpoint_notices_changes),
        TEST(a_filter_replaces_a_gradient),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
