// Launching sort and top-k. One pass sorts tiles and more passes merge them, each dropping what cannot be among the
// first k; or, for large work, a pass orders the items by each digit. Top-k first narrows long rows, and for a small k
// only selects from tiles.
#include "gpu/ops/indices.h"

enum {
    MAX_WAYS = 64,
    SEARCHES_PER_CORE = 16384, // up to here, a pass of merge_many takes about as long as one of merge_pairs
    SCRATCH_BYTES = (WK_SORT_SLOTS + 2) * sizeof(uint64_t),
};

enum {
    DIGITS = 1 << WK_RADIX_BITS,
    SIMDGROUPS = WK_SORT_THREADS / WK_SIMD_WIDTH,
    RADIX_PER_CORE = 8192,  // from so many items on, memory costs a sort more than its launches do
    NARROWED_PER_CORE = 16, // pieces
    SPREAD_PER_CORE = 64,   // short ones, so that the threadgroups that run together write beside one another
    COUNTS_BYTES = (DIGITS + 2 * SIMDGROUPS) * sizeof(uint32_t),
    SPREAD_BYTES = WK_RADIX_TILE * sizeof(uint64_t) + sizeof(uint16_t) * SIMDGROUPS * DIGITS + COUNTS_BYTES,
};

_Static_assert(SCRATCH_BYTES >= (WK_SELECT_SLOTS + 1) * sizeof(uint64_t) + WK_SIMD_WIDTH * sizeof(uint32_t),
               "selection has room too");

// With no claim on registers, the compiler makes these two slower in order to save some.
static const wk_gpu_kernel sort_tiles = {"sort.metal", "sort_tiles", "wk_sort_parameters",
                                         .types = 1,   .buffers = 5, .groups_per_core = 1};
static const wk_gpu_kernel merge_many = {"sort.metal", "merge_many", "wk_sort_parameters",
                                         .types = 1,   .buffers = 5, .groups_per_core = 1};

static const wk_gpu_kernel merge_pairs = {"sort.metal", "merge_pairs", "wk_sort_parameters", .types = 1, .buffers = 5};

static const wk_gpu_kernel select_tiles = {"select.metal", "select_tiles", "wk_sort_parameters", .types = 1,
                                           .buffers = 5};

static const wk_gpu_kernel count_digits = {"radix.metal", "count_digits", "wk_sort_parameters", .types = 1,
                                           .buffers = 6};
static const wk_gpu_kernel sum_counts = {"radix.metal", "sum_counts", "wk_sort_parameters", .buffers = 1};
static const wk_gpu_kernel spread_digits = {"radix.metal", "spread_digits", "wk_sort_parameters",
                                            .types = 1,    .buffers = 6,    .groups_per_core = 4};
static const wk_gpu_kernel narrow_pieces = {"radix.metal", "narrow_pieces", "wk_sort_parameters", .types = 1,
                                            .buffers = 5};

// The state between passes.
typedef struct sorter {
    wk_gpu *gpu;
    const wk_gpu_sorting *job;
    wk_sort_parameters pass;
    wk_gpu_pointer earlier;  // the first round's positions
    wk_gpu_pointer items[2]; // the last pass's output, and room for the next one's
    wk_gpu_pointer table;    // of the digits' counts
} sorter;

// Sets what a pass keeps when it makes runs of `length`.
static void plan_output(sorter *s, int64_t length) {
    wk_sort_parameters *pass = &s->pass;
    pass->keep = wk_clamp(length, 0, s->job->keep);
    pass->kept = pass->read / length * pass->keep + wk_clamp(pass->read % length, 0, pass->keep);
    pass->is_last = length >= pass->read;
    pass->has_values = pass->is_last && s->job->values.handle;
}

static wk_gpu_launch launch_of(const sorter *s, const wk_gpu_kernel *kernel, int64_t groups, size_t scratch_bytes) {
    const wk_gpu_pointer none = {0};
    const bool writes = kernel != &count_digits;
    return (wk_gpu_launch){
        .variant = {kernel, {wk_gpu_bits_type(s->job->dtype)}, {0}, WK_SORT_THREADS},
        .buffers = {s->job->x, s->earlier, s->pass.has_items ? s->items[0] : none,
                    !writes           ? none
                    : s->pass.is_last ? s->job->positions
                                      : s->items[1],
                    writes && s->pass.has_values ? s->job->values : none, s->table},
        .parameters = &s->pass,
        .parameter_bytes = sizeof s->pass,
        .groups = groups,
        .scratch_bytes = scratch_bytes,
    };
}

