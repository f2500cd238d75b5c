// What the readers of a model's files need of a source beyond its public functions.
#ifndef WICK_HUB_SOURCE_H
#define WICK_HUB_SOURCE_H

#include <wick/source.h>

// Configs and tokenizers are found by their usual names. Fails if the source was opened with a JSON file of another
// name, which its neighbour would silently replace.
wk_status wk_source_check_choice(const wk_source *source);

#endif
