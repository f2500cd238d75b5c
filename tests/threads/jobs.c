// The jobs. cmocka belongs to the main thread, so they only hash what they get.
#include "threads/jobs.h"

#include <stdio.h>
#include <string.h>

#include "core/hash.h"

#define ARCHIVE "values.npz"

static const char *const texts[] = {"abcab", "the café 日", "a b abb b a a abb b b a ab a 日 b", "b!"};

typedef struct run {
    const shared *all;
    int seed;
    const char *text;
    uint64_t hash;
    bool failed;
} run;

static bool expect(run *current, bool holds) {
    if (!holds && !current->failed) fprintf(stderr, "%s\n", wk_last_error());
    current->failed |= !holds;
    return holds;
}

static void note(run *current, const void *data, size_t bytes) {
    if (expect(current, data != NULL)) current->hash = wk_hash(current->hash, data, bytes);
}

static void note_text(run *current, char *text) {
    note(current, text, text ? strlen(text) : 0);
    wk_free(text);
}

static void note_tensor(run *current, wk_tensor *tensor) {
    const size_t bytes = wk_dtype_bytes(wk_dtype_of(tensor), wk_numel(tensor));
    void *values = malloc(bytes + 1);
    if (expect(current, wk_read(tensor, values, bytes) == WK_OK)) note(current, values, bytes);
    free(values);
}

static wk_tensor *own_vector(const run *current) {
    return wk_affine(wk_select(current->all->matrix, 0, current->seed % SIDE), 1, current->seed);
}

static void generate(run *current) {
    const int32_t tokens[] = {current->seed % VOCABULARY, 3, 1, 4};
    const wk_prompt prompts[] = {{tokens, 4}, {tokens, 1}};
    const wk_sampler_options sampling = {.size = sizeof sampling,
                                         .temperature = current->seed % 2,
                                         .top_k = 5,
                                         .repeat_penalty = 1.3,
                                         .seed = (uint64_t)current->seed};

    wk_state *state = wk_state_new(current->all->model, WK_OPTIONS(wk_state_options, .batch = 2));
    wk_generation *generation = wk_generate(state, current->all->tokenizers[0], prompts, 2,
                                            WK_OPTIONS(wk_generate_options, .max_tokens = 4, .sampling = &sampling));
    for (size_t prompt = 0; prompt < 2; prompt++) {
        size_t count;
        const int32_t *generated = wk_generation_tokens(generation, prompt, &count);
        note(current, generated, count * sizeof *generated);
    }
    note_tensor(current, wk_state_feed(state, tokens, 1, NULL));

    wk_generation_free(generation);
    wk_state_free(state);
}

static void tokenize_with(run *current, const wk_tokenizer *tokenizer) {
    wk_encoding *encoding =
        wk_encode(tokenizer, current->text, strlen(current->text), WK_OPTIONS(wk_encode_options, .details = true));
    const size_t count = wk_encoding_length(encoding);
    note(current, wk_encoding_ids(encoding), count * sizeof(int32_t));
    note(current, wk_encoding_detail(encoding, WK_DETAIL_END), count * sizeof(int32_t));
    note_text(current, wk_decode(tokenizer, wk_encoding_ids(encoding), count, NULL, NULL));

    wk_decoder *decoder = wk_decoder_new(tokenizer, NULL, 0, NULL);
    for (size_t i = 0; i < count; i++) {
        size_t length = 0;
        const char *piece = wk_decoder_push(decoder, wk_encoding_ids(encoding)[i], &length);
        note(current, piece, length);
    }
    wk_decoder_free(decoder);
    wk_encoding_free(encoding);
}

static void tokenize(run *current) {
    for (int i = 0; i < TOKENIZERS; i++) tokenize_with(current, current->all->tokenizers[i]);
    note_text(current, wk_chat_render(current->all->chat, NULL, NULL));
}

static void open_from_source(run *current) {
    wk_source *source = current->all->source;
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_model *model = wk_model_open(source, WK_OPTIONS(wk_model_options, .device = current->all->device));
    wk_state *state = model ? wk_state_new(model, NULL) : NULL;

    tokenize_with(current, tokenizer);
    note_tensor(current, wk_state_feed(state, &(int32_t){current->seed % VOCABULARY}, 1, NULL));
    wk_state_free(state);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
}

static void read_weights(run *current) {
    const wk_weights *files[] = {current->all->weights, current->all->archive};
    for (int i = 0; i < 2 && files[i]; i++)
        note_tensor(current,
                    wk_weights_get(files[i], wk_weights_name(files[i], current->seed % wk_weights_count(files[i]))));
}

