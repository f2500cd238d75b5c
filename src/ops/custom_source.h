// Bringing a user's source to the form in which every compiler reads it alike.
#ifndef WICK_OPS_CUSTOM_SOURCE_H
#define WICK_OPS_CUSTOM_SOURCE_H

#include <wick/base.h>

bool wk_is_identifier(const char *text);

// A text to free, which starts with a #line. NULL, with an error that gives the user's line, for what one vendor's
// compiler would refuse and the other's would take in another sense.
char *wk_prepare_custom_source(const char *source, const char *file, int first_line);

#endif
