// Choosing the instruction set whose kernels run.
#ifndef WICK_CPU_ISA_H
#define WICK_CPU_ISA_H

#include "core/call.h"

typedef wk_status wk_kernel(const wk_call *call);

// One build of the kernels. An op that the CPU does not run has NULL.
typedef struct wk_kernels {
    wk_kernel *by_op[WK_OP_COUNT];
} wk_kernels;

extern const wk_kernels wk_avx512_kernels;
extern const wk_kernels wk_avx2_kernels;
extern const wk_kernels wk_neon_kernels;
extern const wk_kernels wk_plain_kernels;

// Whether the chosen set is avx512bf16, which is avx512's kernels with an instruction that multiplies pairs of bf16.
extern bool wk_cpu_dots_pairs;

// Whether the CPU has an instruction for dot products of four bytes that the chosen set can use: VNNI, or Arm's
// dotprod.
extern bool wk_cpu_dots_bytes;

// Whether a core reads memory fastest as one stream that it prefetches far ahead, as Zen 5 does by up to a fifth. Zen 3
// and Xeons get more from several distant streams. Zen 4, unmeasured, is treated as Zen 5. Results do not change.
extern bool wk_cpu_reads_one_stream;

// Picks the set that WICK_CPU_ISA names, or else the best that this CPU has, and describes the CPU and the choice.
wk_status wk_choose_isa(const wk_kernels **kernels, char *description, size_t room);

#endif
