// Tensors' gradients, and the hooks that hear of them. Nothing is released under a keeper's lock, since that may call
// the user's code.
#include "autograd/keeper.h"

#include "autograd/hooks.h"
#include "autograd/watch.h"
#include "core/array.h"

typedef struct kept {
    wk_tensor *gradient;
    bool accepts;
    wk_hook *hooks;
} kept;

wk_node *wk_keeper_of(wk_tensor *tensor) {
    if (tensor->keeper) return tensor->keeper;

    wk_node *keeper = wk_node_new(0, 1, sizeof(kept));
    if (!keeper) return NULL;
    keeper->is_keeper = true;
    keeper->outputs[0].form = wk_form_of(tensor);
    return tensor->keeper = keeper;
}

void wk_keeper_accept(wk_node *keeper, bool accepts) {
    wk_lock_take(&keeper->lock);
    ((kept *)keeper->settings)->accepts = accepts;
    wk_lock_give(&keeper->lock);
}

void wk_keeper_reform(wk_node *keeper, const wk_tensor *tensor) {
    wk_lock_take(&keeper->lock);
    keeper->outputs[0].form = wk_form_of(tensor);
    wk_lock_give(&keeper->lock);
}

void wk_keeper_close(wk_node *keeper) {
    kept *state = keeper->settings;
    wk_lock_take(&keeper->lock);
    wk_tensor *former = state->gradient;
    state->gradient = NULL;
    state->accepts = false;
    wk_lock_give(&keeper->lock);

    wk_release(former);
    wk_hooks_clear(keeper, &state->hooks);
    wk_hooks_clear(keeper, &keeper->outputs[0].filters);
}

static bool has_sizes(const wk_tensor *tensor, const wk_view *layout) {
    return wk_rank(tensor) == layout->rank &&
           memcmp(tensor->view.sizes, layout->sizes, (size_t)layout->rank * sizeof *layout->sizes) == 0;
}

static bool fits(const wk_tensor *gradient, const wk_form *form) {
    return wk_device_of(gradient) == form->device && wk_dtype_of(gradient) == form->layout.dtype &&
           has_sizes(gradient, &form->layout);
}

// A gradient lies in memory as its tensor does, if that is dense. One that does, and is no one else's, is not copied.
static wk_tensor *first_gradient(wk_tensor *gradient, const wk_form *form) {
    const wk_view *layout = &form->layout;
    const bool dense = wk_is_dense(layout);
    const bool placed = dense ? wk_same_strides(&gradient->view, layout) : wk_is_contiguous(gradient);
    if (placed && fits(gradient, form) && wk_is_ours_alone(gradient)) return gradient;

    wk_tensor *copy = wk_empty(form->device, layout->dtype, wk_shape_of(gradient));
    if (dense && copy->status == WK_OK) memcpy(copy->view.strides, layout->strides, sizeof layout->strides);
    return wk_copy_(copy, gradient);
}

static wk_status accumulate(wk_node *keeper, wk_tensor *gradient) {
    kept *state = keeper->settings;
    const wk_form *form = &keeper->outputs[0].form;
    if (!has_sizes(gradient, &form->layout) || (state->gradient && !fits(state->gradient, form)))
        return wk_fail(WK_INVALID, "a tensor has been given other data, which its gradient does not fit");
    if (state->gradient) return wk_check(wk_add_(state->gradient, wk_to(gradient, form->device)));

    wk_tensor *first = first_gradient(gradient, form);
    if (wk_check(first) != WK_OK) return wk_last_status();
    state->gradient = wk_retain(first);
    return WK_OK;
}

wk_status wk_keeper_add(wk_node *keeper, wk_tensor *gradient) {
    kept *state = keeper->settings;
    const wk_scope scope = wk_scope_begin();

    wk_lock_take(&keeper->lock);
    wk_status status = state->accepts ? accumulate(keeper, gradient) : WK_OK;
    wk_tensor *total = status == WK_OK && state->accepts && state->hooks ? wk_retain(state->gradient) : NULL;
    wk_lock_give(&keeper->lock);
    wk_release(gradient);

    if (total) status = wk_hooks_call(keeper, &state->hooks, &total);
    wk_release(total);
    wk_scope_end(scope);
    return status;
}

