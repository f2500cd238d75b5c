// The self-test's checks, one function for each family of kernels. Together they take every path by which a GPU's back
// end picks a kernel, with few instantiations, since each must be compiled.
#ifndef WICK_CLI_SELFTEST_SUITE_H
#define WICK_CLI_SELFTEST_SUITE_H

#include "trial.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef struct suite suite;

// Runs a check under the name that `format` makes, and reports on it.
void check(suite *all, check_body *body, const void *settings, const char *format, ...) WK_PRINTF(4);

void check_elementwise(suite *all);
void check_copies(suite *all);
void check_shapes(suite *all);
void check_rows(suite *all);
void check_reductions(suite *all);
void check_indexing(suite *all);
void check_products(suite *all);
void check_spatial(suite *all);
void check_positions(suite *all);
void check_attention(suite *all);
void check_linear_attention(suite *all);
void check_optimizers(suite *all);
void check_losses(suite *all);
void check_gradients(suite *all);

#endif
