// A checkpoint that is a zip archive, read through libzip.
#ifndef WICK_FORMATS_ARCHIVE_H
#define WICK_FORMATS_ARCHIVE_H

#include <pthread.h>

#include "formats/libzip.h"
#include "formats/weights.h"

struct wk_archive {
    const wk_libzip *library;
    zip_t *zip;
    const wk_weights_file *file;
    const char *noun;     // what errors call a tensor of this file
    int64_t place;        // of libzip's next read
    int read_error;       // the errno of a failed read that has not been reported
    pthread_mutex_t lock; // for the place
    pid_t process;        // that opened it; a forked child may find it halfway through a read
};

typedef struct wk_archive_entry {
    wk_archive *archive;
    zip_file_t *file;
    const char *label; // for errors
} wk_archive_entry;

// Sets the file's `archive`, which is closed with it.
wk_status wk_archive_open(wk_weights_file *file, const char *noun);

// NULL is allowed.
void wk_archive_close(wk_archive *archive);

// False, with libzip's error set but not Wick's, if the entry is damaged.
bool wk_archive_describe(const wk_archive *archive, int64_t index, zip_stat_t *facts);

// Refuses an entry that is encrypted, is packed by a rare method, or claims more bytes than the file could hold.
wk_status wk_archive_check_packing(const wk_weights_file *file, const zip_stat_t *facts, const char *label);

wk_status wk_archive_open_entry(wk_archive *archive, int64_t index, const char *label, wk_archive_entry *entry);

// Reads the next `bytes` of an entry.
wk_status wk_archive_read(const wk_archive_entry *entry, void *out, size_t bytes);

// Unpacks a tensor's values, and checks their entry's checksum.
wk_status wk_archive_unpack(const char *name, const wk_stored_tensor *tensor, void *values);

#endif
