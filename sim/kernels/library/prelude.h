// Comes before every source: what Metal has built in, and what the translated source calls.
#pragma clang system_header

#if __clang_major__ < 17
#error "The simulator needs clang++ 17 or later: install it, or name it in WICK_SIM_CLANG"
#endif

#include "scalars.h"
#include "vectors.h"

#include "threads.h"

#include "entries.h"

#ifdef __SIM_CHECKED
#include "checks.h"
#endif
