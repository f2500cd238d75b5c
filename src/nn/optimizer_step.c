// An optimizer's step. It checks and gathers its operands first, so that a refusal changes nothing.
#include <float.h>
#include <math.h>

#include <wick/autograd.h>
#include <wick/trace.h>

#include "core/array.h"
#include "core/capture.h"
#include "core/options.h"
#include "nn/optimizer.h"

static const char FUNCTION[] = "wk_optimizer_step";

wk_status wk_optimizer_backward(wk_optimizer *optimizer, wk_tensor *loss) {
    if (!optimizer) return wk_fail_null("wk_optimizer_backward", "optimizer");
    if (wk_check_operand("wk_optimizer_backward", loss) != WK_OK) return wk_last_status();
    if (wk_numel(loss) != 1)
        return wk_fail(WK_INVALID, "wk_optimizer_backward: the loss must be one number, not %s", WK_SIZES_TEXT(loss));

    const wk_scope scope = wk_scope_begin();
    wk_tensor *scale = wk_reshape(wk_select(optimizer->loss_scale, 0, 0), wk_shape_of(loss));
    scale = wk_cast(wk_to(scale, wk_device_of(loss)), wk_dtype_of(loss));
    const wk_status status = wk_backward(loss, WK_OPTIONS(wk_backward_options, .gradient = scale));
    wk_scope_end(scope);
    return status;
}

// `tensor` itself if it lies in memory as `layout` says, else a copy that does.
static wk_tensor *laid_out_as(wk_tensor *tensor, wk_view layout) {
    if (wk_check(tensor) != WK_OK) return tensor;

    layout.storage = tensor->view.storage;
    layout.offset = tensor->view.offset;
    if (wk_views_equal(&layout, &tensor->view)) return tensor;

    wk_tensor *room = wk_empty_as(tensor, wk_shape_of(tensor));
    if (wk_check(room) != WK_OK) return room;

    layout.storage = room->view.storage;
    layout.offset = 0;
    return wk_copy_(wk_tensor_from_view(&layout), tensor);
}

// wk_set_data may have changed it.
static wk_status check_unchanged(const wk_optimizer *optimizer, const wk_member *member) {
    const wk_view *now = &member->parameter->view;
    if (now->storage->device == optimizer->device && now->dtype == member->layout.dtype &&
        now->rank == member->layout.rank && memcmp(now->sizes, member->layout.sizes, now->rank * sizeof(int64_t)) == 0)
        return wk_check_writable(FUNCTION, member->parameter);
    return wk_fail(WK_INVALID, "%s: '%s' has another device, dtype or shape than when the optimizer was made", FUNCTION,
                   member->name);
}

// Leaves NULL for a member with no gradient or no elements.
static wk_status gather(const wk_optimizer *optimizer, wk_tensor **gradients, wk_tensor **parameters) {
    for (int row = 0; row < optimizer->count; row++) {
        const wk_member *member = &optimizer->members[row];
        if (!wk_has_grad(member->parameter) || wk_numel(member->parameter) == 0) continue;
        if (check_unchanged(optimizer, member) != WK_OK) return wk_last_status();

        wk_tensor *gradient = wk_grad(member->parameter);
        if (wk_check_alike(FUNCTION, WK_OP_UPDATE, 2, 2, (wk_tensor *[]){member->parameter, gradient}) != WK_OK)
            return wk_last_status();
        if (wk_numel(gradient) != wk_numel(member->parameter))
            return wk_fail(WK_INVALID, "%s: the gradient of '%s' has another shape", FUNCTION, member->name);

        gradients[row] = laid_out_as(gradient, member->layout);
        parameters[row] = laid_out_as(member->parameter, member->layout);
        if (wk_check(gradients[row]) != WK_OK || wk_check(parameters[row]) != WK_OK) return wk_last_status();
    }
    return WK_OK;
}

// A new tensor for each change, since a graph may hold the old one.
static wk_status note_present(wk_optimizer *optimizer, wk_tensor *const *gradients) {
    bool changed = !optimizer->present;
    for (int row = 0; row < optimizer->count; row++) {
        changed |= optimizer->had_gradient[row] != (gradients[row] != NULL);
        optimizer->had_gradient[row] = gradients[row] != NULL;
    }
    if (!changed) return WK_OK;

    wk_release(optimizer->present);
    wk_tensor *present = wk_from_data(optimizer->device, WK_BOOL, WK_SHAPE(optimizer->count), optimizer->had_gradient);
    optimizer->present = wk_check(present) == WK_OK ? wk_retain(present) : NULL;
    return wk_check(present);
}

