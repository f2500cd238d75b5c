#include "faults/run.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <wick/autograd.h>

#include "core/hash.h"

#define STALE "an error from before the call"

const char *device_name;
wk_device *device;

static run_record *current;

void give_up(const char *format, ...) {
    arm(NULL);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current->finding, sizeof current->finding, format, arguments);
    va_end(arguments);
    _exit(EXIT_GAVE_UP);
}

wk_status cause_of_retry(void) {
    static const wk_status statuses[FAULT_KINDS] = {
        [HOST_MEMORY] = WK_NO_MEMORY,   [READ] = WK_IO,        [WRITE] = WK_IO, [SHORT_WRITE] = WK_IO,
        [DEVICE_MEMORY] = WK_NO_MEMORY, [COMMAND] = WK_DEVICE,
    };
    return statuses[current->faults.kind];
}

bool needs_another_try(bool succeeded) {
    if (!succeeded) {
        arm(NULL);

        // A command that could not be queued is reported at once, and one that failed in the queue at the next wait.
        const int most = current->faults.kind == COMMAND && current->faults.faults > 1 ? 2 : 1;
        if (++current->errors > most) give_up("a call failed after the faults had ended: %s", wk_last_error());
        if (!current->faults.faults) give_up("a call failed with no fault: %s", wk_last_error());
        if (wk_last_status() != cause_of_retry() || !*wk_last_error())
            give_up("a call failed with status %d: %s", wk_last_status(), wk_last_error());
    }

    wk_fail(WK_CANCELLED, STALE);
    return !succeeded;
}

void note(const void *bytes, size_t count) {
    if (current->note_count == MOST_NOTES) give_up("there are too many notes");
    current->notes[current->note_count++] = wk_hash(count, bytes, count);
}

void note_text(const char *text) {
    note(text ? text : "", text ? strlen(text) + 1 : 0);
}

void note_number(int64_t number) {
    note(&number, sizeof number);
}

bool noted(wk_tensor *tensor) {
    static char values[1 << 18];
    const size_t bytes = wk_dtype_bytes(wk_dtype_of(tensor), wk_numel(tensor));
    if (bytes > sizeof values) give_up("a tensor is too large to note");
    if (wk_read(tensor, values, bytes) != WK_OK) return false;

    note(values, bytes);
    return true;
}

static void *run_on_thread(void *context) {
    const scenario *subject = context;
    const wk_scope scope = wk_scope_begin();
    wk_fail(WK_CANCELLED, STALE);

    const int refused_before = refused_work();
    arm(&current->faults);
    subject->run(subject->argument);
    const wk_scope inner = wk_scope_begin();
    wk_scope_end(scope);
    arm(NULL);

    if (refused_work() > refused_before && !current->errors) give_up("work was refused, and no call failed");
    if (inner.depth != scope.depth + 1) give_up("a scope was left open");
    if (!wk_is_grad_enabled()) give_up("gradients were left off");

    // Or else the device would keep the news of a failure for this thread.
    if (device) wk_synchronize(device);
    return NULL;
}

void run_scenario(const scenario *subject, run_record *record) {
    current = record;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_on_thread, (void *)subject) != 0) give_up("a thread did not start");
    pthread_join(thread, NULL);
}
