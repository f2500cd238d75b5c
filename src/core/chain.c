// Making chains from calls, and joining two of them.
#include "core/chain.h"

#include <string.h>

// Up to this many elements a launch costs more than any work that a chain could add.
enum { FEW_ELEMENTS = 1 << 16 };

#define HAS_FORMULA(id, ...) [WK_OP_##id] = true,
static const bool has_formula[WK_OP_COUNT] = {WK_FORMULA_OPS(HAS_FORMULA)};

// The back ends do such a copy in tiles, which a chain cannot.
static bool transposes_much(const wk_call *copy) {
    wk_walk walk;
    wk_coalesce_in_memory_order((const wk_view *const[]){copy->outputs[0], copy->inputs[0]}, 2, &walk);

    bool crosses = false;
    for (int axis = 0; axis < walk.rank - 1; axis++) crosses |= walk.strides[1][axis] == 1;
    return crosses && walk.strides[1][walk.rank - 1] > 1 && wk_view_numel(copy->outputs[0]) > FEW_ELEMENTS;
}

// A division that may meet an integer zero stays a call of its own, which reports that as it does outside a graph.
bool wk_can_chain(const wk_call *call) {
    if (call->op == WK_OP_COPY) return !transposes_much(call);
    if (!has_formula[call->op]) return call->op == WK_OP_CHAIN || call->op == WK_OP_FILL;

    const bool divides = wk_op_table[call->op].traits & WK_CHECKS_INDICES;
    return !divides || !call->inputs[1] || WK_REALS >> call->attributes.elementwise.dtype & 1;
}

bool wk_chain_reads(const wk_chain *chain, const wk_view *view) {
    for (int i = 0; i < chain->input_count; i++)
        if (wk_views_equal(&chain->inputs[i], view)) return true;
    return false;
}

// The input's number, or -1 if there is no room for it.
static int add_input(wk_chain *chain, const wk_view *view) {
    for (int i = 0; i < chain->input_count; i++)
        if (wk_views_equal(&chain->inputs[i], view)) return i;
    if (chain->input_count == WK_CHAIN_INPUTS) return -1;

    chain->inputs[chain->input_count] = *view;
    return chain->input_count++;
}

void wk_chain_of(const wk_call *call, wk_chain *chain) {
    if (call->op == WK_OP_CHAIN) {
        *chain = *call->attributes.chain.steps;
        return;
    }

    const wk_view *out = call->outputs[0];
    chain->input_count = 0;
    chain->output_count = chain->step_count = 1;
    chain->outputs[0] = *out;
    chain->stored[0] = WK_CHAIN_INPUTS;

    wk_chain_step *step = chain->steps;
    *step = (wk_chain_step){.op = (uint16_t)call->op, .result = (uint8_t)out->dtype, .arity = 1};
    if (has_formula[call->op]) {
        step->dtype = (uint8_t)call->attributes.elementwise.dtype;
        step->arity = call->attributes.elementwise.arity;
        memcpy(chain->values[0], call->attributes.elementwise.values, sizeof chain->values[0]);
    } else {
        step->dtype = (uint8_t)(call->inputs[0] ? call->inputs[0] : out)->dtype;
        chain->values[0][0] = call->inputs[0] ? 0 : call->attributes.bits;
    }
    for (int i = 0; i < step->arity; i++)
        step->operands[i] = call->inputs[i] ? (uint8_t)add_input(chain, call->inputs[i]) : WK_CHAIN_BY_VALUE;
}

wk_call wk_chain_call(wk_chain *chain) {
    const wk_view **outputs = chain->operands + WK_CHAIN_INPUTS;
    for (int i = 0; i < WK_CHAIN_INPUTS; i++) chain->operands[i] = i < chain->input_count ? &chain->inputs[i] : NULL;
    for (int i = 0; i < WK_CHAIN_OUTPUTS; i++) outputs[i] = i < chain->output_count ? &chain->outputs[i] : NULL;

    wk_call call = {.op = WK_OP_CHAIN, .attributes.chain = {chain, chain->operands}};
    for (int i = 0; i < WK_MAX_INPUTS; i++) call.inputs[i] = chain->operands[i];
    for (int i = 0; i < WK_MAX_OUTPUTS; i++) call.outputs[i] = outputs[i];
    return call;
}

