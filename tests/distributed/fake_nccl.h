// A stand-in for NCCL that moves nothing. It checks what it is handed, and keeps the latest call.
#ifndef WICK_TESTS_DISTRIBUTED_FAKE_NCCL_H
#define WICK_TESTS_DISTRIBUTED_FAKE_NCCL_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fake_nccl_state {
    bool fail_next_call;

    int communicators;
    int rank;
    int size;
    int queued;
    int recorded;

    char latest[64]; // such as "all-reduce 6 f32 sum"
    const void *in;
    void *out;
    void *stream;
} fake_nccl_state;

extern fake_nccl_state fake_nccl;

#endif
