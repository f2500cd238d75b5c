// The optimizers against float64 loops, and what they refuse.
#include <math.h>
#include <stdio.h>

#include <wick/autograd.h>
#include <wick/optimizer.h>

#include "support/expect.h"

enum { TENSORS = 6, STEPS = 6 };

static const char *const names[TENSORS] = {"a.weight", "a.bias", "b.weight", "b.bias", "c.weight", "scale"};

static double read_number(wk_tensor *tensor) {
    const array *values = download(tensor);
    return values ? values->values[0] : NAN;
}

// One parameter in float64.
typedef struct follower {
    array *parameter;
    array *exact;
    double *first;
    double *second;
    int updates;
} follower;

static void follow(follower *own, const array *gradient, double factor, wk_algorithm algorithm,
                   const wk_optimizer_options *how) {
    own->updates++;
    for (int64_t i = 0; i < gradient->count; i++) {
        double *value = &own->exact->values[i];
        double slope = gradient->values[i] * factor;
        if (how->max_grad_value > 0) slope = fmax(-how->max_grad_value, fmin(slope, how->max_grad_value));
        if (algorithm == WK_ADAMW)
            *value *= 1 - how->learning_rate * how->weight_decay;
        else
            slope += how->weight_decay * *value;

        if (algorithm == WK_SGD) {
            own->first[i] = how->momentum * own->first[i] + slope;
            slope = how->nesterov ? slope + how->momentum * own->first[i] : own->first[i];
        } else {
            own->first[i] = 0.9 * own->first[i] + 0.1 * slope;
            own->second[i] = 0.999 * own->second[i] + 0.001 * slope * slope;
            slope = own->first[i] / (1 - pow(0.9, own->updates)) /
                    (sqrt(own->second[i] / (1 - pow(0.999, own->updates))) + how->epsilon);
        }
        *value -= how->learning_rate * slope;

        // A few roundings of a value that stays under 2, and some more of a change that is under 1.
        own->exact->errors[i] += 16 * 0x1p-24;
    }
}

static void take_step(wk_optimizer *optimizer, follower *all, int step, wk_algorithm algorithm,
                      wk_optimizer_options how) {
    array *gradients[TENSORS] = {0};
    double squares = 0;
    for (int i = 0; i < TENSORS; i++) {
        if (i == 1 && step % 2 == 0) continue;

        gradients[i] = new_array(all[i].exact->dtype, all[i].exact->shape);
        randomize(gradients[i], 1);
        upload(gradients[i], gradients[i]->shape.rank == 2 && step == 1 ? TRANSPOSED : PACKED);
        expect_ok(wk_set_grad(all[i].parameter->tensor, gradients[i]->tensor));
        for (int64_t at = 0; at < gradients[i]->count; at++) squares += pow(gradients[i]->values[at], 2);
    }
    expect_ok(wk_optimizer_step(optimizer, WK_OPTIONS(wk_step_options, .gradient_factor = 0.5)));

    const double norm = 0.5 * sqrt(squares);
    const double factor = how.max_grad_norm > 0 ? 0.5 * fmin(1, how.max_grad_norm / (norm + 1e-6)) : 0.5;
    const double measured = read_number(wk_optimizer_grad_norm(optimizer));
    if (how.max_grad_norm > 0 && !(fabs(measured / norm - 1) < 1e-6)) fail_case("a norm of %g for %g", measured, norm);

    const double weight_decay = how.weight_decay;
    for (int i = 0; i < TENSORS; i++) {
        how.weight_decay = i == 1 || i == 3 ? 0 : weight_decay;
        if (gradients[i]) follow(&all[i], gradients[i], factor, algorithm, &how);
        if (wk_has_grad(all[i].parameter->tensor)) fail_case("%s still has a gradient", names[i]);
    }
}

// A half-precision parameter is its master, rounded.
static void expect_followed(const wk_optimizer *optimizer, const char *name, follower *own) {
    wk_tensor *values = wk_detach(own->parameter->tensor);
    if (own->exact->dtype != WK_F32) {
        char key[32];
        snprintf(key, sizeof key, "%s.master", name);
        wk_tensor *master = wk_module_get(wk_optimizer_state(optimizer), key);
        expect_array(values, download(wk_cast(master, own->exact->dtype)));
        values = master;
        own->exact->dtype = WK_F32;
    }
    expect_array(values, own->exact);
}

