// Intel's AMX, which multiplies small matrices of bf16. It belongs to avx512bf16, where the CPU has it.
#ifndef WICK_CPU_AMX_H
#define WICK_CPU_AMX_H

#include <stdbool.h>

// Whether kernels may use it. The first call asks the system for leave.
bool wk_cpu_has_amx(void);

#endif
