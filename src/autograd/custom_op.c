// A custom op is recorded as a custom gradient, whose inputs are the op's and then the outputs' former values. Each
// output then takes over the history of its result.
#include "autograd/custom_op.h"

#include "autograd/node.h"

static bool is_float(const wk_tensor *tensor) {
    return WK_REALS >> wk_dtype_of(tensor) & 1;
}

wk_status wk_check_custom_op_history(const wk_custom_op *op, const wk_launch_options *launch, bool *records) {
    bool tracked = false;
    bool gives_floats = false;
    for (int i = 0; i < launch->input_count; i++) tracked |= wk_is_tracked(launch->inputs[i]);
    for (int i = 0; i < launch->output_count; i++) {
        tracked |= wk_is_tracked(launch->outputs[i]);
        gives_floats |= is_float(launch->outputs[i]);
    }

    const char *name = op->program->name;
    *records = tracked && gives_floats && wk_is_grad_enabled();
    if (*records && !op->options.backward)
        return wk_fail(WK_UNSUPPORTED,
                       "%s has no gradient, but an operand requires one; detach it, or turn recording off", name);

    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < launch->output_count; i++)
        if (is_float(launch->outputs[i])) status = wk_check_in_place(name, launch->outputs[i], *records);
    return status;
}

static wk_status backward(const wk_gradient_call *given) {
    const wk_custom_work *work = given->context;
    wk_launch_options launch = work->launch;
    launch.inputs = given->saved;
    launch.outputs = given->saved + launch.input_count;

    wk_gradient_call call = *given;
    call.context = work->op->options.context;
    wk_status status = work->op->options.backward(&launch, &call);
    for (int i = 0; status == WK_OK && i < launch.input_count + launch.output_count; i++) {
        if (!call.needs_input_grad[i] || call.input_grads[i] || work->also_inputs >> i & 1) continue;

        const bool is_input = i < launch.input_count;
        status = wk_fail(WK_INVALID, "it gave none for %s %d, which needs one; give zeros if that is meant",
                         is_input ? "input" : "the former value of output", is_input ? i : i - launch.input_count);
    }
    return status;
}

static void release(void *work) {
    wk_custom_work_release(work);
}

static bool is_input(const wk_launch_options *launch, const wk_tensor *tensor) {
    for (int i = 0; i < launch->input_count; i++)
        if (launch->inputs[i] == tensor) return true;
    return false;
}

wk_status wk_record_custom_op(wk_custom_work *work, const wk_launch_options *launch, wk_tensor *const *values) {
    const int count = launch->input_count + launch->output_count;
    wk_tensor *sources[WK_CUSTOM_MAX_TENSORS];
    wk_tensor *saved[WK_CUSTOM_MAX_TENSORS];
    wk_tensor *results[WK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < launch->input_count; i++) {
        sources[i] = launch->inputs[i];
        saved[i] = values[i];
    }
    for (int i = 0; i < launch->output_count; i++) {
        results[i] = launch->outputs[i];
        sources[launch->input_count + i] = results[i];
        if (is_input(launch, results[i])) work->also_inputs |= 1U << (launch->input_count + i);
        saved[launch->input_count + i] = work->op->options.saves_outputs ? results[i] : NULL;
    }

    const wk_status status = wk_custom_gradient(sources, count, results, launch->output_count,
                                                WK_OPTIONS(wk_custom_gradient_options, .name = work->op->program->name,
                                                           .backward = backward, .saved_count = count, .saved = saved,
                                                           .context = wk_custom_work_retain(work), .release = release));
    if (status != WK_OK) return status;

    wk_node *node = NULL;
    wk_tensor *changed[WK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < launch->output_count; i++) {
        changed[i] = results[i]->node ? launch->outputs[i] : NULL;
        if (changed[i]) node = results[i]->node;
    }
    return wk_change_histories(launch->output_count, changed, node);
}
