// Queues. A command buffer runs only when the program could not otherwise go on.
#include "queue.h"

#include <time.h>

enum { DEFAULT_CAPACITY = 64, TIMEOUTS_BEFORE_REVOKING = 2 };

static double host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sim_enqueue(sim_command_buffer *buffer) {
    sim_command_buffer **link = &buffer->queue->first_enqueued;
    while (*link) link = &(*link)->next_enqueued;
    *link = sim_hold(buffer);
    buffer->status = MTL_ENQUEUED;
}

// Settles the fault that the command buffer ends with, if any, and gives the number of commands that run before it.
static size_t plan_run(sim_queue *queue, sim_command_buffer *buffer) {
    size_t count = buffer->commands.count;
    size_t watchdog = sim_settings.watchdog;
    if (queue->timeouts >= TIMEOUTS_BEFORE_REVOKING) {
        buffer->fault = MTL_ACCESS_REVOKED;
        return 0;
    }
    if (watchdog > 0 && count > watchdog) {
        buffer->fault = MTL_TIMEOUT;
        queue->timeouts++;
        return watchdog;
    }
    return buffer->fault ? count / 2 : count;
}

bool sim_run_next(sim_queue *queue) {
    sim_command_buffer *buffer = queue->first_enqueued;
    if (!buffer || buffer->status != MTL_COMMITTED) return false;

    buffer->start_time = host_seconds();
    if (!sim_run_commands(&buffer->commands, plan_run(queue, buffer), buffer->mistake)) buffer->fault = MTL_PAGE_FAULT;
    buffer->end_time = host_seconds();
    buffer->status = buffer->fault ? MTL_FAILED : MTL_COMPLETED;

    queue->first_enqueued = buffer->next_enqueued;
    queue->unfinished--;
    sim_counters.in_flight--;
    sim_clear_commands(&buffer->commands);
    sim_drop(buffer);
    sim_announce_progress();
    return true;
}

bool sim_make_progress(sim_queue *queue) {
    return sim_run_next(queue) || (queue->used_by_several_threads && sim_await_progress());
}

static void *make_command_buffer(sim_queue *self, bool unretained) {
    if (!self->used) self->first_user = pthread_self();
    self->used = true;
    self->used_by_several_threads |= !pthread_equal(self->first_user, pthread_self());

    while (self->unfinished >= self->capacity) {
        if (!SIM_RULE(sim_make_progress(self), "this blocks for ever: uncommitted command buffers fill the queue")) {
            return NULL;
        }
    }
    return sim_is_refused(false) ? NULL : sim_autorelease(sim_new_command_buffer(self, unretained));
}

static void *retaining_command_buffer(sim_queue *self, SIM_SELECTOR) {
    return make_command_buffer(self, false);
}

static void *unretaining_command_buffer(sim_queue *self, SIM_SELECTOR) {
    return make_command_buffer(self, true);
}

static void destroy_queue(void *object) {
    sim_drop(((sim_queue *)object)->device);
}

static const sim_method METHODS[] = {
    SIM_METHOD("commandBuffer", retaining_command_buffer),
    SIM_METHOD("commandBufferWithUnretainedReferences", unretaining_command_buffer),
    {0},
};
static const sim_class QUEUE_CLASS = {"MTLCommandQueue", METHODS, destroy_queue};

void *sim_new_queue_of_capacity(sim_device *device, SIM_SELECTOR, uint64_t capacity) {
    if (!SIM_RULE(capacity > 0, "a queue must hold at least one command buffer")) return NULL;
    sim_queue *queue = sim_new(&QUEUE_CLASS, sizeof *queue);
    queue->device = sim_hold(device);
    queue->capacity = capacity;
    return queue;
}

void *sim_new_queue(sim_device *device, SIM_SELECTOR) {
    return sim_new_queue_of_capacity(device, selector, DEFAULT_CAPACITY);
}
