// The activations' gradients. Each takes that of the activation's result as g, and then its input or its result.
#ifndef WICK_CPU_KERNELS_SLOPES_H
#define WICK_CPU_KERNELS_SLOPES_H

#include "cpu/kernels/kernels.h"
#include "cpu/simd/functions.h"

// GELU's tanh form is x * sigmoid(x * (LINEAR + CUBIC * x^2)), which does not cancel as 1 + tanh does.
#define GELU_LINEAR (2 * M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC (0.044715 * GELU_LINEAR)

// The slope of x * sigmoid(z), where `reach` is x times the slope of z.
INLINE floats gated_slope(floats z, floats reach) {
    const floats small = bounded_exponential(-magnitude(z));
    const floats large = 1 / (small + 1);
    return multiply_add(small * large * large, reach, choose(z < 0, small * large, large));
}

INLINE floats gelu_slope(floats x) {
    const floats below = larger(splat(-BELL_EDGE), -magnitude(x));
    const floats tail = normal_tail(below);
    return multiply_add(x * (float)(GELU_LINEAR / 4), bell(below), choose(x < 0, tail, 1 - tail));
}

INLINE floats float_gradient(wk_op op, floats g, floats x, floats setting) {
    switch (op) {
    case WK_OP_RELU_GRADIENT:
        return choose(x <= 0, splat(0), g);
    case WK_OP_LEAKY_RELU_GRADIENT:
        return choose(x > 0, g, g * setting);
    case WK_OP_ELU_GRADIENT:
        return choose(x <= 0, g * setting * exponential(x), g);
    case WK_OP_SIGMOID_GRADIENT:
        return g * (1 - x) * x;
    case WK_OP_TANH_GRADIENT:
        return g * exact_multiply_add(-x, x, splat(1));
    case WK_OP_SILU_GRADIENT:
        return g * gated_slope(x, x);
    case WK_OP_GELU_GRADIENT:
        return g * gelu_slope(x);
    case WK_OP_GELU_TANH_GRADIENT:
        return g * gated_slope(x * multiply_add(x * x, splat((float)GELU_CUBIC), splat((float)GELU_LINEAR)),
                               x * multiply_add(x * x, splat((float)(3 * GELU_CUBIC)), splat((float)GELU_LINEAR)));
    default:
        return splat(NAN);
    }
}

static inline double double_gated_slope(double z, double reach) {
    const double small = exp(-fabs(z));
    const double large = 1 / (small + 1);
    return small * large * large * reach + (z < 0 ? small * large : large);
}

INLINE double double_gradient(wk_op op, double g, double x, double setting) {
    switch (op) {
    case WK_OP_RELU_GRADIENT:
        return x <= 0 ? 0 : g;
    case WK_OP_LEAKY_RELU_GRADIENT:
        return x > 0 ? g : g * setting;
    case WK_OP_ELU_GRADIENT:
        return x <= 0 ? g * setting * exp(x) : g;
    case WK_OP_SIGMOID_GRADIENT:
        return g * (1 - x) * x;
    case WK_OP_TANH_GRADIENT:
        return g * fma(-x, x, 1);
    case WK_OP_SILU_GRADIENT:
        return g * double_gated_slope(x, x);
    case WK_OP_GELU_GRADIENT:
        return g * (erfc(-x * M_SQRT1_2) / 2 + x * (GELU_LINEAR / 4) * exp(-x * x / 2));
    case WK_OP_GELU_TANH_GRADIENT:
        return g *
               double_gated_slope(x * (GELU_LINEAR + GELU_CUBIC * x * x), x * (GELU_LINEAR + 3 * GELU_CUBIC * x * x));
    default:
        return NAN;
    }
}

#endif
