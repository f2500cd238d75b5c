// A tiny Llama with a tokenizer, which tests write into the folder TINY of their scratch folder.
#ifndef WICK_TESTS_MODELS_TINY_MODEL_H
#define WICK_TESTS_MODELS_TINY_MODEL_H

#include <wick/wick.h>

#include "hub/scratch.h"
#include "models/device.h"

#define TINY "tiny"

enum { VOCABULARY = 32, WIDTH = 32, INNER = 48, LAYERS = 2, HEADS = 4, KV_HEADS = 2, HEAD_DIM = 8, CONTEXT = 700 };

// The letters a to z are tokens 0 to 25. Then come the two bytes of "é", "!", and the special tokens <1>, <2> and <3>.
enum { TOKEN_BANG = 28 };

typedef struct tiny_layer {
    float attention_norm[WIDTH];
    float query[WIDTH * WIDTH];
    float key[KV_HEADS * HEAD_DIM * WIDTH];
    float value[KV_HEADS * HEAD_DIM * WIDTH];
    float output[WIDTH * WIDTH];
    float feed_forward_norm[WIDTH];
    float gate[INNER * WIDTH];
    float up[INNER * WIDTH];
    float down[WIDTH * INNER];
} tiny_layer;

typedef struct tiny_weights {
    float embeddings[VOCABULARY * WIDTH];
    tiny_layer layers[LAYERS];
    float norm[WIDTH];
    float head[VOCABULARY * WIDTH];
} tiny_weights;

// Each refills the same static weights, which a test may change before it writes them.
tiny_weights *random_weights(void);

// A model that follows each token with the next one of the vocabulary, by a wide margin.
tiny_weights *counting_weights(void);

// `settings` are JSON members, each with a comma after it, that replace or add to the config's. It has no end token.
void write_config(const char *settings);
void write_model(const tiny_weights *weights, const char *settings);

// A message is "x" for the assistant or else "u", then its content, and then the first special token.
void write_chat_template(void);

// Opens TINY, by default on the test device, or gives NULL. The options may be NULL.
wk_model *try_model(wk_model_options *options);

// These fail the test if they cannot.
wk_state *open_state(int64_t batch);
wk_tokenizer *open_tokenizer(void);

// The logits after each token, [count, VOCABULARY], from plain f64 loops. Valid until the next call.
const double *reference_logits(const tiny_weights *weights, const int32_t *tokens, int count);

#endif
