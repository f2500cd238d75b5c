// The gradients of rotary embedding.
#include "autograd/rules.h"

enum { X, COSINES, SINES };

// The first or the second channel of each pair.
static wk_tensor *channels(const wk_step *step, wk_tensor *x, int which) {
    const wk_shape table = wk_input_shape(step, COSINES);
    const int64_t pairs = table.sizes[table.rank - 1];
    const bool adjacent = *(const wk_rope_pairing *)step->settings == WK_ROPE_ADJACENT;
    return wk_widened(adjacent ? wk_slice(x, -1, which, 2 * pairs, 2) : wk_narrow(x, -1, which * pairs, pairs));
}

static void rope(const wk_step *step) {
    if (step->needed[X])
        step->grads[X] = wk_rope(step->grad, step->inputs[COSINES], wk_neg(step->inputs[SINES]),
                                 *(const wk_rope_pairing *)step->settings);
    if (!step->needed[COSINES] && !step->needed[SINES]) return;

    wk_tensor *a = channels(step, step->inputs[X], 0);
    wk_tensor *b = channels(step, step->inputs[X], 1);
    wk_tensor *a_grad = channels(step, step->grad, 0);
    wk_tensor *b_grad = channels(step, step->grad, 1);
    if (step->needed[COSINES]) step->grads[COSINES] = wk_add_(wk_mul(a_grad, a), wk_mul(b_grad, b));
    if (step->needed[SINES]) step->grads[SINES] = wk_sub_(wk_mul(b_grad, a), wk_mul(a_grad, b));
}

const wk_rule wk_rope_rule = {rope, .reads = {WK_INPUT(COSINES) | WK_INPUT(SINES), WK_INPUT(X), WK_INPUT(X)}};
