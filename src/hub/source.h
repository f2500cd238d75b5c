// What the readers of a model's files need of a source beyond its public functions.
#ifndef WICK_HUB_SOURCE_H
#define WICK_HUB_SOURCE_H

#include <sys/stat.h>

#include <wick/source.h>

bool wk_source_prefers_pytorch(const wk_source *source);

// Configs and tokenizers are found by their usual names. Fails if the source was opened with a JSON file of another
// name, which its neighbour would silently replace.
wk_status wk_source_check_choice(const wk_source *source);

// Whether this is the source's chosen file, or one that wk_source_file has given.
bool wk_source_has_given(wk_source *source, const struct stat *file);

#endif
