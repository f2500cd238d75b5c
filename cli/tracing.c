// Tracing a whole command. Under mpirun the first rank's file has the given name and it alone prints a table.
#include "tracing.h"

#include <stdio.h>
#include <stdlib.h>

#include "output.h"
#include "session.h"
#include "signals.h"

// The last error is the one that the command ends with, so a failure that is about to be displaced is printed here.
static void print_failure(wk_status status) {
    if (status == WK_OK) return;

    clear_progress();
    fprintf(stderr, "wick: %s\n", wk_last_error());
}

static wk_status run_captured(const command *chosen, const arguments *given, int rank) {
    if (!given->metal_capture || rank > 0) return chosen->run(given);

    wk_device *device = open_device(given);
    if (!device || wk_metal_capture_begin(device, given->metal_capture) != WK_OK) return wk_last_status();

    const wk_status status = chosen->run(given);
    wk_metal_capture_end(device);
    return status;
}

static wk_trace *begin_trace(const arguments *given, int rank) {
    char *own_path = NULL;
    if (given->trace && rank > 0 && asprintf(&own_path, "%s.%d", given->trace, rank) < 0) {
        wk_fail(WK_NO_MEMORY, "out of memory");
        return NULL;
    }

    wk_trace *trace = wk_trace_begin(
        WK_OPTIONS(wk_trace_options, .path = own_path ? own_path : given->trace, .by_shape = given->profile_shapes));
    free(own_path);
    return trace;
}

static wk_status print_table(const wk_trace *trace) {
    char *table = wk_trace_table(trace);
    if (!table) return wk_last_status();

    fflush(stdout);
    clear_progress();
    fputs(table, stderr);
    wk_free(table);
    return WK_OK;
}

wk_status run_traced(const command *chosen, const arguments *given) {
    const bool profiles = given->profile || given->profile_shapes;
    if (!given->trace && !profiles && !given->metal_capture) return chosen->run(given);

    const int rank = chosen->groups & FLAGS_FINETUNE ? wk_distributed_rank() : 0;
    if (!given->trace && !profiles) return run_captured(chosen, given, rank);

    wk_trace *trace = begin_trace(given, rank);
    if (!trace) return wk_last_status();

    begin_keeping_work();
    const wk_status ran = run_captured(chosen, given, rank);
    char reason[1024];
    snprintf(reason, sizeof reason, "%s", wk_last_error());

    wk_status traced = wk_trace_end(trace);
    if (profiles && rank == 0 && (ran == WK_OK || wk_trace_row_at(trace, 0)) && print_table(trace) != WK_OK)
        traced = wk_last_status();
    wk_trace_free(trace);
    end_keeping_work();
    if (ran == WK_OK) return traced;

    print_failure(traced);
    return wk_fail(ran, "%s", reason);
}
