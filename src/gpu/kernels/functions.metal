// The functions that Metal's library lacks, good to a few ulp. Beside each stands a template for f64, which only CUDA
// instantiates, and has the function for. The polynomials are minimax fits, highest power first.
#ifndef WICK_FUNCTIONS_METAL
#define WICK_FUNCTIONS_METAL

#include "common.metal"

// With x = n ln 2 + r, this is 2^n (e^r - 1) + (2^n - 1), neither part of which cancels.
inline float exp_minus_one(float x) {
    if (!(fabs(x) < 20.0f)) return exp(x) - 1.0f;

    const float n = rint(x * 1.44269504f);
    const float rest = fma(n, -1.42860682e-6f, fma(n, -0.693145752f, x));
    const float coefficients[] = {0.00138825295f, 0.00836654287f, 0.0416672006f, 0.166665435f, 0.49999997f, 1.0f};
    float rate = coefficients[0];
    for (int i = 1; i < 6; i++) rate = fma(rate, rest, coefficients[i]);

    const float scale = as_type<float>(uint(int(n) + 127) << 23);
    return n == 0.0f ? rate * x : fma(rate, rest * scale, scale - 1.0f);
}

template <typename T> T exp_minus_one(T x) {
    return expm1(x);
}

// The second term makes up for what rounding 1 + x lost.
inline float log_of_one_plus(float x) {
    const float sum = 1.0f + x;
    const float lost = sum > 0.0f && sum < 1e30f ? fast::divide(x - (sum - 1.0f), sum) : 0.0f;
    return sum == 1.0f ? x : log(sum) + lost;
}

template <typename T> T log_of_one_plus(T x) {
    return log1p(x);
}

// Under 1, x plus an odd polynomial. From there on, 1 - 2^p, where p is a polynomial in |x| - 1.
inline float error_function(float x) {
    const float near_coefficients[] = {7.85382363e-05f, -0.000801018323f, 0.00518832682f, -0.026853811f,
                                       0.112835854f,    -0.37612626f,     0.128379166f};
    const float far_coefficients[] = {0.00026772861f, -0.00263460469f, 0.0142695531f, -0.0598728471f,
                                      -1.2163626f,    -3.80722427f,    -2.66841674f};
    const float beyond = min(fabs(x), 4.0f) - 1.0f;

    float near = near_coefficients[0];
    float far = far_coefficients[0];
    for (int i = 1; i < 7; i++) {
        near = fma(near, x * x, near_coefficients[i]);
        far = fma(far, beyond, far_coefficients[i]);
    }
    return fabs(x) >= 1.0f ? copysign(1.0f - fast::exp2(far), x) : fma(near, x, x);
}

template <typename T> T error_function(T x) {
    return erf(x);
}

// The normal distribution's CDF, whose tail beyond a is e^(-a^2 / 2) times a polynomial
// in a / (a + 4). x times it is good to 1 ulp of x and, however small the result, to 2e-5 of it. In bf16, memory leaves
// time for about 25 instructions.
inline float normal_distribution(float x) {
    const float coefficients[] = {0.0945639238f, -0.304948658f, 0.144051775f, 0.863824248f,
                                  -2.10578132f,  2.40421486f,   -1.59576988f, 0.5f};
    const float below = max(-fabs(x), -15.0f);
    const float ratio = fast::divide(below, below - 4.0f);
    float fit = coefficients[0];
    for (int i = 1; i < 8; i++) fit = fma(fit, ratio, coefficients[i]);

    const float tail = fit * fast::exp2(x * x * -0.721347520f);
    return x < 0.0f ? tail : 1.0f - tail;
}

template <typename T> T normal_distribution(T x) {
    return erfc(x * -sqrt(T(0.5f))) / T(2);
}

// In parts, since Metal's constants are floats.
template <typename T> T root_of_8_over_pi() {
    return T(1.59576917f) + T(-4.53406805e-08f) + T(2.22044605e-16f);
}

// For a divisor far from the ends of the range. Past 2^126 the result is 0.
inline float quotient_of(float a, float b) {
    return fast::divide(a, b);
}

template <typename T> T quotient_of(T a, T b) {
    return a / b;
}

// For an x that has been rounded already, which costs about as much precision as the product here.
inline float rough_exp(float x) {
    return fast::exp2(x * M_LOG2E_F);
}

template <typename T> T rough_exp(T x) {
    return exp(x);
}

inline float hyperbolic_tangent(float x) {
    return precise::tanh(x);
}

template <typename T> T hyperbolic_tangent(T x) {
    return tanh(x);
}

#endif
