// Chat formats: a conversation as the prompt that a model was trained on, equal to transformers' apply_chat_template.
#ifndef WICK_CHAT_H
#define WICK_CHAT_H

#include <wick/base.h>
#include <wick/source.h>

// A model's chat template, and the messages so far. One thread at a time may change it.
typedef struct wk_chat wk_chat;

// Starts an empty conversation with the template in the source's chat_template.jinja, tokenizer_config.json or GGUF
// file. The source may be closed afterwards. Returns NULL on failure: WK_NOT_FOUND if the model has no template, and
// WK_UNSUPPORTED if Wick cannot read it.
WK_API wk_chat *wk_chat_open(wk_source *source);

// NULL is allowed.
WK_API void wk_chat_close(wk_chat *chat);

// Appends a copy of a message. `role` is "system", "user", "assistant", or another that the template knows. `content`
// is `length` bytes of UTF-8.
WK_API wk_status wk_chat_add(wk_chat *chat, const char *role, const char *content, size_t length);

// The number of messages.
WK_API size_t wk_chat_length(const wk_chat *chat);

// Removes the message at `index`, from 0; those after it move up.
WK_API wk_status wk_chat_remove(wk_chat *chat, size_t index);

typedef struct wk_chat_options {
    size_t size;
    int64_t time;              // seconds since 1970, for templates that state the date; by default, now
    bool no_generation_prompt; // leaves out the text that opens the assistant's turn
    bool no_thinking;          // gives the template enable_thinking=false, as Qwen3 understands it
} wk_chat_options;

// Returns the conversation as a prompt, for wk_free(). `length` may be NULL. The prompt spells out its special tokens,
// so encode it with `no_special_tokens`. Returns NULL on failure: WK_INVALID, in the template's words, if it refuses
// these messages, and WK_UNSUPPORTED if it needs a part of Jinja that Wick lacks.
WK_API char *wk_chat_render(const wk_chat *chat, const wk_chat_options *options, size_t *length);

#endif
