// A model on the hub, at one commit. One thread at a time may use it.
#ifndef WICK_HUB_REPOSITORY_H
#define WICK_HUB_REPOSITORY_H

#include <wick/source.h>

typedef struct wk_repository wk_repository;

// Whether `name` is "model" or "owner/model", in the characters that the hub allows.
bool wk_is_hub_id(const char *name);

// `model` is a hub id, and `file` the name of one of its files or NULL; both must outlive the repository. NULL on
// failure.
wk_repository *wk_repository_open(const char *model, const char *file, const wk_source_options *options);
void wk_repository_close(wk_repository *repository);

// As wk_source_file, for a name that has been checked. The caller frees `*path`, even on failure.
wk_status wk_repository_file(wk_repository *repository, const char *name, char **path);

#endif
