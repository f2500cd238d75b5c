// What the fuzz targets share. docs/testing.md says how to run them.
#ifndef WICK_TESTS_FUZZ_FUZZ_H
#define WICK_TESTS_FUZZ_FUZZ_H

#include <wick/wick.h>

typedef struct bytes {
    const char *data;
    size_t count;
} bytes;

// A target that reads files takes a whole folder as one input: the bytes of its main file, and then for each other
// file a line "==> NAME" and its bytes.
typedef struct target {
    const char *name;
    const char *main_file;
    bool (*use)(const char *path); // whether Wick took the files
} target;

// NULL if no target that reads files has this name.
const target *find_target(const char *name);

enum { MOST_FILES = 12 };

typedef struct folder {
    struct {
        const char *name;
        bytes contents;
    } files[MOST_FILES];
    int count;
} folder;

// The files point into the input, in its order.
folder split_folder(const target *chosen, bytes input);

// Writes the files to a temporary folder, gives them to the target, and removes them.
bool run_on_files(const target *chosen, bytes input);

// Makes the calls that the input spells out, and returns how many gave a result.
int run_calls(bytes input);

// Under libFuzzer, malloc fails for more bytes than this.
extern size_t largest_allocation;

// Ends the process, as a finding, if Wick has broken a promise.
void require(bool is_kept, const char *promise);

// Passes `succeeded` on. A failure must have left a status and a message.
bool went_well(bool succeeded);

// Each does what a program would with such a file, and says whether it opened.
bool use_weights(const char *path);
bool use_tokenizer(const char *path);
bool use_chat(const char *path);
bool use_model(const char *path, bool random_weights);

// Reads every value of a tensor that is small enough, and says whether it is a tensor at all.
bool use_tensor(wk_tensor *tensor);

#endif
