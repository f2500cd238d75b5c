// A module's inside, for the layers and the optimizers.
#ifndef WICK_NN_MODULE_H
#define WICK_NN_MODULE_H

#include <wick/module.h>

#include "core/last_error.h"

typedef struct wk_module_entry {
    char *name;
    wk_tensor *tensor;
    size_t first; // the index of the first entry with this tensor, which for tied weights is an earlier one
    bool is_parameter;
} wk_module_entry;

struct wk_module {
    wk_device *device;
    wk_dtype dtype;
    bool training;
    wk_tensor *generator;
    wk_tensor *failure; // the error tensor of the first addition that failed

    wk_module_entry *entries;
    size_t count;
    size_t capacity;
    size_t *slots; // two open-addressed tables of 2 * capacity, by name and by tensor: an entry's index plus 1, or 0
    struct wk_layer *last_layer;
};

// Makes this thread's last error the module's failure, unless it has one.
void wk_module_note_failure(wk_module *module);

// Adds `tensor` as "PREFIX.NAME", or as NAME after an empty prefix.
wk_tensor *wk_module_add_under(wk_module *module, const char *prefix, const char *name, wk_tensor *tensor,
                               bool is_parameter);

bool wk_pattern_picks(const char *pattern, const char *name);
wk_status wk_fail_no_match(const char *function, const char *pattern);

// Frees a layer and all before it.
void wk_layers_free(struct wk_layer *last);

#endif
