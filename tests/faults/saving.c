// Saving. Each file replaces an older one, which has to survive a failure, and no other file may be left beside it. A
// trace is written in its place as it grows, so it only has to stay readable.
#include <stdio.h>
#include <string.h>

#include <json-c/json.h>

#include "faults/scenario.h"
#include "hub/scratch.h"

#define OUT "out"

static uint64_t old_hash;

static void put_old_file(const char *path, const char *text) {
    remove_folder(OUT);
    put_file(path, text);
    old_hash = hash_of_file(path);
}

static void expect_files(int64_t count) {
    if (count_files(OUT, "*") != count) give_up("the folder has %d files", (int)count_files(OUT, "*"));
}

static void expect_old_file(const char *path) {
    if (hash_of_file(path) != old_hash) give_up("the old file is lost");
    expect_files(1);
}

static void note_new_file(const char *path) {
    note_number((int64_t)hash_of_file(path));
    expect_files(1);
}

static void save_tensors(const char *path) {
    wk_tensor *tensors[2];
    const float values[] = {1, 2, 3, 4, 5, 6};
    while (again(noted(tensors[0] = wk_transpose(wk_from_data(device, WK_F32, WK_SHAPE(2, 3), values), 0, 1))))
        continue;
    while (again(noted(tensors[1] = wk_from_data(device, WK_I64, WK_SHAPE(2), (int64_t[]){7, 8})))) continue;

    const char *const names[] = {"first", "a second name, which is long enough to make the header's text grow"};
    const wk_save_options *options = WK_OPTIONS(wk_save_options, .metadata_count = strstr(path, ".np") ? 0 : 2,
                                                .metadata_keys = names, .metadata_values = names);
    put_old_file(path, "old");
    while (again(wk_save(path, names, tensors, strstr(path, ".npy") ? 1 : 2, options) == WK_OK)) expect_old_file(path);
    note_new_file(path);
}

static void save_checkpoint(const char *path) {
    trigger *held = arm(NULL);
    wk_module *modules[2];
    wk_optimizer *optimizers[2];
    for (int i = 0; i < 2; i++) {
        modules[i] = wk_module_new(device, WK_OPTIONS(wk_module_options, .seed = (uint64_t)i, .dtype = WK_F16));
        wk_linear_layer(modules[i], "only", 2, 3, NULL);
        optimizers[i] = wk_optimizer_new(modules[i], WK_ADAMW, NULL);
    }
    again(optimizers[1] && wk_synchronize(device) == WK_OK);
    arm(held);

    const wk_checkpoint_options *options = WK_OPTIONS(wk_checkpoint_options, .notes = "some notes");
    put_old_file(path, "old");
    while (again(wk_save_checkpoint(path, modules[0], optimizers[0], options) == WK_OK)) expect_old_file(path);
    note_new_file(path);

    while (again(wk_load_checkpoint(path, modules[1], optimizers[1], NULL) == WK_OK && wk_synchronize(device) == WK_OK))
        continue;
    put_old_file(path, "old");
    while (again(wk_save_module(path, modules[1]) == WK_OK)) expect_old_file(path);
    note_new_file(path);
    while (again(wk_load_module(path, modules[0]) == WK_OK && noted(wk_module_get(modules[0], "only.weight"))))
        continue;

    for (int i = 0; i < 2; i++) {
        wk_optimizer_free(optimizers[i]);
        wk_module_free(modules[i]);
    }
}

static void save_gguf(const char *path) {
    wk_source *source = source_of("convertible");
    put_old_file(path, "old");
    while (again(wk_save_gguf(path, source, WK_OPTIONS(wk_save_gguf_options, .type = "Q8_0")) == WK_OK))
        expect_old_file(path);
    note_new_file(path);
    wk_source_close(source);
}

