// Trains a small GPT from scratch on the bytes of a text, and then continues the text's start. With no file, or "-", it
// learns a few sentences. Given a checkpoint, it saves there as it goes, and resumes from there.
//
//     example_train_gpt [STEPS [DEVICE [TEXT_FILE [CHECKPOINT]]]]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

enum { BYTES = 256, CONTEXT = 32, WIDTH = 64, HEADS = 4, BLOCKS = 2, BATCH = 16, REPORT_STEPS = 50, SAMPLE_BYTES = 96 };

static const char SENTENCES[] = "A wick draws the wax up, and the flame burns the vapour. Trim it short, and it gives "
                                "a steady light. Leave it long, and it gives smoke. ";

typedef struct block {
    wk_layer *norms[2];
    wk_layer *qkv;
    wk_layer *projection;
    wk_layer *up;
    wk_layer *down;
} block;

typedef struct gpt {
    wk_module *module;
    wk_layer *tokens;
    wk_layer *positions;
    block blocks[BLOCKS];
    wk_layer *norm;
    wk_layer *head;
} gpt;

static const char *in_block(char name[64], int index, const char *part) {
    snprintf(name, 64, "blocks.%d.%s", index, part);
    return name;
}

static gpt build(wk_module *module) {
    gpt model = {.module = module};
    model.tokens = wk_embedding_layer(module, "tokens", BYTES, WIDTH, NULL);
    model.positions = wk_embedding_layer(module, "positions", CONTEXT, WIDTH, NULL);
    for (int i = 0; i < BLOCKS; i++) {
        char name[64];
        block *made = &model.blocks[i];
        made->norms[0] = wk_layer_norm_layer(module, in_block(name, i, "attention_norm"), WIDTH, NULL);
        made->qkv = wk_linear_layer(module, in_block(name, i, "qkv"), WIDTH, 3L * WIDTH, NULL);
        made->projection = wk_linear_layer(module, in_block(name, i, "projection"), WIDTH, WIDTH, NULL);
        made->norms[1] = wk_layer_norm_layer(module, in_block(name, i, "mlp_norm"), WIDTH, NULL);
        made->up = wk_linear_layer(module, in_block(name, i, "up"), WIDTH, 4L * WIDTH, NULL);
        made->down = wk_linear_layer(module, in_block(name, i, "down"), 4L * WIDTH, WIDTH, NULL);
    }
    model.norm = wk_layer_norm_layer(module, "norm", WIDTH, NULL);
    model.head = wk_linear_layer(module, "head", WIDTH, BYTES, NULL);
    return model;
}

// ids [batch, length] give logits [batch, length, BYTES].
static wk_tensor *predict(const gpt *model, wk_tensor *ids) {
    wk_tensor *places = wk_arange(wk_device_of(ids), WK_I64, 0, (double)wk_size(ids, 1), 1);
    wk_tensor *x = wk_add(wk_forward(model->tokens, ids), wk_forward(model->positions, places));

    const wk_attention_options *causal = WK_OPTIONS(wk_attention_options, .causal = true, .heads = HEADS);
    for (const block *each = model->blocks; each < model->blocks + BLOCKS; each++) {
        wk_tensor *qkv[3];
        wk_split(wk_forward(each->qkv, wk_forward(each->norms[0], x)), -1, (int64_t[]){WIDTH, WIDTH, WIDTH}, 3, qkv);
        x = wk_add(x, wk_forward(each->projection, wk_attention(qkv[0], qkv[1], qkv[2], causal)));
        x = wk_add(x, wk_forward(each->down, wk_gelu(wk_forward(each->up, wk_forward(each->norms[1], x)))));
    }
    return wk_forward(model->head, wk_forward(model->norm, x));
}

static wk_tensor *read_text(wk_device *device, const char *path) {
    if (strcmp(path, "-") == 0)
        return wk_repeat(wk_from_data(device, WK_U8, WK_SHAPE(sizeof SENTENCES - 1), SENTENCES), WK_SHAPE(2));

    FILE *file = fopen(path, "rb");
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *bytes = size > CONTEXT && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    const bool whole = bytes && fread(bytes, 1, (size_t)size, file) == (size_t)size;
    if (!whole) wk_fail(WK_IO, "cannot read more than %d bytes from %s", CONTEXT, path);

    wk_tensor *text = whole ? wk_from_data(device, WK_U8, WK_SHAPE(size), bytes) : wk_error_tensor();
    free(bytes);
    if (file) fclose(file);
    return text;
}

