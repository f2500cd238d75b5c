// The GEMM microkernel for bf16 on Intel's AMX, whose eight registers each hold 16 rows of 16 words. A tile is 16 rows
// by a panel, 16 steps at a time, and reading the panel from L2 bounds it. The instructions are written in assembly, so
// that the compiler need not be told of them.
#include "cpu/kernels/amx_tiles.h"

#ifdef WK_ISA_AVX512

enum { AMX_ROWS = 16 };

// The size of each register, as the CPU reads it.
typedef struct amx_shapes {
    _Alignas(CACHE_LINE) uint8_t palette; // 1, or 0 while AMX is not in use
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_shapes;

// Registers 0 to 3 hold the sums. The rows take 4 and 5 in turn, and the panel 6 and 7, since a load must wait until
// its register has been used. Strides are in bytes. STREAM loads what L1 need not keep.
#define ZERO(to) __asm__ volatile("tilezero %tmm" #to)
#define LOAD(to, from, stride) __asm__ volatile("tileloadd (%0,%1), %%tmm" #to : : "r"(from), "r"(stride) : "memory")
#define STREAM(to, from, stride)                                                                                       \
    __asm__ volatile("tileloaddt1 (%0,%1), %%tmm" #to : : "r"(from), "r"(stride) : "memory")
#define STORE(to, stride, from)                                                                                        \
    __asm__ volatile("tilestored %%tmm" #from ", (%0,%1)" : : "r"(to), "r"(stride) : "memory")
#define DOT(sums, rows, panel) __asm__ volatile("tdpbf16ps %tmm" #panel ", %tmm" #rows ", %tmm" #sums)

INLINE void multiply_even(int64_t vectors, const char *rows, int64_t row_bytes, const floats *panel) {
    const int64_t step_bytes = vectors * VECTOR_BYTES;
    LOAD(4, rows, row_bytes);
    STREAM(6, panel, step_bytes);
    DOT(0, 4, 6);
    if (vectors == 1) return;
    STREAM(7, panel + 1, step_bytes);
    DOT(1, 4, 7);
    if (vectors == 2) return;
    STREAM(6, panel + 2, step_bytes);
    DOT(2, 4, 6);
    if (vectors == 3) return;
    STREAM(7, panel + 3, step_bytes);
    DOT(3, 4, 7);
}

INLINE void multiply_odd(int64_t vectors, const char *rows, int64_t row_bytes, const floats *panel) {
    const int64_t step_bytes = vectors * VECTOR_BYTES;
    LOAD(5, rows, row_bytes);
    STREAM(6, panel, step_bytes);
    DOT(0, 5, 6);
    if (vectors == 1) return;
    STREAM(7, panel + 1, step_bytes);
    DOT(1, 5, 7);
    if (vectors == 2) return;
    STREAM(6, panel + 2, step_bytes);
    DOT(2, 5, 6);
    if (vectors == 3) return;
    STREAM(7, panel + 3, step_bytes);
    DOT(3, 5, 7);
}

INLINE void store_sums(int64_t vectors, float *sums, int64_t stride) {
    const int64_t row_bytes = stride * (int64_t)sizeof(float);
    STORE(sums, row_bytes, 0);
    if (vectors > 1) STORE(sums + LANES, row_bytes, 1);
    if (vectors > 2) STORE(sums + 2 * (int64_t)LANES, row_bytes, 2);
    if (vectors > 3) STORE(sums + 3 * (int64_t)LANES, row_bytes, 3);
}

// The registers start from zero, so that it makes no difference whether a slab's sums are added here or later.
INLINE void add_sums(int64_t vectors, float *sums, int64_t stride) {
    _Alignas(CACHE_LINE) float own[AMX_ROWS][PANEL];
    store_sums(vectors, (float *)own, PANEL);
    for (int64_t row = 0; row < AMX_ROWS; row++, sums += stride)
        for (int64_t i = 0; i < vectors * LANES; i += LANES) store(sums + i, load(sums + i) + load(own[row] + i));
}

// With `fetches`, the next tile's rows are prefetched meanwhile.
INLINE void multiply_tile(int64_t vectors, scalars rows, const floats *panel, bool fetches) {
    ZERO(0);
    ZERO(1);
    ZERO(2);
    ZERO(3);

    for (int64_t turn = 0; turn < rows.steps / LANES; turn++, panel += LANES * vectors, rows.data += VECTOR_BYTES) {
        for (int64_t i = 0; fetches && i < AMX_ROWS; i++)
            __builtin_prefetch(rows.data + (AMX_ROWS + i) * rows.row_bytes, 0, 2);

        if (turn % 2 == 0)
            multiply_even(vectors, rows.data, rows.row_bytes, panel);
        else
            multiply_odd(vectors, rows.data, rows.row_bytes, panel);
    }
}

bool ISA(multiply_panels_on_amx)(float *sums, int64_t stride, bool add, scalars rows, const float *panels,
                                 int64_t columns) {
    if (!rows.paired || rows.step_bytes != 4 || rows.rows % AMX_ROWS || rows.steps % LANES || !wk_cpu_has_amx())
        return false;

    // Other libraries set their shapes once for a thread, and count on them afterwards.
    static const amx_shapes whole = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                     .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    amx_shapes previous;
    __asm__ volatile("sttilecfg %0" : "=m"(previous));
    __asm__ volatile("ldtilecfg %0" : : "m"(whole));

    for (int64_t row = 0; row < rows.rows; row += AMX_ROWS, rows.data += AMX_ROWS * rows.row_bytes) {
        for (int64_t column = 0; column < columns; column += PANEL) {
            const int64_t vectors = least(PANEL_VECTORS, divide_up(columns - column, LANES));
            multiply_tile(vectors, rows, (const floats *)(panels + column * rows.steps), column + PANEL >= columns);
            if (add)
                add_sums(vectors, sums + row * stride + column, stride);
            else
                store_sums(vectors, sums + row * stride + column, stride);
        }
    }

    __asm__ volatile("ldtilecfg %0" : : "m"(previous));
    return true;
}

#endif
