// Generating text with a language model.
//
//     wk_source *source = wk_source_open("HuggingFaceTB/SmolLM2-135M-Instruct", NULL);
//     wk_tokenizer *tokenizer = wk_tokenizer_open(source);
//     wk_model *model = wk_model_open(source, NULL);
//     char *text = wk_generate_text(model, tokenizer, "Once upon a time", NULL);
//     puts(text ? text : wk_last_error());
#ifndef WICK_GENERATE_H
#define WICK_GENERATE_H

#include <wick/chat.h>
#include <wick/model.h>
#include <wick/sampler.h>
#include <wick/tokenizer.h>

// Told of each new token, an end token too, with the index of its prompt and the text that has become certain: whole
// UTF-8 characters, perhaps none, with a NUL after them. Return false to stop that prompt's generation.
typedef bool (*wk_token_callback)(void *context, size_t prompt, int32_t token, const char *text, size_t length);

typedef struct wk_generate_options {
    size_t size;
    int64_t max_tokens;                 // the most new tokens for each prompt; 256 by default
    const wk_sampler_options *sampling; // greedy by default; every prompt's random stream starts from the seed
    const int32_t *end_tokens;          // more tokens to stop at, besides the model's and the tokenizer's
    size_t end_token_count;
    bool ignore_end_tokens; // stop at none of them
    wk_token_callback on_token;
    void *on_token_context;
    const uint64_t *seeds; // one for each prompt, in place of the sampling's seed, so that equal prompts can differ
} wk_generate_options;

typedef struct wk_prompt {
    const int32_t *tokens;
    size_t count;
} wk_prompt;

// What one call generated.
typedef struct wk_generation wk_generation;

// Continues `count` prompts at once, prompt i in the state's sequence i. Whatever start a sequence already shares with
// its prompt is not computed again, and the rest of it is dropped. Afterwards it holds the prompt and all new tokens
// but the last. With a NULL tokenizer there is no text. Returns NULL on failure, as for a prompt that is empty or
// leaves no room in the model's context.
WK_API wk_generation *wk_generate(wk_state *state, const wk_tokenizer *tokenizer, const wk_prompt *prompts,
                                  size_t count, const wk_generate_options *options);

// Generates the assistant's next message in the state's first sequence, and adds it to the chat. It also stops at the
// token with which the chat's format ends a message. Returns NULL on failure, with the chat as it was.
WK_API wk_generation *wk_generate_reply(wk_state *state, const wk_tokenizer *tokenizer, wk_chat *chat,
                                        const wk_chat_options *chat_options, const wk_generate_options *options);

// The text that follows `prompt`, for wk_free, or NULL on failure.
WK_API char *wk_generate_text(wk_model *model, const wk_tokenizer *tokenizer, const char *prompt,
                              const wk_generate_options *options);

// NULL is allowed.
WK_API void wk_generation_free(wk_generation *generation);

typedef enum wk_finish {
    WK_FINISH_NONE = 0, // there is no such prompt
    WK_FINISH_END_TOKEN = 1,
    WK_FINISH_MAX_TOKENS = 2,
    WK_FINISH_CONTEXT = 3,  // the prompt and the new tokens fill the model's context
    WK_FINISH_CALLBACK = 4, // on_token returned false
} wk_finish;

// One prompt's results, which live as long as the generation. The new tokens include the end token; the text leaves
// out that and other special tokens. `count` and `length` may be NULL. NULL or 0 if there is no such prompt.
WK_API const int32_t *wk_generation_tokens(const wk_generation *generation, size_t prompt, size_t *count);
WK_API const char *wk_generation_text(const wk_generation *generation, size_t prompt, size_t *length);
WK_API size_t wk_generation_prompt_length(const wk_generation *generation, size_t prompt);
WK_API wk_finish wk_generation_finish(const wk_generation *generation, size_t prompt);

typedef enum wk_phase {
    WK_PHASE_PREFILL = 0, // feeding the prompts, and picking each one's first token
    WK_PHASE_DECODE = 1,  // feeding new tokens, and picking the next
} wk_phase;

// How many tokens a phase fed to the model, over all prompts, and how long it took, without the time in on_token.
// A GPU may work during on_token, and that work's time is counted, by an estimate that errs on the long side.
WK_API int64_t wk_generation_tokens_fed(const wk_generation *generation, wk_phase phase);
WK_API double wk_generation_seconds(const wk_generation *generation, wk_phase phase);

#endif
