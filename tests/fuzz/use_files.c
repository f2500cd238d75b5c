// What programs do with weights and models.
#include <string.h>

#include "fuzz/fuzz.h"

static void use_stored_tensor(const wk_weights *weights, const char *name) {
    const wk_shape shape = wk_weights_shape(weights, name);
    require(shape.rank >= 0 && shape.rank <= WK_MAX_RANK, "a listed tensor has a shape");
    require(wk_weights_bytes(weights, name) >= 0 && wk_weights_dtype_name(weights, name), "it has a size and a dtype");

    const wk_scope scope = wk_scope_begin();
    wk_tensor *tensor = wk_weights_get(weights, name);
    if (use_tensor(tensor)) {
        const wk_shape found = wk_shape_of(tensor);
        require(found.rank == shape.rank && !memcmp(found.sizes, shape.sizes, sizeof(int64_t) * (size_t)shape.rank),
                "a tensor has the shape that was listed");
        if (wk_numel(tensor) <= 1024)
            use_tensor((wk_dtype_is_quantized(wk_dtype_of(tensor)) ? wk_dequantize : wk_cast)(tensor, WK_F32));
    }
    wk_scope_end(scope);
}

bool use_weights(const char *path) {
    enum { MOST_TENSORS = 40 };
    wk_weights *weights = wk_weights_open(path);
    if (!went_well(weights)) return false;

    for (int64_t i = 0; i < wk_weights_metadata_count(weights); i++)
        require(wk_weights_metadata(weights, wk_weights_metadata_key(weights, i)), "a listed key has a value");
    for (int64_t i = 0; i < wk_weights_count(weights) && i < MOST_TENSORS; i++)
        use_stored_tensor(weights, wk_weights_name(weights, i));
    wk_weights_close(weights);
    return true;
}

static bool generate(wk_model *model) {
    const int32_t tokens[] = {0, (int32_t)wk_model_size(model, WK_MODEL_VOCABULARY) - 1, 0};
    wk_state *state = wk_state_new(model, NULL);
    if (!went_well(state)) return false;

    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 2);
    wk_generation *generation = wk_generate(state, NULL, &(wk_prompt){tokens, 3}, 1, options);
    const bool generated = went_well(generation);
    wk_generation_free(generation);
    wk_state_free(state);
    return generated;
}

static bool see(const wk_model *model) {
    wk_tensor *image = wk_full(wk_model_device(model), WK_U8, WK_SHAPE(3, 5, 3), 100);
    return use_tensor(wk_embed_images(model, &image, 1, NULL));
}

// The text is too long for the seeds' models, so that it is cut or runs in windows.
static bool predict(const wk_model *model, const wk_tokenizer *tokenizer) {
    static const char words[] = "a ab b a, abab b a a b ab a b a b b a a";
    const wk_text texts[] = {{words, sizeof words - 1}, {"b", 1}};
    const wk_task task = wk_model_task(model);
    if (task == WK_TASK_ZERO_SHOT) return use_tensor(wk_embed_labels(model, tokenizer, &texts[0].text, 1, NULL));

    const wk_entity_options *grouped = WK_OPTIONS(wk_entity_options, .grouping = WK_GROUP_WORDS);
    wk_predictions *predictions = task == WK_TASK_NER        ? wk_find_entities(model, tokenizer, texts, 2, grouped)
                                  : task == WK_TASK_CLASSIFY ? wk_classify(model, tokenizer, texts, 2, NULL)
                                                             : wk_embed(model, tokenizer, texts, 2, NULL);
    const bool predicted = went_well(predictions);
    wk_predictions_free(predictions);
    return predicted;
}

static bool run_model(wk_model *model, wk_source *source) {
    const wk_task task = wk_model_task(model);
    const bool sees = (task != WK_TASK_ZERO_SHOT && task != WK_TASK_DESCRIBE) || see(model);
    if (task == WK_TASK_GENERATE || task == WK_TASK_DESCRIBE) return generate(model) && sees;

    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    const bool predicted = went_well(tokenizer) && predict(model, tokenizer);
    wk_tokenizer_close(tokenizer);
    return predicted && sees;
}

bool use_model(const char *path, bool random_weights) {
    wk_source *source = wk_source_open(path, NULL);
    wk_model *model = wk_model_open(
        source, WK_OPTIONS(wk_model_options, .device = wk_device_open("cpu"), .random_weights = random_weights));
    const bool runs = went_well(model) && run_model(model, source);

    wk_model_close(model);
    wk_source_close(source);
    return runs;
}
