// Reading .npy and .npz files that are odd or damaged. tests/parity compares sound ones with NumPy.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <wick/wick.h>

#include "../hub/scratch.h"

enum { ROOM = 1024 };

// The values are the bytes 0, 1, 2 and so on.
static void write_npy(int version, const char *header, size_t value_bytes) {
    char file[ROOM] = "\x93NUMPY";
    const size_t start = version == 1 ? 10 : 12;
    file[6] = (char)version;
    file[8] = (char)strlen(header);
    const size_t end = start + (size_t)snprintf(file + start, sizeof file - start, "%s", header);
    for (size_t i = 0; i < value_bytes; i++) file[end + i] = (char)i;
    write_bytes("a.npy", file, end + value_bytes);
}

static void assert_values(const char *path, const char *name, const int16_t *values, size_t count) {
    wk_weights *weights = wk_weights_open(path);
    assert_non_null(weights);
    wk_tensor *tensor = wk_weights_get(weights, name);
    wk_weights_close(weights);

    int16_t got[ROOM];
    assert_int_equal(wk_read(tensor, got, count * sizeof *got), WK_OK);
    assert_memory_equal(got, values, count * sizeof *got);
    wk_release(tensor);
}

static void headers_as_other_writers_spell_them(void **state) {
    (void)state;
    static const char *const headers[] = {
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 2), }  \n",
        "{\"shape\":(2,2,),\"fortran_order\":False,\"descr\":\"=i2\"}",
        " {'descr': 'i2',\r\n\t'fortran_order' : False, 'shape': ( 2L, 2L )}\r\n",
    };
    for (int version = 1; version <= 3; version++) {
        for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
            write_npy(version, headers[i], 8);
            assert_values("a.npy", "arr_0", (int16_t[]){0x100, 0x302, 0x504, 0x706}, 4);
        }
    }

    write_npy(1, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2)}", 8);
    assert_int_equal(rename("a.npy", "no-ending"), 0);
    assert_values("no-ending", "arr_0", (int16_t[]){0x001, 0x405, 0x203, 0x607}, 4);
}

static void bad_headers_are_refused(void **state) {
    (void)state;
#define SHAPED(shape) "{'descr': '<i2', 'fortran_order': False, 'shape': " shape "}"
    static const struct {
        const char *header;
        wk_status status;
        const char *words;
    } cases[] = {
        {SHAPED("(5,)"), WK_CORRUPT, "cut off: it has 73 bytes and needs at least 75"},
        {SHAPED("(3,)"), WK_CORRUPT, "2 bytes follow the first"},
        {SHAPED("(1099511627776,)"), WK_CORRUPT, "cut off"},
        {SHAPED("(4611686018427387904, 4)"), WK_CORRUPT, "too large"},
        {SHAPED("(4611686018427387903,)"), WK_CORRUPT, "too large"},
        {SHAPED("(1,1,1,1,1,1,1,1,4)"), WK_UNSUPPORTED, "9 axes; the limit is 8"},
        {SHAPED("(99999999999999999999,)"), WK_CORRUPT, "makes no sense at byte 61"},
        {SHAPED("(-4,)"), WK_CORRUPT, "makes no sense"},
        {SHAPED("(2 2)"), WK_CORRUPT, "makes no sense"},
        {SHAPED("(2,), 'shape': (2,)"), WK_CORRUPT, "makes no sense"},
        {SHAPED("(4,), 'strides': (2,)"), WK_CORRUPT, "makes no sense"},
        {SHAPED("(4,)} {"), WK_CORRUPT, "makes no sense"},
        {"{'descr': '<i2', 'shape': (4,)}", WK_CORRUPT, "makes no sense"},
        {"{'descr': [('a]\\", WK_CORRUPT, "makes no sense"},
        {"", WK_CORRUPT, "makes no sense"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_npy(1, cases[i].header, 8);
        assert_null(wk_weights_open("a.npy"));
        assert_error(cases[i].status, cases[i].words);
    }

    write_npy(4, SHAPED("(4,)"), 8);
    assert_null(wk_weights_open("a.npy"));
    assert_error(WK_UNSUPPORTED, "version 4.0");
    write_bytes("a.npy", "\x93NUMPY\2\0\xff\xff\xff\xff", 12);
    assert_null(wk_weights_open("a.npy"));
    assert_error(WK_CORRUPT, "the limit is 1048576");
    write_text("a.npz", "version https://git-lfs.github.com/spec/v1\n");
    assert_null(wk_weights_open("a.npz"));
    assert_error(WK_CORRUPT, "Git LFS");
    write_text("a.npy", "1,2,3\n");
    assert_null(wk_weights_open("a.npy"));
    assert_error(WK_CORRUPT, "is not a NumPy file");
}

static size_t save_and_read(const char *path, const int16_t *values, char *file) {
    wk_tensor *tensor = wk_from_data(wk_device_open("cpu"), WK_I16, WK_SHAPE(3), values);
    assert_int_equal(wk_save(path, (const char *[]){"arr_0"}, &tensor, 1, NULL), WK_OK);
    wk_release(tensor);
    return read_bytes(path, file, ROOM);
}

static void every_cut_is_refused(void **state) {
    (void)state;
    static const char *const paths[] = {"a.npy", "a.npz"};
    for (int i = 0; i < 2; i++) {
        char file[ROOM];
        for (size_t bytes = save_and_read(paths[i], (int16_t[]){1, 2, 3}, file); bytes-- > 0;) {
            assert_int_equal(truncate(paths[i], (off_t)bytes), 0);
            assert_null(wk_weights_open(paths[i]));
            assert_error(WK_CORRUPT, bytes > 5 ? "cut off" : paths[i]);
        }
    }
}

static void damage_to_an_archive_never_gives_other_values(void **state) {
    (void)state;
    const int16_t values[] = {1, 2, 3};
    char file[ROOM];
    const size_t bytes = save_and_read("a.npz", values, file);

    size_t refused = 0;
    for (size_t i = 0; i < bytes; i++) {
        file[i] ^= 0x41;
        write_bytes("a.npz", file, bytes);
        file[i] ^= 0x41;

        wk_weights *weights = wk_weights_open("a.npz");
        wk_tensor *tensor = wk_weights_get(weights, "arr_0");
        if (wk_check(tensor) == WK_OK) assert_values("a.npz", "arr_0", values, 3);
        refused += wk_check(tensor) != WK_OK;
        wk_release(tensor);
        wk_weights_close(weights);
    }
    assert_true(refused >= 128 + sizeof values);
}

static void a_damaged_name_loses_no_array(void **state) {
    (void)state;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_zeros(wk_device_open("cpu"), WK_F32, WK_SHAPE(1));
    assert_int_equal(wk_save("a.npz", (const char *[]){"first", "second"}, (wk_tensor *[]){x, x}, 2, NULL), WK_OK);
    wk_scope_end(scope);

    // The list of contents ends with the last name, and 22 bytes follow it.
    char file[ROOM];
    const size_t bytes = read_bytes("a.npz", file, sizeof file);
    file[bytes - 23] = 'x';
    write_bytes("a.npz", file, bytes);

    assert_null(wk_weights_open("a.npz"));
    assert_error(WK_CORRUPT, "an entry has another name in its list of contents");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(headers_as_other_writers_spell_them),
        SCRATCH_TEST(bad_headers_are_refused),
        SCRATCH_TEST(every_cut_is_refused),
        SCRATCH_TEST(a_damaged_name_loses_no_array),
        SCRATCH_TEST(damage_to_an_archive_never_gives_other_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
