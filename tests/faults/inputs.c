#include "faults/inputs.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/tiny_model.h"

#define COUNT(list) (sizeof(list) / sizeof((list)[0]))
#define TOWER "\"hidden_size\": 16, \"intermediate_size\": 8, \"num_hidden_layers\": 1, \"num_attention_heads\": 2"
#define VISION "\"vision_config\": {" TOWER ", \"image_size\": 8, \"patch_size\": 4}"
#define WORDS "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\nwick\n"

typedef struct byte_list {
    unsigned char bytes[1 << 16];
    size_t length;
} byte_list;

static void put(byte_list *list, const void *bytes, size_t count) {
    memcpy(list->bytes + list->length, bytes, count);
    list->length += count;
}

static void copy_file(const char *from, const char *to) {
    static char bytes[1 << 18];
    write_bytes(to, bytes, read_bytes(from, bytes, sizeof bytes));
}

static void succeed(wk_status status) {
    if (status != WK_OK) fail_msg("%s", wk_last_error());
}

// Every other run is compared with one that has no fault. This holds such a run to float64 loops.
static void check_against_reference(const tiny_weights *weights) {
    const int32_t tokens[] = {3, 1, 4, 1, 5};
    const double *expected = reference_logits(weights, tokens, COUNT(tokens)) + (COUNT(tokens) - 1) * VOCABULARY;
    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .device = wk_device_open("cpu")));

    float logits[VOCABULARY];
    succeed(wk_read(wk_state_feed(wk_state_new(model, NULL), tokens, COUNT(tokens), NULL), logits, sizeof logits));
    for (int i = 0; i < VOCABULARY; i++) assert_true(fabs(logits[i] - expected[i]) < 1e-4);
}

static void write_llama(void) {
    const tiny_weights *weights = random_weights();
    write_model(weights, "");
    check_against_reference(weights);

    // The second layer would only repeat the first one's requests.
    write_config("\"num_hidden_layers\": 1,");
    write_chat_template();
    write_text(TINY "/generation_config.json", "{\"eos_token_id\": [29, 30]}");
    write_text(TINY "/tokenizer_config.json", "{\"eos_token\": \"<1>\", \"pad_token\": {\"content\": \"<2>\"}}");
}

static void write_shards(void) {
    wk_weights *weights = wk_weights_open(TINY "/model.safetensors");
    byte_list index = {.length = 0};
    for (int shard = 0; shard < 2; shard++) {
        const char *names[16];
        wk_tensor *tensors[16];
        int count = 0;
        for (int64_t i = shard; i < wk_weights_count(weights); i += 2, count++) {
            names[count] = wk_weights_name(weights, i);
            tensors[count] = wk_cast(wk_weights_get(weights, names[count]), WK_BF16);
            index.length += (size_t)sprintf((char *)index.bytes + index.length, "%s\"%s\": \"%d.safetensors\"",
                                            index.length ? ", " : "{\"weight_map\": {", names[count], shard);
        }
        make_parents("shards/");
        succeed(wk_save(shard ? "shards/1.safetensors" : "shards/0.safetensors", names, tensors, count, NULL));
    }

    put(&index, "}}", 2);
    write_bytes("shards/model.safetensors.index.json", index.bytes, index.length);
    copy_file(TINY "/config.json", "shards/config.json");
}

// GGUF can state a byte-level tokenizer, and not the tiny model's own.
static void write_gguf(void) {
    copy_file(TINY "/config.json", "convertible/config.json");
    copy_file(TINY "/model.safetensors", "convertible/model.safetensors");
    copy_file(TINY "/chat_template.jinja", "convertible/chat_template.jinja");
    write_text("convertible/vocab.json", "{\"a\": 0, \"b\": 1, \"ab\": 2, \"Ġ\": 3, \"<|endoftext|>\": 4}");
    write_text("convertible/merges.txt", "#version: 0.2\na b\n");
    write_text("convertible/tokenizer_config.json", "{\"tokenizer_class\": \"GPT2Tokenizer\"}");
    succeed(wk_save_gguf("tiny.gguf", wk_source_open("convertible", NULL),
                         WK_OPTIONS(wk_save_gguf_options, .type = "Q8_0")));
}

