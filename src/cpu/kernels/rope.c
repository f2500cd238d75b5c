// ROPE: turning pairs of channels by angles from a table.
#include "cpu/kernels/runs.h"

enum { X, COSINES, SINES };
enum { ROW_CYCLES = 30 };

typedef struct angles {
    const float *cosines;
    const float *sines;
    int64_t count;
} angles;

INLINE void turn_halves(wk_dtype dtype, char *out, const char *x, angles by) {
    const int64_t half = by.count * float_bytes(dtype);
    for (int64_t i = 0; i < by.count; i += LANES) {
        const floats cosine = load_until(WK_F32, by.cosines, i, by.count);
        const floats sine = load_until(WK_F32, by.sines, i, by.count);
        const floats a = load_until(dtype, x, i, by.count);
        const floats b = load_until(dtype, x + half, i, by.count);

        store_until(dtype, out, i, by.count, multiply_add(a, cosine, -(b * sine)));
        store_until(dtype, out + half, i, by.count, multiply_add(b, cosine, a * sine));
    }
}

// A vector holds LANES / 2 pairs, and each lane needs its partner.
INLINE void turn_adjacent(wk_dtype dtype, char *out, const char *x, angles by) {
    typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));

    for (int64_t i = 0; i < by.count; i += LANES / 2) {
        const floats cosine = load_until(WK_F32, by.cosines, i, by.count);
        const floats sine = load_until(WK_F32, by.sines, i, by.count);
        const floats own = load_until(dtype, x, 2 * i, 2 * by.count);
        const floats partner = (floats)((pairs)own << 32 | (pairs)own >> 32);

        const floats turned = multiply_add(own, zip_low(cosine, cosine), partner * zip_low(-sine, sine));
        store_until(dtype, out, 2 * i, 2 * by.count, turned);
    }
}

// The walk over the rows of x and of the tables.
static wk_walk walk_rows(const wk_call *call) {
    wk_walk walk = {.rank = 3};
    for (int axis = 0; axis < walk.rank; axis++) {
        walk.sizes[axis] = call->inputs[X]->sizes[axis];
        walk.strides[X][axis] = call->inputs[X]->strides[axis];
        walk.strides[COSINES][axis] = call->inputs[COSINES]->strides[axis];
    }
    return walk;
}

static bool rope_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_dtype dtype = call->inputs[X]->dtype;
    const int64_t width = call->inputs[X]->sizes[3];
    const int64_t count = call->inputs[COSINES]->sizes[3];
    const int64_t turned_bytes = 2 * count * float_bytes(dtype);
    const int64_t passed_bytes = width * float_bytes(dtype) - turned_bytes;

    const wk_walk walk = walk_rows(call);
    cursor at = cursor_at(&walk, 2, begin);
    for (int64_t row = begin; row < end; row++) {
        char *out = element_at(call->outputs[0], row * width);
        const char *x = element_at(call->inputs[X], at.offsets[X]);
        const angles by = {(const float *)element_at(call->inputs[COSINES], at.offsets[COSINES]),
                           (const float *)element_at(call->inputs[SINES], at.offsets[COSINES]), count};

        if (call->attributes.pairing == WK_ROPE_HALVES)
            turn_halves(dtype, out, x, by);
        else
            turn_adjacent(dtype, out, x, by);
        if (passed_bytes) memcpy(out + turned_bytes, x + turned_bytes, (size_t)passed_bytes);
        advance(&walk, 2, &at, 1);
    }
    return true;
}

wk_status ISA(rope)(const wk_call *call) {
    const int64_t *sizes = call->inputs[X]->sizes;
    return wk_parallel(rope_task, call, sizes[0] * sizes[1] * sizes[2], ROW_CYCLES + sizes[3] / 2);
}
