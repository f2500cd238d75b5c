// Checks of the ops that treat each element alone.
#include <string.h>

#include "../../src/core/ops/elementwise.h"
#include "errors.h"
#include "suite.h"

// More than one threadgroup's worth, and no multiple of a chunk.
enum { COUNT = 4357, REACH = 6 };

typedef enum accuracy {
    EXACT,
    FUNCTION,    // relative to the result
    PERIODIC,    // and near a zero, what reducing the argument leaves
    EXPONENTIAL, // and the argument's roundings, magnified
    POWER,       // four times a function's error, which is what Metal allows
    CANCELLING,  // relative to the argument, since 1 is added to what nears -1
} accuracy;

static wk_tensor *error_of(accuracy kind, wk_tensor *x, wk_tensor *y) {
    wk_tensor *relative = share_of(y, FUNCTION_ERROR);
    switch (kind) {
    case EXACT:
        return NULL;
    case FUNCTION:
        break;
    case PERIODIC:
        return wk_affine(relative, 1, ROUNDING);
    case EXPONENTIAL:
        return wk_add(relative, share_of(wk_mul(x, y), 2 * ROUNDING));
    case POWER:
        return share_of(y, 4 * FUNCTION_ERROR);
    case CANCELLING:
        return share_of(x, FUNCTION_ERROR);
    }
    return relative;
}

// Floats start with the values that fast maths gets wrong, from the `first` of them on. They all end alike, so that
// two operands are equal in places.
static wk_tensor *awkward_operand(trial *run, wk_dtype dtype, int64_t first) {
    static const float awkward[] = {NAN, INFINITY, -INFINITY, 0.0f, -0.0f, 50.0f, -50.0f, 1e-3f, 1.0f};
    wk_tensor *values = random_values(run, dtype, WK_SHAPE(COUNT), REACH);

    if (dtype == WK_F32 || dtype == WK_F16 || dtype == WK_BF16) {
        const int64_t count = (int64_t)COUNT_OF(awkward) - first;
        wk_copy_(wk_narrow(values, 0, 0, count),
                 wk_from_data(wk_device_of(values), WK_F32, WK_SHAPE(count), awkward + first));
        wk_copy_(wk_narrow(values, 0, COUNT - 2, 2),
                 wk_from_data(wk_device_of(values), WK_F32, WK_SHAPE(2), (float[]){0, 2}));
    }
    return operand(run, values);
}

typedef struct op_case {
    const char *name;
    wk_tensor *(*unary)(wk_tensor *x);
    wk_tensor *(*binary)(wk_tensor *a, wk_tensor *b);
    wk_dtype dtype;
    accuracy kind;
} op_case;

#define UNARY(name) #name, wk_##name, NULL
#define BINARY(name) #name, NULL, wk_##name

// Every op of the table's lists is checked: as stated here, or else in f32, as a FUNCTION if it gives floats.
static const op_case op_cases[] = {
    {UNARY(neg), WK_F16, EXACT},
    {UNARY(abs), WK_I8, EXACT},
    {UNARY(sign), WK_F32, EXACT},
    {UNARY(square), WK_I16, EXACT},
    {UNARY(floor), WK_F16, EXACT},
    {UNARY(ceil), WK_BF16, EXACT},
    {UNARY(round), WK_BF16, EXACT},
    {UNARY(trunc), WK_F32, EXACT},
    {UNARY(relu), WK_BF16, EXACT},
    {UNARY(bitwise_not), WK_U32, EXACT},
    {UNARY(exp), WK_F32, EXPONENTIAL},
    {UNARY(sin), WK_F32, PERIODIC},
    {UNARY(cos), WK_F32, PERIODIC},
    {UNARY(sigmoid), WK_F32, EXPONENTIAL},
    {UNARY(silu), WK_F32, EXPONENTIAL},
    {UNARY(gelu), WK_F32, CANCELLING},
    {UNARY(gelu_tanh), WK_F32, CANCELLING},
    {BINARY(add), WK_I64, EXACT},
    {BINARY(sub), WK_F16, EXACT},
    {BINARY(mul), WK_BF16, EXACT},
    {BINARY(floor_divide), WK_I64, EXACT},
    {BINARY(floor_divide), WK_F32, EXACT},
    {BINARY(remainder), WK_F32, EXACT},
    {BINARY(pow), WK_I8, EXACT},
    {BINARY(pow), WK_F32, POWER},
    {BINARY(maximum), WK_F32, EXACT},
    {BINARY(minimum), WK_F16, EXACT},
    {BINARY(swiglu), WK_BF16, EXPONENTIAL},
    {BINARY(geglu), WK_F16, EXPONENTIAL},
    {BINARY(geglu_tanh), WK_F16, EXPONENTIAL},
    {BINARY(bitwise_and), WK_BOOL, EXACT},
    {BINARY(bitwise_or), WK_I32, EXACT},
    {BINARY(bitwise_xor), WK_I64, EXACT},
};

#define UNARY_ROW(id, name, ...) {UNARY(name), WK_F32, FUNCTION},
#define BINARY_ROW(id, name, ...) {BINARY(name), WK_F32, FUNCTION},
#define PREDICATE_ROW(id, name, ...) {UNARY(name), WK_F32, EXACT},
#define COMPARISON_ROW(id, name, ...) {BINARY(name), WK_F32, EXACT},
static const op_case rows[] = {WK_UNARY_OPS(UNARY_ROW) WK_BINARY_OPS(BINARY_ROW) WK_PREDICATE_OPS(PREDICATE_ROW)
                                   WK_COMPARISON_OPS(COMPARISON_ROW)};

