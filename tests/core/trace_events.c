#include "core/trace_events.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

event events[MOST_EVENTS];
int event_count;

const char *trace_path(void) {
    static char path[256];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/wick-trace-%d.json", folder ? folder : "/tmp", (int)getpid());
    return path;
}

static const char *value_of(const char *line, const char *key) {
    const char *found = strstr(line, key);
    assert_non_null(found);
    return found + strlen(key);
}

static long long nanoseconds(const char *line, const char *key) {
    char *point;
    const long long whole = strtoll(value_of(line, key), &point, 10);
    return 1000 * whole + strtoll(point + 1, NULL, 10);
}

static void copy_text(char *out, size_t size, const char *text) {
    snprintf(out, size, "%.*s", (int)strcspn(text, "\""), text);
}

bool encloses(const event *outer, const event *inner) {
    return outer->track == inner->track && outer->start <= inner->start && inner->end <= outer->end;
}

void read_events(void) {
    FILE *file = fopen(trace_path(), "r");
    assert_non_null(file);

    char line[4096] = "";
    for (event_count = 0; fgets(line, sizeof line, file);) {
        if (!strstr(line, "{\"ph\":\"X\"")) continue;

        assert_true(event_count < MOST_EVENTS);
        event *next = &events[event_count++];
        copy_text(next->name, sizeof next->name, value_of(line, "\"name\":\""));
        copy_text(next->category, sizeof next->category, value_of(line, "\"cat\":\""));
        next->track = (int)strtol(value_of(line, "\"tid\":"), NULL, 10);
        next->start = nanoseconds(line, "\"ts\":");
        next->end = next->start + nanoseconds(line, "\"dur\":");
    }
    fclose(file);
    remove(trace_path());
    assert_string_equal(line, "]}\n");

    for (const event *a = events; a < events + event_count; a++)
        for (const event *b = events; b < a; b++)
            if (a->track == b->track && a->start < b->end && b->start < a->end && !encloses(a, b) && !encloses(b, a))
                fail_msg("%s and %s overlap on track %d", a->name, b->name, a->track);
}

static bool is(const event *each, const char *category, const char *name) {
    return strcmp(each->category, category) == 0 && (!name || strcmp(each->name, name) == 0);
}

int count_events(const char *category, const char *name) {
    int count = 0;
    for (int i = 0; i < event_count; i++) count += is(&events[i], category, name);
    return count;
}

const event *find_event(const char *category, const char *name, const event *like, int nth) {
    for (const event *each = events; each < events + event_count; each++)
        if (is(each, category, name) && (!like || each->track == like->track) && nth-- == 0) return each;

    fail_msg("the trace lacks a %s called %s", category, name ? name : "anything");
    return events;
}
