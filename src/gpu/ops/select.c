// Launching argmax and top-k. Both work on 64-bit keys that order elements by value and then by position.
#include <inttypes.h>

#include "gpu/ops.h"

enum {
    THREADS = 256,
    CHUNKS_PER_THREAD = 2,
    SORT_TILE = 2048, // keys that one threadgroup sorts
    SORT_THREADS = 512,
};

#define SELECT_KERNEL(name, type_count, value_count, buffer_count)                                                     \
    {                                                                                                                  \
        "select.metal", name, "wk_select_parameters", .types = type_count, .values = value_count,                      \
                                                      .buffers = buffer_count                                          \
    }

static const wk_gpu_kernel sort_tiles = SELECT_KERNEL("sort_tiles", 1, 1, 2);
static const wk_gpu_kernel merge_runs = SELECT_KERNEL("merge_runs", 0, 0, 2);
static const wk_gpu_kernel gather_keys = SELECT_KERNEL("gather_keys", 1, 0, 4);

static wk_status check_width(const wk_gpu *gpu, const wk_call *call) {
    const int64_t width = call->inputs[0]->sizes[1];
    if (width < UINT32_MAX) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "wk_%s: an axis of %" PRId64 " is past the limit of %" PRIu32 " on %s",
                   wk_op_table[call->op].name, width, UINT32_MAX - 1, gpu->device->name);
}

// Rows on their way through the passes: at first the input's values, from then on packed keys.
typedef struct candidates {
    wk_gpu_pointer pointer;
    const char *type;
    int64_t rows;
    int64_t width;
    int64_t stride;
} candidates;

static candidates candidates_of(const wk_view *x) {
    return (candidates){wk_gpu_pointer_to(x), wk_gpu_type(x->dtype), x->sizes[0], x->sizes[1], x->strides[0]};
}

// Runs one pass that leaves `parameters.parts` runs of `parameters.keep` keys in each row, and makes those the
// candidates. They go to `out`, or to a temporary if that is NULL.
static wk_status run_pass(wk_gpu *gpu, wk_gpu_launch launch, wk_select_parameters parameters, candidates *rows,
                          const wk_view *out) {
    const int64_t width = parameters.parts * parameters.keep;
    wk_gpu_pointer keys = wk_gpu_pointer_to(out);
    const wk_status status =
        out ? WK_OK : wk_gpu_temporary(gpu, (size_t)(rows->rows * width) * sizeof(uint64_t), &keys);
    if (status != WK_OK) return status;

    parameters.width = rows->width;
    parameters.stride = rows->stride;
    launch.buffers[0] = rows->pointer;
    launch.buffers[1] = keys;
    launch.parameters = &parameters;
    launch.parameter_bytes = sizeof parameters;

    *rows = (candidates){keys, "ulong", rows->rows, width, width};
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_status sort_in_tiles(wk_gpu *gpu, candidates *rows, int64_t k, wk_select_parameters *runs) {
    const int tile = wk_power_of_two(rows->width, 2 * WK_SIMD_WIDTH, SORT_TILE);
    const int most = gpu->max_threads < SORT_THREADS ? gpu->max_threads : SORT_THREADS;
    runs->parts = wk_divide_up(rows->width, tile);
    runs->keep = k < tile ? k : tile;

    const wk_gpu_launch launch = {
        .variant = {&sort_tiles, {rows->type}, {tile}, wk_power_of_two(tile / 2, WK_SIMD_WIDTH, most)},
        .groups = rows->rows * runs->parts,
        .scratch_bytes = (size_t)tile * sizeof(uint64_t),
    };
    return run_pass(gpu, launch, *runs, rows, NULL);
}

static wk_status merge_in_pairs(wk_gpu *gpu, candidates *rows, int64_t k, wk_select_parameters *runs) {
    runs->run = runs->keep;
    runs->parts = wk_divide_up(runs->parts, 2);
    runs->keep = k < 2 * runs->run ? k : 2 * runs->run;

    const wk_gpu_launch launch = {
        .variant = {.kernel = &merge_runs, .threads = THREADS},
        .groups = rows->rows * runs->parts * wk_divide_up(2 * runs->run, THREADS),
    };
    return run_pass(gpu, launch, *runs, rows, NULL);
}

wk_status wk_gpu_topk(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const int64_t k = call->outputs[0]->sizes[1];
    candidates rows = candidates_of(x);
    wk_select_parameters runs = {.largest = call->attributes.index.largest};

    // While a tile holds many runs, sorting again thins them faster than merging in pairs does.
    wk_status status = check_width(gpu, call);
    if (status == WK_OK) status = sort_in_tiles(gpu, &rows, k, &runs);
    while (status == WK_OK && runs.parts > 1)
        status = k <= SORT_TILE / 8 ? sort_in_tiles(gpu, &rows, k, &runs) : merge_in_pairs(gpu, &rows, k, &runs);
    if (status != WK_OK) return status;

    const wk_select_parameters parameters = {.stride = x->strides[0], .keep = k};
    const wk_gpu_launch launch = {
        .variant = {&gather_keys, {wk_gpu_bits_type(x->dtype)}, {0}, THREADS},
        .buffers = {rows.pointer, wk_gpu_pointer_to(x), wk_gpu_pointer_to(call->outputs[0]),
                    wk_gpu_pointer_to(call->outputs[1])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = rows.rows * wk_divide_up(k, THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
