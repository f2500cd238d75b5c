// A scenario is a short program that uses Wick as a user would. It makes each call until that succeeds,
//
//     while (again(model = wk_model_open(source, NULL))) continue;
//
// and notes its results. The first failure turns the faults off, so the second try has to work, on the same handles.
// Whatever failed, the notes must equal those of a run with no fault.
#ifndef WICK_TESTS_FAULTS_SCENARIO_H
#define WICK_TESTS_FAULTS_SCENARIO_H

#include <wick/wick.h>

#include "faults/trigger.h"

#define COUNT(list) (sizeof(list) / sizeof((list)[0]))

typedef enum scenario_trait {
    ON_CPU = 1,
    ON_METAL = 2,
    ON_CUDA = 4, // whose stand-in runs no kernel, and whose tensors all read as zeros
    ON_GPUS = ON_METAL | ON_CUDA,
    ANYWHERE = ON_CPU | ON_GPUS,
    FIRST_USE = 8, // each run has a new process, in which nothing has been opened, loaded or compiled
} scenario_trait;

typedef struct scenario {
    const char *name;
    void (*run)(const char *argument); // inside a scope
    const char *argument;
    unsigned traits;
} scenario;

// Each list ends with an empty entry.
extern const scenario loading_scenarios[];
extern const scenario generating_scenarios[];
extern const scenario training_scenarios[];
extern const scenario saving_scenarios[];

// The name of the device under test, and, but for FIRST_USE, the device.
extern const char *device_name;
extern wk_device *device;

// False if the call succeeded. Else checks the status and the message, and turns the faults off.
bool needs_another_try(bool succeeded);
#define again(outcome) needs_another_try((outcome) != 0)

// The status of the failure for which `again` last gave true.
wk_status cause_of_retry(void);

void note(const void *bytes, size_t count);
void note_text(const char *text);
void note_number(int64_t number);

// Waits for a tensor and notes its values. Returns whether that worked.
bool noted(wk_tensor *tensor);

// Ends the run, as one that went wrong.
_Noreturn void give_up(const char *format, ...) WK_PRINTF(1);

// Each opens a handle, and tries until it has.
wk_source *source_of(const char *name);
wk_tokenizer *tokenizer_of(wk_source *source);
wk_model *model_of(wk_source *source, wk_model_options *options);

// These work with the faults held off. Paths are relative to the working directory.
void remove_folder(const char *folder);
void put_file(const char *path, const char *text);
uint64_t hash_of_file(const char *path); // 0 if it is missing
int64_t count_files(const char *folder, const char *pattern);

#endif
