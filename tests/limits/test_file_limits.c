// The limits that docs/limits.md states for files of weights and images. A file that only claims to be past a limit is
// easy to refuse, so where it matters these really are.
#include <stdlib.h>
#include <string.h>

#include "limits/capped.h"

#define FILE_NAME "weights"
#define INDEX "model.safetensors.index.json"

enum { HEADER_BYTES = 100 * 1000 * 1000, TENSORS = 262144 };

static bool opens(const char *path) {
    wk_weights *weights = wk_weights_open(path);
    wk_weights_close(weights);
    return weights;
}

static void assert_past(const char *path, wk_status status, const char *words) {
    assert_refused_cheaply(opens, path, status, words);
}

static void write_safetensors(const char *start, const char *middle, size_t times, const char *end) {
    FILE *file = start_file(FILE_NAME, LITERAL(""));
    add_integer(file, strlen(start) + strlen(middle) * times + strlen(end), 8);
    fputs(start, file);
    add_repeated(file, middle, strlen(middle), times);
    fputs(end, file);
    fclose(file);
}

#define EMPTY_TENSOR "\"a\":{\"dtype\":\"U8\",\"data_offsets\":[0,0],\"shape\":[0"

static void safetensors(void **state) {
    (void)state;
    write_long(FILE_NAME, LITERAL("\x01\xE1\xF5\x05\0\0\0\0{"), 1LL << 32);
    assert_past(FILE_NAME, WK_CORRUPT, "a header of 100000001 bytes; the limit is 100000000");

    write_safetensors("{" EMPTY_TENSOR, ",1", 7, "]}}");
    assert_true(opens(FILE_NAME));
    write_safetensors("{" EMPTY_TENSOR, ",1", 8, "]}}");
    assert_past(FILE_NAME, WK_UNSUPPORTED, "9 axes; the limit is 8");

    write_safetensors("{", EMPTY_TENSOR "]},", TENSORS, "\"__metadata__\":{}}");
    assert_past(FILE_NAME, WK_UNSUPPORTED, "the limit of 262144 JSON objects");
}

static void json(void **state) {
    (void)state;
    write_long(INDEX, LITERAL("{"), HEADER_BYTES + 1);
    assert_past(INDEX, WK_UNSUPPORTED, "100000001 bytes; the limit is 100000000");

    write_repeating(INDEX, "{\"a\":[", "{},", 8000000, "0]}");
    assert_past(INDEX, WK_UNSUPPORTED, "the limit of 262144 JSON objects");
    write_repeating(INDEX, "{\"a\":[", "0,", 1 << 23, "0]}");
    assert_past(INDEX, WK_UNSUPPORTED, "the limit of 8388608 JSON values");
    write_repeating(INDEX, "{'\"':[", "{},", 8000000, "0]}");
    assert_past(INDEX, WK_CORRUPT, "a single quote at line 1, column 2");

    // The nesting comes after more values than there is the memory for.
    FILE *file = start_file(INDEX, LITERAL("{\"a\":["));
    add_repeated(file, LITERAL("0,"), 8000000);
    add_repeated(file, LITERAL("["), 63);
    fclose(file);
    assert_past(INDEX, WK_UNSUPPORTED, "nested more than 64 deep");

    write_repeating(INDEX, "{\"a\":\"\\\"", "{[',", TENSORS + 1, "\",\"weight_map\":{}}");
    assert_past(INDEX, WK_CORRUPT, "names no tensors");
}

static FILE *start_gguf(uint64_t tensors, uint64_t keys) {
    FILE *file = start_file(FILE_NAME, LITERAL("GGUF\3\0\0\0"));
    add_integer(file, tensors, 8);
    add_integer(file, keys, 8);
    return file;
}

static void add_name(FILE *file, int number, int length) {
    add_integer(file, (uint64_t)length, 8);
    fprintf(file, "%0*d", length, number);
}