static wk_status plan(const wk_optimizer *optimizer, const wk_step_options *options, wk_tensor *const *gradients) {
    const bool clips = optimizer->max_grad_norm > 0;
    const bool measures = clips || optimizer->scales_loss || options->loss_scale;
    wk_tensor *sums = measures ? wk_sums_of_squares(optimizer->device, optimizer->count, gradients) : NULL;

    const wk_plan_parameters how = {
        .count = (uint32_t)optimizer->count,
        .parts = (uint32_t)wk_numel(sums),
        .rule = optimizer->algorithm,
        .measures = measures,
        .factor = options->gradient_factor != 0 ? (float)options->gradient_factor : 1,
        .max_norm = clips && optimizer->max_grad_norm < FLT_MAX ? (float)optimizer->max_grad_norm : INFINITY,
    };
    wk_tensor *loss_scale = options->loss_scale ? options->loss_scale : optimizer->loss_scale;
    return wk_check(wk_apply(&(wk_application){
        .op = WK_OP_PLAN_UPDATE,
        .inputs = {optimizer->settings, optimizer->present, loss_scale, sums},
        .outputs = {optimizer->plans, optimizer->norm, optimizer->updates, optimizer->steps},
        .attributes.update.plan = how,
    }));
}

static wk_status update(const wk_optimizer *optimizer, const wk_bundle *bundle, wk_tensor *const *gradients,
                        wk_tensor *const *parameters) {
    wk_application call = {.op = WK_OP_UPDATE, .attributes.update.bundle.moments = optimizer->moments};
    call.inputs[WK_BUNDLE] = optimizer->plans;
    call.outputs[WK_BUNDLE] = bundle->state;

    int count = 0;
    for (int i = 0; i < bundle->count; i++) {
        const int row = bundle->rows[i];
        if (!gradients[row]) continue;

        call.inputs[count] = gradients[row];
        call.outputs[count] = parameters[row];
        call.attributes.update.bundle.starts[count] = optimizer->members[row].start;
        call.attributes.update.bundle.rows[count++] = row;
    }
    return count > 0 ? wk_check(wk_apply(&call)) : WK_OK;
}

static wk_status step(wk_optimizer *optimizer, const wk_step_options *options, wk_tensor **gradients,
                      wk_tensor **parameters) {
    wk_status status = gather(optimizer, gradients, parameters);
    if (status == WK_OK) status = note_present(optimizer, gradients);
    if (status == WK_OK) status = plan(optimizer, options, gradients);
    for (int i = 0; status == WK_OK && i < optimizer->bundle_count; i++)
        status = update(optimizer, &optimizer->bundles[i], gradients, parameters);

    for (int row = 0; status == WK_OK && row < optimizer->count; row++) {
        wk_tensor *parameter = optimizer->members[row].parameter;
        if (parameters[row] && parameters[row] != parameter) status = wk_check(wk_copy_(parameter, parameters[row]));
        if (status == WK_OK && !options->keep_gradients) status = wk_set_grad(parameter, NULL);
    }

    if (status != WK_OK || !optimizer->scales_loss || options->loss_scale) return status;
    return wk_check(wk_update_loss_scale_(optimizer->loss_scale, optimizer->norm, &optimizer->scaling));
}

static wk_status read_step_options(const wk_optimizer *optimizer, wk_step_options *options,
                                   const wk_step_options *given) {
    if (!optimizer) return wk_fail_null(FUNCTION, "optimizer");

    const wk_status status = wk_read_options(FUNCTION, options, sizeof *options, given);
    if (status != WK_OK) return status;
    if (!(fabs(options->gradient_factor) <= FLT_MAX))
        return wk_fail(WK_INVALID, "%s: gradient_factor cannot be %g", FUNCTION, options->gradient_factor);
    return options->loss_scale ? wk_check_loss_scale(FUNCTION, options->loss_scale, optimizer->norm) : WK_OK;
}

wk_status wk_optimizer_step(wk_optimizer *optimizer, const wk_step_options *given) {
    wk_step_options options = {0};
    wk_status status = read_step_options(optimizer, &options, given);
    wk_tensor **operands =
        status == WK_OK ? (wk_tensor **)calloc(2 * (size_t)optimizer->count, sizeof(wk_tensor *)) : NULL;

    if (operands) {
        const wk_scope scope = wk_scope_begin();
        const bool recording = wk_set_grad_enabled(false);
        const wk_span_id span = wk_span_begin("optimizer");
        status = step(optimizer, &options, operands, operands + optimizer->count);
        wk_span_end(span);
        wk_set_grad_enabled(recording);
        wk_scope_end(scope);
        free((void *)operands);
    } else if (status == WK_OK) {
        status = wk_fail_host_memory();
    }

    if (status != WK_OK) wk_capture_note_failure();
    return status;
}
