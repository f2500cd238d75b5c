// MTLCaptureManager and its descriptor.
#ifndef WICK_SIM_CAPTURE_H
#define WICK_SIM_CAPTURE_H

#include "queue.h"

extern const sim_class sim_capture_manager_metaclass;
extern const sim_class sim_capture_descriptor_metaclass;

void sim_capture_made(sim_command_buffer *buffer);
void sim_capture_committed(const sim_command_buffer *buffer);

#endif
