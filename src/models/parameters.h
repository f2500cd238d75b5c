// A model's weights by name. An architecture first declares them all, so that every name and shape, and the memory that
// they need, can be checked before any is loaded.
#ifndef WICK_MODELS_PARAMETERS_H
#define WICK_MODELS_PARAMETERS_H

#include <wick/weights.h>

typedef enum wk_parameter_kind {
    WK_PARAMETER_PLAIN,
    WK_PARAMETER_SCALE,      // a norm's weight, which is all ones among random weights
    WK_PARAMETER_TRANSPOSED, // used as [out, in] and stored as [in, out]
} wk_parameter_kind;

enum { WK_PARAMETER_NAME_BYTES = 96 };

typedef struct wk_parameter {
    char name[WK_PARAMETER_NAME_BYTES];
    wk_shape shape; // as used
    wk_parameter_kind kind;
    wk_tensor **slot;  // where the architecture keeps its reference
    wk_tensor **twin;  // the slot of the parameter that this one is tied to, or NULL
    bool takes_twin;   // it has no values of its own
    wk_tensor *stored; // the checkpoint's tensor, from wk_parameters_find until it is loaded

    struct wk_weight_and_bias *linear; // the linear layer whose weight this is, or NULL
} wk_parameter;

typedef struct wk_parameters {
    wk_parameter *items;
    size_t count;
    size_t room;
    bool out_of_memory;
    const char *base; // the start of a name that checkpoints without a head leave out, such as "model."
} wk_parameters;

// A place in the tree of names, such as "model.layers.3.".
typedef struct wk_path {
    wk_parameters *parameters;
    char prefix[WK_PARAMETER_NAME_BYTES];
} wk_path;

// The weight and the bias, or NULL, of a linear layer or a norm.
typedef struct wk_weight_and_bias {
    wk_tensor *weight;
    wk_tensor *bias;

    // The rest is for a linear layer of a trainable model.
    bool transposed;   // the weight is [in, out], as it is stored
    wk_tensor *lora_a; // these two belong to the model's module; NULL without an adapter
    wk_tensor *lora_b;
    double lora_scale;
} wk_weight_and_bias;

wk_path wk_path_at(wk_parameters *parameters, const char *format, ...) WK_PRINTF(2);

// Each declares `module`.weight, and `module`.bias if asked to, under `path`.
void wk_declare_table(wk_path path, const char *module, wk_tensor **table, int64_t entries, int64_t width);
void wk_declare_norm(wk_path path, const char *module, wk_weight_and_bias *norm, int64_t width, bool bias);
void wk_declare_linear(wk_path path, const char *module, wk_weight_and_bias *layer, int64_t in, int64_t out, bool bias);
void wk_declare_conv1d(wk_path path, const char *module, wk_weight_and_bias *layer, int64_t in, int64_t out);

// Lets two parameters share their values. As in transformers, a checkpoint may hold either one; if it holds both, each
// keeps its own.
void wk_tie(wk_parameters *parameters, wk_tensor **first, wk_tensor **second);

// Finds every parameter in the checkpoint and checks its shape and dtype, reading no values. `source` is for messages.
wk_status wk_parameters_find(wk_parameters *parameters, const wk_weights *weights, const char *source);

// The dtype that most of the found values are stored in.
wk_dtype wk_parameters_stored_dtype(const wk_parameters *parameters);

// How many values there are, or how many of them are found in `dtype`. A double, since a config may ask for any number.
double wk_parameters_values(const wk_parameters *parameters);
double wk_parameters_values_stored_as(const wk_parameters *parameters, wk_dtype dtype);

// Fills every slot, with the values that were found or with made-up ones.
wk_status wk_parameters_load(wk_parameters *parameters, wk_device *device, wk_dtype dtype);
wk_status wk_parameters_invent(wk_parameters *parameters, wk_device *device, wk_dtype dtype);

// Releases the slots' references too.
void wk_parameters_free(wk_parameters *parameters);

#endif
