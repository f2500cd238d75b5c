// Making random programs, by trying ops until one takes its operands, and running them.
#include "program.h"

#include <string.h>

#include <wick/autograd.h>

#include "core/op_table.h"
#include "support/expect.h"

enum { UNARY, BINARY, WITH_NUMBER, OTHER_FORMULA, CAST, VIEW, WRITE, OTHER_OP, KINDS };

#define ENTRY_POINT(id, name, ...) wk_##name,
#define IN_PLACE(id, name, ...) wk_##name##_,

static wk_tensor *(*const unary[])(wk_tensor *) = {WK_UNARY_OPS(ENTRY_POINT) WK_PREDICATE_OPS(ENTRY_POINT)};
static wk_tensor *(*const unary_in_place[])(wk_tensor *) = {WK_UNARY_OPS(IN_PLACE)};

// Products and sums come more often, since a compiler would like to contract them.
static wk_tensor *(*const binary[])(wk_tensor *, wk_tensor *) = {wk_mul,
                                                                 wk_add,
                                                                 wk_mul,
                                                                 wk_sub,
                                                                 wk_mul,
                                                                 wk_add,
                                                                 wk_mul,
                                                                 wk_add,
                                                                 wk_sub,
                                                                 wk_mul,
                                                                 wk_add,
                                                                 wk_mul,
                                                                 WK_BINARY_OPS(ENTRY_POINT)
                                                                     WK_COMPARISON_OPS(ENTRY_POINT)};

static bool is_real(const wk_tensor *x) {
    return WK_REALS >> wk_dtype_of(x) & 1;
}

static wk_tensor *other_formula(const node *at, wk_tensor *a, wk_tensor *b, wk_tensor *c) {
    switch (at->choice % 8) {
    case 0:
        return wk_affine(a, at->number, 0.3);
    case 1:
        return wk_leaky_relu(a, at->number);
    case 2:
        return wk_elu(a, at->number);
    case 3:
        return wk_softplus(a, 1.5, 3);
    case 4:
        return wk_clamp(a, wk_integer(0), b);
    case 5:
        return wk_pow(a, wk_integer(at->choice / 8 % 2 + 2));
    case 6:
        return wk_add(a, wk_full(device, wk_dtype_of(a), wk_shape_of(a), 1));
    default:
        return wk_where(wk_gt(a, b), c, a);
    }
}

static wk_tensor *view(const node *at, wk_tensor *a) {
    const int64_t width = wk_rank(a) > 0 ? wk_size(a, -1) : 0;
    switch (at->choice % 6) {
    case 0:
        return wk_transpose(a, 0, -1);
    case 1:
        return wk_flatten(a, 0, 1);
    case 2:
        return wk_narrow(a, -1, at->choice / 6 % 2 * (width / 2), (width + 1) / 2);
    case 3:
        return wk_slice(a, -1, width > 1 ? at->choice / 6 % 2 : 0, width, 2);
    case 4:
        return wk_select(a, 0, -1);
    default:
        return wk_reshape(a, WK_SHAPE(2, -1));
    }
}

static wk_tensor *overwrite(const node *at, wk_tensor *a, wk_tensor *b) {
    switch (at->choice % 5) {
    case 0:
        return wk_add_(a, b);
    case 1:
        return wk_mul_(a, b);
    case 2:
        return wk_copy_(a, b);
    case 3:
        return wk_copy_(wk_narrow(a, -1, 0, 1), wk_integer(1));
    default:
        return unary_in_place[at->choice / 5 % COUNT(unary_in_place)](a);
    }
}

static wk_tensor *other_op(const node *at, wk_tensor *a, wk_tensor *b) {
    switch (at->choice % 3) {
    case 0:
        return wk_sum(a, WK_SHAPE(-1), true);
    case 1:
        return wk_flip(a, WK_SHAPE(0));
    default:
        return wk_cat((wk_tensor *[]){a, b}, 2, 0);
    }
}

static wk_tensor *evaluate(const node *at, wk_tensor *const *values) {
    wk_tensor *a = values[at->operands[0]];
    wk_tensor *b = values[at->operands[1]];
    wk_tensor *(*function)(wk_tensor *, wk_tensor *) = binary[at->choice % COUNT(binary)];
    const bool may_meet_zero = (function == wk_floor_divide || function == wk_remainder) && !is_real(a);

    switch (at->kind) {
    case UNARY:
        return unary[at->choice % COUNT(unary)](a);
    case BINARY:
        return function(a, may_meet_zero ? wk_integer(-7) : b);
    case WITH_NUMBER:
        if (!is_real(a)) return function(a, wk_integer(3));
        return at->choice / 64 % 4 ? function(a, wk_number(at->number)) : function(wk_number(at->number), a);
    case OTHER_FORMULA:
        return other_formula(at, a, b, values[at->operands[2]]);
    case CAST: // to a float half of the time
        return wk_clone(
            wk_cast(a, (wk_dtype)(at->choice % 2 ? WK_F16 + at->choice / 2 % 3 : WK_BOOL + at->choice / 2 % 11)));
    case VIEW:
        return view(at, a);
    case WRITE:
        return overwrite(at, a, b);
    default:
        return other_op(at, a, b);
    }
}

