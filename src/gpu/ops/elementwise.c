// Launching the elementwise kernels, copies and fills.
#include "gpu/ops.h"

#include "gpu/kernels/elementwise_parameters.h"

enum { THREADS = 256, UNROLLED_RANKS = 2, NARROWEST_TRANSPOSED = 16, FEWEST_TRANSPOSED_STEPS = 4 };
enum { OUT, IN, OPERANDS = 1 + WK_MAX_ARITY, FAULT = OPERANDS };

static const wk_gpu_kernel map_kernel = {"elementwise.metal", "map",       "wk_map_parameters",
                                         .types = 4,          .values = 2, .buffers = OPERANDS + 1};
static const wk_gpu_kernel transpose_kernel = {"transpose.metal", "transpose_tiles", "wk_transpose_parameters",
                                               .types = 3,        .values = 4,       .buffers = 2};

#define FUNCTOR_ROW(id, name, ...) [WK_OP_##id] = "op_" #name,
static const char *const functors[WK_OP_COUNT] = {WK_FORMULA_OPS(FUNCTOR_ROW) FUNCTOR_ROW(COPY, copy, )};

const char *wk_gpu_functor(wk_op op) {
    return functors[op];
}

typedef struct mapping {
    wk_op op;
    const wk_view *views[OPERANDS]; // the output, then the inputs; NULL for one that goes by value
    int count;
    const uint64_t *values;
    wk_dtype in_dtype;
    const char *out_type;
    const char *in_type;
    unsigned fault; // how to tell of a zero divisor, if the op can meet one
    wk_walk walk;
} mapping;

static int chunk_width(const mapping *work) {
    const size_t out_bytes = wk_dtype_bytes(work->views[OUT]->dtype, 1);
    const size_t in_bytes = wk_dtype_bytes(work->in_dtype, 1);
    return WK_CHUNK_BYTES / (int)(out_bytes > in_bytes ? out_bytes : in_bytes);
}

// Whether an operand is packed along the axis, and each line along it starts at a whole chunk. Widths are powers of 2.
static bool moves_in_chunks(const mapping *work, int operand, int packed_axis, int width) {
    const int64_t *strides = work->walk.strides[operand];
    int64_t bits = work->views[operand]->offset;
    for (int axis = 0; axis < work->walk.rank; axis++) bits |= axis == packed_axis ? 0 : strides[axis];
    return strides[packed_axis] == 1 && (bits & (width - 1)) == 0;
}

// No input has more elements than the output spans.
static const char *index_type(const mapping *work) {
    int64_t reach = 0;
    for (int i = 0; i < work->count; i++) {
        const int64_t span = work->views[i] ? wk_gpu_span(work->views[i]) : 0;
        if (span > reach) reach = span;
    }
    return wk_gpu_index_type(reach);
}

// Where the output has no chunks, a chunked input is read an element at a time, and so stands for a strided one too.
static int input_modes(const mapping *work, bool has_chunks, int width) {
    int modes = 0;
    for (int i = IN; i < OPERANDS; i++) {
        int mode = i < work->count ? WK_MAP_BY_VALUE : WK_MAP_ABSENT;
        if (work->views[i])
            mode =
                !has_chunks || moves_in_chunks(work, i, work->walk.rank - 1, width) ? WK_MAP_CHUNKED : WK_MAP_STRIDED;
        modes = 10 * modes + mode;
    }
    return modes;
}

static wk_status map(wk_gpu *gpu, const mapping *work) {
    const wk_walk *walk = &work->walk;
    const int last = walk->rank - 1;
    const int width = chunk_width(work);
    const int64_t rows = wk_view_numel(work->views[OUT]) / walk->sizes[last];
    const int64_t chunks = moves_in_chunks(work, OUT, last, width) ? walk->sizes[last] / width : 0;
    const int64_t singles = walk->sizes[last] - chunks * width;
    const int64_t chunk_groups = wk_divide_up(rows * chunks, (int64_t)THREADS * WK_MAP_CHUNK_STEPS);

    wk_map_parameters parameters = {
        .chunks = {rows * chunks, chunks, 0},
        .singles = {rows * singles, singles, chunks * width},
        .chunk_groups = (uint32_t)chunk_groups,
        .rank = (uint32_t)walk->rank,
        .op = work->fault,
    };
    const int rank = walk->rank <= UNROLLED_RANKS ? walk->rank : 0;
    wk_gpu_launch launch = {
        .variant = {&map_kernel,
                    {functors[work->op], work->out_type, work->in_type, index_type(work)},
                    {rank, input_modes(work, chunks > 0, width)},
                    THREADS},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = chunk_groups + wk_divide_up(rows * singles, (int64_t)THREADS * WK_MAP_SINGLE_STEPS),
    };
    if (work->fault) launch.buffers[FAULT] = gpu->fault;

    for (int axis = 0; axis <= last; axis++) parameters.sizes[axis] = walk->sizes[last - axis];
    for (int i = 0; i < work->count; i++) {
        for (int axis = 0; axis <= last; axis++) parameters.strides[i][axis] = walk->strides[i][last - axis];
        if (!work->views[i]) parameters.values[i - IN] = work->values[i - IN];
        launch.buffers[i] = wk_gpu_pointer_to(work->views[i]);
    }
    return wk_gpu_dispatch(gpu, &launch);
}

