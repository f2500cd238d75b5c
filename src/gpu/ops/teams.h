// Choosing the teams of kernels/teams.metal.
#ifndef WICK_GPU_OPS_TEAMS_H
#define WICK_GPU_OPS_TEAMS_H

#include "gpu/ops/lines.h"

typedef struct wk_gpu_teams {
    uint32_t bits; // log2 of a team's threads
    int threads;
    int64_t groups;
} wk_gpu_teams;

static inline int wk_gpu_batch_of(int width) {
    return width * (width == 1 ? WK_ELEMENT_BATCH : WK_CHUNK_BATCH);
}

// A thread for each batch of a row, up to a threadgroup, which grows past the usual size only if cores would be idle.
static inline wk_gpu_teams wk_gpu_teams_for(const wk_gpu *gpu, int64_t rows, int64_t batches) {
    const int most = rows < 2 * (int64_t)gpu->cores ? gpu->max_threads : WK_LINE_THREADS;
    const int team = wk_power_of_two(batches, 1, most);
    const int threads = team > WK_LINE_THREADS ? team : WK_LINE_THREADS;
    return (wk_gpu_teams){(uint32_t)__builtin_ctz((unsigned)team), threads, wk_divide_up(rows, threads / team)};
}

// As with WK_LINE_KERNEL, the second of the pair is for large threadgroups and for f64.
#define WK_TEAM_KERNEL(file, name, parameters, types, values, buffers)                                                 \
    {                                                                                                                  \
        {file, name, parameters, types, values, buffers, .groups_per_core = 4}, {                                      \
            file, name, parameters, types, values, buffers, .groups_per_core = 1                                       \
        }                                                                                                              \
    }

static inline const wk_gpu_kernel *wk_gpu_team_kernel(const wk_gpu_kernel *pair, int threads, wk_dtype dtype) {
    return pair + (threads > WK_LINE_THREADS || dtype == WK_F64);
}

#endif