static node random_node(const program *made) {
    static const unsigned needs[KINDS] = {[VIEW] = WITH_VIEWS, [WRITE] = WITH_WRITES, [OTHER_OP] = WITH_OTHER_OPS};
    static const int kinds[] = {UNARY, UNARY, BINARY, BINARY, BINARY, WITH_NUMBER, OTHER_FORMULA,
                                CAST,  VIEW,  VIEW,   WRITE,  WRITE,  OTHER_OP};
    node at = {.choice = (int)random_below(1 << 20), .number = 2 * random_real()};
    do at.kind = kinds[random_below(COUNT(kinds))];
    while (needs[at.kind] & ~made->features);

    // Without other results, each node feeds the next, so that all are one expression.
    const int count = made->node_count;
    const bool follows = !(made->features & WITH_RESULTS) || random_below(2);
    for (int i = 0; i < 3; i++) at.operands[i] = i == 0 && follows ? count - 1 : (int)random_below(count);
    return at;
}

static array *random_input(wk_dtype dtype, wk_shape shape, bool is_last) {
    if (!is_last && random_below(4) == 0) dtype = (wk_dtype)(WK_BOOL + random_below(WK_F32 - WK_BOOL + 1));
    for (int axis = 0; !is_last && axis < shape.rank; axis++)
        if (random_below(4) == 0) shape.sizes[axis] = 1;

    const layout kind = random_below(2) ? PACKED : (layout)random_below(shape.rank >= 3 ? LAYOUT_COUNT : TRANSPOSED);
    return random_array(dtype, shape, kind);
}

static bool has_gradient(const wk_tensor *x) {
    return wk_grad_fn(x) && strcmp(wk_grad_fn(x), "floor_divide") != 0;
}

static void begin_run(const program *made, wk_tensor **values) {
    for (int i = 0; i < PROGRAM_INPUTS; i++) {
        const wk_scope scope = wk_scope_begin();
        values[i] = wk_retain(wk_detach(made->inputs[i]->tensor));
        if (made->features & WITH_GRADIENTS && is_real(values[i])) wk_requires_grad_(values[i], true);
        wk_scope_end(scope);
    }
}

program *random_program(wk_dtype dtype, wk_shape shape, int ops, unsigned features) {
    program *made = scratch(1, sizeof *made);
    *made = (program){.features = features, .node_count = PROGRAM_INPUTS};
    for (int i = 0; i < PROGRAM_INPUTS; i++) made->inputs[i] = random_input(dtype, shape, i == PROGRAM_INPUTS - 1);

    // The ops are only checked, in a capture that is then thrown away.
    wk_tensor *values[MOST_NODES];
    begin_run(made, values);
    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    while (made->node_count < PROGRAM_INPUTS + ops) {
        const int index = made->node_count;
        node at = random_node(made);
        values[index] = evaluate(&at, values);
        if (wk_check(values[index]) != WK_OK || wk_numel(values[index]) > 4 * count_of(shape)) continue;
        if (features & WITH_GRADIENTS && !has_gradient(values[index])) continue;

        at.last_use = index;
        made->nodes[made->node_count++] = at;
        for (int i = 0; i < 3; i++) made->nodes[at.operands[i]].last_use = index;
    }
    wk_reshape(values[0], WK_SHAPE(-2));
    wk_scope_end(scope);
    assert_null(wk_capture_end());
    for (int i = 0; i < PROGRAM_INPUTS; i++) wk_release(values[i]);

    for (int i = 0; i < made->node_count; i++) {
        node *at = &made->nodes[i];
        const bool is_unused = at->last_use == i && at->kind != WRITE;
        if (i < PROGRAM_INPUTS || i == made->node_count - 1 || is_unused ||
            (features & WITH_RESULTS && !random_below(8)))
            at->last_use = MOST_NODES;
    }
    return made;
}

void reset_inputs(const program *made) {
    for (int i = 0; i < PROGRAM_INPUTS; i++) upload_again(made->inputs[i]);
}

static int add_gradients(wk_tensor *const *values, wk_tensor *output, wk_tensor **results) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *seed = wk_full(device, wk_dtype_of(output), wk_shape_of(output), 0.7);
    expect_ok(wk_backward(output, WK_OPTIONS(wk_backward_options, .gradient = seed)));

    int count = 0;
    for (int i = 0; i < PROGRAM_INPUTS; i++)
        if (wk_has_grad(values[i])) results[count++] = wk_retain(wk_grad(values[i]));
    wk_scope_end(scope);
    return count;
}

int run_program(const program *made, wk_tensor *results[MOST_NODES]) {
    wk_tensor *values[MOST_NODES] = {0};
    begin_run(made, values);
    for (int index = PROGRAM_INPUTS; index < made->node_count; index++) {
        const wk_scope scope = wk_scope_begin();
        values[index] = wk_retain(evaluate(&made->nodes[index], values));
        wk_scope_end(scope);
        for (int i = 0; i <= index; i++)
            if (made->nodes[i].last_use == index) wk_release(values[i]);
    }

    int count = 0;
    for (int i = PROGRAM_INPUTS; i < made->node_count; i++)
        if (made->nodes[i].last_use == MOST_NODES) results[count++] = values[i];
    if (made->features & WITH_GRADIENTS) count += add_gradients(values, values[made->node_count - 1], results + count);
    for (int i = 0; i < PROGRAM_INPUTS; i++) wk_release(values[i]);
    return count;
}
