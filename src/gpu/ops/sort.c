// Launching sort and top-k: one pass sorts tiles, and more passes merge them. Each drops what cannot be among the first
// k. For a small k, each pass only selects from its tiles.
#include "gpu/ops/indices.h"

enum {
    MAX_WAYS = 64,
    SEARCHES_PER_CORE = 16384, // up to here, a pass of merge_many takes about as long as one of merge_pairs
    SCRATCH_BYTES = (WK_SORT_SLOTS + 2) * sizeof(uint64_t),
};

_Static_assert(SCRATCH_BYTES >= (WK_SELECT_SLOTS + 1) * sizeof(uint64_t) + WK_SIMD_WIDTH * sizeof(uint32_t),
               "selection has room too");

static const wk_gpu_kernel sort_tiles = {"sort.metal", "sort_tiles", "wk_sort_parameters", .types = 1, .buffers = 5};

// With no claim on registers, the compiler makes the searches wait for one another in order to save some.
static const wk_gpu_kernel merge_many = {"sort.metal", "merge_many", "wk_sort_parameters",
                                         .types = 1,   .buffers = 5, .groups_per_core = 1};

static const wk_gpu_kernel merge_pairs = {"sort.metal", "merge_pairs", "wk_sort_parameters", .types = 1, .buffers = 5};

static const wk_gpu_kernel select_tiles = {"select.metal", "select_tiles", "wk_sort_parameters", .types = 1,
                                           .buffers = 5};

// The state between passes.
typedef struct sorter {
    wk_gpu *gpu;
    const wk_gpu_sorting *job;
    wk_sort_parameters pass;
    wk_gpu_pointer earlier;  // the first round's positions
    wk_gpu_pointer items[2]; // the last pass's output, and room for the next one's
} sorter;

// Sets what a pass keeps when it makes runs of `length`.
static void plan_output(sorter *s, int64_t length) {
    wk_sort_parameters *pass = &s->pass;
    pass->keep = wk_clamp(length, 0, s->job->keep);
    pass->kept = pass->read / length * pass->keep + wk_clamp(pass->read % length, 0, pass->keep);
    pass->is_last = length >= pass->read;
    pass->has_values = pass->is_last && s->job->values.handle;
}

static wk_status run_pass(sorter *s, const wk_gpu_kernel *kernel, int64_t groups) {
    const wk_gpu_pointer none = {0};
    const wk_gpu_pointer read = s->items[0];
    if (!s->pass.is_last && !s->items[1].handle) {
        const size_t bytes = (size_t)(s->pass.rows * s->pass.kept) * sizeof(uint64_t);
        const wk_status status = wk_gpu_temporary(s->gpu, bytes, &s->items[1]);
        if (status != WK_OK) return status;
    }

    const wk_gpu_launch launch = {
        .variant = {kernel, {wk_gpu_bits_type(s->job->dtype)}, {0}, WK_SORT_THREADS},
        .buffers = {s->job->x, s->earlier, kernel == &sort_tiles ? none : read,
                    s->pass.is_last ? s->job->positions : s->items[1], s->pass.has_values ? s->job->values : none},
        .parameters = &s->pass,
        .parameter_bytes = sizeof s->pass,
        .groups = groups,
        .scratch_bytes = kernel == &merge_many ? 0 : SCRATCH_BYTES,
    };
    s->items[0] = s->items[1];
    s->items[1] = read;
    return wk_gpu_dispatch(s->gpu, &launch);
}

static wk_status sort_in_tiles(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    const int span = wk_power_of_two(pass->width, WK_SORT_ITEMS, WK_SORT_TILE);
    pass->read = pass->width;
    pass->span_bits = (uint32_t)__builtin_ctz((unsigned)span);
    pass->groups_per_row = (uint32_t)wk_divide_up(pass->width, WK_SORT_TILE);
    plan_output(s, span);
    return run_pass(s, &sort_tiles, wk_divide_up(pass->rows, WK_SORT_TILE / span) * pass->groups_per_row);
}

