// Arithmetic on floats whose rows lie apart or are one value each, as in a broadcast. These ops cost less than the
// copies with which elementwise.c would pack their operands, so here a loop goes through the rows where they lie.
#include "cpu/kernels/formula_loops.h"
#include "cpu/kernels/formulas.h"
#include "cpu/kernels/runs.h"

// A copy is used many times along a longer row.
enum { LONGEST_ROW = 4096, ELEMENTS_A_CYCLE = 4 };

#define CHEAP_OPS(X) X(ADD, add) X(SUB, sub) X(MUL, mul) X(DIV, div) X(MAXIMUM, maximum) X(MINIMUM, minimum)

typedef struct block {
    grid operands[B + 1]; // of one dtype; an input's stride along a row is 0 or 1
    int64_t rows;
    int64_t columns;
} block;

INLINE floats first_of(wk_dtype dtype, const char *row) {
    if (dtype == WK_F32) return splat(*(const float *)row);

    const words copies = (words){0} + *(const uint16_t *)row * 0x10001U;
    return load_as(dtype, &copies, 0);
}

INLINE void apply_to_rows(wk_op op, wk_dtype dtype, const block *work) {
    const grid out = work->operands[OUT];
    const grid a = work->operands[A];
    const grid b = work->operands[B];
    const int64_t last = work->columns - LANES;

    for (int64_t row = 0, rows = work->rows; row < rows; row++) {
        char *out_row = out.first.data + row * out.row_stride * float_bytes(dtype);
        const char *a_row = a.first.data + row * a.row_stride * float_bytes(dtype);
        const char *b_row = b.first.data + row * b.row_stride * float_bytes(dtype);

        // The last vector ends with the row. It is made first, since the one before may overwrite some of its inputs.
        floats x = a.first.stride ? load_as(dtype, a_row, last) : first_of(dtype, a_row);
        floats y = b.first.stride ? load_as(dtype, b_row, last) : first_of(dtype, b_row);
        const floats ending = float_formula(op, x, y, x);

        for (int64_t i = 0; i < last; i += LANES) {
            if (a.first.stride) x = load_as(dtype, a_row, i);
            if (b.first.stride) y = load_as(dtype, b_row, i);
            store_as(dtype, out_row, i, float_formula(op, x, y, x));
        }
        store_as(dtype, out_row, last, ending);
    }
}

INLINE void apply_to_block(wk_op op, const block *work) {
    const wk_dtype dtype = work->operands[OUT].first.dtype;
    if (dtype == WK_F32)
        apply_to_rows(op, WK_F32, work);
    else if (dtype == WK_BF16)
        apply_to_rows(op, WK_BF16, work);
    else
        apply_to_rows(op, WK_F16, work);
}

#define DEFINE_LOOP(id, name)                                                                                          \
    static void name##_block(const block *work) {                                                                      \
        apply_to_block(WK_OP_##id, work);                                                                              \
    }
CHEAP_OPS(DEFINE_LOOP)

#define LOOP_ROW(id, name) [WK_OP_##id] = name##_block,
static void (*const loops[WK_OP_COUNT])(const block *) = {CHEAP_OPS(LOOP_ROW)};

typedef struct broadcast_job {
    wk_op op;
    const wk_view *const *views;
    wk_walk walk; // over the rows; the axis after its last is theirs
} broadcast_job;

static bool rows_task(const void *context, int64_t begin, int64_t end) {
    const broadcast_job *job = context;
    const wk_walk *walk = &job->walk;

    for (cursor at = cursor_at(walk, B + 1, begin); begin < end;) {
        block work = {.rows = least(end - begin, left_in_run(walk, &at)), .columns = walk->sizes[walk->rank]};
        for (int i = OUT; i <= B; i++) {
            const run rows = run_at(walk, &at, job->views[i], i);
            work.operands[i] = (grid){{rows.data, rows.dtype, walk->strides[i][walk->rank]}, rows.stride};
        }
        loops[job->op](&work);

        begin += work.rows;
        advance(walk, B + 1, &at, work.rows);
    }
    return true;
}

bool ISA(suits_broadcast)(wk_op op, const wk_view *const *views, const wk_walk *walk) {
    const int last = walk->rank - 1;
    if (!loops[op] || walk->sizes[last] < LANES || walk->sizes[last] > LONGEST_ROW) return false;

    for (int i = OUT; i <= B; i++) {
        if (!views[i] || !is_float(views[i]->dtype) || views[i]->dtype != views[OUT]->dtype) return false;
        if (walk->strides[i][last] != 1 && (i == OUT || walk->strides[i][last] != 0)) return false;
    }
    return true;
}

wk_status ISA(broadcast)(wk_op op, const wk_view *const *views, const wk_walk *walk) {
    broadcast_job job = {op, views, *walk};
    const int64_t columns = walk->sizes[--job.walk.rank];
    return wk_parallel(rows_task, &job, wk_view_numel(views[OUT]) / columns, divide_up(columns, ELEMENTS_A_CYCLE));
}
