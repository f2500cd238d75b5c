// The backward walk. Each op's rule runs once its result's gradient is whole, and what it read is freed before its
// inputs' gradients are added up. A leaf gets its gradient as soon as the last of its uses has run.
#include "autograd/walk.h"

#include <wick/trace.h>

#include "autograd/epilogue.h"
#include "autograd/hooks.h"
#include "autograd/keeper.h"
#include "autograd/watch.h"
#include "core/array.h"
#include "core/capture.h"
#include "core/options.h"

// What a step needs for each of a node's inputs and outputs.
typedef struct step_arrays {
    wk_saved *saved;
    wk_tensor **inputs;
    wk_tensor **grads;
    wk_tensor **output_grads;
    bool *needed;
} step_arrays;

typedef struct walker {
    const char *function;
    wk_backward_options options;
    bool fills_keepers;
    bool has_inputs; // only the gradients that are marked as wanted are asked for
    wk_edge start;
    wk_route route;
    step_arrays arrays;
} walker;

static wk_slot *slot_of(const walker *walk, wk_edge edge) {
    const wk_visit *visit = wk_route_find(&walk->route, edge.node);
    return visit ? &walk->route.slots[visit->first_slot + (size_t)edge.output] : NULL;
}

static bool is_needed(const walker *walk, wk_edge edge) {
    if (!edge.node || !walk->has_inputs) return edge.node != NULL;
    return wk_route_find(&walk->route, edge.node)->runs || slot_of(walk, edge)->wanted;
}

static wk_status fail_spent(const wk_node *node) {
    return wk_fail(WK_INVALID,
                   "what %s saved has been freed by an earlier backward pass; give that one retain_graph to go through "
                   "the graph a second time",
                   node->name);
}

static wk_status check_node(wk_node *node) {
    if (!node->rule) return wk_fail(WK_UNSUPPORTED, "%s has no gradient", node->name);

    wk_lock_take(&node->lock);
    wk_status status = node->spent ? fail_spent(node) : wk_saved_check(&node->result, node->name);
    for (int i = 0; status == WK_OK && i < node->input_count; i++)
        status = wk_saved_check(&node->inputs[i].saved, node->name);
    wk_lock_give(&node->lock);
    return status;
}

// Marks the nodes that lead to a gradient that is asked for, and checks that they can run.
static wk_status choose_visits(walker *walk) {
    for (size_t i = walk->route.count; i-- > 0;) {
        wk_visit *visit = &walk->route.visits[i];
        wk_node *node = visit->node;
        for (int input = 0; input < node->input_count; input++) {
            const wk_edge edge = node->inputs[input].edge;
            if (!is_needed(walk, edge)) continue;

            visit->runs = true;
            if (edge.node->is_keeper) wk_route_find(&walk->route, edge.node)->waiting++;
        }
        if (visit->runs && check_node(node) != WK_OK) return wk_last_status();
    }
    return WK_OK;
}

// Gives the walk its own references to what the node saved, the result's last; or the node's, unless it is retained.
static wk_status take_saved(walker *walk, wk_node *node) {
    wk_lock_take(&node->lock);
    const wk_status status = node->spent ? fail_spent(node) : WK_OK;
    for (int i = 0; i <= node->input_count; i++) {
        wk_saved *saved = i < node->input_count ? &node->inputs[i].saved : &node->result;
        walk->arrays.saved[i] = walk->options.retain_graph ? wk_saved_retain(*saved) : *saved;
        if (walk->options.retain_graph || !(saved->tensor || saved->region)) continue;

        node->spent = true;
        *saved = (wk_saved){0};
    }
    wk_lock_give(&node->lock);
    return status;
}

