// GGUF and llama2.c files that are cut off or have wrong bytes: each gets a clear error, or works.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/tiny_model.h"

#define GGUF "model.gguf"
#define CHECKPOINT "model.bin"
#define TOKENIZER "tokenizer.bin"

enum { MOST_BYTES = 1 << 17, HEADER_BYTES = 3000, DAMAGED_FILES = 1500 };

typedef struct contents {
    unsigned char bytes[MOST_BYTES];
    size_t length;
} contents;

static void append(contents *file, const void *bytes, size_t count) {
    assert_true(file->length + count <= MOST_BYTES);
    memcpy(file->bytes + file->length, bytes, count);
    file->length += count;
}

static contents *read_contents(const char *path) {
    static contents file;
    FILE *stream = fopen(path, "rb");
    assert_non_null(stream);
    file.length = fread(file.bytes, 1, MOST_BYTES, stream);
    fclose(stream);
    assert_int_equal(file.length, file_size(path));
    return &file;
}

static void convert(const char *model) {
    wk_source *source = wk_source_open(model, NULL);
    if (wk_save_gguf(GGUF, source, WK_OPTIONS(wk_save_gguf_options, .type = "Q8_0")) != WK_OK)
        fail_msg("%s", wk_last_error());
    wk_source_close(source);
}

static void write_byte_level_gguf(void) {
    write_model(random_weights(), "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2},");
    write_chat_template();
    write_text(TINY "/tokenizer.json",
               "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
               " \"added_tokens\": [{\"content\": \"<1>\", \"special\": true}],"
               " \"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, \"merges\": [\"a b\"]}}");
    convert(TINY);
}

// The weights are as many as version 1 has, if not in its order.
static void write_llama2c(void) {
    static contents file;
    const int32_t header[64] = {0x616b3432, 1, WIDTH, INNER, LAYERS, HEADS, KV_HEADS, VOCABULARY, CONTEXT};
    file.length = 0;
    append(&file, header, sizeof header);
    append(&file, random_weights(), sizeof(tiny_weights));
    write_bytes(CHECKPOINT, file.bytes, file.length);

    const char *const first[] = {"<unk>", "\n<s>\n", "\n</s>\n", "<0x0A>", " ", " a", "ab", " ab"};
    file.length = 0;
    append(&file, &(int32_t){6}, sizeof(int32_t));
    for (int id = 0; id < VOCABULARY; id++) {
        const char *text = id < 8 ? first[id] : (char[]){(char)('a' + id - 8), '\0'};
        append(&file, &(float){(float)-id}, sizeof(float));
        append(&file, &(int32_t){(int32_t)strlen(text)}, sizeof(int32_t));
        append(&file, text, strlen(text));
    }
    write_bytes(TOKENIZER, file.bytes, file.length);
}

// Returns whether the step worked. A failure must name a file, and must not be for want of memory.
static bool worked(const void *result) {
    const wk_status status = wk_last_status();
    const bool is_clear = (status == WK_CORRUPT || status == WK_UNSUPPORTED || status == WK_NOT_FOUND) &&
                          (strstr(wk_last_error(), "model.") || strstr(wk_last_error(), "tokenizer."));
    if (!result && !is_clear) fail_msg("status %d: %s", status, wk_last_error());
    return result != NULL;
}

static void use_tokenizer(const wk_tokenizer *tokenizer) {
    wk_encoding_free(wk_encode(tokenizer, "ab ab<1>é\n", strlen("ab ab<1>é\n"), NULL));
    for (int32_t id = 0; id <= VOCABULARY; id++) {
        char *text = wk_decode(tokenizer, &id, 1, WK_OPTIONS(wk_decode_options, .skip_special_tokens = true), NULL);
        assert_non_null(text);
        wk_free(text);
    }
}

static bool opens(const char *path) {
    wk_source *source = wk_source_open(path, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    if (worked(tokenizer)) use_tokenizer(tokenizer);
    wk_chat_close(wk_chat_open(source));

    wk_model *model = wk_model_open(source, WK_OPTIONS(wk_model_options, .device = wk_device_open("cpu")));
    if (worked(model)) {
        wk_state *state = wk_state_new(model, NULL);
        wk_tensor *logits = wk_state_feed(state, &(int32_t){0}, 1, NULL);
        assert_int_equal(wk_check(logits), WK_OK);
        wk_release(logits);
        wk_state_free(state);
    }

    const bool both = tokenizer && model;
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    return both;
}

static void assert_every_cut_is_refused(const char *model, const char *path) {
    assert_true(opens(model));
    const contents *file = read_contents(path);

    for (off_t length = (off_t)file->length - 1; length >= 0; length -= length > HEADER_BYTES ? 97 : 1) {
        assert_int_equal(truncate(path, length), 0);

        // Less than a header is no longer known for a checkpoint, and would send the search to a config.json.
        if (length < 4 && strcmp(path, CHECKPOINT) == 0) break;
        if (opens(model)) fail_msg("%s opened with %ld bytes", path, (long)length);
        if (length > 64) assert_error(WK_CORRUPT, strcmp(path, TOKENIZER) == 0 ? "tokens" : "cut off");
    }
    write_bytes(path, file->bytes, file->length);
}

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33);
}

// Changes one to three bytes between `start` and `end`, to the values that sizes and counts are likeliest to trip on.
static void try_damage(const char *model, const char *path, size_t start, size_t end, int files) {
    const contents *sound = read_contents(path);
    FILE *stream = fopen(path, "r+b");
    assert_non_null(stream);
    if (end > sound->length) end = sound->length;

    uint64_t random = 7;
    int refused = 0;
    for (int i = 0; i < files; i++) {
        for (int changes = 0; changes <= i % 3; changes++) {
            const size_t at = start + next_random(&random) % (end - start);
            const unsigned values[] = {0, 1, 0x7F, 0xFF, sound->bytes[at] + 1u, next_random(&random)};
            fseek(stream, (long)at, SEEK_SET);
            fputc((int)(values[next_random(&random) % 6] & 0xFF), stream);
        }
        fflush(stream);
        refused += !opens(model);

        fseek(stream, 0, SEEK_SET);
        fwrite(sound->bytes, 1, end, stream);
    }
    fclose(stream);
    assert_true(refused > files / 4);
}

static void cut_off_files_are_refused(void **state) {
    (void)state;
    write_byte_level_gguf();
    assert_every_cut_is_refused(GGUF, GGUF);

    write_llama2c();
    assert_every_cut_is_refused(CHECKPOINT, CHECKPOINT);
    assert_every_cut_is_refused(CHECKPOINT, TOKENIZER);
}

static void wrong_bytes_are_refused_or_do_no_harm(void **state) {
    (void)state;
    write_byte_level_gguf();
    try_damage(GGUF, GGUF, 0, HEADER_BYTES, DAMAGED_FILES);

    write_llama2c();
    try_damage(CHECKPOINT, CHECKPOINT, 4, 41, DAMAGED_FILES / 5);
    try_damage(CHECKPOINT, TOKENIZER, 0, HEADER_BYTES, DAMAGED_FILES / 5);

    convert(CHECKPOINT);
    try_damage(GGUF, GGUF, 0, HEADER_BYTES, DAMAGED_FILES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(cut_off_files_are_refused),
        SCRATCH_TEST(wrong_bytes_are_refused_or_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