static void try_op(trial *run, const void *settings) {
    const op_case *op = settings;
    wk_tensor *x = awkward_operand(run, op->dtype, 0);
    wk_tensor *y = add_result(run, op->unary ? op->unary(x) : op->binary(x, awkward_operand(run, op->dtype, 2)));
    if (run->is_reference && op->kind != EXACT) allow_error(run, error_of(op->kind, x, y));
}

static void try_affine(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = awkward_operand(run, WK_F32, 0);
    add_result(run, wk_affine(x, -1.7, 0.3));
    if (run->is_reference) allow_error(run, share_of(wk_affine(wk_abs(x), 1.7, 0.3), 2 * ROUNDING));
}

static void try_nan_on_the_right(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *a = awkward_operand(run, WK_F32, 2);
    add_result(run, wk_maximum(a, awkward_operand(run, WK_F32, 0)));
}

static void try_settings(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = awkward_operand(run, WK_F32, 0);
    enum { OPS = 3 };
    wk_tensor *results[OPS] = {wk_leaky_relu(x, 0.2), wk_elu(x, 0.7), wk_softplus(x, 2, 9)};
    for (int i = 0; i < OPS; i++) {
        add_result(run, results[i]);
        if (run->is_reference) allow_error(run, error_of(EXPONENTIAL, x, results[i]));
    }
}

static void try_whole_powers(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = awkward_operand(run, WK_F32, 0);
    add_result(run, wk_pow(x, wk_integer(3)));
    wk_tensor *inverse = add_result(run, wk_pow(x, wk_integer(-2)));
    if (run->is_reference) allow_error(run, error_of(FUNCTION, x, inverse));
}

static void try_in_place(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = awkward_operand(run, WK_BF16, 0);
    wk_tensor *mask = random_operand(run, WK_BOOL, WK_SHAPE(COUNT));
    add_result(run, wk_masked_fill_(wk_clamp_(x, wk_integer(-2), wk_number(3.5)), mask, wk_number(-INFINITY)));
}

static void try_zero_divisor(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *a = random_operand(run, WK_I32, WK_SHAPE(5));
    wk_tensor *b = wk_from_data(run->device, WK_I32, WK_SHAPE(5), (int32_t[]){3, -1, 7, -100, 0});
    add_fault(run, wk_remainder(a, b));
    add_result(run, wk_remainder(wk_narrow(a, 0, 0, 4), wk_narrow(b, 0, 0, 4)));
}

static void try_broadcast(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = random_operand(run, WK_BF16, WK_SHAPE(37, 72));
    add_result(run, wk_add(x, random_operand(run, WK_BF16, WK_SHAPE(72))));
    add_result(run, wk_add(random_operand(run, WK_BF16, WK_SHAPE(37, 1)), x));
}

static void try_strided(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *permuted = wk_permute(random_operand(run, WK_F32, WK_SHAPE(11, 5, 7)), WK_SHAPE(1, 2, 0));
    add_result(run, wk_mul(permuted, unaligned_operand(run, WK_F32, WK_SHAPE(5, 1, 11))));
}

// Each product and sum is rounded on its own, so even f32 must be exact.
static void try_chain(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = random_operand(run, WK_F32, WK_SHAPE(37, 72));
    wk_tensor *row = unaligned_operand(run, WK_F32, WK_SHAPE(72));
    wk_tensor *column = random_operand(run, WK_F32, WK_SHAPE(37, 1));

    const replay captured = begin_replay(run, &x);
    wk_tensor *sum = add_result(run, wk_add(wk_mul(x, row), wk_mul(column, wk_number(0.3))));
    add_result(run, wk_cast(wk_where(wk_gt(sum, x), wk_sub(wk_square(sum), x), row), WK_F16));
    end_replay(run, captured);
}

// Only the last op of each result rounds, since the reference is in f32.
static void try_chain_of_halves(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = random_operand(run, WK_BF16, WK_SHAPE(37, 72));
    wk_tensor *y = random_operand(run, WK_BF16, WK_SHAPE(37, 72));

    const replay captured = begin_replay(run, &x);
    wk_tensor *larger = wk_maximum(wk_neg(x), y);
    add_result(run, wk_mul(larger, x));
    add_result(run, wk_sub(wk_abs(larger), y));
    add_result(run, wk_add(larger, wk_number(0.75)));
    end_replay(run, captured);
}

void check_elementwise(suite *all) {
    for (const op_case *row = rows; row < rows + COUNT_OF(rows); row++) {
        bool is_stated = false;
        for (const op_case *op = op_cases; op < op_cases + COUNT_OF(op_cases); op++) {
            if (strcmp(op->name, row->name) != 0) continue;
            is_stated = true;
            check(all, try_op, op, "%s %s", op->name, wk_dtype_name(op->dtype));
        }
        if (!is_stated) check(all, try_op, row, "%s %s", row->name, wk_dtype_name(row->dtype));
    }

    check(all, try_settings, NULL, "leaky_relu, elu and softplus f32");
    check(all, try_whole_powers, NULL, "pow f32, to whole numbers");
    check(all, try_in_place, NULL, "clamp and masked_fill bf16, in place");
    check(all, try_zero_divisor, NULL, "remainder i32, a divisor of 0");
    check(all, try_affine, NULL, "affine f32");
    check(all, try_nan_on_the_right, NULL, "maximum f32, NaN on the right");
    check(all, try_broadcast, NULL, "add bf16, broadcast");
    check(all, try_strided, NULL, "mul f32, permuted and unaligned");
    check(all, try_chain, NULL, "a fused chain in f32, broadcast and cast");
    check(all, try_chain_of_halves, NULL, "a fused chain in bf16");
}