void wk_chain_coalesce(wk_chain *chain, const wk_view *leader) {
    int axes[WK_MAX_RANK];
    const int count = wk_axes_by_stride(leader, axes);

    bool merges[WK_MAX_RANK] = {false};
    for (int at = 1; at < count; at++) {
        merges[at] = true;
        for (int i = 0; i < wk_chain_view_count(chain); i++) {
            const wk_view *view = wk_chain_view(chain, i);
            merges[at] &= view->strides[axes[at - 1]] == view->strides[axes[at]] * view->sizes[axes[at]];
        }
    }

    for (int i = 0; i < wk_chain_view_count(chain); i++) {
        wk_view *view = wk_chain_view(chain, i);
        wk_view merged = {view->storage, view->dtype, count == 0, view->offset, {1}, {1}};
        for (int at = 0; at < count; at++) {
            if (!merges[at]) merged.sizes[merged.rank++] = 1;
            merged.sizes[merged.rank - 1] *= view->sizes[axes[at]];
            merged.strides[merged.rank - 1] = view->strides[axes[at]];
        }
        *view = merged;
    }
}

// Restates a chain's views in the shape of `target`, so that `anchor`, which is one of them and does not overlap
// itself, becomes the target. Fails unless each of the target's axes runs along one of the chain's, and stays within
// it.
static bool restate(wk_chain *chain, const wk_view *anchor, const wk_view *target) {
    if (wk_views_equal(anchor, target)) return true;
    if (anchor->storage != target->storage || anchor->dtype != target->dtype || target->offset < anchor->offset)
        return false;
    wk_chain_coalesce(chain, anchor);

    int64_t starts[WK_MAX_RANK] = {0};
    int64_t ends[WK_MAX_RANK] = {0};
    int64_t rest = target->offset - anchor->offset;
    for (int own = 0; own < anchor->rank; own++) {
        starts[own] = ends[own] = rest / anchor->strides[own];
        rest %= anchor->strides[own];
    }

    int owns[WK_MAX_RANK] = {0};
    int64_t paces[WK_MAX_RANK] = {0};
    for (int axis = 0; axis < target->rank; axis++) {
        const int64_t stride = target->sizes[axis] > 1 ? target->strides[axis] : 0;
        int own = 0;
        while (own < anchor->rank - 1 && anchor->strides[own] > stride) own++;
        if (stride % anchor->strides[own] != 0) return false;

        owns[axis] = own;
        paces[axis] = stride / anchor->strides[own];
        ends[own] += paces[axis] * (target->sizes[axis] - 1);
    }
    for (int own = 0; own < anchor->rank; own++)
        if (rest != 0 || ends[own] >= anchor->sizes[own]) return false;

    for (int i = 0; i < wk_chain_view_count(chain); i++) {
        wk_view *view = wk_chain_view(chain, i);
        wk_view restated = {view->storage, view->dtype, target->rank, view->offset, {0}, {0}};
        for (int own = 0; own < view->rank; own++) restated.offset += starts[own] * view->strides[own];
        for (int axis = 0; axis < target->rank; axis++) {
            restated.sizes[axis] = target->sizes[axis];
            restated.strides[axis] = paces[axis] * view->strides[owns[axis]];
        }
        *view = restated;
    }
    return true;
}

static bool repeats_elements(const wk_view *view) {
    int axes[WK_MAX_RANK];
    int64_t reach = 0;
    for (int i = wk_axes_by_stride(view, axes); i-- > 0;) {
        if (view->strides[axes[i]] <= reach) return true;
        reach += (view->sizes[axes[i]] - 1) * view->strides[axes[i]];
    }
    return false;
}

// Whether it divides, or has an activation or an elementary function.
static bool is_costly(const wk_chain *chain) {
    for (const wk_chain_step *step = chain->steps; step < chain->steps + chain->step_count; step++) {
        const wk_op_info *row = &wk_op_table[step->op];
        if (row->result == WK_TO_FLOAT && step->op != WK_OP_AFFINE) return true;
        if (row->dtypes == WK_REALS || row->traits & WK_CHECKS_INDICES || step->op == WK_OP_POW) return true;
    }
    return false;
}