static void read_image(run *current) {
    static const char *const paths[] = {TESTS "/formats/fixtures/turned.jpg", TESTS "/formats/fixtures/turned.png",
                                        TESTS "/formats/fixtures/turned.webp"};
    note_tensor(current, wk_image_load(paths[current->seed % 3], NULL));
}

// All write the same values to one path.
static void save_and_load(run *current) {
    wk_tensor *row = wk_select(current->all->matrix, 0, 1);
    expect(current, wk_save("saved.safetensors", &(const char *){"row"}, &row, 1, NULL) == WK_OK);

    wk_weights *weights = wk_weights_open("saved.safetensors");
    note_tensor(current, wk_weights_get(weights, "row"));
    wk_weights_close(weights);
}

static void embed(run *current) {
    const wk_text given[] = {{current->text, strlen(current->text)}, {"a b", 3}};
    wk_predictions *predictions = wk_embed(current->all->encoder, current->all->tokenizers[1], given, 2, NULL);
    size_t count = 0;
    const float *values = wk_predictions_values(predictions, 0, &count);
    note(current, values, count * sizeof *values);
    wk_predictions_free(predictions);
}

// Large enough for the CPU to share it out.
static void compute(run *current) {
    wk_tensor *matrix = current->all->matrix;
    note_tensor(current,
                wk_softmax(wk_linear(wk_narrow(wk_mul(matrix, own_vector(current)), 0, 0, 8), matrix, NULL), 1));
    if (current->seed % 3 == 0) wk_empty_cache(current->all->device);
}

static void differentiate(run *current) {
    const shared *all = current->all;
    wk_tensor *own = wk_sum(wk_mul(all->stale_view, own_vector(current)), WK_SHAPE(0), false);
    wk_tensor *gradient = NULL;
    const wk_backward_options options = {.size = sizeof options, .retain_graph = true};
    if (expect(current, wk_gradients(wk_add(own, all->loss), &all->leaf, 1, &options, &gradient) == WK_OK))
        note_tensor(current, gradient);
}

// The totals are whole numbers, so they do not depend on the order.
static void accumulate(run *current) {
    const shared *all = current->all;
    expect(current, wk_backward(wk_sum(all->leaf, WK_SHAPE(0), false), NULL) == WK_OK);
    expect(current, wk_graph_run(all->graph) == WK_OK);
}

static void capture(run *current) {
    wk_tensor *x = own_vector(current);
    expect(current, wk_capture_begin(current->all->device) == WK_OK);
    wk_copy_(x, wk_tanh(wk_affine(wk_linear(x, current->all->matrix, NULL), 0.01, 0)));
    wk_graph *graph = wk_capture_end();

    for (int i = 0; i < 3; i++) expect(current, wk_graph_run(graph) == WK_OK);
    note_tensor(current, x);
    wk_graph_free(graph);
}

// One thread at a time gets a trace, which then sees what all the others do.
static void trace(run *current) {
    wk_trace *own = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = "trace.json", .by_shape = true));
    expect(current, own || strstr(wk_last_error(), "already running") || strstr(wk_last_error(), "another process"));

    const wk_span_id span = wk_span_begin("seed %d", current->seed);
    compute(current);
    capture(current);
    wk_span_end(span);

    if (own) expect(current, wk_trace_end(own) == WK_OK && wk_trace_row_at(own, 0));
    wk_trace_free(own);
}

static const struct {
    const char *name;
    void (*body)(run *current);
} jobs[] = {
    {"generate", generate},     {"tokenize", tokenize}, {"open", open_from_source},
    {"weights", read_weights},  {"image", read_image},  {"save", save_and_load},
    {"embed", embed},           {"compute", compute},   {"differentiate", differentiate},
    {"accumulate", accumulate}, {"capture", capture},   {"trace", trace},
};
_Static_assert(sizeof jobs / sizeof *jobs == JOBS, "JOBS counts the jobs");

const char *job_name(int job) {
    return jobs[job].name;
}

uint64_t run_job(const shared *all, int job, int seed) {
    run current = {.all = all, .seed = seed, .text = texts[seed % 4], .hash = 1};
    const wk_scope scope = wk_scope_begin();
    jobs[job].body(&current);
    wk_scope_end(scope);
    return current.failed ? 0 : current.hash;
}

