// What the launchers of the sorting and indexing kernels share.
#ifndef WICK_GPU_OPS_INDICES_H
#define WICK_GPU_OPS_INDICES_H

#include "gpu/ops.h"

#include "gpu/kernels/index_parameters.h"

enum { WK_INDEX_THREADS = 256 };

// Rows to put in order, of which the first `keep` are wanted.
typedef struct wk_gpu_sorting {
    wk_gpu_pointer x;
    wk_gpu_pointer positions; // i64 [rows, keep]
    wk_gpu_pointer values;    // [rows, keep], or no handle
    wk_dtype dtype;
    wk_key_format format;
    int key_bits; // the low ones, in which keys can differ
    int64_t rows;
    int64_t width;
    int64_t stride;
    int64_t keep;
} wk_gpu_sorting;

wk_status wk_gpu_sort_rows(wk_gpu *gpu, const wk_gpu_sorting *sorting);

// LOCATE into packed memory. `earlier` may be NULL.
wk_status wk_gpu_locate_into(wk_gpu *gpu, wk_gpu_pointer out, const wk_view *indices, const wk_view *earlier,
                             const wk_index_attributes *attributes);

wk_index_walk wk_gpu_index_walk(const wk_walk *walk);
wk_index_range wk_gpu_index_range(const wk_view *indices, const wk_index_attributes *attributes);

// Where one index serves each packed, aligned row of the walk, counts its last axis in chunks. Returns the elements in
// a chunk, or else 1. `views` are the walk's, with the indices second; `strides` is the OR of their other strides.
int wk_gpu_walk_in_chunks(wk_index_walk *walk, const wk_view *const *views, int count, int64_t strides);

#endif
