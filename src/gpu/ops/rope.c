// Launching rotary embedding and cache writes, which are one kernel: it moves up to three tensors, turning some on the
// way and placing some at a start.
#include "gpu/ops.h"

enum { THREADS = 128 };

static const wk_gpu_kernel move_heads = {"rope.metal", "move_heads", "wk_rope_parameters",
                                         .types = 2,   .values = 2,  .buffers = 10};

typedef struct move {
    const wk_view *source;
    const wk_view *destination;
    bool turned;
    bool placed;
} move;

typedef struct plan {
    move moves[WK_ROPE_MAX_MOVES];
    int count;
    const wk_view *cosines;
    const wk_view *sines;
    const wk_view *starts;
} plan;

static plan plan_for(const wk_call *call) {
    const wk_view *const *in = call->inputs;
    const wk_view *const *out = call->outputs;

    if (call->op == WK_OP_ROPE)
        return (plan){.moves = {{in[0], out[0], .turned = true}}, .count = 1, .cosines = in[1], .sines = in[2]};
    if (call->op == WK_OP_CACHE_WRITE)
        return (plan){.moves = {{in[0], out[0], .placed = true}}, .count = 1, .starts = in[1]};

    return (plan){
        .moves = {{in[WK_ROPE_Q], out[0], .turned = true},
                  {in[WK_ROPE_K], out[1], .turned = true, .placed = true},
                  {in[WK_ROPE_V], out[2], .placed = true}},
        .count = 3,
        .cosines = in[WK_ROPE_COSINES],
        .sines = in[WK_ROPE_SINES],
        .starts = in[WK_ROPE_STARTS],
    };
}

static int chunk_width(const plan *work) {
    const wk_view *views[2 * WK_ROPE_MAX_MOVES + 2] = {0};
    int count = 0;
    for (int i = 0; i < work->count; i++) {
        views[count++] = work->moves[i].source;
        views[count++] = work->moves[i].destination;
    }
    views[count++] = work->cosines;
    views[count++] = work->sines;
    return wk_gpu_chunk_width(views, count);
}

static wk_rope_move describe(const plan *work, const move *one, int width) {
    const int64_t *sizes = one->source->sizes;
    wk_rope_move described = {
        .heads = sizes[1],
        .length = sizes[2],
        .angles = one->turned && work->cosines ? work->cosines->sizes[3] : 0,
        .last_start = one->placed ? one->destination->sizes[2] - sizes[2] : -1,
    };
    described.pieces = (sizes[3] - described.angles) / width;
    described.count = sizes[0] * sizes[1] * sizes[2] * described.pieces;

    for (int axis = 0; axis < 3; axis++) {
        described.source_strides[axis] = one->source->strides[axis];
        described.destination_strides[axis] = one->destination->strides[axis];
    }
    return described;
}

wk_status wk_gpu_rope(wk_gpu *gpu, const wk_call *call) {
    const plan work = plan_for(call);
    const int width = chunk_width(&work);

    wk_rope_parameters parameters = {.op = WK_OP_CACHE_WRITE};
    for (int axis = 0; work.cosines && axis < 3; axis++)
        parameters.table_strides[axis] = work.cosines->sizes[axis] > 1 ? work.cosines->strides[axis] : 0;

    wk_gpu_launch launch = {
        .buffers = {wk_gpu_pointer_to(work.cosines), wk_gpu_pointer_to(work.sines), wk_gpu_pointer_to(work.starts),
                    gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
    };
    for (int i = 0; i < WK_ROPE_MAX_MOVES; i++) {
        if (i < work.count) parameters.moves[i] = describe(&work, &work.moves[i], width);
        parameters.moves[i].first_group = launch.groups;
        launch.groups += wk_divide_up(parameters.moves[i].count, THREADS);
        launch.buffers[4 + 2 * i] = wk_gpu_pointer_to(work.moves[i].source);
        launch.buffers[5 + 2 * i] = wk_gpu_pointer_to(work.moves[i].destination);
    }

    const bool adjacent = work.cosines && call->attributes.pairing == WK_ROPE_ADJACENT;
    launch.variant = (wk_gpu_variant){
        .kernel = &move_heads,
        .types = {wk_gpu_type(call->outputs[0]->dtype), wk_gpu_index_type(launch.groups * THREADS)},
        .values = {width, adjacent},
        .threads = THREADS,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_cache_write(wk_gpu *gpu, const wk_call *call) {
    return wk_gpu_rope(gpu, call);
}
