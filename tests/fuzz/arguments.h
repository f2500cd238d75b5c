// The arguments of fuzzed calls. Each takes a few bytes of the input, and zeros once that has run out.
//
// Most are such as a careful program would pass, so that calls get past their checks, and a few are wild.
#ifndef WICK_TESTS_FUZZ_ARGUMENTS_H
#define WICK_TESTS_FUZZ_ARGUMENTS_H

#include "fuzz/fuzz.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Forgets the results so far. Needs a scope that lasts as long as the input is used.
void start_arguments(bytes input);
bool has_arguments(void);

// Picks a new dtype for operands, and lets the letters of their shapes stand for new sizes.
void start_call(void);

unsigned take_below(unsigned limit);
bool take_flag(void);

// One of the first `count` values of an enum, or seldom none of them.
int take_enum(int count);

int64_t take_size(void);
int64_t take_integer(void);
double take_real(void);
double take_real_or_zero(void);
int take_axis(void);
wk_dtype take_dtype(void);

// Lists of about `rank` entries, or of any length if that is negative.
wk_shape take_sizes(int rank);
wk_shape take_integers(int rank);
wk_shape take_axes(void);

// The size that a lowercase letter stands for in this call.
int64_t size_of(char letter);
void set_size(char letter, int64_t size);
wk_dtype call_dtype(void);

// A tensor in any layout, with an axis for each letter, or seldom an earlier result.
wk_tensor *operand(const char *letters);
wk_tensor *operand_of(wk_dtype dtype, const char *letters);
wk_tensor *optional(const char *letters);

// The same, of integers that are mostly below `limit`.
wk_tensor *indices(const char *letters, int64_t limit);

// An earlier result or a new tensor, of any shape and dtype. A view may be of far more values than could be visited.
wk_tensor *any_tensor(void);
wk_tensor *any_view(void);

// Offers a result to later calls, until the results are forgotten.
void keep(wk_tensor *result);
void forget_results(void);

#endif
