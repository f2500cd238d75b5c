// Bringing an elementwise op's operands to the form of its call. Small ops are bound by this path, so it makes no
// temporary but for an operand that must be cast, or that overlaps the destination.
#include "ops/formula.h"

#include "autograd/record.h"
#include "core/capture.h"
#include "core/convert.h"
#include "core/number.h"
#include "ops/numbers.h"
#include "ops/operands.h"
#include "ops/promotion.h"

typedef struct plan {
    wk_device *device;
    wk_dtype result;
    wk_shape shape;
    wk_call call;                // an input is NULL where its operand goes by value
    wk_view views[WK_MAX_ARITY]; // of the operands that are broadcast
} plan;

static bool is_condition(const wk_formula *formula, int operand) {
    return formula->op == WK_OP_WHERE && operand == WK_WHERE_CONDITION;
}

static wk_status choose_device(const wk_formula *formula, plan *made) {
    for (int i = 0; i < formula->count; i++)
        if (formula->operands[i] && formula->operands[i]->status != WK_OK) return wk_check(formula->operands[i]);
    for (int i = 0; i < formula->count; i++)
        if (!formula->operands[i]) return wk_fail(WK_INVALID, "%s: a tensor argument is NULL", formula->function);

    if (formula->destination) made->device = formula->destination->view.storage->device;
    for (int i = 0; !formula->destination && made->device->host_memory && i < formula->count; i++)
        made->device = formula->operands[i]->view.storage->device;

    for (int i = 0; i < formula->count; i++) {
        wk_tensor *operand = formula->operands[i];
        if (wk_is_quantized(operand->view.dtype)) return wk_check_operand(formula->function, operand);
        if (operand != formula->destination && wk_goes_by_value(operand, made->device)) continue;

        made->call.inputs[i] = &operand->view;
        if (operand->view.storage->device != made->device)
            return wk_check_operands(formula->function, 0, formula->count, formula->operands);
    }
    return WK_OK;
}

static wk_status choose_dtypes(wk_formula *formula, plan *made) {
    const char *function = formula->function;
    const wk_op_info *row = &wk_op_table[formula->op];
    wk_tensor *const *operands = formula->operands;

    const bool selects = formula->op == WK_OP_WHERE;
    if (selects && operands[WK_WHERE_CONDITION]->view.dtype != WK_BOOL)
        return wk_fail(WK_INVALID, "%s: the condition must be bool, not %s", function,
                       wk_dtype_name(operands[WK_WHERE_CONDITION]->view.dtype));
    if (formula->op == WK_OP_SUB && (operands[0]->view.dtype == WK_BOOL || operands[1]->view.dtype == WK_BOOL))
        return wk_check_dtype(function, formula->op, WK_BOOL);

    if (!formula->dtype) formula->dtype = wk_common_dtype(operands, formula->count - selects);
    if (!(row->dtypes >> formula->dtype & 1)) return wk_check_dtype(function, formula->op, formula->dtype);
    if (row->result == WK_TO_FLOAT && wk_kind_of(formula->dtype) != WK_FLOAT_KIND) formula->dtype = WK_F32;

    made->result = row->result == WK_TO_BOOL ? WK_BOOL : formula->dtype;
    return wk_check_holds(function, made->device, formula->dtype);
}

static bool has_shape(const wk_view *view, const wk_shape *shape) {
    bool same = view->rank == shape->rank;
    for (int axis = 0; same && axis < view->rank; axis++) same = view->sizes[axis] == shape->sizes[axis];
    return same;
}

static wk_status choose_shape(const wk_formula *formula, plan *made) {
    const wk_view *first = &formula->operands[0]->view;
    made->shape.rank = first->rank;
    memcpy(made->shape.sizes, first->sizes, sizeof first->sizes);

    for (int i = 1; i < formula->count; i++) {
        const wk_tensor *operand = formula->operands[i];
        if (operand->view.rank == 0 || has_shape(&operand->view, &made->shape)) continue;

        const wk_shape so_far = made->shape;
        if (!wk_broadcast_shapes(so_far, wk_shape_of(operand), &made->shape))
            return wk_fail(WK_INVALID, "%s: cannot broadcast %s with %s", formula->function, WK_SHAPE_TEXT(so_far),
                           WK_SIZES_TEXT(operand));
        if (wk_check_shape(formula->function, made->shape) != WK_OK) return wk_last_status();
    }
    return WK_OK;
}

static wk_status check_destination(const wk_formula *formula, const plan *made) {
    const wk_tensor *destination = formula->destination;
    if (!destination) return WK_OK;

    if (!has_shape(&destination->view, &made->shape))
        return wk_fail(WK_INVALID, "%s: cannot write a result of shape %s into %s", formula->function,
                       WK_SHAPE_TEXT(made->shape), WK_SIZES_TEXT(destination));
    if (wk_kind_of(made->result) > wk_kind_of(destination->view.dtype))
        return wk_fail(WK_INVALID, "%s: cannot write a result of dtype %s into %s", formula->function,
                       wk_dtype_name(made->result), wk_dtype_name(destination->view.dtype));
    return wk_check_writable(formula->function, destination);
}

