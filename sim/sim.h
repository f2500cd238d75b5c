// Controls and counters of the Metal simulator, for tests. docs/simulator.md lists its settings and rules.
#ifndef WICK_SIM_SIM_H
#define WICK_SIM_SIM_H

#include <stdbool.h>
#include <stdint.h>

#define WK_SIM_API __attribute__((visibility("default")))

// Changes the setting that the environment variable `name` gives at the start, such as "WICK_SIM_FAMILY". A NULL
// `value` restores the default. False for an unknown name or a bad value. A device that exists keeps its family.
WK_SIM_API bool wk_sim_set(const char *name, const char *value);

// Makes the `nth` request for a buffer from now give nil; 1 is the next, and 0 cancels.
WK_SIM_API void wk_sim_fail_allocation(int64_t nth);

// Makes the `nth` command buffer committed from now stop half way, with a page fault; 1 is the next, and 0 cancels.
WK_SIM_API void wk_sim_fail_command_buffer(int64_t nth);

// Has `refuses` asked about each request for a buffer, and about each command buffer as it is made and as it is
// committed. If it returns true the request gives nil, or the command buffer stops half way. NULL removes it.
WK_SIM_API void wk_sim_set_refusals(bool (*refuses)(bool is_allocation));

typedef struct wk_sim_counters {
    int64_t live_objects;
    int64_t live_buffers;
    int64_t live_bytes; // of those buffers, no-copy ones included
    int64_t objects_made;
    int64_t buffers_made;
    int64_t command_buffers; // committed
    int64_t dispatches;      // encoded
    int64_t waits;           // calls of waitUntilCompleted
    int64_t in_flight;       // command buffers committed and not finished
    int64_t most_in_flight;
    int64_t libraries_compiled; // from source
    int64_t pipelines_made;
    int64_t violations;
    int64_t blocks_of_the_dead; // on the heap, where dead objects are kept for a while
} wk_sim_counters;

WK_SIM_API wk_sim_counters wk_sim_read_counters(void);

// Lowers most_in_flight to in_flight.
WK_SIM_API void wk_sim_reset_most_in_flight(void);

// Objects to any object that is still alive and was made after the counter objects_made stood at `mark`.
WK_SIM_API void wk_sim_check_leaks(int64_t mark);

// A broken rule prints one line and aborts. With a handler, that line goes to the handler instead, and the offending
// call does nothing and gives zero. The handler must return. NULL removes it.
typedef void wk_sim_handler(const char *line, void *context);
WK_SIM_API void wk_sim_set_handler(wk_sim_handler *handler, void *context);

#endif
