// Checks of the ops that treat each element alone.
#include "errors.h"
#include "suite.h"

// More than one threadgroup's worth, and no multiple of a chunk.
enum { COUNT = 2309, REACH = 6 };

typedef enum accuracy {
    EXACT,
    FUNCTION,    // relative to the result
    PERIODIC,    // and near a zero, what reducing the argument leaves
    EXPONENTIAL, // and the argument's roundings, magnified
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
    case CANCELLING:
        return share_of(x, FUNCTION_ERROR);
    }
    return relative;
}

// Floats start with the values that fast maths gets wrong, from the `first` of them on.
static wk_tensor *awkward_operand(trial *run, wk_dtype dtype, int64_t first) {
    static const float awkward[] = {NAN, INFINITY, -INFINITY, 0.0f, -0.0f, 50.0f, -50.0f, 1e-3f, 1.0f};
    wk_tensor *values = random_values(run, dtype, WK_SHAPE(COUNT), REACH);

    if (dtype == WK_F32 || dtype == WK_F16 || dtype == WK_BF16) {
        const int64_t count = (int64_t)COUNT_OF(awkward) - first;
        wk_copy_(wk_narrow(values, 0, 0, count),
                 wk_from_data(wk_device_of(values), WK_F32, WK_SHAPE(count), awkward + first));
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

static const op_case op_cases[] = {
    {UNARY(neg), WK_F16, EXACT},
    {UNARY(neg), WK_I32, EXACT},
    {UNARY(abs), WK_F32, EXACT},
    {UNARY(abs), WK_I8, EXACT},
    {UNARY(relu), WK_BF16, EXACT},
    {UNARY(relu), WK_I64, EXACT},
    {UNARY(sqrt), WK_F32, FUNCTION},
    {UNARY(rsqrt), WK_F32, FUNCTION},
    {UNARY(exp), WK_F32, EXPONENTIAL},
    {UNARY(log), WK_F32, FUNCTION},
    {UNARY(sin), WK_F32, PERIODIC},
    {UNARY(cos), WK_F32, PERIODIC},
    {UNARY(tanh), WK_F32, FUNCTION},
    {UNARY(sigmoid), WK_F32, EXPONENTIAL},
    {UNARY(silu), WK_F32, EXPONENTIAL},
    {UNARY(gelu), WK_F32, CANCELLING},
    {UNARY(gelu_tanh), WK_F32, CANCELLING},
    {UNARY(gelu_tanh), WK_F16, CANCELLING},
    {BINARY(add), WK_F32, EXACT},
    {BINARY(add), WK_I64, EXACT},
    {BINARY(sub), WK_F16, EXACT},
    {BINARY(sub), WK_I16, EXACT},
    {BINARY(mul), WK_BF16, EXACT},
    {BINARY(mul), WK_U8, EXACT},
    {BINARY(div), WK_F32, FUNCTION},
    {BINARY(maximum), WK_F32, EXACT},
    {BINARY(maximum), WK_BOOL, EXACT},
    {BINARY(minimum), WK_F16, EXACT},
    {BINARY(minimum), WK_I32, EXACT},
    {BINARY(swiglu), WK_BF16, EXPONENTIAL},
};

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

void check_elementwise(suite *all) {
    for (const op_case *op = op_cases; op < op_cases + COUNT_OF(op_cases); op++)
        check(all, try_op, op, "%s %s", op->name, wk_dtype_name(op->dtype));

    check(all, try_affine, NULL, "affine f32");
    check(all, try_nan_on_the_right, NULL, "maximum f32, NaN on the right");
    check(all, try_broadcast, NULL, "add bf16, broadcast");
    check(all, try_strided, NULL, "mul f32, permuted and unaligned");
}
