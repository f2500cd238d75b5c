// A call in words.
#include "core/trace/describe.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/chain.h"

typedef struct line {
    char *end;
    size_t room;
} line;

static WK_PRINTF(2) void append(line *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t wanted = (size_t)vsnprintf(out->end, out->room, format, arguments);
    va_end(arguments);

    const size_t written = wanted < out->room ? wanted : out->room - 1;
    out->end += written;
    out->room -= written;
}

static void name_linear(line *out, const wk_call *call) {
    int weights = 1;
    while (weights < WK_LINEAR_MAX_WEIGHTS && call->inputs[WK_LINEAR_WEIGHT + weights]) weights++;

    append(out, "%slinear", call->inputs[WK_LINEAR_NORM] ? "rms_norm+" : "");
    if (weights > 1) append(out, "*%d", weights);
    if (call->attributes.linear.gated) append(out, "+swiglu");
    if (wk_turns_heads(call))
        append(out, "+%s", wk_op_table[WK_OP_ROPE_AND_CACHE].name);
    else if (call->inputs[WK_LINEAR_RESIDUAL])
        append(out, "+add");
}

static void name_chain(line *out, const wk_chain *chain) {
    for (const wk_chain_step *step = chain->steps; step < chain->steps + chain->step_count; step++) {
        const bool casts = step->op == WK_OP_COPY && step->dtype != step->result;
        append(out, "%s%s", step == chain->steps ? "" : "+", casts ? "cast" : wk_op_table[step->op].name);
    }
}

static void name_call(line *out, const wk_call *call) {
    if (wk_has_then(call))
        append(out, "%s+%s", wk_call_name(call), wk_op_table[call->attributes.linear.then.op].name);
    else if (call->op == WK_OP_LINEAR)
        name_linear(out, call);
    else if (call->op == WK_OP_ROW_NORM_GRADIENT && call->inputs[WK_BACK_BYPASS])
        append(out, "%s+add", wk_call_name(call));
    else if (call->op == WK_OP_CHAIN)
        name_chain(out, call->attributes.chain.steps);
    else if (call->op == WK_OP_COPY && call->inputs[0]->dtype != call->outputs[0]->dtype)
        append(out, "cast");
    else
        append(out, "%s", wk_call_name(call));
}

static void list_views(line *out, const wk_call *call, int first, int end) {
    const char *separator = "";
    for (int i = first; i < end; i++) {
        const wk_view *view = wk_operand(call, i);
        if (!view) continue;

        append(out, "%s%s[", separator, wk_dtype_name(view->dtype));
        for (int axis = 0; axis < view->rank; axis++) append(out, "%s%" PRId64, axis ? ", " : "", view->sizes[axis]);
        append(out, "]");
        separator = ", ";
    }
}

void wk_describe_call(const wk_call *call, wk_call_text *text) {
    name_call(&(line){text->name, sizeof text->name}, call);

    line operands = {text->operands, sizeof text->operands};
    list_views(&operands, call, 0, wk_first_output(call));
    append(&operands, "%s-> ", operands.end == text->operands ? "" : " ");
    list_views(&operands, call, wk_first_output(call), wk_operand_count(call));
}
