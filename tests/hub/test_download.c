// Downloads that are cut off, stall, lie, compete or have nowhere to go.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "hub/mock_hub.h"

#define LOCK "home/hub/.locks/models--acme--tiny/" WEIGHTS_ETAG ".lock"

typedef struct watcher {
    int calls;
    int64_t first;
    int64_t last;
    int64_t cancel_at; // 0 for never
} watcher;

static bool watch(void *context, const char *file, int64_t done, int64_t total) {
    watcher *seen = context;
    assert_string_equal(file, WEIGHTS);
    assert_int_equal(total, WEIGHTS_BYTES);
    assert_true(done >= seen->last && seen->last < total);

    if (seen->calls++ == 0) seen->first = done;
    seen->last = done;
    return !seen->cancel_at || done < seen->cancel_at;
}

static wk_source *open_watched(watcher *seen) {
    return open_model(WK_OPTIONS(wk_source_options, .progress = watch, .progress_context = seen));
}

static watcher assert_weights_arrive(void) {
    watcher seen = {0};
    wk_source *source = open_watched(&seen);
    assert_file_holds(fetch(source, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    wk_source_close(source);
    return seen;
}

static void assert_weights_fail(wk_status status, const char *words) {
    wk_source *source = open_model(NULL);
    assert_fetch_fails(source, WEIGHTS, status, words);
    assert_int_equal(file_size(BLOB), -1);
    wk_source_close(source);
}

static void progress_runs_from_nothing_to_all(void **state) {
    (void)state;
    const watcher seen = assert_weights_arrive();
    assert_int_equal(seen.first, 0);
    assert_int_equal(seen.last, WEIGHTS_BYTES);
    assert_int_equal(assert_weights_arrive().calls, 0);
}

static void a_cut_off_download_resumes(void **state) {
    (void)state;
    mock.ceiling = 250000;
    assert_weights_fail(WK_NETWORK, "cut off at 250000 of 600000 bytes");

    mock.ceiling = WEIGHTS_BYTES;
    assert_int_equal(assert_weights_arrive().first, 250000);
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
}

static void a_flaky_connection_is_retried_while_it_advances(void **state) {
    (void)state;
    mock.ration = 70001;
    assert_weights_arrive();
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
}

static void a_server_may_ignore_the_range(void **state) {
    (void)state;
    mock.ignores_range = true;
    mock.ceiling = 1000;
    assert_weights_fail(WK_NETWORK, "cut off at 1000 of");

    mock.ceiling = WEIGHTS_BYTES;
    assert_weights_arrive();
}

static void a_partial_file_of_any_size_is_handled(void **state) {
    (void)state;
    write_bytes(PARTIAL, mock.weights, WEIGHTS_BYTES);
    assert_weights_arrive();
    assert_int_equal(mock.weight_bytes_sent, 0);

    assert_int_equal(rename(BLOB, PARTIAL), 0);
    assert_int_equal(truncate(PARTIAL, WEIGHTS_BYTES + 1), 0);
    assert_weights_arrive();
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
}

static void a_stall_times_out(void **state) {
    (void)state;
    mock.ceiling = 0;
    mock.stalls = true;
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    assert_weights_fail(WK_NETWORK, "too slow");
}

static void a_cancelled_download_resumes(void **state) {
    (void)state;
    mock.ceiling = 5000;
    mock.stalls = true;
    wk_source *source = open_watched(&(watcher){.cancel_at = 5000});
    assert_fetch_fails(source, WEIGHTS, WK_CANCELLED, "cancelled");
    wk_source_close(source);

    mock.ceiling = WEIGHTS_BYTES;
    assert_int_equal(assert_weights_arrive().first, 5000);
}

static void wrong_bytes_are_never_kept(void **state) {
    (void)state;
    const struct {
        const char *reply;
        wk_status status;
        const char *words;
        int64_t kept;
    } cases[] = {
        {"200 OK\r\nContent-Length: 6\r\n\r\n<html>", WK_CORRUPT, "a file of another size", 100},
        {"206 Partial\r\nContent-Range: bytes 7-9/600000\r\n\r\nabc", WK_CORRUPT, "the wrong part", 100},
        {"404 Not Found\r\nContent-Length: 4\r\n\r\ngone", WK_NETWORK, "HTTP 404", 100},
        {"200 OK\r\n\r\n<html>", WK_CORRUPT, "sends fewer", 0},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_bytes(PARTIAL, mock.weights, 100);
        mock.storage_reply = cases[i].reply;
        assert_weights_fail(cases[i].status, cases[i].words);
        assert_file_holds(PARTIAL, mock.weights, (size_t)cases[i].kept);
    }

    write_bytes(PARTIAL, mock.weights, WEIGHTS_BYTES - 1);
    mock.storage_reply = "206 Partial\r\nContent-Range: bytes 599999-599999/600000\r\n\r\nab";
    assert_weights_fail(WK_CORRUPT, "sends more");

    mock.storage_reply = NULL;
    assert_weights_arrive();
}

static void a_download_with_the_wrong_hash_is_never_kept(void **state) {
    (void)state;
    mock.weights[WEIGHTS_BYTES / 2] ^= 1;
    assert_weights_fail(WK_CORRUPT, "does not have the hash that the hub states");
    assert_int_equal(file_size(PARTIAL), 0);
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);

    mock.weights[WEIGHTS_BYTES / 2] ^= 1;
    assert_weights_arrive();
}

static void a_damaged_partial_file_is_downloaded_again(void **state) {
    (void)state;
    write_bytes(PARTIAL, (char[1000]){0}, 1000);
    wk_source *source = open_model(NULL);
    assert_file_holds(fetch(source, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.weight_bytes_sent, 2 * WEIGHTS_BYTES - 1000);
    wk_source_close(source);
}

static void assert_refresh_sends(int64_t bytes) {
    mock.weight_bytes_sent = 0;
    wk_source *source = open_model(WK_OPTIONS(wk_source_options, .refresh = true));
    assert_file_text(fetch(source, "config.json"), OLD_COMMIT);
    assert_file_holds(fetch(source, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.weight_bytes_sent, bytes);
    wk_source_close(source);
}

static void a_refresh_mends_files_of_the_right_size(void **state) {
    (void)state;
    static const char zeros[WEIGHTS_BYTES];
    const char *in_snapshot = CACHE "/snapshots/" OLD_COMMIT "/" WEIGHTS;
    assert_refresh_sends(WEIGHTS_BYTES);
    assert_refresh_sends(0);

    write_bytes(BLOB, zeros, WEIGHTS_BYTES);
    write_text(CACHE "/blobs/" OLD_CONFIG_ETAG, NEW_COMMIT);
    assert_refresh_sends(WEIGHTS_BYTES);

    // A copy in place of the link, with a sound blob and then with a damaged one.
    for (int damaged = 0; damaged < 2; damaged++) {
        assert_int_equal(unlink(in_snapshot), 0);
        write_bytes(in_snapshot, zeros, WEIGHTS_BYTES);
        if (damaged) write_bytes(BLOB, zeros, WEIGHTS_BYTES);
        assert_refresh_sends(damaged ? WEIGHTS_BYTES : 0);
    }
}

static void a_vocabulary_that_is_cut_off_is_noticed_offline(void **state) {
    (void)state;
    const char *link = CACHE "/snapshots/" OLD_COMMIT "/vocab.txt";
    write_text(CACHE "/refs/main", OLD_COMMIT);
    write_text(CACHE "/blobs/" OLD_CONFIG_ETAG, OLD_COMMIT);
    make_parents(link);
    assert_int_equal(symlink("../../blobs/" OLD_CONFIG_ETAG, link), 0);

    wk_source *source = open_model(NULL);
    assert_file_text(fetch(source, "vocab.txt"), OLD_COMMIT);
    wk_source_close(source);

    assert_int_equal(truncate(link, 20), 0);
    source = open_model(NULL);
    assert_fetch_fails(source, "vocab.txt", WK_CORRUPT, "vocab.txt is damaged");
    assert_int_equal(mock.requests, 0);
    wk_source_close(source);
}

static void a_file_needs_a_plain_etag_and_a_size(void **state) {
    (void)state;
    const char *const replies[] = {
        "200 OK\r\nETag: \"../../escaped\"\r\nContent-Length: 0",
        "200 OK\r\nContent-Length: 0",
        "200 OK\r\nETag: \"abc\"",
        "200 OK\r\nETag: \"abc\"\r\nX-Linked-Size: 99999999999999999999",
    };
    wk_source_close(open_model(NULL));
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++) {
        mock.canned_reply = replies[i];
        assert_weights_fail(WK_NETWORK, "no valid ETag and size");
    }
    assert_int_equal(file_size(CACHE "/blobs"), -1);
}

static void a_held_lock_is_waited_for(void **state) {
    (void)state;
    write_text(LOCK, "");
    write_bytes(PARTIAL, mock.weights, 777);
    const int lock = open(LOCK, O_RDWR);
    assert_int_equal(flock(lock, LOCK_EX), 0);

    wk_source *source = open_watched(&(watcher){.cancel_at = 777});
    assert_fetch_fails(source, WEIGHTS, WK_CANCELLED, "cancelled");
    assert_int_equal(mock.weight_bytes_sent, 0);
    wk_source_close(source);

    close(lock);
    assert_weights_arrive();
}

// Uses the given source, or else one of its own. Returns non-NULL on success.
static void *compete(void *shared) {
    wk_source *own = shared ? NULL : wk_source_open(MODEL, NULL);
    const char *path;
    const bool is_whole =
        wk_source_file(shared ? shared : own, WEIGHTS, &path) == WK_OK && file_size(path) == WEIGHTS_BYTES;
    wk_source_close(own);
    return is_whole ? &mock : NULL;
}

static void competitors_download_once(void **state) {
    (void)state;
    enum { THREADS = 6 };
    mock.ration = 20000;
    wk_source *shared = open_model(WK_OPTIONS(wk_source_options, .revision = "v1"));

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compete, i % 2 ? shared : NULL), 0);
    for (int i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }

    assert_file_holds(BLOB, mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
    wk_source_close(shared);
}

static void a_full_disk_loses_nothing(void **state) {
    (void)state;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);

    wk_source *source = open_model(NULL);
    const char *path;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, usual.rlim_max});
    wk_source_file(source, WEIGHTS, &path);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_error(WK_IO, "cannot write " PARTIAL);
    assert_int_equal(assert_weights_arrive().first, 100000);

    mock.canned_reply = "200 OK\r\nETag: \"vast\"\r\nX-Linked-Size: 9000000000000000000";
    assert_fetch_fails(source, "vast.bin", WK_IO, "MB free");
    wk_source_close(source);
}