static wk_dtype value_dtype(wk_dtype dtype) {
    return WK_FLOATS >> dtype & 1 ? WK_F32 : dtype == WK_F64 ? WK_F64 : WK_I64;
}

// As in PyTorch, a value is first rounded to the dtype, unless it is a factor or a divisor of floats.
static wk_status take_value(const wk_formula *formula, int operand, uint64_t *value) {
    const wk_tensor *source = formula->operands[operand];
    const wk_op op = formula->op;
    const wk_dtype carried = value_dtype(formula->dtype);
    const bool scales = carried == WK_F32 && (op == WK_OP_MUL || op == WK_OP_DIV || op == WK_OP_FLOOR_DIVIDE);
    const wk_dtype rounded = scales ? carried : formula->dtype;

    uint64_t bits;
    wk_status status = formula->checks_ranges ? wk_check_range(formula->function, source, rounded) : WK_OK;
    if (status == WK_OK) status = wk_value_as(formula->function, source, rounded, &bits);
    if (status == WK_OK) wk_convert(value, carried, &bits, rounded, 1);
    return status;
}

static wk_status take_values(const wk_formula *formula, plan *made) {
    wk_elementwise_attributes *attributes = &made->call.attributes.elementwise;
    attributes->dtype = formula->dtype;
    attributes->arity = (uint8_t)(formula->count + formula->setting_count);
    attributes->in_place = formula->destination != NULL;

    for (int i = 0; i < formula->count; i++)
        if (!made->call.inputs[i] && take_value(formula, i, &attributes->values[i]) != WK_OK) return wk_last_status();
    for (int i = 0; i < formula->setting_count; i++)
        wk_convert(&attributes->values[formula->count + i], value_dtype(formula->dtype), &formula->settings[i], WK_F64,
                   1);
    return WK_OK;
}

// The exponents that PyTorch has exact forms for.
static wk_op op_for_power(double exponent) {
    static const struct {
        double exponent;
        wk_op op;
    } powers[] = {{2, WK_OP_SQUARE},   {3, WK_OP_CUBE},        {0.5, WK_OP_SQRT},
                  {-0.5, WK_OP_RSQRT}, {-1, WK_OP_RECIPROCAL}, {-2, WK_OP_INVERSE_SQUARE}};

    for (size_t i = 0; i < sizeof powers / sizeof *powers; i++)
        if (powers[i].exponent == exponent) return powers[i].op;
    return WK_OP_POW;
}

static wk_status choose_power(const wk_formula *formula, wk_call *call) {
    uint64_t bits;
    double exponent;
    if (wk_value_as(formula->function, formula->operands[1], WK_F64, &bits) != WK_OK) return wk_last_status();
    memcpy(&exponent, &bits, sizeof exponent);

    if (exponent < 0 && wk_kind_of(formula->dtype) != WK_FLOAT_KIND)
        return wk_fail(WK_INVALID, "%s: integers cannot be raised to the negative power %g", formula->function,
                       exponent);
    call->op = op_for_power(exponent);
    if (call->op != WK_OP_POW) call->attributes.elementwise.arity = 1;
    return wk_check_range(formula->function, formula->operands[1], formula->dtype);
}

static wk_status choose_op(const wk_formula *formula, wk_call *call) {
    const wk_op op = formula->op;
    call->op = op;
    if (formula->dtype == WK_BOOL && op == WK_OP_ADD) call->op = WK_OP_BITWISE_OR;
    if (formula->dtype == WK_BOOL && op == WK_OP_BITWISE_NOT) call->op = WK_OP_LOGICAL_NOT;
    if (call->inputs[1]) return WK_OK;

    const bool divides = (op == WK_OP_FLOOR_DIVIDE || op == WK_OP_REMAINDER) && WK_INTEGERS >> formula->dtype & 1;
    if (divides && call->attributes.elementwise.values[1] == 0)
        return wk_fail_index(op | WK_FAULT_ZERO_DIVISOR | (formula->destination ? WK_FAULT_IN_PLACE : 0), 0, 0);
    return op == WK_OP_POW ? choose_power(formula, call) : WK_OK;
}

static void set_input(plan *made, int operand, const wk_view *view) {
    made->call.inputs[operand] = view;
    if (has_shape(view, &made->shape)) return;

    wk_view *wide = &made->views[operand];
    *wide = (wk_view){.storage = view->storage, .dtype = view->dtype, .rank = made->shape.rank, .offset = view->offset};
    for (int axis = 0; axis < wide->rank; axis++) {
        const int own = axis - (wide->rank - view->rank);
        wide->sizes[axis] = made->shape.sizes[axis];
        wide->strides[axis] = own >= 0 && view->sizes[own] > 1 ? view->strides[own] : 0;
    }
    made->call.inputs[operand] = wide;
}

