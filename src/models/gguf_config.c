// Reading a GGUF header's settings as the config.json that an architecture is defined by.
#include <inttypes.h>
#include <math.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "formats/json.h"
#include "hub/paths.h"
#include "models/architecture.h"
#include "models/gguf.h"

#define ARCHITECTURES "llama qwen2 qwen3 gpt2 phi2"

// Those that are read below, and last those that change nothing in these architectures.
#define KNOWN_SETTINGS                                                                                                 \
    "vocab_size context_length embedding_length feed_forward_length block_count expert_count attention.causal "        \
    "attention.head_count attention.head_count_kv attention.key_length attention.value_length "                        \
    "attention.layer_norm_epsilon attention.layer_norm_rms_epsilon attention.sliding_window "                          \
    "attention.sliding_window_pattern rope.dimension_count rope.freq_base rope.scale_linear rope.scaling.type "        \
    "rope.scaling.factor rope.scaling.original_context_length rope.scaling.attn_factor "                               \
    "rope.scaling.yarn_attn_factor rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow "                           \
    "rope.scaling.yarn_truncate "                                                                                      \
    "rope.scaling.finetuned expert_used_count pooling_type tensor_data_layout use_parallel_residual"

typedef struct translation {
    wk_config from;
    const char *architecture;
    const wk_gguf *header;
    const wk_weights *weights;
    json_object *to;
} translation;

#define KEY(job, setting) wk_gguf_key_of((job)->architecture, setting).text

static void set(const translation *job, json_object *object, const char *key, json_object *value) {
    if (!wk_json_set(object, key, value)) wk_config_fail(job->from, WK_NO_MEMORY, "out of memory");
}

static void append(const translation *job, json_object *list, json_object *value) {
    if (!wk_json_append(list, value)) wk_config_fail(job->from, WK_NO_MEMORY, "out of memory");
}

// A size with a fallback of 0 is required.
static int64_t copy_size(const translation *job, const char *setting, const char *key, int64_t fallback) {
    if (wk_config_count(job->from, KEY(job, setting)) > 1) wk_config_refuse(job->from, KEY(job, setting));
    const int64_t size = wk_config_size(job->from, KEY(job, setting), fallback);
    if (!size) wk_config_fail(job->from, WK_CORRUPT, "\"%s\" is missing", KEY(job, setting));

    set(job, job->to, key, json_object_new_int64(size));
    return size ? size : 1;
}

static void copy_number(const translation *job, const char *setting, json_object *to, const char *key,
                        double fallback) {
    set(job, to, key, json_object_new_double(wk_config_number(job->from, KEY(job, setting), fallback)));
}

static void refuse_unless(const translation *job, const char *setting, double wanted) {
    if (wk_config_number(job->from, KEY(job, setting), wanted) != wanted)
        wk_config_refuse(job->from, KEY(job, setting));
}

static void refuse_unknown_settings(const translation *job) {
    if (!wk_config_flag(job->from, KEY(job, "attention.causal"), true))
        wk_config_refuse(job->from, KEY(job, "attention.causal"));
    refuse_unless(job, "expert_count", 0);

    const wk_gguf_key prefix = wk_gguf_key_of(job->architecture, "");
    json_object_iter entry;
    json_object_object_foreachC(job->from.object, entry) {
        if (wk_starts_with(entry.key, prefix.text) &&
            !wk_span_is_among(wk_span_of(entry.key + strlen(prefix.text)), KNOWN_SETTINGS))
            wk_config_refuse(job->from, entry.key);
    }
}

static void copy_yarn(const translation *job, json_object *rope, double factor) {
    const int64_t trained = wk_config_size(job->from, KEY(job, "rope.scaling.original_context_length"), 0);
    if (trained) set(job, rope, "original_max_position_embeddings", json_object_new_int64(trained));
    copy_number(job, "rope.scaling.yarn_beta_fast", rope, "beta_fast", 0);
    copy_number(job, "rope.scaling.yarn_beta_slow", rope, "beta_slow", 0);
    set(job, rope, "truncate",
        json_object_new_boolean(wk_config_flag(job->from, KEY(job, "rope.scaling.yarn_truncate"), true)));

    const double usual = factor > 1 ? 1 + 0.1 * log(factor) : 1;
    const double magnitude = wk_config_number(job->from, KEY(job, "rope.scaling.yarn_attn_factor"), usual) *
                             wk_config_number(job->from, KEY(job, "rope.scaling.attn_factor"), 1);
    set(job, rope, "attention_factor", json_object_new_double(magnitude));
}

