// Fusion. Calls go onto a stack one by one, and after each push the rules try to join the calls at its top. Only
// neighbours join. What elementwise calls are left then go to fuse_chains.c.
#include <stdlib.h>

#include "core/backend.h"
#include "core/chain.h"
#include "core/graph.h"
#include "core/trace/spans.h"

// A rule looks at the `length` calls from `calls` on and, if they match, describes their fused form.
typedef struct fusion_rule {
    size_t length;
    bool (*match)(const wk_graph *graph, const wk_call *calls, wk_call *fused);
} fusion_rule;

static bool is_packed_like(const wk_view *view, const wk_view *like) {
    return view && view->dtype == like->dtype && wk_view_is_contiguous(view) &&
           wk_view_numel(view) == wk_view_numel(like);
}

// Whether `read` is all of `written`, element for element.
static bool is_all_of(const wk_view *written, const wk_view *read) {
    return read && read->storage == written->storage && read->offset == written->offset &&
           is_packed_like(read, written);
}

// Which input of an elementwise call is all of `written`, if its result is laid out alike; or -1.
static int side_taking(const wk_call *call, const wk_view *written) {
    if (!is_packed_like(call->outputs[0], written)) return -1;
    return is_all_of(written, call->inputs[0]) ? 0 : is_all_of(written, call->inputs[1]) ? 1 : -1;
}

// Whether a view's values are written once and read once.
static bool is_passing(const wk_graph *graph, const wk_view *view) {
    const wk_graph_result *temporary = wk_graph_temporary(graph, view);
    return temporary && temporary->uses == 2;
}

static bool only_feeds(const wk_graph *graph, const wk_view *written, const wk_view *read) {
    return is_passing(graph, written) && is_all_of(written, read);
}

static bool reads_from(const wk_call *call, const wk_view *view) {
    for (int i = 0; view && i < WK_MAX_INPUTS; i++)
        if (call->inputs[i] && wk_views_overlap(call->inputs[i], view)) return true;
    return false;
}

// An elementwise call whose operands are all contiguous means the same in any shape, so it can take a linear's,
// whether or not the two then fuse. The views are the graph's own copies.
static void reshape_operands(const wk_call *elementwise, const wk_view *like) {
    const wk_view *operands[] = {elementwise->inputs[0], elementwise->inputs[1], elementwise->outputs[0]};
    for (int i = 0; i < 3; i++) {
        wk_view reshaped = wk_packed_view(operands[i]->storage, operands[i]->dtype, like->rank, like->sizes);
        reshaped.offset = operands[i]->offset;
        *(wk_view *)operands[i] = reshaped;
    }
}

// The number of weights of a linear call that has nothing after its products yet, or 0 for any other call.
static int open_weights(const wk_call *call) {
    if (call->op != WK_OP_LINEAR || call->attributes.linear.gated || call->inputs[WK_LINEAR_RESIDUAL]) return 0;
    if (wk_has_then(call)) return 0;

    int count = 1;
    while (count < WK_LINEAR_MAX_WEIGHTS && call->inputs[WK_LINEAR_WEIGHT + count]) count++;
    return count;
}

// Linears of one input.
static bool match_siblings(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    (void)graph;
    const int count = open_weights(&calls[0]);
    if (count == 0 || count == WK_LINEAR_MAX_WEIGHTS || open_weights(&calls[1]) != 1) return false;
    if (calls[0].inputs[WK_LINEAR_NORM] || calls[1].inputs[WK_LINEAR_NORM]) return false;
    if (!wk_views_equal(calls[0].inputs[WK_LINEAR_X], calls[1].inputs[WK_LINEAR_X])) return false;
    if (wk_is_quantized(calls[0].inputs[WK_LINEAR_WEIGHT]->dtype) !=
        wk_is_quantized(calls[1].inputs[WK_LINEAR_WEIGHT]->dtype))
        return false;
    for (int i = 0; i < count; i++)
        if (reads_from(&calls[1], calls[0].outputs[i])) return false;

    *fused = calls[0];
    fused->inputs[WK_LINEAR_WEIGHT + count] = calls[1].inputs[WK_LINEAR_WEIGHT];
    fused->inputs[WK_LINEAR_BIAS + count] = calls[1].inputs[WK_LINEAR_BIAS];
    fused->outputs[count] = calls[1].outputs[0];
    return true;
}

