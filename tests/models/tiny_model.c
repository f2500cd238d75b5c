// Writes the tiny model's files.
#include "models/tiny_model.h"

#include <stdio.h>
#include <string.h>

static tiny_weights weights_in_use;

static void fill(float *values, size_t bytes, float centre, float spread) {
    static uint32_t random = 1;
    for (size_t i = 0; i < bytes / sizeof *values; i++) {
        random = random * 1664525 + 1013904223;
        values[i] = centre + spread * ((float)(random >> 8) * 0x1p-23f - 1);
    }
}

tiny_weights *random_weights(void) {
    tiny_weights *weights = &weights_in_use;
    fill((float *)weights, sizeof *weights, 0, 0.35f);

    fill(weights->norm, sizeof weights->norm, 1, 0.3f);
    for (tiny_layer *layer = weights->layers; layer < weights->layers + LAYERS; layer++) {
        fill(layer->attention_norm, sizeof layer->attention_norm, 1, 0.3f);
        fill(layer->feed_forward_norm, sizeof layer->feed_forward_norm, 1, 0.3f);
    }
    return weights;
}

tiny_weights *counting_weights(void) {
    tiny_weights *weights = &weights_in_use;
    memset(weights, 0, sizeof *weights);

    for (int token = 0; token < VOCABULARY; token++) {
        weights->embeddings[token * WIDTH + token] = 1;
        weights->norm[token] = 1;
        weights->head[(token + 1) % VOCABULARY * WIDTH + token] = 10;
    }
    return weights;
}

typedef struct header_text {
    char text[8192];
    size_t length;
    size_t offset;
} header_text;

// Tensors are listed in the order of tiny_weights' fields. A vector has no columns.
static void list_tensor(header_text *header, const char *prefix, const char *module, int rows, int columns) {
    char shape[32];
    snprintf(shape, sizeof shape, columns ? "%d, %d" : "%d", rows, columns);

    const size_t end = header->offset + sizeof(float) * (size_t)rows * (size_t)(columns ? columns : 1);
    header->length += (size_t)snprintf(header->text + header->length, sizeof header->text - header->length,
                                       "%c\"%s%s.weight\": {\"dtype\": \"F32\", \"shape\": [%s], "
                                       "\"data_offsets\": [%zu, %zu]}",
                                       header->length ? ',' : '{', prefix, module, shape, header->offset, end);
    header->offset = end;
}

static void list_layer(header_text *header, int index) {
    char prefix[32];
    snprintf(prefix, sizeof prefix, "model.layers.%d.", index);

    list_tensor(header, prefix, "input_layernorm", WIDTH, 0);
    list_tensor(header, prefix, "self_attn.q_proj", WIDTH, WIDTH);
    list_tensor(header, prefix, "self_attn.k_proj", KV_HEADS * HEAD_DIM, WIDTH);
    list_tensor(header, prefix, "self_attn.v_proj", KV_HEADS * HEAD_DIM, WIDTH);
    list_tensor(header, prefix, "self_attn.o_proj", WIDTH, WIDTH);
    list_tensor(header, prefix, "post_attention_layernorm", WIDTH, 0);
    list_tensor(header, prefix, "mlp.gate_proj", INNER, WIDTH);
    list_tensor(header, prefix, "mlp.up_proj", INNER, WIDTH);
    list_tensor(header, prefix, "mlp.down_proj", WIDTH, INNER);
}

static void write_weights(const tiny_weights *weights) {
    header_text header = {0};
    list_tensor(&header, "model.", "embed_tokens", VOCABULARY, WIDTH);
    for (int index = 0; index < LAYERS; index++) list_layer(&header, index);
    list_tensor(&header, "model.", "norm", WIDTH, 0);
    list_tensor(&header, "", "lm_head", VOCABULARY, WIDTH);
    assert_int_equal(header.offset, sizeof *weights);

    static struct {
        uint64_t header_bytes;
        char header[sizeof header.text];
        tiny_weights weights;
    } file;
    file.header_bytes = sizeof file.header;
    memset(file.header, ' ', sizeof file.header);
    memcpy(file.header, header.text, header.length);
    file.header[header.length] = '}';
    file.weights = *weights;
    write_bytes(TINY "/model.safetensors", &file, sizeof file);
}

#define SPECIAL(id, name)                                                                                              \
    "{\"id\": " #id ", \"content\": \"" name "\", \"special\": true, \"normalized\": false, "                          \
    "\"single_word\": false, \"lstrip\": false, \"rstrip\": false}"

static void write_tokenizer(void) {
    char letters[512];
    for (int id = 0, length = 0; id < 26; id++)
        length += snprintf(letters + length, sizeof letters - (size_t)length, "\"%c\": %d, ", 'a' + id, id);

    char text[2048];
    snprintf(
        text, sizeof text,
        "{\"added_tokens\": [%s, %s, %s],"
        " \"decoder\": {\"type\": \"Sequence\", \"decoders\": [{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}]},"
        " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [],"
        " \"vocab\": {%s\"<0xC3>\": 26, \"<0xA9>\": 27, \"!\": 28, \"<1>\": 29, \"<2>\": 30, \"<3>\": 31}}}",
        SPECIAL(29, "<1>"), SPECIAL(30, "<2>"), SPECIAL(31, "<3>"), letters);
    write_text(TINY "/tokenizer.json", text);
}

// Of two members with one key, the last counts.
void write_config(const char *settings) {
    char text[2048];
    snprintf(text, sizeof text,
             "{\"model_type\": \"llama\", \"vocab_size\": %d, \"hidden_size\": %d, \"intermediate_size\": %d,"
             " \"num_hidden_layers\": %d, \"num_attention_heads\": %d, \"num_key_value_heads\": %d,"
             " \"max_position_embeddings\": %d, \"eos_token_id\": null, %s \"use_cache\": true}",
             VOCABULARY, WIDTH, INNER, LAYERS, HEADS, KV_HEADS, CONTEXT, settings);
    write_text(TINY "/config.json", text);
}

void write_model(const tiny_weights *weights, const char *settings) {
    write_config(settings);
    write_weights(weights);
    write_tokenizer();
}

void write_chat_template(void) {
    write_text(TINY "/chat_template.jinja",
               "{% for message in messages %}{{ 'x' if message.role == 'assistant' else 'u' }}{{ message.content }}<1>"
               "{% endfor %}{% if add_generation_prompt %}x{% endif %}");
}

wk_model *try_model(wk_model_options *options) {
    wk_model_options defaults = {.size = sizeof defaults};
    if (!options) options = &defaults;
    if (!options->device) options->device = test_device();

    wk_source *source = wk_source_open(TINY, NULL);
    assert_non_null(source);
    wk_model *model = wk_model_open(source, options);
    wk_source_close(source);
    return model;
}

wk_state *open_state(int64_t batch) {
    wk_model *model = try_model(NULL);
    if (!model) fail_msg("%s", wk_last_error());

    wk_state *state = wk_state_new(model, WK_OPTIONS(wk_state_options, .batch = batch));
    wk_model_close(model);
    assert_non_null(state);
    return state;
}

wk_tokenizer *open_tokenizer(void) {
    wk_source *source = wk_source_open(TINY, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_source_close(source);
    if (!tokenizer) fail_msg("%s", wk_last_error());
    return tokenizer;
}
