// The GEMM microkernel and the packing that feeds it. A tile is 6 rows by 4 vectors, or by 2 where there are only 16
// registers. Each step makes 24 multiply-adds from 10 loads, so the multipliers bound it even with the panel in L2.
#include "cpu/kernels/tiles.h"

#include "cpu/kernels/amx_tiles.h"

enum { STEPS_PER_LINE = CACHE_LINE / sizeof(float), PACK_AHEAD = 8 };

// AVX2's steps are so short that a loop's own instructions count, and so does each wait for L2.
enum { HAS_SHORT_STEPS = LANES == 8, UNROLLED_STEPS = HAS_SHORT_STEPS ? STEPS_PER_LINE : REGISTERS / 16 };

// A vector of words from a line that is packed along the depth.
INLINE floats load_steps(wk_dtype dtype, bool paired, const char *line, int64_t step, int64_t depth) {
    if (!paired) return load_until(dtype, line, step, depth);

    const int64_t bytes = 2 * depth - 4 * step;
    return bytes >= VECTOR_BYTES ? load(line + 4 * step) : load_bytes(line + 4 * step, bytes);
}

// At most LANES lines.
INLINE void pack_by_transposing(wk_dtype dtype, bool paired, float *panel, int64_t width, matrix m) {
    const int64_t steps = steps_of(m);
    const int64_t line_bytes = m.line_stride * float_bytes(dtype);

    for (int64_t step = 0; step < steps; step += LANES) {
        floats block[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
            block[i] = i < m.lines ? load_steps(dtype, paired, m.data + i * line_bytes, step, m.depth) : splat(0);
        }

        transpose(block);
        UNROLLED for (int i = 0; i < LANES; i++) {
            if (step + i < steps) store(panel + (step + i) * width, block[i]);
        }
    }
}

// A step at a time across all the panels, which reads the longest stretches that the matrix has.
INLINE void pack_by_copying(wk_dtype dtype, bool paired, float *panels, int64_t width, matrix m) {
    const int64_t steps = steps_of(m);
    const int64_t depth_bytes = m.depth_stride * float_bytes(dtype);
    const int64_t step_bytes = paired ? 2 * depth_bytes : depth_bytes;

    for (int64_t step = 0; step < steps; step++) {
        const char *from = m.data + step * step_bytes;
        const bool has_second = paired && 2 * step + 1 < m.depth;

        for (int64_t first = 0; first < m.lines; first += width) {
            const int64_t own_width = least(width, round_up(m.lines - first, LANES));
            float *to = panels + first * steps + step * own_width;

            for (int64_t i = 0; i < own_width; i += LANES) {
                const char *ahead = from + PACK_AHEAD * step_bytes + (first + i) * float_bytes(dtype);
                __builtin_prefetch(ahead);
                if (has_second) __builtin_prefetch(ahead + depth_bytes);

                words value = (words)load_until(dtype, from, first + i, m.lines);
                if (paired) value >>= 16;
                if (has_second) value |= (words)load_until(dtype, from + depth_bytes, first + i, m.lines);
                store(to + i, (floats)value);
            }
        }
    }
}

INLINE void pack_as(wk_dtype dtype, bool paired, float *panels, int64_t width, matrix m) {
    if (m.depth_stride != 1) {
        pack_by_copying(dtype, paired, panels, width, m);
        return;
    }

    for (int64_t first = 0; first < m.lines; first += width) {
        const int64_t own_width = least(width, round_up(m.lines - first, LANES));
        for (int64_t i = 0; i < own_width; i += LANES)
            pack_by_transposing(dtype, paired, panels + first * steps_of(m) + i, own_width,
                                some_lines(m, first + i, LANES));
    }
}

