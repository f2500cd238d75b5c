// Training: backward passes, optimizers, recomputing, LoRA and a captured step.
#include <string.h>

#include "faults/scenario.h"

// A graph is recorded at its second run, and replayed from then on.
enum { EAGER_STEPS = 2, CAPTURED_STEPS = 3 };

typedef struct trainee {
    wk_module *module;
    wk_optimizer *optimizer;
    wk_layer *layers[8];
    wk_model *model;
    wk_tensor *ids;
    bool recomputes;
} trainee;

static void clear_gradients(const wk_module *module) {
    for (int64_t i = 0; i < wk_module_count(module); i++)
        if (wk_module_is_parameter(module, wk_module_name(module, i)))
            wk_set_grad(wk_module_get(module, wk_module_name(module, i)), NULL);
}

static void note_module(const wk_module *module) {
    for (int64_t i = 0; i < wk_module_count(module); i++)
        while (again(noted(wk_module_get(module, wk_module_name(module, i))))) continue;
}

static bool build_network(trainee *net, wk_dtype dtype) {
    wk_module_free(net->module);
    wk_module *module = net->module = wk_module_new(device, WK_OPTIONS(wk_module_options, .seed = 1, .dtype = dtype));
    if (!module) return false;

    net->layers[0] = wk_conv_layer(module, "conv", 1, 2, WK_SHAPE(2), NULL);
    net->layers[1] = wk_batch_norm_layer(module, "norm", 2, NULL);
    net->layers[2] = wk_recurrent_layer(module, "cell", WK_GRU, 3, 4, NULL);
    net->layers[3] = wk_dropout_layer(module, 0.25);
    net->layers[4] = wk_linear_layer(module, "last", 4, 3, NULL);
    return wk_module_check(module) == WK_OK && wk_synchronize(device) == WK_OK;
}

static wk_tensor *last_layers(void *context, wk_tensor *const *inputs) {
    const trainee *net = context;
    return wk_forward(net->layers[4], wk_gelu(wk_forward(net->layers[3], inputs[0])));
}

static wk_tensor *network_loss(trainee *net) {
    wk_tensor *generator = wk_module_generator(net->module);
    const wk_dtype dtype = wk_dtype_of(wk_module_get(net->module, "last.bias"));
    wk_tensor *x = wk_normal(generator, dtype ? dtype : WK_F32, WK_SHAPE(2, 1, 4), 0, 1);
    wk_tensor *hidden = wk_forward(net->layers[2], wk_forward(net->layers[1], wk_forward(net->layers[0], x)));
    wk_tensor *y = wk_recompute(last_layers, net, &hidden, 1,
                                WK_OPTIONS(wk_recompute_options, .generator_count = 1, .generators = &generator));
    return wk_cross_entropy(wk_cast(wk_reshape(y, WK_SHAPE(-1, 3)), WK_F32),
                            wk_randint(generator, WK_I64, WK_SHAPE(4), 0, 3), NULL);
}

static wk_tensor *loss_of(trainee *run) {
    if (!run->model) return network_loss(run);
    return wk_model_loss(run->model, run->ids, run->ids,
                         WK_OPTIONS(wk_model_pass_options, .recompute = run->recomputes));
}

static bool take_step(trainee *run) {
    const wk_scope scope = wk_scope_begin();
    const bool stepped = wk_optimizer_backward(run->optimizer, loss_of(run)) == WK_OK &&
                         wk_optimizer_step(run->optimizer, NULL) == WK_OK;
    wk_scope_end(scope);
    return stepped;
}

static bool take_steps(trainee *run, bool captures) {
    for (int step = 0; !captures && step < EAGER_STEPS; step++)
        if (!take_step(run)) return false;
    if (!captures) return wk_synchronize(device) == WK_OK;
    if (wk_capture_begin(device) != WK_OK) return false;

    const bool recorded = take_step(run);
    wk_graph *graph = wk_capture_end();
    if (graph && !recorded) give_up("a capture succeeded though its step had failed");

    bool ran = graph != NULL;
    for (int step = 0; ran && step < CAPTURED_STEPS; step++) ran = wk_graph_run(graph) == WK_OK;
    wk_graph_free(graph);
    return ran && wk_synchronize(device) == WK_OK;
}

// A run that fails goes back to its checkpoint, with the same module and optimizer.
static void train(trainee *run, wk_algorithm algorithm, const wk_optimizer_options *options, bool captures) {
    while (again((run->optimizer = wk_optimizer_new(run->module, algorithm, options)) &&
                 wk_optimizer_set(run->optimizer, "*weight", WK_SETTING_WEIGHT_DECAY, 0.1) == WK_OK &&
                 wk_synchronize(device) == WK_OK))
        wk_optimizer_free(run->optimizer);

    trigger *held = arm(NULL);
    again(wk_save_checkpoint("start.safetensors", run->module, run->optimizer, NULL) == WK_OK);
    arm(held);

    while (again(take_steps(run, captures))) {
        clear_gradients(run->module);
        while (again(wk_load_checkpoint("start.safetensors", run->module, run->optimizer, NULL) == WK_OK)) continue;
    }
    note_module(run->module);
    note_module(wk_optimizer_state(run->optimizer));
    wk_optimizer_free(run->optimizer);
}

static void train_network(const char *how) {
    const bool captures = strcmp(how, "captured") == 0;
    trainee net = {0};
    while (again(build_network(&net, captures ? WK_F32 : WK_F16))) continue;

    train(&net, captures ? WK_SGD : WK_ADAMW,
          WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.01, .momentum = captures ? 0.9 : 0, .max_grad_norm = 1,
                     .loss_scale = captures ? 0 : 64),
          captures);
    wk_module_free(net.module);
}

