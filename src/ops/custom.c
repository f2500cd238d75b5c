// Running a custom op: checking the launch, and bringing its tensors to the layout that the kernel expects.
#include "core/custom.h"

#include "autograd/custom_op.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/last_error.h"
#include "core/options.h"
#include "ops/custom_cpu.h"
#include "ops/operands.h"

enum { MOST_THREADS = 1024, MOST_THREADGROUP_BYTES = 32 << 10 };

static wk_status check_counts(const char *name, const wk_launch_options *launch) {
    if (launch->input_count < 0 || (launch->input_count > 0 && !launch->inputs))
        return wk_fail(WK_INVALID, "%s: there is no list of %d inputs", name, launch->input_count);
    if (launch->output_count < 1 || !launch->outputs) return wk_fail(WK_INVALID, "%s: an op needs an output", name);
    if (launch->input_count > WK_CUSTOM_MAX_TENSORS - launch->output_count)
        return wk_fail(WK_UNSUPPORTED, "%s: %d inputs and %d outputs are more than the limit of %d tensors", name,
                       launch->input_count, launch->output_count, WK_CUSTOM_MAX_TENSORS);
    return WK_OK;
}

// Lists the inputs and then the outputs, and fills the rest with NULL.
static void gather(const wk_launch_options *launch, wk_tensor *tensors[WK_CUSTOM_MAX_TENSORS]) {
    for (int i = 0; i < WK_CUSTOM_MAX_TENSORS; i++) {
        const int output = i - launch->input_count;
        tensors[i] = output < 0 ? launch->inputs[i] : output < launch->output_count ? launch->outputs[output] : NULL;
    }
}

// Views that only interleave, such as the halves of each row, may well be apart.
static bool surely_overlap(const wk_tensor *a, const wk_tensor *b) {
    return wk_views_overlap(&a->view, &b->view) &&
           ((wk_is_contiguous(a) && wk_is_contiguous(b)) ||
            (a->view.storage == b->view.storage && a->view.offset == b->view.offset));
}

static wk_status check_outputs(const char *name, const wk_launch_options *launch) {
    for (int i = 0; i < launch->output_count; i++) {
        const wk_status status = wk_check_writable(name, launch->outputs[i]);
        if (status != WK_OK) return status;

        for (int other = 0; other < i; other++)
            if (surely_overlap(launch->outputs[i], launch->outputs[other]))
                return wk_fail(WK_INVALID, "%s: outputs %d and %d share memory", name, other, i);
    }
    return WK_OK;
}

static wk_status check_arguments(const wk_custom_op *op, const wk_launch_options *launch, wk_tensor *const *tensors) {
    const char *name = op->program->name;
    if (launch->template_count < 0 || (launch->template_count > 0 && !launch->templates))
        return wk_fail(WK_INVALID, "%s: there is no list of %d template arguments", name, launch->template_count);
    if (launch->template_count > WK_CUSTOM_MAX_TEMPLATES)
        return wk_fail(WK_UNSUPPORTED, "%s: %d template arguments are more than the limit of %d", name,
                       launch->template_count, WK_CUSTOM_MAX_TEMPLATES);
    for (int i = 0; i < launch->template_count; i++) {
        const wk_dtype dtype = launch->templates[i].dtype;
        if (dtype != WK_NO_DTYPE && wk_check_dtype(name, WK_OP_CUSTOM, dtype) != WK_OK) return wk_last_status();
    }

    size_t room = WK_CUSTOM_MAX_PARAMETER_BYTES;
    for (int i = 0; op->program->strided && i < launch->input_count + launch->output_count; i++)
        room -= (size_t)wk_rank(tensors[i]) * WK_CUSTOM_AXIS_BYTES;
    if (launch->parameter_bytes > room)
        return wk_fail(WK_UNSUPPORTED, "%s: parameters of %zu bytes are more than the limit of %zu", name,
                       launch->parameter_bytes, room);
    if (launch->parameter_bytes > 0 && !launch->parameters)
        return wk_fail(WK_INVALID, "%s: the parameters are NULL", name);
    return WK_OK;
}

