// The function's tensors have storages of their own, over the operands' memory. So it cannot write an input, and its
// ops do not count as further writes, which would make what a capture saved seem to have changed.
#include "ops/custom_cpu.h"

#include "core/custom.h"
#include "ops/operands.h"

static wk_tensor *tensor_over(const wk_view *operand) {
    wk_view view = *operand;
    if (wk_storage_create(operand->storage->device, 0, false, &view.storage) != WK_OK) return wk_error_tensor();

    view.storage->whole = wk_storage_retain(operand->storage);
    view.storage->buffer = operand->storage->buffer;
    view.storage->bytes = operand->storage->bytes;
    view.storage->borrowed = true;
    wk_tensor *tensor = wk_tensor_from_view(&view);
    wk_storage_release(view.storage);
    return tensor;
}

// A routine's results have their memory only during the call, and the function may keep its tensors, as a traceback
// does in Python. So it gets copies of those.
static bool is_fleeting(const wk_view *operand) {
    return operand->storage->capture != NULL;
}

static wk_status call_function(const wk_custom_work *work, wk_tensor *const *tensors) {
    wk_launch_options launch = work->launch;
    launch.inputs = tensors;
    launch.outputs = tensors + launch.input_count;

    const wk_status status = work->op->options.cpu(work->op->options.context, &launch);
    if (status == WK_OK) return WK_OK;
    return wk_fail(status, "the CPU function of %s failed: %s", work->op->program->name, wk_last_error());
}

wk_status wk_run_custom_on_cpu(const wk_call *call) {
    const wk_custom_work *work = call->attributes.custom.work;
    const wk_view *views[WK_CUSTOM_MAX_TENSORS];
    const int count = wk_custom_views(call, views);

    const wk_scope scope = wk_scope_begin();
    const bool was_recording = wk_set_grad_enabled(false);
    wk_status status = WK_OK;
    wk_tensor *operands[WK_CUSTOM_MAX_TENSORS];
    wk_tensor *given[WK_CUSTOM_MAX_TENSORS];
    for (int i = 0; status == WK_OK && i < count; i++) {
        operands[i] = tensor_over(views[i]);
        given[i] = is_fleeting(views[i]) ? wk_clone(operands[i]) : operands[i];
        status = wk_check(given[i]);
        if (status == WK_OK) given[i]->view.storage->read_only = i < work->launch.input_count;
    }

    if (status == WK_OK) status = call_function(work, given);
    for (int i = 0; status == WK_OK && i < count; i++)
        if (i >= work->launch.input_count && given[i] != operands[i])
            status = wk_check(wk_copy_(operands[i], given[i]));

    wk_set_grad_enabled(was_recording);
    wk_scope_end(scope);
    return status;
}