static void write_arrays(void) {
    wk_device *cpu = wk_device_open("cpu");
    wk_tensor *arrays[] = {wk_from_data(cpu, WK_F32, WK_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6}),
                           wk_from_data(cpu, WK_I64, WK_SHAPE(2), (int64_t[]){7, 8})};
    succeed(wk_save("one.npy", NULL, arrays, 1, NULL));
    succeed(wk_save("two.npz", (const char *[]){"first", "second"}, arrays, 2, NULL));
}

static void write_llama2c(void) {
    enum { SIDE = 8, TOKENS = 8, LENGTH = 16, FLOATS = TOKENS * SIDE + 3 * SIDE + 7 * SIDE * SIDE + LENGTH * SIDE / 2 };
    byte_list file = {.length = 0};
    put(&file, (int32_t[]){SIDE, SIDE, 1, 2, 2, TOKENS, LENGTH}, 7 * sizeof(int32_t));
    put(&file, random_weights()->embeddings, FLOATS * sizeof(float));
    write_bytes("llama2c/model.bin", file.bytes, file.length);

    const char *const tokens[TOKENS] = {"<unk>", "\n<s>\n", "\n</s>\n", " ", "a", "b", " a", "ab"};
    file.length = 0;
    put(&file, &(int32_t){6}, sizeof(int32_t));
    for (int id = 0; id < TOKENS; id++) {
        put(&file, &(float){(float)-id}, sizeof(float));
        put(&file, &(int32_t){(int32_t)strlen(tokens[id])}, sizeof(int32_t));
        put(&file, tokens[id], strlen(tokens[id]));
    }
    write_bytes("llama2c/tokenizer.bin", file.bytes, file.length);
}

// A piece's type is 1 for text, 2 for the unknown token, 3 for a control and 4 for one that the user defined.
static void write_sentencepiece(const char *path, bool is_bpe) {
    static const struct {
        const char *text;
        unsigned char type;
    } pieces[] = {{"<unk>", 2}, {"<s>", 3}, {"</s>", 3}, {"▁", 1},  {"a", 1},
                  {"b", 1},     {"▁a", 1},  {"ab", 1},   {"<x>", 4}};

    byte_list file = {.length = 0};
    for (size_t i = 0; i < COUNT(pieces); i++) {
        const unsigned char length = (unsigned char)strlen(pieces[i].text);
        put(&file, (unsigned char[]){0x0A, (unsigned char)(length + 9), 0x0A, length}, 4);
        put(&file, pieces[i].text, length);
        put(&file, "\x15", 1);
        put(&file, &(float){-(float)i}, sizeof(float));
        put(&file, (unsigned char[]){0x18, pieces[i].type}, 2);
    }
    put(&file, (unsigned char[]){0x12, 2, 0x18, is_bpe ? 2 : 1, 0x1A, 0}, 6);
    write_bytes(path, file.bytes, file.length);
}

