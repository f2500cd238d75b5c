// The gradients of the losses and of dropout, each of which is one call.
#include "autograd/rules.h"

#include "ops/losses.h"

#include "gpu/kernels/loss_parameters.h"

// Of a binary cross-entropy, the derivative by the target is minus the logit.
static wk_tensor *for_binary_targets(const wk_step *step, const wk_loss_attributes *how) {
    wk_tensor *logits = wk_widened(step->inputs[WK_LOSS_X]);
    if (how->pairs.kind == WK_PAIR_PROBABILITY) logits = wk_sub(wk_log(logits), wk_log1p(wk_neg(logits)));
    return wk_mul(logits, wk_affine(wk_widened(step->grad), -how->pairs.scale, 0));
}

static void pair_loss(const wk_step *step) {
    const wk_loss_attributes *how = step->settings;
    const bool is_binary = how->pairs.kind >= WK_PAIR_PROBABILITY;
    wk_tensor *x = step->inputs[WK_LOSS_X];

    if (step->needed[WK_LOSS_X] || !is_binary)
        step->grads[WK_LOSS_X] = wk_apply(&(wk_application){
            .op = WK_OP_PAIR_LOSS_GRADIENT,
            .inputs = {x, step->inputs[WK_LOSS_TARGETS], [WK_LOSS_GRADIENT] = wk_contiguous(step->grad)},
            .outputs = {wk_empty_as(x, wk_shape_of(x))},
            .attributes.loss = *how,
        });
    if (step->needed[WK_LOSS_TARGETS])
        step->grads[WK_LOSS_TARGETS] = is_binary ? for_binary_targets(step, how) : wk_neg(step->grads[WK_LOSS_X]);
}

const wk_rule wk_pair_loss_rule = {pair_loss, .always_reads = WK_INPUT(WK_LOSS_X) | WK_INPUT(WK_LOSS_TARGETS)};

// Rows like x's, each of which starts as far into a sector as x's does. They are packed if x's are.
static wk_tensor *rows_aligned_with(const wk_tensor *x) {
    const int64_t sector = WK_SECTOR_BYTES / (int64_t)wk_dtype_bytes(wk_dtype_of(x), 1);
    const int64_t width = wk_size(x, 1);
    const int64_t stride = width + (wk_size(x, 0) > 1 ? (wk_stride(x, 0) - width) & (sector - 1) : 0);
    const int64_t offset = x->view.offset % sector;
    if (stride == width && offset == 0) return wk_empty_as(x, wk_shape_of(x));

    wk_tensor *memory = wk_empty_as(x, WK_SHAPE(offset + wk_size(x, 0) * stride));
    return wk_as_strided(memory, wk_shape_of(x), WK_SHAPE(stride, 1), offset);
}

// A language model's logits are the largest tensor of its step, so their gradient replaces them where it can.
static void class_loss(const wk_step *step) {
    wk_tensor *const *in = step->inputs;
    step->grads[WK_LOSS_X] = wk_apply(&(wk_application){
        .op = WK_OP_CLASS_LOSS_GRADIENT,
        .inputs = {in[WK_LOSS_X], in[WK_LOSS_TARGETS], in[WK_LOSS_WEIGHTS], wk_contiguous(step->grad),
                   in[WK_LOSS_RECORDS]},
        .outputs = {step->owns_first_input ? in[WK_LOSS_X] : rows_aligned_with(in[WK_LOSS_X])},
        .attributes.loss = *(const wk_loss_attributes *)step->settings,
    });
}

const wk_rule wk_class_loss_rule = {
    class_loss,
    .always_reads =
        WK_INPUT(WK_LOSS_X) | WK_INPUT(WK_LOSS_TARGETS) | WK_INPUT(WK_LOSS_WEIGHTS) | WK_INPUT(WK_LOSS_RECORDS),
};

static void dropout(const wk_step *step) {
    step->grads[0] = wk_drop(step->grad, step->inputs[1], NULL, step->settings);
}

const wk_rule wk_dropout_rule = {dropout, .always_reads = WK_INPUT(1)};
