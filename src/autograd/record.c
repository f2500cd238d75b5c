// Turning an op's description into a node, and the switch for that.
#include "autograd/node.h"

#include "core/array.h"
#include "ops/operands.h"

static _Thread_local bool disabled;

bool wk_set_grad_enabled(bool enabled) {
    const bool was_enabled = !disabled;
    disabled = !enabled;
    return was_enabled;
}

bool wk_is_grad_enabled(void) {
    return !disabled;
}

static wk_tensor *const *inputs_of(const wk_record *record, int *count) {
    *count = record->list ? record->list_count : WK_RULE_INPUTS;
    while (!record->list && *count > 0 && !record->inputs[*count - 1]) --*count;
    return record->list ? record->list : record->inputs;
}

void wk_begin_record(wk_record *record) {
    int count;
    wk_tensor *const *inputs = inputs_of(record, &count);

    bool tracked = false;
    for (int i = 0; i < count; i++) tracked |= wk_is_tracked(inputs[i]);
    record->active = tracked && wk_set_grad_enabled(false);
}

static uint32_t what_to_save(const wk_record *record) {
    if (!record->rule) return 0;

    int count;
    wk_tensor *const *inputs = inputs_of(record, &count);
    uint32_t reads = record->rule->always_reads;
    for (int i = 0; i < count && i < WK_RULE_INPUTS; i++)
        if (wk_is_tracked(inputs[i])) reads |= record->rule->reads[i];
    return reads;
}

static void stop(wk_record *record) {
    for (int i = 0; i < WK_MAX_ARITY; i++) wk_release(record->originals[i]);
    record->active = false;
    disabled = false;
}

// Many an op's result is a view of a temporary, and once that is gone there is nothing to be cut off from.
static int cut_off_from(wk_tensor *tensor) {
    wk_tensor *root = wk_root_of(tensor);
    const wk_storage *storage = root->view.storage;
    if (root->cut_off && storage->references == 1 + (storage->capture != NULL)) root->cut_off = WK_NOT_CUT_OFF;
    return root->cut_off;
}

static wk_status fail_cut_off(const char *function) {
    return wk_fail(WK_INVALID,
                   "%s: a view that was made with recording off cannot be changed while ops are recorded, since a "
                   "gradient would miss that; make the view and the change both with recording on, or both with it off",
                   function);
}

static wk_status check_changeable(const char *function, wk_tensor *destination) {
    if (cut_off_from(destination)) return fail_cut_off(function);

    const wk_tensor *root = wk_root_of(destination);
    if (root->node && root->node->is_keeper)
        return wk_fail(WK_INVALID,
                       "%s: %sa leaf that requires a gradient cannot be changed in place while ops are recorded",
                       function, root == destination ? "" : "a view of ");
    if (root->shares_input)
        return wk_fail(WK_INVALID,
                       "%s: a custom gradient's output that shares an input's memory, or another output's, cannot be "
                       "changed in place; clone it first",
                       function);
    return WK_OK;
}

static wk_status copy_originals(wk_record *record) {
    const uint32_t reads = what_to_save(record);
    wk_status status = WK_OK;

    const wk_scope scope = wk_scope_begin();
    for (int i = 0; status == WK_OK && i < WK_MAX_ARITY; i++) {
        wk_tensor *input = record->inputs[i];
        if (!(reads & WK_INPUT(i)) || !input || input->view.storage != record->destination->view.storage) continue;

        record->originals[i] = wk_retain(wk_clone(input));
        status = wk_check(record->originals[i]);
    }
    wk_scope_end(scope);
    return status;
}

wk_status wk_check_in_place(const char *function, wk_tensor *destination, bool recorded) {
    if (!disabled && cut_off_from(destination) == WK_CUT_FROM_TRACKED) return fail_cut_off(function);
    return recorded ? check_changeable(function, destination) : WK_OK;
}

wk_status wk_begin_record_in_place(const char *function, wk_record *record) {
    if (record->destination && !disabled && cut_off_from(record->destination) == WK_CUT_FROM_TRACKED)
        return fail_cut_off(function);

    wk_begin_record(record);
    if (!record->active || !record->destination) return WK_OK;

    wk_status status = check_changeable(function, record->destination);
    if (status == WK_OK) status = copy_originals(record);
    if (status != WK_OK) stop(record);
    return status;
}

static wk_node *new_node(wk_op op, const wk_rule *rule, int count, const void *settings, size_t settings_bytes) {
    wk_node *node = wk_node_new(count, 1, settings_bytes);
    if (!node) return NULL;

    node->op = op;
    node->name = wk_op_table[op].name;
    node->rule = rule;
    if (settings_bytes > 0) memcpy(node->settings, settings, settings_bytes);
    return node;
}

