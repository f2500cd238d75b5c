// Declares a model's weights, finds them in a checkpoint, and loads them or makes them up.
#include "models/parameters.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/views.h>

#include "formats/weights.h"
#include "text/sampler_random.h"

wk_path wk_path_at(wk_parameters *parameters, const char *format, ...) {
    wk_path path = {.parameters = parameters};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.prefix, sizeof path.prefix, format, arguments);
    va_end(arguments);
    return path;
}

static void declare(wk_path path, const char *module, const char *leaf, wk_parameter parameter) {
    wk_parameters *parameters = path.parameters;
    if (parameters->count == parameters->room) {
        const size_t room = 2 * parameters->room + 64;
        wk_parameter *items = realloc(parameters->items, room * sizeof *items);
        if (!items) {
            parameters->out_of_memory = true;
            return;
        }
        parameters->items = items;
        parameters->room = room;
    }

    const wk_path full = wk_path_at(parameters, "%s%s.%s", path.prefix, module, leaf);
    memcpy(parameter.name, full.prefix, sizeof parameter.name);
    parameters->items[parameters->count++] = parameter;
}

static void declare_pair(wk_path path, const char *module, wk_weight_and_bias *pair, wk_shape shape,
                         wk_parameter_kind kind, bool bias) {
    declare(
        path, module, "weight",
        (wk_parameter){.slot = &pair->weight, .shape = shape, .kind = kind, .linear = shape.rank == 2 ? pair : NULL});
    if (bias) declare(path, module, "bias", (wk_parameter){.slot = &pair->bias, .shape = WK_SHAPE(shape.sizes[0])});
}

void wk_declare_table(wk_path path, const char *module, wk_tensor **table, int64_t entries, int64_t width) {
    declare(path, module, "weight", (wk_parameter){.slot = table, .shape = WK_SHAPE(entries, width)});
}

void wk_declare_norm(wk_path path, const char *module, wk_weight_and_bias *norm, int64_t width, bool bias) {
    declare_pair(path, module, norm, WK_SHAPE(width), WK_PARAMETER_SCALE, bias);
}

void wk_declare_linear(wk_path path, const char *module, wk_weight_and_bias *layer, int64_t in, int64_t out,
                       bool bias) {
    declare_pair(path, module, layer, WK_SHAPE(out, in), WK_PARAMETER_PLAIN, bias);
}

void wk_declare_conv1d(wk_path path, const char *module, wk_weight_and_bias *layer, int64_t in, int64_t out) {
    declare_pair(path, module, layer, WK_SHAPE(out, in), WK_PARAMETER_TRANSPOSED, true);
}

void wk_tie(wk_parameters *parameters, wk_tensor **first, wk_tensor **second) {
    for (size_t i = 0; i < parameters->count; i++) {
        wk_parameter *parameter = &parameters->items[i];
        if (parameter->slot == first) parameter->twin = second;
        if (parameter->slot == second) {
            parameter->twin = first;
            parameter->takes_twin = true;
        }
    }
}

// The name that the checkpoint has for a parameter, or NULL.
static const char *stored_name(const wk_parameters *parameters, const wk_parameter *parameter,
                               const wk_weights *weights) {
    if (wk_weights_has(weights, parameter->name)) return parameter->name;

    const size_t length = strlen(parameters->base);
    const bool in_base = strncmp(parameter->name, parameters->base, length) == 0;
    return in_base && wk_weights_has(weights, parameter->name + length) ? parameter->name + length : NULL;
}

static bool twin_is_stored(const wk_parameters *parameters, const wk_parameter *parameter, const wk_weights *weights) {
    for (size_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].slot == parameter->twin)
            return stored_name(parameters, &parameters->items[i], weights) != NULL;
    return false;
}

typedef struct shape_text {
    char text[WK_MAX_RANK * sizeof ", 9223372036854775807"];
} shape_text;

static shape_text describe(wk_shape shape) {
    shape_text result = {""};
    for (int axis = 0, used = 0; axis < shape.rank; axis++)
        used += snprintf(result.text + used, sizeof result.text - (size_t)used, "%s%" PRId64, axis ? ", " : "",
                         shape.sizes[axis]);
    return result;
}

static wk_status find(wk_parameter *parameter, const wk_weights *weights, const char *name, const char *source) {
    wk_scope scope = wk_scope_begin();
    parameter->stored = wk_retain(wk_weights_get_constant(weights, name));
    wk_scope_end(scope);
    if (wk_check(parameter->stored) != WK_OK) return wk_last_status();

    const wk_dtype dtype = wk_dtype_of(parameter->stored);
    if (dtype != WK_F32 && dtype != WK_F16 && dtype != WK_BF16 && dtype != WK_F64)
        return wk_fail(WK_UNSUPPORTED, "%s: the weight %s is stored as %s, and Wick runs only floats", source, name,
                       wk_dtype_name(dtype));

    wk_shape wanted = parameter->shape;
    if (parameter->kind == WK_PARAMETER_TRANSPOSED) wanted = WK_SHAPE(wanted.sizes[1], wanted.sizes[0]);
    const wk_shape shape = wk_shape_of(parameter->stored);
    if (shape.rank != wanted.rank || memcmp(shape.sizes, wanted.sizes, (size_t)shape.rank * sizeof *shape.sizes) != 0)
        return wk_fail(WK_CORRUPT, "%s: the weight %s has the shape [%s], but config.json calls for [%s]", source, name,
                       describe(shape).text, describe(wanted).text);
    return WK_OK;
}

