// Making leaves, and asking what a tensor's history is.
#include "autograd/keeper.h"

bool wk_requires_grad(const wk_tensor *tensor) {
    return wk_is_tracked(tensor);
}

bool wk_is_leaf(const wk_tensor *tensor) {
    return !wk_is_tracked(tensor) || (tensor->keeper && tensor->node == tensor->keeper);
}

const char *wk_grad_fn(const wk_tensor *tensor) {
    wk_edge edge;
    if (wk_is_leaf(tensor)) return NULL;
    if (tensor->shares_input) return tensor->node->name;
    return wk_edge_of((wk_tensor *)tensor, &edge) == WK_OK ? edge.node->name : wk_op_table[WK_OP_AS_STRIDED].name;
}

static void drop_history(wk_tensor *tensor) {
    wk_node *former = tensor->node;
    tensor->node = NULL;
    tensor->output = 0;
    tensor->retains_grad = false;
    tensor->shares_input = false;
    if (tensor->keeper) wk_keeper_accept(tensor->keeper, false);
    wk_drop_base(tensor);
    wk_node_release(former);
}

static wk_status check_floats(const char *function, const wk_tensor *tensor) {
    if (tensor->is_number) return wk_fail(WK_INVALID, "%s: a number cannot require a gradient", function);
    if (WK_REALS >> wk_dtype_of(tensor) & 1) return WK_OK;
    return wk_fail(WK_INVALID, "%s: only floats can require a gradient, not %s", function,
                   wk_dtype_name(wk_dtype_of(tensor)));
}

static wk_status require_grad(wk_tensor *tensor, bool requires_grad) {
    if (wk_check_any_operand("wk_requires_grad_", tensor) != WK_OK) return wk_last_status();
    if (requires_grad == wk_is_tracked(tensor)) return WK_OK;
    if (!wk_is_leaf(tensor))
        return wk_fail(WK_INVALID, "wk_requires_grad_: only a leaf can stop requiring a gradient; use wk_detach");
    if (!requires_grad) {
        drop_history(tensor);
        return WK_OK;
    }

    if (check_floats("wk_requires_grad_", tensor) != WK_OK || !wk_keeper_of(tensor)) return wk_last_status();
    wk_drop_base(tensor);
    wk_keeper_accept(tensor->keeper, true);
    tensor->node = wk_node_retain(tensor->keeper);
    return WK_OK;
}

wk_tensor *wk_requires_grad_(wk_tensor *tensor, bool requires_grad) {
    return require_grad(tensor, requires_grad) == WK_OK ? wk_tensor_again(tensor) : wk_error_tensor();
}

wk_tensor *wk_detach(wk_tensor *tensor) {
    wk_tensor *alias = wk_check_any_operand("wk_detach", tensor) == WK_OK ? wk_alias(tensor) : NULL;
    return alias ? wk_scope_adopt(alias) : wk_error_tensor();
}

wk_tensor *wk_detach_(wk_tensor *tensor) {
    if (wk_check_any_operand("wk_detach_", tensor) != WK_OK) return wk_error_tensor();

    drop_history(tensor);
    return wk_tensor_again(tensor);
}

wk_status wk_set_data(wk_tensor *tensor, wk_tensor *data) {
    if (wk_check_any_operand("wk_set_data", tensor) != WK_OK || wk_check_any_operand("wk_set_data", data) != WK_OK)
        return wk_last_status();
    if (!wk_is_leaf(tensor)) return wk_fail(WK_INVALID, "wk_set_data: the tensor is not a leaf");
    if (tensor->is_number) return wk_fail(WK_INVALID, "wk_set_data: a number cannot be given other data");
    if (wk_is_tracked(tensor) && check_floats("wk_set_data", data) != WK_OK) return WK_INVALID;

    wk_storage *former = tensor->view.storage;
    wk_storage_retain(data->view.storage);
    tensor->view = data->view;
    if (tensor->keeper) wk_keeper_reform(tensor->keeper, tensor);
    wk_drop_base(tensor);
    wk_storage_release(former);
    return WK_OK;
}
