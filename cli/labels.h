// The names that --id2label gives a classifier's labels.
#ifndef WICK_CLI_LABELS_H
#define WICK_CLI_LABELS_H

#include <json-c/json.h>

#include "arguments.h"

typedef struct label_names {
    text_list names;
    json_object *owner;
} label_names;

// Reads {"0": "safe", "1": "unsafe"}, ["safe", "unsafe"] or safe,unsafe. NULL gives no names. Call free_label_names
// afterwards, even on failure.
wk_status parse_label_names(const char *text, label_names *out);
void free_label_names(label_names *labels);

#endif