// No pass keeps more than the one before it, and so each of the two buffers is large enough ever after.
static wk_status run_pass(sorter *s, const wk_gpu_kernel *kernel, int64_t groups, size_t scratch_bytes) {
    wk_status status = WK_OK;
    if (!s->pass.is_last && !s->items[1].handle)
        status = wk_gpu_temporary(s->gpu, (size_t)(s->pass.rows * s->pass.kept) * sizeof(uint64_t), &s->items[1]);

    const wk_gpu_launch launch = launch_of(s, kernel, groups, scratch_bytes);
    if (status == WK_OK) status = wk_gpu_dispatch(s->gpu, &launch);

    const wk_gpu_pointer read = s->items[0];
    s->items[0] = s->items[1];
    s->items[1] = read;
    s->pass.read = s->pass.kept;
    s->pass.has_items = true;
    return status;
}

static wk_status sort_in_tiles(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    const int span = wk_power_of_two(pass->read, WK_SORT_ITEMS, WK_SORT_TILE);
    pass->span_bits = (uint32_t)__builtin_ctz((unsigned)span);
    pass->groups_per_row = (uint32_t)wk_divide_up(pass->read, WK_SORT_TILE);
    plan_output(s, span);
    return run_pass(s, &sort_tiles, wk_divide_up(pass->rows, WK_SORT_TILE / span) * pass->groups_per_row,
                    SCRATCH_BYTES);
}

static wk_status merge_runs(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    pass->run = pass->keep;
    const int64_t runs = wk_divide_up(pass->read, pass->run);
    const int64_t affordable = (int64_t)s->gpu->cores * SEARCHES_PER_CORE / (pass->rows * pass->read);

    // Runs that top-k has cut short would leave most of a tile empty.
    const bool many = (affordable >= WK_SORT_SEARCHES && runs > 2) || pass->run <= WK_SORT_TILE / 2;
    pass->ways = !many ? 2 : runs <= affordable && runs <= MAX_WAYS ? (uint32_t)runs : WK_SORT_SEARCHES;
    plan_output(s, pass->ways * pass->run);

    pass->groups_per_row = (uint32_t)(many ? wk_divide_up(pass->read, WK_SORT_THREADS)
                                           : wk_divide_up(runs, 2) * wk_divide_up(pass->keep, WK_SORT_TILE));
    return run_pass(s, many ? &merge_many : &merge_pairs, pass->rows * pass->groups_per_row, many ? 0 : SCRATCH_BYTES);
}

static wk_status select_from_tiles(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    pass->groups_per_row = (uint32_t)wk_divide_up(pass->read, WK_SELECT_TILE);
    pass->keep = s->job->keep;
    pass->kept = pass->groups_per_row * pass->keep;
    pass->is_last = pass->groups_per_row == 1;
    pass->has_values = pass->is_last && s->job->values.handle;
    return run_pass(s, &select_tiles, pass->rows * pass->groups_per_row, SCRATCH_BYTES);
}

// Cuts each row into pieces of a whole number of `unit`s, about `per_core` for each core but none under `least`.
static void plan_pieces(sorter *s, int per_core, int64_t least, int64_t unit) {
    wk_sort_parameters *pass = &s->pass;
    const int64_t wanted = wk_divide_up((int64_t)s->gpu->cores * per_core, pass->rows);
    const int64_t pieces = wk_clamp(pass->read / least, 1, wanted);
    pass->piece = (uint32_t)wk_clamp(wk_round_up(wk_divide_up(pass->read, pieces), unit), 1, INT32_MAX / unit * unit);
    pass->groups_per_row = (uint32_t)wk_divide_up(pass->read, pass->piece);
}

static uint32_t top_shift(int key_bits) {
    return (uint32_t)(key_bits - 1) / WK_RADIX_BITS * WK_RADIX_BITS;
}

static int64_t least_to_narrow(const sorter *s) {
    return wk_clamp(wk_clamp(4 * s->job->keep, WK_SORT_TILE, INT64_MAX), 1, s->pass.read);
}

// Narrowing pays if it at least halves the rows, and their pieces keep the cores busy.
static bool narrows(const sorter *s) {
    const wk_sort_parameters *pass = &s->pass;
    return pass->read > WK_SORT_TILE / 2 && pass->read / 2 >= s->job->keep &&
           pass->rows * (pass->read / least_to_narrow(s)) >= s->gpu->cores;
}