// Brings a chain and one that reads its output to one shape. If that output is read in part, or broadcast, the first
// chain is computed only and wherever it is read, and so can store nothing.
static bool align_reader(wk_chain *first, wk_chain *second, int output, int input, unsigned unneeded) {
    const wk_view written = first->outputs[output];
    const wk_view read = second->inputs[input];
    const int64_t count = wk_view_numel(&read);
    if (count == wk_view_numel(&written) && !repeats_elements(&read))
        return restate(first, &first->outputs[output], &read) ||
               restate(second, &second->inputs[input], &first->outputs[output]);

    if (~unneeded & ((1U << first->output_count) - 1)) return false;
    if (count > wk_view_numel(&written) && count > FEW_ELEMENTS && is_costly(first)) return false;
    return restate(first, &first->outputs[output], &read);
}

static bool align(wk_chain *first, wk_chain *second, unsigned unneeded) {
    for (int input = 0; input < second->input_count; input++)
        for (int output = 0; output < first->output_count; output++)
            if (wk_views_overlap(&first->outputs[output], &second->inputs[input]))
                return align_reader(first, second, output, input, unneeded);

    // Two that read the same elements then read them once.
    for (int input = 0; input < second->input_count; input++)
        if (wk_chain_reads(first, &second->inputs[input]) && !repeats_elements(&second->inputs[input])) return true;
    return false;
}

// Which of the first chain's outputs a view of the second is: -1 for none, or -2 if it overlaps one in another way.
// `whole` is the first chain before it was aligned, when its outputs may have reached further.
static int output_met(const wk_chain *whole, const wk_chain *aligned, const wk_view *view) {
    int found = -1;
    for (int i = 0; i < whole->output_count; i++) {
        if (!wk_views_overlap(&whole->outputs[i], view)) continue;
        if (!wk_views_equal(&aligned->outputs[i], view)) return -2;
        found = i;
    }
    return found;
}

static bool append_steps(const wk_chain *whole, wk_chain *joined, const wk_chain *second) {
    int renamed[WK_CHAIN_INPUTS] = {0};
    for (int i = 0; i < second->input_count; i++) {
        const int output = output_met(whole, joined, &second->inputs[i]);
        renamed[i] = output >= 0 ? joined->stored[output] : output == -1 ? add_input(joined, &second->inputs[i]) : -1;
        if (renamed[i] < 0) return false;
    }

    memcpy(joined->values + joined->step_count, second->values, (size_t)second->step_count * sizeof *second->values);
    for (int at = 0; at < second->step_count; at++) {
        wk_chain_step *step = &joined->steps[joined->step_count++];
        *step = second->steps[at];
        for (uint8_t *operand = step->operands; operand < step->operands + step->arity; operand++)
            if (*operand != WK_CHAIN_BY_VALUE)
                *operand = (uint8_t)(*operand < WK_CHAIN_INPUTS ? renamed[*operand] : *operand + whole->step_count);
    }
    return true;
}

static bool add_output(wk_chain *chain, const wk_view *view, int value) {
    if (chain->output_count == WK_CHAIN_OUTPUTS) return false;
    for (int i = 0; i < chain->input_count; i++)
        if (wk_views_overlap(&chain->inputs[i], view) && !wk_views_equal(&chain->inputs[i], view)) return false;

    chain->outputs[chain->output_count] = *view;
    chain->stored[chain->output_count++] = (uint8_t)value;
    return true;
}

static bool append_outputs(const wk_chain *whole, wk_chain *joined, const wk_chain *second, unsigned unneeded) {
    for (int i = 0; i < second->output_count; i++) {
        const int overwritten = output_met(whole, joined, &second->outputs[i]);
        if (overwritten == -2) return false;
        if (overwritten >= 0) unneeded |= 1U << overwritten;
    }

    joined->output_count = 0;
    for (int i = 0; i < whole->output_count; i++)
        if (!(unneeded >> i & 1) && !add_output(joined, &joined->outputs[i], joined->stored[i])) return false;

    // A call has an output, even if nothing reads it.
    for (int i = 0; i < second->output_count; i++) {
        const bool is_last_chance = joined->output_count == 0 && i == second->output_count - 1;
        if (unneeded >> (WK_CHAIN_OUTPUTS + i) & 1 && !is_last_chance) continue;
        if (!add_output(joined, &second->outputs[i], second->stored[i] + whole->step_count)) return false;
    }
    return true;
}

bool wk_chain_join(const wk_chain *first, const wk_chain *second, unsigned unneeded, wk_chain *joined) {
    if (first->step_count + second->step_count > WK_CHAIN_STEPS) return false;

    wk_chain reader = *second;
    *joined = *first;
    return align(joined, &reader, unneeded) && append_steps(first, joined, &reader) &&
           append_outputs(first, joined, &reader, unneeded);
}