static void try_rule(wk_algorithm algorithm, const wk_optimizer_options *how, wk_dtype dtype, layout kind) {
    const wk_shape shapes[TENSORS] = {WK_SHAPE(37, 5), WK_SHAPE(37),   WK_SHAPE(130, 131),
                                      WK_SHAPE(8),     WK_SHAPE(0, 3), WK_SHAPE()};
    wk_module *module = wk_module_new(device, NULL);
    follower all[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        array *parameter = random_array(i == 3 ? WK_F32 : dtype, shapes[i], i == 0 || i == 2 ? kind : PACKED);
        all[i] = (follower){parameter, new_array(parameter->dtype, shapes[i]),
                            scratch(parameter->count, sizeof(double)), scratch(parameter->count, sizeof(double)), 0};
        for (int64_t at = 0; at < parameter->count; at++) all[i].exact->values[at] = parameter->values[at];

        parameter->tensor = wk_detach(parameter->tensor);
        wk_module_add_parameter(module, names[i], parameter->tensor);
    }
    wk_module_add_parameter(module, "tied", all[0].parameter->tensor);

    wk_optimizer *optimizer = wk_optimizer_new(module, algorithm, how);
    wk_module_free(module);
    expect_ok(wk_optimizer_set(optimizer, "*.bias", WK_SETTING_WEIGHT_DECAY, 0));
    for (int step = 0; step < STEPS; step++) take_step(optimizer, all, step, algorithm, *how);
    for (int i = 0; i < TENSORS; i++) expect_followed(optimizer, names[i], &all[i]);
    wk_optimizer_free(optimizer);
}

static void every_rule_dtype_and_layout(void) {
    const struct {
        wk_algorithm algorithm;
        const wk_optimizer_options *how;
    } rules[] = {
        {WK_ADAMW, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.05, .weight_decay = 0.5, .epsilon = 1e-8,
                              .max_grad_norm = 3)},
        {WK_ADAM, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.05, .weight_decay = 0.5, .epsilon = 0.01,
                             .max_grad_value = 0.25)},
        {WK_SGD,
         WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.1, .weight_decay = 0.1, .max_grad_norm = INFINITY)},
        {WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.05, .momentum = 0.9)},
        {WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.05, .momentum = 0.9, .nesterov = true)},
    };
    const wk_dtype dtypes[] = {WK_BF16, WK_F32, WK_F16};
    const layout layouts[] = {TRANSPOSED, PACKED, OFFSET, STEPPED};

    for (int rule = 0; rule < COUNT(rules); rule++) {
        for (int i = 0; i < COUNT(dtypes) * COUNT(layouts); i++) {
            begin_case("rule %d", rule);
            try_rule(rules[rule].algorithm, rules[rule].how, dtypes[i % COUNT(dtypes)], layouts[i / COUNT(dtypes)]);
        }
    }
}

// An SGD of one value that starts at 1.
static wk_optimizer *descent(wk_dtype dtype, const wk_optimizer_options *options, wk_tensor **value) {
    wk_module *module = wk_module_new(device, NULL);
    *value = wk_module_add_parameter(module, "value", wk_ones(device, dtype, WK_SHAPE(1)));
    wk_optimizer *optimizer = wk_optimizer_new(module, WK_SGD, options);
    wk_module_free(module);
    return optimizer;
}

static void step_with(wk_optimizer *optimizer, wk_tensor *value, double gradient) {
    expect_ok(wk_set_grad(value, wk_full(device, wk_dtype_of(value), WK_SHAPE(1), gradient)));
    expect_ok(wk_optimizer_step(optimizer, NULL));
}

