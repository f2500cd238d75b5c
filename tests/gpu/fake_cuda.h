// A stand-in for NVIDIA's driver library that runs no kernel. It lets the CUDA driver and NVRTC be tested without a
// GPU: it checks what it is handed, and counts.
#ifndef WICK_TESTS_GPU_FAKE_CUDA_H
#define WICK_TESTS_GPU_FAKE_CUDA_H

#include <stdbool.h>
#include <stddef.h>

// What events make of each queued launch.
enum { FAKE_CUDA_LAUNCH_MICROSECONDS = 125 };

typedef struct fake_cuda_state {
    int architecture; // read when the device opens
    int bus;          // so is this
    size_t capacity;
    bool fail_next_wait;
    bool reads_zeros;                    // and not what a buffer last held, where a kernel would have written
    bool (*refuses)(bool is_allocation); // unless NULL, asked before each allocation and each command

    size_t allocated;
    int allocations; // ever made
    int modules;
    int launches; // queued, not recorded
    int recorded_launches;
    int graph_launches;
    int refused_work; // launches and copies
    int live_graphs;
    int context_depth;
    int stream_waits;
    int context_waits;
    int live_events;
    void *follower; // the latest stream to wait for an event
    void *leader;   // the stream that recorded that event
} fake_cuda_state;

extern fake_cuda_state fake_cuda;

bool fake_cuda_is_recording(const void *stream);

#endif
