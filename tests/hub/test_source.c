// Sources: local ones, hub revisions, the cache's layout and starting without a network.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hub/mock_hub.h"

#define SNAPSHOT CACHE "/snapshots/" OLD_COMMIT

static void assert_open_fails(const char *name, const char *revision, wk_status status, const char *words) {
    assert_null(wk_source_open(name, WK_OPTIONS(wk_source_options, .revision = revision)));
    assert_error(status, words);
}

static void assert_commit(const wk_source_options *options, const char *commit) {
    wk_source *source = open_model(options);
    assert_file_text(fetch(source, "config.json"), commit);
    wk_source_close(source);
}

static void assert_link(const char *path, const char *expected) {
    char target[256] = "";
    assert_true(readlink(path, target, sizeof target - 1) > 0);
    assert_string_equal(target, expected);
}

static void a_folder_outranks_the_hub(void **state) {
    (void)state;
    write_text(MODEL "/config.json", "local");

    wk_source *source = open_model(NULL);
    assert_string_equal(wk_source_name(source), MODEL);
    assert_null(wk_source_chosen_file(source));
    assert_file_text(fetch(source, "config.json"), "local");
    assert_fetch_fails(source, "tokenizer.json", WK_NOT_FOUND, MODEL " has no tokenizer.json");
    wk_source_close(source);

    assert_open_fails(MODEL, "v1", WK_INVALID, "local path");
    assert_int_equal(mock.requests, 0);
}

static void a_file_has_neighbours(void **state) {
    (void)state;
    const char *const cases[][2] = {{"one.safetensors", "config.json"}, {"a b/one.safetensors", "a b/config.json"}};
    for (size_t i = 0; i < 2; i++) {
        write_text(cases[i][0], "");
        write_text(cases[i][1], cases[i][1]);

        wk_source *source = wk_source_open(cases[i][0], NULL);
        assert_string_equal(wk_source_chosen_file(source), cases[i][0]);
        assert_file_text(fetch(source, "config.json"), cases[i][1]);
        wk_source_close(source);
    }
}

static void a_broken_link_is_not_an_absent_file(void **state) {
    (void)state;
    assert_int_equal(symlink("../../blobs/gone", "config.json"), 0);

    wk_source *source = wk_source_open(".", NULL);
    assert_fetch_fails(source, "config.json", WK_IO, "link to a file that is missing");
    wk_source_close(source);
}

static void names_stay_inside_the_model(void **state) {
    (void)state;
    const char *const names[] = {"", "..", "../x", "a/../../x", "/x", "a//b", "./a", "a/", "a\nb"};
    wk_source *source = open_model(NULL);
    mock.requests = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        assert_fetch_fails(source, names[i], WK_INVALID, "inside the model's folder");
        assert_open_fails(MODEL, names[i], WK_INVALID, "not a branch, a tag or a commit");
    }
    wk_source_close(source);

    const char *const paths[] = {"./missing", "a/b/c", "../no-such-folder", "a--b", "a b", "a/b?c", "a/"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        assert_open_fails(paths[i], NULL, WK_NOT_FOUND, "nor is it a hub id");
    assert_open_fails("", NULL, WK_INVALID, "empty");
    assert_int_equal(mock.requests, 0);
}

static void downloads_have_the_standard_layout(void **state) {
    (void)state;
    wk_source *source = open_model(NULL);
    assert_string_equal(fetch(source, WEIGHTS), SNAPSHOT "/" WEIGHTS);
    assert_file_text(fetch(source, "notes/a b#?.txt"), NOTES);
    assert_file_text(fetch(source, "empty"), "");
    assert_fetch_fails(source, "sub/none.json", WK_NOT_FOUND, MODEL " has no sub/none.json");
    wk_source_close(source);

    assert_file_text(CACHE "/refs/main", OLD_COMMIT);
    assert_file_holds(BLOB, mock.weights, WEIGHTS_BYTES);
    assert_link(SNAPSHOT "/" WEIGHTS, "../../blobs/" WEIGHTS_ETAG);
    assert_link(SNAPSHOT "/notes/a b#?.txt", "../../../blobs/notes-etag");
    assert_file_text(CACHE "/.no_exist/" OLD_COMMIT "/sub/none.json", "");
    assert_int_equal(file_size(PARTIAL), -1);
}