// A file stands where each folder should be, since permissions would not stop root.
static void an_unwritable_cache_still_serves_what_it_has(void **state) {
    (void)state;
    write_text(CACHE "/refs/main", OLD_COMMIT);
    write_text(CACHE "/snapshots/" OLD_COMMIT "/config.json", "cached");
    write_text(CACHE "/.no_exist", "");
    write_text("home/hub/.locks", "");

    wk_source *source = open_model(NULL);
    assert_file_text(fetch(source, "config.json"), "cached");
    assert_fetch_fails(source, "optional.json", WK_NOT_FOUND, "has no optional.json");
    assert_fetch_fails(source, WEIGHTS, WK_IO, "HF_HUB_CACHE can move the cache");
    wk_source_close(source);

    setenv("HF_HUB_CACHE", "home/hub/.locks", 1);
    assert_null(wk_source_open(MODEL, NULL));
    assert_error(WK_IO, "cannot write");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(progress_runs_from_nothing_to_all),
        MOCK_TEST(a_cut_off_download_resumes),
        MOCK_TEST(a_flaky_connection_is_retried_while_it_advances),
        MOCK_TEST(a_server_may_ignore_the_range),
        MOCK_TEST(a_partial_file_of_any_size_is_handled),
        MOCK_TEST(a_stall_times_out),
        MOCK_TEST(a_cancelled_download_resumes),
        MOCK_TEST(wrong_bytes_are_never_kept),
        MOCK_TEST(a_download_with_the_wrong_hash_is_never_kept),
        MOCK_TEST(a_damaged_partial_file_is_downloaded_again),
        MOCK_TEST(a_refresh_mends_files_of_the_right_size),
        MOCK_TEST(a_vocabulary_that_is_cut_off_is_noticed_offline),
        MOCK_TEST(a_file_needs_a_plain_etag_and_a_size),
        MOCK_TEST(a_held_lock_is_waited_for),
        MOCK_TEST(competitors_download_once),
        MOCK_TEST(a_full_disk_loses_nothing),
        MOCK_TEST(an_unwritable_cache_still_serves_what_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
