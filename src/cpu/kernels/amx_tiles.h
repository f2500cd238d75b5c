// The GEMM microkernel for bf16 on Intel's AMX.
#ifndef WICK_CPU_KERNELS_AMX_TILES_H
#define WICK_CPU_KERNELS_AMX_TILES_H

#include "cpu/amx.h"
#include "cpu/kernels/tiles.h"

// Whether products with this operand can run on AMX.
static inline bool suits_amx(matrix m) {
    return is_paired(m.dtype) && steps_of(m) % LANES == 0 && wk_cpu_has_amx();
}

// As multiply_panels, in the AVX-512 build. Does nothing, and returns false, unless the CPU has AMX and the rows fill
// its registers.
bool ISA(multiply_panels_on_amx)(float *sums, int64_t stride, bool add, scalars rows, const float *panels,
                                 int64_t columns);

#endif
