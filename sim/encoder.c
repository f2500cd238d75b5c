// Opening and ending encoders.
#include "encoder.h"

#include "foundation.h"

void *sim_open_encoder(sim_command_buffer *owner, const sim_class *type, size_t size) {
    if (!SIM_RULE(owner->status < MTL_COMMITTED, "the command buffer is already committed")) return NULL;
    if (!SIM_RULE(!owner->has_open_encoder, "another encoder is still open")) return NULL;

    sim_encoder *encoder = sim_autorelease(sim_new(type, size));
    if (!encoder) return NULL;
    encoder->owner = sim_hold(owner);
    owner->has_open_encoder = true;
    return encoder;
}

static void end(sim_encoder *self) {
    self->owner->has_open_encoder = false;
    sim_drop(self->owner);
    self->owner = NULL;
}

bool sim_is_encoding(const sim_encoder *encoder) {
    return SIM_RULE(encoder->owner, "the encoder has ended");
}

bool sim_can_use_buffer(const sim_encoder *encoder, const sim_buffer *buffer, const char *role) {
    return sim_is_a(buffer, &sim_buffer_class, role) &&
           SIM_RULE(buffer->device == encoder->owner->queue->device, "%s belongs to another device", role);
}

void sim_end_encoding(sim_encoder *self, SIM_SELECTOR) {
    if (sim_is_encoding(self)) end(self);
}

void sim_set_label(sim_encoder *self, SIM_SELECTOR, const void *label) {
    if (sim_is_encoding(self) && label) sim_is_a(label, &sim_string_class, "the label");
}

void sim_destroy_encoder(void *object) {
    sim_encoder *self = object;
    if (!SIM_RULE(!self->owner, "an encoder is released without endEncoding")) end(self);
}
