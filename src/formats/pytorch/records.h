// The named stretches of bytes in a PyTorch file: an archive's entries, or the storages of the older format.
#ifndef WICK_FORMATS_PYTORCH_RECORDS_H
#define WICK_FORMATS_PYTORCH_RECORDS_H

#include "formats/weights.h"

typedef struct wk_record {
    const char *name; // with no NUL after it
    size_t name_length;
    int64_t offset;    // in the file; 0 until it is known, and for a compressed entry
    int64_t bytes;     // unpacked
    int64_t entry;     // its place in an archive
    int64_t header;    // where that entry's own header is
    bool is_packed;    // compressed or encrypted
    int element_bytes; // of the older format's storage
} wk_record;

typedef struct wk_records {
    wk_weights_file *file;
    wk_record *items;
    size_t count;
    size_t capacity;
    char *directory; // an archive's, which holds the names
} wk_records;

wk_status wk_records_add(wk_records *records, wk_record record);

// Orders the records and keeps one of each name, after which they may be searched.
void wk_records_finish(wk_records *records);

// NULL if there is none.
wk_record *wk_records_find(const wk_records *records, const char *name, size_t length);

void wk_records_free(wk_records *records);

// Refuses an archive whose list of contents is damaged or past the limits. libzip would keep all of one in memory.
wk_status wk_check_zip_directory(const wk_weights_file *file);

// Adds an archive's entries, each named without the one folder that they are all in.
wk_status wk_records_of_archive(wk_records *records);

// Fills in where an entry's bytes are, as a tensor of u8, and checks that they are inside the file.
wk_status wk_locate_entry(const wk_records *records, const wk_record *record, wk_stored_tensor *place);

#endif