static wk_tensor *train_step(const gpt *model, wk_optimizer *optimizer, wk_tensor *text) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *starts =
        wk_randint(wk_module_generator(model->module), WK_I64, WK_SHAPE(BATCH), 0, wk_numel(text) - CONTEXT);
    wk_tensor *windows = wk_cast(wk_index_select(wk_unfold(text, 0, CONTEXT + 1, 1), 0, starts), WK_I64);

    wk_tensor *logits = wk_flatten(predict(model, wk_narrow(windows, 1, 0, CONTEXT)), 0, 1);
    wk_tensor *loss = wk_cross_entropy(logits, wk_flatten(wk_narrow(windows, 1, 1, CONTEXT), 0, 1), NULL);
    if (wk_optimizer_backward(optimizer, loss) != WK_OK || wk_optimizer_step(optimizer, NULL) != WK_OK)
        loss = wk_error_tensor();
    return wk_scope_keep(scope, wk_detach(loss));
}

static wk_status train(const gpt *model, wk_optimizer *optimizer, wk_tensor *text, long steps, const char *checkpoint) {
    int64_t step = 0;
    wk_status status = checkpoint ? wk_load_checkpoint(checkpoint, model->module, optimizer, NULL) : WK_OK;
    if (status == WK_OK || status == WK_NOT_FOUND) status = wk_read(wk_optimizer_steps(optimizer), &step, sizeof step);
    if (status == WK_OK) status = wk_capture_begin(wk_device_of(text));
    if (status != WK_OK) return status;

    wk_tensor *loss = train_step(model, optimizer, text);
    wk_graph *graph = wk_capture_end();
    if (!graph) return wk_last_status();

    while (status == WK_OK && step++ < steps) {
        status = wk_graph_run(graph);
        if (status != WK_OK || (step % REPORT_STEPS != 0 && step != steps)) continue;

        float value = 0;
        status = wk_read(loss, &value, sizeof value);
        printf("step %ld: loss %.3f\n", (long)step, value);
        if (status == WK_OK && checkpoint) status = wk_save_checkpoint(checkpoint, model->module, optimizer, NULL);
    }
    wk_graph_free(graph);
    return status;
}

static wk_status print_sample(const gpt *model, wk_tensor *text) {
    wk_tensor *ids = wk_cast(wk_unsqueeze(wk_narrow(text, 0, 0, CONTEXT / 2), 0), WK_I64);
    for (int length = CONTEXT / 2; length < SAMPLE_BYTES; length++) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *logits = wk_select(predict(model, wk_slice(ids, 1, -CONTEXT, length, 1)), 1, -1);
        ids = wk_scope_keep(scope, wk_cat((wk_tensor *[]){ids, wk_argmax(logits, -1, true)}, 2, 1));
    }

    char sample[SAMPLE_BYTES];
    const wk_status status = wk_read(wk_cast(ids, WK_U8), sample, sizeof sample);
    if (status == WK_OK) printf("%.*s\n", SAMPLE_BYTES, sample);
    return status;
}

int main(int argc, char **argv) {
    const long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 300;
    const wk_scope scope = wk_scope_begin();
    wk_device *device = wk_device_open(argc > 2 ? argv[2] : "auto");
    wk_tensor *text = read_text(device, argc > 3 ? argv[3] : "-");
    const gpt model = build(wk_module_new(device, NULL));

    wk_optimizer *optimizer =
        wk_optimizer_new(model.module, WK_ADAMW,
                         WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.005, .weight_decay = 0.1,
                                    .max_grad_norm = 1, .warmup_steps = 10, .decay_steps = steps, .decay_to = 0.1));
    wk_status status = wk_check(text);
    if (status == WK_OK) status = wk_optimizer_set(optimizer, "*.bias", WK_SETTING_WEIGHT_DECAY, 0);
    if (status == WK_OK) status = wk_optimizer_set(optimizer, "*norm.weight", WK_SETTING_WEIGHT_DECAY, 0);
    if (status == WK_OK) status = train(&model, optimizer, text, steps, argc > 4 ? argv[4] : NULL);

    wk_set_grad_enabled(false);
    if (status == WK_OK) status = print_sample(&model, text);
    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());

    wk_optimizer_free(optimizer);
    wk_module_free(model.module);
    wk_scope_end(scope);
    return status != WK_OK;
}