static wk_status merge_runs(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    pass->read = pass->kept;
    pass->run = pass->keep;
    const int64_t runs = wk_divide_up(pass->read, pass->run);
    const int64_t affordable = (int64_t)s->gpu->cores * SEARCHES_PER_CORE / (pass->rows * pass->read);

    // Runs that top-k has cut short would leave most of a tile empty.
    const bool many = (affordable >= WK_SORT_SEARCHES && runs > 2) || pass->run <= WK_SORT_TILE / 2;
    pass->ways = !many ? 2 : runs <= affordable && runs <= MAX_WAYS ? (uint32_t)runs : WK_SORT_SEARCHES;
    plan_output(s, pass->ways * pass->run);

    pass->groups_per_row = (uint32_t)(many ? wk_divide_up(pass->read, WK_SORT_THREADS)
                                           : wk_divide_up(runs, 2) * wk_divide_up(pass->keep, WK_SORT_TILE));
    return run_pass(s, many ? &merge_many : &merge_pairs, pass->rows * pass->groups_per_row);
}

static wk_status select_from_tiles(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    pass->run = pass->keep;
    pass->read = pass->run ? pass->kept : pass->width;
    pass->groups_per_row = (uint32_t)wk_divide_up(pass->read, WK_SELECT_TILE);
    pass->keep = s->job->keep;
    pass->kept = pass->groups_per_row * pass->keep;
    pass->is_last = pass->groups_per_row == 1;
    pass->has_values = pass->is_last && s->job->values.handle;
    return run_pass(s, &select_tiles, pass->rows * pass->groups_per_row);
}

static wk_status run_round(sorter *s, const wk_gpu_sorting *job) {
    s->job = job;
    const bool selects = !job->wide_keys && job->keep <= WK_SELECT_MOST && job->width > WK_SORT_TILE / 2;
    wk_status status = selects ? select_from_tiles(s) : sort_in_tiles(s);
    while (status == WK_OK && !s->pass.is_last) status = selects ? select_from_tiles(s) : merge_runs(s);
    return status;
}

wk_status wk_gpu_sort_rows(wk_gpu *gpu, const wk_gpu_sorting *sorting) {
    sorter s = {.gpu = gpu};
    s.pass = (wk_sort_parameters){
        .rows = sorting->rows,
        .width = sorting->width,
        .stride = sorting->stride,
        .sign = sorting->format.sign,
        .infinity = sorting->format.infinity,
        .flip = sorting->format.flip,
    };
    if (!sorting->wide_keys) return run_round(&s, sorting);

    // Whole rows by the keys' low halves, and then by their high ones. The second round fits in the first's room.
    wk_gpu_sorting low = *sorting;
    low.keep = low.width;
    low.values = (wk_gpu_pointer){0};
    wk_status status = wk_gpu_temporary(gpu, (size_t)(low.rows * low.width) * sizeof(int64_t), &low.positions);
    if (status == WK_OK) status = run_round(&s, &low);

    s.earlier = low.positions;
    s.pass.high_half = true;
    return status == WK_OK ? run_round(&s, sorting) : status;
}

wk_status wk_gpu_sort(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_gpu_sorting sorting = {
        .x = wk_gpu_pointer_to(x),
        .positions = wk_gpu_pointer_to(call->outputs[0]),
        .values = wk_gpu_pointer_to(call->outputs[1]),
        .dtype = x->dtype,
        .format = wk_key_format_of(x->dtype, call->attributes.index.largest),
        .wide_keys = wk_dtype_bytes(x->dtype, 1) == sizeof(uint64_t),
        .rows = x->sizes[0],
        .width = x->sizes[1],
        .stride = x->strides[0],
        .keep = call->outputs[0]->sizes[1],
    };
    return wk_gpu_sort_rows(gpu, &sorting);
}
