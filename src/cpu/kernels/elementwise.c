// The elementwise ops, in the output's memory order. Operands reach an op's loop packed: where they lie if they can,
// and else in batches that stay in the nearest cache. Short rows share a batch. formulas.h says what each op computes.
#include "cpu/kernels/formula_loops.h"
#include "cpu/kernels/formulas.h"
#include "cpu/kernels/runs.h"

enum { BATCH = 512, SHORT_ROW = 128, ITEM = 256, ITEM_CYCLES = 64 };

INLINE void float_loop(wk_op op, batch work) {
    int64_t i = 0;
    if (work.dtypes[OUT] == WK_F32 && work.dtypes[A] == WK_F32 && work.dtypes[B] == WK_F32 &&
        work.dtypes[C] == WK_F32) {
        for (; i + LANES <= work.count; i += LANES) {
            const floats a = load_as(WK_F32, work.data[A], i);
            const floats b = load_as(WK_F32, work.data[B], i);
            const floats c = load_as(WK_F32, work.data[C], i);
            const floats result = float_formula(op, a, b, c);
            store_as(WK_F32, work.data[OUT], i, work.rounding ? round_as(work.rounding, result) : result);
        }
    }

    for (; i < work.count; i += LANES) {
        const floats a = load_until(work.dtypes[A], work.data[A], i, work.count);
        const floats b = load_until(work.dtypes[B], work.data[B], i, work.count);
        const floats c = load_until(work.dtypes[C], work.data[C], i, work.count);
        const floats result = float_formula(op, a, b, c);
        store_until(work.dtypes[OUT], work.data[OUT], i, work.count,
                    work.rounding ? round_as(work.rounding, result) : result);
    }
}

INLINE void double_loop(wk_op op, batch work) {
    double *out = (double *)work.data[OUT];
    const double *a = (const double *)work.data[A];
    const double *b = (const double *)work.data[B];
    const double *c = (const double *)work.data[C];

    int64_t i = 0;
    for (f64s result;
         i < work.count && f64_formula(op, load_f64s(a, i, work.count), load_f64s(b, i, work.count), &result);
         i += F64_LANES)
        store_f64s(out, i, work.count, result);
    for (; i < work.count; i++) out[i] = double_formula(op, a[i], b[i], c[i]);
}

