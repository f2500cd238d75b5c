// One model's part of the Hugging Face cache:
//
//     models--OWNER--NAME/blobs/ETAG              a file's contents
//                         snapshots/COMMIT/FILE   a relative link to its blob
//                         refs/REVISION           the commit that a branch or tag pointed to
//                         .no_exist/COMMIT/FILE   empty; the commit has no such file
//                         trees/COMMIT.json       all of the commit's files; only huggingface_hub writes it
//     .locks/models--OWNER--NAME/ETAG.lock        held with flock while a blob is written
//
// Callers check names and etags before they come here. A returned path is allocated, or NULL with the error set.
#ifndef WICK_HUB_CACHE_H
#define WICK_HUB_CACHE_H

#include <wick/base.h>

enum { WK_COMMIT_LENGTH = 40 };

typedef struct wk_cache {
    char *folder;
    char *locks;
    char commit[WK_COMMIT_LENGTH + 1]; // the snapshot in use
} wk_cache;

typedef enum wk_presence { WK_PRESENCE_UNKNOWN, WK_PRESENT, WK_ABSENT } wk_presence;

bool wk_is_commit(const char *text);

// Fills a zeroed struct, which must be closed even on failure. Touches no file.
wk_status wk_cache_open(wk_cache *cache, const char *root, const char *model);
void wk_cache_close(wk_cache *cache);

// Turns to the revision's commit, if the cache knows it.
bool wk_cache_find_revision(wk_cache *cache, const char *revision);

// Turns to `commit`, and records that `revision` points to it.
wk_status wk_cache_set_revision(wk_cache *cache, const char *revision, const char *commit);

// Where the file is, or will be, in the snapshot.
char *wk_cache_file_path(const wk_cache *cache, const char *name);

// For a file in the snapshot: WK_CORRUPT if its format would not show that it is cut off, and it lacks its blob's hash.
wk_status wk_cache_check_file(const char *path);

// What the cache knows of whether the commit has the file on the hub.
wk_presence wk_cache_presence(const wk_cache *cache, const char *name);

// Failure is ignored: it only costs a request next time, and a read-only cache must stay usable.
void wk_cache_note_absent(const wk_cache *cache, const char *name);

// Makes the snapshot's file `name` lead to a blob.
wk_status wk_cache_link(const wk_cache *cache, const char *name, const char *etag);

// Makes every folder above `path`.
wk_status wk_cache_make_parents(const char *path);

// Fails with errno's reason for not writing `path`.
wk_status wk_cache_write_error(const char *path);

#endif
