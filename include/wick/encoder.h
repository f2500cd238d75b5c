// Text encoders (BERT, RoBERTa, XLM-R, DistilBERT, DeBERTa): entities, classes and embeddings.
// examples/entities.c is a whole program.
//
// Several threads may call these on one model. A model for another task is WK_INVALID.
#ifndef WICK_ENCODER_H
#define WICK_ENCODER_H

#include <wick/model.h>
#include <wick/tokenizer.h>

// The name of one of a classifier's WK_MODEL_LABELS labels, which lives as long as the model. NULL if there is none.
WK_API const char *wk_model_label(const wk_model *model, int64_t index);

typedef struct wk_encoder_options {
    size_t size;
    const int32_t *lengths; // [batch]: each row's tokens, from 1; the rest is padding, of any value. All by default
    const int32_t *types;   // [batch, length]: the token types, for a model that has any; zeros by default
    bool hidden_states;     // give the last layer's output, [batch, length, width] in the model's dtype
} wk_encoder_options;

// Runs `ids` [batch, length] through the encoder and its head. By the model's task, gives f32 logits
// [batch, length, labels], logits [batch, labels], or embeddings [batch, WK_MODEL_EMBEDDING]. What stands at padding
// means nothing. Fails for an id or a type that the model lacks, or a length past its context.
WK_API wk_tensor *wk_run_encoder(const wk_model *model, const int32_t *ids, size_t batch, size_t length,
                                 const wk_encoder_options *options);

// UTF-8, with its length in bytes.
typedef struct wk_text {
    const char *text;
    size_t length;
} wk_text;

// What one call found for each of its texts. It needs neither the texts nor the tokenizer, and outlives the model.
typedef struct wk_predictions wk_predictions;

// The three functions below take any number of texts, run those of like length together, and give each what it gets
// alone, but for rounding. They return NULL on failure, which names the text if there are several.

// These are the aggregation strategies "none", "simple" and "first" of transformers.
typedef enum wk_grouping {
    WK_GROUP_NOTHING = 0, // an entity for each token
    WK_GROUP_TOKENS = 1,  // neighbours with one tag join, until the next B- label
    WK_GROUP_WORDS = 2,   // the same, once each word has taken the label of its first token
} wk_grouping;

typedef struct wk_entity_options {
    size_t size;
    wk_grouping grouping;
} wk_entity_options;

// Labels each token. A text that is too long for the model runs in overlapping windows, and loses nothing.
WK_API wk_predictions *wk_find_entities(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts,
                                        size_t count, const wk_entity_options *options);

typedef struct wk_classify_options {
    size_t size;
    const wk_text *pairs; // a second text for each
} wk_classify_options;

// Scores each label: by softmax; by sigmoid, if there is one label or the config's problem_type is multi-label; or not
// at all, if that is regression. A text that is too long is cut.
WK_API wk_predictions *wk_classify(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts,
                                   size_t count, const wk_classify_options *options);

typedef struct wk_embed_options {
    size_t size;
    const char *prompt; // goes before each text, such as "query: "; by default the model's own, if it has one
} wk_embed_options;

// Pools each text as the model's modules.json says, or else takes its tokens' mean. A text that is too long is cut.
WK_API wk_predictions *wk_embed(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts,
                                size_t count, const wk_embed_options *options);

// Later versions may add fields at the end.
typedef struct wk_entity {
    const char *label; // such as "B-PER", or "PER" for a group
    const char *word;  // a token's spelling, or a group's tokens decoded; it has a NUL after it
    size_t word_length;
    double score; // the label's probability, or a group's mean
    size_t index; // of the first token among all the text's, special ones included
    size_t start; // in characters
    size_t end;
    size_t start_byte;
    size_t end_byte;
} wk_entity;

// A text's entities in order, without those labelled "O". NULL after the last.
WK_API const wk_entity *wk_predictions_entity(const wk_predictions *predictions, size_t text, size_t index);

// A text's scores, one for each label, or its embedding. NULL if it has neither. `count` may be NULL.
WK_API const float *wk_predictions_values(const wk_predictions *predictions, size_t text, size_t *count);

// The index of a classified text's best label, or else -1.
WK_API int64_t wk_predictions_label(const wk_predictions *predictions, size_t text);

// How many of a text's tokens the model did not see.
WK_API size_t wk_predictions_cut(const wk_predictions *predictions, size_t text);

// NULL is allowed.
WK_API void wk_predictions_free(wk_predictions *predictions);

#endif