INLINE int64_t integer_at(wk_dtype dtype, const void *data, int64_t index) {
    if (dtype == WK_U8) return ((const uint8_t *)data)[index];
    return dtype == WK_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

INLINE void set_integer(wk_dtype dtype, void *data, int64_t index, uint64_t value) {
    if (dtype == WK_U8)
        ((uint8_t *)data)[index] = (uint8_t)value;
    else if (dtype == WK_I32)
        ((uint32_t *)data)[index] = (uint32_t)value;
    else
        ((uint64_t *)data)[index] = value;
}

// Numbers under 2^30 in size divide exactly as doubles, of which there are vectors. False if one is larger, or if a
// divisor is 0.
INLINE bool divide_as_doubles(wk_op op, wk_dtype dtype, batch work) {
    uint64_t misfits = 0;
    for (int64_t i = 0; i < work.count; i++) {
        const uint64_t b = (uint64_t)integer_at(dtype, work.data[B], i);
        misfits |= (((uint64_t)integer_at(dtype, work.data[A], i) + (1 << 30)) | (b + (1 << 30))) >> 31 | (b == 0);
    }
    if (misfits) return false;

    for (int64_t i = 0; i < work.count; i++) {
        const int32_t a = (int32_t)integer_at(dtype, work.data[A], i);
        const int32_t b = (int32_t)integer_at(dtype, work.data[B], i);
        const int32_t truncated = (int32_t)((double)a / b);
        const int32_t quotient = truncated - ((truncated * b != a) & ((a ^ b) < 0));
        set_integer(dtype, work.data[OUT], i, (uint64_t)(int64_t)(op == WK_OP_REMAINDER ? a - quotient * b : quotient));
    }
    return true;
}

// The compiler narrows the arithmetic to the dtype as it vectorizes.
INLINE void integer_loop(wk_op op, wk_dtype dtype, batch work) {
    if ((op == WK_OP_FLOOR_DIVIDE || op == WK_OP_REMAINDER) && divide_as_doubles(op, dtype, work)) return;

    for (int64_t i = 0; i < work.count; i++) {
        const uint64_t result = integer_formula(op, integer_at(dtype, work.data[A], i),
                                                integer_at(dtype, work.data[B], i), integer_at(dtype, work.data[C], i));
        set_integer(dtype, work.data[OUT], i, result);
    }
}

// The row's dtypes and rule leave out the loops that the op never runs.
INLINE void loop_for(wk_op op, unsigned dtypes, wk_result_rule rule, const batch *work) {
    const bool reals = dtypes & WK_REALS;
    const bool integers = dtypes & WK_INTEGERS && rule != WK_TO_FLOAT;
    if (reals && work->computed == WK_F32)
        float_loop(op, *work);
    else if (reals && work->computed == WK_F64)
        double_loop(op, *work);
    else if (integers && work->computed == WK_U8)
        integer_loop(op, WK_U8, *work);
    else if (integers && work->computed == WK_I32)
        integer_loop(op, WK_I32, *work);
    else if (integers)
        integer_loop(op, WK_I64, *work);
}

#define DEFINE_LOOP(id, name, dtypes, result, ...)                                                                     \
    static void name##_loop(const batch *work) {                                                                       \
        loop_for(WK_OP_##id, dtypes, result, work);                                                                    \
    }
WK_FORMULA_OPS(DEFINE_LOOP)

#define LOOP_ROW(id, name, ...) [WK_OP_##id] = name##_loop,
static formula_loop *const loops[] = {WK_FORMULA_OPS(LOOP_ROW)};

formula_loop *ISA(loop_of)(wk_op op) {
    return loops[op];
}

typedef struct elementwise_job {
    const wk_call *call;
    const wk_view *views[OPERANDS];
    int operands; // with the output
    wk_dtype computed;
    unsigned direct; // a bit for each operand that the loops can use where it lies

    // The walk is over rows of `width` elements. Unless the last axis is short, it is in the walk, and the width is 1.
    wk_walk walk;
    int64_t rows;
    int64_t width;
    int64_t column_strides[OPERANDS];
    int64_t item_rows;
    int64_t batch_rows;

    atomic_bool *met_zero; // for an integer division
} elementwise_job;

static bool is_all_direct(const elementwise_job *job) {
    return job->direct + 1 == 1U << job->operands;
}

static bool has_zero(const batch *work, int operand) {
    bool found = false;
    for (int64_t i = 0; i < work->count; i++) found |= integer_at(work->computed, work->data[operand], i) == 0;
    return found;
}

static void apply(const elementwise_job *job, batch *work) {
    for (int i = job->operands; i < OPERANDS; i++) {
        work->data[i] = work->data[A];
        work->dtypes[i] = work->dtypes[A];
    }
    if (job->met_zero && has_zero(work, B)) *job->met_zero = true;
    loops[job->call->op](work);
}

// The dtype in which an operand reaches the loops.
static wk_dtype loop_dtype(const elementwise_job *job, int operand) {
    const wk_view *view = job->views[operand];
    return view ? dtype_in_loop(view->dtype, job->computed) : job->computed;
}

static grid grid_at(const elementwise_job *job, const cursor *at, int operand) {
    const run rows = run_at(&job->walk, at, job->views[operand], operand);
    return (grid){{rows.data, rows.dtype, job->column_strides[operand]}, rows.stride};
}

static bool elementwise_task(const void *context, int64_t begin, int64_t end) {
    const elementwise_job *job = context;
    const wk_walk *walk = &job->walk;
    int64_t left = least(end * job->item_rows, job->rows) - begin * job->item_rows;

    _Alignas(CACHE_LINE) char memory[OPERANDS][BATCH * sizeof(int64_t)];
    grid room[OPERANDS] = {0};
    batch work = {.computed = job->computed};
    for (int i = 0; i < job->operands; i++) {
        work.dtypes[i] = loop_dtype(job, i);
        work.data[i] = memory[i];
        room[i] = (grid){{memory[i], work.dtypes[i], 1}, job->width};

        // A value's low bytes are the same value in a narrower integer.
        if (!job->views[i]) {
            const run value = {(char *)&job->call->attributes.elementwise.values[i - A], job->computed, 0};
            copy_run(room[i].first, value, least(left * job->width, BATCH));
        }
    }

    // What each room holds, so that a broadcast operand is not gathered again.
    int64_t held_offsets[OPERANDS] = {0};
    int64_t held_rows[OPERANDS] = {0};

    const bool all_direct = is_all_direct(job);
    for (cursor at = cursor_at(walk, job->operands, begin * job->item_rows); left > 0;) {
        const int64_t rows = least(all_direct ? left : least(left, job->batch_rows), left_in_run(walk, &at));
        for (int i = 0; i < job->operands; i++) {
            if (job->direct >> i & 1) {
                work.data[i] = element_at(job->views[i], at.offsets[i]);
            } else if (i != OUT && job->views[i] && (held_offsets[i] != at.offsets[i] || held_rows[i] < rows)) {
                ISA(copy_grid)(room[i], grid_at(job, &at, i), rows, job->width);
                held_offsets[i] = at.offsets[i];
                held_rows[i] = rows;
            }
        }

        work.count = rows * job->width;
        apply(job, &work);
        if (!(job->direct >> OUT & 1)) ISA(copy_grid)(grid_at(job, &at, OUT), room[OUT], rows, job->width);
        left -= rows;
        if (left) advance(walk, job->operands, &at, rows);
    }
    return true;
}

// A short op on packed operands is one batch.
static void apply_to_all(const elementwise_job *job) {
    batch work = {.computed = job->computed, .count = job->rows};
    for (int i = 0; i < job->operands; i++) {
        work.dtypes[i] = job->views[i]->dtype;
        work.data[i] = element_at(job->views[i], 0);
    }
    apply(job, &work);
}

static bool is_direct(const elementwise_job *job, int operand) {
    const wk_view *view = job->views[operand];
    if (!view || job->walk.strides[operand][job->walk.rank - 1] != job->width) return false;
    return job->column_strides[operand] == 1 && view->dtype == loop_dtype(job, operand);
}

static void cut_into_rows(elementwise_job *job) {
    wk_walk *walk = &job->walk;
    const int last = walk->rank - 1;
    const bool short_rows = last > 0 && walk->sizes[last] <= SHORT_ROW;
    for (int i = 0; i < job->operands; i++) job->column_strides[i] = short_rows ? walk->strides[i][last] : 1;

    job->width = 1;
    job->rows = wk_view_numel(job->views[OUT]);
    job->item_rows = ITEM;
    job->batch_rows = BATCH;
    if (!short_rows) return;

    walk->rank--;
    job->width = walk->sizes[last];
    job->rows /= job->width;
    job->item_rows /= job->width;
    job->batch_rows /= job->width;
}

wk_status ISA(elementwise)(const wk_call *call) {
    const wk_elementwise_attributes *attributes = &call->attributes.elementwise;
    const bool divides = wk_op_table[call->op].traits & WK_CHECKS_INDICES && WK_INTEGERS >> attributes->dtype & 1;
    atomic_bool met_zero = false;

    elementwise_job job;
    job.call = call;
    job.views[OUT] = call->outputs[0];
    memcpy(&job.views[A], call->inputs, WK_MAX_ARITY * sizeof(const wk_view *));
    job.operands = A + attributes->arity;
    job.computed = computed_dtype(attributes->dtype);
    job.met_zero = divides && job.views[B] ? &met_zero : NULL;

    wk_coalesce_in_memory_order(job.views, job.operands, &job.walk);
    if (job.walk.rank > 1 && ISA(suits_broadcast)(call->op, job.views, &job.walk))
        return ISA(broadcast)(call->op, job.views, &job.walk);

    cut_into_rows(&job);
    job.direct = 0;
    for (int i = 0; i < job.operands; i++) job.direct |= (unsigned)is_direct(&job, i) << i;

    wk_status status = WK_OK;
    if (job.rows <= BATCH && job.walk.rank == 1 && job.width == 1 && is_all_direct(&job))
        apply_to_all(&job);
    else
        status = wk_parallel(elementwise_task, &job, divide_up(job.rows, job.item_rows), ITEM_CYCLES);
    if (!met_zero) return status;
    return wk_fail_index(call->op | WK_FAULT_ZERO_DIVISOR | (attributes->in_place ? WK_FAULT_IN_PLACE : 0), 0, 0);
}
