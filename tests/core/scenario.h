// Scenarios: a few ops that are captured, replayed with new inputs, and compared each time with their references.
#ifndef WICK_TESTS_CORE_SCENARIO_H
#define WICK_TESTS_CORE_SCENARIO_H

#include "support/expect.h"

enum { MAX_RESULTS = 4 };

// The results that are still held when the capture ends.
typedef struct results {
    array *kept[MAX_RESULTS];
} results;

// Each test program has its own operands, and says how they change between runs.
typedef struct operands operands;
void change_operands(const operands *in);

typedef struct scenario {
    const char *name;
    results (*record)(const operands *in);
} scenario;

#define SCENARIO(record)                                                                                               \
    { #record, record }

// `written` lists the operands that the scenario changes in place. Returns how many steps the graph has.
size_t check_scenario(const scenario *what, const operands *in, array *const *written, int written_count);

// Each of these records an op, and returns its reference with the op's result as the tensor.
array *linear(const array *x, const array *weight, const array *bias);
array *rms_norm(const array *x, const array *weight);
array *add(const array *a, const array *b);
array *swiglu(const array *gate, const array *up);
array *narrow(const array *x, int axis, int64_t start, int64_t length);
array *reshape(const array *x, wk_shape shape);
array *transpose(const array *x, int axis0, int axis1);
array *rope(const array *x, const array *cosines, const array *sines, wk_rope_pairing pairing);
void cache_write(array *cache, const array *values, const array *starts);

#endif