// The product of at most three sizes, or -1 if they are malformed or that is over `most`.
static int64_t volume_within(const wk_shape *sizes, int64_t most) {
    if (sizes->rank < 0 || sizes->rank > 3) return -1;

    int64_t volume = 1;
    for (int axis = 0; axis < sizes->rank; axis++) {
        if (sizes->sizes[axis] < 0 || sizes->sizes[axis] > most) return -1;
        volume *= sizes->sizes[axis];
        if (volume > most) return -1;
    }
    return volume;
}

static wk_status check_grid(const char *name, const wk_launch_options *launch) {
    if (volume_within(&launch->threads, MOST_THREADS) < 1)
        return wk_fail(WK_INVALID, "%s: a threadgroup must have up to three axes and from 1 to %d threads", name,
                       MOST_THREADS);
    if (volume_within(&launch->groups, INT32_MAX) < 0)
        return wk_fail(WK_INVALID, "%s: a grid must have up to three axes and from 0 to 2^31 - 1 threadgroups", name);
    for (int axis = 0; axis < launch->groups.rank && axis < launch->threads.rank; axis++)
        if (launch->groups.sizes[axis] * launch->threads.sizes[axis] > UINT32_MAX)
            return wk_fail(WK_INVALID, "%s: axis %d of the grid has over 2^32 - 1 threads", name, axis);
    if (launch->threadgroup_bytes > MOST_THREADGROUP_BYTES)
        return wk_fail(WK_UNSUPPORTED, "%s: %zu bytes of threadgroup memory are more than the limit of %d", name,
                       launch->threadgroup_bytes, MOST_THREADGROUP_BYTES);
    return WK_OK;
}

static wk_status check_body(const wk_custom_op *op, const wk_launch_options *launch, wk_tensor *const *tensors) {
    const char *name = op->program->name;
    const wk_device *device = wk_device_of(tensors[0]);
    if (device->host_memory)
        return op->options.cpu ? WK_OK : wk_fail(WK_UNSUPPORTED, "%s has no CPU function, so it needs a GPU", name);

    if (!*op->program->text)
        return wk_fail(WK_UNSUPPORTED, "%s has no source, so it cannot run on %s", name, device->name);
    if (launch->groups.rank == 0 || launch->threads.rank == 0)
        return wk_fail(WK_INVALID, "%s: a launch on %s needs its groups and its threads", name, device->name);

    bool has_f64 = false;
    for (int i = 0; i < launch->input_count + launch->output_count; i++) has_f64 |= wk_dtype_of(tensors[i]) == WK_F64;
    for (int i = 0; i < launch->template_count; i++) has_f64 |= launch->templates[i].dtype == WK_F64;
    return has_f64 ? wk_fail(WK_UNSUPPORTED, "%s: a kernel cannot take f64, which Metal lacks", name) : WK_OK;
}

static wk_status dispatch(wk_custom_work *work, int count, wk_tensor *const *tensors) {
    const wk_view *more[WK_CUSTOM_MAX_TENSORS];
    wk_call call = {.op = WK_OP_CUSTOM,
                    .attributes.custom = {.name = work->op->program->name, .work = work, .more = more}};
    wk_custom_attributes *custom = &call.attributes.custom;

    for (int i = 0; i < count; i++) {
        const int output = i - work->launch.input_count;
        const wk_view *view = &tensors[i]->view;
        if (output < 0 && i < WK_MAX_INPUTS)
            call.inputs[i] = view;
        else if (output < 0)
            more[custom->more_inputs++] = view;
        else if (output < WK_MAX_OUTPUTS)
            call.outputs[output] = view;
        else
            more[custom->more_inputs + custom->more_outputs++] = view;
    }
    return wk_dispatch(&call);
}

