// The lifetime of nodes, and their ties to tensors.
#include "autograd/node.h"

#include "autograd/hooks.h"
#include "autograd/keeper.h"
#include "autograd/watch.h"
#include "core/array.h"
#include "core/references.h"

static atomic_uint_least64_t last_serial;

// Nodes are freed from a list, since a chain of them can be far deeper than the stack.
static _Thread_local wk_node *to_free;
static _Thread_local bool freeing;

uint64_t wk_last_serial(void) {
    return atomic_load_explicit(&last_serial, memory_order_relaxed);
}

wk_node *wk_node_new(int input_count, int output_count, size_t settings_bytes) {
    const size_t bytes =
        sizeof(wk_node) + (size_t)input_count * sizeof(wk_input) + (size_t)output_count * sizeof(wk_output);
    wk_node *node = calloc(1, bytes + settings_bytes);
    if (!node) {
        wk_fail_host_memory();
        return NULL;
    }

    atomic_init(&node->references, 1);
    wk_lock_prepare(&node->lock);
    node->input_count = input_count;
    node->output_count = output_count;
    node->outputs = (wk_output *)(node->inputs + input_count);
    node->settings = (char *)node + bytes;
    return node;
}

wk_node *wk_node_retain(wk_node *node) {
    if (node) atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

static void free_node(wk_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        wk_saved_release(node->inputs[i].saved);
        wk_node_release(node->inputs[i].edge.node);
    }
    for (int i = 0; i < node->output_count; i++) {
        wk_node_release(node->outputs[i].keeper);
        if (node->outputs[i].filters) wk_hooks_clear(node, &node->outputs[i].filters);
    }
    wk_saved_release(node->result);
    if (node->release_settings) node->release_settings(node->settings);

    wk_lock_end(&node->lock);
    free(node);
}

void wk_node_release(wk_node *node) {
    if (!node || !wk_drops_last(&node->references)) return;

    node->next_to_free = to_free;
    to_free = node;
    if (freeing) return;

    freeing = true;
    while ((node = to_free)) {
        to_free = node->next_to_free;
        free_node(node);
    }
    freeing = false;
}

wk_form wk_form_of(const wk_tensor *tensor) {
    wk_form form = {tensor->view, wk_device_of(tensor)};
    form.layout.storage = NULL;
    return form;
}

static void set_keeper(wk_node *node, int output, wk_node *keeper) {
    wk_lock_take(&node->lock);
    wk_node *former = node->outputs[output].keeper;
    node->outputs[output].keeper = wk_node_retain(keeper);
    wk_lock_give(&node->lock);
    wk_node_release(former);
}

// Returns the former node, which the caller releases.
static wk_node *swap_history(wk_tensor *tensor, wk_node *node, int output) {
    wk_node *former = tensor->node;
    node->serial = atomic_fetch_add_explicit(&last_serial, 1, memory_order_relaxed) + 1;
    node->outputs[output].form = wk_form_of(tensor);
    if (tensor->retains_grad && former) {
        set_keeper(former, tensor->output, NULL);
        set_keeper(node, output, tensor->keeper);
    }

    tensor->output = output;
    atomic_store_explicit(&tensor->cut_off, WK_NOT_CUT_OFF, memory_order_relaxed);
    atomic_store_explicit(&tensor->node, wk_node_retain(node), memory_order_release);
    return former;
}

void wk_set_history(wk_tensor *tensor, wk_node *node, int output) {
    wk_node_release(swap_history(tensor, node, output));
}

static bool is_stale(const wk_tensor *tensor) {
    const wk_tensor *root = wk_root_of(tensor);
    return root != tensor && root->node && root->node != tensor->base_node;
}

// Threads that only read a view may come here at once.
static wk_status follow_base(wk_tensor *view) {
    static wk_lock following;

    wk_node *node = wk_node_new(1, 1, 0);
    if (!node) return WK_NO_MEMORY;
    node->op = WK_OP_AS_STRIDED;
    node->name = wk_op_table[node->op].name;
    node->rule = &wk_strided_rule;
    node->inputs[0].edge = (wk_edge){wk_node_retain(view->base->node), view->base->output};
    node->inputs[0].form = wk_form_of(view->base);

    wk_node *former = NULL;
    wk_lock_take(&following);
    if (is_stale(view)) {
        former = swap_history(view, node, 0);
        view->base_node = view->base->node;
    }
    wk_lock_give(&following);

    wk_node_release(former);
    wk_node_release(node);
    return WK_OK;
}

// The history of such an output cannot follow a write through the tensor that it shares its memory with.
static wk_status check_shared_output(const wk_tensor *root) {
    if (!root->shares_input || root->node->outputs[root->output].version == wk_storage_version(root->view.storage))
        return WK_OK;
    return wk_fail(WK_INVALID, "an output of %s shares memory that has since been changed in place; clone it first",
                   root->node->name);
}

wk_status wk_edge_of(wk_tensor *tensor, wk_edge *edge) {
    wk_status status = check_shared_output(wk_root_of(tensor));
    if (status == WK_OK && is_stale(tensor)) status = follow_base(tensor);
    *edge = status == WK_OK ? (wk_edge){tensor->node, tensor->output} : (wk_edge){0};
    return status;
}

wk_status wk_link_input(wk_node *node, int input, wk_tensor *tensor) {
    if (!tensor) return WK_OK;

    wk_tell_watcher(WK_TRACKED_INPUT, tensor);
    wk_input *linked = &node->inputs[input];
    const wk_status status = wk_edge_of(tensor, &linked->edge);
    wk_node_retain(linked->edge.node);
    linked->form = wk_form_of(tensor);
    return status;
}

wk_status wk_retain_grad(wk_tensor *tensor) {
    wk_edge edge;
    if (wk_check_operand("wk_retain_grad", tensor) != WK_OK || wk_edge_of(tensor, &edge) != WK_OK)
        return wk_last_status();
    if (!edge.node) return wk_fail(WK_INVALID, "wk_retain_grad: the tensor does not require a gradient");
    if (edge.node->is_keeper) return WK_OK;

    wk_node *keeper = wk_keeper_of(tensor);
    if (!keeper) return WK_NO_MEMORY;
    wk_keeper_accept(keeper, true);
    set_keeper(edge.node, edge.output, keeper);
    tensor->retains_grad = true;
    return WK_OK;
}

void wk_drop_base(wk_tensor *tensor) {
    tensor->cut_off = WK_NOT_CUT_OFF;
    wk_tensor *base = tensor->base;
    if (!base) return;

    tensor->base = NULL;
    tensor->base_node = NULL;
    wk_release(base);
}

void wk_end_history(wk_tensor *tensor) {
    if (tensor->keeper) wk_keeper_close(tensor->keeper);
    wk_node_release(tensor->keeper);
    wk_node_release(tensor->node);
    wk_release(tensor->base);
}

wk_tensor *wk_alias(const wk_tensor *tensor) {
    wk_tensor *alias = malloc(sizeof *alias);
    if (!alias) {
        wk_fail_host_memory();
        return NULL;
    }

    *alias = (wk_tensor){.references = 1, .is_number = tensor->is_number, .view = tensor->view};
    wk_storage_retain(alias->view.storage);
    return alias;
}
