// Models of every kind, and the states through which a language model is fed tokens. generate.h builds text generation
// on these.
#ifndef WICK_MODEL_H
#define WICK_MODEL_H

#include <wick/source.h>
#include <wick/tensor.h>

// An architecture with its weights on one device. Several threads may share one, each with a state of its own.
typedef struct wk_model wk_model;

// What a model is for. Each task has its own functions, and a command of the same name.
typedef enum wk_task {
    WK_ANY_TASK = 0,
    WK_TASK_GENERATE = 1,  // continues a text
    WK_TASK_NER = 2,       // labels each token
    WK_TASK_CLASSIFY = 3,  // labels a text, or a pair of texts
    WK_TASK_EMBED = 4,     // turns a text into a vector
    WK_TASK_ZERO_SHOT = 5, // matches images with texts
    WK_TASK_DESCRIBE = 6,  // writes about an image
} wk_task;

typedef struct wk_model_options {
    size_t size;
    wk_device *device;   // "auto" by default
    wk_dtype dtype;      // f32, f16 or bf16; by default the one that the weights are stored in, but see below
    bool random_weights; // read the config alone and make the weights up, for measuring speed

    // The sequences that the caller means to run, so that a cache that would not fit beside the weights is reported
    // before they are loaded. These reserve nothing and limit nothing.
    int64_t planned_batch;  // 1 by default
    int64_t planned_length; // in tokens; taken as the model's context if it is more

    // A quantized type or mix, such as "Q8_0" or "Q4_K_M", that the weights get as they load, just as wk_save_gguf
    // would store them. Quantized weights stay so, and `dtype` is then for the rest and for the activations. Its
    // default is f32 on the CPU and bf16 on a GPU.
    const char *quantization;

    // Unless it is WK_ANY_TASK, a model for another task is refused (WK_INVALID) before its weights are loaded.
    wk_task task;

    // Names for a classifier's labels, one for each, in place of the config's id2label.
    const char *const *labels;
    size_t label_count;
} wk_model_options;

// Reads config.json, generation_config.json if there is one, and the weights; or the GGUF file or llama2.c checkpoint
// that the source was opened with. The source may be closed afterwards.
// Returns NULL for an architecture or a setting that Wick lacks (WK_UNSUPPORTED), a weight that is missing or has the
// wrong shape (WK_CORRUPT), or a model that does not fit the device (WK_NO_MEMORY).
WK_API wk_model *wk_model_open(wk_source *source, const wk_model_options *options);

// Fails as wk_model_open would for a model that is not for `task`, or whose config Wick cannot run. Loads no weights.
WK_API wk_status wk_check_task(wk_source *source, wk_task task);

// The model's states stay valid. NULL is allowed.
WK_API void wk_model_close(wk_model *model);

// The config's model_type, such as "llama".
WK_API const char *wk_model_type(const wk_model *model);

WK_API wk_task wk_model_task(const wk_model *model);
WK_API wk_device *wk_model_device(const wk_model *model);
WK_API wk_dtype wk_model_dtype(const wk_model *model);

// The dtype that most of the weights are held in: a quantized one, or else the model's.
WK_API wk_dtype wk_model_weight_dtype(const wk_model *model);

typedef enum wk_model_size_kind {
    WK_MODEL_VOCABULARY = 0,   // logits at each position
    WK_MODEL_CONTEXT = 1,      // the most tokens in one sequence
    WK_MODEL_PARAMETERS = 2,   // tied weights count once
    WK_MODEL_WEIGHT_BYTES = 3, // in the model's dtype, or quantized
    WK_MODEL_CACHE_BYTES = 4,  // for each token of each sequence
    WK_MODEL_LABELS = 5,       // of a classifier
    WK_MODEL_EMBEDDING = 6,    // the values that wk_embed gives for a text
} wk_model_size_kind;

// One figure about the model, or -1 for a kind that it lacks.
WK_API int64_t wk_model_size(const wk_model *model, wk_model_size_kind kind);

// The tokens that end a text, as the model's files name them. The array lives as long as the model.
WK_API const int32_t *wk_model_end_tokens(const wk_model *model, size_t *count);

// A batch of sequences that a language model has been fed: their tokens and their KV cache, which grows as needed.
// For one thread at a time. A call that fails leaves the sequences as they were. But once a wait has reported WK_DEVICE
// the cache is undefined: wk_generate then empties the sequences, and a caller that did the waiting rewinds them to 0.
typedef struct wk_state wk_state;

typedef struct wk_state_options {
    size_t size;
    int64_t batch;    // how many sequences, up to WK_MAX_BATCH; 1 by default
    int64_t capacity; // tokens to make room for now in each, up to the model's context
} wk_state_options;

enum { WK_MAX_BATCH = 4096, WK_NO_TOKEN = -1 };

// A state whose sequences are empty. Returns NULL on failure.
WK_API wk_state *wk_state_new(wk_model *model, const wk_state_options *options);

// NULL is allowed.
WK_API void wk_state_free(wk_state *state);

typedef struct wk_feed_options {
    size_t size;
    int64_t sequence; // which one of the batch
    bool all_logits;  // logits at each of the new positions, not only at the last
} wk_feed_options;

// Appends one or more tokens to a sequence. Gives the f32 logits of the token that follows, [vocabulary], or with
// `all_logits` [count, vocabulary]. Fails for a token outside the vocabulary, or past the model's context.
WK_API wk_tensor *wk_state_feed(wk_state *state, const int32_t *tokens, size_t count, const wk_feed_options *options);

// The same for float `embeddings` [count, width], on any device, which take the place of rows of the model's embedding
// table. The sequence holds WK_NO_TOKEN at their positions. A prompt of wk_generate may have that where its sequence
// has it already, and must end with a token.
WK_API wk_tensor *wk_state_feed_embeddings(wk_state *state, wk_tensor *embeddings, const wk_feed_options *options);

// Appends tokens[i] to sequence i, for the whole batch in one pass, and gives the f32 logits [batch, vocabulary].
// WK_NO_TOKEN leaves a sequence as it is, and its row of the logits means nothing.
WK_API wk_tensor *wk_state_step(wk_state *state, const int32_t *tokens, size_t count);

// A sequence's tokens, valid until the state next changes. NULL, with a count of 0, if there is no such sequence.
WK_API const int32_t *wk_state_tokens(const wk_state *state, int64_t sequence, size_t *count);

// Keeps only the first `count` tokens of a sequence.
WK_API wk_status wk_state_rewind(wk_state *state, int64_t sequence, size_t count);

#endif
