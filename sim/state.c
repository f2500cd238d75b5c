// The simulator's lock and counters, and its reports of broken rules.
#include "state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PATIENCE_SECONDS = 30, LINE_BYTES = 1024 };

wk_sim_counters sim_counters;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static bool started;
static wk_sim_handler *installed_handler;
static void *handler_context;

static _Thread_local const char *current_function;
static _Thread_local const char *current_class;

void sim_enter(const char *function) {
    pthread_mutex_lock(&lock);
    if (!started) {
        started = true;
        current_function = "environment";
        sim_load_settings();
    }
    current_function = function;
    current_class = NULL;
}

void sim_leave(void) {
    pthread_mutex_unlock(&lock);
}

void sim_name_function(const char *function) {
    current_function = function;
}

void sim_name_receiver(const char *class_name) {
    current_class = class_name;
}

bool sim_await_progress(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    return pthread_cond_timedwait(&progress, &lock, &deadline) == 0;
}

void sim_announce_progress(void) {
    pthread_cond_broadcast(&progress);
}

void sim_violation(const char *format, ...) {
    char line[LINE_BYTES];
    int used = current_class ? snprintf(line, sizeof line, "metal-sim: [%s %.200s]: ", current_class, current_function)
                             : snprintf(line, sizeof line, "metal-sim: %.200s: ", current_function);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);

    sim_counters.violations++;
    if (!installed_handler) {
        fprintf(stderr, "%s\n", line);
        abort();
    }
    installed_handler(line, handler_context);
}

bool sim_failure_is_due(int64_t *countdown) {
    return *countdown > 0 && --*countdown == 0;
}

bool sim_is_refused(bool is_allocation) {
    return sim_settings.refuses && sim_settings.refuses(is_allocation);
}

void *sim_needed(void *memory) {
    if (!memory) {
        fputs("metal-sim: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *sim_grow(void *items, size_t count, size_t item_size) {
    bool full = (count & (count - 1)) == 0;
    return sim_needed(full ? realloc(items, (count ? 2 * count : 1) * item_size) : items);
}

void wk_sim_set_handler(wk_sim_handler *handler, void *context) {
    sim_enter(__func__);
    installed_handler = handler;
    handler_context = context;
    sim_leave();
}

wk_sim_counters wk_sim_read_counters(void) {
    sim_enter(__func__);
    wk_sim_counters counters = sim_counters;
    sim_leave();
    return counters;
}

void wk_sim_reset_most_in_flight(void) {
    sim_enter(__func__);
    sim_counters.most_in_flight = sim_counters.in_flight;
    sim_leave();
}