// A factor with no type is linear, and a factor of 0 is none.
static void copy_rope(const translation *job) {
    const char *type = wk_config_text(job->from, KEY(job, "rope.scaling.type"), "linear");
    if (!wk_span_is_among(wk_span_of(type), "none linear yarn"))
        wk_config_refuse(job->from, KEY(job, "rope.scaling.type"));

    const double older = wk_config_number(job->from, KEY(job, "rope.scale_linear"), 0);
    const double given = wk_config_number(job->from, KEY(job, "rope.scaling.factor"), older);
    const double factor = given == 0 || strcmp(type, "none") == 0 ? 1 : given;
    const bool is_yarn = strcmp(type, "yarn") == 0;

    json_object *rope = json_object_new_object();
    copy_number(job, "rope.freq_base", rope, "rope_theta", 10000);
    set(job, rope, "rope_type", json_object_new_string(is_yarn ? "yarn" : "linear"));
    set(job, rope, "factor", json_object_new_double(factor));
    if (is_yarn)
        copy_yarn(job, rope, factor);
    else
        refuse_unless(job, "rope.scaling.attn_factor", 1);
    set(job, job->to, "rope_parameters", rope);
}

// Returns whether any layer may have a window.
static bool copy_windows(const translation *job, int64_t layers) {
    const int64_t window = wk_config_integer(job->from, KEY(job, "attention.sliding_window"), 0, 0, INT32_MAX);
    if (!window || window > WK_MAX_CONFIG_SIZE) return false;

    const wk_gguf_key key = wk_gguf_key_of(job->architecture, "attention.sliding_window_pattern");
    const wk_gguf_entry *pattern = wk_gguf_find(job->header, key.text);
    if (pattern && (pattern->type != WK_GGUF_BOOL || pattern->count != (size_t)layers))
        wk_config_refuse(job->from, key.text);

    json_object *types = json_object_new_array();
    for (int64_t layer = 0; layer < layers && layer < WK_MAX_LAYERS && *job->from.status == WK_OK; layer++) {
        const bool slides = !pattern || wk_gguf_number(pattern, (size_t)layer) != 0;
        append(job, types, json_object_new_string(slides ? "sliding_attention" : "full_attention"));
    }
    set(job, job->to, "layer_types", types);
    set(job, job->to, "sliding_window", json_object_new_int64(window));
    set(job, job->to, "use_sliding_window", json_object_new_boolean(true));
    return true;
}

static void set_if_stored(const translation *job, const char *key, const char *tensor) {
    if (wk_weights_has(job->weights, tensor)) set(job, job->to, key, json_object_new_boolean(true));
}

// Returns the model's type. Mistral is a Llama with a window.
static const char *copy_llama(const translation *job, int64_t heads, int64_t width, int64_t layers) {
    copy_size(job, "feed_forward_length", "intermediate_size", 0);
    copy_size(job, "attention.head_count_kv", "num_key_value_heads", heads);
    copy_number(job, "attention.layer_norm_rms_epsilon", job->to, "rms_norm_eps", NAN);

    const int64_t head_dim = copy_size(job, "attention.key_length", "head_dim", width / heads);
    refuse_unless(job, "attention.value_length", (double)head_dim);
    refuse_unless(job, "rope.dimension_count", (double)head_dim);
    copy_rope(job);

    set_if_stored(job, "attention_bias", "blk.0.attn_q.bias");
    set_if_stored(job, "mlp_bias", "blk.0.ffn_up.bias");
    const bool has_windows = copy_windows(job, layers);
    return has_windows && strcmp(job->architecture, "llama") == 0 ? "mistral" : job->architecture;
}

static const char *copy_gpt2(const translation *job, int64_t heads, int64_t width) {
    copy_size(job, "feed_forward_length", "n_inner", 4 * width);
    copy_number(job, "attention.layer_norm_epsilon", job->to, "layer_norm_epsilon", NAN);
    refuse_unless(job, "attention.head_count_kv", (double)heads);
    refuse_unless(job, "attention.sliding_window", 0);
    return job->architecture;
}

