// Running models: generating, encoding and seeing, and graphs of plain ops.
#include <string.h>

#include "faults/scenario.h"

typedef struct session {
    wk_model *model;
    wk_tokenizer *tokenizer;
} session;

static session begin(const char *name, wk_model_options *options) {
    wk_source *source = source_of(name);
    const session opened = {model_of(source, options), tokenizer_of(source)};
    wk_source_close(source);
    return opened;
}

// For a model whose loading is swept elsewhere.
static session begin_unharmed(const char *name) {
    trigger *held = arm(NULL);
    const session opened = begin(name, NULL);
    arm(held);
    return opened;
}

static void end(session opened) {
    wk_tokenizer_close(opened.tokenizer);
    wk_model_close(opened.model);
}

static wk_state *state_of(wk_model *model, int64_t batch) {
    wk_state *state;
    while (again(state = wk_state_new(model, WK_OPTIONS(wk_state_options, .batch = batch)))) continue;
    return state;
}

static void note_generation(wk_generation *generation) {
    for (size_t prompt = 0; wk_generation_finish(generation, prompt); prompt++) {
        size_t count;
        const int32_t *tokens = wk_generation_tokens(generation, prompt, &count);
        note(tokens, count * sizeof *tokens);
        note_text(wk_generation_text(generation, prompt, NULL));
    }
    wk_generation_free(generation);
}

static void generate_text(const char *name) {
    const session opened = begin_unharmed(name);
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 4, .ignore_end_tokens = true);
    char *text;
    while (again(text = wk_generate_text(opened.model, opened.tokenizer, "abc", options))) continue;
    note_text(text);
    wk_free(text);
    end(opened);
}

// The second call goes on from what the first has left in the state.
static void sample_a_batch(const char *name) {
    const session opened = begin_unharmed(name);
    wk_state *state = state_of(opened.model, 2);
    const int32_t tokens[] = {3, 1, 4, 1, 5, 9};
    const wk_generate_options *options =
        WK_OPTIONS(wk_generate_options, .max_tokens = 3, .ignore_end_tokens = true, .seeds = (uint64_t[]){7, 8},
                   .sampling = WK_OPTIONS(wk_sampler_options, .temperature = 0.8, .top_k = 8, .top_p = 0.9,
                                          .repeat_penalty = 1.2));

    for (size_t more = 0; more < 2; more++) {
        const wk_prompt prompts[] = {{tokens, 4 + more}, {tokens + 2, 2 + more}};
        wk_generation *generation;
        while (again(generation = wk_generate(state, opened.tokenizer, prompts, 2, options))) continue;
        note_generation(generation);
    }
    wk_state_free(state);
    end(opened);
}

static void hold_a_chat(const char *name) {
    const session opened = begin_unharmed(name);
    wk_state *state = state_of(opened.model, 1);
    wk_source *source = source_of(name);
    wk_chat *chat;
    while (again(chat = wk_chat_open(source))) continue;

    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 2, .ignore_end_tokens = true);
    for (int turn = 0; turn < 2; turn++) {
        wk_generation *reply;
        while (again(wk_chat_add(chat, "user", "hi", 2) == WK_OK)) continue;
        while (again(reply = wk_generate_reply(state, opened.tokenizer, chat, NULL, options))) continue;
        note_generation(reply);
        note_number((int64_t)wk_chat_length(chat));
    }

    wk_chat_close(chat);
    wk_source_close(source);
    wk_state_free(state);
    end(opened);
}

// A failed call leaves the sequence as it was. After a failure of the device the caller feeds it all again.
static wk_tensor *feed_or_step(wk_state *state, const int32_t *tokens, size_t count) {
    size_t before;
    size_t after;
    wk_state_tokens(state, 0, &before);
    for (;;) {
        wk_tensor *logits = count > 1 ? wk_state_feed(state, tokens, count, NULL) : wk_state_step(state, tokens, 1);
        if (!again(noted(logits))) return logits;

        const int32_t *history = wk_state_tokens(state, 0, &after);
        if (wk_check(logits) != WK_OK && after != before) give_up("a failed call changed the sequence");
        const bool is_lost = cause_of_retry() == WK_DEVICE && before;
        wk_state_rewind(state, 0, is_lost ? 0 : before);
        while (is_lost && again(wk_check(wk_state_feed(state, history, before, NULL)) == WK_OK)) continue;
    }
}

// The cache outgrows its first size on the way.
static void feed_and_step(const char *name) {
    static const int32_t tokens[254] = {3, 1, 4};
    const session opened = begin_unharmed(name);
    wk_state *state = state_of(opened.model, 1);
    wk_sampler *sampler;
    while (again(sampler = wk_sampler_new(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_p = 0.9)))) continue;

    wk_tensor *logits = feed_or_step(state, tokens, COUNT(tokens));
    for (int step = 0; step < 4; step++) {
        int32_t token;
        while (again(wk_sample(sampler, logits, tokens, 3, &token) == WK_OK)) continue;
        logits = feed_or_step(state, &token, 1);
    }
    wk_sampler_free(sampler);
    wk_state_free(state);
    end(opened);
}

static wk_graph *capture_a_block(wk_tensor *x, wk_tensor *weight, wk_tensor **y) {
    if (wk_capture_begin(device) != WK_OK) return NULL;

    const wk_scope scope = wk_scope_begin();
    wk_tensor *hidden = wk_linear(wk_rms_norm(x, wk_select(weight, 0, 0), 1e-5), weight, NULL);
    *y = wk_scope_keep(scope, wk_add(wk_mul(wk_tanh(hidden), wk_number(0.5)), x));
    return wk_capture_end();
}

