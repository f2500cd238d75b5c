// Launching the writes and sums by index. Only the last launch touches x.
#include "gpu/ops/indices.h"

enum { SOURCE, INDICES, X, VIEWS };
enum {
    FEW_ENTRIES = 16,  // which threads compare with one another, in place of a sort
    SPREAD_WIDTH = 4,  // the elements that a thread takes from a row that has no aligned chunks,
    LONG_ROW = 128,    // if it has this many
    SHORT_LINE = 2048, // so many entries take one threadgroup less time than a sort's launches
    TINY_LINE = 512,   // entries and places together, which one SIMD-group takes
    MOST_WINDOWS = 4,
    WINDOW_BYTES = sizeof(float) << WK_PUT_WINDOW_BITS,
};

static const wk_gpu_kernel put_last = {"put.metal", "put_last",  "wk_put_parameters",
                                       .types = 1,  .values = 2, .buffers = 5};
static const wk_gpu_kernel put_sums = {"put.metal", "put_sums",  "wk_put_parameters",
                                       .types = 2,  .values = 2, .buffers = 6};
static const wk_gpu_kernel sum_blocks = {"put.metal", "sum_blocks", "wk_put_parameters",
                                         .types = 2,  .values = 2,  .buffers = 4};
static const wk_gpu_kernel put_lines = {"put_lines.metal", "put_lines",  "wk_put_parameters", .types = 2,
                                        .values = 1,       .buffers = 4, .groups_per_core = 4};

// The operands of a put, with the entries in their own order or sorted.
typedef struct put_job {
    wk_view views[VIEWS];
    wk_gpu_pointer indices;
    wk_gpu_pointer order;
    wk_gpu_pointer partials;
    wk_put_parameters parameters;
    int width;
    bool is_spread;
} put_job;

// Checks the indices, and sorts each distinct column of them into a packed row. Those out of range become -1.
static wk_status sort_entries(wk_gpu *gpu, wk_index_attributes attributes, put_job *job) {
    wk_view *indices = &job->views[INDICES];
    wk_view distinct = *indices;
    for (int axis = 0; axis < distinct.rank; axis++) {
        const int from = (axis + 1) % distinct.rank;
        distinct.sizes[axis] = from == 0 || indices->strides[from] != 0 ? indices->sizes[from] : 1;
        distinct.strides[axis] = indices->strides[from];
    }

    const int64_t count = wk_view_numel(&distinct);
    const int64_t entries = indices->sizes[0];
    wk_gpu_sorting sorting = {
        .dtype = WK_I64,
        .key_bits = 64 - __builtin_clzll((uint64_t)attributes.size | 1), // which leaves -1 the largest
        .rows = count / entries,
        .width = entries,
        .stride = entries,
        .keep = entries,
    };
    wk_status status = wk_gpu_temporary(gpu, (size_t)count * sizeof(int64_t), &sorting.x);
    if (status == WK_OK) status = wk_gpu_temporary(gpu, (size_t)count * sizeof(int64_t), &sorting.values);
    if (status == WK_OK) status = wk_gpu_temporary(gpu, (size_t)count * sizeof(int64_t), &sorting.positions);

    attributes.stride = 1;
    if (status == WK_OK) status = wk_gpu_locate_into(gpu, sorting.x, &distinct, NULL, &attributes);
    if (status == WK_OK) status = wk_gpu_sort_rows(gpu, &sorting);

    const wk_view packed = wk_packed_view(NULL, WK_I64, distinct.rank, distinct.sizes);
    for (int axis = 0; axis < packed.rank; axis++)
        indices->strides[(axis + 1) % packed.rank] = packed.sizes[axis] > 1 ? packed.strides[axis] : 0;
    job->indices = sorting.values;
    job->order = sorting.positions;
    job->parameters.range.is_wide = true;
    job->parameters.range.wrap = 0;
    job->parameters.sorted = true;
    job->parameters.rivals = 1;
    return status;
}

static void plan_columns(put_job *job, bool may_use_chunks) {
    wk_put_parameters *p = &job->parameters;
    p->source_stride = job->views[SOURCE].strides[0];
    p->index_stride = job->views[INDICES].strides[0];

    const wk_view *views[VIEWS];
    for (int view = 0; view < VIEWS; view++) {
        job->views[view].sizes[0] = 1;
        views[view] = &job->views[view];
    }
    const wk_walk walk = wk_coalesce(views, VIEWS);
    p->walk = wk_gpu_index_walk(&walk);
    job->width = may_use_chunks ? wk_gpu_walk_in_chunks(&p->walk, views, VIEWS, p->source_stride | p->range.stride) : 1;

    // Neighbouring threads take the columns of one entry, where those share an index and lie closer than entries do.
    const int last = walk.rank - 1;
    const bool by_rows = walk.strides[INDICES][last] == 0 && walk.strides[X][last] <= p->range.stride;
    p->row_length = walk.sizes[last];
    job->is_spread = by_rows && job->width == 1 && p->row_length >= LONG_ROW;
    if (job->is_spread) {
        job->width = SPREAD_WIDTH;
        p->walk.sizes[last] = wk_divide_up(p->row_length, SPREAD_WIDTH);
    }
    p->columns = wk_view_numel(views[X]) / p->row_length * p->walk.sizes[last];
    p->inner = by_rows ? p->walk.sizes[last] : 1;
}

static size_t sum_bytes(const put_job *job) {
    return wk_dtype_bytes(job->views[X].dtype, 1) == 8 ? 8 : 4;
}

