// What compute and blit encoders have in common.
#ifndef WICK_SIM_ENCODER_H
#define WICK_SIM_ENCODER_H

#include "queue.h"

typedef struct sim_encoder {
    sim_object object;
    sim_command_buffer *owner; // NULL once it has ended
} sim_encoder;

// Methods of a command buffer.
void *sim_serial_encoder(sim_command_buffer *owner, SIM_SELECTOR);
void *sim_compute_encoder(sim_command_buffer *owner, SIM_SELECTOR, uint64_t dispatch_type);
void *sim_blit_encoder(sim_command_buffer *owner, SIM_SELECTOR);

// Methods of any encoder.
void sim_end_encoding(sim_encoder *self, SIM_SELECTOR);
void sim_set_label(sim_encoder *self, SIM_SELECTOR, const void *label);

// An autoreleased struct that begins with a sim_encoder, or NULL after objecting.
void *sim_open_encoder(sim_command_buffer *owner, const sim_class *type, size_t size);
void sim_destroy_encoder(void *object);

// Both object if the answer is no.
bool sim_is_encoding(const sim_encoder *encoder);
bool sim_can_use_buffer(const sim_encoder *encoder, const sim_buffer *buffer, const char *role);

#endif
