// Loading: weights, models, tokenizers, chat templates, images and downloads.
#include <string.h>

#include "faults/scenario.h"
#include "hub/mock_hub.h"

#define FIXTURE(name) TESTS "formats/fixtures/" name

static void load_weights(const char *path) {
    wk_weights *weights;
    while (again(weights = wk_weights_open(path))) continue;

    for (int64_t i = 0; i < wk_weights_count(weights); i++) {
        const char *name = wk_weights_name(weights, i);
        note_text(name);
        while (again(noted(wk_weights_get(weights, name)))) continue;
    }
    for (int64_t i = 0; i < wk_weights_metadata_count(weights); i++) {
        note_text(wk_weights_metadata_key(weights, i));
        note_text(wk_weights_metadata(weights, wk_weights_metadata_key(weights, i)));
    }
    wk_weights_close(weights);
}

static void load_and_run(const char *name, wk_model_options *options) {
    wk_source *source = source_of(name);
    wk_model *model = model_of(source, options);
    wk_source_close(source);

    size_t count;
    const int32_t *end_tokens = wk_model_end_tokens(model, &count);
    note(end_tokens, count * sizeof *end_tokens);
    note_number(wk_model_size(model, WK_MODEL_WEIGHT_BYTES));

    wk_state *state;
    while (again(state = wk_state_new(model, NULL))) continue;
    while (again(noted(wk_state_feed(state, (int32_t[]){3, 1, 4}, 3, NULL)))) wk_state_rewind(state, 0, 0);
    wk_state_free(state);
    wk_model_close(model);
}

static void load_model(const char *name) {
    load_and_run(name, WK_OPTIONS(wk_model_options, .dtype = WK_F32));
}

static void load_quantized(const char *name) {
    load_and_run(name, WK_OPTIONS(wk_model_options, .quantization = "Q8_0"));
}

static void load_config(const char *name) {
    load_and_run(name, WK_OPTIONS(wk_model_options, .random_weights = true));
}

static void note_encoding(const wk_encoding *encoding) {
    for (; encoding; encoding = wk_encoding_next(encoding)) {
        const size_t bytes = wk_encoding_length(encoding) * sizeof(int32_t);
        note(wk_encoding_ids(encoding), bytes);
        for (wk_token_detail detail = 0; detail <= WK_DETAIL_SUBWORD; detail++)
            note(wk_encoding_detail(encoding, detail), bytes);
    }
}

static void decode_both_ways(const wk_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    char *text;
    while (again(text = wk_decode(tokenizer, ids, count, NULL, NULL))) continue;
    note_text(text);
    wk_free(text);

    wk_decoder *decoder;
    const char *piece;
    while (again(decoder = wk_decoder_new(tokenizer, ids, 1, NULL))) continue;
    for (size_t i = 1; i <= count; i++) {
        while (again(piece = i < count ? wk_decoder_push(decoder, ids[i], NULL) : wk_decoder_finish(decoder, NULL)))
            continue;
        note_text(piece);
    }
    wk_decoder_free(decoder);
}

static void load_tokenizer(const char *name) {
    static const char text[] = "<s>a abb  wick 333 Cafe\xCC\x81 \xD1\x9C<x> lamp<end> ab";
    wk_source *source = source_of(name);
    wk_tokenizer *tokenizer = tokenizer_of(source);
    wk_source_close(source);

    note_number(wk_tokenizer_size(tokenizer));
    for (wk_special_token job = 0; job <= WK_SPECIAL_MASK; job++) note_number(wk_special_token_id(tokenizer, job));

    wk_encoding *encoding;
    const wk_encode_options *pairs = WK_OPTIONS(wk_encode_options, .details = true, .pair = "ab", .pair_length = 2,
                                                .windows = true, .max_length = 12, .truncation = WK_TRUNCATE_FIRST);
    while (again(encoding = wk_encode(tokenizer, text, strlen(text), pairs))) continue;
    note_encoding(encoding);
    wk_encoding_free(encoding);

    while (again(encoding = wk_encode(tokenizer, text, strlen(text), NULL))) continue;
    decode_both_ways(tokenizer, wk_encoding_ids(encoding), wk_encoding_length(encoding));
    wk_encoding_free(encoding);
    wk_tokenizer_close(tokenizer);
}

static void load_template(const char *name) {
    wk_source *source = source_of(name);
    wk_chat *chat;
    while (again(chat = wk_chat_open(source))) continue;
    wk_source_close(source);

    static const char *const messages[][2] = {
        {"system", " Be brief. "}, {"user", "Hi"}, {"assistant", "<think>\nHm\n</think>\nHello"}, {"user", "Bye"}};
    for (size_t i = 0; i < COUNT(messages); i++)
        while (again(wk_chat_add(chat, messages[i][0], messages[i][1], strlen(messages[i][1])) == WK_OK)) continue;

    char *prompt;
    while (again(prompt = wk_chat_render(chat, WK_OPTIONS(wk_chat_options, .time = 1e9), NULL))) continue;
    note_text(prompt);
    wk_free(prompt);
    wk_chat_close(chat);
}

