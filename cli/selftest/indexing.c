// Checks of sorting, and of picking and placing by index.
#include <math.h>

#include "suite.h"

typedef struct index_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    int rows;
    int width;
    int count; // of entries, or top-k's k
} index_case;

// The first row's largest value comes twice, and the last row has a NaN.
static wk_tensor *candidates(trial *run, const index_case *size) {
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(size->rows, size->width), 1);
    wk_copy_(wk_slice(wk_select(values, 0, 0), 0, 1, size->width, size->width / 2), wk_integer(2));
    if (size->dtype != WK_I64) wk_copy_(wk_select(wk_select(values, 0, -1), 0, -2), wk_number(NAN));
    return operand(run, values);
}

static void try_sort(trial *run, const void *settings) {
    const wk_selection sorted = wk_sort(candidates(run, settings), -1, false);
    add_result(run, sorted.values);
    add_result(run, sorted.indices);
}

static void try_topk(trial *run, const void *settings) {
    const index_case *size = settings;
    const wk_selection best = wk_topk(candidates(run, size), size->count, -1, true);
    add_result(run, best.values);
    add_result(run, best.indices);
}

// Whole numbers from 0 up to `end`, on the CPU.
static wk_tensor *whole_numbers(trial *run, wk_shape shape, int end) {
    return wk_cast(wk_abs(random_values(run, WK_F32, shape, end - 0.01)), WK_I64);
}

static wk_tensor *row_indices(trial *run, const index_case *size) {
    return operand(run, whole_numbers(run, WK_SHAPE(size->count), size->rows));
}

static void try_index_select(trial *run, const void *settings) {
    const index_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    add_result(run, wk_index_select(x, 0, row_indices(run, size)));
}

static void try_index(trial *run, const void *settings) {
    const index_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *rows = row_indices(run, size);
    wk_tensor *columns = operand(run, wk_cast(wk_neg(whole_numbers(run, WK_SHAPE(3, 1), size->width)), WK_I32));
    add_result(run, wk_index(x, (wk_tensor *[]){rows, columns}, 2));
}

static void try_bad_index(trial *run, const void *settings) {
    const index_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    add_fault(run, wk_gather(x, 1, wk_full(run->device, WK_I64, WK_SHAPE(1, size->count), size->width)));
}

static void try_scatter(trial *run, const void *settings) {
    const index_case *size = settings;
    const wk_shape shape = WK_SHAPE(size->rows, size->count);
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *indices = operand(run, whole_numbers(run, shape, size->width));
    add_result(run, wk_scatter(x, 1, indices, random_operand(run, size->dtype, shape)));
}

// The sums are of whole numbers, and so exact in any order.
static void try_index_add(trial *run, const void *settings) {
    const index_case *size = settings;
    wk_tensor *x = operand(run, wk_cast(whole_numbers(run, WK_SHAPE(size->rows, size->width), 9), size->dtype));
    wk_tensor *source = operand(run, wk_cast(whole_numbers(run, WK_SHAPE(size->count, size->width), 9), size->dtype));
    add_result(run, wk_index_add_(x, 0, row_indices(run, size), source));
}

static void try_masks(trial *run, const void *settings) {
    const index_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *mask = random_operand(run, WK_BOOL, WK_SHAPE(size->rows, size->width));
    add_result(run, wk_masked_select(x, mask));
    add_result(run, wk_nonzero(mask));
}

// A GPU sorts by digits, and narrows rows, only when that fills its cores. These are enough for 150.
static const index_case index_cases[] = {
    {"sort of short rows", try_sort, WK_F16, .rows = 70, .width = 37},
    {"sort in two rounds", try_sort, WK_I64, .rows = 2, .width = 2100},
    {"sort", try_sort, WK_F32, .rows = 2, .width = 9000},
    {"sort by digits", try_sort, WK_F16, .rows = 1, .width = 1300000},
    {"topk 50", try_topk, WK_F32, .rows = 2, .width = 4500, .count = 50},
    {"topk 200", try_topk, WK_F32, .rows = 2, .width = 4500, .count = 200},
    {"topk 200 by narrowing", try_topk, WK_F16, .rows = 160, .width = 1100, .count = 200},
    {"topk 1500", try_topk, WK_F32, .rows = 2, .width = 4000, .count = 1500},
    {"index_select", try_index_select, WK_BF16, .rows = 5, .width = 72, .count = 9},
    {"index", try_index, WK_F32, .rows = 5, .width = 37, .count = 9},
    {"gather out of range", try_bad_index, WK_F32, .rows = 5, .width = 37, .count = 2},
    {"scatter", try_scatter, WK_F32, .rows = 3, .width = 7, .count = 50},
    {"scatter of a few", try_scatter, WK_F32, .rows = 3, .width = 7, .count = 9},
    {"index_add of a few", try_index_add, WK_BF16, .rows = 3, .width = 16, .count = 9},
    {"index_add of long runs", try_index_add, WK_BF16, .rows = 2, .width = 16, .count = 4500},
    {"index_add of unaligned rows", try_index_add, WK_F32, .rows = 3, .width = 131, .count = 20},
    {"index_add of single elements", try_index_add, WK_F32, .rows = 40, .width = 1, .count = 700},
    {"masked_select and nonzero", try_masks, WK_F32, .rows = 3, .width = 1500},
};

void check_indexing(suite *all) {
    for (const index_case *size = index_cases; size < index_cases + COUNT_OF(index_cases); size++)
        check(all, size->body, size, "%s, %s %dx%d", size->name, wk_dtype_name(size->dtype), size->rows, size->width);
}
