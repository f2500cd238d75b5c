// Everything that the manual lets threads share, and a job for each kind of use.
#ifndef WICK_TESTS_THREADS_JOBS_H
#define WICK_TESTS_THREADS_JOBS_H

#include "models/tiny_model.h"

enum { JOBS = 12, TOKENIZERS = 4, SIDE = 96 };

typedef struct shared {
    wk_device *device;
    wk_source *source;
    wk_model *model;
    wk_model *encoder;
    wk_tokenizer *tokenizers[TOKENIZERS]; // the model's first, and then the encoder's
    wk_chat *chat;
    wk_weights *weights;
    wk_weights *archive;

    wk_tensor *matrix;     // [SIDE, SIDE]
    wk_tensor *leaf;       // [SIDE], which requires a gradient
    wk_tensor *stale_view; // of a tensor that has since been written with the leaf
    wk_tensor *loss;       // of the leaf, through a checkpoint
    wk_tensor *counter;    // to which the graph adds 1
    wk_graph *graph;
} shared;

// These two are for the test's own thread, in a scratch folder. Nothing that is opened has been used yet.
void open_shared(shared *all, wk_device *device);
void close_shared(shared *all);

// A hash of all the job's results, which depend on `seed` alone, or 0 after printing why it failed.
uint64_t run_job(const shared *all, int job, int seed);

const char *job_name(int job);

#endif
