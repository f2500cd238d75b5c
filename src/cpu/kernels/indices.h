// Reading the index operand of take, put and LOCATE.
#ifndef WICK_CPU_KERNELS_INDICES_H
#define WICK_CPU_KERNELS_INDICES_H

#include "cpu/kernels/runs.h"

typedef struct index_reader {
    const char *data;
    bool is_wide;
    int64_t wrap; // what a negative index gains
    int64_t size;
} index_reader;

static inline index_reader read_indices(const wk_view *indices, const wk_index_attributes *attributes) {
    const int64_t wrap = attributes->fault & WK_FAULT_FROM_END ? attributes->size : 0;
    return (index_reader){element_at(indices, 0), indices->dtype == WK_I64, wrap, attributes->size};
}

INLINE int64_t index_as_given(index_reader indices, int64_t offset) {
    return indices.is_wide ? ((const int64_t *)indices.data)[offset] : ((const int32_t *)indices.data)[offset];
}

INLINE int64_t index_at(index_reader indices, int64_t offset) {
    const int64_t index = index_as_given(indices, offset);
    return __builtin_expect(index < 0, 0) ? index + indices.wrap : index;
}

INLINE bool in_range(index_reader indices, int64_t index) {
    return (uint64_t)index < (uint64_t)indices.size;
}

// Fails for the first index in memory that is out of range.
wk_status ISA(check_range)(const wk_view *indices, const wk_index_attributes *attributes);

#endif
