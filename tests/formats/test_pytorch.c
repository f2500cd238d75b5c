// PyTorch files that are old, cut off or damaged. tests/parity compares sound ones with torch.load.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

#include "../hub/scratch.h"

#define BYTES(literal) literal, sizeof(literal) - 1

// The older form's magic number, version and facts about the system.
#define PREAMBLE "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2M\xe9\3.\x80\2}."

enum { ROOM = 4096 };

static const char *const files[] = {FIXTURES "zip.pth", FIXTURES "older.pth"};
enum { FILES = sizeof files / sizeof *files };

static void assert_values(const char *path, const char *name, const float *values, size_t count) {
    wk_weights *weights = wk_weights_open(path);
    if (!weights) fail_msg("%s", wk_last_error());
    assert_string_equal(wk_weights_format(weights), "pytorch");
    wk_tensor *tensor = wk_weights_get(weights, name);
    wk_weights_close(weights);

    float got[8];
    assert_int_equal(wk_read(tensor, got, count * sizeof *got), WK_OK);
    assert_memory_equal(got, values, count * sizeof *got);
    wk_release(tensor);
}

static void both_forms_open(void **state) {
    (void)state;
    for (int i = 0; i < FILES; i++) {
        assert_values(files[i], "model.weight", (float[]){0, 1, 2, 3, 4, 5}, 6);
        assert_values(files[i], "model.turned", (float[]){1, 4, 2, 5}, 4);
    }
}

// As PyTorch 0.3 wrote under Python 2: byte strings, an OrderedDict made from pairs, longs, and a view of a storage.
static void a_file_of_python_2(void **state) {
    (void)state;
    write_bytes("a.pth",
                BYTES(PREAMBLE "\x80\2ccollections\nOrderedDict\nq\1]q\2]q\3(U\1wctorch._utils\n_rebuild_tensor\n("
                               "(U\7storagectorch\nFloatStorage\nU\00242U\6cuda:0\x8a\1\4U\00243K\1K\3\x87tQ"
                               "I1\n\x8a\1\2\x85\x8a\1\1\x85tRea\x85R."
                               "\x80\2]U\00242a."
                               "\4\0\0\0\0\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40"));
    assert_values("a.pth", "w", (float[]){2, 3}, 2);
}

// Some file systems wait for the disk whenever a file is overwritten.
static void write_anew(const void *data, size_t bytes) {
    remove("a.pth");
    write_bytes("a.pth", data, bytes);
}

static void every_cut_is_refused(void **state) {
    (void)state;
    for (int i = 0; i < FILES; i++) {
        char data[ROOM];
        const size_t bytes = read_bytes(files[i], data, sizeof data);
        for (size_t kept = 4; kept < bytes; kept++) {
            write_anew(data, kept);
            assert_null(wk_weights_open("a.pth"));
            assert_error(WK_CORRUPT, "a.pth is cut off");
        }
    }
}

static void read_or_refuse(const char *path) {
    wk_weights *weights = wk_weights_open(path);
    if (!weights) assert_error(wk_last_status() == WK_UNSUPPORTED ? WK_UNSUPPORTED : WK_CORRUPT, path);

    for (int64_t i = 0; i < wk_weights_count(weights); i++) {
        const char *name = wk_weights_name(weights, i);
        char values[ROOM];
        wk_tensor *tensor = wk_weights_get(weights, name);
        const int64_t bytes = wk_weights_bytes(weights, name);
        // An entry that now claims to be compressed fails only as it is unpacked.
        if (bytes <= ROOM && wk_read(tensor, values, (size_t)bytes) != WK_OK) assert_error(WK_CORRUPT, "Zlib error");
        wk_release(tensor);
    }
    wk_weights_close(weights);
}

static void damage_gives_tensors_or_an_error(void **state) {
    (void)state;
    for (int i = 0; i < FILES; i++) {
        uint8_t data[ROOM];
        const size_t bytes = read_bytes(files[i], data, sizeof data);
        for (size_t bit = 0; bit < 8 * bytes; bit += 5) {
            data[bit / 8] ^= 1 << bit % 8;
            write_anew(data, bytes);
            read_or_refuse("a.pth");
            data[bit / 8] ^= 1 << bit % 8;
        }
    }
}

// The contents are `start`, and then one instruction many times.
static void assert_refused(const char *start, size_t bytes, char instruction, size_t times, const char *words) {
    static const char end[] = ".].";
    char *file = malloc(bytes + times + sizeof end);
    assert_non_null(file);
    memcpy(file, start, bytes);
    memset(file + bytes, instruction, times);
    memcpy(file + bytes + times, end, sizeof end);
    write_bytes("a.pth", file, bytes + times + strlen(end));
    free(file);

    assert_null(wk_weights_open("a.pth"));
    assert_error(wk_last_status(), words);
}

static void wrong_pickles_are_refused(void **state) {
    (void)state;
    assert_refused(BYTES(PREAMBLE "N"), '\x85', 100000, "more than 64 inside one another");
    assert_refused(BYTES(PREAMBLE), '(', 1 << 21, "limit of 2097152 instructions");
    assert_refused(BYTES(PREAMBLE "}q\0U\1ah\0"), 's', 1, "holds itself");
    assert_refused(BYTES(PREAMBLE "Nr"), '\xff', 4, "out of turn");
    assert_refused(BYTES(PREAMBLE "h\7"), 0, 0, "refers to a value that it lacks");
    assert_refused(BYTES(PREAMBLE "\x8d"), '\xff', 8, "cut off");
    assert_refused(BYTES(PREAMBLE "N(\x86"), 0, 0, "lacks a value");
    assert_refused(BYTES(PREAMBLE "Nt"), 0, 0, "lacks a mark");
    assert_refused(BYTES(PREAMBLE "}(Nu"), 0, 0, "where they cannot go");
    assert_refused(BYTES(PREAMBLE "N)R"), 0, 0, "cannot be called");
    assert_refused(BYTES(PREAMBLE "U\1\xff"), 0, 0, "not UTF-8");
    assert_refused(BYTES(PREAMBLE "ctorch\nTensor\n)R"), 0, 0, "neither a tensor nor plain data");
    assert_refused(BYTES(PREAMBLE "ctorch._utils\n_rebuild_parameter\n)R"), 0, 0, "not described as torch.save would");
    assert_refused(BYTES(PREAMBLE "cbuiltins\neval\n"), 0, 0, "needs builtins.eval");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(both_forms_open),           SCRATCH_TEST(a_file_of_python_2),
        SCRATCH_TEST(every_cut_is_refused),      SCRATCH_TEST(damage_gives_tensors_or_an_error),
        SCRATCH_TEST(wrong_pickles_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