// An RMS norm, then the only linear call that reads it.
static bool match_norm(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    if (calls[0].op != WK_OP_RMS_NORM || !calls[0].inputs[1]) return false;
    if (calls[0].inputs[1]->dtype != calls[0].inputs[0]->dtype) return false;
    if (calls[1].op != WK_OP_LINEAR || calls[1].inputs[WK_LINEAR_NORM] || wk_has_then(&calls[1])) return false;

    const wk_view *normed = calls[0].outputs[0];
    const wk_view *x = calls[1].inputs[WK_LINEAR_X];
    if (!only_feeds(graph, normed, x) || !wk_views_equal(normed, x)) return false;

    *fused = calls[1];
    fused->inputs[WK_LINEAR_X] = calls[0].inputs[0];
    fused->inputs[WK_LINEAR_NORM] = calls[0].inputs[1];
    fused->attributes.linear.epsilon = (float)calls[0].attributes.reduce.epsilon;
    return true;
}

// Two sibling linears, then SwiGLU of their results in either order.
static bool match_gate(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    if (open_weights(&calls[0]) != 2 || calls[1].op != WK_OP_SWIGLU) return false;

    for (int gate = 0; gate < 2; gate++) {
        if (!only_feeds(graph, calls[0].outputs[gate], calls[1].inputs[0])) continue;
        if (!only_feeds(graph, calls[0].outputs[1 - gate], calls[1].inputs[1])) continue;

        reshape_operands(&calls[1], calls[0].outputs[0]);
        *fused = calls[0];
        for (int i = 0; i < 2; i++) {
            fused->inputs[WK_LINEAR_WEIGHT + i] = calls[0].inputs[WK_LINEAR_WEIGHT + (i ^ gate)];
            fused->inputs[WK_LINEAR_BIAS + i] = calls[0].inputs[WK_LINEAR_BIAS + (i ^ gate)];
        }
        fused->outputs[0] = calls[1].outputs[0];
        fused->outputs[1] = NULL;
        fused->attributes.linear.gated = true;
        return true;
    }
    return false;
}

// A linear, then the sum of its result and another tensor. A sum in place could overwrite what the product still reads.
static bool match_residual(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    if (open_weights(&calls[0]) != 1 || calls[1].op != WK_OP_ADD) return false;
    if (calls[1].attributes.elementwise.in_place || !calls[1].inputs[0] || !calls[1].inputs[1]) return false;

    for (int side = 0; side < 2; side++) {
        const wk_view *residual = calls[1].inputs[1 - side];
        if (!only_feeds(graph, calls[0].outputs[0], calls[1].inputs[side]) || !wk_view_is_contiguous(residual))
            continue;

        reshape_operands(&calls[1], calls[0].outputs[0]);
        *fused = calls[0];
        fused->inputs[WK_LINEAR_RESIDUAL] = residual;
        fused->outputs[0] = calls[1].outputs[0];
        return true;
    }
    return false;
}

static bool is_plain_formula(const wk_call *call) {
    const bool moves = call->op == WK_OP_COPY || call->op == WK_OP_FILL;
    return !moves && wk_can_chain(call) && call->attributes.elementwise.arity <= 2;
}

// Whether a call that makes a new result is the last to use one of its inputs. The lives count calls as recorded.
static bool ends_an_input(const wk_graph *graph, const wk_call *call) {
    const wk_graph_result *made = wk_graph_result_of(graph, call->outputs[0]);
    for (int i = 0; made && i < WK_MAX_INPUTS; i++) {
        const wk_graph_result *input = wk_graph_temporary(graph, call->inputs[i]);
        if (input && input->last_call == made->first_call) return true;
    }
    return false;
}

