// Writing a model as a GGUF file, which wk_source_open and llama.cpp both take. See docs/gguf.md.
#ifndef WICK_GGUF_H
#define WICK_GGUF_H

#include <wick/source.h>

// The names of the ways to store a model's weights, such as "Q8_0", "Q4_K_M" and "BF16". NULL past the last.
WK_API const char *wk_gguf_type_name(int index);

typedef struct wk_save_gguf_options {
    size_t size;
    const char *type; // a name from wk_gguf_type_name, in either case; "Q4_K_M" by default

    // Told of the bytes written, from 0 to all, every few megabytes. Returning false stops with WK_CANCELLED.
    wk_progress_callback progress;
    void *progress_context;
} wk_save_gguf_options;

// Writes the source's model, with its tokenizer and its chat template, to one file. The source is any that
// wk_model_open takes. The work is done on the CPU, a part of a tensor at a time. The file appears whole or not at all,
// and `path` must not be one of the source's own files. A setting that GGUF cannot state is WK_UNSUPPORTED, by name,
// and a weight that is not finite is WK_CORRUPT.
WK_API wk_status wk_save_gguf(const char *path, wk_source *source, const wk_save_gguf_options *options);

#endif
