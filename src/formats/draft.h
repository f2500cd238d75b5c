// A file that is written beside its place, and takes that place only once it is whole and on the disk.
#ifndef WICK_FORMATS_DRAFT_H
#define WICK_FORMATS_DRAFT_H

#include <sys/stat.h>

#include <wick/base.h>

typedef struct wk_draft {
    const char *path; // as the caller gave it
    char *target;     // where that leads, through any symbolic links
    char *folder;
    char *temporary;
    int descriptor;
    bool replaces;
    struct stat replaced;
} wk_draft;

// wk_draft_end must follow, whether or not this fails.
wk_status wk_draft_begin(wk_draft *draft, const char *path);

// Removes the drafts of the same file that killed processes have left. It reads the whole folder.
void wk_draft_remove_abandoned(const wk_draft *draft);

wk_status wk_draft_write(const wk_draft *draft, const void *data, size_t bytes);

// Puts the file in its place if `status` is WK_OK, and else removes it. Returns the first failure.
wk_status wk_draft_end(wk_draft *draft, wk_status status);

#endif
