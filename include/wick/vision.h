// Models that see: SigLIP (WK_TASK_ZERO_SHOT) matches images with texts, and Moondream (WK_TASK_DESCRIBE) answers
// questions about them. Images are as image.h has them. Results are on the model's device.
//
//     wk_tensor *image = wk_image_load("cat.jpg", NULL);
//     const char *labels[] = {"a photo of a cat", "a photo of a dog"};
//     float scores[2];
//     wk_read(wk_zero_shot(model, tokenizer, &image, 1, labels, 2, NULL), scores, sizeof scores);
#ifndef WICK_VISION_H
#define WICK_VISION_H

#include <wick/generate.h>
#include <wick/image.h>

// The longest side of the pixels that a model is given.
enum { WK_MAX_VISION_SIDE = 4096 };

typedef struct wk_vision_options {
    size_t size;

    // Images are resized to this, in place of the model's own size. Give both or neither.
    int64_t height;
    int64_t width;
} wk_vision_options;

// An image as the model's own processor prepares it: [3, height, width], in the model's dtype.
WK_API wk_tensor *wk_model_pixels(const wk_model *model, wk_tensor *image, const wk_vision_options *options);

// What the model makes of float `pixels` [count, 3, height, width], on any device. SigLIP gives f32 [count, width],
// with rows of length 1. Moondream gives [count, patches, width] in its dtype, for wk_state_feed_embeddings. For
// another size than the model's own, the position embeddings are interpolated. What is left over past the last whole
// patch is ignored.
WK_API wk_tensor *wk_embed_pixels(const wk_model *model, wk_tensor *pixels);

// Both of those, for `count` images of any sizes.
WK_API wk_tensor *wk_embed_images(const wk_model *model, wk_tensor *const *images, size_t count,
                                  const wk_vision_options *options);

typedef struct wk_label_options {
    size_t size;
    size_t *cut; // unless NULL, gets for each label how many of its tokens were past the model's context, and left out
} wk_label_options;

// SigLIP's f32 embeddings of `count` texts, [count, width], with rows of length 1. The texts are used as they are.
WK_API wk_tensor *wk_embed_labels(const wk_model *model, const wk_tokenizer *tokenizer, const char *const *labels,
                                  size_t count, const wk_label_options *options);

// SigLIP's f32 logits [images, labels] for embeddings [images, width] and [labels, width], of floats on any device.
WK_API wk_tensor *wk_match_logits(const wk_model *model, wk_tensor *images, wk_tensor *labels);

// The sigmoid of those logits: how likely each label is to fit each image, whatever the other labels are.
WK_API wk_tensor *wk_zero_shot(const wk_model *model, const wk_tokenizer *tokenizer, wk_tensor *const *images,
                               size_t image_count, const char *const *labels, size_t label_count,
                               const wk_vision_options *options);

// Moondream's answer to a question about an image, generated in the state's first sequence. With a NULL image, the
// question is about the last one that this sequence was given, which is not computed again. The answer has no white
// space around it. Returns NULL on failure.
WK_API wk_generation *wk_describe(wk_state *state, const wk_tokenizer *tokenizer, wk_tensor *image,
                                  const char *question, const wk_generate_options *options);

#endif
