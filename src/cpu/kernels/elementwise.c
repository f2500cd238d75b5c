// Unary and binary ops. Operands reach an op's body in batches of packed floats or i64, so a new op needs only a case
// in float_op, and one in integer_op if it takes integers.
#include "cpu/kernels/runs.h"
#include "cpu/simd/functions.h"

enum { BATCH = 1024, ITEM = 256, ITEM_CYCLES = 64 };

// A unary op gets its operand as both a and b.
INLINE floats float_op(wk_op op, const wk_attributes *attributes, floats a, floats b) {
    switch (op) {
    case WK_OP_NEG:
        return -a;
    case WK_OP_ABS:
        return magnitude(a);
    case WK_OP_RELU:
        return larger(splat(0), a);
    case WK_OP_SQRT:
        return square_root(a);
    case WK_OP_RSQRT:
        return 1 / square_root(a);
    case WK_OP_EXP:
        return exponential(a);
    case WK_OP_LOG:
        return logarithm(a);
    case WK_OP_SIN:
        return sine_or_cosine(a, false);
    case WK_OP_COS:
        return sine_or_cosine(a, true);
    case WK_OP_TANH:
        return hyperbolic_tangent(a);
    case WK_OP_SIGMOID:
        return sigmoid(a);
    case WK_OP_SILU:
        return silu(a);
    case WK_OP_GELU:
        return a * normal_cdf(a);
    case WK_OP_GELU_TANH: // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel
        return a * sigmoid(a * multiply_add(a * a, splat(0.0713548163f), splat(1.59576912f)));
    case WK_OP_AFFINE:
        return multiply_add(a, splat(attributes->elementwise.affine.scale),
                            splat(attributes->elementwise.affine.shift));
    case WK_OP_ADD:
        return a + b;
    case WK_OP_SUB:
        return a - b;
    case WK_OP_MUL:
        return a * b;
    case WK_OP_DIV:
        return a / b;
    case WK_OP_MAXIMUM:
        return choose(is_nan(a), a, larger(a, b));
    case WK_OP_MINIMUM:
        return choose(is_nan(a), a, smaller(a, b));
    case WK_OP_SWIGLU:
        return silu(a) * b;
    default:
        return splat(NAN);
    }
}

// Unsigned arithmetic wraps, and so does the cast back to the dtype. For bool, that cast makes a sum an "or".
INLINE uint64_t integer_op(wk_op op, int64_t a, int64_t b) {
    switch (op) {
    case WK_OP_NEG:
        return -(uint64_t)a;
    case WK_OP_ABS:
        return a < 0 ? -(uint64_t)a : (uint64_t)a;
    case WK_OP_RELU:
        return (uint64_t)most(a, 0);
    case WK_OP_ADD:
        return (uint64_t)a + (uint64_t)b;
    case WK_OP_SUB:
        return (uint64_t)a - (uint64_t)b;
    case WK_OP_MUL:
        return (uint64_t)a * (uint64_t)b;
    case WK_OP_MAXIMUM:
        return (uint64_t)most(a, b);
    case WK_OP_MINIMUM:
        return (uint64_t)least(a, b);
    default:
        return 0;
    }
}

typedef struct batch {
    wk_dtype dtype; // a float, or i64
    void *out;
    const void *a;
    const void *b;
    int64_t count;
} batch;

INLINE void apply_op(wk_op op, wk_attributes attributes, batch work) {
    if (work.dtype == WK_I64) {
        for (int64_t i = 0; i < work.count; i++)
            ((uint64_t *)work.out)[i] = integer_op(op, ((const int64_t *)work.a)[i], ((const int64_t *)work.b)[i]);
        return;
    }

    const wk_dtype dtype = work.dtype;
    for (int64_t i = 0; i < work.count; i += LANES) {
        const floats a = load_until(dtype, work.a, i, work.count);
        const floats b = load_until(dtype, work.b, i, work.count);
        store_until(dtype, work.out, i, work.count, float_op(op, &attributes, a, b));
    }
}

// Gives each op a loop of its own.
static void apply(const wk_call *call, batch work) {
#define OP_CASE(id, name, dtypes, result, ...)                                                                         \
    case WK_OP_##id:                                                                                                   \
        apply_op(WK_OP_##id, call->attributes, work);                                                                  \
        break;

    switch (call->op) {
        WK_UNARY_OPS(OP_CASE)
        WK_BINARY_OPS(OP_CASE)
    default:
        apply_op(WK_OP_AFFINE, call->attributes, work);
    }
}

typedef struct elementwise_job {
    const wk_call *call;
    const wk_view *views[WK_MAX_WALKED]; // the output, then the inputs
    int view_count;
    wk_walk walk;
    int64_t numel;
} elementwise_job;

static bool elementwise_task(const void *context, int64_t begin, int64_t end) {
    const elementwise_job *job = context;
    const wk_walk *walk = &job->walk;
    const wk_dtype computed = is_float(job->views[0]->dtype) ? job->views[0]->dtype : WK_I64;

    char(*room)[BATCH * sizeof(int64_t)] = wk_scratch(WK_SCRATCH_TASK, WK_MAX_WALKED * sizeof *room);
    if (!room) return false;

    cursor at = cursor_at(walk, job->view_count, begin * ITEM);
    for (int64_t left = least(end * ITEM, job->numel) - begin * ITEM; left > 0;) {
        const int64_t count = least(least(left, BATCH), left_in_run(walk, &at));
        const run out = run_at(walk, &at, job->views[0], 0);

        batch work = {.dtype = computed, .out = out.dtype == computed ? out.data : room[0], .count = count};
        work.a = packed_as(computed, run_at(walk, &at, job->views[1], 1), count, room[1]);
        work.b = job->views[2] ? packed_as(computed, run_at(walk, &at, job->views[2], 2), count, room[2]) : work.a;
        apply(job->call, work);
        if (out.dtype != computed) copy_packed(out.data, out.dtype, room[0], computed, count);

        advance(walk, job->view_count, &at, count);
        left -= count;
    }
    return true;
}

wk_status ISA(elementwise)(const wk_call *call) {
    elementwise_job job = {
        .call = call,
        .views = {call->outputs[0], call->inputs[0], call->inputs[1]},
        .view_count = call->inputs[1] ? 3 : 2,
        .numel = wk_view_numel(call->outputs[0]),
    };
    job.walk = wk_coalesce(job.views, job.view_count);
    return wk_parallel(elementwise_task, &job, divide_up(job.numel, ITEM), ITEM_CYCLES);
}
