// What the walk costs: long chains, what is kept and when it is freed, and how many kernels a gradient takes.
#include <wick/attention.h>
#include <wick/loss.h>

#include "autograd/leaves.h"

enum { CHAIN = 100000, WIDTH = 1 << 16, BYTES = WIDTH * sizeof(float), LAYERS = 8 };

static wk_tensor *wide_leaf(void) {
    return wk_requires_grad_(wk_full(device, WK_F32, WK_SHAPE(WIDTH), 0.5), true);
}

// Each link is a product, which saves, or a view.
static wk_tensor *chain_from(wk_tensor *x) {
    wk_tensor *minus_one = wk_number(-1);
    wk_tensor *end = wk_retain(x);
    for (int i = 0; i < CHAIN; i++) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *next = wk_retain(wk_narrow(wk_mul(end, minus_one), 0, 0, 3));
        wk_scope_end(scope);
        wk_release(end);
        end = next;
    }
    return end;
}

static void a_long_chain_differentiates_and_dies(void) {
    wk_tensor *x = leaf(1, 2, 3);
    wk_tensor *end = chain_from(x);
    expect_ok(wk_backward(end, WK_OPTIONS(wk_backward_options, .gradient = constant(4, 5, 6))));
    EXPECT_GRAD(x, 4, 5, 6);
    wk_release(end);
}

static wk_tensor *layers(void *context, wk_tensor *const *inputs) {
    (void)context;
    wk_tensor *x = inputs[0];
    for (int i = 0; i < LAYERS; i++) x = wk_sin(x);
    return x;
}

static wk_status note_usage(void *context, wk_tensor *gradient) {
    (void)gradient;
    *(size_t *)context = used_bytes();
    return WK_OK;
}

static void the_walk_frees_as_it_goes(void) {
    wk_tensor *x = wide_leaf();
    size_t at_the_leaf = 0;
    expect_ok(wk_add_grad_hook(x, note_usage, &at_the_leaf, NULL));
    const size_t before = used_bytes();

    wk_scope scope = wk_scope_begin();
    wk_tensor *loss = wk_scope_keep(scope, total(layers(NULL, &x)));
    assert_int_equal((used_bytes() - before) / BYTES, LAYERS - 1);
    expect_ok(wk_backward(loss, NULL));
    assert_int_equal((at_the_leaf - before) / BYTES, 1);

    // A graph that is never walked dies with its result.
    const size_t after = used_bytes();
    scope = wk_scope_begin();
    wk_exp_(wk_narrow(layers(NULL, &x), 0, 1, 5));
    wk_scope_end(scope);
    assert_int_equal(used_bytes(), after);
}

// Two equal logits each have a half, and the target's 1 is taken off.
static void logits_that_nobody_holds_become_their_gradient(void) {
    enum { NOBODY, THE_CALLER, A_LATER_WALK };
    for (int holder = NOBODY; holder <= A_LATER_WALK; holder++) {
        wk_tensor *x = wk_requires_grad_(wk_ones(device, WK_F32, WK_SHAPE(WIDTH / 2, 2)), true);
        wk_tensor *targets = wk_zeros(device, WK_I64, WK_SHAPE(WIDTH / 2));
        const size_t before = used_bytes();

        expect_ok(wk_capture_begin(device));
        const wk_scope scope = wk_scope_begin();
        wk_tensor *logits = wk_clone(x);
        wk_tensor *held = holder == THE_CALLER ? wk_retain(logits) : NULL;
        wk_tensor *loss = wk_scope_keep(scope, wk_cross_entropy(logits, targets, NULL));
        expect_ok(wk_backward(loss, WK_OPTIONS(wk_backward_options, .retain_graph = holder == A_LATER_WALK)));
        wk_graph *graph = wk_capture_end();
        expect_ok(wk_graph_run(graph));

        // The loss's records of its rows take as much as these narrow logits.
        assert_int_equal((used_bytes() - before) / BYTES, holder == NOBODY ? 2 : 3);
        EXPECT_VALUES(wk_select(wk_grad(x), 0, -1), WK_F32, WK_SHAPE(2), -1.0 / WIDTH, 1.0 / WIDTH);
        if (held) EXPECT_VALUES(wk_select(held, 0, -1), WK_F32, WK_SHAPE(2), 1, 1);
        wk_release(held);
        wk_graph_free(graph);
    }
}

static void only_what_is_needed_is_kept(void) {
    wk_tensor *x = wide_leaf();
    wk_tensor *frozen = wk_ones(device, WK_F32, WK_SHAPE(16, 16));
    const size_t before = used_bytes();

    wk_scope scope = wk_scope_begin();
    wk_tensor *y = wk_linear(wk_reshape(wk_div(wk_add(x, x), wk_number(3)), WK_SHAPE(-1, 16)), frozen, NULL);
    wk_scope_keep(scope, total(wk_matmul(wk_cast(wk_cast(y, WK_BF16), WK_F32), frozen)));
    assert_int_equal((used_bytes() - before) / (BYTES / 2), 0);

    scope = wk_scope_begin();
    wk_scope_keep(scope, total(wk_recompute(layers, NULL, &x, 1, NULL)));
    assert_int_equal((used_bytes() - before) / BYTES, 0);
}

