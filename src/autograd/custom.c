// Custom gradients. What one saves follows its inputs in the node, as inputs that lead nowhere.
#include "autograd/node.h"

#include "autograd/watch.h"
#include "core/array.h"
#include "core/options.h"
#include "ops/operands.h"

typedef struct custom {
    wk_status (*backward)(const wk_gradient_call *call);
    void *context;
    void (*release)(void *context);
    int input_count;
    char name[];
} custom;

static _Thread_local bool is_spending;

bool wk_is_spending_saved(void) {
    return is_spending;
}

static bool is_float(wk_dtype dtype) {
    return WK_REALS >> dtype & 1;
}

static wk_status call_backward(const wk_step *step, wk_tensor **output_grads) {
    const custom *function = step->settings;
    for (int i = 0; i < step->node->output_count; i++) {
        const wk_form *form = &step->node->outputs[i].form;
        if (!is_float(form->layout.dtype)) continue;

        // The callee gets handles of its own, so that it can give them a history.
        output_grads[i] = step->output_grads[i] ? wk_detach(step->output_grads[i])
                                                : wk_zeros(form->device, form->layout.dtype,
                                                           wk_make_shape(form->layout.sizes, form->layout.rank));
        if (wk_check(output_grads[i]) != WK_OK) return wk_last_status();
    }

    is_spending = step->node->spent;
    const wk_status status = function->backward(&(wk_gradient_call){
        function->context, step->inputs + function->input_count, output_grads, step->needed, step->grads});
    wk_set_grad_enabled(false);
    return status == WK_OK ? WK_OK : wk_fail(status, "the gradient of %s failed: %s", function->name, wk_last_error());
}

static void custom_backward(const wk_step *step) {
    wk_tensor **output_grads = (wk_tensor **)calloc((size_t)step->node->output_count, sizeof(wk_tensor *));
    const wk_status status = output_grads ? call_backward(step, output_grads) : wk_fail_host_memory();
    free((void *)output_grads);

    wk_tensor *error = status == WK_OK ? NULL : wk_error_tensor();
    for (int i = 0; error && i < step->count; i++) step->grads[i] = error;
}

static const wk_rule custom_rule = {.backward = custom_backward};

static void release_custom(void *settings) {
    const custom *function = settings;
    if (function->release) function->release(function->context);
}

static wk_status check_list(const char *what, int count, wk_tensor *const *tensors, bool takes_null) {
    if (count < 0 || count > INT32_MAX / 2 || (count > 0 && !tensors))
        return wk_fail(WK_INVALID, "wk_custom_gradient: there is no list of %d %s", count, what);

    for (int i = 0; i < count; i++)
        if ((tensors[i] || !takes_null) && wk_check_any_operand("wk_custom_gradient", tensors[i]) != WK_OK)
            return wk_last_status();
    return WK_OK;
}

static wk_node *new_custom(int input_count, int output_count, const wk_custom_gradient_options *options) {
    const char *name = options->name ? options->name : "a custom op";
    const size_t name_bytes = strlen(name) + 1;
    wk_node *node = wk_node_new(input_count + options->saved_count, output_count, sizeof(custom) + name_bytes);
    if (!node) return NULL;

    custom *function = node->settings;
    *function = (custom){options->backward, options->context, options->release, input_count};
    node->name = memcpy(function->name, name, name_bytes);
    node->rule = &custom_rule;
    node->release_settings = release_custom;
    return node;
}

static wk_status link_inputs(wk_node *node, int count, wk_tensor *const *inputs,
                             const wk_custom_gradient_options *options) {
    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < count; i++) status = wk_link_input(node, i, inputs[i]);
    for (int i = 0; status == WK_OK && i < options->saved_count; i++)
        if (options->saved[i]) status = wk_save_for_gradient(&node->inputs[count + i].saved, options->saved[i]);
    return status;
}

static wk_tensor *new_output(wk_node *node, int place, const wk_tensor *output, int count, wk_tensor *const *inputs) {
    wk_tensor *result = wk_tensor_from_view(&output->view);
    if (!node || !is_float(wk_dtype_of(result))) return result;

    wk_set_history(result, node, place);
    node->outputs[place].version = wk_storage_version(result->view.storage);
    for (int i = 0; i < count; i++)
        result->shares_input |= inputs[i] && inputs[i]->view.storage == result->view.storage;
    return result;
}

static void mark_shared_outputs(int count, wk_tensor *const *outputs) {
    for (int i = 0; i < count; i++)
        for (int other = 0; outputs[i]->node && !outputs[i]->shares_input && other < count; other++)
            outputs[i]->shares_input = other != i && outputs[other]->view.storage == outputs[i]->view.storage;
}

wk_status wk_custom_gradient(wk_tensor *const *inputs, int input_count, wk_tensor **outputs, int output_count,
                             const wk_custom_gradient_options *given) {
    wk_custom_gradient_options options;
    wk_status status = wk_read_options("wk_custom_gradient", &options, sizeof options, given);
    if (status == WK_OK) status = check_list("inputs", input_count, inputs, true);
    if (status == WK_OK) status = check_list("outputs", output_count, outputs, false);
    if (status == WK_OK) status = check_list("saved tensors", options.saved_count, options.saved, true);
    if (status == WK_OK && !options.backward) status = wk_fail(WK_INVALID, "wk_custom_gradient: `backward` is NULL");

    bool tracked = false;
    for (int i = 0; status == WK_OK && i < input_count; i++) tracked |= wk_is_tracked(inputs[i]);

    wk_node *node = NULL;
    if (tracked && wk_is_grad_enabled()) {
        node = new_custom(input_count, output_count, &options);
        status = node ? link_inputs(node, input_count, inputs, &options) : WK_NO_MEMORY;
    }

    for (int i = 0; outputs && i < output_count; i++) {
        outputs[i] = status == WK_OK ? new_output(node, i, outputs[i], input_count, inputs) : wk_error_tensor();
        status = outputs[i]->status;
    }
    if (status == WK_OK && node) mark_shared_outputs(output_count, outputs);
    if (!node && options.release) options.release(options.context);
    wk_node_release(node);
    return status;
}