wk_status wk_parameters_find(wk_parameters *parameters, const wk_weights *weights, const char *source) {
    for (size_t i = 0; i < parameters->count; i++) {
        wk_parameter *parameter = &parameters->items[i];
        const bool has_stand_in = parameter->twin && twin_is_stored(parameters, parameter, weights);
        const char *name = stored_name(parameters, parameter, weights);

        parameter->takes_twin = !name && has_stand_in;
        if (parameter->takes_twin) continue;
        if (!name) return wk_fail(WK_CORRUPT, "%s: the weight %s is missing", source, parameter->name);

        const wk_status status = find(parameter, weights, name, source);
        if (status != WK_OK) return status;
    }
    return WK_OK;
}

double wk_parameters_values(const wk_parameters *parameters) {
    double total = 0;
    for (size_t i = 0; i < parameters->count; i++) {
        const wk_parameter *parameter = &parameters->items[i];
        double values = parameter->takes_twin ? 0 : 1;
        for (int axis = 0; axis < parameter->shape.rank; axis++) values *= (double)parameter->shape.sizes[axis];
        total += values;
    }
    return total;
}

double wk_parameters_values_stored_as(const wk_parameters *parameters, wk_dtype dtype) {
    double total = 0;
    for (size_t i = 0; i < parameters->count; i++) {
        const wk_tensor *stored = parameters->items[i].stored;
        if (stored && wk_dtype_of(stored) == dtype) total += (double)wk_numel(stored);
    }
    return total;
}

wk_dtype wk_parameters_stored_dtype(const wk_parameters *parameters) {
    const double half = wk_parameters_values(parameters) / 2;
    if (wk_parameters_values_stored_as(parameters, WK_BF16) > half) return WK_BF16;
    if (wk_parameters_values_stored_as(parameters, WK_F16) > half) return WK_F16;
    return WK_F32;
}

// Ends the scope that `values` was made in, with the parameter holding them.
static wk_status fill(wk_parameter *parameter, wk_scope scope, wk_tensor *values) {
    *parameter->slot = wk_retain(values);
    wk_scope_end(scope);
    return wk_check(*parameter->slot);
}

static void fill_twins(wk_parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].takes_twin) *parameters->items[i].slot = wk_retain(*parameters->items[i].twin);
}

wk_status wk_parameters_load(wk_parameters *parameters, wk_device *device, wk_dtype dtype) {
    for (size_t i = 0; i < parameters->count; i++) {
        wk_parameter *parameter = &parameters->items[i];
        if (parameter->takes_twin) continue;

        wk_scope scope = wk_scope_begin();
        wk_tensor *values = parameter->stored;
        if (parameter->kind == WK_PARAMETER_TRANSPOSED) values = wk_transpose(values, 0, 1);

        // Converting on the host means that the device never holds a weight twice.
        const wk_status status = fill(parameter, scope, wk_share(wk_cast(values, dtype), device));
        if (status != WK_OK) return status;

        // Unless the weight stays mapped, this lets its pages go before the next one's are read.
        wk_release(parameter->stored);
        parameter->stored = NULL;
    }

    fill_twins(parameters);
    return WK_OK;
}

// Whole 16-byte vectors in any dtype, with an odd factor so that rows of a power-of-two width seldom repeat.
enum { BLOCK_VALUES = 8 * 16411 };

// Normal values with the spread that transformers gives new weights.
static wk_tensor *normal_block(wk_device *device, wk_dtype dtype) {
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

    wk_tensor *block = wk_from_data(device, WK_F32, WK_SHAPE(BLOCK_VALUES), values);
    free(values);
    return wk_cast(block, dtype);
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

wk_status wk_parameters_invent(wk_parameters *parameters, wk_device *device, wk_dtype dtype) {
    wk_scope outer = wk_scope_begin();
    wk_tensor *block = normal_block(device, dtype);
    wk_status status = wk_check(block);

    for (size_t i = 0; i < parameters->count && status == WK_OK; i++) {
        wk_parameter *parameter = &parameters->items[i];
        if (parameter->takes_twin) continue;

        wk_scope scope = wk_scope_begin();
        status = fill(parameter, scope,
                      parameter->kind == WK_PARAMETER_SCALE ? wk_full(device, dtype, parameter->shape, 1)
                                                            : tiled(block, 16 * (int64_t)(i % 1024), parameter->shape));
    }

    wk_scope_end(outer);
    fill_twins(parameters);
    return status;
}

void wk_parameters_free(wk_parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++) {
        wk_release(*parameters->items[i].slot);
        wk_release(parameters->items[i].stored);
    }
    free(parameters->items);
}