// Leaves each needed gradient with a reference of its own, and NULL for the others.
static wk_status apply_rule(walker *walk, const wk_node *node) {
    const step_arrays *arrays = &walk->arrays;
    const int count = node->input_count;
    const bool owns_first_input = arrays->saved[0].tensor && wk_is_ours_alone(arrays->saved[0].tensor);
    for (int i = 0; i <= count; i++) {
        arrays->inputs[i] = wk_saved_fetch(&arrays->saved[i], node->name);
        if (arrays->inputs[i] && wk_check(arrays->inputs[i]) != WK_OK) return wk_last_status();
    }

    wk_tensor *grad = arrays->output_grads[0];
    const wk_step step = {
        .op = node->op,
        .count = count,
        .settings = node->settings,
        .grad = grad,
        .owns_grad = grad && wk_is_ours_alone(grad),
        .inputs = arrays->inputs,
        .result = arrays->inputs[count],
        .owns_first_input = owns_first_input,
        .needed = arrays->needed,
        .grads = arrays->grads,
        .output_grads = arrays->output_grads,
        .node = node,
    };
    arrays->inputs[count] = NULL;
    node->rule->backward(&step);

    for (int i = 0; i < count; i++) {
        if (!arrays->needed[i]) arrays->grads[i] = NULL;
        if (!arrays->grads[i]) continue;

        arrays->grads[i] = wk_conform(arrays->grads[i], &node->inputs[i].form, node->name);
        if (wk_check(arrays->grads[i]) != WK_OK) return wk_last_status();
    }
    for (int i = 0; i < count; i++) wk_retain(arrays->grads[i]);
    return WK_OK;
}

// Computes the inputs' gradients, if any arrived for an output, and frees all that this took.
static wk_status differentiate(walker *walk, wk_node *node, wk_slot *slots) {
    const step_arrays *arrays = &walk->arrays;
    const int width = node->input_count > WK_RULE_INPUTS ? node->input_count : WK_RULE_INPUTS;
    for (int i = 0; i < width; i++) {
        arrays->inputs[i] = arrays->grads[i] = NULL;
        arrays->needed[i] = i < node->input_count && is_needed(walk, node->inputs[i].edge);
    }

    bool arrived = false;
    for (int i = 0; i < node->output_count; i++) {
        arrays->output_grads[i] = slots[i].wanted ? wk_retain(slots[i].sum.total) : slots[i].sum.total;
        if (!slots[i].wanted) slots[i].sum.total = NULL;
        arrived |= arrays->output_grads[i] != NULL;
    }

    const wk_scope scope = wk_scope_begin();
    wk_status status = take_saved(walk, node);
    if (status == WK_OK && arrived && node->rule == &wk_part_rule)
        status = wk_sum_add_part(&slot_of(walk, node->inputs[0].edge)->sum, &node->inputs[0].form, node->settings,
                                 arrays->output_grads[0]);
    else if (status == WK_OK && arrived)
        status = apply_rule(walk, node);
    wk_scope_end(scope);

    for (int i = 0; i <= node->input_count; i++) wk_saved_release(arrays->saved[i]);
    for (int i = 0; i < node->output_count; i++) wk_release(arrays->output_grads[i]);
    return status;
}

// For a gradient of which all has arrived.
static wk_status complete(wk_node *node, int output, wk_running_sum *sum) {
    const wk_status status = wk_sum_settle(sum);
    if (node->is_keeper && wk_watcher_spares_leaves()) return status;
    return status == WK_OK && sum->total ? wk_hooks_call(node, &node->outputs[output].filters, &sum->total) : status;
}

// A filter may hold the tensor that holds its node, so it does not wait for the node's end.
static void spend_filters(wk_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        if (!wk_hooks_clear(node, &node->outputs[i].filters)) continue;

        wk_lock_take(&node->lock);
        node->spent = true;
        wk_lock_give(&node->lock);
    }
}

static wk_status fill_keeper(wk_node *keeper, wk_running_sum *sum) {
    if (complete(keeper, 0, sum) != WK_OK) return wk_last_status();

    wk_tensor *gradient = sum->total;
    sum->total = NULL;
    return gradient ? wk_keeper_add(keeper, gradient) : WK_OK;
}

// Hands on the gradients that `differentiate` has left.
static wk_status pass_on(walker *walk, const wk_node *node) {
    wk_status status = WK_OK;
    for (int i = 0; i < node->input_count; i++) {
        wk_tensor *gradient = walk->arrays.grads[i];
        if (gradient && status == WK_OK)
            status = wk_sum_add(&slot_of(walk, node->inputs[i].edge)->sum, gradient);
        else
            wk_release(gradient);
    }

    for (int i = 0; status == WK_OK && walk->fills_keepers && i < node->input_count; i++) {
        const wk_edge edge = node->inputs[i].edge;
        if (walk->arrays.needed[i] && edge.node->is_keeper && --wk_route_find(&walk->route, edge.node)->waiting == 0)
            status = fill_keeper(edge.node, &slot_of(walk, edge)->sum);
    }
    return status;
}

