// Capture: record a sequence of ops once, then run it many times, fused and without the cost of dispatch.
//
//     wk_capture_begin(device);
//     wk_scope scope = wk_scope_begin();
//     wk_tensor *y = wk_scope_keep(scope, forward(x));
//     wk_graph *graph = wk_capture_end();
//     wk_write(x, input, sizeof input);
//     wk_graph_run(graph);
//     wk_read(y, output, sizeof output);
//
// A graph reads and writes the memory of the tensors that it was captured with, and keeps that memory alive. Results
// that nobody holds when the capture ends are the graph's own: it may fuse them away or share their memory, so end the
// scopes of temporaries first. Each run makes the held ones anew, and may use their memory until it writes them.
// docs/capture.md says what fuses.
#ifndef WICK_GRAPH_H
#define WICK_GRAPH_H

#include <wick/tensor.h>

typedef struct wk_graph wk_graph;

// From here on, this thread's ops are checked and recorded but not run. They must be on `device`. Reading or writing
// values is an error; wk_from_data still works, and makes a constant. Captures do not nest.
WK_API wk_status wk_capture_begin(wk_device *device);

// Ends this thread's capture. Returns NULL, with the first cause, if any op in it failed. Results have no values until
// the graph has run.
WK_API wk_graph *wk_capture_end(void);

// Queues one run of the recorded ops. A graph that runs only once costs no more than its ops would.
WK_API wk_status wk_graph_run(wk_graph *graph);

// wk_read of a tensor on the graph's device, and then wk_graph_run, with the same results. But a GPU is given the run
// before the caller waits for the values, so in a loop it works on while the host looks at the last run's results. For
// that the tensor must be contiguous, not quantized, and of at most 256 KiB; any other is read first. An error in the
// run may be reported here or by the next wait. After a failure the graph may have run or not.
WK_API wk_status wk_graph_run_after_read(wk_graph *graph, wk_tensor *tensor, void *out, size_t bytes);

// How many steps the graph has after fusion.
WK_API size_t wk_graph_steps(const wk_graph *graph);

// NULL is allowed.
WK_API void wk_graph_free(wk_graph *graph);

#endif