static wk_status fill_node(wk_node *node, const wk_record *record, wk_tensor *const *inputs, wk_tensor *result) {
    const uint32_t reads = what_to_save(record);
    wk_status status = reads & WK_RESULT ? wk_save_for_gradient(&node->result, result) : WK_OK;

    for (int i = 0; status == WK_OK && i < node->input_count; i++) {
        if (!inputs[i]) continue;

        status = wk_check(inputs[i]);
        if (status == WK_OK) status = wk_link_input(node, i, inputs[i]);
        if (status != WK_OK || i >= 31 || !(reads & WK_INPUT(i))) continue;

        const wk_tensor *original = i < WK_MAX_ARITY ? record->originals[i] : NULL;
        status = wk_save_for_gradient(&node->inputs[i].saved, original ? original : inputs[i]);
    }
    return status;
}

// The base's history becomes its former one with the view's part replaced. Its views follow when they are next used.
static wk_status overwrite_part(wk_tensor *view, wk_node *change, int output) {
    wk_node *node = new_node(WK_OP_COPY, &wk_overwrite_rule, 2, NULL, 0);
    if (!node) return WK_NO_MEMORY;

    const wk_status status = wk_link_input(node, 0, view->base);
    if (status == WK_OK) {
        if (!change->serial) wk_set_history(view, change, output);
        node->inputs[1].edge = (wk_edge){wk_node_retain(change), output};
        node->inputs[1].form = wk_form_of(view);
        wk_set_history(view->base, node, 0);
    }
    wk_node_release(node);
    return status;
}

// Views come last, since each history that is set makes the node the newest, and their bases' must be newer still.
wk_status wk_change_histories(int count, wk_tensor *const *tensors, wk_node *node) {
    for (int i = 0; i < count; i++)
        if (tensors[i] && wk_root_of(tensors[i]) == tensors[i]) wk_set_history(tensors[i], node, i);

    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < count; i++)
        if (tensors[i] && wk_root_of(tensors[i]) != tensors[i]) status = overwrite_part(tensors[i], node, i);
    return status;
}

static wk_status attach(const wk_record *record, wk_tensor *result) {
    int count;
    wk_tensor *const *inputs = inputs_of(record, &count);
    wk_node *node = new_node(record->op, record->rule, count, record->settings, record->settings_bytes);
    if (!node) return WK_NO_MEMORY;

    wk_status status = fill_node(node, record, inputs, result);
    if (status == WK_OK && wk_root_of(result) != result)
        status = overwrite_part(result, node, 0);
    else if (status == WK_OK)
        wk_set_history(result, node, 0);
    wk_node_release(node);
    return status;
}

// Gives an error tensor in place of a result that the scope or the caller owns.
static wk_tensor *fail_instead(wk_tensor *result) {
    wk_scope_disown(result);
    return wk_error_tensor();
}

wk_tensor *wk_finish_record(wk_record *record, wk_tensor *result) {
    const wk_status status = WK_REALS >> result->view.dtype & 1 ? attach(record, result) : WK_OK;
    stop(record);
    return status == WK_OK ? result : fail_instead(result);
}

wk_tensor *wk_record_view(wk_op op, const wk_rule *rule, wk_tensor *x, const wk_view *view, const wk_part *settings) {
    cut_off_from(x); // before the new view hides that x is alone
    wk_tensor *result = wk_tensor_from_view(view);
    if (!(WK_REALS >> result->view.dtype & 1)) return result;
    if (disabled) {
        const bool tracked = wk_is_tracked(x) || wk_root_of(x)->cut_off == WK_CUT_FROM_TRACKED;
        atomic_store_explicit(&result->cut_off, tracked ? WK_CUT_FROM_TRACKED : WK_CUT_FROM_CONSTANT,
                              memory_order_relaxed);
        return result;
    }

    result->base = wk_retain(wk_root_of(x));
    if (!wk_is_tracked(x)) return result;

    wk_node *node = new_node(op, rule, 1, settings, settings ? sizeof *settings : 0);
    const wk_status status = node ? wk_link_input(node, 0, x) : WK_NO_MEMORY;
    if (status == WK_OK) {
        wk_set_history(result, node, 0);
        atomic_store_explicit(&result->base_node, result->base->node, memory_order_relaxed);
    }
    wk_node_release(node);
    return status == WK_OK ? result : fail_instead(result);
}