// A product, then an elementwise op of it and perhaps of another tensor. The op may work in place on either.
static bool match_then(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    const bool is_bare = calls[0].op == WK_OP_MATMUL ? !wk_has_then(&calls[0])
                                                     : open_weights(&calls[0]) == 1 && !calls[0].inputs[WK_LINEAR_NORM];
    if (!is_bare || !is_plain_formula(&calls[1])) return false;

    const wk_view *product = calls[0].outputs[0];
    const wk_view *out = calls[1].outputs[0];
    const int side = side_taking(&calls[1], product);
    if (side < 0 || reads_from(&calls[0], out)) return false;

    const wk_view *other = calls[1].inputs[1 - side];
    if (calls[1].attributes.elementwise.arity == 2 &&
        (!is_packed_like(other, product) || wk_views_overlap(other, product)))
        return false;

    // Keeping the product takes more memory than the two calls did, if an operand would have died before the op.
    const bool keeps = !is_passing(graph, product) && !is_all_of(product, out);
    if (keeps && ends_an_input(graph, &calls[0])) return false;

    *fused = calls[0];
    fused->inputs[WK_PRODUCT_OTHER] = other;
    fused->outputs[0] = out;
    fused->outputs[1] = keeps ? product : NULL;
    fused->attributes.linear.then = (wk_then){true, (uint8_t)side, calls[1].op};
    return true;
}

static bool same_sizes(const wk_view *a, const wk_view *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->sizes[axis] != b->sizes[axis]) return false;
    return a->dtype == b->dtype;
}

// Whether two angle tables differ only in how many heads they are broadcast over.
static bool same_table_for_every_head(const wk_view *a, const wk_view *b) {
    wk_view heads[] = {*a, *b};
    for (int i = 0; i < 2; i++) {
        if (heads[i].sizes[1] > 1 && heads[i].strides[1] != 0) return false;
        heads[i].sizes[1] = 1;
    }
    return wk_views_equal(&heads[0], &heads[1]);
}

// RoPE of the queries and of the keys, then the cache writes of those keys and of the values.
static bool match_rope_and_cache(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    const wk_call *rope_q = &calls[0];
    const wk_call *rope_k = &calls[1];
    const wk_call *write_k = &calls[2];
    const wk_call *write_v = &calls[3];
    if (rope_q->op != WK_OP_ROPE || rope_k->op != WK_OP_ROPE) return false;
    if (write_k->op != WK_OP_CACHE_WRITE || write_v->op != WK_OP_CACHE_WRITE) return false;

    const wk_view *q = rope_q->inputs[0];
    const wk_view *k = rope_k->inputs[0];
    if (q->dtype != k->dtype || q->sizes[3] != k->sizes[3] || !same_sizes(k, write_v->inputs[0])) return false;
    if (rope_q->attributes.pairing != rope_k->attributes.pairing) return false;
    for (int table = 1; table <= 2; table++)
        if (!same_table_for_every_head(rope_q->inputs[table], rope_k->inputs[table])) return false;
    if (!only_feeds(graph, rope_k->outputs[0], write_k->inputs[0]) || !same_sizes(k, write_k->inputs[0])) return false;
    if (!wk_views_equal(write_k->inputs[1], write_v->inputs[1])) return false;
    if (!same_sizes(write_k->outputs[0], write_v->outputs[0])) return false;

    *fused = (wk_call){
        .op = WK_OP_ROPE_AND_CACHE,
        .inputs = {q, k, write_v->inputs[0], rope_q->inputs[1], rope_q->inputs[2], write_k->inputs[1]},
        .outputs = {rope_q->outputs[0], write_k->outputs[0], write_v->outputs[0]},
        .attributes = rope_q->attributes,
    };
    for (int i = 0; i < 3; i++)
        if (reads_from(fused, fused->outputs[i]) || wk_views_overlap(fused->outputs[i], fused->outputs[(i + 1) % 3]))
            return false;
    return true;
}

