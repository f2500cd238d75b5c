// A command buffer's life, from its first encoder to its status.
#include "capture.h"
#include "encoder.h"
#include "foundation.h"

// A program may spin on the status, so asking this often counts as waiting.
enum { POLLS_BEFORE_RUNNING = 1000 };

static void enqueue(sim_command_buffer *self, SIM_SELECTOR) {
    if (SIM_RULE(self->status == MTL_NOT_ENQUEUED, "the command buffer is already enqueued")) sim_enqueue(self);
}

static void commit(sim_command_buffer *self, SIM_SELECTOR) {
    if (!SIM_RULE(self->status < MTL_COMMITTED, "the command buffer is already committed")) return;
    if (!SIM_RULE(!self->has_open_encoder, "an encoder is still open")) return;

    if (self->status == MTL_NOT_ENQUEUED) sim_enqueue(self);
    self->status = MTL_COMMITTED;
    if (sim_failure_is_due(&sim_settings.fail_command_buffer) || sim_is_refused(false)) self->fault = MTL_PAGE_FAULT;
    for (const sim_command_buffer *other = self->queue->first_enqueued; other; other = other->next_enqueued) {
        if (other->status == MTL_COMMITTED) sim_check_untracked(&other->commands, &self->commands);
    }

    sim_capture_committed(self);
    sim_counters.command_buffers++;
    if (++sim_counters.in_flight > sim_counters.most_in_flight) sim_counters.most_in_flight = sim_counters.in_flight;
    sim_announce_progress();
}

static void wait_until_completed(sim_command_buffer *self, SIM_SELECTOR) {
    if (!SIM_RULE(self->status >= MTL_COMMITTED, "the command buffer is not committed")) return;
    sim_counters.waits++;
    while (self->status < MTL_COMPLETED) {
        if (!SIM_RULE(sim_make_progress(self->queue), "this blocks for ever: an earlier one is not committed")) return;
    }
}

static uint64_t status(sim_command_buffer *self, SIM_SELECTOR) {
    if (self->status == MTL_COMMITTED && ++self->polls >= POLLS_BEFORE_RUNNING) sim_run_next(self->queue);
    return self->status;
}

static void *error(sim_command_buffer *self, SIM_SELECTOR) {
    static const char *const DESCRIPTIONS[] = {
        [MTL_TIMEOUT] = "Simulated GPU timeout",
        [MTL_PAGE_FAULT] = "Simulated GPU page fault",
        [MTL_ACCESS_REVOKED] = "Ignored because of earlier GPU errors",
    };
    if (self->status != MTL_FAILED) return NULL;
    return sim_error("MTLCommandBufferErrorDomain", self->fault,
                     *self->mistake ? self->mistake : DESCRIPTIONS[self->fault]);
}

static double start_time(sim_command_buffer *self, SIM_SELECTOR) {
    return self->start_time;
}

static double end_time(sim_command_buffer *self, SIM_SELECTOR) {
    return self->end_time;
}

static void destroy_command_buffer(void *object) {
    sim_command_buffer *self = object;
    if (self->status < MTL_COMPLETED) self->queue->unfinished--;
    sim_clear_commands(&self->commands);
    sim_drop(self->queue);
    sim_announce_progress();
}

static const sim_method METHODS[] = {
    SIM_METHOD("computeCommandEncoder", sim_serial_encoder),
    SIM_METHOD_SINCE(10, 14, "computeCommandEncoderWithDispatchType:", sim_compute_encoder),
    SIM_METHOD("blitCommandEncoder", sim_blit_encoder),
    SIM_METHOD("enqueue", enqueue),
    SIM_METHOD("commit", commit),
    SIM_METHOD("waitUntilCompleted", wait_until_completed),
    SIM_METHOD("status", status),
    SIM_METHOD("error", error),
    SIM_METHOD_SINCE(10, 15, "GPUStartTime", start_time),
    SIM_METHOD_SINCE(10, 15, "GPUEndTime", end_time),
    {0},
};
static const sim_class COMMAND_BUFFER_CLASS = {"MTLCommandBuffer", METHODS, destroy_command_buffer};

sim_command_buffer *sim_new_command_buffer(sim_queue *queue, bool unretained) {
    sim_command_buffer *self = sim_new(&COMMAND_BUFFER_CLASS, sizeof *self);
    self->queue = sim_hold(queue);
    self->commands.unretained = unretained;
    queue->unfinished++;
    sim_capture_made(self);
    return self;
}