static void write_tokenizers(void) {
    copy_file(TESTS "text/fixtures/byte_level.json", "byte-level/tokenizer.json");
    copy_file(TESTS "text/fixtures/metaspace.json", "metaspace/tokenizer.json");
    write_text("unigram/tokenizer.json",
               "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"NFKC\"},"
               " {\"type\": \"Lowercase\"}, {\"type\": \"Replace\", \"pattern\": {\"Regex\": \" {2,}\"},"
               " \"content\": \" \"}]}, \"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"▁\"},"
               " \"decoder\": {\"type\": \"Metaspace\", \"replacement\": \"▁\"}, \"model\": {\"type\": \"Unigram\","
               " \"unk_id\": 0, \"vocab\": [[\"<unk>\", 0], [\"▁\", -1], [\"a\", -3], [\"b\", -3], [\"ab\", -2]]}}");

    write_text("wordpiece/vocab.txt", WORDS);
    write_text("wordpiece/added_tokens.json", "{\"lamp\": 9}");
    write_text("wordpiece/special_tokens_map.json", "{\"additional_special_tokens\": [\"<x>\"]}");

    write_sentencepiece("spm-unigram/spiece.model", false);
    write_text("spm-unigram/tokenizer_config.json", "{\"tokenizer_class\": \"T5Tokenizer\", \"extra_ids\": 2}");
    write_sentencepiece("spm-bpe/tokenizer.model", true);
    write_text("spm-bpe/tokenizer_config.json",
               "{\"tokenizer_class\": \"LlamaTokenizer\", \"added_tokens_decoder\": {\"1\": {\"content\": \"<s>\","
               " \"special\": true}}}");
}

static void write_templates(void) {
    static const char *const names[] = {"llama3.2", "mistral-v3", "qwen3"};
    for (size_t i = 0; i < COUNT(names); i++) {
        char from[1024];
        char to[64];
        snprintf(from, sizeof from, TESTS "parity/templates/%s.jinja", names[i]);
        snprintf(to, sizeof to, "%s/chat_template.jinja", names[i]);
        copy_file(from, to);
        snprintf(to, sizeof to, "%s/tokenizer_config.json", names[i]);
        write_text(to, "{\"bos_token\": \"<s>\", \"eos_token\": {\"content\": \"</s>\"}}");
    }
}

// These get random weights as they load.
static void write_configs(void) {
    write_text("deberta/config.json",
               "{\"model_type\": \"deberta-v2\", \"vocab_size\": 9, " TOWER ", \"max_position_embeddings\": 8,"
               " \"relative_attention\": true, \"position_buckets\": 4, \"pos_att_type\": \"p2c|c2p\","
               " \"conv_kernel_size\": 3, \"id2label\": {\"0\": \"B-ONE\", \"1\": \"I-ONE\"}}");
    write_text("deberta/vocab.txt", WORDS);
    write_text("deberta/tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizer\"}");

    write_text("bert/config.json", "{\"model_type\": \"bert\", \"vocab_size\": 9, " TOWER "}");
    write_text("bert/vocab.txt", WORDS);

    write_text("siglip/config.json", "{\"model_type\": \"siglip\", " VISION ", \"text_config\": {" TOWER
                                     ", \"vocab_size\": 32, \"max_position_embeddings\": 4}}");
    write_text("siglip/preprocessor_config.json", "{\"size\": {\"height\": 8, \"width\": 8}, \"resample\": 3}");
    copy_file(TINY "/tokenizer.json", "siglip/tokenizer.json");
    copy_file(TINY "/tokenizer_config.json", "siglip/tokenizer_config.json");

    write_text("moondream/config.json",
               "{\"model_type\": \"moondream1\", " VISION ", \"phi_config\": {\"model_type\": \"phi-msft\","
               " \"n_embd\": 8, \"n_layer\": 1, \"n_head\": 2, \"vocab_size\": 9}}");
    write_text("moondream/tokenizer.json", "{\"model\": {\"type\": \"BPE\", \"merges\": [], \"unk_token\": \"?\","
                                           " \"vocab\": {\"<|endoftext|>\": 0, \"?\": 1, \"x\": 2}}}");

    write_text("gpt2/config.json", "{\"model_type\": \"gpt2\", \"n_embd\": 8, \"n_layer\": 1, \"n_head\": 2,"
                                   " \"vocab_size\": 9, \"n_positions\": 16}");
}

void write_inputs(void) {
    wk_scope_begin();
    write_llama();
    write_shards();
    write_gguf();
    write_arrays();
    write_llama2c();
    write_tokenizers();
    write_templates();
    write_configs();
}