void ISA(pack)(float *panels, matrix m, int64_t width) {
    if (m.dtype == WK_F32)
        pack_as(WK_F32, false, panels, width, m);
    else if (is_paired(m.dtype))
        pack_as(WK_BF16, true, panels, width, m);
    else if (m.dtype == WK_BF16)
        pack_as(WK_BF16, false, panels, width, m);
    else
        pack_as(WK_F16, false, panels, width, m);
}

static void widen(float *out, matrix m) {
    if (m.line_stride == m.depth) {
        copy_packed(out, WK_F32, m.data, m.dtype, m.lines * m.depth);
        return;
    }
    for (int64_t i = 0; i < m.lines; i++)
        copy_packed(out + i * m.depth, WK_F32, some_lines(m, i, 1).data, m.dtype, m.depth);
}

void ISA(transpose_columns)(float *out, int64_t out_stride, const float *sums, int64_t stride, int64_t rows) {
    for (int64_t row = 0; row < rows; row += LANES) {
        floats square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(sums + (row + i) * stride);
        transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) store(out + i * out_stride + row, square[i]);
    }
}

scalars ISA(as_scalars)(matrix m, float *room) {
    scalars rows = {(const char *)room, m.lines, steps_of(m), 4 * steps_of(m), 4, is_paired(m.dtype), .upcoming = m};
    const int64_t line_bytes = m.line_stride * float_bytes(m.dtype);

    if (m.depth_stride != 1 || (rows.paired && m.depth % 2)) {
        ISA(pack)(room, m, round_up(m.lines, LANES));
        rows.row_bytes = 4;
        rows.step_bytes = 4 * round_up(m.lines, LANES);
    } else if (rows.paired || m.dtype == WK_F32) {
        rows.data = m.data;
        rows.row_bytes = line_bytes;
        rows.upcoming.data += TILE_ROWS * line_bytes;
    } else {
        widen(room, m);
        rows.upcoming.data += m.lines * line_bytes;
    }
    return rows;
}

typedef struct tile {
    const char *rows[TILE_ROWS];
    int64_t steps;
    int64_t step_bytes;
    const char *upcoming;
    int64_t upcoming_rows; // 1, half of TILE_ROWS, or all
    int64_t upcoming_row_bytes;
    int64_t upcoming_advance; // for each STEPS_PER_LINE steps
    const float *panel;
    float *sums;
    int64_t stride;
    bool add;
} tile;

// With no register to spare, the compiler would move sums about between unrolled steps, and spill some.
INLINE floats multiply_add_in_place(floats a, floats b, floats sum) {
#ifdef WK_ISA_AVX2
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

INLINE void multiply_step(bool paired, int64_t vectors, floats sums[TILE_ROWS][PANEL_VECTORS], const tile *work,
                          int64_t offset, const float *panel) {
    floats columns[PANEL_VECTORS];
    UNROLLED for (int64_t j = 0; j < vectors; j++) columns[j] = load(panel + j * LANES);

    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
        float word;
        memcpy(&word, work->rows[i] + offset, sizeof word);
        const floats row = splat(word);
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            sums[i][j] = paired ? dot_pairs(true, row, columns[j], sums[i][j])
                                : multiply_add_in_place(row, columns[j], sums[i][j]);
        }
    }
}

// From L2 to L1: a line of the panel at each step, and one of each row in a line's worth of steps.
INLINE void fetch_ahead(const tile *work, int step, int64_t offset, const float *panel) {
    enum { PANEL_AHEAD = 12 * STEPS_PER_LINE, ROW_AHEAD = 2 * CACHE_LINE };
    __builtin_prefetch(panel + PANEL_AHEAD);
    if (step % 2 == 0 && step / 2 < TILE_ROWS) __builtin_prefetch(work->rows[step / 2] + offset + ROW_AHEAD);
}

