// Building and checking paths and other short text. What returns a pointer allocates it, or gives NULL and an error.
#ifndef WICK_HUB_PATHS_H
#define WICK_HUB_PATHS_H

#include <wick/base.h>

// Where a model keeps its weights.
#define WK_WEIGHTS_FILE "model.safetensors"
#define WK_INDEX_FILE "model.safetensors.index.json"
#define WK_PYTORCH_FILE "pytorch_model.bin"
#define WK_CHECKPOINT_FILES                                                                                            \
    { WK_WEIGHTS_FILE, WK_INDEX_FILE, WK_PYTORCH_FILE, WK_PYTORCH_FILE ".index.json" }

// Where an embedding model says how it pools its tokens.
#define WK_MODULES_FILE "modules.json"

wk_status wk_out_of_memory(void);

// Zeroed memory.
void *wk_new(size_t bytes);

char *wk_format_text(const char *format, ...) WK_PRINTF(1);

bool wk_starts_with(const char *text, const char *start);
bool wk_ends_with(const char *text, const char *ending);

// All before the last slash; "." if there is none.
char *wk_parent_folder(const char *path);

// Whether `name` is a relative path with no empty, "." or ".." part, and no control character.
bool wk_stays_inside(const char *name);

#endif
