// An optimizer's settings: their ranges, their first values, and changing them.
#include <float.h>
#include <math.h>

#include "nn/optimizer.h"

_Static_assert((int)WK_SETTING_DECAY + 1 == WK_COLUMNS && (int)WK_SETTING_MAX_GRAD_VALUE == WK_COLUMN_LIMIT,
               "a setting is a column");
_Static_assert((int)WK_DECAY_STEP == WK_BY_STEPS && (int)WK_ADAMW == WK_RULE_ADAMW, "the kernels know these by number");

#define MOST_STEPS 1e15
#define BELOW_ONE (1 - DBL_EPSILON / 2)

// None is negative.
static const struct {
    const char *name;
    double most;
    bool whole;
} ranges[WK_COLUMNS] = {
    [WK_SETTING_LEARNING_RATE] = {"the learning rate", FLT_MAX, false},
    [WK_SETTING_WEIGHT_DECAY] = {"the weight decay", FLT_MAX, false},
    [WK_SETTING_MOMENTUM] = {"the momentum", FLT_MAX, false},
    [WK_SETTING_DAMPENING] = {"the dampening", 1, false},
    [WK_SETTING_NESTEROV] = {"nesterov", 1, true},
    [WK_SETTING_BETA1] = {"beta1", BELOW_ONE, false},
    [WK_SETTING_BETA2] = {"beta2", BELOW_ONE, false},
    [WK_SETTING_EPSILON] = {"epsilon", FLT_MAX, false},
    [WK_SETTING_MAXIMIZE] = {"maximize", 1, true},
    [WK_SETTING_MAX_GRAD_VALUE] = {"max_grad_value", INFINITY, false},
    [WK_SETTING_WARMUP_STEPS] = {"warmup_steps", MOST_STEPS, true},
    [WK_SETTING_DECAY_STEPS] = {"decay_steps", MOST_STEPS, true},
    [WK_SETTING_DECAY_TO] = {"decay_to", FLT_MAX, false},
    [WK_SETTING_DECAY] = {"the kind of decay", WK_DECAY_STEP, true},
};

static wk_status to_column(const char *function, const wk_optimizer *optimizer, int setting, double value,
                           float *kept) {
    if (setting < 0 || setting >= WK_COLUMNS) return wk_fail(WK_INVALID, "%s: %d is not a setting", function, setting);
    if (!(value >= 0 && value <= ranges[setting].most) || (ranges[setting].whole && value != floor(value)))
        return wk_fail(WK_INVALID, "%s: %s cannot be %g", function, ranges[setting].name, value);
    if (setting == WK_SETTING_MOMENTUM && value > 0 && optimizer->moments != 1)
        return wk_fail(WK_INVALID, "%s: %s", function,
                       optimizer->moments ? "momentum is SGD's; Adam has beta1" : "this SGD was made without momentum");

    *kept = (float)(setting == WK_SETTING_BETA1 || setting == WK_SETTING_BETA2 ? 1 - value : fmin(value, FLT_MAX));
    return WK_OK;
}

static double or_else(double value, double fallback) {
    return value != 0 ? value : fallback;
}

wk_tensor *wk_first_settings(const wk_optimizer *optimizer, const wk_optimizer_options *options) {
    const double values[WK_COLUMNS] = {
        [WK_SETTING_LEARNING_RATE] = or_else(options->learning_rate, 1e-3),
        [WK_SETTING_WEIGHT_DECAY] = options->weight_decay,
        [WK_SETTING_MOMENTUM] = options->momentum,
        [WK_SETTING_NESTEROV] = options->nesterov,
        [WK_SETTING_BETA1] = or_else(options->beta1, 0.9),
        [WK_SETTING_BETA2] = or_else(options->beta2, 0.999),
        [WK_SETTING_EPSILON] = or_else(options->epsilon, 1e-8),
        [WK_SETTING_MAX_GRAD_VALUE] = options->max_grad_value,
        [WK_SETTING_WARMUP_STEPS] = (double)options->warmup_steps,
        [WK_SETTING_DECAY_STEPS] = (double)options->decay_steps,
        [WK_SETTING_DECAY_TO] = options->decay_to,
        [WK_SETTING_DECAY] = options->decay,
    };

    float row[WK_COLUMNS];
    for (int i = 0; i < WK_COLUMNS; i++)
        if (to_column("wk_optimizer_new", optimizer, i, values[i], &row[i]) != WK_OK) return wk_error_tensor();

    wk_tensor *one = wk_from_data(optimizer->device, WK_F32, WK_SHAPE(WK_COLUMNS), row);
    return wk_clone(wk_expand(one, WK_SHAPE(optimizer->count, WK_COLUMNS)));
}

// One fill serves each run of rows.
wk_status wk_optimizer_set(wk_optimizer *optimizer, const char *pattern, wk_setting setting, double value) {
    static const char FUNCTION[] = "wk_optimizer_set";
    if (!optimizer) return wk_fail_null(FUNCTION, "optimizer");

    float kept = 0;
    wk_status status = to_column(FUNCTION, optimizer, (int)setting, value, &kept);
    bool picked = false;

    const wk_scope scope = wk_scope_begin();
    for (int first = 0, end = 0; status == WK_OK && first < optimizer->count; first = ++end) {
        while (end < optimizer->count && wk_pattern_picks(pattern, optimizer->members[end].name)) end++;
        if (end == first) continue;

        picked = true;
        wk_tensor *run = wk_slice(wk_select(optimizer->settings, 1, setting), 0, first, end, 1);
        status = wk_check(wk_copy_(run, wk_number(kept)));
    }
    wk_scope_end(scope);
    return status != WK_OK || picked ? status : wk_fail_no_match(FUNCTION, pattern);
}