static void memory_is_flat(void) {
    wk_tensor *weight = wk_requires_grad_(wk_full(device, WK_F32, WK_SHAPE(8, 8), 0.1), true);
    wk_tensor *x = wk_ones(device, WK_F32, WK_SHAPE(4, 8));
    size_t used = 0;
    size_t cached = 0;
    for (int step = 0; step < 10000; step++) {
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_backward(total(wk_tanh(wk_linear(wk_relu_(wk_linear(x, weight, NULL)), weight, NULL))), NULL));
        if (step % 2) expect_ok(wk_set_grad(weight, NULL));
        wk_scope_end(scope);

        if (step != 3) continue;
        used = used_bytes();
        cached = wk_device_memory(device, WK_MEMORY_CACHED);
    }
    assert_int_equal(used_bytes(), used);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_CACHED), cached);
}

static size_t kernels_in_backward(wk_tensor *output) {
    wk_tensor *gradient = wk_ones(device, WK_F32, wk_shape_of(output));
    expect_ok(wk_capture_begin(device));
    expect_ok(wk_backward(output, WK_OPTIONS(wk_backward_options, .gradient = gradient)));
    wk_graph *graph = wk_capture_end();
    const size_t count = wk_graph_steps(graph);
    expect_ok(wk_graph_run(graph));
    wk_graph_free(graph);
    return count;
}

static void a_weight_takes_one_product_in_its_own_layout(void) {
    for (int form = 0; form < 4; form++) {
        begin_case("form %d", form);
        wk_tensor *weight = wk_ones(device, WK_F32, WK_SHAPE(160, 160));
        weight = wk_requires_grad_(form & 1 ? wk_transpose(weight, 0, 1) : weight, true);
        wk_tensor *x = wk_requires_grad_(wk_ones(device, WK_F32, WK_SHAPE(3, 50, 160)), true);

        assert_int_equal(kernels_in_backward(form & 2 ? wk_matmul(x, weight) : wk_linear(x, weight, NULL)), 2);
        assert_int_equal(wk_stride(wk_grad(weight), 0), wk_stride(weight, 0));
        EXPECT_VALUES(wk_max(wk_grad(weight), WK_ALL_AXES, false), WK_F32, WK_SHAPE(), 150);
    }
}

static void the_parts_of_a_split_share_one_buffer(void) {
    wk_tensor *x = wk_requires_grad_(wk_ones(device, WK_F32, WK_SHAPE(2, 3)), true);
    wk_tensor *parts[3];
    expect_ok(wk_split(x, 1, (int64_t[]){1, 1, 1}, 3, parts));

    assert_int_equal(kernels_in_backward(wk_add(wk_add(parts[1], parts[2]), parts[0])), 3);
    EXPECT_VALUES(wk_grad(x), WK_F32, WK_SHAPE(2, 3), 1, 1, 1, 1, 1, 1);
}

// The gradient of a join gives its parts views of one buffer. Only where each lies in its own place does that serve.
static void parts_that_lie_side_by_side_are_not_copied(void) {
    static const struct {
        int order[3];
        double wanted[3];
    } cases[] = {{{0, 1, 2}, {1, 2, 3}}, {{1, 0, 2}, {2, 1, 3}}, {{0, 2, 1}, {1, 3, 2}}, {{0, 2, 2}, {1, 0, 5}},
                 {{1, 1, 2}, {0, 3, 3}}, {{0, 0, 0}, {6, 0, 0}}, {{0, 1, 1}, {1, 5, 0}}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        begin_case("case %zu", i);
        wk_tensor *x = leaf(0, 0, 0);
        wk_tensor *parts[3];
        for (int j = 0; j < 3; j++) parts[j] = wk_narrow(x, 0, cases[i].order[j], 1);

        wk_tensor *given = constant(1, 2, 3);
        expect_ok(wk_backward(wk_cat(parts, 3, 0), WK_OPTIONS(wk_backward_options, .gradient = given)));
        EXPECT_GRAD(x, cases[i].wanted[0], cases[i].wanted[1], cases[i].wanted[2]);
        EXPECT_VALUES(given, WK_F32, WK_SHAPE(3), 1, 2, 3);
    }
}

// With zeros for the queries and keys, each of 5 values has a fifth of the weight of 2 heads of 5 queries.
static void attention_writes_the_gradient_of_one_projection(void) {
    wk_tensor *x = wk_requires_grad_(wk_zeros(device, WK_F32, WK_SHAPE(2, 5, 32)), true);
    wk_tensor *parts[3];
    expect_ok(wk_split(x, 2, (int64_t[]){16, 8, 8}, 3, parts));

    wk_tensor *result = wk_attention(parts[0], parts[1], parts[2], WK_OPTIONS(wk_attention_options, .heads = 2));
    assert_int_equal(kernels_in_backward(result), 1);
    wk_tensor *sums = wk_sum(wk_reshape(wk_grad(x), WK_SHAPE(10, 4, 8)), WK_AXES(0, 2), false);
    EXPECT_VALUES(wk_round(sums), WK_F32, WK_SHAPE(4), 0, 0, 0, 160);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_long_chain_differentiates_and_dies),
        TEST(the_walk_frees_as_it_goes),
        TEST(logits_that_nobody_holds_become_their_gradient),
        TEST(only_what_is_needed_is_kept),
        TEST(memory_is_flat),
        TEST(a_weight_takes_one_product_in_its_own_layout),
        TEST(the_parts_of_a_split_share_one_buffer),
        TEST(parts_that_lie_side_by_side_are_not_copied),
        TEST(attention_writes_the_gradient_of_one_projection),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
