// Runs a check's two trials and compares their results.
#include "trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef union number {
    double real;
    int64_t whole;
} number;

static bool is_half(wk_dtype dtype) {
    return dtype == WK_F16 || dtype == WK_BF16;
}

static bool is_float(wk_dtype dtype) {
    return is_half(dtype) || dtype == WK_F32 || dtype == WK_F64;
}

// A linear congruential generator, whose upper half is good enough.
static uint32_t next_random(trial *run) {
    run->random = run->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(run->random >> 32);
}

static void *allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory) wk_fail(WK_NO_MEMORY, "out of memory");
    return memory;
}

wk_tensor *random_values(trial *run, wk_dtype dtype, wk_shape shape, double reach) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.sizes[axis];

    number *numbers = allocate(count, sizeof *numbers);
    if (!numbers) return wk_error_tensor();

    for (int64_t i = 0; i < count; i++) {
        const uint64_t draw = next_random(run);
        if (is_float(dtype))
            numbers[i].real = ((double)draw * 0x1p-31 - 1) * reach;
        else
            numbers[i].whole = (int64_t)(dtype == WK_BOOL ? draw >> 31 : draw << 32 | next_random(run));
    }

    wk_tensor *wide = wk_from_data(wk_device_open("cpu"), is_float(dtype) ? WK_F64 : WK_I64, shape, numbers);
    free(numbers);
    return wk_cast(wide, dtype);
}

wk_tensor *operand(const trial *run, wk_tensor *values) {
    if (run->is_reference && is_half(wk_dtype_of(values))) return wk_cast(values, WK_F32);
    return wk_to(values, run->device);
}

wk_tensor *random_operand(trial *run, wk_dtype dtype, wk_shape shape) {
    return operand(run, random_values(run, dtype, shape, 1));
}

wk_tensor *unaligned_operand(trial *run, wk_dtype dtype, wk_shape shape) {
    const int64_t width = shape.sizes[shape.rank - 1];
    shape.sizes[shape.rank - 1] = (width + 1) | 1;
    return wk_narrow(random_operand(run, dtype, shape), -1, 1, width);
}

wk_tensor *quantized_operand(trial *run, wk_dtype dtype, wk_shape shape) {
    wk_tensor *blocks = wk_quantize(random_values(run, WK_F32, shape, 1), dtype);
    return run->is_reference ? wk_dequantize(blocks, WK_F32) : wk_to(blocks, run->device);
}

wk_tensor *add_result(trial *run, wk_tensor *result) {
    run->results[run->count++] = wk_retain(result);
    return result;
}

void allow_error(trial *run, wk_tensor *error) {
    run->errors[run->count - 1] = wk_retain(error);
}

void add_fault(trial *run, wk_tensor *result) {
    const wk_status status = wk_check(result) != WK_OK ? wk_last_status() : wk_synchronize(run->device);
    if (status == WK_INVALID) snprintf(run->fault, sizeof run->fault, "%s", wk_last_error());
    if (status != WK_INVALID && status != WK_OK) add_result(run, wk_error_tensor());
}

replay begin_replay(trial *run, wk_tensor **input) {
    if (run->is_reference) return (replay){0};

    wk_tensor *values = *input;
    *input = wk_to(wk_zeros(wk_device_open("cpu"), wk_dtype_of(values), wk_shape_of(values)), run->device);
    wk_capture_begin(run->device);
    return (replay){wk_scope_begin(), *input, values};
}

void end_replay(trial *run, replay captured) {
    if (run->is_reference) return;

    wk_scope_end(captured.scope);
    wk_graph *graph = wk_capture_end();
    const bool ran = graph && wk_graph_run(graph) == WK_OK &&
                     wk_check(wk_copy_(captured.input, captured.values)) == WK_OK && wk_graph_run(graph) == WK_OK;
    if (!ran) {
        wk_release(run->results[0]);
        run->results[0] = wk_retain(wk_error_tensor());
    }
    wk_graph_free(graph);
}

// Comparing

// What the device gave, what the reference gave, and the least and the most that are right.
enum { GOT, WANTED, LEAST, MOST, COLUMNS };

