// What all layers share: being built, being run and being freed.
#include "nn/layer.h"

#include <math.h>

#include <wick/functional.h>
#include <wick/ops.h>
#include <wick/trace.h>

#include "core/array.h"

bool wk_begin_layer(wk_builder *builder, wk_status checked, wk_layer_function *forward, int count) {
    wk_module *module = builder->module;
    if (!module) {
        wk_fail_null(builder->function, "module");
        return false;
    }
    if (checked == WK_OK && !builder->name) checked = wk_fail(WK_INVALID, "%s: the name is NULL", builder->function);

    const size_t bytes = sizeof(wk_layer) + (size_t)count * sizeof(wk_tensor *);
    const size_t name_bytes = builder->name ? strlen(builder->name) + 1 : 0;
    wk_layer *layer = checked == WK_OK && builder->name ? calloc(1, bytes + name_bytes) : NULL;
    if (!layer) {
        if (checked == WK_OK) wk_fail_host_memory();
        wk_module_note_failure(module);
        return false;
    }

    layer->name = memcpy((char *)layer + bytes, builder->name, name_bytes);
    layer->module = module;
    layer->forward = forward;
    layer->previous = module->last_layer;
    builder->layer = module->last_layer = layer;
    builder->scope = wk_scope_begin();
    return true;
}

wk_layer *wk_end_layer(const wk_builder *builder) {
    wk_scope_end(builder->scope);
    return wk_module_check(builder->module) == WK_OK ? builder->layer : NULL;
}

void wk_hold_in_layer(const wk_builder *builder, wk_tensor *tensor) {
    builder->layer->tensors[builder->layer->count++] = wk_retain(tensor);
}

void wk_add_layer_parameter(const wk_builder *builder, const char *name, wk_tensor *tensor) {
    wk_hold_in_layer(builder, tensor ? wk_module_add_under(builder->module, builder->name, name, tensor, true) : NULL);
}

void wk_add_layer_buffer(const wk_builder *builder, const char *name, wk_tensor *tensor) {
    wk_hold_in_layer(builder, tensor ? wk_module_add_under(builder->module, builder->name, name, tensor, false) : NULL);
}

wk_tensor *wk_first_weights(const wk_module *module, wk_shape shape, double fan_in) {
    const double bound = 1 / sqrt(fan_in);
    return wk_uniform(module->generator, module->dtype, shape, -bound, bound);
}

wk_status wk_check_layer_sizes(const wk_builder *builder, wk_shape sizes) {
    for (int i = 0; i < sizes.rank; i++)
        if (sizes.sizes[i] < 1 || sizes.sizes[i] > INT32_MAX)
            return wk_fail(WK_INVALID, "%s: '%s' cannot have a size of %" PRId64, builder->function,
                           builder->name ? builder->name : "", sizes.sizes[i]);
    return WK_OK;
}

wk_status wk_check_probability(const char *function, double probability) {
    if (probability >= 0 && probability <= 1) return WK_OK;
    return wk_fail(WK_INVALID, "%s: a probability of dropout is from 0 to 1, not %g", function, probability);
}

wk_tensor *wk_module_dropout(const wk_module *module, wk_tensor *x, double probability) {
    return module->training && probability > 0 ? wk_dropout(x, probability, module->generator) : x;
}

wk_tensor *wk_forward(const wk_layer *layer, wk_tensor *x) {
    if (!layer) wk_fail_null("wk_forward", "layer");
    if (!layer || wk_check_operand("wk_forward", x) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    const wk_span_id span = wk_span_begin("%s", layer->name);
    wk_tensor *result = layer->forward(layer, x);
    wk_span_end(span);
    return wk_scope_keep(scope, result);
}

void wk_layers_free(wk_layer *last) {
    while (last) {
        wk_layer *previous = last->previous;
        for (int i = 0; i < last->count; i++) wk_release(last->tensors[i]);
        free(last);
        last = previous;
    }
}