static wk_status fill_retained(wk_node *node, int output, wk_tensor *gradient) {
    wk_lock_take(&node->lock);
    wk_node *keeper = wk_node_retain(node->outputs[output].keeper);
    wk_lock_give(&node->lock);

    const wk_status status = keeper ? wk_keeper_add(keeper, wk_retain(gradient)) : WK_OK;
    wk_node_release(keeper);
    return status;
}

static wk_status visit_node(walker *walk, const wk_visit *visit) {
    wk_node *node = visit->node;
    wk_slot *slots = &walk->route.slots[visit->first_slot];
    if (node->is_keeper && walk->fills_keepers)
        return is_needed(walk, (wk_edge){node, 0}) ? fill_keeper(node, &slots->sum) : WK_OK;

    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < node->output_count; i++) {
        status = complete(node, i, &slots[i].sum);
        if (status == WK_OK && walk->fills_keepers && slots[i].sum.total)
            status = fill_retained(node, i, slots[i].sum.total);
    }
    if (status != WK_OK || !visit->runs) return status;

    status = differentiate(walk, node, slots);
    if (!walk->options.retain_graph) spend_filters(node);
    return status == WK_OK ? pass_on(walk, node) : status;
}

static wk_status seed(walker *walk, const wk_tensor *output) {
    const wk_form form = wk_form_of(output);
    wk_tensor *given = walk->options.gradient;

    const wk_scope scope = wk_scope_begin();
    wk_tensor *gradient = given ? wk_conform(wk_detach(given), &form, "the caller")
                                : wk_ones(form.device, form.layout.dtype, wk_shape_of(output));
    const wk_status status = wk_check(gradient);
    if (status == WK_OK) slot_of(walk, walk->start)->sum.total = wk_retain(gradient);
    wk_scope_end(scope);
    return status;
}

static wk_status run(walker *walk, const wk_tensor *output) {
    const size_t width = (size_t)walk->route.widest + 1;
    step_arrays *arrays = &walk->arrays;
    arrays->saved = calloc(width, sizeof(wk_saved) + 3 * sizeof(wk_tensor *) + sizeof(bool));
    if (!arrays->saved) return wk_fail_host_memory();
    arrays->inputs = (wk_tensor **)(arrays->saved + width);
    arrays->grads = arrays->inputs + width;
    arrays->output_grads = arrays->grads + width;
    arrays->needed = (bool *)(arrays->output_grads + width);

    const bool was_enabled = wk_set_grad_enabled(false);
    wk_pass *pass = wk_swap_pass(NULL);
    wk_enter_backward();
    wk_status status = choose_visits(walk);
    if (status == WK_OK) status = seed(walk, output);
    for (size_t i = 0; status == WK_OK && i < walk->route.count; i++) status = visit_node(walk, &walk->route.visits[i]);
    status = wk_leave_backward(status);
    wk_swap_pass(pass);
    wk_set_grad_enabled(was_enabled);

    free(arrays->saved);
    return status;
}

static wk_status check_seed(const walker *walk, const wk_tensor *output) {
    const wk_tensor *given = walk->options.gradient;
    if (!given && wk_numel(output) != 1)
        return wk_fail(WK_INVALID, "%s: an output of shape %s is not one number, so its gradient must be given",
                       walk->function, WK_SIZES_TEXT(output));
    if (!given || wk_check(given) != WK_OK) return given ? wk_last_status() : WK_OK;

    if (wk_broadcasts_to(wk_shape_of(given), wk_shape_of(output)) &&
        wk_broadcasts_to(wk_shape_of(output), wk_shape_of(given)))
        return WK_OK;
    return wk_fail(WK_INVALID, "%s: a gradient of shape %s does not fit an output of shape %s", walk->function,
                   WK_SIZES_TEXT(given), WK_SIZES_TEXT(output));
}