static bool is_right(const number *element, int64_t count, wk_dtype dtype) {
    const number got = element[GOT * count];
    const number wanted = element[WANTED * count];
    if (!is_float(dtype)) return got.whole == wanted.whole;
    if (!isfinite(wanted.real)) return got.real == wanted.real || (isnan(got.real) && isnan(wanted.real));
    return got.real == wanted.real ||
           (got.real >= element[LEAST * count].real && got.real <= element[MOST * count].real);
}

static wk_status compare_numbers(const number *table, int64_t count, wk_dtype dtype, int result) {
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < count; i++)
        if (!is_right(table + i, count, dtype) && wrong++ == 0) first = i;
    if (wrong == 0) return WK_OK;

    const number *element = table + first;
    if (is_float(dtype))
        wk_fail(WK_DEVICE, "%.9g, not %.9g (%.9g to %.9g would do)", element[GOT * count].real,
                element[WANTED * count].real, element[LEAST * count].real, element[MOST * count].real);
    else
        wk_fail(WK_DEVICE, "%" PRId64 ", not %" PRId64, element[GOT * count].whole, element[WANTED * count].whole);
    return wk_fail(WK_DEVICE, "result %d is wrong in %" PRId64 " of %" PRId64 " elements; element %" PRId64 " is %s",
                   result, wrong, count, first, wk_last_error());
}

static wk_status compare_result(const trial *tested, const trial *reference, int result) {
    wk_tensor *wanted = reference->results[result];
    wk_tensor *columns[COLUMNS] = {wk_to(tested->results[result], reference->device), wanted, wanted, wanted};
    if (wk_check(columns[GOT]) != WK_OK) return wk_last_status();

    // The device and the reference may each be off by the error, in opposite directions.
    if (reference->errors[result]) {
        wk_tensor *distance = wk_affine(reference->errors[result], 2, 0);
        columns[LEAST] = wk_sub(wanted, distance);
        columns[MOST] = wk_add(wanted, distance);
    }

    const wk_dtype dtype = wk_dtype_of(columns[GOT]);
    const int64_t count = wk_numel(wanted);
    number *table = allocate(COLUMNS * count, sizeof *table);
    if (!table) return wk_last_status();

    wk_status status = WK_OK;
    for (int column = 0; column < COLUMNS && status == WK_OK; column++) {
        wk_tensor *wide = wk_cast(wk_cast(columns[column], dtype), is_float(dtype) ? WK_F64 : WK_I64);
        status = wk_read(wide, table + column * count, (size_t)count * sizeof *table);
    }
    if (status == WK_OK) status = compare_numbers(table, count, dtype, result);
    free(table);
    return status;
}

static verdict compare(const trial *tested, const trial *reference) {
    for (int i = 0; i < reference->count; i++) {
        if (wk_check(reference->results[i]) == WK_OK) continue;
        wk_fail(wk_last_status(), "the CPU failed: %s", wk_last_error());
        return FAILED;
    }

    for (int i = 0; i < tested->count; i++) {
        const wk_status status = wk_check(tested->results[i]);
        if (status != WK_OK) return status == WK_UNSUPPORTED && tested->may_be_refused ? SKIPPED : FAILED;
    }

    for (int i = 0; i < reference->count; i++)
        if (compare_result(tested, reference, i) != WK_OK) return FAILED;

    if (strcmp(tested->fault, reference->fault) == 0) return PASSED;
    wk_fail(WK_DEVICE, "the fault reported is '%s', not '%s'", tested->fault, reference->fault);
    return FAILED;
}

verdict judge(wk_device *device, const char *name, check_body *body, const void *settings) {
    uint64_t seed = 0;
    for (const char *letter = name; *letter; letter++) seed = seed * 131 + (unsigned char)*letter;

    const wk_scope scope = wk_scope_begin();
    trial reference = {.device = wk_device_open("cpu"), .is_reference = true, .random = seed};
    trial tested = {.device = device, .random = seed};
    body(&reference, settings);
    body(&tested, settings);
    const verdict outcome = compare(&tested, &reference);

    for (int i = 0; i < MAX_RESULTS; i++) {
        wk_release(reference.results[i]);
        wk_release(reference.errors[i]);
        wk_release(tested.results[i]);
    }
    wk_scope_end(scope);
    return outcome;
}
