// What an architecture gives the rest of the library, and the pieces that its forward pass is written with.
#ifndef WICK_MODELS_ARCHITECTURE_H
#define WICK_MODELS_ARCHITECTURE_H

#include <stdatomic.h>

#include <wick/functional.h>
#include <wick/model.h>
#include <wick/module.h>
#include <wick/trace.h>

#include "models/config.h"
#include "models/parameters.h"
#include "models/rope.h"
#include "nn/kv_memory.h"

enum { WK_MAX_LAYERS = 4096 };

// The inputs of one forward pass, for neighbouring sequences of a state or for whole sequences. Its indices are i64.
typedef struct wk_pass {
    wk_tensor *ids;       // [batch, length]
    wk_tensor *positions; // [batch, length], or [1, length] for all alike
    int64_t outputs;      // logits are wanted at this many last positions

    wk_tensor *embeddings; // [batch, length, width] in the model's dtype, in place of those of the ids; or NULL

    bool recomputes;       // each layer is checkpointed
    int64_t padded_logits; // this many logits of minus infinity follow the vocabulary's

    // May be NULL. Is given each layer's input, as a reference, and gives one to the same values.
    wk_tensor *(*before_layer)(void *context, int64_t layer, wk_tensor *x);
    void *context;

    const wk_kv_memory *caches; // one for each layer; NULL for whole sequences, which need none of what follows
    int64_t first_sequence;
    int64_t span;           // how much of the cache is looked at
    wk_tensor *starts;      // [batch]: where the new keys go
    wk_tensor *key_lengths; // [batch], or NULL if every sequence ends where the span does
} wk_pass;

typedef struct wk_architecture {
    const char *type;   // the config's model_type
    const void *family; // for `define`, where several types share their code

    // Reads the config, sets the model's shape and `network`, and declares its parameters. Fails through the config.
    void (*define)(wk_model *model, wk_config config);

    // Gives logits [batch, outputs, vocabulary] in the model's dtype. NULL for a model that has no decoder.
    wk_tensor *(*forward)(const wk_model *model, const wk_pass *pass);

    // May be NULL. Runs once the parameters are loaded, in a scope, to work out what follows from them alone.
    wk_status (*prepare)(wk_model *model);

    // May be NULL. Frees what `network`, which is not NULL but may be half filled, points to besides tensors.
    void (*release)(wk_model *model);
} wk_architecture;

// Each list ends with an entry that has no type.
extern const wk_architecture wk_encoder_architectures[];
extern const wk_architecture wk_llama_architectures[];
extern const wk_architecture wk_gpt2_architectures[];
extern const wk_architecture wk_phi_architectures[];
extern const wk_architecture wk_siglip_architectures[];
extern const wk_architecture wk_moondream_architectures[];

struct wk_model {
    atomic_int references; // the caller's, and one for each state
    const wk_architecture *architecture;
    wk_device *device;
    wk_dtype dtype;
    wk_rope_pairing pairing; // depends on the order of the query and key rows in the model's file
    int32_t *end_tokens;
    size_t end_token_count;
    char *end_token_name; // the tokenizer's end token, which only a tokenizer can turn into an id, or NULL

    struct wk_replays *replays;
    wk_tensor **held; // by wk_hold
    size_t held_count;
    size_t held_capacity;

    // For `define` alone: where other files come from, or NULL for random weights and for GGUF; and what the caller
    // asked.
    wk_source *source;
    wk_task wanted_task;
    const char *const *given_labels;
    size_t given_label_count;

    // The rest is set by the architecture.
    wk_task task; // WK_TASK_GENERATE unless it is set
    int64_t label_count;
    int64_t embedding_size;
    int64_t vocabulary;
    int64_t context;
    int64_t width;
    int64_t layers;
    int64_t kv_heads;
    int64_t head_dim;
    int32_t default_end_token; // for configs that do not mention one, or WK_NO_TOKEN
    wk_parameters parameters;
    wk_tensor *constants; // a reference to what the forward pass needs besides parameters, or NULL
    void *network;        // one allocation, which holds the parameters' slots

    const struct wk_vision_tower *vision; // within the network, or NULL for a model that sees no images

    wk_module *module; // the parameters that train, or NULL
};

// A model that is defined, with its parameters found but not loaded. NULL on failure.
wk_model *wk_model_describe(wk_source *source);

// The width of a layer's window in a model of the Llama family, or 0 for full attention.
int64_t wk_llama_window(const wk_model *model, int64_t layer);

// Fails unless the model is for `task`, naming the command that fits. `who` opens the message. The model may be NULL.
wk_status wk_require_task(const wk_model *model, wk_task task, const char *who);
bool wk_is_task(wk_task task);

bool wk_is_on_host(const wk_model *model);

// For a `define` that must see what the checkpoint holds: opens it now. NULL if the config fails or the weights are
// random.
const wk_weights *wk_peek_weights(wk_model *model, wk_config config);

// Keeps a tensor until the model is closed, and returns it, or else an error tensor.
wk_tensor *wk_hold(wk_model *model, wk_tensor *tensor);

// Fails, saying what `purpose` needs, unless the device can give `bytes` more.
wk_status wk_require_memory(wk_device *device, double bytes, const char *purpose);

// Allocates `network`, zeroed. NULL if the config has failed, or fails now for want of memory.
void *wk_new_network(wk_model *model, wk_config config, size_t bytes);

// What the first layer reads, [batch, length, width]: the pass's own embeddings, or else its ids' rows of `table`.
wk_tensor *wk_pass_inputs(const wk_model *model, const wk_pass *pass, wk_tensor *table);

// A linear layer, with its adapter if it has one.
wk_tensor *wk_project(wk_tensor *x, wk_weight_and_bias layer);

// The logits of x [batch, outputs, width], from the output layer's weight and its bias, or NULL.
wk_tensor *wk_logits(const wk_pass *pass, wk_tensor *x, wk_tensor *head, wk_tensor *bias);

// One layer, from x [batch, length, width]. A model that has no RoPE passes a rotation of NULLs.
typedef wk_tensor *wk_model_layer(const wk_model *model, const wk_pass *pass, int64_t index, wk_rotation rotation,
                                  wk_tensor *x);

// Takes x through all of the model's layers.
wk_tensor *wk_run_layers(const wk_model *model, const wk_pass *pass, wk_model_layer *layer, wk_rotation rotation,
                         wk_tensor *x);

// The architecture's forward pass, which autograd does not record.
wk_tensor *wk_infer(const wk_model *model, const wk_pass *pass);

// [batch, length, heads * head_dim] as [batch, heads, length, head_dim].
wk_tensor *wk_split_heads(wk_tensor *x, int64_t head_dim);

// Adds k and v to the layer's cache, if there is one, and gives q's causal attention as
// [batch, length, heads * head_dim]. A scale or a window of 0 takes wk_attention's default.
wk_tensor *wk_attend(const wk_pass *pass, int64_t layer, wk_tensor *q, wk_tensor *k, wk_tensor *v, double scale,
                     int64_t window);

// The positions of x [batch, length, width] at which logits are wanted. After the last layer's attention, the others
// have no more effect.
wk_tensor *wk_output_positions(const wk_pass *pass, wk_tensor *x);

#endif