static void *opened(void *handle) {
    if (!handle) fail_msg("%s", wk_last_error());
    return handle;
}

static wk_tokenizer *open_fixture(const char *fixture) {
    static char text[8192];
    write_bytes("fixture/tokenizer.json", text, read_bytes(fixture, text, sizeof text));
    wk_source *source = opened(wk_source_open("fixture", NULL));
    wk_tokenizer *tokenizer = opened(wk_tokenizer_open(source));
    wk_source_close(source);
    return tokenizer;
}

static void open_encoder(shared *all) {
    write_text("encoder/config.json",
               "{\"model_type\": \"bert\", \"vocab_size\": 9, \"hidden_size\": 16, \"num_hidden_layers\": 1,"
               " \"num_attention_heads\": 2, \"intermediate_size\": 24, \"max_position_embeddings\": 24}");
    write_text("encoder/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\n日\n");
    write_text("encoder/tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizer\"}");

    wk_source *source = opened(wk_source_open("encoder", NULL));
    all->encoder = opened(wk_model_open(
        source, WK_OPTIONS(wk_model_options, .device = all->device, .random_weights = true, .task = WK_TASK_EMBED)));
    all->tokenizers[1] = opened(wk_tokenizer_open(source));
    wk_source_close(source);
}

static wk_tensor *cube(void *context, wk_tensor *const *inputs) {
    (void)context;
    return wk_mul(wk_mul(inputs[0], inputs[0]), inputs[0]);
}

static void make_tensors(shared *all) {
    static float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) values[i] = (float)(i * 37 % 101) / 101 - 0.5f;

    const wk_scope scope = wk_scope_begin();
    all->matrix = wk_retain(wk_from_data(all->device, WK_F32, WK_SHAPE(SIDE, SIDE), values));
    all->leaf = wk_retain(wk_requires_grad_(wk_from_data(all->device, WK_F32, WK_SHAPE(SIDE), values), true));
    all->loss = wk_retain(wk_sum(wk_recompute(cube, NULL, &all->leaf, 1, NULL), WK_SHAPE(0), false));
    all->counter = wk_retain(wk_zeros(all->device, WK_F32, WK_SHAPE()));

    wk_tensor *base = wk_zeros(all->device, WK_F32, WK_SHAPE(1, SIDE));
    all->stale_view = wk_retain(wk_select(base, 0, 0));
    assert_int_equal(wk_check(wk_add_(base, all->leaf)), WK_OK);

    assert_int_equal(wk_capture_begin(all->device), WK_OK);
    wk_copy_(all->counter, wk_affine(all->counter, 1, 1));
    all->graph = opened(wk_capture_end());

    wk_tensor *rows[] = {wk_select(all->matrix, 0, 0), wk_select(all->matrix, 0, 1)};
    assert_int_equal(wk_save(ARCHIVE, (const char *[]){"first", "second"}, rows, 2, NULL), WK_OK);
    wk_scope_end(scope);
}

void open_shared(shared *all, wk_device *device) {
    if (file_size(TINY "/config.json") < 0) write_model(random_weights(), "");
    write_chat_template();

    *all = (shared){.device = device, .source = opened(wk_source_open(TINY, NULL))};
    all->model = opened(try_model(WK_OPTIONS(wk_model_options, .device = device)));
    all->tokenizers[0] = open_tokenizer();
    all->tokenizers[2] = open_fixture(TESTS "/text/fixtures/byte_level.json");
    all->tokenizers[3] = open_fixture(TESTS "/text/fixtures/metaspace.json");
    all->chat = opened(wk_chat_open(all->source));
    assert_int_equal(wk_chat_add(all->chat, "user", "hello", 5), WK_OK);

    open_encoder(all);
    make_tensors(all);
    all->weights = opened(wk_weights_open(TINY "/model.safetensors"));
    all->archive = opened(wk_weights_open(ARCHIVE));
}

void close_shared(shared *all) {
    wk_graph_free(all->graph);
    wk_tensor *tensors[] = {all->matrix, all->leaf, all->stale_view, all->loss, all->counter};
    for (size_t i = 0; i < sizeof tensors / sizeof(wk_tensor *); i++) wk_release(tensors[i]);

    wk_weights_close(all->archive);
    wk_weights_close(all->weights);
    wk_chat_close(all->chat);
    for (int i = 0; i < TOKENIZERS; i++) wk_tokenizer_close(all->tokenizers[i]);
    wk_model_close(all->encoder);
    wk_model_close(all->model);
    wk_source_close(all->source);
}