static wk_status begin(walker *walk, wk_tensor *output, const wk_backward_options *options) {
    if (wk_check_operand(walk->function, output) != WK_OK ||
        wk_read_options(walk->function, &walk->options, sizeof walk->options, options) != WK_OK ||
        wk_edge_of(output, &walk->start) != WK_OK)
        return wk_last_status();

    if (!wk_node_retain(walk->start.node))
        return wk_fail(WK_INVALID,
                       "%s: the output does not require a gradient: none of its inputs did, or recording was off",
                       walk->function);
    const wk_status status = check_seed(walk, output);
    return status == WK_OK ? wk_route_plan(&walk->route, walk->start.node) : status;
}

static wk_status end(walker *walk, wk_status status) {
    if (status != WK_OK) wk_capture_note_failure();
    wk_route_free(&walk->route);
    wk_node_release(walk->start.node);
    return status;
}

static wk_status run_in_name(walker *walk, const wk_tensor *output) {
    const wk_span_id span = wk_span_begin("backward");
    const wk_status status = run(walk, output);
    wk_span_end(span);
    return status == WK_OK ? WK_OK : wk_fail(status, "%s: %s", walk->function, wk_last_error());
}

static wk_status fail_unused(const walker *walk, int input) {
    if (walk->options.allow_unused) return WK_OK;
    return wk_fail(WK_INVALID,
                   "wk_gradients: the output does not depend on input %d; set allow_unused if that is meant", input);
}

static wk_status mark_wanted(walker *walk, int count, wk_tensor *const *inputs, wk_slot **slots) {
    walk->has_inputs = true;
    for (int i = 0; i < count; i++) {
        wk_edge edge;
        if (wk_check_operand(walk->function, inputs[i]) != WK_OK || wk_edge_of(inputs[i], &edge) != WK_OK)
            return wk_last_status();
        if (!edge.node) return wk_fail(WK_INVALID, "%s: input %d does not require a gradient", walk->function, i);

        wk_slot *slot = slot_of(walk, edge);
        if (slots) slots[i] = slot;
        if (slot)
            slot->wanted = true;
        else if (fail_unused(walk, i) != WK_OK)
            return WK_INVALID;
    }
    return WK_OK;
}

static wk_status choose_inputs(walker *walk) {
    const int count = walk->options.input_count;
    wk_tensor *const *inputs = walk->options.inputs;
    if (count < 0 || !inputs) return wk_fail(WK_INVALID, "wk_backward: there is no list of %d inputs", count);

    walk->options.allow_unused = true;
    wk_status status = mark_wanted(walk, count, inputs, NULL);
    for (int i = 0; status == WK_OK && i < count; i++) status = wk_retain_grad(inputs[i]);
    return status;
}

wk_status wk_backward(wk_tensor *output, const wk_backward_options *options) {
    walker walk = {.function = "wk_backward", .fills_keepers = true};
    wk_tell_watcher(WK_GRADIENTS_FILLED, NULL);
    wk_status status = begin(&walk, output, options);
    if (status == WK_OK && walk.options.input_count != 0) status = choose_inputs(&walk);
    return end(&walk, status == WK_OK ? run_in_name(&walk, output) : status);
}

wk_status wk_gradients(wk_tensor *output, wk_tensor *const *inputs, int count, const wk_backward_options *options,
                       wk_tensor **gradients) {
    if (count < 0 || (count > 0 && (!inputs || !gradients)))
        return wk_fail(WK_INVALID, "wk_gradients: there are no lists of %d inputs and gradients", count);

    walker walk = {.function = "wk_gradients"};
    wk_slot **slots = (wk_slot **)calloc((size_t)count + 1, sizeof(wk_slot *));
    wk_status status = slots ? begin(&walk, output, options) : wk_fail_host_memory();
    if (status == WK_OK && walk.options.input_count != 0)
        status = wk_fail(WK_INVALID, "wk_gradients: the options' inputs are for wk_backward");
    if (status == WK_OK) status = mark_wanted(&walk, count, inputs, slots);
    if (status == WK_OK) status = run_in_name(&walk, output);
    for (int i = 0; status == WK_OK && i < count; i++)
        if (slots[i] && !slots[i]->sum.total) status = fail_unused(&walk, i);

    for (int i = 0; i < count; i++) {
        wk_tensor *total = status == WK_OK && slots[i] ? slots[i]->sum.total : NULL;
        gradients[i] = total ? wk_detach(total) : status == WK_OK ? NULL : wk_error_tensor();
    }
    free((void *)slots);
    return end(&walk, status);
}
