// The gradients of matrix products. Each is one product, which reads its transposed operand in place and comes out in
// the layout of the operand that it is for.
#include "autograd/rules.h"

static wk_tensor *transposed(wk_tensor *x) {
    return wk_transpose(x, -2, -1);
}

// x [..., width] as one matrix.
static wk_tensor *stacked(wk_tensor *x) {
    if (wk_rank(x) == 2) return x;
    return wk_rank(x) == 1 ? wk_unsqueeze(x, 0) : wk_flatten(x, 0, -2);
}

static bool is_column_major(const wk_view *layout) {
    const int last = layout->rank - 1;
    return last > 0 && layout->sizes[last] > 1 && layout->sizes[last - 1] > 1 &&
           layout->strides[last - 1] < layout->strides[last];
}

// The transpose of `left` [..., inner, rows] by `right` [..., inner, columns], for an operand with this layout. If that
// is one matrix, the sum over the batch is part of the product.
static wk_tensor *product_for(const wk_view *layout, wk_tensor *left, wk_tensor *right) {
    bool is_one_matrix = true;
    for (int axis = 0; axis < layout->rank - 2; axis++) is_one_matrix &= layout->sizes[axis] == 1;
    if (is_one_matrix) {
        left = stacked(left);
        right = stacked(right);
    }
    return is_column_major(layout) ? transposed(wk_matmul(transposed(right), left))
                                   : wk_matmul(transposed(left), right);
}

// A gradient with the axes of size 1 that a vector or a batch of one has, or has not.
static wk_tensor *fitted(const wk_step *step, int input, wk_tensor *gradient) {
    const wk_view *layout = wk_input_layout(step, input);
    const bool is_other = wk_rank(gradient) < layout->rank || layout->rank == 1;
    return is_other ? wk_reshape(gradient, wk_input_shape(step, input)) : gradient;
}

static void matmul(const wk_step *step) {
    const wk_view *a_layout = wk_input_layout(step, 0);
    const wk_view *b_layout = wk_input_layout(step, 1);
    wk_tensor *grad = step->grad;
    if (b_layout->rank == 1) grad = wk_unsqueeze(grad, -1);
    if (a_layout->rank == 1) grad = wk_unsqueeze(grad, -2);

    if (step->needed[0]) {
        wk_tensor *b = b_layout->rank == 1 ? wk_unsqueeze(step->inputs[1], 1) : step->inputs[1];
        step->grads[0] = fitted(step, 0, product_for(a_layout, transposed(grad), transposed(b)));
    }
    if (step->needed[1]) {
        wk_tensor *a = a_layout->rank == 1 ? wk_unsqueeze(step->inputs[0], 0) : step->inputs[0];
        step->grads[1] = fitted(step, 1, product_for(b_layout, a, grad));
    }
}

enum { X, WEIGHT, BIAS };

static void linear(const wk_step *step) {
    // A gradient that is broadcast, or in pieces, is packed once for both products.
    wk_tensor *grad = stacked(step->grad);
    if (wk_stride(grad, 0) == 0 || (wk_stride(grad, 0) != 1 && wk_stride(grad, 1) != 1)) grad = wk_contiguous(grad);

    // The input's comes last, next to the gradient of an activation before it, with which it may fuse.
    if (step->needed[BIAS]) step->grads[BIAS] = wk_sum(grad, WK_AXES(0), false);
    if (step->needed[WEIGHT]) step->grads[WEIGHT] = product_for(wk_input_layout(step, WEIGHT), grad, step->inputs[X]);
    if (step->needed[X]) {
        wk_tensor *rows = wk_matmul(grad, step->inputs[WEIGHT]);
        step->grads[X] = wk_rank(step->grad) == 2 ? rows : wk_reshape(rows, wk_input_shape(step, X));
    }
}

const wk_rule wk_matmul_rule = {matmul, .reads = {WK_INPUT(1), WK_INPUT(0)}};
const wk_rule wk_linear_rule = {linear, .reads = {WK_INPUT(WEIGHT), WK_INPUT(X)}};
