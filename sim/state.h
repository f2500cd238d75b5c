// What the whole simulator shares: one lock, the settings, the counters, and the way it objects.
#ifndef WICK_SIM_STATE_H
#define WICK_SIM_STATE_H

#include <stddef.h>

#include "sim.h"

#define SIM_COUNT(list) (sizeof(list) / sizeof((list)[0]))
#define SIM_MACOS(major, minor) ((major)*100 + (minor))

enum { SIM_MAX_DEVICES = 8, SIM_MAX_THREADS = 1024, SIM_THREADGROUP_BYTES = 32768 };

typedef struct sim_family {
    const char *setting;
    const char *name;
    int apple; // the highest Apple family that it claims
    bool mac2;
    bool metal3;
    bool simd; // shuffles, reductions and bfloat
    bool matrices;
    int constant_arguments;
    size_t constant_alignment;
} sim_family;

typedef struct sim_setting_values {
    const sim_family *family;
    int64_t macos; // as from SIM_MACOS
    int64_t thread_limit;
    int64_t devices;
    int64_t default_device;
    int64_t memory_mib;
    int64_t buffer_limit;
    int64_t watchdog;
    int64_t capture_enabled;
    int64_t fail_allocation;
    int64_t fail_command_buffer;
    bool (*refuses)(bool is_allocation);
} sim_setting_values;

extern sim_setting_values sim_settings;
extern wk_sim_counters sim_counters;

void sim_load_settings(void);

// Every exported function, and so every method, runs between these two. They nest. The names go into objections.
void sim_enter(const char *function);
void sim_leave(void);
void sim_name_function(const char *function);
void sim_name_receiver(const char *class_name);

// Lets other threads in until one calls sim_announce_progress. False if none does for many seconds.
bool sim_await_progress(void);
void sim_announce_progress(void);

void sim_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Whether `condition` holds. If it does not, the simulator objects with the message that follows.
#define SIM_RULE(condition, ...) ((condition) || (sim_violation(__VA_ARGS__), false))

// Counts a request towards a failure that was asked for, and tells whether this is the one.
bool sim_failure_is_due(int64_t *countdown);

// Asks the function of wk_sim_set_refusals, if there is one.
bool sim_is_refused(bool is_allocation);

// Passes on memory for the simulator's own records, and aborts if there was none.
void *sim_needed(void *memory) __attribute__((returns_nonnull));

// Gives `items`, an array that holds `count` and has only ever grown through this function, room for one more.
void *sim_grow(void *items, size_t count, size_t item_size) __attribute__((returns_nonnull));

#endif
