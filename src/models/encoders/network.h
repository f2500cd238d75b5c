// The one network that runs every text encoder: BERT's, with DeBERTa's additions and a head for each task.
#ifndef WICK_MODELS_ENCODERS_NETWORK_H
#define WICK_MODELS_ENCODERS_NETWORK_H

#include "models/layer_parts.h"

typedef struct wk_encoder_layer {
    wk_projections projections;
    wk_weight_and_bias output;
    wk_weight_and_bias attention_norm;
    wk_weight_and_bias up;
    wk_weight_and_bias down;
    wk_weight_and_bias feed_forward_norm;

    // DeBERTa's, by WK_QUERY and WK_KEY: the layers that project the relative embeddings unless the content's own do,
    // and what they give, [heads, buckets, head_dim].
    wk_weight_and_bias relative_projections[2];
    wk_tensor *relative_tables[2];
} wk_encoder_layer;

typedef struct wk_relative_positions {
    wk_tensor *embeddings; // [2 * span, width], or NULL
    wk_weight_and_bias norm;
    bool has_term[2]; // by WK_QUERY and WK_KEY: position to content, and content to position
    int64_t span;
    int64_t farthest; // the distance that log buckets reach, or 0 where each distance has its own bucket
} wk_relative_positions;

typedef struct wk_encoder_convolution {
    wk_weight_and_bias filter; // NULLs if there is none
    wk_weight_and_bias norm;
    int64_t groups;
    wk_activation activate;
} wk_encoder_convolution;

typedef enum wk_scoring { WK_SCORE_SOFTMAX, WK_SCORE_SIGMOID, WK_SCORE_RAW } wk_scoring;

typedef struct wk_classifier {
    wk_weight_and_bias pooler; // for whole texts
    wk_activation activate;
    wk_weight_and_bias output;
    wk_scoring scoring;
    char **labels; // the model has their count
} wk_classifier;

// In the order in which sentence-transformers joins them.
typedef enum wk_pooling {
    WK_POOL_FIRST,
    WK_POOL_MAX,
    WK_POOL_MEAN,
    WK_POOL_ROOT_MEAN,
    WK_POOL_WEIGHTED_MEAN,
    WK_POOL_LAST,
    WK_POOLINGS,
} wk_pooling;

enum { WK_MAX_EMBEDDING_STEPS = 8 };

typedef struct wk_embedder {
    wk_pooling poolings[WK_POOLINGS];
    int pooling_count;

    // What follows the pooling, in f32. A step without a weight scales to unit length.
    struct wk_embedding_step {
        wk_weight_and_bias dense;
        wk_activation activate; // or NULL
    } steps[WK_MAX_EMBEDDING_STEPS];
    int step_count;

    int64_t max_length; // or 0
    bool lowers_case;
    bool skips_prompt; // the pooling leaves a prompt's tokens out
    char *prompt;      // or NULL
} wk_embedder;

typedef struct wk_encoder {
    int64_t width;
    int64_t heads;
    int64_t head_dim;
    int64_t types;
    int64_t padding_id; // where positions count from it, as RoBERTa's do; else -1
    double epsilon;
    double scale;
    wk_activation activate;

    wk_tensor *word_embeddings;
    wk_tensor *position_embeddings; // these three may be NULL
    wk_tensor *type_embeddings;
    wk_weight_and_bias embedding_projection;
    wk_weight_and_bias embedding_norm;

    wk_relative_positions relative;
    wk_encoder_convolution convolution;
    wk_classifier classifier;
    wk_embedder embedder;
    wk_encoder_layer layers[];
} wk_encoder;

// The planes of a pass's input, i32 [planes, batch, length]. The last starts with the `batch` lengths.
enum { WK_PLANE_IDS, WK_PLANE_POSITIONS, WK_PLANE_TYPES, WK_PLANE_LENGTHS, WK_ENCODER_PLANES };

// The bits of a pass's variant.
enum { WK_PASS_PADDED = 1, WK_PASS_HIDDEN_STATES = 2 };

// A wk_stateless_pass.
wk_tensor *wk_encoder_pass(const wk_model *model, int variant, wk_tensor *input);

// Whether each position is within its row's length: bool [batch, length, 1].
wk_tensor *wk_token_mask(wk_tensor *lengths, int64_t length);

// bert.c

// What sets one family's config and checkpoint apart.
typedef struct wk_encoder_family {
    const char *base; // the start of the encoder's names
    int64_t vocabulary;
    int64_t types;
    bool counts_from_padding;
    bool is_distilbert;
    bool is_deberta;

    const char *pooler; // the two layers of a text classifier
    const char *classifier;
    const char *pooler_activation;
} wk_encoder_family;

// deberta.c

// Reads DeBERTa's own settings, and declares its embeddings and what it adds to the layers.
void wk_define_deberta(wk_model *model, wk_config config);

// Projects the relative embeddings for each layer, since they do not depend on the text.
wk_status wk_project_relative_embeddings(wk_model *model);

// The buckets that a length reaches, and each distance's bucket among those.
typedef struct wk_bucket_range {
    int64_t first;
    int64_t count;
    wk_tensor *buckets; // NULL where each distance has the next bucket, as in a short text
} wk_bucket_range;

wk_bucket_range wk_relative_buckets(const wk_model *model, int64_t length);

// heads.c

// Finds the model's task, and declares its head.
void wk_define_head(wk_model *model, wk_config config);

// embedder.c

// Reads sentence-transformers' files, and loads the layers that they name. Fails through `config`.
void wk_define_embedder(wk_model *model, wk_config config);

// pooling.c

// The embeddings, f32 [batch, size], of x [batch, length, width].
wk_tensor *wk_pool_tokens(const wk_embedder *embedder, wk_tensor *x, wk_tensor *lengths);

#endif