static void gguf(void **state) {
    (void)state;
    enum { U8 = 0, LIST = 9, F64 = 12 };

    FILE *file = start_gguf(TENSORS + 1, 0);
    add_repeated(file, LITERAL("\1\0\0\0\0\0\0\0a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), TENSORS + 1);
    fclose(file);
    assert_past(FILE_NAME, WK_CORRUPT, "262145 tensors; the limit is 262144");
    fclose(start_gguf(0, 16385));
    assert_past(FILE_NAME, WK_CORRUPT, "16385 keys; the limit is 16384");

    file = start_gguf(0, 4000);
    for (int key = 0; key < 4000; key++) {
        add_name(file, key, 4);
        add_integer(file, LIST | (uint64_t)F64 << 32, 8);
        add_integer(file, 256, 8);
        add_repeated(file, LITERAL("\x18\x2D\x44\x54\xFB\x21\x09\x40"), 256);
    }
    fclose(file);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "short lists pass the limit of 16384 items");

    file = start_gguf(0, 1);
    add_name(file, 0, 1);
    add_integer(file, LIST, 4);
    add_repeated(file, LITERAL("\x09\0\0\0\1\0\0\0\0\0\0\0"), 1000000);
    fclose(file);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "nested more than 8 deep");

    file = start_gguf(0, 1);
    add_name(file, 0, 1);
    add_integer(file, LIST | (uint64_t)U8 << 32, 8);
    add_integer(file, HEADER_BYTES, 8);
    fseek(file, HEADER_BYTES, SEEK_CUR);
    fputc(0, file);
    fclose(file);
    assert_past(FILE_NAME, WK_CORRUPT, "passes the limit of 100000000 bytes");

    for (int length = 1023; length <= 1024; length++) {
        file = start_gguf(1, 0);
        add_name(file, 0, length);
        add_integer(file, 9, 4);
        fclose(file);
        assert_past(FILE_NAME, WK_CORRUPT, length == 1023 ? "9 axes; the limit is 8" : "not 1 to 1023 bytes");
    }
}

// The older form of torch.save's, up to the pickle of its contents.
#define PREAMBLE "\x80\2\x8A\x0A\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2M\xE9\3.\x80\2}.\x80\2"
#define NO_STORAGES ".\x80\2]."
#define TENSOR_START "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1aU\3cpuK\1tQI0\n"

static void pickles(void **state) {
    (void)state;
    skip_if_sanitized();
    write_long(FILE_NAME, LITERAL(PREAMBLE "B\0\xE1\xF5\x05"), 1LL << 32);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "a pickle past the limit of 100000000 bytes");
    write_repeating(FILE_NAME, PREAMBLE, "N", 1 << 21, NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "a pickle past the limit of 2097152 instructions");
    write_repeating(FILE_NAME, PREAMBLE "N", "\x85", 1000000, NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "more than 64 inside one another");

    // Each tuple holds the last one twice.
    write_repeating(FILE_NAME, PREAMBLE "G\x40\x09\x21\xFB\x54\x44\x2D\x18", "q\1h\1\x86", 60, NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "contents past the limit of 128 MiB");
    write_repeating(FILE_NAME, PREAMBLE "C\x10xxxxxxxxxxxxxxxx", "q\1h\1\x86", 60, NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "contents past the limit of 128 MiB");
    write_repeating(FILE_NAME, PREAMBLE "K\1", "q\1h\1\x86", 60, NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "contents past the limit of 128 MiB");

    write_repeating(FILE_NAME, PREAMBLE TENSOR_START "(", "K\1", 9, "t)tR" NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "more than 8 axes");
    write_text(FILE_NAME, PREAMBLE TENSOR_START "I274877906945\n\x85I0\n\x85tR" NO_STORAGES);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "past the limit of 1 TiB");

    FILE *file = start_file(FILE_NAME, LITERAL(PREAMBLE "}X\0\4\0\0"));
    add_repeated(file, LITERAL("a"), 1024);
    fputs(TENSOR_START "))tRs" NO_STORAGES, file);
    fclose(file);
    assert_past(FILE_NAME, WK_UNSUPPORTED, "a name past the limit of 1023 bytes");
}

// The list of contents starts after the first mark, and its entries have no names.
static void write_zip(const char *path, size_t entries, uint64_t directory_bytes) {
    FILE *file = start_file(path, LITERAL("PK\3\4\x14\0"));
    add_repeated(file, (const char[46]){'P', 'K', 1, 2}, 46, entries);
    fseek(file, 6 + (long)directory_bytes, SEEK_SET);
    add_repeated(file, (const char[12]){'P', 'K', 5, 6}, 12, 1);
    add_integer(file, directory_bytes, 4);
    add_integer(file, 6, 6);
    fclose(file);
}

static void archives_and_arrays(void **state) {
    (void)state;
    static const char *const paths[] = {"a.pth", "a.npz"};
    for (int i = 0; i < 2; i++) {
        write_zip(paths[i], TENSORS + 1, (uint64_t)46 * (TENSORS + 1));
        assert_past(paths[i], WK_UNSUPPORTED, "more than the limit of 262144 entries");
        write_zip(paths[i], 0, HEADER_BYTES + 1);
        assert_past(paths[i], WK_UNSUPPORTED, "a list of contents past the limit of 100000000 bytes");
    }

    write_long("a.npy", LITERAL("\x93NUMPY\2\0\1\0\x10\0"), 1LL << 32);
    assert_past("a.npy", WK_CORRUPT, "a header of 1048577 bytes; the limit is 1048576");
    write_bytes("a.npy",
                LITERAL("\x93NUMPY\1\0\x41\0{'descr':'|u1','fortran_order':False,'shape':(1,1,1,1,1,1,1,1,1)}x"));
    assert_past("a.npy", WK_UNSUPPORTED, "9 axes; the limit is 8");
}

