// Training a language model, with the code that also generates. docs/finetuning.md is the manual.
//
//     wk_module *module = wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .lora_rank = 16));
//     wk_optimizer *optimizer = wk_optimizer_new(module, WK_ADAMW, NULL);
//     ...
//     wk_optimizer_backward(optimizer, wk_model_loss(model, ids, targets, NULL));
//     wk_optimizer_step(optimizer, NULL);
//     ...
//     wk_save_model("tuned", model, source, NULL);
#ifndef WICK_FINETUNE_H
#define WICK_FINETUNE_H

#include <wick/loss.h>
#include <wick/model.h>
#include <wick/module.h>

// A pattern is as in module.h, but may also match from after any dot of a name, as "q_proj" and "layers.3.*" do. One
// that picks nothing is an error (WK_NOT_FOUND).
typedef struct wk_trainable_options {
    size_t size;

    // Patterns for the model's own weights that train, such as "*norm.weight". By default all do, or with LoRA none.
    const char *const *weights;
    size_t weight_count;

    // If positive, linear layers get adapters of this rank, which start out adding nothing.
    int64_t lora_rank;
    double lora_alpha;               // an adapter is scaled by alpha / rank; the rank by default
    const char *const *lora_targets; // patterns for those layers; all by default. The output layer is never one.
    size_t lora_target_count;

    uint64_t seed; // of the module's generator, from which the adapters start
} wk_trainable_options;

// Gives the parameters that train, in the model's dtype, under the names and in the shapes that transformers has, and
// an adapter's as NAME.lora_A.weight and NAME.lora_B.weight. They are the model's own: it generates with whatever they
// come to hold. No file changes with them. The module belongs to the model.
//
// This may be called once, while the model has no states and no other thread uses it. NULL on failure, which leaves
// the model's results as they were.
WK_API wk_module *wk_model_make_trainable(wk_model *model, const wk_trainable_options *options);

typedef struct wk_model_pass_options {
    size_t size;
    bool recompute;         // each layer keeps only its input, and runs again in the backward pass
    wk_reduction reduction; // for wk_model_loss; WK_REDUCE_NONE gives [batch, length]
} wk_model_pass_options;

// The logits [batch, length, vocabulary], in the model's dtype, that follow each of `ids` [batch, length], which are
// i64 or i32 on the model's device. Each row is a sequence from position 0. There is no KV cache and no dropout.
WK_API wk_tensor *wk_model_logits(const wk_model *model, wk_tensor *ids, const wk_model_pass_options *options);

// The f32 cross-entropy of those logits. `targets` has the shape of `ids`, and holds the token that should follow each,
// or WK_IGNORE_INDEX: it is not shifted here.
WK_API wk_tensor *wk_model_loss(const wk_model *model, wk_tensor *ids, wk_tensor *targets,
                                const wk_model_pass_options *options);

typedef struct wk_save_model_options {
    size_t size;
    bool check_only; // makes the folder, fetches the source's files and fails as saving would, but saves nothing
} wk_save_model_options;

// Writes a folder that wk_model_open and transformers load: the weights in the model's dtype, with any adapters merged
// in, and the config, generation config, tokenizer and chat template of `source`, which the model was opened from.
//
// Each file appears whole or not at all, and config.json comes last. An earlier save is replaced. A folder that holds
// the source's own files, or a model with another config, is refused (WK_INVALID). So is a model from a GGUF file or
// a llama2.c checkpoint (WK_UNSUPPORTED).
WK_API wk_status wk_save_model(const char *folder, const wk_model *model, wk_source *source,
                               const wk_save_model_options *options);

#endif
