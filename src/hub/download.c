// Downloading a blob: under its lock, into a partial file that is renamed only when it is whole.
#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "hub/digest.h"
#include "hub/paths.h"

enum { REPORT_MILLISECONDS = 100, LOCK_POLL_MILLISECONDS = 50 };

typedef struct transfer {
    const wk_download *download;
    char *blob_path;
    char *partial_path;
    char *lock_path;
    int partial;
    int64_t done;
    wk_digest digest;  // of those bytes
    bool body_started; // in the current request
    bool reported;
    int64_t next_report; // in milliseconds
} transfer;

// -1 if there is no such file.
static int64_t size_of(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? facts.st_size : -1;
}

static wk_status report_progress(void *context) {
    transfer *current = context;
    const wk_download *download = current->download;

    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const int64_t now = (int64_t)clock.tv_sec * 1000 + clock.tv_nsec / 1000000;

    // The report that says "all done" is left for when the file is in place.
    if (!download->progress || now < current->next_report || current->done >= download->bytes) return WK_OK;
    current->next_report = now + REPORT_MILLISECONDS;
    current->reported = true;

    if (download->progress(download->progress_context, download->name, current->done, download->bytes)) return WK_OK;
    return wk_fail(WK_CANCELLED, "the download of %s from %s was cancelled; try again to resume", download->name,
                   download->model);
}

// Sets `*lock` to a descriptor that holds the lock, or to -1 if someone else has it.
static wk_status try_lock(const char *path, int *lock) {
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0) return wk_cache_write_error(path);

    wk_status status = WK_OK;
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0) {
        // Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out.
        struct stat held;
        struct stat named;
        if (fstat(*lock, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino) return WK_OK;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
        status = wk_fail(WK_IO, "cannot lock %s: %s; HF_HUB_CACHE can move the cache", path, strerror(errno));
    }

    close(*lock);
    *lock = -1;
    return status;
}

// While it waits, the caller sees the other process's progress and can cancel.
static wk_status wait_for_lock(transfer *current, int *lock) {
    wk_status status = wk_cache_make_parents(current->lock_path);
    while (status == WK_OK) {
        status = try_lock(current->lock_path, lock);
        if (status != WK_OK || *lock >= 0) break;

        nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL_MILLISECONDS * 1000000L}, NULL);
        const int64_t theirs = size_of(current->partial_path);
        if (theirs > 0) current->done = theirs;
        status = report_progress(current);
    }
    return status;
}

static wk_status start_over(transfer *current) {
    current->done = 0;
    if (ftruncate(current->partial, 0) != 0) return wk_cache_write_error(current->partial_path);
    return wk_digest_begin(&current->digest, current->download->etag, current->download->bytes);
}

static wk_status wrong_file(const wk_download *download, const char *fault) {
    return wk_fail(WK_CORRUPT, "cannot download %s from %s: it should have %" PRId64 " bytes, but the server %s",
                   download->name, download->model, download->bytes, fault);
}

static wk_status start_body(transfer *current, const wk_http_reply *reply) {
    current->body_started = true;
    if (reply->file_bytes >= 0 && reply->file_bytes != current->download->bytes)
        return wrong_file(current->download, "offers a file of another size");
    if (reply->body_start == current->done) return WK_OK;

    // A server may ignore the range and send everything.
    return reply->body_start == 0 ? start_over(current) : wrong_file(current->download, "sends the wrong part of it");
}

static wk_status write_body(void *context, const wk_http_reply *reply, const char *bytes, size_t count) {
    transfer *current = context;
    const wk_status status = current->body_started ? WK_OK : start_body(current, reply);
    if (status != WK_OK) return status;

    if ((int64_t)count > current->download->bytes - current->done) {
        start_over(current);
        return wrong_file(current->download, "sends more");
    }

    for (const char *end = bytes + count; bytes < end;) {
        const ssize_t written = pwrite(current->partial, bytes, (size_t)(end - bytes), (off_t)current->done);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return wk_cache_write_error(current->partial_path);
        wk_digest_add(&current->digest, bytes, (size_t)written);
        bytes += written;
        current->done += written;
    }
    return WK_OK;
}

static wk_status request_rest(transfer *current) {
    const wk_download *download = current->download;
    const wk_http_sink sink = {write_body, report_progress, current};
    current->body_started = false;

    wk_http_reply reply;
    const wk_status status = wk_http_get(download->http, download->url, current->done, &sink, &reply);
    if (status != WK_OK || current->done == download->bytes) return status;
    if (reply.code != 200 && reply.code != 206)
        return wk_fail(WK_NETWORK, "the server answers HTTP %ld%s%s", reply.code, *reply.error_message ? ", " : "",
                       reply.error_message);
    if (reply.file_bytes == download->bytes) return wk_fail(WK_NETWORK, "the server sends only part of it");

    // A short reply that never claimed the file's size may be anything, such as a proxy's page.
    if (current->body_started) start_over(current);
    return wrong_file(download, "sends fewer");
}

