// Calls of the ops, caches, layers and optimizers that networks are made of.
#include "fuzz/calls.h"

static wk_tensor *weight(const char *letters) {
    if (take_below(4) < 3) return operand(letters);
    wk_tensor *quantized = operand_of((wk_dtype)(WK_Q4_0 + take_below(10)), letters);
    return take_flag() ? wk_repack(quantized) : quantized;
}

wk_tensor *call_product(void) {
    static const char *const lefts[] = {"mk", "k", "bmk", "a1mk"};
    static const char *const rights[] = {"kn", "k", "bkn", "1kn"};
    if (take_below(4) == 3) set_size('k', take_flag() ? 32 : 256);

    switch (take_below(8)) {
    case 0:
        return wk_matmul(operand(lefts[take_below(4)]), operand(rights[take_below(4)]));
    case 1:
        return wk_matmul(any_tensor(), take_flag() ? any_tensor() : wk_transpose(weight("nk"), 0, 1));
    case 2:
        return wk_linear(operand(lefts[take_below(4)]), weight("nk"), optional("n"));
    case 3:
        return wk_embedding_as(indices("ab", size_of('n')), weight("nk"), take_dtype());
    case 4:
        return wk_padded_embedding(indices("a", size_of('n')), weight("nk"), take_integer());
    case 5:
        return wk_rope(operand("abmk"), operand("mn"), operand("mn"), (wk_rope_pairing)take_enum(2));
    case 6:
        return wk_lora(operand("mk"), operand("rk"), operand("nr"), take_real());
    default:
        return wk_lora_merge(weight("nk"), operand("rk"), operand("nr"), take_real());
    }
}

// The letters are batch, heads, groups, length, keys and head_dim; p and q are the widths of heads side by side.
static bool take_heads(void) {
    set_size('h', times(size_of('g'), take_flag() ? 1 : take_size()));
    set_size('p', times(size_of('h'), size_of('d')));
    set_size('q', times(size_of('g'), size_of('d')));
    if (take_flag()) set_size('k', size_of('l'));
    return take_below(4) == 3;
}

static wk_attention_options take_attention(bool is_flat) {
    wk_attention_options options = {.size = sizeof options, .heads = is_flat ? size_of('h') : 0};
    for (unsigned count = take_below(4); count > 0; count--) {
        const unsigned kind = take_below(10);
        if (kind == 0) options.scale = take_real();
        if (kind == 1) options.softcap = take_real();
        if (kind == 2) options.causal = true;
        if (kind == 3) options.is_causal = true;
        if (kind == 4) options.window = take_size();
        if (kind == 5) options.key_lengths = indices("b", size_of('k'));
        if (kind == 6) options.mask = operand_of(take_flag() ? WK_BOOL : call_dtype(), take_flag() ? "lk" : "b11k");
        if (kind < 7) continue;

        set_size('t', (int64_t)((uint64_t)size_of('l') + (uint64_t)size_of('k') - 1));
        if (kind != 7) options.relative_keys = operand("hrd");
        if (kind != 8) options.relative_queries = operand("1rd");
        if (take_flag()) options.relative_buckets = indices("t", size_of('r'));
    }
    return options;
}

wk_tensor *call_attention(void) {
    const bool is_flat = take_heads();
    wk_tensor *q = operand(is_flat ? "blp" : "bhld");
    wk_tensor *k = operand(is_flat ? "bkq" : "bgkd");
    wk_tensor *v = operand(is_flat ? "bkq" : "bgkd");
    if (take_flag()) {
        const wk_attention_options options = take_attention(is_flat);
        return wk_attention(q, k, v, &options);
    }

    set_size('s', (int64_t)((uint64_t)size_of('d') + 1));
    return wk_linear_attention(
        q, k, v,
        WK_OPTIONS(wk_linear_attention_options, .feature_map = (wk_feature_map)take_enum(3), .causal = take_flag(),
                   .unnormalized = take_flag(), .epsilon = take_real_or_zero(),
                   .lengths = take_flag() ? indices("b", size_of('k')) : NULL,
                   .state = take_flag() ? operand_of(WK_F32, "bgsd") : NULL, .heads = is_flat ? size_of('h') : 0));
}

