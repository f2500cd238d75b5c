// Recording copies and fills.
#include "encoder.h"

enum { BLIT_ALIGNMENT = 4 };

static bool can_blit(const sim_encoder *self, const sim_buffer *buffer, ns_range range, const char *role) {
    return sim_can_use_buffer(self, buffer, role) && SIM_RULE(range.length > 0, "the range is empty") &&
           SIM_RULE(range.location % BLIT_ALIGNMENT == 0 && range.length % BLIT_ALIGNMENT == 0,
                    "offset %" PRIu64 " and size %" PRIu64 " in %s must be multiples of 4", range.location,
                    range.length, role) &&
           SIM_RULE(range.location <= buffer->length && range.length <= buffer->length - range.location,
                    "%" PRIu64 " bytes at offset %" PRIu64 " pass the end of %s, which has %" PRIu64, range.length,
                    range.location, role, buffer->length);
}

static void copy(sim_encoder *self, SIM_SELECTOR, sim_buffer *source, uint64_t source_offset, sim_buffer *destination,
                 uint64_t destination_offset, uint64_t length) {
    if (!sim_is_encoding(self) || !can_blit(self, source, (ns_range){source_offset, length}, "the source") ||
        !can_blit(self, destination, (ns_range){destination_offset, length}, "the destination")) {
        return;
    }
    uintptr_t from = (uintptr_t)source->memory + source_offset;
    uintptr_t to = (uintptr_t)destination->memory + destination_offset;
    if (!SIM_RULE(from + length <= to || to + length <= from, "the source and the destination overlap")) return;

    sim_command command = {
        .kind = SIM_COPY,
        .encoder = self->object.serial,
        .uses = {{destination, destination_offset, true}, {source, source_offset, false}},
        .use_count = 2,
        .length = length,
    };
    sim_keep_object(&self->owner->commands, source);
    sim_keep_object(&self->owner->commands, destination);
    sim_add_command(&self->owner->commands, &command);
}

static void fill(sim_encoder *self, SIM_SELECTOR, sim_buffer *buffer, ns_range range, uint8_t value) {
    if (!sim_is_encoding(self) || !can_blit(self, buffer, range, "the buffer")) return;

    sim_command command = {
        .kind = SIM_FILL,
        .encoder = self->object.serial,
        .uses = {{buffer, range.location, true}},
        .use_count = 1,
        .length = range.length,
        .value = value,
    };
    sim_keep_object(&self->owner->commands, buffer);
    sim_add_command(&self->owner->commands, &command);
}

static const sim_method METHODS[] = {
    SIM_METHOD("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy),
    SIM_METHOD("fillBuffer:range:value:", fill),
    SIM_METHOD("endEncoding", sim_end_encoding),
    SIM_METHOD("setLabel:", sim_set_label),
    {0},
};
static const sim_class BLIT_ENCODER_CLASS = {"MTLBlitCommandEncoder", METHODS, sim_destroy_encoder};

void *sim_blit_encoder(sim_command_buffer *owner, SIM_SELECTOR) {
    return sim_open_encoder(owner, &BLIT_ENCODER_CLASS, sizeof(sim_encoder));
}
