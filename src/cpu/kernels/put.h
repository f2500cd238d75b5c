// The unit of work of a put: all the entries of some neighbouring columns.
#ifndef WICK_CPU_KERNELS_PUT_H
#define WICK_CPU_KERNELS_PUT_H

#include "cpu/kernels/indices.h"

enum { SOURCE, INDICES, X, VIEWS };
enum { MAX_STRIP = 2048 };

typedef struct strip {
    char *x;
    const char *source;
    index_reader indices;
    int64_t entries;
    int64_t width;
    int64_t down[VIEWS];   // the strides from entry to entry, and for x from index to index
    int64_t across[VIEWS]; // and from column to column
} strip;

static inline bool has_packed_rows(const strip *s) {
    return s->across[X] == 1 && s->across[SOURCE] == 1 && s->across[INDICES] == 0;
}

// Adds in f16 or bf16, to a strip that has packed rows or one column. False if there is no scratch memory.
bool ISA(add_halves)(wk_dtype dtype, const strip *s);

#endif