static void load_image(const char *path) {
    const wk_image_preparation *steps =
        WK_OPTIONS(wk_image_preparation, .shortest_edge = 8, .crop_height = 6, .crop_width = 6);
    wk_tensor *image;
    while (again(noted(image = wk_image_load(path, NULL)))) continue;
    while (again(noted(wk_image_prepare(image, wk_device_open("cpu"), steps)))) continue;
}

static void download(const char *name) {
    remove_folder("home");
    wk_source *source = source_of(name);
    for (const char *const *file = (const char *[]){"config.json", WEIGHTS, NULL}; *file; file++) {
        const char *path;
        while (again(wk_source_file(source, *file, &path) == WK_OK)) continue;
        note_number((int64_t)hash_of_file(path));
    }

    const char *path;
    while (again(wk_source_file(source, "missing.json", &path) == WK_NOT_FOUND)) continue;
    wk_source_close(source);

    // The next source is served by the cache.
    source = source_of(name);
    while (again(wk_source_file(source, WEIGHTS, &path) == WK_OK)) continue;
    note_number((int64_t)hash_of_file(path));
    note_number(count_files("home", "*.incomplete") + count_files("home", "*.part") + count_files("home", "*.tmp*"));
    wk_source_close(source);
}

// On the CPU the tensor is large enough to start the threads.
static void open_device(const char *unused) {
    (void)unused;
    remove_folder("cache");
    while (again(device = wk_device_open(device_name))) continue;
    note_text(wk_device_description(device));

    const int64_t side = strcmp(device_name, "cpu") == 0 ? 512 : 4;
    while (again(wk_set_num_threads(3) == WK_OK)) continue;
    while (again(noted(wk_select(wk_exp(wk_full(device, WK_F32, WK_SHAPE(side, side), 1)), 0, -1)))) continue;
}

const scenario loading_scenarios[] = {
    {"safetensors", load_weights, "shards/0.safetensors", ON_CPU},
    {"shards", load_weights, "shards/model.safetensors.index.json", ON_CPU},
    {"GGUF", load_weights, "tiny.gguf", ON_CPU},
    {"PyTorch", load_weights, FIXTURE("zip.pth"), ON_CPU},
    {"older PyTorch", load_weights, FIXTURE("older.pth"), ON_CPU},
    {"npy", load_weights, "one.npy", ON_CPU},
    {"npz", load_weights, "two.npz", ON_CPU},

    {"model", load_model, "tiny", ANYWHERE},
    {"model in shards", load_model, "shards", ANYWHERE},
    {"model in GGUF", load_model, "tiny.gguf", ON_CPU | ON_CUDA},
    {"model of llama2.c", load_model, "llama2c/model.bin", ON_CPU},
    {"model to quantize", load_quantized, "tiny", ON_CPU | ON_CUDA},
    {"model GPT-2", load_config, "gpt2", ON_CPU},

    {"tokenizer byte-level", load_tokenizer, "byte-level", ON_CPU},
    {"tokenizer Metaspace", load_tokenizer, "metaspace", ON_CPU},
    {"tokenizer Unigram", load_tokenizer, "unigram", ON_CPU},
    {"tokenizer vocab.txt", load_tokenizer, "wordpiece", ON_CPU},
    {"tokenizer merges.txt", load_tokenizer, "convertible", ON_CPU},
    {"tokenizer spm Unigram", load_tokenizer, "spm-unigram", ON_CPU},
    {"tokenizer spm BPE", load_tokenizer, "spm-bpe", ON_CPU},
    {"tokenizer in GGUF", load_tokenizer, "tiny.gguf", ON_CPU},
    {"tokenizer of llama2.c", load_tokenizer, "llama2c/model.bin", ON_CPU},

    {"template Llama 3.2", load_template, "llama3.2", ON_CPU},
    {"template Mistral", load_template, "mistral-v3", ON_CPU},
    {"template Qwen3", load_template, "qwen3", ON_CPU},
    {"template in GGUF", load_template, "tiny.gguf", ON_CPU},

    {"image JPEG", load_image, FIXTURE("turned.jpg"), ON_CPU},
    {"image progressive JPEG", load_image, FIXTURE("progressive.jpg"), ON_CPU},
    {"image PNG", load_image, FIXTURE("turned.png"), ON_CPU},
    {"image WebP", load_image, FIXTURE("turned.webp"), ON_CPU},
    {"download", download, MODEL, ON_CPU},

    {"first use of the device", open_device, NULL, ANYWHERE | FIRST_USE},
    {"first use of libzip", load_weights, "two.npz", ON_CPU | FIRST_USE},
    {"first use of libpng", load_image, FIXTURE("turned.png"), ON_CPU | FIRST_USE},
    {0},
};
