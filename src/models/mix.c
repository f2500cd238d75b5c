// Mixes. But for GPT-2's output layer they choose as llama-quantize does, so that a name means the same size in both.
#include "models/mix.h"

#include <stdio.h>
#include <strings.h>

#include <wick/gguf.h>

#include "models/architecture.h"
#include "models/gguf.h"

static const wk_mix mixes[] = {
    {"Q2_K", WK_Q2_K, 10, false},  {"Q3_K", WK_Q3_K, 11, false}, {"Q4_0", WK_Q4_0, 2, false},
    {"Q4_1", WK_Q4_1, 3, false},   {"Q4_K", WK_Q4_K, 14, false}, {"Q4_K_M", WK_Q4_K, 15, true},
    {"Q5_0", WK_Q5_0, 8, false},   {"Q5_1", WK_Q5_1, 9, false},  {"Q5_K", WK_Q5_K, 16, false},
    {"Q5_K_M", WK_Q5_K, 17, true}, {"Q6_K", WK_Q6_K, 18, false}, {"Q8_0", WK_Q8_0, 7, false},
    {"F16", WK_F16, 1, false},     {"BF16", WK_BF16, 32, false}, {"F32", WK_F32, 0, false},
};

enum { MIX_COUNT = sizeof mixes / sizeof *mixes };

const char *wk_gguf_type_name(int index) {
    return index >= 0 && index < MIX_COUNT ? mixes[index].name : NULL;
}

const wk_mix *wk_find_mix(const char *name) {
    char known[MIX_COUNT * sizeof ", Q4_K_M"] = "";
    for (const wk_mix *mix = mixes; mix < mixes + MIX_COUNT; mix++) {
        if (strcasecmp(name, mix->name) == 0) return mix;

        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", mix->name);
    }

    wk_fail(WK_UNSUPPORTED, "Wick has no type '%s'; it has %s", name, known);
    return NULL;
}

// The first and the last eighth of the layers, and every third one between.
static bool is_sensitive(int64_t layer, int64_t layers) {
    const int64_t eighth = layers / 8;
    return layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
}

static wk_dtype preferred(const wk_mix *mix, const wk_model *model, const wk_parameter *parameter, wk_gguf_name name) {
    enum { LAYERS_OF_70B = 80 };

    const bool is_output = strcmp(name.module, "output") == 0 || wk_is_shared(&model->parameters, parameter);

    // A few channels of GPT-2's last activations are huge, and magnify the output layer's errors.
    const bool has_outliers = strcmp(model->architecture->type, "gpt2") == 0;
    if (is_output) return mix->dtype == WK_Q8_0 || has_outliers ? WK_Q8_0 : WK_Q6_K;
    if (!mix->is_medium) return mix->dtype;

    const bool holds_values = wk_span_is_among(wk_span_of(name.module), "attn_v attn_qkv");
    if ((holds_values || strcmp(name.module, "ffn_down") == 0) && is_sensitive(name.layer, model->layers))
        return WK_Q6_K;
    return holds_values && model->layers == LAYERS_OF_70B ? WK_Q5_K : mix->dtype;
}

// The type in blocks of 32 that is at least as exact.
static wk_dtype with_short_blocks(wk_dtype dtype) {
    switch (dtype) {
    case WK_Q2_K:
    case WK_Q3_K:
        return WK_Q4_0;
    case WK_Q4_K:
        return WK_Q5_0;
    case WK_Q5_K:
        return WK_Q5_1;
    case WK_Q6_K:
        return WK_Q8_0;
    default:
        return dtype;
    }
}

wk_dtype wk_mix_dtype(const wk_mix *mix, const wk_model *model, const wk_parameter *parameter) {
    const wk_gguf_name name = wk_gguf_name_of(&model->parameters, parameter);
    if (parameter->shape.rank < 2 || parameter->kind == WK_PARAMETER_DENSE || strcmp(name.module, "position_embd") == 0)
        return WK_F32;
    if (!wk_dtype_is_quantized(mix->dtype)) return mix->dtype;

    const int64_t row = parameter->shape.sizes[1];
    wk_dtype dtype = preferred(mix, model, parameter, name);
    if (row % wk_dtype_block_size(dtype)) dtype = with_short_blocks(dtype);
    if (row % wk_dtype_block_size(dtype)) dtype = parameter->stored == WK_BF16 ? WK_BF16 : WK_F16;
    return dtype;
}
