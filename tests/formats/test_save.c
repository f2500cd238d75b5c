// wk_save: what it does to the folder, and what it refuses. tests/parity has other libraries read its files.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <wick/wick.h>

#include "../hub/scratch.h"

enum { FORMATS = 3 };

static const char *const paths[FORMATS] = {"a.safetensors", "a.npy", "a.NPZ"};

static wk_tensor *counting(int64_t count) {
    return wk_arange(wk_device_open("cpu"), WK_I32, 0, (double)count, 1);
}

static wk_status save(const char *path, wk_tensor *tensor) {
    return wk_save(path, (const char *[]){"arr_0"}, &tensor, 1, NULL);
}

static wk_tensor *load(const char *path) {
    wk_weights *weights = wk_weights_open(path);
    assert_non_null(weights);
    wk_tensor *tensor = wk_weights_get(weights, "arr_0");
    wk_weights_close(weights);
    return tensor;
}

static void assert_same(wk_tensor *got, wk_tensor *wanted) {
    assert_int_equal(wk_rank(got), wk_rank(wanted));
    for (int axis = 0; axis < wk_rank(got); axis++) assert_int_equal(wk_size(got, axis), wk_size(wanted, axis));

    const size_t bytes = wk_dtype_bytes(WK_I32, wk_numel(wanted));
    char *both = malloc(2 * bytes + 1);
    assert_int_equal(wk_read(got, both, bytes), WK_OK);
    assert_int_equal(wk_read(wanted, both + bytes, bytes), WK_OK);
    assert_int_equal(memcmp(both, both + bytes, bytes), 0);
    free(both);
}

static int files_here(void) {
    DIR *folder = opendir(".");
    int count = 0;
    while (folder && readdir(folder)) count++;
    if (folder) closedir(folder);
    return count - 2;
}

static void any_layout_in_any_number_of_pieces(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *many = counting(2200002);
    wk_tensor *tensors[] = {
        wk_transpose(wk_reshape(counting(6), WK_SHAPE(2, 3)), 0, 1),
        wk_slice(many, 0, 1, INT64_MAX, 2),
        wk_transpose(wk_reshape(many, WK_SHAPE(1100001, 1, 2)), 0, 2), // a row is more than a piece
        wk_expand(counting(1001), WK_SHAPE(3, 500, 1001)),
        wk_select(many, 0, 7),
        wk_reshape(counting(0), WK_SHAPE(2, 0)),
        NULL,
    };
    for (size_t i = 0; tensors[i]; i++) {
        for (int format = 0; format < FORMATS; format++) {
            assert_int_equal(save(paths[format], tensors[i]), WK_OK);
            assert_same(load(paths[format]), tensors[i]);
        }
    }
    assert_int_equal(files_here(), FORMATS);
    wk_scope_end(scope);
}

static void replacing_keeps_links_permissions_and_mapped_tensors(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    const mode_t mask = umask(027);
    for (int format = 0; format < FORMATS; format++) {
        const char *path = paths[format];
        make_parents("store/link");
        assert_int_equal(symlink("store/link", path), 0);
        assert_int_equal(symlink("data", "store/link"), 0);

        struct stat facts;
        assert_int_equal(save(path, counting(5)), WK_OK);
        assert_int_equal(stat("store/data", &facts), 0);
        assert_int_equal(facts.st_mode & 0777, 0640);

        assert_int_equal(chmod(path, 0604), 0);
        wk_tensor *old = load(path);
        assert_int_equal(save(path, wk_flip(old, WK_AXES(0))), WK_OK);
        assert_same(old, counting(5));
        assert_same(load(path), wk_flip(counting(5), WK_AXES(0)));
        assert_int_equal(stat("store/data", &facts), 0);
        assert_int_equal(facts.st_mode & 0777, 0604);
        assert_int_equal(lstat(path, &facts), 0);
        assert_true(S_ISLNK(facts.st_mode));
        assert_int_equal(unlink("store/link") | unlink("store/data"), 0);
    }
    umask(mask);
    wk_scope_end(scope);
}

// A limit on file sizes makes writes fail part of the way, as a full disk does.
static void a_failure_leaves_the_old_file(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);

    wk_tensor *large = counting(100000);
    for (int format = 0; format < FORMATS; format++) {
        write_text(paths[format], "old");
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){399999, usual.rlim_max});
        const wk_status status = save(paths[format], large);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_int_equal(status, WK_IO);
        assert_error(WK_IO, "File too large");
        assert_error(WK_IO, paths[format]);

        assert_int_equal(wk_capture_begin(wk_device_of(large)), WK_OK);
        assert_int_equal(save(paths[format], large), WK_INVALID);
        assert_error(WK_INVALID, "during a capture");
        wk_graph_free(wk_capture_end());

        assert_file_text(paths[format], "old");
        assert_int_equal(files_here(), format + 1);
    }
    wk_scope_end(scope);
}

