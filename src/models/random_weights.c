// Made-up weights, for measuring speed: one run of normal values, repeated.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <wick/quantize.h>
#include <wick/views.h>

#include "models/parameters.h"
#include "text/sampler_random.h"

// Whole 16-byte vectors in any dtype, with an odd factor so that rows of a power-of-two width seldom repeat.
enum { BLOCK_VALUES = 8 * 16411 };

// Normal values with the spread that transformers gives new weights, in f32 on the CPU.
static wk_tensor *normal_block(void) {
    const double spread = 0.02;
    float *values = malloc(BLOCK_VALUES * sizeof *values);
    if (!values) {
        wk_fail(WK_NO_MEMORY, "out of memory for random weights");
        return wk_error_tensor();
    }

    uint64_t random = 0;
    for (int i = 0; i < BLOCK_VALUES; i++) {
        const double radius = sqrt(-2 * log(1 - wk_next_uniform(&random)));
        values[i] = (float)(spread * radius * cos(2 * M_PI * wk_next_uniform(&random)));
    }

    wk_tensor *block = wk_from_data(wk_device_open("cpu"), WK_F32, WK_SHAPE(BLOCK_VALUES), values);
    free(values);
    return block;
}

// Repeats the block from `offset` on, where offsets make weights of one shape differ.
static wk_tensor *tiled(wk_tensor *block, int64_t offset, wk_shape shape) {
    wk_tensor *result = wk_empty(wk_device_of(block), wk_dtype_of(block), shape);
    wk_tensor *flat = wk_reshape(result, WK_SHAPE(-1));

    const int64_t period = BLOCK_VALUES - offset;
    const int64_t repeats = wk_numel(flat) / period;
    const int64_t rest = wk_numel(flat) % period;
    wk_tensor *body = wk_reshape(wk_narrow(flat, 0, rest, repeats * period), WK_SHAPE(repeats, period));

    if (wk_check(wk_copy_(body, wk_narrow(block, 0, offset, period))) != WK_OK ||
        wk_check(wk_copy_(wk_narrow(flat, 0, 0, rest), wk_narrow(block, 0, offset, rest))) != WK_OK)
        return wk_error_tensor();
    return result;
}

// The same for a quantized dtype. Only the run is quantized, and its bytes are repeated.
static wk_tensor *tiled_blocks(wk_tensor *host_block, wk_device *device, size_t index, wk_dtype dtype, wk_shape shape) {
    enum { RUN_VALUES = 256 * 61 };
    const int64_t offset = (int64_t)(index * 16 % (BLOCK_VALUES - RUN_VALUES));
    const size_t period = wk_dtype_bytes(dtype, RUN_VALUES);
    const size_t bytes = wk_dtype_bytes(dtype, shape.sizes[0] * shape.sizes[1]);

    char *data = malloc(bytes + period);
    if (!data) wk_fail(WK_NO_MEMORY, "out of memory for random weights");
    if (!data || wk_read(wk_quantize(wk_narrow(host_block, 0, offset, RUN_VALUES), dtype), data, period) != WK_OK) {
        free(data);
        return wk_error_tensor();
    }

    for (size_t at = period; at < bytes; at += period) memcpy(data + at, data, period);
    wk_tensor *result = wk_from_data(device, dtype, shape, data);
    free(data);
    return result;
}

wk_status wk_parameters_invent(wk_parameters *parameters, wk_device *device, wk_dtype dtype) {
    wk_scope outer = wk_scope_begin();
    wk_tensor *host_block = normal_block();
    wk_tensor *block = wk_to(wk_cast(host_block, dtype), device);
    wk_status status = wk_check(block);

    for (size_t i = 0; i < parameters->count && status == WK_OK; i++) {
        wk_parameter *parameter = &parameters->items[i];
        if (parameter->takes_twin) continue;

        wk_scope scope = wk_scope_begin();
        wk_tensor *values =
            parameter->quantized ? tiled_blocks(host_block, device, i, parameter->quantized, parameter->shape)
            : parameter->kind == WK_PARAMETER_SCALE ? wk_full(device, dtype, parameter->shape, 1)
                                                    : tiled(block, 16 * (int64_t)(i % 1024), parameter->shape);
        status = wk_parameter_fill(parameters, parameter, values);
        wk_scope_end(scope);
    }

    wk_scope_end(outer);
    wk_parameters_fill_twins(parameters);
    return status;
}
