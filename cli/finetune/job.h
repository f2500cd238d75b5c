// One run of wick finetune, and its parts: the text, the steps and the output folder.
#ifndef WICK_CLI_FINETUNE_JOB_H
#define WICK_CLI_FINETUNE_JOB_H

#include "../session.h"

// Room for a weight's name, with that of a part of its state.
enum { NAME_BYTES = 256 };

// The text's tokens, cut into windows of context + 1, each of which shares a token with the next.
typedef struct corpus {
    wk_encoding *encoding;
    int64_t context;
    int64_t windows;
    uint64_t seed;
    int64_t *order; // of the windows in `epoch`
    int64_t epoch;
} corpus;

// What one step measured.
typedef struct step_result {
    double loss; // the mean over its batches and the ranks
    float grad_norm;
    float learning_rate;
} step_result;

typedef struct tuning_job {
    session current;
    tuning_flags settings; // with every default filled in
    corpus text;
    int rank;
    int ranks;

    wk_module *module;
    wk_data_parallel *parallel; // NULL in a group of one
    wk_optimizer *optimizer;
    wk_tensor **parameters; // the module's, with tied ones once
    int64_t parameter_count;
    int64_t trained_values;
    int64_t step; // how many are done

    wk_tensor *inputs; // i64 [2, batch, context]: the ids and their targets
    int64_t *staged;   // the same on the host
    wk_tensor *loss;
    wk_graph *backward; // adds a batch's gradients
    wk_graph *update;

    int folder; // the output's descriptor, which holds its lock, or -1
    char *checkpoint;
    bool resumes;
    struct json_object *identity; // all that the weights depend on
} tuning_job;

// corpus.c

// Reads and tokenizes the file.
wk_status read_corpus(corpus *text, const char *path, const wk_tokenizer *tokenizer);
wk_status cut_corpus(corpus *text, const char *path, int64_t vocabulary, int64_t context, uint64_t seed);

// The window at a place in the endless sequence of shuffled epochs. It depends on nothing but the seed. NULL on
// failure.
const int32_t *window_at(corpus *text, int64_t place);
void free_corpus(corpus *text);

// steps.c

// Makes the model trainable, and the optimizer.
wk_status prepare_training(tuning_job *job);
wk_status capture_step(tuning_job *job);

// Fails if the loss is not finite.
wk_status run_step(tuning_job *job, step_result *result);

// No later step looks at what the last update did, so this does.
wk_status check_weights(tuning_job *job);
void free_training(tuning_job *job);

// masters.c

// Where the model's file has another dtype than --dtype, starts the masters from its values.
wk_status refine_masters(tuning_job *job);

// folder.c

// Locks the output folder, if it is there, and checks that it holds nothing, or a checkpoint.
wk_status claim_folder(tuning_job *job);

// Makes the folder, checks that all can be saved there, and loads its checkpoint if it has one.
wk_status prepare_folder(tuning_job *job);
wk_status save_checkpoint(tuning_job *job);
wk_status save_model(tuning_job *job);
wk_status remove_checkpoint(tuning_job *job);
void release_folder(tuning_job *job);

// identity.c

wk_status describe_identity(tuning_job *job);
uint64_t hash_identity(const tuning_job *job);

// Fails, naming the difference, unless the checkpoint's notes are those of this run.
wk_status check_identity(const tuning_job *job);

// ranks.c

// Opens this rank's device too.
wk_status join_ranks(tuning_job *job);
wk_status sum_over_ranks(const tuning_job *job, double *values, int64_t count);
wk_status check_same_run(const tuning_job *job);

// Gives the other ranks what the first has resumed from.
wk_status share_progress(tuning_job *job);

#endif