static void die(int signal_number) {
    (void)signal_number;
    raise(SIGKILL);
}

static void kill_a_save(const char *path, wk_tensor *tensor) {
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, die);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, 16});
        _exit(save(path, tensor));
    }

    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
}

static void the_parts_of_killed_saves_do_not_pile_up(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *large = counting(1 << 20);
    for (int i = 0; i < 3; i++) kill_a_save("run", large);
    kill_a_save("run.npz", large);
    assert_int_equal(save("run.npz", large), WK_OK);
    assert_int_equal(unlink("run.npz"), 0);

    glob_t parts;
    assert_int_equal(glob(".wick-*.part", 0, NULL, &parts), 0);
    assert_int_equal(parts.gl_pathc, 1);
    const char *part = parts.gl_pathv[0];

    // Neither another file's part nor one that is still being written is touched.
    assert_int_equal(save("other", large), WK_OK);
    const int writer = open(part, O_WRONLY | O_CLOEXEC);
    assert_int_equal(flock(writer, LOCK_EX), 0);
    assert_int_equal(save("run", large), WK_OK);
    assert_int_equal(access(part, F_OK), 0);

    close(writer);
    assert_int_equal(save("./run", large), WK_OK);
    assert_int_equal(access(part, F_OK), -1);
    assert_int_equal(files_here(), 2);
    globfree(&parts);
    wk_scope_end(scope);
}

static void assert_refused(wk_status got, wk_status status, const char *words) {
    assert_int_equal(got, status);
    assert_error(status, words);
}

static void refusals(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = counting(2);
    wk_tensor *three[] = {x, x, x};
    const char *repeated[] = {"w", "b", "w"};
    const wk_save_options *notes =
        WK_OPTIONS(wk_save_options, .metadata_count = 3, .metadata_keys = repeated, .metadata_values = repeated);

    assert_refused(wk_save("a.npz", repeated, three, 3, NULL), WK_INVALID, "the name 'w' is given twice");
    assert_refused(wk_save("a", (const char *[]){"w", "caf\xe9"}, three, 2, NULL), WK_INVALID,
                   "name 1 is not UTF-8 at byte 3");
    assert_refused(wk_save("a", NULL, three, 1, NULL), WK_INVALID, "name 0 is NULL");
    assert_refused(wk_save("a", (const char *[]){"__metadata__"}, three, 1, NULL), WK_INVALID, "for itself");
    assert_refused(wk_save("a", repeated, three, 1, notes), WK_INVALID, "the metadata key 'w' is given twice");
    assert_refused(wk_save("a.npz", repeated, three, 1, notes), WK_INVALID, "no metadata");
    assert_refused(wk_save("a.npy", NULL, three, 2, NULL), WK_INVALID, "holds one tensor, not 2");
    assert_refused(save("a.npy", wk_cast(x, WK_BF16)), WK_UNSUPPORTED, "bf16, which NumPy lacks");
    assert_refused(save("a.npz", wk_cast(x, WK_BF16)), WK_UNSUPPORTED, "bf16, which NumPy lacks");
    assert_refused(save("a", wk_select(x, 0, 5)), WK_INVALID, "wk_select: index 5");
    assert_refused(save("a.gguf", x), WK_UNSUPPORTED, "cannot write .gguf files");
    assert_refused(save("", x), WK_INVALID, "no path");
    assert_refused(save("missing/a.npz", x), WK_NOT_FOUND, "cannot write missing/a.npz");
    assert_refused(save(".", x), WK_IO, "it is a folder");
    assert_int_equal(files_here(), 0);

    assert_int_equal(mkfifo("pipe", 0600) | symlink("loop", "loop"), 0);
    assert_refused(save("pipe", x), WK_IO, "not a regular file");
    assert_refused(save("loop", x), WK_IO, "symbolic links");
    wk_scope_end(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_layout_in_any_number_of_pieces),
        SCRATCH_TEST(replacing_keeps_links_permissions_and_mapped_tensors),
        SCRATCH_TEST(a_failure_leaves_the_old_file),
        SCRATCH_TEST(the_parts_of_killed_saves_do_not_pile_up),
        SCRATCH_TEST(refusals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
