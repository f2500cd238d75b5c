// Strings, URLs, errors, arrays and dispatch data.
#ifndef WICK_SIM_FOUNDATION_H
#define WICK_SIM_FOUNDATION_H

#include "object.h"

// A string, a file URL or dispatch data. A NUL follows the bytes.
typedef struct sim_bytes {
    sim_object object;
    char *bytes;
    size_t length;
} sim_bytes;

extern const sim_class sim_string_class;
extern const sim_class sim_url_class;
extern const sim_class sim_data_class;
extern const sim_class sim_string_metaclass;
extern const sim_class sim_url_metaclass;

// Both are autoreleased. The domain must last.
void *sim_string(const char *text);
void *sim_error(const char *domain, int64_t code, const char *description);

// Takes over one reference to each item.
void *sim_new_array(void *const *items, size_t count);

#endif
