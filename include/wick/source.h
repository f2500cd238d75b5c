// Sources: where a model's files come from, be that the Hugging Face hub, a folder or one file.
#ifndef WICK_SOURCE_H
#define WICK_SOURCE_H

#include <wick/base.h>

// Several threads may share one.
typedef struct wk_source wk_source;

// Told how a download stands, on the thread that asked for the file: at its start, at least once a second, and last
// with `done` equal to `total`, both in bytes. Return false to stop with WK_CANCELLED; a later call resumes. Never
// called for a file that is already here. It must not use the source.
typedef bool (*wk_progress_callback)(void *context, const char *file, int64_t done, int64_t total);

// All but the last apply to hub models alone. A folder or a file has no revisions, so naming one there is an error. The
// callback and its context must last as long as the source.
typedef struct wk_source_options {
    size_t size;
    const char *revision; // a branch, a tag or a full commit hash; "main" by default
    bool refresh;         // ask the hub where the revision points now, and replace cached files that lack its hashes
    wk_progress_callback progress;
    void *progress_context;
    bool prefer_pytorch; // take the weights from pytorch_model.bin even where there are safetensors
} wk_source_options;

// Opens a folder, a file (whose neighbours then are the model's other files) or, if no such path exists, a hub id such
// as "openai-community/gpt2". "OWNER/MODEL:FILE" is one file of a hub model, which is downloaded now. A hub source
// stays on one commit while it is open, and uses the network only for what the cache lacks. Returns NULL on failure.
WK_API wk_source *wk_source_open(const char *name, const wk_source_options *options);

// NULL is allowed.
WK_API void wk_source_close(wk_source *source);

// The name that the source was opened with.
WK_API const char *wk_source_name(const wk_source *source);

// The local path of the file that the source was opened with, or NULL if it was opened with a folder or a bare hub id.
WK_API const char *wk_source_chosen_file(const wk_source *source);

// Sets `*path` to a local copy of the model's file `name`, such as "config.json", downloading it if need be. The string
// lives as long as the source. WK_NOT_FOUND means just that the model has no such file, so an optional file may be
// skipped on it; any other status is a real failure. (Without a network, a cached model is taken to have just the files
// that the cache knows of.) A name that leads out of the model's folder is WK_INVALID.
WK_API wk_status wk_source_file(wk_source *source, const char *name, const char **path);

#endif