// Three sibling linears, then the RoPE and the cache writes of their results.
static bool match_heads(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    const wk_call *rope = &calls[1];
    if (open_weights(&calls[0]) != WK_LINEAR_MAX_WEIGHTS || rope->op != WK_OP_ROPE_AND_CACHE) return false;

    const int64_t size = rope->inputs[WK_ROPE_Q]->sizes[3];
    if (size != 2 * rope->inputs[WK_ROPE_COSINES]->sizes[3] || size % 16 != 0 || size > WK_MAX_HEAD_DIM) return false;
    if (rope->attributes.pairing == WK_ROPE_HALVES && (size & (size - 1)) != 0) return false;

    *fused = calls[0];
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) {
        const wk_view *heads = rope->inputs[WK_ROPE_Q + i];
        if (!only_feeds(graph, calls[0].outputs[i], heads) || reads_from(&calls[0], rope->outputs[i])) return false;
        if (heads->sizes[0] != calls[0].outputs[i]->sizes[0] || heads->sizes[2] != 1) return false;
        fused->outputs[i] = rope->outputs[i];
    }
    fused->inputs[WK_LINEAR_COSINES] = rope->inputs[WK_ROPE_COSINES];
    fused->inputs[WK_LINEAR_SINES] = rope->inputs[WK_ROPE_SINES];
    fused->inputs[WK_LINEAR_STARTS] = rope->inputs[WK_ROPE_STARTS];
    fused->attributes.linear.pairing = rope->attributes.pairing;
    return true;
}

// A norm's gradient, then its sum with the gradient that went around the norm. That may be in place on either.
static bool match_bypass(const wk_graph *graph, const wk_call *calls, wk_call *fused) {
    if (calls[0].op != WK_OP_ROW_NORM_GRADIENT || calls[0].inputs[WK_BACK_BYPASS] || calls[1].op != WK_OP_ADD)
        return false;

    const wk_view *own = calls[0].outputs[WK_FOR_X];
    const wk_view *out = calls[1].outputs[0];
    const int side = side_taking(&calls[1], own);
    if (side < 0 || reads_from(&calls[0], out)) return false;

    const wk_view *other = calls[1].inputs[1 - side];
    if (!is_packed_like(other, own) || !(is_passing(graph, own) || is_all_of(own, out))) return false;
    for (int i = WK_FOR_X; i <= WK_FOR_BIAS; i++)
        if (calls[0].outputs[i] && wk_views_overlap(calls[0].outputs[i], other)) return false;

    *fused = calls[0];
    fused->inputs[WK_BACK_BYPASS] = other;
    fused->outputs[WK_FOR_X] = out;
    return true;
}

static const fusion_rule rules[] = {
    {2, match_siblings}, {2, match_norm},           {2, match_gate},  {2, match_residual},
    {2, match_then},     {4, match_rope_and_cache}, {2, match_heads}, {2, match_bypass},
};

static void count_uses(const wk_graph *graph, const wk_call *call, bool adding) {
    for (int i = 0; i < WK_MAX_INPUTS + WK_MAX_OUTPUTS; i++) {
        const wk_view *view = i < WK_MAX_INPUTS ? call->inputs[i] : call->outputs[i - WK_MAX_INPUTS];
        wk_graph_result *temporary = wk_graph_temporary(graph, view);
        if (temporary) temporary->uses = adding ? temporary->uses + 1 : temporary->uses - 1;
    }
}

// Applies one rule to the stack of the calls from `bottom` up to `*count`, if any fits.
static bool fuse_top(wk_graph *graph, size_t bottom, size_t *count) {
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        if (*count - bottom < rules[i].length) continue;

        wk_call *calls = &graph->calls[*count - rules[i].length];
        wk_call fused;
        if (!rules[i].match(graph, calls, &fused) || !graph->device->backend->accepts(graph->device, &fused)) continue;

        count_uses(graph, &fused, true);
        for (size_t part = 0; part < rules[i].length; part++) count_uses(graph, &calls[part], false);
        fused.span = wk_joined_span(calls[0].span, calls[rules[i].length - 1].span);
        calls[0] = fused;
        *count -= rules[i].length - 1;
        return true;
    }
    return false;
}

wk_status wk_graph_fuse(wk_graph *graph) {
    wk_graph_note_lives(graph);
    size_t *live = wk_graph_live_bytes(graph, &graph->budget);
    if (!live) return WK_NO_MEMORY;
    free(live);

    const size_t split = graph->split;
    size_t count = 0;
    for (size_t i = 0; i < graph->call_count; i++) {
        graph->calls[count++] = graph->calls[i];
        while (fuse_top(graph, i < split ? 0 : graph->split, &count)) continue;
        if (i < split) graph->split = count;
    }
    graph->call_count = count;
    return wk_graph_fuse_chains(graph);
}
