// Softmax, RMS norm and layer norm. One threadgroup takes one row; only its first pass goes to memory, and the later
// ones find the row in the cache.
#include "common.metal"

template <typename T, int WIDTH>
void softmax(device const T *x, device T *out, constant wk_row_parameters &p, Thread t) {
    x += t.group * p.stride;
    out += t.group * p.width;
    const long first = t.index * WIDTH;
    const long step = t.count * WIDTH;

    // The maximum drops a NaN, which then reaches the result through the sum.
    float largest = -INFINITY;
    for (long column = first; column < p.width; column += step) {
        const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
        for (int i = 0; i < WIDTH; i++) largest = max(largest, values.at[i]);
    }
    largest = group_max(largest, 0, t);

    float sum = 0.0f;
    for (long column = first; column < p.width; column += step) {
        const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
        for (int i = 0; i < WIDTH; i++) sum += exp(values.at[i] - largest);
    }
    const float scale = 1.0f / group_sum(sum, 1, t);

    for (long column = first; column < p.width; column += step) {
        Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
        for (int i = 0; i < WIDTH; i++) values.at[i] = exp(values.at[i] - largest) * scale;
        store_floats(out + column, values);
    }
}

// The mean comes first and the spread around it second, which stays accurate when the mean dwarfs the spread.
template <typename T, int WIDTH, bool CENTRED, bool WEIGHTED, bool BIASED>
void norm(device const T *x, device T *out, device const T *weight, device const T *bias, constant wk_row_parameters &p,
          Thread t) {
    x += t.group * p.stride;
    out += t.group * p.width;
    const long first = t.index * WIDTH;
    const long step = t.count * WIDTH;

    float mean = 0.0f;
    if (CENTRED) {
        for (long column = first; column < p.width; column += step) {
            const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
            for (int i = 0; i < WIDTH; i++) mean += values.at[i];
        }
        mean = group_sum(mean, 0, t) / float(p.width);
    }

    float squares = 0.0f;
    for (long column = first; column < p.width; column += step) {
        const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
        for (int i = 0; i < WIDTH; i++) squares += (values.at[i] - mean) * (values.at[i] - mean);
    }
    const float scale = rsqrt(group_sum(squares, 1, t) / float(p.width) + p.epsilon);

    for (long column = first; column < p.width; column += step) {
        Chunk<float, WIDTH> values = load_floats<WIDTH>(x + column);
        Chunk<float, WIDTH> weights = {};
        Chunk<float, WIDTH> biases = {};
        if (WEIGHTED) weights = load_floats<WIDTH>(weight + column);
        if (BIASED) biases = load_floats<WIDTH>(bias + column);
        for (int i = 0; i < WIDTH; i++) {
            values.at[i] = (values.at[i] - mean) * scale;
            if (WEIGHTED) values.at[i] *= weights.at[i];
            if (BIASED) values.at[i] += biases.at[i];
        }
        store_floats(out + column, values);
    }
}
