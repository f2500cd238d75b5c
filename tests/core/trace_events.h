// Reads the complete events of a trace file, which has one a line. The Python tests parse it as JSON.
#ifndef WICK_TESTS_CORE_TRACE_EVENTS_H
#define WICK_TESTS_CORE_TRACE_EVENTS_H

#include <stdbool.h>

typedef struct event {
    char name[64];
    char category[16];
    int track;
    long long start; // in nanoseconds
    long long end;
} event;

enum { MOST_EVENTS = 1 << 14 };

extern event events[MOST_EVENTS];
extern int event_count;

// A path in the temporary folder, the same at each call.
const char *trace_path(void);

// Fills `events` from that file, checks that each track's events nest, and removes the file.
void read_events(void);

int count_events(const char *category, const char *name);

// The `nth` to end, from 0, on the track of `like` if that is not NULL. Fails the test if there is none.
const event *find_event(const char *category, const char *name, const event *like, int nth);

bool encloses(const event *outer, const event *inner);

#endif
