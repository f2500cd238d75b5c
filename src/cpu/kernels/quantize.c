// QUANTIZE: running the shared quantizer on a vector of blocks at a time.
#include "cpu/kernels/runs.h"
#include "gpu/kernels/blocks.h"

typedef floats Reals;
typedef ints Ints;

#define LOCAL
#define all_of splat
#define pick choose

INLINE floats nearest(floats x) {
    return x + 0x1.8p23f - 0x1.8p23f;
}

INLINE ints as_ints(floats x) {
    return __builtin_convertvector(x, ints);
}

INLINE floats as_half(floats x) {
    return round_as(WK_F16, x);
}

INLINE ints half_bits(floats x) {
    uint16_t halves[LANES];
    store_f16(halves, x);
    return (ints)load_u16(halves);
}

#include "gpu/kernels/quantizer.h"

enum { VALUE_CYCLES = 100 };

// Gives lane i the values of block `first + i`, or of the last block if there are fewer.
static void gather_blocks(floats *values, const wk_view *x, int64_t size, int64_t first, int64_t count) {
    const int64_t row_blocks = x->sizes[1] / size;
    const char *starts[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        const int64_t block = first + least(lane, count - 1);
        starts[lane] = element_at(x, block / row_blocks * x->strides[0] + block % row_blocks * size);
    }

    for (int64_t i = 0; i < size; i += LANES) {
        for (int lane = 0; lane < LANES; lane++) values[i + lane] = load_as(x->dtype, starts[lane], i);
        transpose(values + i);
    }
}

// An item is a vector of blocks.
static bool quantize_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *out = call->outputs[0];
    const int64_t size = wk_dtype_block_size(out->dtype);
    const int64_t block_bytes = (int64_t)wk_dtype_bytes(out->dtype, size);
    const int64_t blocks = wk_view_numel(out) / size;
    uint8_t *start = (uint8_t *)out->storage->buffer.handle + wk_view_byte_offset(out);

    floats *values = wk_scratch(WK_SCRATCH_TASK, (size_t)(WK_LONG_BLOCK + WK_LARGEST_BLOCK_BYTES) * VECTOR_BYTES);
    if (!values) return false;
    ints *bytes = (ints *)(values + WK_LONG_BLOCK);

    for (int64_t first = begin * LANES; first < end * LANES; first += LANES) {
        const int64_t count = least(LANES, blocks - first);
        gather_blocks(values, call->inputs[0], size, first, count);
        wk_quantize_block((int)out->dtype - WK_Q4_0, values, bytes);

        for (int64_t lane = 0; lane < count; lane++)
            for (int64_t i = 0; i < block_bytes; i++) start[(first + lane) * block_bytes + i] = (uint8_t)bytes[i][lane];
    }
    return true;
}

wk_status ISA(quantize)(const wk_call *call) {
    const int64_t size = wk_dtype_block_size(call->outputs[0]->dtype);
    const int64_t blocks = wk_view_numel(call->outputs[0]) / size;
    return wk_parallel(quantize_task, call, divide_up(blocks, LANES), size * VALUE_CYCLES);
}
