// Decides which requests fail. The stand-ins for libc's functions, the Metal simulator and the stand-in for NVIDIA's
// driver all ask here. Only the requests of the thread that armed the trigger count.
#ifndef WICK_TESTS_FAULTS_TRIGGER_H
#define WICK_TESTS_FAULTS_TRIGGER_H

#include <stdbool.h>
#include <stdint.h>

typedef enum fault_kind {
    HOST_MEMORY,   // malloc and its kin, and mmap
    READ,          // opening a file to read it, and reading it
    WRITE,         // creating, writing, cutting, syncing, closing and renaming files, and making folders and links
    SHORT_WRITE,   // a write takes half of its bytes; any fault after that one is a full disk
    DEVICE_MEMORY, // a GPU's buffers
    COMMAND,       // Metal's command buffers and encoders; CUDA's launches, copies, waits, modules, graphs and events
    FAULT_KINDS,
} fault_kind;

enum { FAULT_FRAMES = 14 };

// One run's faults. It may lie in shared memory, so that it outlasts a crash.
typedef struct trigger {
    fault_kind kind;
    int64_t nth; // from 1
    bool persists;

    int64_t requests[FAULT_KINDS];
    int64_t faults;
    int64_t first;                // the request that failed first: `nth`, unless that one was spared
    char place[FAULT_FRAMES][64]; // its callers, as "file+offset"
} trigger;

// Returns the trigger that this thread had. NULL turns faults off.
trigger *arm(trigger *wanted);

// Counts a request, and tells whether it is to fail.
bool fault_is_due(fault_kind kind);

// Whether this thread's trigger has made a request fail before the latest.
bool fault_is_repeated(void);

// Whether the code at this address belongs to a simulated device, whose own needs are not Wick's.
bool is_in_device(const void *address);

// What the process holds. allocator.c and files.c count them.
int64_t live_blocks(void);
int64_t mapped_pages(void);
int64_t open_descriptors(void);

#endif