// A GPU's buffers start at aligned places, but the CPU may have borrowed any address.
static bool is_aligned(const wk_view *view) {
    const uintptr_t start = view->storage->device->host_memory ? (uintptr_t)view->storage->buffer.handle : 0;
    return (start + wk_view_byte_offset(view)) % WK_CUSTOM_ALIGNMENT == 0;
}

static bool suits_kernel(const wk_custom_op *op, const wk_tensor *tensor) {
    if (op->program->strided) return true;
    return wk_is_contiguous(tensor) && is_aligned(&tensor->view);
}

static wk_tensor *packed_copy(wk_tensor *tensor) {
    return wk_copy_(wk_empty_as(tensor, wk_shape_of(tensor)), tensor);
}

// Inside a scope, with recording off. Inputs that the outputs would overwrite are replaced by copies in `tensors`.
static wk_status run(wk_custom_work *work, wk_tensor **tensors) {
    const int input_count = work->launch.input_count;
    const int count = input_count + work->launch.output_count;
    wk_tensor *given[WK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < count; i++) {
        bool overwritten = false;
        for (int output = input_count; i < input_count && output < count; output++)
            overwritten |= wk_views_overlap(&tensors[i]->view, &tensors[output]->view);

        given[i] = overwritten || !suits_kernel(work->op, tensors[i]) ? packed_copy(tensors[i]) : tensors[i];
        if (wk_check(given[i]) != WK_OK) return wk_last_status();
        if (overwritten) tensors[i] = given[i];
    }

    const bool idle = !wk_device_of(tensors[0])->host_memory && volume_within(&work->launch.groups, INT32_MAX) == 0;
    wk_status status = idle ? WK_OK : dispatch(work, count, given);
    for (int i = 0; status == WK_OK && i < count; i++)
        if (i >= input_count && given[i] != tensors[i]) status = wk_check(wk_copy_(tensors[i], given[i]));
    return status;
}

static wk_status check_launch(const wk_custom_op *op, const wk_launch_options *launch, wk_tensor **tensors) {
    const char *name = op->program->name;
    wk_status status = check_counts(name, launch);
    if (status != WK_OK) return status;

    const int count = launch->input_count + launch->output_count;
    gather(launch, tensors);
    status = wk_check_operands(name, count, count, tensors);
    if (status == WK_OK) status = check_outputs(name, launch);
    if (status == WK_OK) status = check_arguments(op, launch, tensors);
    if (status == WK_OK) status = check_grid(name, launch);
    return status == WK_OK ? check_body(op, launch, tensors) : status;
}

wk_tensor *wk_custom_op_run(wk_custom_op *op, const wk_launch_options *given) {
    if (!op) {
        wk_fail_null("wk_custom_op_run", "op");
        return wk_error_tensor();
    }

    wk_launch_options launch;
    wk_tensor *tensors[WK_CUSTOM_MAX_TENSORS];
    bool records = false;
    if (wk_read_options("wk_custom_op_run", &launch, sizeof launch, given) != WK_OK ||
        check_launch(op, &launch, tensors) != WK_OK || wk_check_custom_op_history(op, &launch, &records) != WK_OK)
        return wk_error_tensor();

    wk_custom_work *work = wk_custom_work_new(op, &launch);
    if (!work) return wk_error_tensor();
    work->run_on_cpu = wk_run_custom_on_cpu;

    const wk_scope scope = wk_scope_begin();
    const bool was_recording = wk_set_grad_enabled(false);
    wk_status status = run(work, tensors);
    wk_set_grad_enabled(was_recording);
    if (status == WK_OK && records) status = wk_record_custom_op(work, &launch, tensors);
    wk_scope_end(scope);

    wk_custom_work_release(work);
    return status == WK_OK ? wk_tensor_again(launch.outputs[0]) : wk_error_tensor();
}
