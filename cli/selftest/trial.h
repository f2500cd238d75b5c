// A check is one function that runs twice on the same seeded numbers: on the CPU in f32, as the reference, and on the
// device under test in the check's own dtype. Each run is a trial.
#ifndef WICK_CLI_SELFTEST_TRIAL_H
#define WICK_CLI_SELFTEST_TRIAL_H

#include <wick/wick.h>

enum { MAX_RESULTS = 4, MESSAGE_BYTES = 1024 };

typedef struct trial {
    wk_device *device;
    bool is_reference;
    bool may_be_refused; // a device may lack what the check needs, and say so with WK_UNSUPPORTED
    uint64_t random;

    int count;
    wk_tensor *results[MAX_RESULTS];
    wk_tensor *errors[MAX_RESULTS]; // the reference's only; NULL where a result is exact
    char fault[MESSAGE_BYTES];
} trial;

typedef void check_body(trial *run, const void *settings);

typedef enum verdict { PASSED, FAILED, SKIPPED, VERDICT_COUNT } verdict;

// The name seeds the data. Unless the check passes, wk_last_error() says why.
verdict judge(wk_device *device, const char *name, check_body *body, const void *settings);

// Numbers on the CPU: floats from -reach to reach, and integers from their whole range.
wk_tensor *random_values(trial *run, wk_dtype dtype, wk_shape shape, double reach);

// The CPU's `values` as an operand: on the trial's device, and widened to f32 for the reference.
wk_tensor *operand(const trial *run, wk_tensor *values);

// An operand of random values, whose floats reach 1.
wk_tensor *random_operand(trial *run, wk_dtype dtype, wk_shape shape);

// The same, but no row is aligned: each is cut from a longer one, from its second element on.
wk_tensor *unaligned_operand(trial *run, wk_dtype dtype, wk_shape shape);

// Quantized random values, which the reference gets in f32.
wk_tensor *quantized_operand(trial *run, wk_dtype dtype, wk_shape shape);

// Hands in a result, and returns it. It must equal the reference's, rounded to its dtype, unless allow_error follows.
wk_tensor *add_result(trial *run, wk_tensor *result);

// For the reference: how far an f32 computation of the last result may be from the exact one, element by element.
void allow_error(trial *run, wk_tensor *error);

// Hands in the result of an op with an index out of range. Both trials must report it, in the same words.
void add_fault(trial *run, wk_tensor *result);

// The ops between these two are captured. They must read `*input`, which begin_replay replaces. The graph runs first on
// zeros and then on the input's values. Its results are those added in between; temporaries are dropped, so that they
// can fuse. The reference runs the ops one by one.
typedef struct replay {
    wk_scope scope;
    wk_tensor *input;
    wk_tensor *values;
} replay;

replay begin_replay(trial *run, wk_tensor **input);
void end_replay(trial *run, replay captured);

#endif
