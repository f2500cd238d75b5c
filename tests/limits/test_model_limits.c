// The limits that docs/limits.md states for tokenizers, chat templates and configs.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "limits/capped.h"

#define TOKENIZER "tokenizer.json"
#define TEMPLATE "chat_template.jinja"
#define WORDS "\"model\":{\"type\":\"WordLevel\",\"unk_token\":\"a\",\"vocab\":{\"a\":0}}"
#define TENFOLD "{\"type\":\"Replace\",\"pattern\":{\"String\":\"a\"},\"content\":\"aaaaaaaaaa\"}"
#define CHARSMAP "{\"type\":\"Precompiled\",\"precompiled_charsmap\":\"DAAAAACAAQBhDQAAAAAAgGFhYWFhYWFhYWEA\"}"
#define NORMALIZERS "{" WORDS ",\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":["
#define GROWTH "steps write more than the limit of 256 times the text"

static wk_tokenizer *open_tokenizer(const char *path) {
    wk_source *source = wk_source_open(path, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_source_close(source);
    return tokenizer;
}

static bool encodes_and_decodes(const char *path) {
    wk_tokenizer *tokenizer = open_tokenizer(path);
    wk_encoding *encoding =
        tokenizer ? wk_encode(tokenizer, "a", 1, WK_OPTIONS(wk_encode_options, .details = true)) : NULL;
    char *text = encoding ? wk_decode(tokenizer, wk_encoding_ids(encoding), 1, NULL, NULL) : NULL;
    const bool decoded = text;

    wk_free(text);
    wk_encoding_free(encoding);
    wk_tokenizer_close(tokenizer);
    return decoded;
}

static void assert_tokenizer_refused(wk_status status, const char *words) {
    assert_refused_cheaply(encodes_and_decodes, ".", status, words);
}

static void steps_cannot_multiply_a_text(void **state) {
    (void)state;
    write_repeating(TOKENIZER, NORMALIZERS, TENFOLD ",", 1, TENFOLD "]}}");
    assert_true(encodes_and_decodes("."));
    write_repeating(TOKENIZER, NORMALIZERS, TENFOLD ",", 15, TENFOLD "]}}");
    assert_tokenizer_refused(WK_UNSUPPORTED, GROWTH);
    write_repeating(TOKENIZER, NORMALIZERS, TENFOLD ",", 15, TENFOLD "]},\"added_tokens\":[{\"content\":\"aa\"}]}");
    assert_tokenizer_refused(WK_UNSUPPORTED, GROWTH);
    write_repeating(TOKENIZER, "{" WORDS ",\"decoder\":{\"type\":\"Sequence\",\"decoders\":[", TENFOLD ",", 15,
                    TENFOLD "]}}");
    assert_tokenizer_refused(WK_UNSUPPORTED, GROWTH);

    // A map of characters whose one rule turns an "a" into ten.
    write_repeating(TOKENIZER, NORMALIZERS, CHARSMAP ",", 15, CHARSMAP "]}}");
    assert_tokenizer_refused(WK_UNSUPPORTED, GROWTH);

    write_repeating(TOKENIZER, NORMALIZERS, TENFOLD ",", 16, TENFOLD "]}}");
    assert_tokenizer_refused(WK_UNSUPPORTED, "more than 16 steps");
    write_repeating(TOKENIZER, "{" WORDS ",\"post_processor\":{\"type\":\"Sequence\",\"processors\":[",
                    "{\"type\":\"ByteLevel\"},", 16, "{\"type\":\"ByteLevel\"}]}}");
    assert_tokenizer_refused(WK_UNSUPPORTED, "more than 16 steps");
}

static void vocabularies(void **state) {
    (void)state;
    write_text(TOKENIZER, "{\"model\":{\"type\":\"WordLevel\",\"vocab\":{\"a\":4194304}}}");
    assert_tokenizer_refused(WK_CORRUPT, "4194303");

    FILE *file =
        start_file(TOKENIZER, LITERAL("{" WORDS ",\"post_processor\":{\"type\":\"TemplateProcessing\",\"single\":["));
    add_repeated(file, LITERAL("{\"SpecialToken\":{\"id\":\"s\"}},"), 10000);
    fputs("{\"Sequence\":{\"id\":\"A\"}}],\"special_tokens\":{\"s\":{\"ids\":[", file);
    add_repeated(file, LITERAL("0,"), 100000);
    fputs("0]}}}}", file);
    fclose(file);
    assert_tokenizer_refused(WK_UNSUPPORTED, "template passes the limit of 1024 tokens");
    unlink(TOKENIZER);

    write_repeating("vocab.txt", "", "\n", (1 << 22) + 1, "");
    assert_tokenizer_refused(WK_UNSUPPORTED, "more than 4194304");
    write_long("vocab.txt", LITERAL("a"), 100000001);
    assert_tokenizer_refused(WK_UNSUPPORTED, "the limit is 100000000");
    unlink("vocab.txt");

    write_repeating("spm.model", "", "\n\3\n\1a", (1 << 22) + 1, "");
    assert_tokenizer_refused(WK_UNSUPPORTED, "more than 4194304");
    write_long("spm.model", LITERAL("\n"), 100000001);
    assert_tokenizer_refused(WK_UNSUPPORTED, "the limit is 100000000");
}

static bool encodes_too_much(const char *path) {
    return wk_encode(open_tokenizer(path), "a", ((size_t)1 << 30) + 1, NULL);
}

static bool pads_too_far(const char *path) {
    return wk_encode(open_tokenizer(path), "a", 1, WK_OPTIONS(wk_encode_options, .pad_to = (1 << 26) + 1));
}

static void texts(void **state) {
    (void)state;
    write_text(TOKENIZER, "{" WORDS ",\"padding\":{\"pad_token\":\"a\"}}");
    assert_refused_cheaply(encodes_too_much, ".", WK_INVALID, "the limit is 1073741824");
    assert_refused_cheaply(pads_too_far, ".", WK_INVALID, "the limit for padding is 67108864");
}

static bool renders(const char *path) {
    wk_chat *chat = wk_chat_open(wk_source_open(path, NULL));
    return chat && wk_chat_add(chat, "user", "a", 1) == WK_OK && wk_chat_render(chat, NULL, NULL);
}

static void assert_template_refused(const char *text, const char *words) {
    if (text) write_text(TEMPLATE, text);
    assert_refused_cheaply(renders, ".", WK_UNSUPPORTED, words);
}

#define FOR_EVER(body)                                                                                                 \
    "{% set r = range(100000)|list %}{% for a in r %}{% for b in r %}" body "{% endfor %}{% endfor %}"

static void chat_templates(void **state) {
    (void)state;
    skip_if_sanitized();
    write_long(TEMPLATE, LITERAL("a"), (1 << 20) + 1);
    assert_template_refused(NULL, "the limit is 1048576");
    write_repeating(TEMPLATE, "{{", "(", 500000, "");
    assert_template_refused(NULL, "nested more than 200 deep");
    write_repeating(TEMPLATE, "", "{%if 1%}", 100000, "");
    assert_template_refused(NULL, "nested more than 200 deep");
    write_repeating(TEMPLATE, "{{1", "+1", 100000, "}}");
    assert_template_refused(NULL, "nested more than 200 deep");

    assert_template_refused(FOR_EVER(""), "more than 4000000 steps");
    assert_template_refused(FOR_EVER("{% if a * b < 0 %}{% endif %}"), "steps");
    assert_template_refused(FOR_EVER("{% if messages.no is defined %}{% endif %}"), "steps");
    assert_template_refused(FOR_EVER("{{ '' | trim | lower | capitalize }}"), "steps");
    assert_template_refused(FOR_EVER("{{ strftime_now('%Y') }}"), "steps");
    assert_template_refused(FOR_EVER("{% set c = [a] %}"), "steps");
    assert_template_refused(FOR_EVER("{% set c = r[::-1] %}"), "needs more than 128 MiB");
    assert_template_refused("{% set s = range(100000)|join %}" FOR_EVER("{% set t = s|upper %}"), "steps");
    assert_template_refused("{% set s = range(100000)|join %}" FOR_EVER("{{ s }}"), "MiB");
    assert_template_refused(FOR_EVER("{% set t = r|selectattr('a', 'defined')|list %}"), "steps");
    assert_template_refused("{% set s = 'a' ~ range(100000)|join %}" FOR_EVER("{{ []|selectattr(s, 'none')|first }}"),
                            "steps");
    assert_template_refused("{{ range(100001) }}", "at most 100000");
}

static bool opens_model(const char *path) {
    const wk_model_options *options =
        WK_OPTIONS(wk_model_options, .device = wk_device_open("cpu"), .random_weights = true);
    return wk_model_open(wk_source_open(path, NULL), options);
}

static void configs(void **state) {
    (void)state;
    static const struct {
        const char *members;
        wk_status status;
        const char *words;
    } cases[] = {
        {"\"llama\",\"num_hidden_layers\":4097", WK_CORRUPT, "from 1 to 4096"},
        {"\"llama\",\"hidden_size\":16777217", WK_CORRUPT, "from 1 to 16777216"},
        {"\"llama\",\"head_dim\":514", WK_UNSUPPORTED, "512"},
        {"\"llama\",\"num_hidden_layers\":4096,\"intermediate_size\":16777216", WK_NO_MEMORY, "not enough memory"},
        {"\"bert\",\"architectures\":[\"BertForTokenClassification\"],\"num_labels\":1048577", WK_UNSUPPORTED,
         "allows 1048576"},
        {"\"siglip\",\"vision_config\":{\"image_size\":4097}", WK_CORRUPT, "to 4096"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_repeating("config.json", "{\"model_type\":", cases[i].members, 1, "}");
        assert_refused_cheaply(opens_model, ".", cases[i].status, cases[i].words);
    }

    write_bytes("stories.bin", (int32_t[64]){0x616B3432, 1, 8, 8, 4097, 2, 2, 8, 8}, 256);
    assert_refused_cheaply(opens_model, "stories.bin", WK_CORRUPT, "header is cut off or damaged");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(steps_cannot_multiply_a_text),
        SCRATCH_TEST(vocabularies),
        SCRATCH_TEST(texts),
        SCRATCH_TEST(chat_templates),
        SCRATCH_TEST(configs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