static const char *copy_phi(const translation *job, int64_t heads, int64_t width) {
    copy_size(job, "feed_forward_length", "intermediate_size", 0);
    copy_size(job, "attention.head_count_kv", "num_key_value_heads", heads);
    copy_number(job, "attention.layer_norm_epsilon", job->to, "layer_norm_eps", NAN);
    refuse_unless(job, "attention.sliding_window", 0);

    const int64_t head_dim = copy_size(job, "attention.key_length", "head_dim", width / heads);
    refuse_unless(job, "attention.value_length", (double)head_dim);
    copy_rope(job);

    // The share is rounded down to whole channels, so half a channel more keeps it from falling short.
    const double turned = (double)wk_config_size(job->from, KEY(job, "rope.dimension_count"), head_dim);
    set(job, job->to, "partial_rotary_factor", json_object_new_double((turned + 0.5) / (double)head_dim));
    return "phi";
}

static void append_token(const translation *job, json_object *list, const char *key) {
    const int64_t id = wk_config_integer(job->from, key, -1, -1, UINT32_MAX);
    if (id >= 0 && id <= INT32_MAX) append(job, list, json_object_new_int64(id));
}

// Most files name one end token where the model has several, so llama.cpp also goes by the spelling of control tokens.
static void append_usual_ends(const translation *job, json_object *list) {
    const wk_gguf_entry *tokens = wk_gguf_find(job->header, "tokenizer.ggml.tokens");
    const wk_gguf_entry *types = wk_gguf_find(job->header, "tokenizer.ggml.token_type");
    if (!tokens || !types || tokens->type != WK_GGUF_STRING || types->type != WK_GGUF_I32) return;

    const char *item = tokens->items;
    for (size_t id = 0; id < tokens->count && id < types->count; id++) {
        const wk_span text = wk_gguf_next_string(&item);
        if (wk_gguf_number(types, id) == WK_TOKEN_CONTROL &&
            wk_span_is_among(text, "<|eot_id|> <|eom_id|> <|end_of_text|> <|im_end|> <|endoftext|>"))
            append(job, list, json_object_new_int64((int64_t)id));
    }
}

static void copy_end_tokens(const translation *job) {
    const char *list_key = "tokenizer.ggml.eos_token_ids";
    json_object *list = json_object_new_array();
    append_token(job, list, "tokenizer.ggml.eos_token_id");
    append_token(job, list, "tokenizer.ggml.eot_token_id");
    append_token(job, list, "tokenizer.ggml.eom_token_id");

    for (size_t i = 0; i < wk_config_count(job->from, list_key); i++)
        append(job, list, json_object_new_int(wk_config_token_at(job->from, list_key, i)));
    if (!wk_config_has(job->from, list_key)) append_usual_ends(job, list);

    // With none, the architecture's own holds.
    if (list && !json_object_array_length(list))
        json_object_put(list);
    else
        set(job, job->to, "eos_token_id", list);
}

static void translate(const translation *job) {
    refuse_unknown_settings(job);

    const wk_shape table = wk_weights_shape(job->weights, WK_GGUF_EMBEDDINGS);
    if (table.rank != 2)
        wk_config_fail(job->from, WK_CORRUPT, "the weight " WK_GGUF_EMBEDDINGS " is %s",
                       table.rank < 0 ? "missing" : "not a matrix");
    set(job, job->to, "vocab_size", json_object_new_int64(table.sizes[0]));
    set(job, job->to, "tie_word_embeddings", json_object_new_boolean(!wk_weights_has(job->weights, WK_GGUF_OUTPUT)));

    const wk_gguf_entry *tokens = wk_gguf_find(job->header, "tokenizer.ggml.tokens");
    if (tokens && tokens->count > (size_t)table.sizes[0])
        wk_config_fail(job->from, WK_CORRUPT, "the tokenizer has %zu tokens, but the model only %" PRId64,
                       tokens->count, table.sizes[0]);

    copy_size(job, "context_length", "max_position_embeddings", 0);
    const int64_t width = copy_size(job, "embedding_length", "hidden_size", 0);
    const int64_t heads = copy_size(job, "attention.head_count", "num_attention_heads", 0);
    const int64_t layers = copy_size(job, "block_count", "num_hidden_layers", 0);

    const bool is_gpt2 = strcmp(job->architecture, "gpt2") == 0;
    const bool is_phi = strcmp(job->architecture, "phi2") == 0;
    const char *type = is_gpt2  ? copy_gpt2(job, heads, width)
                       : is_phi ? copy_phi(job, heads, width)
                                : copy_llama(job, heads, width, layers);
    set(job, job->to, "model_type", json_object_new_string(type));
    copy_end_tokens(job);
}

