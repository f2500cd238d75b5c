// Building and checking paths. A function that returns text allocates it, or returns NULL with the error set.
#ifndef WICK_HUB_PATHS_H
#define WICK_HUB_PATHS_H

#include <wick/base.h>

// Where a model keeps its weights.
#define WK_WEIGHTS_FILE "model.safetensors"
#define WK_INDEX_FILE "model.safetensors.index.json"

char *wk_format_text(const char *format, ...) WK_PRINTF(1);

// All before the last slash; "." if there is none.
char *wk_parent_folder(const char *path);

// Whether `name` is a relative path with no empty, "." or ".." part, and no control character.
bool wk_stays_inside(const char *name);

#endif
