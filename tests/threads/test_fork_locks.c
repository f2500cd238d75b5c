// glibc has locks for the locale, which json-c switches, and for the time zone, which libzip reads. A fork seldom finds
// one taken, so this program puts a lock of its own around each such call, and holds it for long.
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <wick/wick.h>

#include "hub/scratch.h"

#define REPLACES __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { FORKS = 10, HELD_MICROSECONDS = 2000 };

// So many that a fork can come while they are being saved.
enum { VALUES = 1 << 20 };

static pthread_mutex_t slow_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool stopping;
static atomic_int rounds;
static bool writes_fork;
static int forks_in_writes;

static void hold_a_while(void) {
    pthread_mutex_lock(&slow_lock);
    usleep(HELD_MICROSECONDS);
    pthread_mutex_unlock(&slow_lock);
}

// The child flushes its streams, as exit() would.
static bool child_finds_the_lock_free(void) {
    const pid_t child = fork();
    if (child == 0) _exit(fflush(NULL) != 0 || pthread_mutex_trylock(&slow_lock) != 0);

    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
REPLACES locale_t duplocale(locale_t locale) {
    if (locale == LC_GLOBAL_LOCALE) hold_a_while();
    return REAL(duplocale)(locale);
}

REPLACES time_t mktime(struct tm *fields) {
    hold_a_while();
    return REAL(mktime)(fields);
}

REPLACES struct tm *localtime_r(const time_t *moment, struct tm *fields) {
    hold_a_while();
    return REAL(localtime_r)(moment, fields);
}

REPLACES ssize_t write(int descriptor, const void *data, size_t bytes) {
    if (writes_fork) forks_in_writes += child_finds_the_lock_free();
    return REAL(write)(descriptor, data, bytes);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef struct chore {
    bool (*run)(const char *path);
    const char *path;
} chore;

static bool saves(const char *path) {
    wk_tensor *tensor = wk_zeros(wk_device_open("cpu"), WK_F32, WK_SHAPE(VALUES));
    const bool saved = wk_save(path, &(const char *){"a"}, &tensor, 1, NULL) == WK_OK;
    wk_release(tensor);
    return saved;
}

static bool loads(const char *path) {
    wk_weights *weights = wk_weights_open(path);
    wk_tensor *tensor = wk_weights_get(weights, "a");
    const bool loaded = wk_check(tensor) == WK_OK;
    wk_release(tensor);
    wk_weights_close(weights);
    return loaded;
}

static bool saves_whole(const char *path) {
    return saves(path) && loads(path);
}

static bool renders(const char *path) {
    wk_source *source = wk_source_open(path, NULL);
    wk_chat *chat = wk_chat_open(source);
    char *text = wk_chat_add(chat, "user", "a", 1) == WK_OK ? wk_chat_render(chat, NULL, NULL) : NULL;
    const bool rendered = text;
    wk_free(text);
    wk_chat_close(chat);
    wk_source_close(source);
    return rendered;
}

static void *repeat(void *argument) {
    const chore *work = argument;
    bool succeeded = true;
    for (; !stopping; rounds++) succeeded &= work->run(work->path);
    return succeeded ? argument : NULL;
}

static void assert_forks_miss_the_lock(chore work) {
    stopping = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, repeat, &work), 0);

    int lost = 0;
    for (int i = 0; i < FORKS; i++) {
        for (const int seen = rounds; rounds == seen;) usleep(HELD_MICROSECONDS / 4);
        lost += !child_finds_the_lock_free();
    }

    stopping = true;
    void *result;
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
    assert_int_equal(lost, 0);
}

static void while_json_is_parsed(void **unused) {
    (void)unused;
    assert_true(saves("a.safetensors"));
    assert_forks_miss_the_lock((chore){loads, "a.safetensors"});
}

static void while_an_archive_is_written(void **unused) {
    (void)unused;
    assert_forks_miss_the_lock((chore){saves_whole, "a.npz"});
}

static void while_an_archive_waits_for_the_disk(void **unused) {
    (void)unused;
    writes_fork = true;
    const bool saved = saves_whole("a.npz");
    writes_fork = false;
    assert_true(saved);
    assert_true(forks_in_writes > 0);
}

static void while_an_archive_is_read(void **unused) {
    (void)unused;
    assert_true(saves("a.npz"));
    assert_forks_miss_the_lock((chore){loads, "a.npz"});
}

static void while_a_template_tells_the_time(void **unused) {
    (void)unused;
    write_text("chat_template.jinja", "{{ strftime_now('%Y') }}");
    assert_forks_miss_the_lock((chore){renders, "."});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(while_json_is_parsed),
        SCRATCH_TEST(while_an_archive_is_written),
        SCRATCH_TEST(while_an_archive_waits_for_the_disk),
        SCRATCH_TEST(while_an_archive_is_read),
        SCRATCH_TEST(while_a_template_tells_the_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