wk_tensor *call_cache(void) {
    const bool is_flat = take_heads();
    if (take_below(4) == 3) return wk_cache_write_(operand("bgkd"), operand("bgld"), indices("b", 2));

    const wk_kv_cache_options *options =
        WK_OPTIONS(wk_kv_cache_options, .batch = size_of('b'), .limit = take_flag() ? take_size() : 0);
    wk_kv_cache *cache = wk_kv_cache_new(wk_device_open("cpu"), call_dtype(), size_of('g'), size_of('d'), options);
    if (!cache) return wk_error_tensor();

    const int64_t sequence = take_flag() ? take_integer() : WK_ALL_SEQUENCES;
    if (sequence != WK_ALL_SEQUENCES) set_size('b', 1);
    for (unsigned count = 1 + take_below(4); count > 0; count--) {
        const char *letters = is_flat ? "bkq" : "bgkd";
        const unsigned kind = take_below(4);
        const wk_status status = kind == 3   ? wk_kv_cache_reserve(cache, take_size())
                                 : kind == 2 ? wk_kv_cache_rewind(cache, sequence, take_size())
                                             : wk_kv_cache_append(cache, sequence, operand(letters), operand(letters));
        went_well(status == WK_OK);
    }

    const wk_attention_options attention = take_attention(is_flat);
    wk_tensor *result = take_below(4) == 3
                            ? (take_flag() ? wk_kv_cache_keys : wk_kv_cache_values)(cache, sequence)
                            : wk_kv_cache_attend(cache, sequence, operand(is_flat ? "blp" : "bhld"), &attention);
    wk_kv_cache_free(cache);
    return result;
}

wk_tensor *call_norm(void) {
    switch (take_below(5)) {
    case 0:
        return wk_rms_norm(any_tensor(), optional("c"), take_real());
    case 1:
        return wk_layer_norm(any_tensor(), optional("c"), optional("c"), take_real());
    case 2:
        return wk_add_layer_norm(operand("abc"), operand("abc"), optional("c"), optional("c"), take_real());
    case 3:
        return wk_group_norm(operand(take_flag() ? "bc" : "bchw"), take_size(), optional("c"), optional("c"),
                             take_real());
    default:
        return wk_batch_norm(operand(take_flag() ? "bc" : "bchw"), optional("c"), optional("c"), optional("c"),
                             optional("c"), take_flag(), take_real(), take_real());
    }
}

wk_tensor *call_loss(void) {
    const wk_reduction reduction = (wk_reduction)take_enum(3);
    const unsigned kind = take_below(6);
    if (kind == 0) return (take_flag() ? wk_mse_loss : wk_l1_loss)(any_tensor(), any_tensor(), reduction);
    if (kind == 1)
        return (take_flag() ? wk_huber_loss : wk_smooth_l1_loss)(any_tensor(), any_tensor(), take_real(), reduction);
    if (kind == 2) return wk_binary_cross_entropy(operand("bc"), operand("bc"), optional("c"), reduction);
    if (kind == 3)
        return wk_binary_cross_entropy_with_logits(operand("bc"), operand("bc"), optional("c"), optional("c"),
                                                   reduction);

    static const char *const inputs[] = {"bc", "c", "bchw"};
    static const char *const targets[] = {"b", "", "bhw"};
    const unsigned form = take_below(3);
    return (kind == 4 ? wk_cross_entropy : wk_nll_loss)(
        operand(inputs[form]), take_below(4) == 3 ? operand(inputs[form]) : indices(targets[form], size_of('c')),
        WK_OPTIONS(wk_class_loss_options, .weight = optional("c"), .label_smoothing = take_real_or_zero(),
                   .ignore_index = take_integer(), .has_ignore_index = take_flag(), .f32_result = take_flag(),
                   .reduction = reduction));
}

static wk_shape take_setting(int rank) {
    return take_below(3) == 2 ? take_sizes(take_flag() ? rank : 1) : WK_SHAPE();
}

static wk_tensor *convolve(wk_tensor *x, int rank) {
    const bool transposed = take_flag();
    const wk_conv_options *options = WK_OPTIONS(
        wk_conv_options, .stride = take_setting(rank), .padding = take_setting(rank), .dilation = take_setting(rank),
        .output_padding = transposed ? take_setting(rank) : WK_SHAPE(), .groups = size_of('g'));
    set_size('o', times(size_of('g'), size_of('p')));

    if (rank == 1)
        return (transposed ? wk_conv_transpose1d : wk_conv1d)(x, operand(transposed ? "cpk" : "oik"), optional("o"),
                                                              options);
    return (transposed ? wk_conv_transpose2d : wk_conv2d)(x, operand(transposed ? "cpjk" : "oijk"), optional("o"),
                                                          options);
}

