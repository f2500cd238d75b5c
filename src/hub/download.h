// Bringing one file into the cache.
#ifndef WICK_HUB_DOWNLOAD_H
#define WICK_HUB_DOWNLOAD_H

#include <wick/source.h>

#include "hub/cache.h"
#include "hub/http.h"

typedef struct wk_download {
    wk_http *http;
    const wk_cache *cache;
    const char *model;
    const char *name;
    const char *path; // in the snapshot
    const char *url;
    const char *etag;
    int64_t bytes;
    wk_progress_callback progress;
    void *progress_context;
} wk_download;

// Leaves a file of the right size and hash at `path`, resuming an earlier try or waiting for another process's.
wk_status wk_download_file(const wk_download *download);

#endif
