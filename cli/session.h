// What a command has opened, and the steps that the commands which run a model share.
#ifndef WICK_CLI_SESSION_H
#define WICK_CLI_SESSION_H

#include "arguments.h"

typedef struct session {
    const arguments *given;
    wk_device *device;
    wk_source *source;
    wk_tokenizer *tokenizer;
    wk_task task; // what the model must be for; WK_TASK_GENERATE unless it is set
    text_list labels;
    wk_model *model;
    wk_state *state;

    wk_sampler_options sampling;
    int64_t tokens_fed[2]; // by wk_phase, over every generation so far
    double seconds[2];
    bool streams;       // the generation is printed as it comes
    bool has_unprinted; // or else, it has begun
} session;

const char *device_name(const arguments *given);

// The device that the flags name, with the CPU's threads set. NULL on failure.
wk_device *open_device(const arguments *given);

// Opens the device, if the command computes, before anything is downloaded, and then the source.
wk_status open_source(session *current, const char *name, bool computes);
wk_status open_tokenizer(session *current);

// For a step before the model that has failed: if the model is of the wrong kind, or one that Wick lacks, that becomes
// the error.
wk_status blame_model_kind(const session *current);

// Opens the model, having checked that there is memory for `batch` sequences of `length` tokens.
wk_status open_model(session *current, int64_t batch, int64_t length);
wk_status open_state(session *current, int64_t batch);

void close_session(session *current);

// Options from the flags. With `stream`, text is printed as it comes, unless the output is JSON.
wk_generate_options generation_options(session *current, bool stream);

// Prints each prompt's result, adds up the timings, and frees the generation. Fails if it is NULL.
wk_status report_generation(session *current, wk_generation *generation);

// Prints the speed of all generations so far, and the seed, to standard error.
void report_speed(const session *current);

#endif
