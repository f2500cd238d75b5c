// Tokenizers: text to token ids and back, with the results of Hugging Face's tokenizers library.
//
// Text is UTF-8 and comes with its length in bytes, so it may hold NULs. Text that Wick returns also has a NUL after
// it.
#ifndef WICK_TOKENIZER_H
#define WICK_TOKENIZER_H

#include <wick/base.h>
#include <wick/source.h>

// Any number of threads may use one tokenizer at once.
typedef struct wk_tokenizer wk_tokenizer;

// Reads the source's tokenizer.json, the tokenizer inside its GGUF file, or the tokenizer.bin beside its llama2.c
// checkpoint. The source may be closed afterwards. Returns NULL on failure; a part of the file that Wick does not
// implement is WK_UNSUPPORTED, by name.
WK_API wk_tokenizer *wk_tokenizer_open(wk_source *source);

// Frees a tokenizer, which must outlive its decoders. NULL is allowed.
WK_API void wk_tokenizer_close(wk_tokenizer *tokenizer);

// One more than the largest id, added tokens included. A model's embedding table may be larger.
WK_API int32_t wk_tokenizer_size(const wk_tokenizer *tokenizer);

// The id of a token as the vocabulary spells it, such as "<|im_end|>" or "Ġthe", or -1 if there is none.
WK_API int32_t wk_token_to_id(const wk_tokenizer *tokenizer, const char *token, size_t length);

// A token as the vocabulary spells it, or NULL if the id has none. It lives as long as the tokenizer. `length` may be
// NULL.
WK_API const char *wk_id_to_token(const wk_tokenizer *tokenizer, int32_t id, size_t *length);

// The tokens of one text.
typedef struct wk_encoding wk_encoding;

typedef struct wk_encode_options {
    size_t size;
    bool no_special_tokens;    // adds no start or end token; set it for the text of wk_chat_render()
    bool split_special_tokens; // reads the spelling of a special token, such as "</s>", as ordinary text
} wk_encode_options;

// Encodes up to 1 GiB of text. Returns NULL on failure; invalid UTF-8 is WK_INVALID, with its offset.
WK_API wk_encoding *wk_encode(const wk_tokenizer *tokenizer, const char *text, size_t length,
                              const wk_encode_options *options);

// The number of tokens, and their ids, which live as long as the encoding.
WK_API size_t wk_encoding_length(const wk_encoding *encoding);
WK_API const int32_t *wk_encoding_ids(const wk_encoding *encoding);

// NULL is allowed.
WK_API void wk_encoding_free(wk_encoding *encoding);

typedef struct wk_decode_options {
    size_t size;
    bool skip_special_tokens; // leaves out tokens such as "</s>"
} wk_decode_options;

// Returns the text of `count` ids, for wk_free(), or NULL on failure. `length` may be NULL. Bytes that form no
// character become U+FFFD. An id with no token gives no text, and a negative one is WK_INVALID.
WK_API char *wk_decode(const wk_tokenizer *tokenizer, const int32_t *ids, size_t count,
                       const wk_decode_options *options, size_t *length);

// Decodes ids as they come. Each piece is valid UTF-8, and the pieces, joined, equal wk_decode() of all the ids. One
// thread at a time may use a decoder.
typedef struct wk_decoder wk_decoder;

// Starts a stream that follows `count` ids of `prompt` (NULL and 0 for none). The prompt's text is not given out, but
// it decides whether the next token keeps its leading space. Returns NULL on failure.
WK_API wk_decoder *wk_decoder_new(const wk_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                                  const wk_decode_options *options);

// Takes one id, and returns the text that is now certain, which may be "". The text lasts until the next call on this
// decoder. `length` may be NULL. Returns NULL on failure.
WK_API const char *wk_decoder_push(wk_decoder *decoder, int32_t id, size_t *length);

// Ends the stream and returns, as wk_decoder_push() does, the text that was held back. A new stream may follow.
WK_API const char *wk_decoder_finish(wk_decoder *decoder, size_t *length);

// NULL is allowed.
WK_API void wk_decoder_free(wk_decoder *decoder);

#endif