INLINE void multiply_tile_of(bool paired, int64_t vectors, tile work) {
    floats sums[TILE_ROWS][PANEL_VECTORS] = {0};
    const float *panel = work.panel;
    int64_t offset = 0;

    for (int64_t left = work.steps; left > 0; left -= STEPS_PER_LINE) {
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
            if ((i == 1 || i == TILE_ROWS / 2) && i == work.upcoming_rows) break;
            __builtin_prefetch(work.upcoming + i * work.upcoming_row_bytes, 0, 2);
        }
        work.upcoming += work.upcoming_advance;
        if (left < STEPS_PER_LINE) break;

        for (int i = 0; i < STEPS_PER_LINE; i += UNROLLED_STEPS) {
            UNROLLED for (int j = 0; j < UNROLLED_STEPS; j++, panel += vectors * LANES, offset += work.step_bytes) {
                if (HAS_SHORT_STEPS) fetch_ahead(&work, j, offset, panel);
                multiply_step(paired, vectors, sums, &work, offset, panel);
            }
        }
    }

    for (const float *end = work.panel + work.steps * vectors * LANES; panel < end; panel += vectors * LANES) {
        multiply_step(paired, vectors, sums, &work, offset, panel);
        offset += work.step_bytes;
    }

    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            float *to = work.sums + i * work.stride + j * LANES;
            store(to, work.add ? load(to) + sums[i][j] : sums[i][j]);
        }
    }
}

INLINE void multiply_tile_as(bool paired, int64_t vectors, const tile *work) {
    if (vectors == PANEL_VECTORS)
        multiply_tile_of(paired, PANEL_VECTORS, *work);
    else if (vectors == 1)
        multiply_tile_of(paired, 1, *work);
    else if (vectors == PANEL_VECTORS / 2)
        multiply_tile_of(paired, PANEL_VECTORS / 2, *work);
    else
        multiply_tile_of(paired, PANEL_VECTORS - 1, *work);
}

// On its own, so that the compiler has every register for it.
__attribute__((noinline)) static void multiply_tile(bool paired, int64_t vectors, const tile *work) {
    if (MAY_DOT_PAIRS && paired)
        multiply_tile_as(true, vectors, work);
    else
        multiply_tile_as(false, vectors, work);
}

void ISA(multiply_panels)(float *sums, int64_t stride, bool add, scalars rows, const float *panels, int64_t columns) {
#ifdef WK_ISA_AVX512
    if (ISA(multiply_panels_on_amx)(sums, stride, add, rows, panels, columns)) return;
#endif
    tile work = {.steps = rows.steps, .step_bytes = rows.step_bytes, .stride = stride, .add = add};
    work.upcoming_row_bytes = rows.upcoming.line_stride * float_bytes(rows.upcoming.dtype);
    work.upcoming_advance = STEPS_PER_LINE * (rows.paired ? 4 : float_bytes(rows.upcoming.dtype));

    // The tiles of a row share out what is upcoming. With a stride that is a power of two, all of it lies in the sets
    // of L1 that their own rows are using, and would evict those if each tile fetched it whole.
    work.upcoming_rows = columns <= PANEL ? TILE_ROWS : columns <= (int64_t)(TILE_ROWS - 1) * PANEL ? TILE_ROWS / 2 : 1;

    for (int64_t row = 0; row < rows.rows; row += TILE_ROWS) {
        // A tile that hangs over the edge repeats the last row.
        for (int i = 0; i < TILE_ROWS; i++) {
            const int64_t own = least(row + i, rows.rows - 1);
            work.rows[i] = rows.data + (rows.row_offsets ? 4 * rows.row_offsets[own] : own * rows.row_bytes);
        }

        for (int64_t column = 0, fetched = 0; column < columns; column += PANEL, fetched += work.upcoming_rows) {
            work.upcoming =
                rows.upcoming.data + (row + least(fetched, TILE_ROWS - work.upcoming_rows)) * work.upcoming_row_bytes;
            work.panel = panels + column * rows.steps;
            work.sums = sums + row * stride + column;
            multiply_tile(rows.paired, least(PANEL_VECTORS, divide_up(columns - column, LANES)), &work);
        }
    }
}
