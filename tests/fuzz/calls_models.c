// Calls of a language model's state and its tokenizer, of samplers, and of the steps that prepare an image.
#include <string.h>

#include "fuzz/calls.h"

enum { WIDTH = 4, VOCABULARY = 4, CONTEXT = 12, MOST_TOKENS = 8 };

static void take_tokens(int32_t tokens[MOST_TOKENS]) {
    for (int i = 0; i < MOST_TOKENS; i++) tokens[i] = i % VOCABULARY;
    if (take_below(4) == 3) tokens[take_below(MOST_TOKENS)] = (int32_t)take_integer();
}

static size_t take_count(void) {
    return take_below(MOST_TOKENS + 1);
}

static wk_sampler_options take_sampling(void) {
    return *WK_OPTIONS(wk_sampler_options, .repeat_penalty = take_real_or_zero(), .repeat_last_n = take_size(),
                       .temperature = take_real_or_zero(), .top_k = take_size(), .top_p = take_real_or_zero());
}

static void use_state(wk_state *state, const wk_tokenizer *tokenizer) {
    int32_t tokens[MOST_TOKENS];
    take_tokens(tokens);
    const wk_feed_options *feeding =
        WK_OPTIONS(wk_feed_options, .sequence = take_flag() ? take_integer() : 0, .all_logits = take_flag());

    const unsigned kind = take_below(5);
    if (kind == 0) use_tensor(wk_state_feed(state, tokens, take_count(), feeding));
    if (kind == 1) use_tensor(wk_state_feed_embeddings(state, operand("lw"), feeding));
    if (kind == 2) use_tensor(wk_state_step(state, tokens, take_count()));
    if (kind == 3) went_well(wk_state_rewind(state, feeding->sequence, (size_t)take_size()) == WK_OK);
    if (kind < 4) return;

    const wk_prompt prompts[] = {{tokens, take_count()}, {tokens, take_count()}};
    const wk_sampler_options sampling = take_sampling();
    wk_generation *generation = wk_generate(
        state, tokenizer, prompts, take_below(3),
        WK_OPTIONS(wk_generate_options, .max_tokens = take_size(), .sampling = &sampling, .ignore_end_tokens = true));
    went_well(generation);
    wk_generation_free(generation);
}

static void encode(const wk_tokenizer *tokenizer) {
    static const char text[] = "a b ab a";
    wk_encoding *encoding = wk_encode(
        tokenizer, text, take_count(),
        WK_OPTIONS(wk_encode_options, .details = take_flag(), .windows = take_flag(), .pair = take_flag() ? text : NULL,
                   .pair_length = take_count(), .max_length = (size_t)take_size(), .stride = (size_t)take_size(),
                   .truncation = (wk_truncation)take_enum(3), .truncation_side = (wk_side)take_enum(3),
                   .pad_to = (size_t)take_size(), .pad_to_multiple = (size_t)take_size(),
                   .padding_side = (wk_side)take_enum(3)));
    if (went_well(encoding)) went_well(wk_encoding_detail(encoding, (wk_token_detail)take_enum(10)));
    wk_encoding_free(encoding);
}

static bool use_tiny_model(const char *path) {
    wk_source *source = wk_source_open(path, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_model *model = wk_model_open(source, WK_OPTIONS(wk_model_options, .device = wk_device_open("cpu")));
    require(tokenizer && model, "the tiny model opens");

    encode(tokenizer);
    set_size('w', WIDTH);
    wk_state *state = wk_state_new(model, WK_OPTIONS(wk_state_options, .batch = take_size(), .capacity = take_size()));
    for (unsigned count = went_well(state) ? 1 + take_below(4) : 0; count > 0; count--) use_state(state, tokenizer);

    wk_state_free(state);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    return true;
}

#define TOKENIZER                                                                                                      \
    "\n==> tokenizer.json\n{\"padding\": {\"pad_token\": \" \"},"                                                      \
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"a\", 0], \"sep\": [\"b\", 1]},"                   \
    " \"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \" \": 2, \"ab\": 3}, \"merges\": [\"a b\"]}}"

// A llama2.c checkpoint of one layer and one head, whose weights are zeros.
static void call_tiny_model(void) {
    static const struct {
        int32_t sizes[7];
        float weights[WIDTH * (VOCABULARY + 3 + 7 * WIDTH + CONTEXT)];
        char tokenizer[sizeof TOKENIZER];
    } files = {.sizes = {WIDTH, WIDTH, 1, 1, 1, VOCABULARY, CONTEXT}, .tokenizer = TOKENIZER};

    const size_t size = sizeof files.sizes + sizeof files.weights + strlen(files.tokenizer);
    run_on_files(&(target){.main_file = "stories.bin", .use = use_tiny_model}, (bytes){(const char *)&files, size});
}

static wk_tensor *sample(void) {
    int32_t history[MOST_TOKENS];
    take_tokens(history);
    const wk_sampler_options options = take_sampling();
    wk_sampler *sampler = wk_sampler_new(&options);
    wk_tensor *logits = operand(take_flag() ? "v" : "1v");

    int32_t token = -1;
    const bool picked = sampler && wk_sample(sampler, logits, history, take_count(), &token) == WK_OK;
    require(!picked || (token >= 0 && token < wk_numel(logits)), "a sampled token is in the vocabulary");
    wk_sampler_free(sampler);
    return picked ? wk_integer(token) : wk_error_tensor();
}

static wk_tensor *prepare_image(void) {
    wk_image_preparation steps = {.size = sizeof steps,
                                  .filter = (wk_image_filter)take_enum(2),
                                  .like_pillow = take_flag(),
                                  .dtype = call_dtype()};
    if (take_flag()) steps.shortest_edge = take_size();
    if (take_flag()) steps.height = take_size();
    if (take_flag()) steps.crop_height = take_size();
    if (steps.height) steps.width = take_size();
    if (steps.crop_height) steps.crop_width = take_size();
    steps.rescale = take_real_or_zero();
    steps.std[1] = take_real_or_zero();

    set_size('c', 3);
    return wk_image_prepare(operand_of(WK_U8, "hwc"), wk_device_open("cpu"), &steps);
}

wk_tensor *call_model(void) {
    const unsigned kind = take_below(3);
    if (kind < 2) return kind ? prepare_image() : sample();

    // A model's weights cannot be loaded in a capture.
    wk_tensor *probe = wk_number(0);
    if (wk_read(probe, &(double){0}, sizeof(double)) == WK_OK) call_tiny_model();
    return probe;
}
