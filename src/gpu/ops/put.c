// Launching the writes and sums by index. Only the last launch touches x.
#include "gpu/ops/indices.h"

enum { SOURCE, INDICES, X, VIEWS };
enum { FEW_ENTRIES = 16 }; // which threads compare with one another, in place of a sort

static const wk_gpu_kernel put_last = {"put.metal", "put_last",  "wk_put_parameters",
                                       .types = 1,  .values = 1, .buffers = 5};
static const wk_gpu_kernel put_sums = {"put.metal", "put_sums",  "wk_put_parameters",
                                       .types = 2,  .values = 1, .buffers = 6};
static const wk_gpu_kernel sum_blocks = {"put.metal", "sum_blocks", "wk_put_parameters",
                                         .types = 2,  .values = 1,  .buffers = 4};

// The operands of a put, with the entries in their own order or sorted.
typedef struct put_job {
    wk_view views[VIEWS];
    wk_gpu_pointer indices;
    wk_gpu_pointer order;
    wk_gpu_pointer partials;
    wk_put_parameters parameters;
    int width;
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
        .wide_keys = attributes.size > UINT32_MAX,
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
    p->columns = wk_view_numel(views[X]) / job->width;

    // Neighbouring threads take the columns of one entry, where those share an index and lie closer than entries do.
    const int last = walk.rank - 1;
    const bool by_rows = walk.strides[INDICES][last] == 0 && walk.strides[X][last] <= p->range.stride;
    p->inner = by_rows ? p->walk.sizes[last] : 1;
}

// Integers wrap alike whatever their sign.
static wk_gpu_variant variant_of(const wk_gpu_kernel *kernel, const put_job *job) {
    const wk_dtype dtype = job->views[X].dtype;
    const char *bits = wk_gpu_bits_type(dtype);
    if (kernel == &put_last) return (wk_gpu_variant){kernel, {bits}, {job->width}, WK_INDEX_THREADS};

    const char *type = WK_INTEGERS >> dtype & 1 ? bits : wk_gpu_type(dtype);
    const char *sum = wk_dtype_bytes(dtype, 1) == 8 ? type : wk_gpu_type(WK_FLOATS >> dtype & 1 ? WK_F32 : WK_U32);
    return (wk_gpu_variant){kernel, {type, sum}, {job->width}, WK_INDEX_THREADS};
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

    const size_t sum_bytes = wk_dtype_bytes(job->views[X].dtype, 1) == 8 ? 8 : 4;
    wk_status status = wk_gpu_temporary(gpu, (size_t)(chunks * job->width) * sum_bytes, &job->partials);
    for (p->level = 1; status == WK_OK && p->level <= p->levels; p->level++)
        status = launch_kernel(gpu, &sum_blocks, job, p->entries >> p->level * WK_PUT_FAN_BITS);
    return status;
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
    if (entries_differ && entries > FEW_ENTRIES)
        status = sort_entries(gpu, *attributes, &job);
    else if (entries_differ)
        job.parameters.rivals = (uint32_t)entries - 1;

    plan_columns(&job, !attributes->adds || WK_REALS >> call->outputs[0]->dtype & 1);
    if (status == WK_OK && attributes->adds) status = sum_levels(gpu, &job);
    return status == WK_OK ? launch_kernel(gpu, attributes->adds ? &put_sums : &put_last, &job, entries) : status;
}