// The input is packed along `row_axis`, and the output along the last.
static wk_status transpose(wk_gpu *gpu, const mapping *work, int row_axis) {
    const wk_walk *walk = &work->walk;
    const int last = walk->rank - 1;
    const int bytes = (int)wk_dtype_bytes(work->in_dtype, 1);

    int width = chunk_width(work);
    if ((walk->sizes[row_axis] | walk->sizes[last]) % width != 0 || !moves_in_chunks(work, OUT, last, width) ||
        !moves_in_chunks(work, IN, row_axis, width))
        width = 1;
    const int tile = width == WK_CHUNK_BYTES ? 128 : bytes == 8 ? 32 : 64;
    const int pitch = tile + (bytes < 4 ? 4 / bytes : 1);
    const int chunks = tile * tile / width;
    const int threads = (int)wk_clamp(chunks / FEWEST_TRANSPOSED_STEPS, WK_SIMD_WIDTH, THREADS);

    wk_transpose_parameters parameters = {
        .rows = walk->sizes[row_axis],
        .columns = walk->sizes[last],
        .out_row_stride = walk->strides[OUT][row_axis],
        .in_column_stride = walk->strides[IN][last],
        .row_tiles = (uint32_t)wk_divide_up(walk->sizes[row_axis], tile),
        .column_tiles = (uint32_t)wk_divide_up(walk->sizes[last], tile),
    };
    int64_t groups = (int64_t)parameters.row_tiles * parameters.column_tiles;
    for (int axis = last - 1; axis >= 0; axis--) {
        if (axis == row_axis) continue;

        parameters.batch_sizes[parameters.batch_rank] = walk->sizes[axis];
        parameters.out_batch_strides[parameters.batch_rank] = walk->strides[OUT][axis];
        parameters.in_batch_strides[parameters.batch_rank++] = walk->strides[IN][axis];
        groups *= walk->sizes[axis];
    }

    const wk_gpu_launch launch = {
        .variant = {&transpose_kernel,
                    {work->out_type, work->in_type, index_type(work)},
                    {width, tile, pitch, chunks / threads},
                    threads},
        .buffers = {wk_gpu_pointer_to(work->views[OUT]), wk_gpu_pointer_to(work->views[IN])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = groups,
        .scratch_bytes = (size_t)tile * (size_t)pitch * (size_t)bytes,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

// A fill is a copy of an input that goes by value.
wk_status wk_gpu_copy(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_view *in = call->inputs[0];
    const wk_dtype in_dtype = in ? in->dtype : out->dtype;
    const char *(*type)(wk_dtype) = in_dtype == out->dtype ? wk_gpu_bits_type : wk_gpu_type;
    mapping work = {WK_OP_COPY,
                    {out, in},
                    2,
                    &call->attributes.bits,
                    in_dtype,
                    .out_type = type(out->dtype),
                    .in_type = type(in_dtype)};
    wk_coalesce_in_memory_order(work.views, work.count, &work.walk);

    const wk_walk *walk = &work.walk;
    const int last = walk->rank - 1;
    if (walk->strides[OUT][last] == 1 && walk->strides[IN][last] > 1 && walk->sizes[last] >= NARROWEST_TRANSPOSED)
        for (int axis = 0; axis < last; axis++)
            if (walk->strides[IN][axis] == 1 && walk->sizes[axis] >= NARROWEST_TRANSPOSED)
                return transpose(gpu, &work, axis);
    return map(gpu, &work);
}

wk_status wk_gpu_fill(wk_gpu *gpu, const wk_call *call) {
    return wk_gpu_copy(gpu, call);
}

static const char *operand_type(wk_dtype dtype) {
    return wk_gpu_type(dtype == WK_BOOL ? WK_U8 : dtype);
}

wk_status wk_gpu_elementwise(wk_gpu *gpu, const wk_call *call) {
    const wk_elementwise_attributes *attributes = &call->attributes.elementwise;
    mapping work = {
        .op = call->op,
        .views = {call->outputs[0], call->inputs[0], call->inputs[1], call->inputs[2]},
        .count = IN + attributes->arity,
        .values = attributes->values,
        .in_dtype = attributes->dtype,
        .out_type = operand_type(call->outputs[0]->dtype),
        .in_type = operand_type(attributes->dtype),
    };
    if (wk_op_table[call->op].traits & WK_CHECKS_INDICES)
        work.fault = call->op | WK_FAULT_ZERO_DIVISOR | (attributes->in_place ? WK_FAULT_IN_PLACE : 0);

    wk_coalesce_in_memory_order(work.views, work.count, &work.walk);
    return map(gpu, &work);
}
