// The blocked product of f64 and of integers. A block's operands are copied a slab of the depth at a time, integers of
// under 32 bits widened on the way. Tiles are those of tiles.c, and as there the multipliers bound them.
//
// Memory bounds a product with rows for one tile only, so its other side is streamed where it lies.
#include "cpu/kernels/wide_gemm.h"

enum { SLAB = LANES >= 16 ? 128 : 256, STREAMED_SLAB = 8, GROUP_ROWS = 8 * TILE_ROWS, GAP = CACHE_LINE };

// From here on, `kind` is the dtype of the sums: f64, i64 or u32. Vectors of any of them are held as f64s.

INLINE int64_t kind_bytes(wk_dtype kind) {
    return kind == WK_U32 ? 4 : 8;
}

INLINE f64s splat_kind(wk_dtype kind, const char *from) {
    uint64_t wide = 0;
    uint32_t narrow = 0;
    if (kind == WK_U32)
        memcpy(&narrow, from, sizeof narrow);
    else
        memcpy(&wide, from, sizeof wide);
    return kind == WK_U32 ? (f64s)((words){0} + narrow) : (f64s)((word_pairs){0} + wide);
}

INLINE f64s multiply_add_kind(wk_dtype kind, f64s a, f64s b, f64s sum) {
    if (kind == WK_U32) return (f64s)((words)a * (words)b + (words)sum);
    if (kind == WK_I64) return (f64s)((word_pairs)a * (word_pairs)b + (word_pairs)sum);
    return multiply_add_f64(a, b, sum);
}

// Strides are in bytes.
typedef struct slab {
    wk_dtype kind;
    const char *rows;
    int64_t row_count;
    int64_t row_stride;
    int64_t step_stride;
    const char *columns;
    int64_t column_stride;
    int64_t ahead; // from columns that are streamed to those of the next slab, or 0
    int64_t vectors;
    int64_t steps;
    char *sums;
    int64_t stride;
} slab;

INLINE void add_tile(wk_dtype kind, int vectors, const slab *work, int64_t row, int64_t vector) {
    char *corner = work->sums + row * work->stride + vector * VECTOR_BYTES;
    const char *rows[TILE_ROWS];
    f64s sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED for (int64_t i = 0; i < TILE_ROWS; i++) {
        rows[i] = work->rows + least(row + i, work->row_count - 1) * work->row_stride;
        UNROLLED for (int64_t j = 0; j < vectors; j++) sums[i][j] =
            (f64s)load(corner + i * work->stride + j * VECTOR_BYTES);
    }

    const char *line = work->columns + vector * VECTOR_BYTES;
    for (int64_t step = 0, offset = 0; step < work->steps;
         step++, line += work->column_stride, offset += work->step_stride) {
        if (work->ahead)
            UNROLLED for (int64_t j = 0; j < (int64_t)vectors * VECTOR_BYTES; j += CACHE_LINE)
                __builtin_prefetch(line + work->ahead + j, 0, 2);

        f64s columns[PANEL_VECTORS];
        UNROLLED for (int64_t j = 0; j < vectors; j++) columns[j] = (f64s)load(line + j * VECTOR_BYTES);
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
            const f64s factor = splat_kind(kind, rows[i] + offset);
            UNROLLED for (int j = 0; j < vectors; j++) {
                sums[i][j] = multiply_add_kind(kind, factor, columns[j], sums[i][j]);
            }
        }
    }

    UNROLLED for (int64_t i = 0; i < TILE_ROWS; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++)
            store(corner + i * work->stride + j * VECTOR_BYTES, (floats)sums[i][j]);
    }
}

// A panel of the columns stays in L1 while the rows pass it.
INLINE void add_slab_as(wk_dtype kind, const slab work) {
    int64_t vector = 0;
    for (; vector + PANEL_VECTORS <= work.vectors; vector += PANEL_VECTORS)
        for (int64_t row = 0; row < work.row_count; row += TILE_ROWS) add_tile(kind, PANEL_VECTORS, &work, row, vector);
    for (; vector < work.vectors; vector++)
        for (int64_t row = 0; row < work.row_count; row += TILE_ROWS) add_tile(kind, 1, &work, row, vector);
}