static void a_graph_follows_the_schedule_and_the_settings(void) {
    const double shares[][9] = {
        [WK_DECAY_COSINE] = {0.5, 1, 1, 0.8125, 0.4375, 0.25, 0.25, 0.25, 0.25},
        [WK_DECAY_LINEAR] = {0.5, 1, 1, 0.75, 0.5, 0.25, 0.25, 0.25, 0.25},
        [WK_DECAY_STEP] = {0.5, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0.0625},
    };
    for (int decay = 0; decay < COUNT(shares); decay++) {
        begin_case("decay %d", decay);
        wk_tensor *value;
        wk_optimizer *optimizer = descent(WK_F32,
                                          WK_OPTIONS(wk_optimizer_options, .learning_rate = 1, .warmup_steps = 2,
                                                     .decay = decay, .decay_steps = 3, .decay_to = 0.25),
                                          &value);
        expect_ok(wk_capture_begin(device));
        step_with(optimizer, value, -1);
        wk_graph *graph = wk_capture_end();

        double sum = 1;
        for (int step = 0; step < COUNT(shares[0]); step++) {
            if (step == 4) expect_ok(wk_optimizer_set(optimizer, NULL, WK_SETTING_LEARNING_RATE, 2));
            expect_ok(wk_graph_run(graph));

            const double rate = shares[decay][step] * (step < 4 ? 1 : 2);
            const double used = read_number(wk_optimizer_rate(optimizer, NULL));
            sum += rate;
            if (!(fabs(used / rate - 1) < 1e-6)) fail_case("step %d has a rate of %g for %g", step, used, rate);
        }
        if (!(fabs(read_number(wk_detach(value)) / sum - 1) < 1e-6)) fail_case("the steps do not add up to %g", sum);
        EXPECT_VALUES(wk_optimizer_steps(optimizer), WK_I64, WK_SHAPE(), 9);
        wk_graph_free(graph);
        wk_optimizer_free(optimizer);
    }
}

static void a_master_gathers_small_steps_and_yields_to_a_write(void) {
    wk_tensor *value;
    wk_optimizer *optimizer = descent(WK_BF16, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0x1p-10), &value);
    for (int step = 0; step < 16; step++) step_with(optimizer, value, -1);
    EXPECT_VALUES(wk_detach(value), WK_BF16, WK_SHAPE(1), 1 + 0x1p-6);

    wk_copy_(wk_detach(value), wk_number(3));
    step_with(optimizer, value, -1);
    EXPECT_VALUES(wk_module_get(wk_optimizer_state(optimizer), "value.master"), WK_F32, WK_SHAPE(1), 3 + 0x1p-10);
    wk_optimizer_free(optimizer);
}

// The loss is 4 times the value, so its gradient overflows f16 from a scale of 16384 on.
static void a_loss_scale_backs_off_and_grows(void) {
    const double scales[] = {16384, 8192, 8192, 16384, 8192, 8192};
    const double updates[] = {0, 0, 1, 2, 2, 3};
    wk_tensor *value;
    wk_optimizer *optimizer = descent(WK_F16,
                                      WK_OPTIONS(wk_optimizer_options, .learning_rate = 0x1p-4, .loss_scale = 32768,
                                                 .scaling = WK_OPTIONS(wk_scaling_options, .interval = 2)),
                                      &value);

    for (int step = 0; step < COUNT(scales); step++) {
        begin_step("step %d", step);
        expect_ok(wk_optimizer_backward(optimizer, wk_affine(wk_cast(value, WK_F32), 4, 0)));
        expect_ok(wk_optimizer_step(optimizer, NULL));

        const wk_module *state = wk_optimizer_state(optimizer);
        EXPECT_VALUES(wk_select(wk_module_get(state, "loss_scale"), 0, 0), WK_F32, WK_SHAPE(), scales[step]);
        EXPECT_VALUES(wk_module_get(state, "value.step"), WK_I64, WK_SHAPE(), updates[step]);
        EXPECT_VALUES(wk_detach(value), WK_F16, WK_SHAPE(1), 1 - updates[step] / 4);
    }
    EXPECT_VALUES(wk_optimizer_grad_norm(optimizer), WK_F32, WK_SHAPE(), 4);
    wk_optimizer_free(optimizer);
}

static void clipping_in_place(void) {
    wk_tensor *parameters[] = {wk_zeros(device, WK_F32, WK_SHAPE(2)), wk_zeros(device, WK_F32, WK_SHAPE(9)),
                               wk_zeros(device, WK_BF16, WK_SHAPE(1))};
    expect_ok(wk_set_grad(parameters[0], VECTOR(WK_F32, 3072, -4096)->tensor));
    expect_ok(wk_set_grad(parameters[2], VECTOR(WK_BF16, 12288)->tensor));

    EXPECT_VALUES(wk_clip_grad_norm_(parameters, 3, 20000), WK_F32, WK_SHAPE(), 13312);
    EXPECT_VALUES(wk_clip_grad_norm_(parameters, 3, 13), WK_F32, WK_SHAPE(), 13312);
    EXPECT_VALUES(wk_grad(parameters[0]), WK_F32, WK_SHAPE(2), 3, -4);
    EXPECT_VALUES(wk_grad_norm(parameters, 3), WK_F32, WK_SHAPE(), 13);
    expect_error(wk_clip_grad_norm_(parameters, 3, NAN), WK_INVALID, "max_norm cannot be nan");
}

