// Finding the header that describes a source's model, where its chosen file is a whole model.
#include "formats/gguf.h"
#include "formats/llama2c.h"
#include "hub/paths.h"

// `*is_llama2c` may be set with no header, after a failure.
static wk_status open_header(wk_source *source, wk_gguf **header, bool *is_llama2c) {
    *header = NULL;
    *is_llama2c = false;
    const char *path = wk_source_chosen_file(source);
    if (!path || wk_ends_with(path, ".json")) return WK_OK;

    wk_weights *owner = wk_weights_new(path);
    const wk_weights_file *file = owner ? wk_weights_add_file(owner, path) : NULL;
    const bool is_gguf = file && wk_weights_file_is_for_ggml(file);
    *is_llama2c = file && !is_gguf && wk_is_llama2c(file);
    if (is_gguf) *header = wk_gguf_read(file);
    if (*is_llama2c) *header = wk_llama2c_header(file);

    const bool failed = !file || ((is_gguf || *is_llama2c) && !*header);
    wk_weights_close(owner);
    return failed ? wk_last_status() : *header ? wk_gguf_turn_to_first_part(source, header) : WK_OK;
}

wk_status wk_gguf_of_source(wk_source *source, wk_gguf **header) {
    bool is_llama2c;
    return open_header(source, header, &is_llama2c);
}

wk_status wk_gguf_tokenizer_of_source(wk_source *source, wk_gguf **header) {
    wk_gguf *model;
    bool is_llama2c;
    wk_status status = open_header(source, &model, &is_llama2c);
    *header = NULL;
    if (!model) return status;

    if (is_llama2c) {
        const double vocabulary = wk_gguf_number(wk_gguf_find(model, "llama.vocab_size"), 0);
        status = wk_llama2c_tokenizer(source, (int64_t)vocabulary, header);
    } else if (wk_gguf_find(model, "tokenizer.ggml.tokens")) {
        *header = model;
        return WK_OK;
    }
    wk_gguf_close(model);
    return status;
}
