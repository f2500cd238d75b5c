// Keeping recorded commands, and running them.
#include "commands.h"

#include <stdlib.h>
#include <string.h>

void sim_add_command(sim_commands *commands, const sim_command *command) {
    commands->list = sim_grow(commands->list, commands->count, sizeof *command);
    commands->list[commands->count++] = *command;
}

// Even unretained objects are held, so that the simulator outlives the mistake of releasing one.
void sim_keep_object(sim_commands *commands, void *object) {
    commands->objects = sim_grow(commands->objects, commands->object_count, sizeof(void *));
    commands->objects[commands->object_count++] = sim_hold(object);
    ((sim_object *)object)->unretained_uses += commands->unretained;
}

void *sim_keep_copy(sim_commands *commands, const void *bytes, size_t length) {
    void *copy = memcpy(sim_needed(sim_kernel_memory(length)), bytes, length);
    commands->copies = sim_grow(commands->copies, commands->copy_count, sizeof(void *));
    commands->copies[commands->copy_count++] = copy;
    return copy;
}

void sim_clear_commands(sim_commands *commands) {
    for (size_t i = 0; i < commands->object_count; i++) {
        ((sim_object *)commands->objects[i])->unretained_uses -= commands->unretained;
        sim_drop(commands->objects[i]);
    }
    for (size_t i = 0; i < commands->copy_count; i++) free(commands->copies[i]);
    free(commands->objects);
    free(commands->copies);
    free(commands->list);
    *commands = (sim_commands){0};
}

static bool conflicts(const sim_commands *commands, int64_t encoder, const sim_use *use) {
    for (size_t i = 0; i < commands->count; i++) {
        const sim_command *other = &commands->list[i];
        for (int j = 0; other->encoder != encoder && j < other->use_count; j++) {
            if (other->uses[j].buffer == use->buffer && (other->uses[j].writable || use->writable)) return true;
        }
    }
    return false;
}

void sim_check_untracked(const sim_commands *earlier, const sim_commands *later) {
    for (size_t i = 0; i < later->count; i++) {
        const sim_command *command = &later->list[i];
        for (int j = 0; j < command->use_count; j++) {
            const sim_use *use = &command->uses[j];
            if (use->buffer->options & MTL_UNTRACKED && conflicts(earlier, command->encoder, use)) {
                sim_violation("nothing orders two encoders that share an untracked buffer, and one may write it");
                return;
            }
        }
    }
}

static char *address(const sim_use *use) {
    return use->buffer->memory + use->offset;
}

static bool run(const sim_command *command, char *mistake) {
    for (int i = 0; i < command->use_count; i++) {
        if (!sim_buffer_is_mapped(command->uses[i].buffer)) return false;
    }

    if (command->kind == SIM_DISPATCH) {
        if (command->kernel->checked) return sim_run(command->kernel, &command->dispatch, mistake);

        char problem[SIM_PROBLEM_BYTES];
        return SIM_RULE(sim_run(command->kernel, &command->dispatch, problem), "%s: %s", command->kernel->name,
                        problem);
    }
    if (command->kind == SIM_COPY) {
        memcpy(address(&command->uses[0]), address(&command->uses[1]), command->length);
    } else {
        memset(address(&command->uses[0]), command->value, command->length);
    }
    return true;
}

// Commands that nothing orders run last to first, which spoils the result of any that depend on each other.
bool sim_run_commands(const sim_commands *commands, size_t count, char mistake[SIM_PROBLEM_BYTES]) {
    size_t first = 0;
    while (first < count) {
        size_t end = first + 1;
        while (end < count && commands->list[end].alongside_previous) end++;
        for (size_t i = end; i > first; i--) {
            if (!run(&commands->list[i - 1], mistake)) return false;
        }
        first = end;
    }
    return true;
}