// With a reference for the caller; NULL if there is none.
static wk_tensor *gradient_of(const wk_tensor *tensor) {
    wk_node *keeper = tensor ? tensor->keeper : NULL;
    if (!keeper) return NULL;

    wk_tell_watcher(WK_GRADIENT_READ, tensor);
    wk_lock_take(&keeper->lock);
    wk_tensor *gradient = wk_retain(((kept *)keeper->settings)->gradient);
    wk_lock_give(&keeper->lock);
    return gradient;
}

bool wk_has_grad(const wk_tensor *tensor) {
    wk_tensor *gradient = gradient_of(tensor);
    const bool found = gradient != NULL;
    wk_release(gradient);
    return found;
}

wk_tensor *wk_grad(wk_tensor *tensor) {
    if (wk_check_operand("wk_grad", tensor) != WK_OK) return wk_error_tensor();

    wk_tensor *gradient = gradient_of(tensor);
    if (gradient) return wk_scope_adopt(gradient);

    wk_fail(WK_INVALID, "wk_grad: the tensor %s has no gradient, since %s", WK_SIZES_TEXT(tensor),
            !wk_is_tracked(tensor)                       ? "it does not require one"
            : wk_is_leaf(tensor) || tensor->retains_grad ? "no wk_backward has reached it"
                                                         : "it is not a leaf; call wk_retain_grad first");
    return wk_error_tensor();
}

wk_status wk_set_grad(wk_tensor *tensor, wk_tensor *gradient) {
    if (wk_check_any_operand("wk_set_grad", tensor) != WK_OK || (gradient && wk_check(gradient) != WK_OK))
        return wk_last_status();
    if (!gradient && !tensor->keeper) return WK_OK;
    if (gradient == tensor) return wk_fail(WK_INVALID, "wk_set_grad: a tensor cannot be its own gradient");

    const wk_form form = wk_form_of(tensor);
    if (gradient && !fits(gradient, &form))
        return wk_fail(WK_INVALID, "wk_set_grad: %s %s on %s cannot be the gradient of %s %s on %s",
                       wk_dtype_name(wk_dtype_of(gradient)), WK_SIZES_TEXT(gradient),
                       wk_device_name(wk_device_of(gradient)), wk_dtype_name(wk_dtype_of(tensor)),
                       WK_SIZES_TEXT(tensor), wk_device_name(form.device));

    wk_tell_watcher(WK_GRADIENT_SET, tensor);
    wk_node *keeper = wk_keeper_of(tensor);
    wk_tensor *alias = keeper && gradient ? wk_alias(gradient) : NULL;
    if (!keeper || (gradient && !alias)) return WK_NO_MEMORY;
    if (alias) alias->is_number = false;

    kept *state = keeper->settings;
    wk_lock_take(&keeper->lock);
    wk_tensor *former = state->gradient;
    state->gradient = alias;
    wk_lock_give(&keeper->lock);
    wk_release(former);
    return WK_OK;
}

static wk_status add_hook(wk_tensor *tensor, wk_hook added) {
    if (wk_check_operand("wk_add_grad_hook", tensor) != WK_OK) return wk_last_status();
    if (!added.hook) return wk_fail(WK_INVALID, "wk_add_grad_hook: the hook is NULL");
    if (!wk_is_tracked(tensor) || !wk_is_leaf(tensor))
        return wk_fail(WK_INVALID, "wk_add_grad_hook: the tensor must be a leaf that requires a gradient");

    return wk_hooks_add(tensor->keeper, &((kept *)tensor->keeper->settings)->hooks, added);
}

wk_status wk_add_grad_hook(wk_tensor *tensor, wk_grad_hook function, void *context, void (*release)(void *context)) {
    const wk_status status = add_hook(tensor, (wk_hook){.hook = function, .context = context, .release = release});
    if (status != WK_OK && release) release(context);
    return status;
}

wk_status wk_remove_grad_hook(wk_tensor *tensor, wk_grad_hook function, void *context) {
    if (wk_check_operand("wk_remove_grad_hook", tensor) != WK_OK) return wk_last_status();

    wk_node *keeper = tensor->keeper;
    const wk_hook like = {.hook = function, .context = context};
    if (keeper && wk_hooks_remove(keeper, &((kept *)keeper->settings)->hooks, like)) return WK_OK;
    return wk_fail(WK_NOT_FOUND, "wk_remove_grad_hook: the tensor has no such hook");
}
