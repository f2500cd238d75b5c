// An optimizer's inside, and what its files offer one another.
#ifndef WICK_NN_OPTIMIZER_H
#define WICK_NN_OPTIMIZER_H

#include <wick/optimizer.h>

#include "autograd/rule.h"
#include "nn/module.h"
#include "ops/operands.h"

// A parameter of an optimizer. Its place in the list is its row in the tables.
typedef struct wk_member {
    char *name;
    wk_tensor *parameter;
    wk_view layout; // dense and with no storage: how its state lies in memory, which is as it does if it is dense
    int64_t start;  // of that state in its bundle's
} wk_member;

// Members of one dtype, which one launch updates. They share a tensor of state, since a launch takes few buffers.
typedef struct wk_bundle {
    int count;
    int rows[WK_BUNDLE];
    int64_t state_size;
    wk_tensor *state; // NULL if they need none
} wk_bundle;

struct wk_optimizer {
    wk_device *device;
    wk_algorithm algorithm;
    int moments;
    double max_grad_norm;
    bool scales_loss;
    wk_scaling_options scaling;

    int count;
    wk_member *members;
    int bundle_count;
    wk_bundle *bundles;

    // The operands of PLAN_UPDATE.
    wk_tensor *settings;
    wk_tensor *present;
    wk_tensor *loss_scale; // 1 unless it scales the loss
    wk_tensor *plans;
    wk_tensor *norm;
    wk_tensor *updates;
    wk_tensor *steps;

    bool *had_gradient; // the values of `present`
    wk_module *state;
};

// optimizer_settings.c: checks the options, and gives f32 [count, WK_COLUMNS] with their values in every row.
wk_tensor *wk_first_settings(const wk_optimizer *optimizer, const wk_optimizer_options *options);

// gradient_norm.c: the output of SQUARES for all of `gradients`, which are dense or NULL.
wk_tensor *wk_sums_of_squares(wk_device *device, int count, wk_tensor *const *gradients);

// loss_scale.c

// Reads the options, fills in their defaults, and checks them.
wk_status wk_read_scaling(const char *function, wk_scaling_options *options, const wk_scaling_options *given);
wk_status wk_check_loss_scale(const char *function, wk_tensor *loss_scale, wk_tensor *norm);

#endif