__attribute__((noinline)) static void add_slab(const slab *work) {
    if (work->kind == WK_F64)
        add_slab_as(WK_F64, *work);
    else if (work->kind == WK_I64)
        add_slab_as(WK_I64, *work);
    else
        add_slab_as(WK_U32, *work);
}

static matrix part_of(matrix whole, int64_t line, int64_t lines, int64_t step, int64_t steps) {
    whole.data += (line * whole.line_stride + step * whole.depth_stride) * element_bytes(whole.dtype);
    whole.lines = least(lines, whole.lines - line);
    whole.depth = least(steps, whole.depth - step);
    return whole;
}

// Copies and casts a matrix to packed lines that lie `stride` elements apart.
static void copy_lines(char *to, wk_dtype dtype, int64_t stride, matrix from) {
    const int64_t bytes = element_bytes(from.dtype);
    if (from.depth < LANES && from.lines > from.depth) {
        for (int64_t i = 0; i < from.depth; i++)
            copy_run((run){to + i * element_bytes(dtype), dtype, stride},
                     (run){(char *)from.data + i * from.depth_stride * bytes, from.dtype, from.line_stride},
                     from.lines);
        return;
    }

    for (int64_t i = 0; i < from.lines; i++)
        copy_run((run){to + i * stride * element_bytes(dtype), dtype, 1},
                 (run){(char *)from.data + i * from.line_stride * bytes, from.dtype, from.depth_stride}, from.depth);
}

// Rows are read in place unless they need widening, or each step would be in a new cache line.
static void add_rows(slab work, matrix rows, char *room) {
    const int64_t bytes = kind_bytes(work.kind);
    const bool in_place = element_bytes(rows.dtype) == bytes && (rows.depth_stride == 1 || work.vectors == 1);

    for (int64_t row = 0; row < rows.lines; row += GROUP_ROWS, work.sums += GROUP_ROWS * work.stride) {
        const matrix group = part_of(rows, row, GROUP_ROWS, 0, rows.depth);
        if (!in_place) copy_lines(room, work.kind, group.depth, group);

        work.rows = in_place ? group.data : room;
        work.row_count = group.lines;
        work.row_stride = (in_place ? group.line_stride : group.depth) * bytes;
        work.step_stride = (in_place ? group.depth_stride : 1) * bytes;
        add_slab(&work);
    }
}

bool ISA(multiply_wide_block)(const wide_block *block) {
    // Lines that are packed along the depth are read in place only as rows, so then the sums are transposed.
    const bool turned = block->a.lines <= TILE_ROWS && block->b.lines > TILE_ROWS && block->b.depth_stride == 1;
    const matrix a = turned ? block->b : block->a;
    const matrix b = turned ? block->a : block->b;
    const wk_dtype dtype = a.dtype;
    const int64_t rows = a.lines;
    const int64_t columns = b.lines;
    const int64_t steps = least(SLAB, a.depth);

    slab work = {.kind = element_bytes(dtype) == 8 ? dtype : WK_U32};
    const int64_t bytes = kind_bytes(work.kind);
    work.vectors = divide_up(columns * bytes, VECTOR_BYTES);
    work.stride = work.vectors * VECTOR_BYTES + (work.vectors > PANEL_VECTORS ? GAP : 0);

    const int64_t sum_bytes = round_up(rows, TILE_ROWS) * work.stride;
    const int64_t column_bytes = steps * work.stride;
    work.sums = wk_scratch(WK_SCRATCH_TASK, (size_t)(sum_bytes + column_bytes + GROUP_ROWS * steps * bytes));
    if (!work.sums) return false;

    // Lanes past the last column are zeroed too, since a stray subnormal would be slow.
    char *column_room = work.sums + sum_bytes;
    const bool is_ragged = columns * bytes % VECTOR_BYTES != 0;
    memset(work.sums, 0, (size_t)(sum_bytes + (is_ragged ? column_bytes : 0)));
    if (block->bias)
        copy_lines(
            work.sums, work.kind, work.stride / bytes,
            (matrix){block->bias, dtype, rows, columns, block->bias_strides[turned], block->bias_strides[!turned]});

    const bool streams = rows <= TILE_ROWS && b.line_stride == 1 && element_bytes(dtype) == bytes && !is_ragged;
    const int64_t slab_steps = streams ? STREAMED_SLAB : SLAB;
    work.column_stride = streams ? b.depth_stride * bytes : work.stride;
    work.ahead = streams ? STREAMED_SLAB * work.column_stride : 0;

    for (int64_t step = 0; step < a.depth; step += slab_steps) {
        const matrix part = part_of(b, 0, columns, step, slab_steps);
        if (!streams) copy_lines(column_room, work.kind, work.stride / bytes, transposed(part));

        work.columns = streams ? part.data : column_room;
        work.steps = part.depth;
        add_rows(work, part_of(a, 0, rows, step, slab_steps), column_room + column_bytes);
    }

    const matrix sums = {work.sums, work.kind, rows, columns, work.stride / bytes, 1};
    copy_lines(block->out, dtype, block->out_stride, turned ? transposed(sums) : sums);
    return true;
}

