// The work that a command buffer has recorded, with everything that it needs until it has run.
#ifndef WICK_SIM_COMMANDS_H
#define WICK_SIM_COMMANDS_H

#include "buffer.h"
#include "kernels/kernel.h"

typedef struct sim_use {
    const sim_buffer *buffer;
    uint64_t offset;
    bool writable;
} sim_use;

typedef enum sim_command_kind { SIM_DISPATCH, SIM_COPY, SIM_FILL } sim_command_kind;

typedef struct sim_command {
    sim_command_kind kind;
    int64_t encoder;         // its serial
    bool alongside_previous; // nothing orders it after the command before

    // A blit has its destination first, and then any source.
    sim_use uses[SIM_SLOTS];
    int use_count;

    const sim_kernel *kernel;
    sim_dispatch dispatch;

    uint64_t length; // of a blit
    uint8_t value;   // of a fill
} sim_command;

typedef struct sim_commands {
    bool unretained;
    sim_command *list;
    size_t count;
    void **objects;
    size_t object_count;
    void **copies;
    size_t copy_count;
} sim_commands;

void sim_add_command(sim_commands *commands, const sim_command *command);

// Both last until the commands are cleared.
void sim_keep_object(sim_commands *commands, void *object);
void *sim_keep_copy(sim_commands *commands, const void *bytes, size_t length);

// Objects if `later` and another encoder of `earlier`, which may be the same list, race for an untracked buffer.
void sim_check_untracked(const sim_commands *earlier, const sim_commands *later);

// Runs the first `count`. False, after objecting, if one broke a rule. A checked kernel's fault goes in `mistake`
// instead.
bool sim_run_commands(const sim_commands *commands, size_t count, char mistake[SIM_PROBLEM_BYTES]);

void sim_clear_commands(sim_commands *commands);

#endif