// The input whose order of axes the result takes: the first that is not broadcast, unless such a one is contiguous.
static const wk_view *leading_input(const wk_call *call) {
    const wk_view *leader = NULL;
    for (int i = 0; i < WK_MAX_ARITY; i++) {
        const wk_view *view = call->inputs[i];
        if (!view) continue;
        if (wk_view_is_contiguous(view)) return NULL;

        bool is_broadcast = false;
        for (int axis = 0; axis < view->rank; axis++) is_broadcast |= view->sizes[axis] > 1 && view->strides[axis] == 0;
        if (!leader && !is_broadcast) leader = view;
    }
    return leader;
}

static wk_tensor *new_result(const plan *made) {
    wk_tensor *result = wk_new_tensor(made->device, made->result, &made->shape);
    const wk_view *leader = leading_input(&made->call);
    if (result->status != WK_OK || !leader) return result;

    int axes[WK_MAX_RANK];
    int64_t stride = 1;
    for (int i = wk_axes_by_stride(leader, axes); i-- > 0;) {
        result->view.strides[axes[i]] = stride;
        stride *= leader->sizes[axes[i]];
    }
    return result;
}

// `out` is not yet in any scope. Returns it, or else an error tensor.
static wk_tensor *run(plan *made, wk_tensor *out) {
    if (out->status != WK_OK) return out;

    made->call.outputs[0] = &out->view;
    if (wk_view_numel(&out->view) == 0 || wk_dispatch(&made->call) == WK_OK) return wk_scope_adopt(out);

    wk_release(out);
    return wk_error_tensor();
}

static bool needs_cast(const wk_formula *formula, const plan *made, int operand) {
    const wk_view *input = made->call.inputs[operand];
    return input && input->dtype != formula->dtype && !is_condition(formula, operand);
}

// An element may be written in place only if no other element's result depends on it.
static bool is_in_the_way(const wk_formula *formula, const plan *made, int operand) {
    const wk_view *input = made->call.inputs[operand];
    const wk_view *out = formula->destination ? &formula->destination->view : NULL;
    return input && out && input != out && wk_views_overlap(input, out) && !wk_views_equal(input, out);
}

static wk_tensor *run_with_temporaries(const wk_formula *formula, plan *made) {
    wk_tensor *destination = formula->destination;
    const bool direct = destination && destination->view.dtype == made->result;

    const wk_scope scope = wk_scope_begin();
    for (int i = 0; i < formula->count; i++) {
        wk_tensor *copy;
        if (needs_cast(formula, made, i))
            copy = wk_cast(formula->operands[i], formula->dtype);
        else if (direct && is_in_the_way(formula, made, i))
            copy = wk_clone(formula->operands[i]);
        else
            continue;

        if (copy->status != WK_OK) return wk_scope_keep(scope, copy);
        set_input(made, i, &copy->view);
    }

    wk_tensor *result = run(made, direct ? wk_retain(destination) : new_result(made));
    return wk_scope_keep(scope, destination && !direct ? wk_copy_(destination, result) : result);
}

static wk_tensor *carry_out(const wk_formula *formula, plan *made) {
    bool ready = true;
    for (int i = 0; i < formula->count; i++) {
        if (made->call.inputs[i]) set_input(made, i, made->call.inputs[i]);
        ready = ready && !needs_cast(formula, made, i) && !is_in_the_way(formula, made, i);
    }
    if (!ready) return run_with_temporaries(formula, made);
    return run(made, formula->destination ? wk_retain(formula->destination) : new_result(made));
}

static wk_tensor *carry_out_recorded(const wk_formula *formula, plan *made) {
    wk_record record = {
        .op = formula->op,
        .rule = formula->rule ? formula->rule : wk_elementwise_rule(formula->op),
        .destination = formula->destination,
        WK_SETTINGS(formula->settings),
    };
    for (int i = 0; i < formula->count; i++) record.inputs[i] = formula->operands[i];

    if (wk_begin_record_in_place(formula->function, &record) != WK_OK) return wk_error_tensor();
    return wk_end_record(&record, carry_out(formula, made));
}

wk_tensor *wk_evaluate(wk_formula *formula) {
    // Clearing the whole plan would be a good part of a small op's time.
    plan made;
    made.device = wk_device_of(formula->operands[0]);
    made.result = WK_NO_DTYPE;
    memset(made.call.inputs, 0, sizeof made.call.inputs);
    memset(made.call.outputs, 0, sizeof made.call.outputs);
    made.call.attributes.elementwise = (wk_elementwise_attributes){0};

    if (choose_device(formula, &made) != WK_OK || choose_dtypes(formula, &made) != WK_OK ||
        choose_shape(formula, &made) != WK_OK || check_destination(formula, &made) != WK_OK ||
        take_values(formula, &made) != WK_OK || choose_op(formula, &made.call) != WK_OK)
        return wk_error_tensor();

    bool tracked = false;
    for (int i = 0; i < formula->count; i++) tracked |= wk_is_tracked(formula->operands[i]);
    return tracked ? carry_out_recorded(formula, &made) : carry_out(formula, &made);
}
