// Whole files, read and written.
#ifndef WICK_SIM_KERNELS_FILES_H
#define WICK_SIM_KERNELS_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

// The contents with a NUL after them, for the caller to free, or NULL. `bytes` may be NULL.
char *sim_read_file(const char *path, size_t *bytes);

bool sim_write_file(const char *path, const void *data, size_t bytes);

// Gives `path`, which is empty if the two do not fit.
char *sim_join_path(char path[PATH_MAX], const char *folder, const char *name);

// A pattern for mkdtemp or mkstemp. Gives `path`.
#define SIM_FOLDER_PREFIX "wick-sim-"
char *sim_temporary_path(char path[PATH_MAX]);

// An environment variable, or NULL if it is missing or empty.
const char *sim_setting(const char *name);

#endif
