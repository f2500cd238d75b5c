// The tiny Llama's forward pass in plain f64 loops, a token at a time.
#include <math.h>

#include "models/tiny_model.h"

enum { KV_WIDTH = KV_HEADS * HEAD_DIM };

static double keys[LAYERS][CONTEXT][KV_WIDTH];
static double values[LAYERS][CONTEXT][KV_WIDTH];

static void normalize(double *out, const double *x, const float *weight) {
    double squares = 0;
    for (int i = 0; i < WIDTH; i++) squares += x[i] * x[i];
    for (int i = 0; i < WIDTH; i++) out[i] = x[i] / sqrt(squares / WIDTH + 1e-6) * weight[i];
}

static void project(double *out, int rows, const float *weight, const double *x, int columns) {
    for (int row = 0; row < rows; row++) {
        out[row] = 0;
        for (int column = 0; column < columns; column++) out[row] += weight[row * columns + column] * x[column];
    }
}

static void rotate(double *x, int width, int position) {
    for (double *head = x; head < x + width; head += HEAD_DIM)
        for (int pair = 0; pair < HEAD_DIM / 2; pair++) {
            const double angle = position * pow(10000, -2.0 * pair / HEAD_DIM);
            const double a = head[pair];
            const double b = head[pair + HEAD_DIM / 2];
            head[pair] = a * cos(angle) - b * sin(angle);
            head[pair + HEAD_DIM / 2] = b * cos(angle) + a * sin(angle);
        }
}

static void attend(double *out, const double *query, int layer, int position) {
    for (int head = 0; head < HEADS; head++) {
        const int own = head * HEAD_DIM;
        const int shared = head / (HEADS / KV_HEADS) * HEAD_DIM;
        double sums[HEAD_DIM] = {0};
        double total = 0;

        for (int key = 0; key <= position; key++) {
            double score = 0;
            for (int i = 0; i < HEAD_DIM; i++) score += query[own + i] * keys[layer][key][shared + i];
            const double weight = exp(score / sqrt(HEAD_DIM));
            for (int i = 0; i < HEAD_DIM; i++) sums[i] += weight * values[layer][key][shared + i];
            total += weight;
        }
        for (int i = 0; i < HEAD_DIM; i++) out[own + i] = sums[i] / total;
    }
}

static void run_layer(double *x, const tiny_layer *layer, int index, int position) {
    double normed[WIDTH];
    double query[WIDTH];
    normalize(normed, x, layer->attention_norm);
    project(query, WIDTH, layer->query, normed, WIDTH);
    project(keys[index][position], KV_WIDTH, layer->key, normed, WIDTH);
    project(values[index][position], KV_WIDTH, layer->value, normed, WIDTH);
    rotate(query, WIDTH, position);
    rotate(keys[index][position], KV_WIDTH, position);

    double attended[WIDTH];
    double change[WIDTH];
    attend(attended, query, index, position);
    project(change, WIDTH, layer->output, attended, WIDTH);
    for (int i = 0; i < WIDTH; i++) x[i] += change[i];

    double gate[INNER];
    double hidden[INNER];
    normalize(normed, x, layer->feed_forward_norm);
    project(gate, INNER, layer->gate, normed, WIDTH);
    project(hidden, INNER, layer->up, normed, WIDTH);
    for (int i = 0; i < INNER; i++) hidden[i] *= gate[i] / (1 + exp(-gate[i]));
    project(change, WIDTH, layer->down, hidden, INNER);
    for (int i = 0; i < WIDTH; i++) x[i] += change[i];
}

const double *reference_logits(const tiny_weights *weights, const int32_t *tokens, int count) {
    static double logits[CONTEXT * VOCABULARY];

    for (int position = 0; position < count; position++) {
        double x[WIDTH];
        for (int i = 0; i < WIDTH; i++) x[i] = weights->embeddings[tokens[position] * WIDTH + i];
        for (int index = 0; index < LAYERS; index++) run_layer(x, &weights->layers[index], index, position);

        double normed[WIDTH];
        normalize(normed, x, weights->norm);
        project(logits + (ptrdiff_t)position * VOCABULARY, VOCABULARY, weights->head, normed, WIDTH);
    }
    return logits;
}
