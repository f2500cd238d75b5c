// What programs do with tokenizers and chat templates.
#include <string.h>

#include "formats/utf8.h"
#include "fuzz/fuzz.h"

static const char sample[] = " Ab ab,b  it's 12\r\n<s>é\0e\xCC\x81 中▁ﬁ🕯 [MASK]</s> ";

static void require_text(const char *text, size_t length) {
    require(wk_utf8_valid_length(text, length) == length && !text[length], "text is UTF-8, with a NUL after it");
}

static void decode(const wk_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    size_t length = 0;
    char *whole = wk_decode(tokenizer, ids, count, NULL, &length);
    if (!went_well(whole)) return;
    require_text(whole, length);

    wk_decoder *decoder = wk_decoder_new(tokenizer, NULL, 0, NULL);
    size_t at = 0;
    for (size_t i = 0; i <= count && went_well(decoder); i++) {
        size_t more = 0;
        const char *piece = i < count ? wk_decoder_push(decoder, ids[i], &more) : wk_decoder_finish(decoder, &more);
        if (!went_well(piece)) break;

        require_text(piece, more);
        require(more <= length - at && memcmp(whole + at, piece, more) == 0, "a stream gives the whole's text");
        at += more;
        require(i < count || at == length, "a stream gives all of the text");
    }
    wk_decoder_free(decoder);
    wk_free(whole);
}

static void check_encoding(const wk_encoding *encoding, size_t length) {
    const int32_t *starts = wk_encoding_detail(encoding, WK_DETAIL_START_BYTE);
    const int32_t *ends = wk_encoding_detail(encoding, WK_DETAIL_END_BYTE);
    for (size_t i = 0; i < wk_encoding_length(encoding); i++) {
        require(wk_encoding_ids(encoding)[i] >= 0, "no id is negative");
        require(starts[i] >= 0 && ends[i] >= 0 && (size_t)starts[i] <= length && (size_t)ends[i] <= length,
                "a token lies in its text");
    }
}

static bool encode(const wk_tokenizer *tokenizer, const char *text, size_t length) {
    wk_encoding *plain = wk_encode(tokenizer, text, length, NULL);
    if (!went_well(plain)) return false;
    decode(tokenizer, wk_encoding_ids(plain), wk_encoding_length(plain));
    wk_encoding_free(plain);

    wk_encoding *windows =
        wk_encode(tokenizer, text, length,
                  WK_OPTIONS(wk_encode_options, .details = true, .windows = true, .max_length = 24, .stride = 2,
                             .pair = text, .pair_length = length ? wk_utf8_width(*text) : 0));
    for (const wk_encoding *next = went_well(windows) ? windows : NULL; next; next = wk_encoding_next(next))
        check_encoding(next, length);
    wk_encoding_free(windows);
    return true;
}

// The first and last tokens make a text that this tokenizer has something to say about.
static void use_own_tokens(const wk_tokenizer *tokenizer) {
    enum { COUNT = 24 };
    int32_t ids[COUNT];
    char text[256];
    size_t used = 0;

    for (int32_t i = 0; i < COUNT; i++) {
        const int32_t size = wk_tokenizer_size(tokenizer);
        ids[i] = i % 2 && size > i / 2 ? size - 1 - i / 2 : i / 2;

        size_t length;
        const char *token = wk_id_to_token(tokenizer, ids[i], &length);
        if (!token || length > sizeof text - used) continue;
        require(wk_token_to_id(tokenizer, token, length) >= 0, "a token has an id");
        memcpy(text + used, token, length);
        used += length;
    }
    decode(tokenizer, ids, COUNT);
    encode(tokenizer, text, used);
}

bool use_tokenizer(const char *path) {
    wk_source *source = wk_source_open(path, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_source_close(source);
    if (!went_well(tokenizer)) return false;

    const bool encodes = encode(tokenizer, sample, sizeof sample - 1);
    use_own_tokens(tokenizer);
    wk_tokenizer_close(tokenizer);
    return encodes;
}

bool use_chat(const char *path) {
    static const char *const messages[][2] = {
        {"system", " é1 "}, {"user", "a,b"}, {"assistant", "<think>\nSo.\n</think>\n\n中"}, {"user", ""}};

    wk_source *source = wk_source_open(path, NULL);
    wk_chat *chat = wk_chat_open(source);
    wk_source_close(source);
    if (!went_well(chat)) return false;

    for (size_t i = 0; i < sizeof messages / sizeof *messages; i++)
        require(wk_chat_add(chat, messages[i][0], messages[i][1], strlen(messages[i][1])) == WK_OK, "a chat grows");

    size_t length;
    char *prompt = wk_chat_render(chat, WK_OPTIONS(wk_chat_options, .time = 1700000000), &length);
    const bool renders = went_well(prompt);
    if (renders) require_text(prompt, length);

    wk_free(prompt);
    wk_chat_close(chat);
    return renders;
}
