// Launching softmax and the norms: with each line in registers where it fits, and else in two passes.
#include "gpu/ops/lines.h"

// For a thread's share of a line. Single elements get half as many, since each also needs an address.
enum { MOST_REGISTERS = 32 };

// With no more lines than cores, twice the threads finish sooner.
enum { CHUNKS_WHEN_IDLE = 2 };

// From this length on, reading a row twice in chunks beats holding it in single elements. Its team then also has a
// thread for each element outside the chunks.
enum { LONG_UNALIGNED_ROW = 1024 };

// The sums of a longer one would lose accuracy in one team.
enum { LONGEST_WHOLE_ROW = 1 << 20 };

static const wk_gpu_kernel softmax[] = WK_LINE_KERNEL("normalize.metal", "softmax", 2, 4, 2);
static const wk_gpu_kernel between_chunks[] = WK_LINE_KERNEL("normalize.metal", "softmax_between_chunks", 2, 2, 2);
static const wk_gpu_kernel row_norm[] = WK_LINE_KERNEL("normalize.metal", "row_norm", 3, 4, 5);
static const wk_gpu_kernel normalize_long[] = WK_LINE_KERNEL("normalize.metal", "normalize_long", 3, 4, 5);
static const wk_gpu_kernel normalize_channels[] = WK_LINE_KERNEL("normalize.metal", "normalize_channels", 3, 1, 7);

// Sets up teams that hold their lines, and returns the chunks for each thread; or 0 if the lines are too long.
static int hold_lines(const wk_gpu *gpu, wk_gpu_lines *lines) {
    const int chunk_registers = lines->width * (lines->x->dtype == WK_F64 ? 2 : 1);
    const int most_chunks = MOST_REGISTERS / (lines->width == 1 ? 2 * chunk_registers : chunk_registers);
    const int most_threads = lines->columns ? WK_LINE_THREADS : gpu->max_threads;
    const int64_t chunks = wk_gpu_line_chunks(lines);

    int count = lines->width == 1 ? WK_ELEMENT_BATCH : WK_CHUNK_BATCH;
    if (lines->width > 1 && lines->columns) count = most_chunks;
    if (lines->width > 1 && !lines->columns && lines->parameters.lines <= gpu->cores) count = CHUNKS_WHEN_IDLE;

    while (count < most_chunks && chunks > (int64_t)count * most_threads) count *= 2;
    if (chunks > (int64_t)count * most_threads) return 0;

    // A large team's registers leave a core room for no other, so it had better be smaller, and its threads full.
    if (lines->width == 1 && !lines->columns && chunks > (int64_t)count * WK_LINE_THREADS) {
        const int team = wk_power_of_two(wk_divide_up(chunks, most_chunks), 1, most_threads);
        count = (int)wk_round_up(wk_divide_up(chunks, team), 2);
    }

    // Few long columns would leave a threadgroup too narrow a strip of memory.
    const int team = wk_power_of_two(wk_divide_up(chunks, count), 1, most_threads);
    if (lines->columns && team >= WK_LINE_THREADS / 2 && gpu->max_threads >= 2 * WK_LINE_THREADS) lines->threads *= 2;

    wk_gpu_set_teams(lines, team);
    return count;
}

// x's type, the one to compute in, and the weights'.
static wk_gpu_variant variant_of(const wk_gpu_kernel *kernel, const wk_call *call) {
    const wk_view *const *in = call->inputs;
    const wk_dtype dtype = in[WK_NORM_X]->dtype;
    const wk_view *vector = in[WK_NORM_WEIGHT] ? in[WK_NORM_WEIGHT] : in[WK_NORM_BIAS];
    return (wk_gpu_variant){
        .kernel = kernel,
        .types = {wk_gpu_type(dtype), wk_gpu_fold_type(WK_FOLD_SUM, dtype),
                  wk_gpu_type(vector ? vector->dtype : dtype)},
    };
}

// The buffers are x, the output, and then the other inputs in their order.
static wk_gpu_launch launch_of(const wk_call *call, const wk_gpu_lines *lines, wk_gpu_variant variant, int fold,
                               int joins) {
    wk_gpu_launch launch = wk_gpu_line_launch(lines, variant, wk_gpu_fold_bytes(fold, lines->x->dtype), joins);
    launch.buffers[1] = wk_gpu_pointer_to(call->outputs[0]);
    for (int i = WK_NORM_WEIGHT; i <= WK_NORM_DRIFTS; i++) launch.buffers[i + 1] = wk_gpu_pointer_to(call->inputs[i]);
    return launch;
}

static wk_status stream_lines(wk_gpu *gpu, const wk_call *call, wk_gpu_lines *lines, int kind, int fold) {
    wk_gpu_share_lines(gpu, lines);
    wk_gpu_pointer partials = {0};
    const wk_status status =
        lines->parameters.parts == 1 ? WK_OK : wk_gpu_fold_lines(gpu, lines, fold, call->outputs[0], &partials);
    if (status != WK_OK) return status;

    wk_gpu_variant variant = variant_of(normalize_long, call);
    variant.values[0] = kind;
    variant.values[1] = fold;
    variant.values[2] = lines->width;
    variant.values[3] = lines->columns;

    wk_gpu_launch launch = launch_of(call, lines, variant, fold, 1);
    launch.buffers[4] = partials;
    return wk_gpu_dispatch(gpu, &launch);
}