static wk_status narrow_rows(sorter *s) {
    wk_sort_parameters *pass = &s->pass;
    plan_pieces(s, NARROWED_PER_CORE, least_to_narrow(s), 1);
    plan_output(s, pass->piece);
    pass->is_last = pass->has_values = false;
    pass->shift = top_shift(s->job->key_bits);
    return run_pass(s, &narrow_pieces, pass->rows * pass->groups_per_row, COUNTS_BYTES);
}

static wk_status sort_by_digits(sorter *s, int key_bits) {
    wk_sort_parameters *pass = &s->pass;
    plan_pieces(s, SPREAD_PER_CORE, 1, WK_RADIX_TILE);
    const int64_t pieces = pass->rows * pass->groups_per_row;
    const size_t table_bytes = (size_t)(pieces + pass->rows) * DIGITS * sizeof(uint32_t);
    wk_status status = s->table.handle ? WK_OK : wk_gpu_temporary(s->gpu, table_bytes, &s->table);

    for (pass->shift = 0; status == WK_OK && pass->shift <= top_shift(key_bits); pass->shift += WK_RADIX_BITS) {
        pass->is_last = pass->shift == top_shift(key_bits);
        pass->has_values = pass->is_last && s->job->values.handle;
        pass->kept = pass->is_last ? s->job->keep : pass->read;

        const wk_gpu_launch count = launch_of(s, &count_digits, pieces, COUNTS_BYTES);
        const wk_gpu_launch sum = {
            .variant = {.kernel = &sum_counts, .threads = WK_SORT_THREADS},
            .buffers = {s->table},
            .parameters = pass,
            .parameter_bytes = sizeof *pass,
            .groups = pass->rows * DIGITS / SIMDGROUPS,
        };
        status = wk_gpu_dispatch(s->gpu, &count);
        if (status == WK_OK && pass->groups_per_row > WK_RADIX_FEW_PIECES) status = wk_gpu_dispatch(s->gpu, &sum);
        if (status == WK_OK) status = run_pass(s, &spread_digits, pieces, SPREAD_BYTES);
    }
    return status;
}

// Orders by `key_bits` of the keys, at most 32.
static wk_status run_round(sorter *s, const wk_gpu_sorting *job, int key_bits) {
    wk_sort_parameters *pass = &s->pass;
    s->job = job;
    pass->read = pass->width;
    pass->has_items = pass->is_last = false;

    wk_status status = WK_OK;
    const bool is_only_round = job->key_bits == key_bits;
    if (is_only_round && job->keep <= WK_SELECT_MOST && job->width > WK_SORT_TILE / 2) {
        while (status == WK_OK && !pass->is_last) status = select_from_tiles(s);
        return status;
    }

    while (status == WK_OK && is_only_round && narrows(s)) status = narrow_rows(s);
    if (status != WK_OK) return status;
    if (pass->read > WK_SORT_TILE && pass->rows * pass->read >= (int64_t)s->gpu->cores * RADIX_PER_CORE)
        return sort_by_digits(s, key_bits);

    status = sort_in_tiles(s);
    while (status == WK_OK && !pass->is_last) status = merge_runs(s);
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
    if (sorting->key_bits <= 32) return run_round(&s, sorting, sorting->key_bits);

    // Whole rows by the keys' low halves, and then by their high ones. The second round fits in the first's room.
    wk_gpu_sorting low = *sorting;
    low.keep = low.width;
    low.values = (wk_gpu_pointer){0};
    wk_status status = wk_gpu_temporary(gpu, (size_t)(low.rows * low.width) * sizeof(int64_t), &low.positions);
    if (status == WK_OK) status = run_round(&s, &low, 32);

    s.earlier = low.positions;
    s.pass.high_half = true;
    return status == WK_OK ? run_round(&s, sorting, sorting->key_bits - 32) : status;
}

wk_status wk_gpu_sort(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_gpu_sorting sorting = {
        .x = wk_gpu_pointer_to(x),
        .positions = wk_gpu_pointer_to(call->outputs[0]),
        .values = wk_gpu_pointer_to(call->outputs[1]),
        .dtype = x->dtype,
        .format = wk_key_format_of(x->dtype, call->attributes.index.largest),
        .key_bits = 8 * (int)wk_dtype_bytes(x->dtype, 1),
        .rows = x->sizes[0],
        .width = x->sizes[1],
        .stride = x->strides[0],
        .keep = call->outputs[0]->sizes[1],
    };
    return wk_gpu_sort_rows(gpu, &sorting);
}