// An item is one block of one matrix.
static bool matmul_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *a = call->inputs[0];
    const wk_view *b = call->inputs[1];
    const int last = a->rank - 1;
    const int64_t n = b->sizes[last];
    const int64_t down = divide_up(a->sizes[last - 1], WIDE_ROWS);
    const int64_t across = divide_up(n, WIDE_COLUMNS);

    matrix left = {NULL, a->dtype, a->sizes[last - 1], a->sizes[last], a->strides[last - 1], a->strides[last]};
    matrix right = {NULL, a->dtype, n, a->sizes[last], b->strides[last], b->strides[last - 1]};
    for (int64_t item = begin; item < end; item++) {
        const int64_t row = item % down * WIDE_ROWS;
        const int64_t column = item / down % across * WIDE_COLUMNS;
        const int64_t index = item / down / across;
        left.data = matrix_at(a, index);
        right.data = matrix_at(b, index);

        const wide_block block = {
            .a = part_of(left, row, WIDE_ROWS, 0, left.depth),
            .b = part_of(right, column, WIDE_COLUMNS, 0, left.depth),
            .bias = call->inputs[2] ? element_at(call->inputs[2], column) : NULL,
            .bias_strides = {0, 1},
            .out = element_at(call->outputs[0], (index * left.lines + row) * n + column),
            .out_stride = n,
        };
        if (!ISA(multiply_wide_block)(&block)) return false;
    }
    return true;
}

wk_status ISA(wide_matmul)(const wk_call *call) {
    enum { BLOCK_CYCLES = 300 };
    const wk_view *out = call->outputs[0];
    const int64_t m = out->sizes[out->rank - 2];
    const int64_t n = out->sizes[out->rank - 1];
    const wk_view *a = call->inputs[0];
    const wk_view *b = call->inputs[1];
    const int64_t k = a->sizes[out->rank - 1];
    if (out->dtype == WK_F64 && wk_view_numel(out) == 1 && k >= LONG_DOT && !call->inputs[2] &&
        a->strides[out->rank - 1] == 1 && b->strides[out->rank - 2] == 1)
        return ISA(long_dot)((double *)element_at(out, 0), (matrix){element_at(a, 0), WK_F64, 1, k, k, 1},
                             (matrix){element_at(b, 0), WK_F64, 1, k, k, 1});

    const int64_t blocks = wk_view_numel(out) / (m * n) * divide_up(m, WIDE_ROWS) * divide_up(n, WIDE_COLUMNS);
    const int64_t cycles = least(m, WIDE_ROWS) * divide_up(least(n, WIDE_COLUMNS), LANES) * k;
    return wk_parallel(matmul_task, call, blocks, BLOCK_CYCLES + cycles);
}