wk_tensor *call_spatial(void) {
    typedef wk_tensor *(*pooling)(wk_tensor *, wk_shape, const wk_pool_options *);
    static const pooling poolings[2][2] = {{wk_max_pool1d, wk_avg_pool1d}, {wk_max_pool2d, wk_avg_pool2d}};

    const int rank = 1 + take_flag();
    set_size('g', take_flag() ? take_size() : 1);
    set_size('c', times(size_of('g'), size_of('i')));
    wk_tensor *x = operand((rank == 1 ? "bcw" : "bchw") + (take_below(8) == 7));

    switch (take_below(5)) {
    case 0:
        return poolings[rank - 1][take_flag()](x, take_sizes(rank),
                                               WK_OPTIONS(wk_pool_options, .stride = take_setting(rank),
                                                          .padding = take_setting(rank), .dilation = take_setting(rank),
                                                          .ceil_mode = take_flag(), .exclude_padding = take_flag()));
    case 1:
        return (rank == 1 ? wk_adaptive_avg_pool1d : wk_adaptive_avg_pool2d)(x, take_sizes(rank));
    case 2:
        return wk_interpolate(x, take_sizes(rank),
                              WK_OPTIONS(wk_interpolate_options, .scales = {take_real_or_zero(), take_real_or_zero()},
                                         .mode = (wk_interpolate_mode)take_enum(4), .align_corners = take_flag(),
                                         .antialias = take_flag()));
    default:
        return convolve(x, rank);
    }
}

static wk_layer *add_layer(wk_module *module, wk_tensor **x) {
    const int64_t in = size_of('c');
    const unsigned kind = take_below(9);
    *x = kind == 0 ? indices("ab", in) : operand(kind < 4 ? "bchw" : "abc");

    switch (kind) {
    case 0:
        return wk_embedding_layer(
            module, "a", in, take_size(),
            WK_OPTIONS(wk_embedding_layer_options, .has_padding_index = take_flag(), .padding_index = take_integer()));
    case 1:
        return wk_conv_layer(module, "a", in, take_size(), take_sizes(2),
                             WK_OPTIONS(wk_conv_layer_options, .stride = take_setting(2), .padding = take_setting(2),
                                        .groups = take_flag() ? take_size() : 0, .transposed = take_flag()));
    case 2:
        return wk_group_norm_layer(module, "a", take_size(), in, NULL);
    case 3:
        return wk_batch_norm_layer(module, "a", in, WK_OPTIONS(wk_norm_layer_options, .momentum = take_real_or_zero()));
    case 4:
        return (take_flag() ? wk_layer_norm_layer : wk_rms_norm_layer)(module, "a", in, NULL);
    case 5:
        return wk_linear_layer(module, "a", in, take_size(), NULL);
    case 6:
        return wk_lora_layer(
            module, "a", weight("nc"), optional("n"), take_size(),
            WK_OPTIONS(wk_lora_layer_options, .alpha = take_real_or_zero(), .dropout = take_real_or_zero()));
    case 7:
        return wk_dropout_layer(module, take_real());
    default:
        // It takes a step for each of x's rows, however empty they are.
        if (wk_size(*x, 0) > 64 || wk_size(*x, 1) > 64) *x = wk_number(0);
        return wk_recurrent_layer(module, "a", (wk_cell)take_enum(2), in, take_size(),
                                  WK_OPTIONS(wk_recurrent_options, .layers = take_enum(4), .bidirectional = take_flag(),
                                             .batch_first = take_flag(), .dropout = take_real_or_zero()));
    }
}

static void train(const wk_module *module, wk_tensor *output) {
    wk_optimizer *optimizer = wk_optimizer_new(
        module, (wk_algorithm)take_enum(3),
        WK_OPTIONS(wk_optimizer_options, .momentum = take_real_or_zero(), .max_grad_norm = take_real_or_zero(),
                   .loss_scale = take_real_or_zero(), .warmup_steps = take_size(), .decay_steps = take_size()));
    if (went_well(optimizer)) {
        if (take_flag()) wk_optimizer_set(optimizer, NULL, (wk_setting)take_enum(WK_SETTING_DECAY + 1), take_real());
        went_well(wk_optimizer_backward(optimizer, wk_sum(output, WK_ALL_AXES, false)) == WK_OK);
        went_well(wk_optimizer_step(optimizer, WK_OPTIONS(wk_step_options, .gradient_factor = take_real_or_zero())) ==
                  WK_OK);
    }
    wk_optimizer_free(optimizer);
}

wk_tensor *call_layer(void) {
    wk_module *module = wk_module_new(wk_device_open("cpu"), WK_OPTIONS(wk_module_options, .dtype = call_dtype()));
    wk_tensor *x;
    const wk_layer *layer = add_layer(module, &x);
    wk_tensor *output = wk_forward(layer, x);
    if (take_flag()) train(module, output);
    wk_module_free(module);
    return output;
}
