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

// Reads the source's tokenizer.json or, failing that, its SentencePiece model, its vocab.txt, or its vocab.json and
// merges.txt; or else the tokenizer inside its GGUF file, or the tokenizer.bin beside its llama2.c checkpoint. The
// source may be closed afterwards. Returns NULL on failure; a part of a file that Wick does not implement is
// WK_UNSUPPORTED, by name.
WK_API wk_tokenizer *wk_tokenizer_open(wk_source *source);

// Frees a tokenizer, which must outlive its decoders. NULL is allowed.
WK_API void wk_tokenizer_close(wk_tokenizer *tokenizer);

// One more than the largest id, added tokens included. A model's embedding table may be larger.
WK_API int32_t wk_tokenizer_size(const wk_tokenizer *tokenizer);

// The most tokens that the model takes (model_max_length in tokenizer_config.json), or 0 if no limit is given.
WK_API size_t wk_tokenizer_max_length(const wk_tokenizer *tokenizer);

typedef enum wk_special_token {
    WK_SPECIAL_UNKNOWN = 0,
    WK_SPECIAL_PADDING = 1,
    WK_SPECIAL_START = 2,
    WK_SPECIAL_END = 3,
    WK_SPECIAL_CLASS = 4,
    WK_SPECIAL_SEPARATOR = 5,
    WK_SPECIAL_MASK = 6,
} wk_special_token;

// The id of the token that has this job, or -1 if none has.
WK_API int32_t wk_special_token_id(const wk_tokenizer *tokenizer, wk_special_token job);

// The id of a token as the vocabulary spells it, such as "<|im_end|>" or "Ġthe", or -1 if there is none.
WK_API int32_t wk_token_to_id(const wk_tokenizer *tokenizer, const char *token, size_t length);

// A token as the vocabulary spells it, or NULL if the id has none. It lives as long as the tokenizer. `length` may be
// NULL.
WK_API const char *wk_id_to_token(const wk_tokenizer *tokenizer, int32_t id, size_t *length);

// The tokens of one text, or of a pair.
typedef struct wk_encoding wk_encoding;

// Which text of a pair loses tokens.
typedef enum wk_truncation {
    WK_TRUNCATE_LONGEST = 0,
    WK_TRUNCATE_FIRST = 1,
    WK_TRUNCATE_SECOND = 2,
} wk_truncation;

typedef enum wk_side {
    WK_SIDE_USUAL = 0, // the one that the tokenizer's files name, or else the right
    WK_SIDE_LEFT = 1,
    WK_SIDE_RIGHT = 2,
} wk_side;

// Nothing is cut or padded unless these ask for it, whatever tokenizer.json says.
typedef struct wk_encode_options {
    size_t size;
    bool no_special_tokens;    // adds no start or end token; set it for the text of wk_chat_render()
    bool split_special_tokens; // reads the spelling of a special token, such as "</s>", as ordinary text
    bool details;              // keeps what wk_encoding_detail() gives
    bool windows;              // what `max_length` cuts off goes into more encodings: see wk_encoding_next()
    const char *pair;          // a second text, or NULL
    size_t pair_length;
    size_t max_length; // cuts the texts so that, with the special tokens, there are at most this many; 0 cuts nothing
    size_t stride;     // how many of a text's tokens a window shares with the one before it
    wk_truncation truncation;
    wk_side truncation_side;
    size_t pad_to;          // pads to at least this many tokens,
    size_t pad_to_multiple; // and then to a multiple of this
    wk_side padding_side;
} wk_encode_options;

// Encodes up to 1 GiB of text. Returns NULL on failure; invalid UTF-8 is WK_INVALID, with its offset.
WK_API wk_encoding *wk_encode(const wk_tokenizer *tokenizer, const char *text, size_t length,
                              const wk_encode_options *options);

// The number of tokens, and their ids, which live as long as the encoding.
WK_API size_t wk_encoding_length(const wk_encoding *encoding);
WK_API const int32_t *wk_encoding_ids(const wk_encoding *encoding);

// A token that comes from no text has no sequence or word (-1), and starts and ends at 0.
typedef enum wk_token_detail {
    WK_DETAIL_TYPE = 0,       // the model's token_type_ids
    WK_DETAIL_ATTENTION = 1,  // 0 for padding, else 1
    WK_DETAIL_SPECIAL = 2,    // 1 for padding and for the tokens that are put around the texts, else 0
    WK_DETAIL_SEQUENCE = 3,   // 0 for the first text, 1 for the second
    WK_DETAIL_WORD = 4,       // the index in its text of the word, as the pre-tokenizer cuts words
    WK_DETAIL_START = 5,      // the token's first character in its text
    WK_DETAIL_END = 6,        // one past its last
    WK_DETAIL_START_BYTE = 7, // the same two in bytes
    WK_DETAIL_END_BYTE = 8,
    WK_DETAIL_SUBWORD = 9, // 1 if transformers' token classification takes it to continue a word, else 0
} wk_token_detail;

// One value for each token, which lives as long as the encoding. Fails, with NULL, unless `details` was set.
WK_API const int32_t *wk_encoding_detail(const wk_encoding *encoding, wk_token_detail detail);

// How many of the texts' tokens `max_length` kept out of this encoding.
WK_API size_t wk_encoding_cut(const wk_encoding *encoding);

// The next window, or NULL after the last. Windows belong to the encoding that wk_encode() returned.
WK_API const wk_encoding *wk_encoding_next(const wk_encoding *encoding);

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

// The same for `count` spellings, such as "Ber" and "##lin", which need not be in the vocabulary: transformers'
// convert_tokens_to_string. `lengths` may be NULL if each has a NUL after it and none in it.
WK_API char *wk_decode_tokens(const wk_tokenizer *tokenizer, const char *const *tokens, const size_t *lengths,
                              size_t count, size_t *length);

// Decodes ids as they come. Each piece is valid UTF-8, and the pieces, joined, equal wk_decode() of all the ids. One
// thread at a time may use a decoder.
typedef struct wk_decoder wk_decoder;

// Starts a stream that follows `count` ids of `prompt` (NULL and 0 for none). The prompt's text is not given out, but
// it decides whether the next token keeps its leading space. Returns NULL on failure.
WK_API wk_decoder *wk_decoder_new(const wk_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                                  const wk_decode_options *options);

// Takes one id, and returns the text that is now certain, which may be "". The text lasts until the next call on this
// decoder. `length` may be NULL. Returns NULL on failure, with the decoder as it was.
WK_API const char *wk_decoder_push(wk_decoder *decoder, int32_t id, size_t *length);

// Ends the stream and returns, as wk_decoder_push() does, the text that was held back. A new stream may follow.
WK_API const char *wk_decoder_finish(wk_decoder *decoder, size_t *length);

// NULL is allowed.
WK_API void wk_decoder_free(wk_decoder *decoder);

#endif