static bool saves_too_many(const char *path) {
    enum { COUNT = 250001 };
    static const char *names[COUNT];
    static wk_tensor *tensors[COUNT];
    return wk_save(path, names, tensors, COUNT, NULL) == WK_OK;
}

static bool saves_long_names(const char *path) {
    enum { COUNT = 1000, LENGTH = 50001 };
    static char name[LENGTH + 1];
    const char *names[COUNT];
    memset(name, 'a', LENGTH);
    for (int i = 0; i < COUNT; i++) names[i] = name;
    return wk_save(path, names, (wk_tensor *[COUNT]){0}, COUNT, NULL) == WK_OK;
}

static void nothing_is_saved_that_would_not_open(void **state) {
    (void)state;
    assert_refused_cheaply(saves_too_many, FILE_NAME, WK_UNSUPPORTED, "at most 250000 tensors and metadata keys");
    assert_refused_cheaply(saves_long_names, "a.npz", WK_UNSUPPORTED, "names pass the limit of 50000000 bytes");
}

static bool loads_image(const char *path) {
    return wk_check(wk_image_load(path, NULL)) == WK_OK;
}

static bool resizes(const char *path) {
    (void)path;
    wk_tensor *image = wk_zeros(wk_device_open("cpu"), WK_U8, WK_SHAPE(1, 20000, 3));
    return wk_check(wk_image_resize(image, WK_OPTIONS(wk_image_preparation, .shortest_edge = 224))) == WK_OK;
}

static void images(void **state) {
    (void)state;
    write_long("a", LITERAL("\x89PNG"), (1 << 30) + 1);
    assert_refused_cheaply(loads_image, "a", WK_UNSUPPORTED, "the limit is 1073741824");

    write_bytes("a", LITERAL("\xFF\xD8\xFF\xC2\0\x0B\x08\x40\0\x40\0\1\1\x11\0\xFF\xDA\0\x08\1\1\0\0\0\0"));
    assert_refused_cheaply(loads_image, "a", WK_UNSUPPORTED, "16384 x 16384 pixels; the limit is 178956970");
    write_bytes("a",
                LITERAL("\x89PNG\r\n\x1A\n\0\0\0\x0DIHDR\0\0\x40\0\0\0\x40\0\x08\2\0\0\0\x26\xAA\x87\xD3\0\0\0\1IDAT"));
    assert_refused_cheaply(loads_image, "a", WK_UNSUPPORTED, "16384 x 16384 pixels; the limit is 178956970");
    write_bytes("a", LITERAL("RIFF\x12\0\0\0WEBPVP8L\6\0\0\0\x2F\xFF\xFF\xFF\x0F\0"));
    assert_refused_cheaply(loads_image, "a", WK_UNSUPPORTED, "16384 x 16384 pixels; the limit is 178956970");

    // Within the limit on pixels, but each scan would visit all of them.
    FILE *file = start_file("a", LITERAL("\xFF\xD8\xFF\xC2\0\x0B\x08\x30\0\x30\0\1\1\x11\0"));
    add_repeated(file, LITERAL("\xFF\xDA\0\x08\1\1\0\0\0\0\xFF\0\xFF\xD0\xFF"), 101);
    fclose(file);
    assert_refused_cheaply(loads_image, "a", WK_UNSUPPORTED, "more scans than the limit of 100");
    assert_refused_cheaply(resizes, "", WK_UNSUPPORTED, "178956970");
}

static bool makes_tensor(const char *path) {
    (void)path;
    return wk_check(wk_zeros(wk_device_open("cpu"), WK_F32, WK_SHAPE(9, 9, 9, 9, 9, 9, 9, 9, 9))) == WK_OK;
}

static void tensors(void **state) {
    (void)state;
    assert_refused_cheaply(makes_tensor, "", WK_INVALID, "rank");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(safetensors),
        SCRATCH_TEST(json),
        SCRATCH_TEST(gguf),
        SCRATCH_TEST(pickles),
        SCRATCH_TEST(archives_and_arrays),
        SCRATCH_TEST(nothing_is_saved_that_would_not_open),
        SCRATCH_TEST(images),
        SCRATCH_TEST(tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
