// A sequence of calls on the CPU, with their gradients, eagerly or in a graph.
#include "fuzz/calls.h"

enum { MOST_CALLS = 24 };

static wk_tensor *product(void *context, wk_tensor *const *inputs) {
    (void)context;
    return wk_mul(inputs[0], inputs[1]);
}

static wk_tensor *doubled(void *context, wk_tensor *gradient) {
    (void)context;
    return wk_add_(gradient, gradient);
}

static wk_tensor *call_autograd(void) {
    wk_tensor *tensors[] = {any_tensor(), any_tensor()};
    wk_tensor *x = tensors[0];
    wk_tensor *gradients[2];

    switch (take_below(8)) {
    case 0:
        return wk_recompute(product, NULL, tensors, 2, NULL);
    case 1:
        return wk_detach_(x);
    case 2:
        return wk_clip_grad_norm_(tensors, 2 - (int)take_below(4), take_real());
    case 3:
        wk_gradients(wk_sum(any_tensor(), WK_ALL_AXES, false), tensors, 2,
                     WK_OPTIONS(wk_backward_options, .retain_graph = take_flag()), gradients);
        return gradients[take_flag()];
    case 4:
        return wk_retain_grad(x) == WK_OK ? x : wk_error_tensor();
    case 5:
        return wk_add_grad_filter(x, doubled, NULL, NULL) == WK_OK ? x : wk_error_tensor();
    default:
        return (take_flag() ? wk_set_data : wk_set_grad)(x, tensors[1]) == WK_OK ? x : wk_error_tensor();
    }
}

static wk_tensor *call_one(void) {
    static wk_tensor *(*const families[])(void) = {
        call_creation, call_elementwise, call_view,      call_view,     call_rearranging, call_reduction,
        call_indexing, call_product,     call_attention, call_cache,    call_norm,        call_loss,
        call_spatial,  call_layer,       call_model,     call_autograd,
    };
    start_call();
    wk_tensor *result = families[take_below(COUNT_OF(families))]();
    require(result, "a tensor is never NULL");
    if (wk_check(result) == WK_OK || !take_below(16)) keep(result);
    return result;
}

// Results that the scope has dropped are the graph's own, and so may be fused.
static wk_tensor *call_in_graph(void) {
    wk_tensor *input = any_tensor();
    if (!went_well(wk_capture_begin(wk_device_open("cpu")) == WK_OK)) return input;

    const wk_scope scope = wk_scope_begin();
    forget_results();
    keep(input);
    wk_tensor *result = input;
    for (unsigned count = 1 + take_below(4); count > 0; count--) result = call_one();
    result = wk_scope_keep(scope, result);
    forget_results();

    wk_graph *graph = wk_capture_end();
    bool ran = went_well(graph);
    for (int turn = 0; ran && turn < 2; turn++) ran = went_well(wk_graph_run(graph) == WK_OK);
    wk_graph_free(graph);
    if (ran) keep(result);
    return ran ? result : input;
}

static void differentiate(wk_tensor *result) {
    enum { MOST_VALUES = 1 << 14 };
    if (!wk_requires_grad(result) || wk_numel(result) > MOST_VALUES || take_below(4) == 3) return;

    wk_tensor *gradient = wk_ones(wk_device_of(result), wk_dtype_of(result), wk_shape_of(result));
    const wk_backward_options *options =
        WK_OPTIONS(wk_backward_options, .gradient = gradient, .retain_graph = take_flag());
    went_well(wk_backward(result, options) == WK_OK);
}

static void print(wk_tensor *result) {
    char *text = wk_to_string(result);
    went_well(text);
    wk_free(text);
}

int run_calls(bytes input) {
    wk_device *cpu = wk_device_open("cpu");
    const size_t used = wk_device_memory(cpu, WK_MEMORY_USED);
    const wk_scope scope = wk_scope_begin();
    start_arguments(input);

    int results = 0;
    for (int count = 0; count < MOST_CALLS && has_arguments(); count++) {
        const unsigned manner = take_below(16);
        wk_tensor *result = manner == 15 ? call_in_graph() : call_one();
        if (!use_tensor(result)) continue;

        results++;
        differentiate(result);
        if (manner == 14) print(result);
    }

    wk_scope_end(scope);
    require(wk_device_memory(cpu, WK_MEMORY_USED) == used, "every tensor has been freed");
    wk_empty_cache(cpu);
    return results;
}