// Gives long, unaligned rows chunks and a team each, unless they are too few for that.
static bool share_unaligned_rows(const wk_gpu *gpu, const wk_call *call, wk_gpu_lines *lines) {
    const wk_view *x = call->inputs[0];
    wk_gpu_lines chunked = *lines;
    chunked.width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(x->dtype, 1);
    if (lines->width > 1 || lines->columns || lines->parameters.length < LONG_UNALIGNED_ROW) return false;
    if (lines->parameters.step != 1 || !wk_view_is_contiguous(x) ||
        (x->offset | call->outputs[0]->offset) % chunked.width != 0)
        return false;

    wk_gpu_share_lines(gpu, &chunked);
    const wk_line_parameters *p = &chunked.parameters;
    const bool fills_cores = p->tiles >= (uint32_t)gpu->cores && p->length <= LONGEST_WHOLE_ROW;
    if (p->length - p->part_length >= chunked.width && !fills_cores) return false;

    *lines = chunked;
    wk_gpu_set_teams(lines, 1 << lines->parameters.team_bits);
    return true;
}

wk_status wk_gpu_softmax(wk_gpu *gpu, const wk_call *call) {
    const bool logarithm = call->op == WK_OP_LOG_SOFTMAX;
    wk_gpu_lines lines = wk_gpu_lines_of(call->inputs[0], call->attributes.reduce.axes, false);
    const int kind = logarithm ? WK_LOG_SOFTMAX : WK_SOFTMAX;
    if (share_unaligned_rows(gpu, call, &lines)) {
        wk_gpu_variant variant = variant_of(between_chunks, call);
        variant.values[0] = kind;
        variant.values[1] = lines.width;

        const wk_gpu_launch launch = launch_of(call, &lines, variant, WK_FOLD_EXPONENTIALS, 1);
        return wk_gpu_dispatch(gpu, &launch);
    }

    const int count = hold_lines(gpu, &lines);
    if (count == 0) return stream_lines(gpu, call, &lines, kind, WK_FOLD_EXPONENTIALS);

    wk_gpu_variant variant = variant_of(softmax, call);
    variant.values[0] = logarithm;
    variant.values[1] = lines.width;
    variant.values[2] = lines.columns;
    variant.values[3] = count;

    const wk_gpu_launch launch = launch_of(call, &lines, variant, WK_FOLD_SUM, 2);
    return wk_gpu_dispatch(gpu, &launch);
}

// The last axis of x as rows, even where it has one element.
static wk_gpu_lines rows_of(const wk_call *call) {
    const wk_view *const *in = call->inputs;
    wk_gpu_lines lines = wk_gpu_lines_of(in[WK_NORM_X], 1u << (in[WK_NORM_X]->rank - 1), false);
    if (lines.columns) lines.width = 1;
    lines.columns = false;

    lines.parameters.number = wk_gpu_real(call->attributes.reduce.epsilon);
    lines.parameters.flags = (in[WK_NORM_WEIGHT] ? WK_LINE_WEIGHT : 0) | (in[WK_NORM_BIAS] ? WK_LINE_BIAS : 0) |
                             (in[WK_NORM_DRIFTS] ? WK_LINE_DRIFTS : 0);
    return lines;
}

// Only a row that is held can take a residual, however it is aligned.
bool wk_gpu_accepts_residual(const wk_gpu *gpu, const wk_view *x) {
    return x->dtype != WK_F64 && x->sizes[x->rank - 1] <= (int64_t)MOST_REGISTERS / 2 * gpu->max_threads;
}

wk_status wk_gpu_row_norm(wk_gpu *gpu, const wk_call *call) {
    const bool centred = call->op == WK_OP_LAYER_NORM;
    wk_gpu_lines lines = rows_of(call);
    if (call->inputs[WK_NORM_RESIDUAL]) lines.parameters.flags |= WK_LINE_RESIDUAL;
    for (int i = WK_NORM_WEIGHT; i <= WK_NORM_RESIDUAL; i++)
        if (!wk_gpu_rows_aligned(call->inputs[i], lines.width)) lines.width = 1;

    const int count = hold_lines(gpu, &lines);
    if (count == 0 && centred) return stream_lines(gpu, call, &lines, WK_LAYER_NORM, WK_FOLD_SPREAD);
    if (count == 0) return stream_lines(gpu, call, &lines, WK_RMS_NORM, WK_FOLD_SQUARES);

    wk_gpu_variant variant = variant_of(row_norm, call);
    variant.values[0] = centred;
    variant.values[1] = lines.width;
    variant.values[2] = count;
    variant.values[3] = (int)lines.parameters.flags;

    const wk_gpu_launch launch = launch_of(call, &lines, variant, WK_FOLD_SUM, 3);
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_channel_norm(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_lines lines = rows_of(call);
    lines.parameters.channels = lines.x->sizes[1];
    lines.parameters.group = call->attributes.reduce.group;
    lines.parameters.statistics = call->inputs[WK_NORM_MEANS]->sizes[0];
    wk_gpu_share_lines(gpu, &lines);

    wk_gpu_variant variant = variant_of(normalize_channels, call);
    variant.values[0] = lines.width;

    const wk_gpu_launch launch = launch_of(call, &lines, variant, WK_FOLD_SUM, 0);
    return wk_gpu_dispatch(gpu, &launch);
}
