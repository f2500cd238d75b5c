// Hooks and filters. None is called or released under a lock, so they may come and go while others run.
#include "autograd/hooks.h"

#include "core/array.h"
#include "core/references.h"
#include "core/shape.h"
#include "ops/operands.h"

static atomic_uint_least64_t last_serial;

static void release_hook(wk_hook *held) {
    if (!wk_drops_last(&held->references)) return;

    if (held->release) held->release(held->context);
    free(held);
}

wk_status wk_hooks_add(wk_node *node, wk_hook **list, wk_hook added) {
    wk_hook *made = malloc(sizeof *made);
    if (!made) return wk_fail_host_memory();
    *made = added;
    atomic_init(&made->references, 1);

    wk_lock_take(&node->lock);
    while (*list) list = &(*list)->next;
    made->serial = atomic_fetch_add(&last_serial, 1) + 1;
    *list = made;
    wk_lock_give(&node->lock);
    return WK_OK;
}

bool wk_hooks_remove(wk_node *node, wk_hook **list, wk_hook like) {
    wk_lock_take(&node->lock);
    while (*list && ((*list)->hook != like.hook || (*list)->filter != like.filter || (*list)->context != like.context))
        list = &(*list)->next;
    wk_hook *found = *list;
    if (found) *list = found->next;
    wk_lock_give(&node->lock);

    if (!found) return false;
    release_hook(found);
    return true;
}

bool wk_hooks_clear(wk_node *node, wk_hook **list) {
    wk_lock_take(&node->lock);
    wk_hook *held = *list;
    *list = NULL;
    wk_lock_give(&node->lock);

    const bool had_any = held != NULL;
    for (wk_hook *next; held; held = next) {
        next = held->next;
        release_hook(held);
    }
    return had_any;
}

// The first after the one with this serial, with a reference for the caller.
static wk_hook *hook_after(wk_node *node, wk_hook **list, uint64_t serial) {
    wk_lock_take(&node->lock);
    wk_hook *found = *list;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the list has a reference of its own
    while (found && found->serial <= serial) found = found->next;
    if (found) atomic_fetch_add(&found->references, 1);
    wk_lock_give(&node->lock);
    return found;
}

static wk_status check_filtered(const wk_tensor *result, const wk_tensor *gradient) {
    if (!result) return wk_fail(WK_INVALID, "a gradient's filter gave NULL");
    if (wk_check(result) != WK_OK) return wk_last_status();
    if (wk_shapes_equal(wk_shape_of(result), wk_shape_of(gradient))) return WK_OK;
    return wk_fail(WK_INVALID, "a gradient of shape %s cannot be replaced by one of shape %s", WK_SIZES_TEXT(gradient),
                   WK_SIZES_TEXT(result));
}

static wk_status call_filter(const wk_hook *held, wk_tensor **gradient) {
    const wk_form form = wk_form_of(*gradient);
    wk_tensor *given = wk_is_ours_alone(*gradient) ? wk_detach(*gradient) : wk_clone(*gradient);
    if (wk_check(given) != WK_OK) return wk_last_status();

    wk_tensor *result = held->filter(held->context, given);
    wk_set_grad_enabled(false);
    if (check_filtered(result, *gradient) != WK_OK) return wk_last_status();
    result = wk_conform(wk_detach(result), &form, "a filter");
    if (wk_check(result) != WK_OK) return wk_last_status();

    wk_release(*gradient);
    *gradient = wk_retain(result);
    return WK_OK;
}

wk_status wk_hooks_call(wk_node *node, wk_hook **list, wk_tensor **gradient) {
    wk_status status = WK_OK;
    uint64_t serial = 0;
    for (wk_hook *next; status == WK_OK && (next = hook_after(node, list, serial));) {
        const wk_scope scope = wk_scope_begin();
        status = next->filter ? call_filter(next, gradient) : next->hook(next->context, *gradient);
        wk_set_grad_enabled(false);
        wk_scope_end(scope);

        serial = next->serial;
        release_hook(next);
    }
    return status;
}

static wk_status add_filter(wk_tensor *tensor, wk_hook added) {
    wk_edge edge;
    if (wk_check_operand("wk_add_grad_filter", tensor) != WK_OK || wk_edge_of(tensor, &edge) != WK_OK)
        return wk_last_status();
    if (!added.filter) return wk_fail(WK_INVALID, "wk_add_grad_filter: the filter is NULL");
    if (!edge.node) return wk_fail(WK_INVALID, "wk_add_grad_filter: the tensor does not require a gradient");
    return wk_hooks_add(edge.node, &edge.node->outputs[edge.output].filters, added);
}

wk_status wk_add_grad_filter(wk_tensor *tensor, wk_grad_filter filter, void *context, void (*release)(void *context)) {
    const wk_status status = add_filter(tensor, (wk_hook){.filter = filter, .context = context, .release = release});
    if (status != WK_OK && release) release(context);
    return status;
}

wk_status wk_remove_grad_filter(wk_tensor *tensor, wk_grad_filter filter, void *context) {
    if (wk_check_operand("wk_remove_grad_filter", tensor) != WK_OK) return wk_last_status();

    wk_node *node = tensor->node ? tensor->node : tensor->keeper;
    const wk_hook like = {.filter = filter, .context = context};
    if (node && wk_hooks_remove(node, &node->outputs[tensor->output].filters, like)) return WK_OK;
    return wk_fail(WK_NOT_FOUND, "wk_remove_grad_filter: the tensor has no such filter");
}