static void expect_refusal(wk_module *module, wk_algorithm algorithm, const wk_optimizer_options *options,
                           wk_status status, const char *words) {
    wk_optimizer *optimizer = wk_optimizer_new(module, algorithm, options);
    expect_status(optimizer ? WK_OK : wk_last_status(), status, words);
    wk_optimizer_free(optimizer);
}

static void refusals(void) {
    device = cpu;
    wk_module *module = wk_module_new(cpu, NULL);
    expect_refusal(module, WK_SGD, NULL, WK_INVALID, "no parameter that requires a gradient");

    wk_tensor *first = wk_module_add_parameter(module, "first", wk_ones(cpu, WK_F32, WK_SHAPE(1)));
    wk_tensor *second = wk_module_add_parameter(module, "second", wk_ones(cpu, WK_F32, WK_SHAPE(1)));
    expect_refusal(module, 7, NULL, WK_INVALID, "7 is not an algorithm");
    expect_refusal(module, WK_ADAM, WK_OPTIONS(wk_optimizer_options, .beta2 = 1), WK_INVALID, "beta2 cannot be 1");
    expect_refusal(module, WK_ADAM, WK_OPTIONS(wk_optimizer_options, .momentum = 0.9), WK_INVALID, "Adam has beta1");
    expect_refusal(module, WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = NAN), WK_INVALID,
                   "rate cannot be");
    expect_refusal(module, WK_SGD, WK_OPTIONS(wk_optimizer_options, .loss_scale = -1), WK_INVALID,
                   "scale cannot be -1");

    wk_optimizer *optimizer = wk_optimizer_new(module, WK_SGD, NULL);
    expect_status(wk_optimizer_set(optimizer, "third*", WK_SETTING_LEARNING_RATE, 1), WK_NOT_FOUND, "matches 'third*'");
    expect_status(wk_optimizer_set(optimizer, NULL, WK_SETTING_MOMENTUM, 0.5), WK_INVALID, "made without momentum");
    expect_status(wk_optimizer_backward(optimizer, wk_ones(cpu, WK_F32, WK_SHAPE(2))), WK_INVALID, "one number");

    wk_tensor *loss = wk_mul(first, second);
    step_with(optimizer, first, 0);
    expect_status(wk_backward(loss, NULL), WK_INVALID, "in place");

    expect_ok(wk_set_data(second, wk_ones(cpu, WK_F32, WK_SHAPE(5))));
    expect_ok(wk_set_grad(second, wk_ones(cpu, WK_F32, WK_SHAPE(5))));
    expect_ok(wk_set_grad(first, wk_ones(cpu, WK_F32, WK_SHAPE(1))));
    expect_status(wk_optimizer_step(optimizer, NULL), WK_INVALID, "'second' has another device, dtype or shape");
    EXPECT_VALUES(wk_detach(first), WK_F32, WK_SHAPE(1), 1);
    wk_optimizer_free(optimizer);

    wk_module_add_parameter(module, "alias", wk_detach(first));
    expect_refusal(module, WK_SGD, NULL, WK_INVALID, "'first' and 'alias' share memory");
    expect_ok(wk_module_set_requires_grad(module, "alias", false));
    wk_module_add_parameter(module, "wide", wk_ones(cpu, WK_F64, WK_SHAPE(1)));
    expect_refusal(module, WK_SGD, NULL, WK_UNSUPPORTED, "'wide' is f64");
    wk_module_free(module);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_rule_dtype_and_layout),
        TEST(a_graph_follows_the_schedule_and_the_settings),
        TEST(a_master_gathers_small_steps_and_yields_to_a_write),
        TEST(a_loss_scale_backs_off_and_grows),
        TEST(clipping_in_place),
        TEST(refusals),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
