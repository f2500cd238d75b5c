// Declares a model's weights, finds them in a checkpoint, and loads them.
#include "models/parameters.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/ops.h>
#include <wick/quantize.h>
#include <wick/views.h>

#include "core/shape.h"
#include "formats/weights.h"
#include "hub/paths.h"
#include "models/gguf.h"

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

    const wk_path full = wk_path_at(parameters, "%s%s%s%s", path.prefix, module, *module ? "." : "", leaf);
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
    declare(path, module, "weight",
            (wk_parameter){.slot = table, .shape = WK_SHAPE(entries, width), .kind = WK_PARAMETER_TABLE});
}

void wk_declare_tensor(wk_path path, const char *module, const char *leaf, wk_tensor **tensor, wk_shape shape) {
    declare(path, module, leaf, (wk_parameter){.slot = tensor, .shape = shape, .kind = WK_PARAMETER_DENSE});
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

static const wk_parameter *twin_in(const wk_parameters *parameters, const wk_parameter *parameter) {
    for (size_t i = 0; parameter->twin && i < parameters->count; i++)
        if (parameters->items[i].slot == parameter->twin) return &parameters->items[i];
    return NULL;
}

bool wk_is_shared(const wk_parameters *parameters, const wk_parameter *parameter) {
    const wk_parameter *twin = twin_in(parameters, parameter);
    return twin && twin->takes_twin;
}

// Takes `name` if the checkpoint has it, with or without the base.
static bool try_name(const wk_parameters *parameters, wk_parameter *parameter, const char *name) {
    if (!wk_weights_has(parameters->weights, name) && wk_starts_with(name, parameters->base))
        name += strlen(parameters->base);
    if (!wk_weights_has(parameters->weights, name)) return false;

    memcpy(parameter->stored_name, name, strlen(name) + 1);
    return true;
}

// Leaves the name that the checkpoint has for a parameter, or should have.
static void set_stored_name(wk_parameters *parameters, wk_parameter *parameter) {
    const wk_gguf_name gguf = wk_gguf_name_of(parameters, parameter);
    const char *name = parameters->has_gguf_form ? gguf.text : parameter->name;
    memcpy(parameter->stored_name, name, strlen(name) + 1);
    if (try_name(parameters, parameter, name)) return;

    // Checkpoints that came from TensorFlow.
    const bool is_gamma = wk_ends_with(name, "LayerNorm.weight");
    if (!is_gamma && !wk_ends_with(name, "LayerNorm.bias")) return;
    const wk_path old =
        wk_path_at(parameters, "%.*s.%s", (int)(strrchr(name, '.') - name), name, is_gamma ? "gamma" : "beta");
    try_name(parameters, parameter, old.prefix);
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

static bool is_stored_transposed(const wk_parameters *parameters, const wk_parameter *parameter) {
    return parameter->kind == WK_PARAMETER_TRANSPOSED && !parameters->has_gguf_form;
}

static wk_status find(const wk_parameters *parameters, wk_parameter *parameter, const char *source) {
    const char *name = parameter->stored_name;
    const wk_stored_tensor *stored = wk_weights_find(parameters->weights, name);
    if (!stored) return wk_fail(WK_CORRUPT, "%s: the weight %s is missing", source, name);

    const wk_dtype dtype = stored->dtype;
    if (!dtype)
        return wk_fail(WK_UNSUPPORTED, "%s: the weight %s has dtype %s, which Wick does not support", source, name,
                       stored->dtype_name);
    if (dtype != WK_F32 && dtype != WK_F16 && dtype != WK_BF16 && dtype != WK_F64 && !wk_dtype_is_quantized(dtype))
        return wk_fail(WK_UNSUPPORTED,
                       "%s: the weight %s is stored as %s, and Wick runs only floats and quantized blocks", source,
                       name, wk_dtype_name(dtype));

    wk_shape wanted = parameter->shape;
    if (is_stored_transposed(parameters, parameter)) wanted = WK_SHAPE(wanted.sizes[1], wanted.sizes[0]);
    const wk_shape shape = stored->shape;
    if (!wk_shapes_equal(shape, wanted))
        return wk_fail(WK_CORRUPT, "%s: the weight %s has the shape [%s], but %s calls for [%s]", source, name,
                       describe(shape).text, parameters->has_gguf_form ? "the header" : "config.json",
                       describe(wanted).text);

    parameter->stored = dtype;
    if (wk_dtype_is_quantized(dtype) && shape.rank == 2) parameter->quantized = dtype;
    return WK_OK;
}

wk_status wk_parameters_find(wk_parameters *parameters, const char *source) {
    wk_parameter *const end = parameters->items + parameters->count;
    for (wk_parameter *parameter = parameters->items; parameter < end; parameter++)
        set_stored_name(parameters, parameter);

    for (wk_parameter *parameter = parameters->items; parameter < end; parameter++) {
        const wk_parameter *twin = twin_in(parameters, parameter);
        const wk_weights *weights = parameters->weights;
        const bool repeats =
            twin && twin < parameter && wk_weights_are_one(weights, twin->stored_name, parameter->stored_name);
        parameter->takes_twin = repeats || (twin && wk_weights_has(weights, twin->stored_name) &&
                                            !wk_weights_has(weights, parameter->stored_name));

        const wk_status status = parameter->takes_twin ? WK_OK : find(parameters, parameter, source);
        if (status != WK_OK) return status;
    }
    return WK_OK;
}

static double values_of(const wk_parameter *parameter) {
    double values = parameter->takes_twin ? 0 : 1;
    for (int axis = 0; axis < parameter->shape.rank; axis++) values *= (double)parameter->shape.sizes[axis];
    return values;
}

static double bytes_of(const wk_parameter *parameter, wk_dtype dtype) {
    if (parameter->quantized) dtype = parameter->quantized;
    const int64_t block = wk_dtype_block_size(dtype);
    return values_of(parameter) / (double)block * (double)wk_dtype_bytes(dtype, block);
}

double wk_parameters_values(const wk_parameters *parameters) {
    double total = 0;
    for (size_t i = 0; i < parameters->count; i++) total += values_of(&parameters->items[i]);
    return total;
}

double wk_parameters_bytes(const wk_parameters *parameters, wk_dtype dtype) {
    double total = 0;
    for (size_t i = 0; i < parameters->count; i++) total += bytes_of(&parameters->items[i], dtype);
    return total;
}

// Rows of such a table are only looked up, so repacking it would gain nothing.
static bool is_only_looked_up(const wk_parameters *parameters, const wk_parameter *parameter) {
    return parameter->kind == WK_PARAMETER_TABLE &&
           strcmp(wk_gguf_name_of(parameters, parameter).module, "output") != 0 && !wk_is_shared(parameters, parameter);
}

double wk_parameters_mapped_bytes(const wk_parameters *parameters, wk_dtype dtype) {
    double total = 0;
    for (const wk_parameter *each = parameters->items; each < parameters->items + parameters->count; each++)
        if (each->quantized ? each->stored == each->quantized && is_only_looked_up(parameters, each)
                            : each->stored == dtype)
            total += bytes_of(each, dtype);
    return total;
}

wk_dtype wk_parameters_stored_dtype(const wk_parameters *parameters) {
    double values[WK_F64 + 1] = {0};
    for (const wk_parameter *each = parameters->items; each < parameters->items + parameters->count; each++)
        if (each->stored <= WK_F64) values[each->stored] += values_of(each);

    const double half = wk_parameters_values(parameters) / 2;
    return values[WK_BF16] > half ? WK_BF16 : values[WK_F16] > half ? WK_F16 : WK_F32;
}

wk_dtype wk_parameters_quantized_dtype(const wk_parameters *parameters) {
    double values[WK_Q6_K + 1] = {0};
    for (size_t i = 0; i < parameters->count; i++)
        values[parameters->items[i].quantized] += values_of(&parameters->items[i]);
    if (values[WK_NO_DTYPE] >= wk_parameters_values(parameters) / 2) return WK_NO_DTYPE;

    wk_dtype most = WK_Q4_0;
    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++)
        if (values[dtype] > values[most]) most = dtype;
    return most;
}

wk_tensor *wk_stored_values(const wk_parameters *parameters, const wk_parameter *parameter) {
    wk_tensor *values = wk_weights_get_constant(parameters->weights, parameter->stored_name);
    return is_stored_transposed(parameters, parameter) ? wk_transpose(values, 0, 1) : values;
}

wk_tensor *wk_convert_weight(wk_tensor *values, wk_dtype dtype) {
    const wk_dtype from = wk_dtype_of(values);
    if (from == dtype) return values;
    if (!wk_dtype_is_quantized(dtype))
        return wk_dtype_is_quantized(from) ? wk_dequantize(values, dtype) : wk_cast(values, dtype);
    return wk_quantize(from == WK_F16 || from == WK_BF16 ? values : wk_convert_weight(values, WK_F32), dtype);
}

wk_status wk_check_finite_weight(const wk_parameter *parameter, wk_tensor *values, const char *source, float *largest) {
    wk_tensor *peak = wk_maximum(wk_max(values, WK_ALL_AXES, false), wk_neg(wk_min(values, WK_ALL_AXES, false)));
    if (wk_read(wk_cast(peak, WK_F32), largest, sizeof *largest) != WK_OK) return wk_last_status();
    if (isfinite(*largest)) return WK_OK;
    return wk_fail(WK_CORRUPT, "%s: the weight %s holds NaN or infinity", source, parameter->stored_name);
}

static wk_tensor *held_values(const wk_parameters *parameters, const wk_parameter *parameter, wk_dtype dtype,
                              const char *source) {
    wk_tensor *values = wk_stored_values(parameters, parameter);
    if (!parameter->quantized) return wk_convert_weight(values, dtype);
    if (parameter->stored == parameter->quantized) return values;

    float largest;
    if (wk_dtype_is_quantized(parameter->stored)) values = wk_dequantize(values, WK_F32);
    if (wk_check_finite_weight(parameter, values, source, &largest) != WK_OK) return wk_error_tensor();
    return wk_convert_weight(values, parameter->quantized);
}

wk_status wk_parameter_fill(const wk_parameters *parameters, wk_parameter *parameter, wk_tensor *values) {
    *parameter->slot =
        wk_retain(parameter->quantized && !is_only_looked_up(parameters, parameter) ? wk_repack(values) : values);
    return wk_check(*parameter->slot);
}

void wk_parameters_fill_twins(wk_parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].takes_twin) *parameters->items[i].slot = wk_retain(*parameters->items[i].twin);
}

wk_status wk_parameters_load(wk_parameters *parameters, wk_device *device, wk_dtype dtype, const char *source) {
    for (size_t i = 0; i < parameters->count; i++) {
        wk_parameter *parameter = &parameters->items[i];
        if (parameter->takes_twin) continue;

        // Converting on the host means that the device never holds a weight twice. Unless the weight stays mapped, the
        // scope's end lets its pages go before the next one's are read.
        const wk_scope scope = wk_scope_begin();
        wk_tensor *values = held_values(parameters, parameter, dtype, source);
        const wk_status status = wk_parameter_fill(parameters, parameter, wk_share(values, device));
        wk_scope_end(scope);
        if (status != WK_OK) return status;
    }

    wk_parameters_fill_twins(parameters);
    return WK_OK;
}

void wk_parameters_free(wk_parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++) wk_release(*parameters->items[i].slot);
    wk_weights_close(parameters->weights);
    free(parameters->items);
}