static void the_environment_places_the_cache(void **state) {
    (void)state;
    unsetenv("HF_HOME");
    assert_commit(NULL, OLD_COMMIT);
    assert_file_text("user/.cache/huggingface/hub/models--acme--tiny/refs/main", OLD_COMMIT);

    // Each variable outranks those before it.
    const char *const cases[][3] = {
        {"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub/models--acme--tiny/refs/main"},
        {"HF_HOME", "~/hf", "user/hf/hub/models--acme--tiny/refs/main"},
        {"HUGGINGFACE_HUB_CACHE", "older", "older/models--acme--tiny/refs/main"},
        {"HF_HUB_CACHE", "my cache/", "my cache/models--acme--tiny/refs/main"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        setenv(cases[i][0], cases[i][1], 1);
        assert_commit(NULL, OLD_COMMIT);
        assert_file_text(cases[i][2], OLD_COMMIT);
    }
}

static void a_cached_start_makes_no_request(void **state) {
    (void)state;
    for (int start = 0; start < 2; start++) {
        mock.requests = 0;
        wk_source *source = open_model(NULL);
        assert_file_text(fetch(source, "config.json"), OLD_COMMIT);
        assert_fetch_fails(source, "optional.json", WK_NOT_FOUND, "has no optional.json");
        wk_source_close(source);
    }
    assert_commit(WK_OPTIONS(wk_source_options, .revision = OLD_COMMIT), OLD_COMMIT);
    assert_int_equal(mock.requests, 0);
}

static void revisions_are_branches_tags_and_commits(void **state) {
    (void)state;
    mock.main = NEW_COMMIT;
    assert_commit(WK_OPTIONS(wk_source_options, .revision = OLD_COMMIT), OLD_COMMIT);
    assert_int_equal(file_size(CACHE "/refs"), -1);

    assert_commit(WK_OPTIONS(wk_source_options, .revision = "v1"), OLD_COMMIT);
    assert_commit(WK_OPTIONS(wk_source_options, .revision = "refs/pr/1"), OLD_COMMIT);
    assert_commit(NULL, NEW_COMMIT);
    assert_file_text(CACHE "/refs/refs/pr/1", OLD_COMMIT);
}

static void a_branch_moves_only_on_refresh(void **state) {
    (void)state;
    const wk_source_options *refresh = WK_OPTIONS(wk_source_options, .refresh = true);
    wk_source *early = open_model(NULL);
    mock.main = NEW_COMMIT;
    assert_commit(NULL, OLD_COMMIT);
    assert_commit(refresh, NEW_COMMIT);
    assert_commit(NULL, NEW_COMMIT);

    assert_string_equal(fetch(early, WEIGHTS), SNAPSHOT "/" WEIGHTS);
    wk_source_close(early);

    // The new commit shares the old one's blob.
    wk_source *late = open_model(NULL);
    assert_file_holds(fetch(late, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
    wk_source_close(late);

    set_network(false);
    assert_null(wk_source_open(MODEL, refresh));
    assert_error(WK_NETWORK, "cannot refresh");
    assert_commit(NULL, NEW_COMMIT);
}

static void a_damaged_cache_is_mended(void **state) {
    (void)state;
    write_text(CACHE "/refs/main", "../../elsewhere");
    assert_commit(NULL, OLD_COMMIT);
    assert_file_text(CACHE "/refs/main", OLD_COMMIT);

    assert_int_equal(unlink(CACHE "/blobs/" OLD_CONFIG_ETAG), 0);
    assert_commit(NULL, OLD_COMMIT);

    write_text(CACHE "/blobs/" OLD_CONFIG_ETAG, "cut");
    assert_commit(WK_OPTIONS(wk_source_options, .refresh = true), OLD_COMMIT);
}

static void a_renamed_model_is_followed(void **state) {
    (void)state;
    mock.needed_token = "hf_secret";
    setenv("HF_TOKEN", "hf_secret", 1);

    wk_source *source = wk_source_open("former-name", NULL);
    assert_file_holds(fetch(source, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    wk_source_close(source);
}

static void each_refusal_is_explained(void **state) {
    (void)state;
    assert_open_fails("acme/typo", NULL, WK_NOT_FOUND, "has no such model; if it is private, set HF_TOKEN");
    assert_open_fails(MODEL, "v9", WK_NOT_FOUND, MODEL " has no revision 'v9'");

    mock.is_mirror = true;
    assert_open_fails(MODEL, "v9", WK_NOT_FOUND, "no such model, or no revision 'v9'");

    const char *const cases[][2] = {
        {"403 Forbidden", "HTTP 403 for " MODEL ": check the model's id"},
        {"429 Slow\r\nX-Error-Message: Rate limit reached", "HTTP 429 for " MODEL ": Rate limit reached"},
        {"503 Down", "try again later"},
        {"200 OK\r\nContent-Type: text/html", "does not answer for " MODEL " as a hub does"},
        {"200 OK\r\nX-Repo-Commit: ../../x", "as a hub does"},
        {"302 Found\r\nLocation: /again", "redirects more than 10 times"},
        {"302 Found\r\nLocation: file:///wick-test-no-such-file", "not https"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        mock.canned_reply = cases[i][0];
        assert_open_fails(MODEL, NULL, WK_NETWORK, cases[i][1]);
    }
    assert_int_equal(file_size("home"), -1);
}

static void wrong_settings_are_named(void **state) {
    (void)state;
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "soon", 1);
    assert_open_fails(MODEL, NULL, WK_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT is 'soon'");

    setenv("HF_ENDPOINT", "/no/scheme", 1);
    assert_open_fails(MODEL, NULL, WK_INVALID, "HF_ENDPOINT");
}

static void the_token_goes_to_the_hub_alone(void **state) {
    (void)state;
    mock.needed_token = "hf_secret";
    assert_open_fails(MODEL, NULL, WK_NETWORK, "is gated");

    write_text("home/token", "\xEF\xBB\xBFhf_secret\r\n");
    wk_source *source = open_model(NULL);
    assert_file_holds(fetch(source, WEIGHTS), mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.tokens_at_storage, 0);
    wk_source_close(source);

    write_text("elsewhere", "hf_other\n");
    setenv("HF_TOKEN_PATH", "elsewhere", 1);
    assert_open_fails(MODEL, "v1", WK_NETWORK, "check that your token");
    unsetenv("HF_TOKEN_PATH");

    setenv("HF_TOKEN", "hf_other", 1);
    assert_open_fails(MODEL, "v1", WK_NETWORK, "check that your token");

    setenv("HF_TOKEN", "hf_secret\r\nX-More: 1", 1);
    assert_open_fails(MODEL, "v1", WK_INVALID, "HF_TOKEN must hold one token");
    assert_null(strstr(wk_last_error(), "hf_secret"));

    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    assert_open_fails(MODEL, "v1", WK_NETWORK, "set HF_TOKEN");
}

static void a_failure_never_passes_for_an_absent_file(void **state) {
    (void)state;
    assert_commit(NULL, OLD_COMMIT);

    const char *const replies[] = {"404 Not Found", "404 Gone\r\nX-Error-Code: RepoNotFound", "401 No", "500 Oops"};
    wk_source *source = open_model(NULL);
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++) {
        mock.canned_reply = replies[i];
        assert_fetch_fails(source, "optional.json", WK_NETWORK, MODEL);
    }
    assert_int_equal(file_size(CACHE "/.no_exist"), -1);

    mock.canned_reply = NULL;
    mock.is_mirror = true;
    assert_fetch_fails(source, "optional.json", WK_NOT_FOUND, "has no optional.json");
    wk_source_close(source);
}

static void no_network_is_explained(void **state) {
    (void)state;
    set_network(false);
    assert_open_fails(MODEL, NULL, WK_NETWORK, "cannot be reached");

    set_network(true);
    mock.is_silent = true;
    setenv("HF_HUB_ETAG_TIMEOUT", "1", 1);
    assert_open_fails(MODEL, NULL, WK_NETWORK, "timed out");
}

static void offline_mode_makes_no_request(void **state) {
    (void)state;
    assert_commit(NULL, OLD_COMMIT);
    setenv("HF_HUB_OFFLINE", "True", 1);
    mock.requests = 0;

    assert_commit(NULL, OLD_COMMIT);
    assert_open_fails(MODEL, "v1", WK_NETWORK, "HF_HUB_OFFLINE is set");
    wk_source *source = open_model(NULL);
    assert_fetch_fails(source, WEIGHTS, WK_NETWORK, "not in the cache, and HF_HUB_OFFLINE is set");
    wk_source_close(source);

    unsetenv("HF_HUB_OFFLINE");
    setenv("TRANSFORMERS_OFFLINE", "1", 1);
    assert_open_fails(MODEL, "v1", WK_NETWORK, "TRANSFORMERS_OFFLINE is set");
    assert_int_equal(mock.requests, 0);
}

static void a_model_cached_by_others_starts_without_a_network(void **state) {
    (void)state;
    write_text(CACHE "/refs/main", OLD_COMMIT "\n");
    write_text(SNAPSHOT "/" WEIGHTS, "weights");
    set_network(false);

    wk_source *source = open_model(NULL);
    assert_file_text(fetch(source, WEIGHTS), "weights");
    assert_fetch_fails(source, "optional.json", WK_NOT_FOUND, "not in the cache, and 127.0.0.1");
    assert_fetch_fails(source, "config.json", WK_NOT_FOUND, "cannot be reached");
    assert_int_equal(file_size(CACHE "/.no_exist"), -1);

    // With a listing there is no need to guess.
    write_text(CACHE "/trees/" OLD_COMMIT ".json", "{\"format_version\": 1, \"files\": {\"config.json\": {}}}");
    assert_fetch_fails(source, "optional.json", WK_NOT_FOUND, "has no optional.json");
    assert_fetch_fails(source, "config.json", WK_NETWORK, "cannot be reached");
    wk_source_close(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(a_folder_outranks_the_hub),
        MOCK_TEST(a_file_has_neighbours),
        MOCK_TEST(a_broken_link_is_not_an_absent_file),
        MOCK_TEST(names_stay_inside_the_model),
        MOCK_TEST(downloads_have_the_standard_layout),
        MOCK_TEST(the_environment_places_the_cache),
        MOCK_TEST(a_cached_start_makes_no_request),
        MOCK_TEST(revisions_are_branches_tags_and_commits),
        MOCK_TEST(a_branch_moves_only_on_refresh),
        MOCK_TEST(a_damaged_cache_is_mended),
        MOCK_TEST(a_renamed_model_is_followed),
        MOCK_TEST(each_refusal_is_explained),
        MOCK_TEST(wrong_settings_are_named),
        MOCK_TEST(the_token_goes_to_the_hub_alone),
        MOCK_TEST(a_failure_never_passes_for_an_absent_file),
        MOCK_TEST(no_network_is_explained),
        MOCK_TEST(offline_mode_makes_no_request),
        MOCK_TEST(a_model_cached_by_others_starts_without_a_network),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
