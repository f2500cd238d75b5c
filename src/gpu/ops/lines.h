// Sharing out lines among teams of threads, as kernels/lines.metal describes, for the ops that work along them.
#ifndef WICK_GPU_OPS_LINES_H
#define WICK_GPU_OPS_LINES_H

#include "core/lines.h"
#include "gpu/kernels/line_parameters.h"
#include "gpu/ops.h"

enum { WK_LINE_THREADS = 256 };

// Told how many threadgroups must share a core, the compiler spends the registers that this leaves on issuing loads
// early. So each kernel comes as a pair, whose second is for large threadgroups and large states.
#define WK_LINE_KERNEL(file, name, types, values, buffers)                                                             \
    {                                                                                                                  \
        {file, name, "wk_line_parameters", types, values, buffers, .groups_per_core = 4, .awaits_inputs = true}, {     \
            file, name, "wk_line_parameters", types, values, buffers, .groups_per_core = 1, .awaits_inputs = true      \
        }                                                                                                              \
    }

typedef struct wk_gpu_lines {
    const wk_view *x;
    int width;
    bool columns;
    int threads;
    wk_line_parameters parameters;
} wk_gpu_lines;

// The lines of x along `axes`, with the widest chunks that x and the output allow, and no teams yet.
wk_gpu_lines wk_gpu_lines_of(const wk_view *x, unsigned axes, bool reduces);

// How many chunks a team has to read.
static inline int64_t wk_gpu_line_chunks(const wk_gpu_lines *lines) {
    return lines->columns ? lines->parameters.length : lines->parameters.length / lines->width;
}

// Gives each whole line to a team of `team` threads, a power of two, or of as many more as a join of columns needs.
// A threadgroup has at least `lines->threads`.
void wk_gpu_set_teams(wk_gpu_lines *lines, int team);

// Chooses the teams and the parts for a kernel that streams through its lines.
void wk_gpu_share_lines(const wk_gpu *gpu, wk_gpu_lines *lines);

// A launch with the grid, the parameters, and scratch for `joins` joins of states of at most `state_bytes`. The
// variant's kernel is a WK_LINE_KERNEL.
wk_gpu_launch wk_gpu_line_launch(const wk_gpu_lines *lines, wk_gpu_variant variant, size_t state_bytes, int joins);

wk_real wk_gpu_real(double value);

// The type that a fold of this dtype computes in, and a bound on the size of its state.
const char *wk_gpu_fold_type(int fold, wk_dtype dtype);
size_t wk_gpu_fold_bytes(int fold, wk_dtype dtype);

// Folds each line into `out` or, where lines are in parts, each part into a new temporary at `*partials`.
wk_status wk_gpu_fold_lines(wk_gpu *gpu, const wk_gpu_lines *lines, int fold, const wk_view *out,
                            wk_gpu_pointer *partials);

#endif