// Integers wrap alike whatever their sign.
static wk_gpu_variant variant_of(const wk_gpu_kernel *kernel, const put_job *job) {
    const wk_dtype dtype = job->views[X].dtype;
    const char *bits = wk_gpu_bits_type(dtype);
    if (kernel == &put_last) return (wk_gpu_variant){kernel, {bits}, {job->width, job->is_spread}, WK_INDEX_THREADS};

    const char *type = WK_INTEGERS >> dtype & 1 ? bits : wk_gpu_type(dtype);
    const char *sum = wk_dtype_bytes(dtype, 1) == 8 ? type : wk_gpu_type(WK_FLOATS >> dtype & 1 ? WK_F32 : WK_U32);
    return (wk_gpu_variant){kernel, {type, sum}, {job->width, job->is_spread}, WK_INDEX_THREADS};
}

static wk_status launch_kernel(wk_gpu *gpu, const wk_gpu_kernel *kernel, const put_job *job, int64_t entries) {
    wk_gpu_launch launch = {
        .variant = variant_of(kernel, job),
        .buffers = {wk_gpu_pointer_to(&job->views[SOURCE]), job->indices, job->order,
                    kernel == &sum_blocks ? job->partials : wk_gpu_pointer_to(&job->views[X]), gpu->fault,
                    job->partials},
        .parameters = &job->parameters,
        .parameter_bytes = sizeof job->parameters,
        .groups = wk_divide_up(job->parameters.columns * entries, WK_INDEX_THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

// Makes each level that has more than two blocks.
static wk_status sum_levels(wk_gpu *gpu, put_job *job) {
    wk_put_parameters *p = &job->parameters;
    int64_t chunks = 0;
    for (int64_t blocks = p->entries >> WK_PUT_FAN_BITS; blocks > 2; blocks >>= WK_PUT_FAN_BITS) {
        p->level_starts[++p->levels] = chunks;
        chunks += blocks * p->columns;
    }
    if (chunks == 0) return WK_OK;

    wk_status status = wk_gpu_temporary(gpu, (size_t)(chunks * job->width) * sum_bytes(job), &job->partials);
    for (p->level = 1; status == WK_OK && p->level <= p->levels; p->level++)
        status = launch_kernel(gpu, &sum_blocks, job, p->entries >> p->level * WK_PUT_FAN_BITS);
    return status;
}

// Takes the work if its lines of x fit in threadgroup memory, are not much longer than their entries, and keep the
// cores busy. `job` is a copy.
static wk_status put_by_lines(wk_gpu *gpu, put_job job, bool adds, bool *done) {
    plan_columns(&job, false);
    wk_put_parameters *p = &job.parameters;
    const size_t place_bytes = adds ? sum_bytes(&job) : sizeof(uint32_t);
    const int64_t windows = wk_divide_up(p->range.size, (int64_t)(WINDOW_BYTES / place_bytes));
    *done = p->inner == 1 && windows >= 1 && windows <= MOST_WINDOWS && p->range.size <= p->entries * WK_SIMD_WIDTH &&
            (p->entries <= SHORT_LINE || p->columns >= gpu->cores);
    if (!*done) return WK_OK;

    p->window = (uint32_t)wk_divide_up(p->range.size, windows);
    const wk_gpu_variant sums = variant_of(&put_sums, &job);
    const bool is_small = p->entries + p->window <= TINY_LINE;
    const wk_gpu_launch launch = {
        .variant = {&put_lines,
                    {adds ? sums.types[0] : wk_gpu_bits_type(job.views[X].dtype),
                     adds ? sums.types[1] : wk_gpu_type(WK_U32)},
                    {adds},
                    is_small ? WK_SIMD_WIDTH : WK_INDEX_THREADS},
        .buffers = {wk_gpu_pointer_to(&job.views[SOURCE]), job.indices, wk_gpu_pointer_to(&job.views[X]), gpu->fault},
        .parameters = p,
        .parameter_bytes = sizeof *p,
        .groups = p->columns * windows,
        .scratch_bytes = (size_t)wk_round_up((int64_t)(p->window * place_bytes), WK_CHUNK_BYTES),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_put(wk_gpu *gpu, const wk_call *call) {
    const wk_index_attributes *attributes = &call->attributes.index;
    const int64_t entries = call->outputs[0]->sizes[0];
    put_job job = {
        .views = {*call->inputs[SOURCE], *call->inputs[INDICES], *call->outputs[0]},
        .indices = wk_gpu_pointer_to(call->inputs[INDICES]),
        .parameters = {.range = wk_gpu_index_range(call->inputs[INDICES], attributes), .entries = entries},
    };

    // Where every entry brings the same value, it does not matter which is last.
    const bool entries_differ = attributes->adds || call->inputs[SOURCE]->strides[0] != 0;
    wk_status status = WK_OK;
    if (entries_differ && entries > FEW_ENTRIES) {
        bool done;
        status = put_by_lines(gpu, job, attributes->adds, &done);
        if (done) return status;
        status = sort_entries(gpu, *attributes, &job);
    } else if (entries_differ) {
        job.parameters.rivals = (uint32_t)entries - 1;
    }

    plan_columns(&job, !attributes->adds || WK_REALS >> call->outputs[0]->dtype & 1);
    if (status == WK_OK && attributes->adds) status = sum_levels(gpu, &job);
    return status == WK_OK ? launch_kernel(gpu, attributes->adds ? &put_sums : &put_last, &job, entries) : status;
}