// Asks again for as long as each try gets further than the last.
static wk_status receive(transfer *current) {
    const wk_download *download = current->download;
    wk_status status = report_progress(current);
    while (status == WK_OK && current->done < download->bytes) {
        const int64_t before = current->done;
        status = request_rest(current);
        if (status == WK_NETWORK && current->done > before) status = WK_OK;
    }

    if (status != WK_NETWORK) return status;
    return wk_fail(
        status, "the download of %s from %s was cut off at %" PRId64 " of %" PRId64 " bytes (%s); try again to resume",
        download->name, download->model, current->done, download->bytes, wk_last_error());
}

static wk_status check_room(const transfer *current) {
    struct statvfs disk;
    if (fstatvfs(current->partial, &disk) != 0 || disk.f_blocks == 0) return WK_OK;

    const double room = (double)disk.f_bfree * (double)disk.f_frsize;
    const double needed = (double)(current->download->bytes - current->done);
    if (needed <= room) return WK_OK;
    return wk_fail(WK_IO, "%s needs %.1f MB, but the disk of %s has %.1f MB free; HF_HUB_CACHE can move the cache",
                   current->download->name, needed / 1e6, current->download->cache->folder, room / 1e6);
}

// What an earlier try left may have been damaged since, as by a power cut, so a wrong hash then gets one more try.
static wk_status receive_checked(transfer *current) {
    const wk_download *download = current->download;
    for (bool resumed = current->done > 0;; resumed = false) {
        bool matches = false;
        wk_status status = check_room(current);
        if (status == WK_OK) status = receive(current);
        if (status == WK_OK) status = wk_digest_compare(&current->digest, &matches);
        if (status != WK_OK || matches) return status;

        status = start_over(current);
        if (status != WK_OK) return status;
        if (!resumed)
            return wk_fail(WK_CORRUPT,
                           "cannot download %s from %s: what arrived does not have the hash that the hub states, %s; "
                           "try again, or check HF_ENDPOINT and your proxy",
                           download->name, download->model, download->etag);
    }
}

static wk_status write_blob(transfer *current) {
    wk_status status = wk_cache_make_parents(current->partial_path);
    if (status != WK_OK) return status;

    current->partial = open(current->partial_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (current->partial < 0) return wk_cache_write_error(current->partial_path);

    current->done = size_of(current->partial_path);
    const bool resumes = current->done > 0 && current->done <= current->download->bytes;
    status = resumes ? wk_digest_begin(&current->digest, current->download->etag, current->download->bytes)
                     : start_over(current);
    if (status == WK_OK && resumes)
        status = wk_digest_add_file(&current->digest, current->partial_path, report_progress, current);
    if (status == WK_OK) status = receive_checked(current);

    // A blob is trusted from its name on, so its bytes must reach the disk first.
    if (status == WK_OK && (fsync(current->partial) != 0 || rename(current->partial_path, current->blob_path) != 0))
        status = wk_cache_write_error(current->blob_path);
    close(current->partial);
    return status;
}

static wk_status check_cached(const wk_download *download, const char *path, bool *is_sound) {
    *is_sound = false;
    return size_of(path) == download->bytes ? wk_file_has_hash(path, download->bytes, download->etag, is_sound) : WK_OK;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat first;
    struct stat second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

// Another process may have done any of this meanwhile, and on a disk without links has then left no blob.
static wk_status put_in_snapshot(transfer *current) {
    const wk_download *download = current->download;
    bool is_sound;
    wk_status status = check_cached(download, download->path, &is_sound);
    if (status != WK_OK || is_sound) return status;

    const bool is_linked = is_same_file(download->path, current->blob_path);
    if (!is_linked) status = check_cached(download, current->blob_path, &is_sound);
    if (status == WK_OK && !is_sound) status = write_blob(current);
    if (status != WK_OK || is_same_file(download->path, current->blob_path)) return status;
    return wk_cache_link(download->cache, download->name, download->etag);
}

static wk_status download_under_lock(transfer *current) {
    const wk_download *download = current->download;
    int lock = -1;
    wk_status status = wait_for_lock(current, &lock);
    if (status != WK_OK) return status;

    status = put_in_snapshot(current);

    // Closing alone would leave the lock held by any child that was forked meanwhile.
    flock(lock, LOCK_UN);
    close(lock);

    if (status == WK_OK && current->reported)
        download->progress(download->progress_context, download->name, download->bytes, download->bytes);
    return status;
}

wk_status wk_download_file(const wk_download *download) {
    // The partial file has a name of our own: other clients fill theirs out of order, so its size would prove nothing.
    transfer current = {
        .download = download,
        .blob_path = wk_format_text("%s/blobs/%s", download->cache->folder, download->etag),
        .partial_path = wk_format_text("%s/blobs/%s.wick.incomplete", download->cache->folder, download->etag),
        .lock_path = wk_format_text("%s/%s.lock", download->cache->locks, download->etag),
    };
    const bool has_paths = current.blob_path && current.partial_path && current.lock_path;

    // The first look takes no lock, which a read-only cache would not give.
    bool is_sound = false;
    wk_status status = has_paths ? check_cached(download, download->path, &is_sound) : WK_NO_MEMORY;
    if (status == WK_OK && !is_sound) status = download_under_lock(&current);

    wk_digest_free(&current.digest);
    free(current.lock_path);
    free(current.partial_path);
    free(current.blob_path);
    return status;
}
