// Checking a file against the hash that the hub gives as its ETag: the SHA-256 of a large file, and git's SHA-1 of any
// other. An ETag of another form, as a mirror may give, promises nothing, and every file matches it.
#ifndef WICK_HUB_DIGEST_H
#define WICK_HUB_DIGEST_H

#include <wick/base.h>

// Starts zeroed.
typedef struct wk_digest {
    const char *etag;
    void *context; // libcrypto's; NULL if there is nothing to check
    bool failed;
} wk_digest;

// Starts, or starts again, on a file of this size. The ETag must outlive the digest.
wk_status wk_digest_begin(wk_digest *digest, const char *etag, int64_t bytes);

void wk_digest_add(wk_digest *digest, const void *data, size_t bytes);

// Adds what can be read of a file. `between`, unless NULL, is called after each piece, and its failure ends this.
wk_status wk_digest_add_file(wk_digest *digest, const char *path, wk_status (*between)(void *context), void *context);

// Once all has been added.
wk_status wk_digest_compare(wk_digest *digest, bool *matches);

void wk_digest_free(wk_digest *digest);

// All of those steps, for a file of this size.
wk_status wk_file_has_hash(const char *path, int64_t bytes, const char *etag, bool *matches);

#endif
