// A small hub on loopback, with a second port that plays its storage host.
//
// It has one model, MODEL. "main" points to mock.main; the tag "v1" and the branch "refs/pr/1" point to OLD_COMMIT.
// config.json holds its commit's hash, "notes/a b#?.txt" holds NOTES, "empty" nothing, and model.safetensors, which is
// on the storage host, holds mock.weights.
#ifndef WICK_TESTS_HUB_MOCK_HUB_H
#define WICK_TESTS_HUB_MOCK_HUB_H

#include <wick/source.h>

#include "hub/scratch.h"

#define MODEL "acme/tiny"
#define OLD_COMMIT "1111111111111111111111111111111111111111"
#define NEW_COMMIT "2222222222222222222222222222222222222222"
#define NOTES "some notes"
#define WEIGHTS "model.safetensors"
#define CACHE "home/hub/models--acme--tiny"

// From sha256sum and `git hash-object`. The other files' ETags are not hashes.
#define WEIGHTS_ETAG "a9fb6f65227385634020db1aea63f79b2f34f1e645de87c74294b6fe43d4479d"
#define OLD_CONFIG_ETAG "6a8f8974af4cc0c915702654f06f8a6c29738867"
#define NEW_CONFIG_ETAG "ca663f3e21671359a2a21806a6fe2247b179a880"
#define BLOB CACHE "/blobs/" WEIGHTS_ETAG
#define PARTIAL BLOB ".wick.incomplete"

enum { WEIGHTS_BYTES = 600000 };

typedef struct mock_hub {
    // How it behaves. Tests set these between requests.
    const char *main;
    const char *needed_token;  // makes the model gated
    const char *canned_reply;  // the status and headers for every request to the hub
    const char *storage_reply; // the whole reply to every request to the storage host
    bool is_mirror;            // its 404s carry no headers
    bool is_silent;            // never answers
    bool ignores_range;
    bool drops_idle; // closes a connection that has asked for nothing when another is waiting
    bool stalls;     // keeps the connection open when it stops sending
    int64_t ceiling; // sends no byte of the weights from this offset on
    int64_t ration;  // sends at most this many bytes of the weights in one reply

    // What it saw.
    _Atomic int requests;
    _Atomic int tokens_at_storage;
    _Atomic int64_t weight_bytes_sent;

    char weights[WEIGHTS_BYTES];
} mock_hub;

extern mock_hub mock;

// cmocka fixtures: a scratch folder, a fresh mock, and an environment that leads only to those two.
int start_mock(void **state);
int stop_mock(void **state);
#define MOCK_TEST(test) cmocka_unit_test_setup_teardown(test, start_mock, stop_mock)

// Points HF_ENDPOINT at a port of ours that refuses connections, or back at the mock.
void set_network(bool is_up);

// Opens MODEL, or fails the test.
wk_source *open_model(const wk_source_options *options);

// A file's path, or fails the test.
const char *fetch(wk_source *source, const char *name);

void assert_fetch_fails(wk_source *source, const char *name, wk_status status, const char *words);

#endif
