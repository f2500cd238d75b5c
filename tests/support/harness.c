// The state of the running test: its devices, its current case and its random numbers.
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FAILURES = 12, LINE_BYTES = 1024 };

typedef struct block {
    struct block *next;
    max_align_t memory[];
} block;

wk_device *device;
wk_device *cpu;

static wk_device *tested;
static uint64_t sample = 1;
static uint64_t sample_state;
static int cases;
static int sampled_cases;
static int skipped_cases;
static int costly_cases;

static wk_scope case_scope;
static block *case_blocks;
static char case_name[LINE_BYTES];
static char step_name[LINE_BYTES];
static int failures;
static uint64_t random_state;

// SplitMix64.
static uint64_t next_bits(uint64_t *state) {
    *state += 0x9e3779b97f4a7c15;
    uint64_t bits = *state;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static uint64_t number_setting(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

int open_devices(void) {
    cpu = wk_device_open("cpu");
    if (!cpu && wk_last_status() == WK_UNSUPPORTED) {
        printf("skipped: %s\n", wk_last_error());
        return EXIT_SKIPPED;
    }

    const char *name = getenv("WICK_TEST_DEVICE");
    device = cpu && name ? wk_device_open(name) : cpu;
    if (!device) {
        printf("%s\n", wk_last_error());
        return EXIT_FAILURE;
    }

    tested = device;
    if (number_setting("WICK_TEST_SAMPLE") > 1) sample = number_setting("WICK_TEST_SAMPLE");
    sample_state = number_setting("WICK_TEST_SEED");

    printf("on %s: %s\n", wk_device_name(device), wk_device_description(device));
    return 0;
}

static void end_case(void) {
    wk_scope_end(case_scope);
    while (case_blocks) {
        block *next = case_blocks->next;
        free(case_blocks);
        case_blocks = next;
    }
    case_name[0] = '\0';
    step_name[0] = '\0';
}

int begin_test(void **state) {
    (void)state;
    failures = 0;
    cases = 0;
    sampled_cases = 0;
    skipped_cases = 0;
    costly_cases = 0;
    random_state = 0;
    case_scope = wk_scope_begin();
    return 0;
}

void run_test_body(void **state) {
    const test_body *body = *state;
    body->run();
    if (sampled_cases < cases) printf("%d of %d cases ran on %s\n", sampled_cases, cases, wk_device_name(tested));
    if (skipped_cases) printf("skipped %d cases: %s has no f64\n", skipped_cases, wk_device_name(tested));
    if (costly_cases) printf("skipped %d cases: larger than WICK_TEST_MOST_PRODUCTS\n", costly_cases);
    if (failures) fail_msg("%d cases failed", failures);
}

// A test that failed may have left a capture open or an error queued, which must not fail the next test too.
int end_test(void **state) {
    (void)state;
    wk_graph_free(wk_capture_end());
    device = tested;
    wk_synchronize(device);
    end_case();
    return 0;
}

static void extend_name(const char *format, va_list arguments) {
    const size_t length = strlen(case_name);
    vsnprintf(case_name + length, sizeof case_name - length, format, arguments);
}

void begin_case(const char *format, ...) {
    end_case();
    case_scope = wk_scope_begin();

    const bool is_sampled = cases++ == 0 || next_bits(&sample_state) % sample == 0;
    sampled_cases += is_sampled;
    device = is_sampled ? tested : cpu;

    va_list arguments;
    va_start(arguments, format);
    extend_name(format, arguments);
    va_end(arguments);
}

void describe_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    extend_name(format, arguments);
    va_end(arguments);
}

void begin_step(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step_name, sizeof step_name, format, arguments);
    va_end(arguments);
}

void fail_case(const char *format, ...) {
    char reason[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    printf("FAIL %s%s%s: %s\n", case_name, step_name[0] ? "; " : "", step_name, reason);
    fflush(stdout);
    if (++failures == MAX_FAILURES) fail_msg("stopped after %d failed cases", failures);
}

static bool is_metal(wk_device *which) {
    return strncmp(wk_device_name(which), "metal", strlen("metal")) == 0;
}

bool on_cuda(void) {
    return strncmp(wk_device_name(device), "cuda", 4) == 0;
}

bool on_metal(void) {
    return is_metal(device);
}

// The next case may be sampled though this one is not, so it is the tested device that answers.
bool holds(wk_dtype dtype) {
    if (dtype != WK_F64 || !is_metal(tested)) return true;

    if (wk_check(wk_empty(tested, dtype, WK_SHAPE(1))) != WK_UNSUPPORTED) fail_case("f64 was not refused");
    skipped_cases++;
    return false;
}

bool affords(int64_t products) {
    const uint64_t most = number_setting("WICK_TEST_MOST_PRODUCTS");
    const bool is_costly = most && (uint64_t)products > most;
    costly_cases += is_costly;
    return !is_costly;
}

void *scratch(int64_t count, size_t size) {
    block *fresh = calloc(1, sizeof *fresh + (size_t)count * size);
    if (!fresh) abort();

    fresh->next = case_blocks;
    case_blocks = fresh;
    return fresh->memory;
}

uint64_t random_bits(void) {
    return next_bits(&random_state);
}

int64_t random_below(int64_t limit) {
    return (int64_t)(random_bits() % (uint64_t)limit);
}

double random_real(void) {
    return (double)(int64_t)random_bits() * 0x1p-63;
}
