// Names that come from a server or from a model's own files lead to no file outside the model's folder. Each case has
// a good file waiting at the place that it aims for.
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <wick/wick.h>

#include "hub/mock_hub.h"

#define INDEX "model.safetensors.index.json"
#define SNAPSHOT CACHE "/snapshots/" OLD_COMMIT
#define OUTSIDE "outside.safetensors"
#define UP_FROM_SNAPSHOT "../../../../../"

static int files_outside;

static int count_file(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)place;
    files_outside += kind != FTW_D && !strstr(path, "/models--acme--tiny/");
    return 0;
}

static void assert_files_outside_the_model(int count) {
    files_outside = 0;
    assert_int_equal(nftw(".", count_file, 8, FTW_PHYS), 0);
    assert_int_equal(files_outside, count);
}

static void write_weights(const char *path) {
    wk_tensor *tensor = wk_number(1);
    make_parents(path);
    assert_int_equal(wk_save(path, (const char *[]){"a"}, &tensor, 1, NULL), WK_OK);
    wk_release(tensor);
}

static bool opens_with_shard(const char *model, const char *index, const char *shard) {
    char text[2048];
    snprintf(text, sizeof text, "{\"weight_map\": {\"a\": \"%s\"}}", shard);
    write_text(index, text);

    wk_source *source = wk_source_open(model, NULL);
    assert_non_null(source);
    wk_weights *weights = wk_weights_from_source(source);
    wk_weights_close(weights);
    wk_source_close(source);
    return weights;
}

static void assert_shards_stay_inside(const char *model, const char *index, const char *up) {
    char here[1024];
    assert_non_null(getcwd(here, sizeof here));
    write_weights(OUTSIDE);

    const char *const starts[][2] = {{up, ""}, {"./", up}, {"sub/../", up}, {here, "/"}, {"\\u002e\\u002e\\/", up + 3}};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        char shard[1536];
        snprintf(shard, sizeof shard, "%s%s" OUTSIDE, starts[i][0], starts[i][1]);
        assert_false(opens_with_shard(model, index, shard));
        assert_error(WK_CORRUPT, "not a file inside the model's folder");
    }

    // These are odd names for a file inside, and are not decoded.
    assert_false(opens_with_shard(model, index, "%2e%2e/" OUTSIDE));
    assert_error(WK_NOT_FOUND, "a shard that the index names is missing");
    assert_false(opens_with_shard(model, index, "..\\\\" OUTSIDE));
    assert_error(WK_NOT_FOUND, "a shard that the index names is missing");
    assert_true(opens_with_shard(model, index, "sub/inside.safetensors"));
}

static void a_local_index_stays_inside(void **state) {
    (void)state;
    write_weights("model/sub/inside.safetensors");
    assert_shards_stay_inside("model", "model/" INDEX, "../");
}

static void an_index_from_the_hub_stays_inside(void **state) {
    (void)state;
    wk_source_close(open_model(NULL));
    write_weights(SNAPSHOT "/sub/inside.safetensors");
    assert_shards_stay_inside(MODEL ":" INDEX, SNAPSHOT "/" INDEX, UP_FROM_SNAPSHOT);
    assert_files_outside_the_model(1);
}

static void a_list_of_modules_stays_inside(void **state) {
    (void)state;
    write_text("model/config.json", "{\"model_type\": \"bert\"}");
    write_text("model/modules.json",
               "[{\"type\": \"Transformer\"}, {\"type\": \"Pooling\", \"path\": \"../pooling\"}]");
    write_text("pooling/config.json", "{}");
    write_weights("model/" WEIGHTS);

    wk_source *source = wk_source_open("model", NULL);
    assert_int_equal(wk_check_task(source, WK_TASK_EMBED), WK_INVALID);
    assert_error(WK_INVALID, "'../pooling/config.json' is not a file name inside the model's folder");
    wk_source_close(source);
}

// The commit names a folder, and is as long as a real one.
static void a_commit_stays_inside(void **state) {
    (void)state;
    mock.main = "../../../../1111111111111111111111111111";
    assert_null(wk_source_open(MODEL, NULL));
    assert_error(WK_NETWORK, "does not answer for " MODEL " as a hub does");
    assert_int_equal(file_size("1111111111111111111111111111"), -1);

    write_text(CACHE "/refs/main", mock.main);
    write_text("1111111111111111111111111111/config.json", "outside");
    mock.main = NEW_COMMIT;
    wk_source *source = open_model(NULL);
    assert_file_text(fetch(source, "config.json"), NEW_COMMIT);
    wk_source_close(source);
    assert_files_outside_the_model(1);
}

// The ETag names a blob and its lock.
static void an_etag_or_a_redirect_stays_inside(void **state) {
    (void)state;
    static const char *const replies[][2] = {
        {"200 OK\r\nETag: \"../../../../secret\"\r\nContent-Length: 6", "no valid ETag"},
        {"200 OK\r\nETag: W/\"..\"\r\nContent-Length: 6", "no valid ETag"},
        {"302 Found\r\nLocation: /x\r\nX-Linked-ETag: \"../../../../secret\"\r\nX-Linked-Size: 6\r\nContent-Length: 0",
         "no valid ETag"},
    };
    write_text("secret", "secret");
    wk_source *source = open_model(NULL);
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++) {
        mock.canned_reply = replies[i][0];
        assert_fetch_fails(source, "notes", WK_NETWORK, replies[i][1]);
    }

    char here[1024];
    char redirect[1536];
    assert_non_null(getcwd(here, sizeof here));
    snprintf(redirect, sizeof redirect, "302 Found\r\nLocation: file://%s/secret\r\nContent-Length: 0", here);
    mock.canned_reply = redirect;
    assert_fetch_fails(source, "notes", WK_NETWORK, "not https");
    wk_source_close(source);

    assert_file_text("secret", "secret");
    assert_int_equal(file_size(SNAPSHOT "/notes"), -1);
    assert_files_outside_the_model(1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(a_local_index_stays_inside),         MOCK_TEST(an_index_from_the_hub_stays_inside),
        MOCK_TEST(a_list_of_modules_stays_inside),     MOCK_TEST(a_commit_stays_inside),
        MOCK_TEST(an_etag_or_a_redirect_stays_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