static void tune_model(const char *how) {
    trigger *held = arm(NULL);
    wk_source *source = source_of("tiny");
    trainee run = {.model = model_of(source, NULL), .recomputes = strstr(how, "recomputed")};
    wk_source_close(source);
    arm(held);

    const wk_trainable_options *options = WK_OPTIONS(wk_trainable_options, .lora_rank = strstr(how, "LoRA") ? 2 : 0);
    while (again(run.module = wk_model_make_trainable(run.model, options))) continue;
    while (again(noted(run.ids = wk_from_data(device, WK_I64, WK_SHAPE(1, 3), (int64_t[]){3, 1, 4})))) continue;
    train(&run, WK_ADAMW, NULL, strstr(how, "captured"));
    wk_model_close(run.model);
}

static wk_tensor *doubled(void *unused, wk_tensor *gradient) {
    (void)unused;
    return wk_add(gradient, gradient);
}

static wk_status halve(void *unused, wk_tensor *gradient) {
    (void)unused;
    return wk_check(wk_mul_(gradient, wk_number(0.5)));
}

static wk_status pass_through(const wk_gradient_call *call) {
    call->input_grads[0] = wk_mul(call->output_grads[0], call->saved[0]);
    return wk_check(call->input_grads[0]);
}

// Views, a write through one, joins, indices, a filter and a gradient of the caller's own.
static wk_tensor *tangled_loss(wk_tensor *x) {
    wk_tensor *y = wk_exp(x);
    wk_tensor *copy = wk_clone(y);
    if (wk_check(wk_mul_(wk_select(copy, 0, 1), wk_select(x, 0, 0))) != WK_OK ||
        wk_add_grad_filter(y, doubled, NULL, NULL) != WK_OK)
        return wk_error_tensor();

    wk_tensor *joined = wk_cat((wk_tensor *[]){wk_softmax(copy, 1), wk_narrow(y, 0, 0, 1)}, 2, 0);
    wk_tensor *rows = wk_embedding(wk_from_data(device, WK_I64, WK_SHAPE(3), (int64_t[]){2, 0, 2}), joined);
    wk_tensor *own = wk_detach(rows);
    wk_custom_gradient(
        &rows, 1, &own, 1,
        WK_OPTIONS(wk_custom_gradient_options, .backward = pass_through, .saved_count = 1, .saved = &rows));
    return wk_sum(wk_cumsum(wk_matmul(own, wk_transpose(x, 0, 1)), 0), WK_ALL_AXES, false);
}

// A pass that keeps its graph may be made again.
static void differentiate(const char *unused) {
    (void)unused;
    wk_tensor *x;
    wk_tensor *loss;
    wk_tensor *gradient;
    const float values[] = {0.5f, -1, 0.25f, 1, 0, -0.5f};
    const wk_backward_options *keeping = WK_OPTIONS(wk_backward_options, .retain_graph = true);

    while (again(noted(x = wk_requires_grad_(wk_from_data(device, WK_F32, WK_SHAPE(2, 3), values), true)))) continue;
    while (again(wk_add_grad_hook(x, halve, NULL, NULL) == WK_OK)) continue;
    while (again(noted(loss = tangled_loss(x)))) continue;
    while (again(wk_gradients(loss, &x, 1, keeping, &gradient) == WK_OK && noted(gradient))) continue;
    while (again(wk_backward(loss, keeping) == WK_OK && noted(wk_grad(x)))) wk_set_grad(x, NULL);
}

// A call that fails has changed nothing, so its second try does not count twice. Each round leaves one more tensor in
// the scope, whose list then has to grow at some call of each kind.
static void change_in_place(const char *what) {
    trigger *held = arm(NULL);
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *x = wk_module_add_parameter(module, "x", wk_zeros(device, WK_F32, WK_SHAPE(2)));
    wk_tensor *ones = wk_ones(device, WK_F32, WK_SHAPE(2));
    wk_tensor *values = wk_detach(x);
    wk_tensor *generator = wk_module_generator(module);
    wk_optimizer *optimizer = wk_optimizer_new(module, WK_ADAM, WK_OPTIONS(wk_optimizer_options, .loss_scale = 2));
    arm(held);

    for (int round = 0; round < 40; round++) {
        if (strcmp(what, "op") == 0) {
            while (again(wk_check(wk_add_(values, ones)) == WK_OK)) continue;
        } else if (strcmp(what, "draw") == 0) {
            while (again(wk_check(wk_normal(generator, WK_F32, WK_SHAPE(2), 0, 1)) == WK_OK)) continue;
        } else {
            while (again(wk_set_grad(x, ones) == WK_OK && noted(wk_detach(x)))) continue;
            while (again(wk_optimizer_step(optimizer, NULL) == WK_OK)) continue;
        }
    }
    while (again(noted(generator))) continue;
    note_module(module);
    note_module(wk_optimizer_state(optimizer));
    wk_optimizer_free(optimizer);
    wk_module_free(module);
}

const scenario training_scenarios[] = {
    {"train: gradients", differentiate, NULL, ANYWHERE},
    {"in place: an op", change_in_place, "op", ON_CPU},
    {"in place: a draw", change_in_place, "draw", ON_CPU},
    {"in place: a step", change_in_place, "step", ON_CPU},
    {"train a network", train_network, "eager", ANYWHERE},
    {"train a network, captured", train_network, "captured", ANYWHERE},
    {"train a model, recomputed", tune_model, "recomputed", ANYWHERE},
    {"train LoRA, captured", tune_model, "LoRA, captured", ANYWHERE},
    {0},
};
