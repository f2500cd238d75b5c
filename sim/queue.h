// Queues and their command buffers.
#ifndef WICK_SIM_QUEUE_H
#define WICK_SIM_QUEUE_H

#include <pthread.h>

#include "commands.h"

typedef struct sim_command_buffer sim_command_buffer;

typedef struct sim_queue {
    sim_object object;
    sim_device *device;
    uint64_t capacity;
    uint64_t unfinished; // committed or not
    sim_command_buffer *first_enqueued;
    int timeouts;
    pthread_t first_user;
    bool used;
    bool used_by_several_threads;
} sim_queue;

struct sim_command_buffer {
    sim_object object;
    sim_queue *queue;
    sim_command_buffer *next_enqueued;
    sim_commands commands;
    uint64_t status;
    bool has_open_encoder;
    int polls;
    int64_t fault;                   // the error that it will end with, or has
    int64_t capture;                 // the number of the one that it was made in, or 0
    char mistake[SIM_PROBLEM_BYTES]; // a checked kernel's, which describes the error
    double start_time;
    double end_time;
};

// Methods of a device.
void *sim_new_queue(sim_device *device, SIM_SELECTOR);
void *sim_new_queue_of_capacity(sim_device *device, SIM_SELECTOR, uint64_t capacity);

sim_command_buffer *sim_new_command_buffer(sim_queue *queue, bool unretained);

void sim_enqueue(sim_command_buffer *buffer);

// Runs the queue's first command buffer. False if there is none, or it is not committed.
bool sim_run_next(sim_queue *queue);

// Does that, or else waits for another thread to change the queue. False if Metal would block for ever.
bool sim_make_progress(sim_queue *queue);

#endif