static void replay_a_graph(const char *unused) {
    (void)unused;
    float values[8 * 8];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = (float)(i * i % 7) - 3;

    wk_tensor *x;
    wk_tensor *weight;
    wk_tensor *y = NULL;
    wk_graph *graph;
    while (again(noted(x = wk_from_data(device, WK_F32, WK_SHAPE(2, 8), values)))) continue;
    while (again(noted(weight = wk_from_data(device, WK_F32, WK_SHAPE(8, 8), values)))) continue;
    while (again(graph = capture_a_block(x, weight, &y))) continue;

    for (int run = 0; run < 3; run++)
        while (
            again(wk_write(x, values + run, 16 * sizeof *values) == WK_OK && wk_graph_run(graph) == WK_OK && noted(y)))
            continue;
    wk_graph_free(graph);

    char *text;
    while (again(text = wk_to_string(wk_expand(y, WK_SHAPE(60, 2, 8))))) continue;
    note_text(text);
    wk_free(text);
}

// Its kernels are written, compiled and stored.
static void replay_a_first_graph(const char *unused) {
    remove_folder("cache");
    while (again(device = wk_device_open(device_name))) continue;
    replay_a_graph(unused);
}

static wk_predictions *predict(session opened, const wk_text *texts, size_t count) {
    const wk_task task = wk_model_task(opened.model);
    if (task == WK_TASK_EMBED) return wk_embed(opened.model, opened.tokenizer, texts, count, NULL);
    if (task == WK_TASK_CLASSIFY)
        return wk_classify(opened.model, opened.tokenizer, texts, count,
                           WK_OPTIONS(wk_classify_options, .pairs = texts));
    return wk_find_entities(opened.model, opened.tokenizer, texts, count,
                            WK_OPTIONS(wk_entity_options, .grouping = WK_GROUP_WORDS));
}

// A model keeps the passes that it has captured, so the second call replays them.
static void run_an_encoder(const char *name, wk_task task) {
    const wk_text texts[] = {{"a abb b wick a b abb", 20}, {"wick", 4}};
    const session opened = begin(name, WK_OPTIONS(wk_model_options, .random_weights = true, .task = task));
    for (int call = 0; call < 2; call++) {
        wk_predictions *found;
        while (again(found = predict(opened, texts, COUNT(texts)))) continue;

        for (size_t text = 0; text < COUNT(texts); text++) {
            size_t count = 0;
            const float *values = wk_predictions_values(found, text, &count);
            note(values, count * sizeof *values);

            const wk_entity *entity;
            for (size_t i = 0; (entity = wk_predictions_entity(found, text, i)); i++) {
                note_text(entity->label);
                note_text(entity->word);
                note(&entity->score, sizeof entity->score);
            }
        }
        wk_predictions_free(found);
    }
    end(opened);
}

static void find_entities(const char *name) {
    run_an_encoder(name, WK_TASK_NER);
}

static void classify(const char *name) {
    run_an_encoder(name, WK_TASK_CLASSIFY);
}

static void embed(const char *name) {
    run_an_encoder(name, WK_TASK_EMBED);
}

static wk_tensor *some_image(void) {
    wk_tensor *image;
    while (again(noted(image = wk_full(wk_device_open("cpu"), WK_U8, WK_SHAPE(5, 7, 3), 200)))) continue;
    return image;
}

static void match_labels(const char *name) {
    const session opened = begin(name, WK_OPTIONS(wk_model_options, .random_weights = true));
    wk_tensor *image = some_image();
    const char *const labels[] = {"cat", "dog"};
    while (again(noted(wk_zero_shot(opened.model, opened.tokenizer, &image, 1, labels, 2, NULL)))) continue;
    end(opened);
}

static void describe(const char *name) {
    const session opened = begin(name, WK_OPTIONS(wk_model_options, .random_weights = true));
    wk_state *state = state_of(opened.model, 1);
    wk_tensor *image = some_image();
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 2);
    for (int turn = 0; turn < 2; turn++) {
        wk_generation *answer;
        wk_tensor *shown = turn ? NULL : image;
        while (again(answer = wk_describe(state, opened.tokenizer, shown, "x", options)))
            if (cause_of_retry() == WK_DEVICE) shown = image;
        note_generation(answer);
    }
    wk_state_free(state);
    end(opened);
}

const scenario generating_scenarios[] = {
    {"generate text", generate_text, "tiny", ANYWHERE},
    {"generate a sampled batch", sample_a_batch, "tiny", ANYWHERE},
    {"generate a chat", hold_a_chat, "tiny", ANYWHERE},
    {"generate by steps", feed_and_step, "tiny", ON_CPU | ON_CUDA},
    {"graph", replay_a_graph, NULL, ANYWHERE},
    {"first use of a graph", replay_a_first_graph, NULL, ON_CUDA | FIRST_USE},
    {"encoder for entities", find_entities, "deberta", ON_CPU | ON_CUDA},
    {"encoder for classes", classify, "bert", ON_CPU},
    {"encoder for embeddings", embed, "bert", ANYWHERE},
    {"zero-shot", match_labels, "siglip", ANYWHERE},
    {"describe", describe, "moondream", ANYWHERE},
    {0},
};
