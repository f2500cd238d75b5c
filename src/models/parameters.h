// A model's weights by name. An architecture first declares them all, so that every name and shape, and the memory that
// they need, can be checked before any is loaded.
#ifndef WICK_MODELS_PARAMETERS_H
#define WICK_MODELS_PARAMETERS_H

#include <wick/weights.h>

typedef enum wk_parameter_kind {
    WK_PARAMETER_PLAIN,
    WK_PARAMETER_TABLE,      // its rows are looked up, unless it is tied or is an output layer
    WK_PARAMETER_DENSE,      // never quantized
    WK_PARAMETER_SCALE,      // a norm's weight, which is all ones among random weights
    WK_PARAMETER_TRANSPOSED, // used as [out, in] and stored as [in, out]
} wk_parameter_kind;

enum { WK_PARAMETER_NAME_BYTES = 96 };

typedef struct wk_parameter {
    char name[WK_PARAMETER_NAME_BYTES];
    char stored_name[WK_PARAMETER_NAME_BYTES]; // in the checkpoint, once it is found there
    wk_dtype quantized;                        // the dtype that it is held in, unless that is the model's
    wk_shape shape;                            // as used
    wk_parameter_kind kind;
    wk_tensor **slot; // where the architecture keeps its reference
    wk_tensor **twin; // the slot of the parameter that this one is tied to, or NULL
    bool takes_twin;  // it has no values of its own
    wk_dtype stored;  // in the checkpoint, once it is found there

    struct wk_weight_and_bias *linear; // the linear layer whose weight this is, or NULL
} wk_parameter;

typedef struct wk_parameters {
    wk_parameter *items;
    size_t count;
    size_t room;
    bool out_of_memory;
    const char *base; // the start of a name that checkpoints without a head leave out, such as "model."

    wk_weights *weights; // the checkpoint, until it is loaded
    bool has_gguf_form;  // its weights have GGUF's names, and none is transposed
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

// Declares `module`.`leaf`, of any shape; `module` may be empty. It is never quantized.
void wk_declare_tensor(wk_path path, const char *module, const char *leaf, wk_tensor **tensor, wk_shape shape);

// Lets two parameters share their values. As in transformers, a checkpoint may hold either one; if it holds both, each
// keeps its own.
void wk_tie(wk_parameters *parameters, wk_tensor **first, wk_tensor **second);

// Whether a parameter's values also serve its twin.
bool wk_is_shared(const wk_parameters *parameters, const wk_parameter *parameter);

// Finds every parameter in the checkpoint and checks its shape and dtype, reading no values. `source` is for messages.
wk_status wk_parameters_find(wk_parameters *parameters, const char *source);

// A found parameter's values on the CPU, in their stored dtype and in the shape that they are used in.
wk_tensor *wk_stored_values(const wk_parameters *parameters, const wk_parameter *parameter);

// From any float or quantized dtype to any other.
wk_tensor *wk_convert_weight(wk_tensor *values, wk_dtype dtype);

// Quantizing would pass a NaN off as 0, and so hide a damaged checkpoint. Gives the dense values' largest magnitude.
wk_status wk_check_finite_weight(const wk_parameter *parameter, wk_tensor *values, const char *source, float *largest);

// The dtype that most of the found values are stored in.
wk_dtype wk_parameters_stored_dtype(const wk_parameters *parameters);

// The quantized dtype that holds the most values, if over half of all are quantized; else WK_NO_DTYPE.
wk_dtype wk_parameters_quantized_dtype(const wk_parameters *parameters);

// How many values there are; their bytes in a model of `dtype`; and how many of those stay mapped on the CPU. Doubles,
// since a config may ask for any number.
double wk_parameters_values(const wk_parameters *parameters);
double wk_parameters_bytes(const wk_parameters *parameters, wk_dtype dtype);
double wk_parameters_mapped_bytes(const wk_parameters *parameters, wk_dtype dtype);

// Fills every slot, with the values that were found or with made-up ones.
wk_status wk_parameters_load(wk_parameters *parameters, wk_device *device, wk_dtype dtype, const char *source);
wk_status wk_parameters_invent(wk_parameters *parameters, wk_device *device, wk_dtype dtype);

// For those two: gives a parameter its values, laid out for their device, and at the end gives the twins theirs.
wk_status wk_parameter_fill(const wk_parameters *parameters, wk_parameter *parameter, wk_tensor *values);
void wk_parameters_fill_twins(wk_parameters *parameters);

// Releases the slots' references too.
void wk_parameters_free(wk_parameters *parameters);

#endif