wk_config wk_gguf_config(wk_model *model, const wk_gguf *header, const wk_weights *weights, wk_status *status) {
    translation job = {.from = {header->settings, header->path, status}, .header = header, .weights = weights};
    job.architecture = wk_config_text(job.from, "general.architecture", "");
    if (!*job.architecture) wk_config_fail(job.from, WK_CORRUPT, "\"general.architecture\" is missing");
    if (!wk_span_is_among(wk_span_of(job.architecture), ARCHITECTURES))
        wk_config_fail(job.from, WK_UNSUPPORTED, "the architecture is \"%.80s\"; Wick runs " ARCHITECTURES,
                       job.architecture);

    const char *kind = wk_config_text(job.from, "general.type", "model");
    if (strcmp(kind, "model") != 0) wk_config_fail(job.from, WK_UNSUPPORTED, "it holds no model, but \"%.80s\"", kind);

    job.to = json_object_new_object();
    if (*status == WK_OK) translate(&job);

    // Conversion reorders a Llama's query and key rows, back to the pairing that Meta's own checkpoints have.
    model->pairing = strcmp(job.architecture, "llama") == 0 ? WK_ROPE_ADJACENT : WK_ROPE_HALVES;
    return (wk_config){job.to, header->path, status};
}

static wk_status apply_rope_factors(wk_model *model, const char *path) {
    const int64_t pairs = wk_numel(model->constants);
    wk_tensor *stored = wk_weights_get_constant(model->parameters.weights, WK_GGUF_ROPE_FACTORS);
    if (wk_check(stored) != WK_OK) return wk_last_status();

    float factors[WK_MAX_HEAD_DIM / 2];
    bool is_sound = wk_rank(stored) == 1 && wk_numel(stored) == pairs &&
                    wk_read(wk_cast(stored, WK_F32), factors, (size_t)pairs * sizeof *factors) == WK_OK;
    for (int64_t pair = 0; is_sound && pair < pairs; pair++) is_sound = isfinite(factors[pair]) && factors[pair] > 0;
    if (!is_sound)
        return wk_fail(WK_CORRUPT, "%s: " WK_GGUF_ROPE_FACTORS " must hold %" PRId64 " numbers above 0", path, pairs);

    // Dividing here keeps the last bit the same on every device.
    float frequencies[WK_MAX_HEAD_DIM / 2];
    if (wk_read(model->constants, frequencies, (size_t)pairs * sizeof *factors) != WK_OK) return wk_last_status();
    for (int64_t pair = 0; pair < pairs; pair++) frequencies[pair] /= factors[pair];
    return wk_write(model->constants, frequencies, (size_t)pairs * sizeof *factors);
}

static bool is_parameter(const wk_parameters *parameters, const char *name) {
    for (size_t i = 0; i < parameters->count; i++)
        if (strcmp(parameters->items[i].stored_name, name) == 0) return true;
    return false;
}

wk_status wk_take_other_gguf_tensors(wk_model *model, const char *path) {
    const wk_weights *weights = model->parameters.weights;
    wk_status status = WK_OK;

    for (int64_t index = 0; index < wk_weights_count(weights) && status == WK_OK; index++) {
        const char *name = wk_weights_name(weights, index);
        if (model->constants && strcmp(name, WK_GGUF_ROPE_FACTORS) == 0)
            status = apply_rope_factors(model, path);
        else if (!is_parameter(&model->parameters, name))
            status = wk_fail(WK_UNSUPPORTED, "%s: the tensor %s has no place in Wick's %s with these settings", path,
                             name, model->architecture->type);
    }
    return status;
}
