// The activations' gradients, as elementwise ops. Each takes the gradient of the activation's result, and then its
// input x or its result y.
#ifndef WICK_SLOPES_METAL
#define WICK_SLOPES_METAL

#include "functions.metal"

// The slope of x * sigmoid(z), where `reach` is x times the slope of z, and `small` is e^-|z|.
template <typename T> T gated_slope(T z, T reach, T small) {
    const T large = quotient_of(T(1), T(1) + small);
    return fma(small * large * large, reach, z < T(0) ? small * large : large);
}

struct op_relu_gradient {
    template <typename T> static T of(T g, T y) {
        return y <= T(0) ? T(0) : g;
    }
};

struct op_leaky_relu_gradient {
    template <typename T> static T of(T g, T x, T slope) {
        return x > T(0) ? g : g * slope;
    }
};

struct op_elu_gradient {
    template <typename T> static T of(T g, T x, T alpha) {
        return x <= T(0) ? g * alpha * exp(x) : g;
    }
};

struct op_sigmoid_gradient {
    template <typename T> static T of(T g, T y) {
        return g * (T(1) - y) * y;
    }
};

struct op_tanh_gradient {
    template <typename T> static T of(T g, T y) {
        return g * fma(-y, y, T(1));
    }
};

struct op_silu_gradient {
    template <typename T> static T of(T g, T x) {
        return g * gated_slope(x, x, exp(-fabs(x)));
    }
};

struct op_gelu_gradient {
    template <typename T> static T of(T g, T x) {
        return g * fma(x * (root_of_8_over_pi<T>() / T(4)), rough_exp(T(-0.5f) * x * x), normal_distribution(x));
    }
};

struct op_gelu_tanh_gradient {
    template <typename T> static T of(T g, T x) {
        const T linear = root_of_8_over_pi<T>();
        const T cubic = linear * T(44715) / T(1000000);
        const T z = x * fma(x * x, cubic, linear);
        return g * gated_slope(z, x * fma(x * x, T(3) * cubic, linear), rough_exp(-fabs(z)));
    }
};

#endif
