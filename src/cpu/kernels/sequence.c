// ARANGE, LINSPACE and ONE_HOT.
#include <math.h>

#include "cpu/kernels/runs.h"

enum { ITEM = 256, ITEM_CYCLES = 128, ROW_CYCLES = 20 };

// Writes origin + (first + i) step into `count` elements from `place` on.
static void write_steps(const wk_view *out, int64_t place, int count, double origin, int64_t first, double step) {
    union {
        uint64_t whole[ITEM];
        float narrow[ITEM];
    } room;
    const wk_dtype dtype = is_float(out->dtype) ? WK_F32 : out->dtype == WK_F64 ? WK_F64 : WK_I64;
    void *values = dtype == out->dtype ? (void *)element_at(out, place) : &room;

    if (dtype == WK_I64) {
        uint64_t value = (uint64_t)(int64_t)origin + (uint64_t)first * (uint64_t)(int64_t)step;
        for (int i = 0; i < count; i++, value += (uint64_t)(int64_t)step) ((uint64_t *)values)[i] = value;
    } else if (dtype == WK_F64) {
        for (int i = 0; i < count; i++) ((double *)values)[i] = fma((double)first + i, step, origin);
    } else {
        for (int i = 0; i < count; i++) ((float *)values)[i] = (float)(((double)first + i) * step + origin);
    }
    if (values == &room) copy_packed(element_at(out, place), out->dtype, values, dtype, count);
}

static bool sequence_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_shape_attributes *how = &call->attributes.shape;
    const wk_view *out = call->outputs[0];
    end = least(end * ITEM, out->sizes[0]);

    for (int64_t place = begin * ITEM; place < end;) {
        const bool from_start = place < how->sequence.turn;
        const int count = (int)least(ITEM, (from_start ? least(end, how->sequence.turn) : end) - place);
        write_steps(out, place, count, from_start ? how->sequence.start : how->sequence.stop,
                    from_start ? place : place - (out->sizes[0] - 1), how->sequence.step);
        place += count;
    }
    return true;
}

wk_status ISA(sequence)(const wk_call *call) {
    return wk_parallel(sequence_task, call, divide_up(call->outputs[0]->sizes[0], ITEM), ITEM_CYCLES);
}

static bool one_hot_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const int64_t *ids = (const int64_t *)element_at(call->inputs[0], 0);
    int64_t *out = (int64_t *)element_at(call->outputs[0], 0);
    const int64_t classes = call->outputs[0]->sizes[1];

    memset(out + begin * classes, 0, (size_t)((end - begin) * classes) * sizeof *out);
    for (int64_t row = begin; row < end; row++) out[row * classes + ids[row]] = 1;
    return true;
}

wk_status ISA(one_hot)(const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_status status = ISA(check_indices)(call->op, call->inputs[0], out->sizes[1] - 1);
    return status == WK_OK ? wk_parallel(one_hot_task, call, out->sizes[0], ROW_CYCLES + out->sizes[1] / 2) : status;
}