// After a failure each file is the earlier save's or the new one's.
static void save_model(const char *name) {
    static const char *const files[] = {OUT "/model.safetensors",      OUT "/config.json",
                                        OUT "/generation_config.json", OUT "/tokenizer.json",
                                        OUT "/tokenizer_config.json",  OUT "/chat_template.jinja"};
    uint64_t earlier[COUNT(files)];
    uint64_t between[COUNT(files)];

    trigger *held = arm(NULL);
    remove_folder(OUT);
    wk_source *source = source_of(name);
    wk_model *model = model_of(source, NULL);
    again(wk_save_model(OUT, model, source, NULL) == WK_OK);
    for (size_t i = 0; i < COUNT(files); i++) between[i] = earlier[i] = hash_of_file(files[i]);

    wk_module *adapters = wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .lora_rank = 1));
    wk_tensor *changed = wk_detach(wk_module_get(adapters, "model.layers.0.self_attn.q_proj.lora_B.weight"));
    again(noted(wk_add_(changed, wk_number(1))));
    arm(held);

    while (again(wk_save_model(OUT, model, source, NULL) == WK_OK)) {
        expect_files(COUNT(files));
        for (size_t i = 0; i < COUNT(files); i++) between[i] = hash_of_file(files[i]);
    }

    expect_files(COUNT(files));
    for (size_t i = 0; i < COUNT(files); i++) {
        const uint64_t now = hash_of_file(files[i]);
        if (between[i] != earlier[i] && between[i] != now) give_up("%s was damaged", files[i]);
        note_number((int64_t)now);
    }
    wk_model_close(model);
    wk_source_close(source);
}

// How many ops and steps a trace holds, which has to be empty or whole JSON.
static int64_t count_traced(const char *path) {
    trigger *held = arm(NULL);
    json_object *root = json_object_from_file(path);
    const json_object *events = json_object_object_get(root, "traceEvents");
    if (!events && file_size(path) != 0) give_up("the trace is damaged");

    int64_t count = 0;
    for (size_t i = 0; events && i < json_object_array_length(events); i++) {
        const json_object *event = json_object_array_get_idx(events, i);
        const char *name = json_object_get_string(json_object_object_get(event, "name"));
        count += json_object_object_get(json_object_object_get(event, "args"), "operands") ||
                 (name && strncmp(name, "step", strlen("step")) == 0);
    }
    json_object_put(root);
    expect_files(1);
    arm(held);
    return count;
}

static bool trace_some_ops(const char *path, wk_tensor *x, wk_trace **trace) {
    while (again(*trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = path, .by_shape = true))))
        count_traced(path);

    // Enough for the file to be written in several parts.
    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < (wk_device_of(x) == wk_device_open("cpu") ? 150 : 3); i++) {
        const wk_scope scope = wk_scope_begin();
        const wk_span_id span = wk_span_begin("step %d", i);
        status = wk_check(wk_add(wk_tanh(x), x));
        wk_span_end(span);
        wk_scope_end(scope);
    }
    return status == WK_OK && wk_synchronize(device) == WK_OK && wk_trace_end(*trace) == WK_OK;
}

static void save_trace(const char *path) {
    wk_tensor *x;
    while (again(noted(x = wk_from_data(device, WK_F32, WK_SHAPE(2), (float[]){1, 2})))) continue;

    wk_trace *trace;
    put_old_file(path, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}\n");
    while (again(trace_some_ops(path, x, &trace))) {
        wk_trace_free(trace);
        count_traced(path);
    }
    note_number(count_traced(path));

    int64_t calls = 0;
    for (size_t row = 0; wk_trace_row_at(trace, row); row++) calls += wk_trace_row_at(trace, row)->count;
    note_number(calls);

    char *table;
    while (again(table = wk_trace_table(trace))) continue;
    note_number(strstr(table, "tanh") && strstr(table, "add"));
    wk_free(table);
    wk_trace_free(trace);
}

const scenario saving_scenarios[] = {
    {"save safetensors", save_tensors, OUT "/tensors.safetensors", ANYWHERE},
    {"save npy", save_tensors, OUT "/tensor.npy", ON_CPU},
    {"save npz", save_tensors, OUT "/tensors.npz", ANYWHERE},
    {"save a checkpoint", save_checkpoint, OUT "/checkpoint.safetensors", ANYWHERE},
    {"save GGUF", save_gguf, OUT "/model.gguf", ON_CPU},
    {"save a model", save_model, "tiny", ANYWHERE},
    {"save a trace", save_trace, OUT "/trace.json", ANYWHERE},
    {0},
};
