// safetensors: values, mappings, damaged files and shards.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#endif

#include <wick/views.h>
#include <wick/weights.h>

#include "hub/scratch.h"

#define FILE_NAME "model.safetensors"
#define INDEX "model.safetensors.index.json"

// Headers are written with ' for ".
#define TENSOR(name, dtype, shape, offsets)                                                                            \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define PAIR "{" TENSOR("b", "F32", "2", "16,24") "," TENSOR("a", "F32", "2,2", "0,16") "}"

static const float values[] = {1.5F, -2, 3, 4, 5, 6.25F};

static size_t copy_json(char *out, const char *json) {
    size_t length = 0;
    for (; json[length]; length++) out[length] = (char)(json[length] == '\'' ? '"' : json[length]);
    return length;
}

// The data, taken from `values`, starts `skew` bytes past a multiple of eight. Returns the file's size.
static size_t write_skewed(const char *path, const char *header, size_t data_bytes, size_t skew) {
    char bytes[1024];
    uint64_t length = copy_json(bytes + 8, header);
    while (length % 8 != skew) bytes[8 + length++] = ' ';

    memcpy(bytes, &length, 8);
    memcpy(bytes + 8 + length, values, data_bytes);
    write_bytes(path, bytes, 8 + length + data_bytes);
    return 8 + length + data_bytes;
}

static size_t write_file(const char *path, const char *header, size_t data_bytes) {
    return write_skewed(path, header, data_bytes, 0);
}

static void write_index(const char *json) {
    char bytes[1024];
    write_bytes(INDEX, bytes, copy_json(bytes, json));
}

static wk_weights *must(wk_weights *weights) {
    if (!weights) fail_msg("%s", wk_last_error());
    return weights;
}

static wk_weights *open_through_source(const char *name) {
    wk_source *source = wk_source_open(name, NULL);
    wk_weights *weights = wk_weights_from_source(source);
    wk_source_close(source);
    return weights;
}

// Releases the tensor.
static void assert_values(wk_tensor *tensor, const float *expected, size_t count) {
    float found[6];
    assert_in_range(count, 0, 6);
    assert_int_equal(wk_read(tensor, found, count * sizeof *found), WK_OK);
    assert_int_equal(wk_numel(tensor), count);
    assert_memory_equal(found, expected, count * sizeof *found);
    wk_release(tensor);
}

static void assert_get_fails(const wk_weights *weights, const char *name, wk_status status, const char *words) {
    wk_tensor *tensor = wk_weights_get(weights, name);
    assert_int_equal(wk_check(tensor), status);
    assert_error(status, words);
    wk_release(tensor);
}

static void assert_refused(const char *path, wk_status status, const char *words) {
    assert_null(wk_weights_open(path));
    assert_error(status, words);
}

static void tensors_are_listed_and_described(void **state) {
    (void)state;
    write_file(FILE_NAME, PAIR, 24);
    wk_weights *weights = must(wk_weights_open(FILE_NAME));

    assert_string_equal(wk_weights_format(weights), "safetensors");
    assert_int_equal(wk_weights_count(weights), 2);
    assert_string_equal(wk_weights_name(weights, 0), "a");
    assert_string_equal(wk_weights_name(weights, 1), "b");
    assert_null(wk_weights_name(weights, 2));
    assert_null(wk_weights_name(weights, -1));

    assert_true(wk_weights_has(weights, "a"));
    assert_string_equal(wk_weights_dtype_name(weights, "a"), "f32");
    assert_int_equal(wk_weights_shape(weights, "a").rank, 2);
    assert_int_equal(wk_weights_bytes(weights, "a"), 16);

    assert_false(wk_weights_has(weights, "c"));
    assert_null(wk_weights_dtype_name(weights, "c"));
    assert_int_equal(wk_weights_shape(weights, "c").rank, -1);
    assert_int_equal(wk_weights_bytes(weights, "c"), -1);
    assert_get_fails(weights, "c", WK_NOT_FOUND, FILE_NAME " has no tensor 'c'");
    assert_get_fails(NULL, "a", WK_INVALID, "NULL");
    wk_weights_close(weights);
}

static void values_are_right_at_every_alignment(void **state) {
    (void)state;
    wk_device *cpu = wk_device_open("cpu");
    for (size_t skew = 0; skew < 8; skew++) {
        write_skewed(FILE_NAME, PAIR, 24, skew);
        wk_weights *weights = must(wk_weights_open(FILE_NAME));
        const size_t used = wk_device_memory(cpu, WK_MEMORY_USED);
        wk_tensor *a = wk_weights_get(weights, "a");
        wk_tensor *b = wk_weights_get(weights, "b");
        wk_weights_close(weights);

        assert_int_equal(wk_device_memory(cpu, WK_MEMORY_USED) > used, skew % sizeof(float) != 0);
        assert_values(a, values, 4);
        assert_values(b, values + 4, 2);
    }
}

static void scalars_empty_tensors_and_metadata_are_read(void **state) {
    (void)state;
    write_file(FILE_NAME,
               "{'__metadata__':{'z':'\\u00e9','format':'pt'},"
               "'one':{'dtype':'F32','shape':[],'data_offsets':[0,4]},"
               "'none':{'dtype':'I64','shape':[3,0],'data_offsets':[0,0]}}",
               4);
    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    assert_values(wk_weights_get(weights, "one"), values, 1);
    assert_values(wk_weights_get(weights, "none"), values, 0);

    assert_int_equal(wk_weights_metadata_count(weights), 2);
    assert_string_equal(wk_weights_metadata_key(weights, 0), "format");
    assert_string_equal(wk_weights_metadata(weights, "z"), "\xC3\xA9");
    assert_null(wk_weights_metadata(weights, "y"));
    wk_weights_close(weights);

    write_file(FILE_NAME, "{}", 0);
    weights = must(wk_weights_open(FILE_NAME));
    assert_int_equal(wk_weights_count(weights), 0);
    assert_false(wk_weights_has(weights, "a"));
    wk_weights_close(weights);
}

static void a_lacking_dtype_fails_only_its_tensor(void **state) {
    (void)state;
    write_file(FILE_NAME, "{" TENSOR("a", "F32", "1", "0,4") "," TENSOR("q", "F8_E4M3", "4", "4,8") "}", 8);
    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    assert_values(wk_weights_get(weights, "a"), values, 1);
    assert_string_equal(wk_weights_dtype_name(weights, "q"), "F8_E4M3");
    assert_get_fails(weights, "q", WK_UNSUPPORTED, "'q' has dtype F8_E4M3");
    wk_weights_close(weights);
}

static void a_write_stays_in_its_tensor(void **state) {
    (void)state;
    const float written[] = {9, 8};
    write_file(FILE_NAME, PAIR, 24);
    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    wk_tensor *changed = wk_weights_get(weights, "b");
    assert_int_equal(wk_write(changed, written, sizeof written), WK_OK);

    // These live and die on the same page.
    assert_values(wk_weights_get(weights, "a"), values, 4);
    assert_values(wk_weights_get(weights, "b"), values + 4, 2);
    assert_values(changed, written, 2);
    wk_weights_close(weights);

    weights = must(wk_weights_open(FILE_NAME));
    assert_values(wk_weights_get(weights, "b"), values + 4, 2);
    wk_weights_close(weights);
}

static int64_t resident_bytes(void) {
#ifdef __APPLE__
    mach_task_basic_info_data_t info;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    assert_int_equal(task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&info, &count), KERN_SUCCESS);
    return (int64_t)info.resident_size;
#else
    char line[256];
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoll(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
#endif
}

static void pages_leave_with_the_last_view(void **state) {
    (void)state;
    enum { BYTES = 32 << 20 };
    const size_t start = write_file(FILE_NAME, "{" TENSOR("big", "U8", "33554432", "0,33554432") "}", 0);
    assert_int_equal(truncate(FILE_NAME, (off_t)start + BYTES), 0);

    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    wk_tensor *tensor = wk_weights_get(weights, "big");
    wk_tensor *view = wk_reshape(tensor, WK_SHAPE(1024, BYTES / 1024));
    wk_release(tensor);

    char *copy = malloc(BYTES);
    assert_int_equal(wk_read(view, copy, BYTES), WK_OK);
    const int64_t before = resident_bytes();
    wk_release(view);
    assert_true(before - resident_bytes() > (int64_t)BYTES * 3 / 4);

    free(copy);
    wk_weights_close(weights);
}

static void offsets_pass_four_gibibytes(void **state) {
    (void)state;
    write_file(FILE_NAME,
               "{'a':{'dtype':'U8','shape':[5000000000],'data_offsets':[0,5000000000]},"
               "'b':{'dtype':'F32','shape':[6],'data_offsets':[5000000000,5000000024]}}",
               0);
    FILE *file = fopen(FILE_NAME, "r+b");
    assert_int_equal(fseeko(file, 5000000000, SEEK_END), 0);
    assert_int_equal(fwrite(values, sizeof values, 1, file), 1);
    fclose(file);

    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    assert_values(wk_weights_get(weights, "b"), values, 6);
    wk_weights_close(weights);
}

static void every_cut_is_noticed(void **state) {
    (void)state;
    size_t size = write_file(FILE_NAME, PAIR, 24);
    wk_weights *weights = must(wk_weights_open(FILE_NAME));
    while (size-- > 0) {
        assert_int_equal(truncate(FILE_NAME, (off_t)size), 0);
        assert_refused(FILE_NAME, WK_CORRUPT, size ? FILE_NAME " is cut off" : "is empty");
    }

    assert_get_fails(weights, "b", WK_IO, "has changed since it was opened");
    wk_weights_close(weights);
}

static void damaged_headers_are_refused(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"{" TENSOR("a", "F32", "3", "0,8") "}", "has 8 bytes, but its shape needs 12"},
        {"{" TENSOR("a", "F32", "1", "0,4") "}", "4 bytes follow its last tensor"},
        {"{" TENSOR("a", "F32", "1", "4,8") "}", "'a' has a gap before it"},
        {"{" TENSOR("a", "F32", "2", "0,8") "," TENSOR("b", "F32", "1", "4,8") "}", "'b' overlaps another"},
        {"{" TENSOR("a", "F32", "1", "0,4") "," TENSOR("a", "F32", "1", "4,8") "}", "gap"},
        {"{" TENSOR("a", "F32", "2", "8,0") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "2", "-8,0") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "2", "0,8,8") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "2", "0,8.0") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "2", "0,18446744073709551624") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "U8", "9223372036854775806", "0,9223372036854775806") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "-1,-2", "0,8") "}", "no valid shape"},
        {"{" TENSOR("a", "F32", "'2'", "0,8") "}", "no valid shape"},
        {"{" TENSOR("a", "F32", "4611686018427387906", "0,8") "}", "shape too large"},
        {"{" TENSOR("a", "F32", "0,4294967296,4294967296", "0,0") "}", "shape too large"},
        {"{'a':{'shape':[2],'data_offsets':[0,8]}}", "no dtype"},
        {"{'a':{'dtype':'F64','data_offsets':[0,8]}}", "no valid shape"},
        {"{'a':null}", "no valid data_offsets"},
        {"{'a':[1]}", "no valid data_offsets"},
        {"{'__metadata__':{'step':1}}", "'step' is not a string"},
        {"{'__metadata__':[]}", "__metadata__"},
        {"{'a':", FILE_NAME},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_file(FILE_NAME, cases[i][0], 8);
        assert_refused(FILE_NAME, WK_CORRUPT, cases[i][1]);
    }

    write_file(FILE_NAME, "{" TENSOR("a", "F32", "1,1,1,1,1,1,1,1,2", "0,8") "}", 8);
    assert_refused(FILE_NAME, WK_UNSUPPORTED, "9 axes; the limit is 8");
    write_bytes(FILE_NAME, "\1\xE1\xF5\5\0\0\0\0{}", 10);
    assert_refused(FILE_NAME, WK_CORRUPT, "100000001 bytes; the limit is 100000000");
}

static void other_kinds_of_file_are_named(void **state) {
    (void)state;
    const struct {
        const char *text;
        wk_status status;
        const char *words;
    } cases[] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n", WK_CORRUPT,
         "Git LFS pointer"},
        {"\xEF\xBB\xBF\r\n<!DOCTYPE html><html></html>", WK_CORRUPT, "HTML"},
        {"tjgg\3 and so on", WK_UNSUPPORTED, "from before GGUF"},
        {"PK\3\4 and so on", WK_CORRUPT, "cut off"},
        {"Entry not found", WK_CORRUPT, "not a safetensors file"},
        {"12345678{}", WK_CORRUPT, "not a safetensors file"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text(FILE_NAME, cases[i].text);
        assert_refused(FILE_NAME, cases[i].status, cases[i].words);
    }

    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", WK_IO, "not a regular file");
    assert_refused(".", WK_IO, "not a regular file");
    assert_refused("missing", WK_NOT_FOUND, "cannot open missing");
    assert_refused("./missing/" INDEX, WK_NOT_FOUND, "missing");
}

static void write_shards(void) {
    write_file("1.safetensors", "{'__metadata__':{'from':'1'}," TENSOR("a", "F32", "3", "0,12") "}", 12);
    write_file("sub/2.safetensors", "{'__metadata__':{'from':'2'}," TENSOR("b", "F32", "2", "0,8") "}", 8);
    write_file("stray.safetensors", PAIR, 24);
    write_index("{'metadata':{},'weight_map':{'b':'sub/2.safetensors','a':'1.safetensors'}}");
}

static void shards_come_from_the_index_alone(void **state) {
    (void)state;
    write_shards();
    write_text("config.json", "{}");

    const char *const names[] = {".", INDEX, "config.json"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        wk_weights *weights = must(open_through_source(names[i]));
        assert_int_equal(wk_weights_count(weights), 2);
        assert_values(wk_weights_get(weights, "a"), values, 3);
        assert_values(wk_weights_get(weights, "b"), values, 2);
        assert_int_equal(wk_weights_metadata_count(weights), 1);
        assert_string_equal(wk_weights_metadata(weights, "from"), "1");
        wk_weights_close(weights);
    }

    wk_weights *chosen = must(open_through_source("stray.safetensors"));
    assert_values(wk_weights_get(chosen, "a"), values, 4);
    wk_weights_close(chosen);
}

static void wrong_indexes_are_refused(void **state) {
    (void)state;
    assert_null(open_through_source("."));
    assert_error(WK_NOT_FOUND, "neither model.safetensors nor pytorch_model.bin");

    write_shards();
    assert_int_equal(unlink("sub/2.safetensors"), 0);
    assert_refused(INDEX, WK_NOT_FOUND, "shard that the index names is missing: ./ has no sub/2.safetensors");

    const char *const cases[][2] = {
        {"{'weight_map':{'a':'1.safetensors','c':'1.safetensors'}}", "'c' in 1.safetensors, which lacks it"},
        {"{'weight_map':{'a':'1.safetensors','b':'stray.safetensors'}}", "'a' is in both"},
        {"{'weight_map':{'a':'../1.safetensors'}}", "not a file inside the model's folder"},
        {"{'weight_map':{'a':'/1.safetensors'}}", "not a file inside the model's folder"},
        {"{'weight_map':{'a':'1.safetensors\\u0000x'}}", "not a file inside the model's folder"},
        {"{'weight_map':{'a':null}}", "not a file inside the model's folder"},
        {"{'weight_map':{}}", "names no tensors"},
        {"{}", "weight_map"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_index(cases[i][0]);
        assert_refused(INDEX, WK_CORRUPT, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(tensors_are_listed_and_described),
        SCRATCH_TEST(values_are_right_at_every_alignment),
        SCRATCH_TEST(scalars_empty_tensors_and_metadata_are_read),
        SCRATCH_TEST(a_lacking_dtype_fails_only_its_tensor),
        SCRATCH_TEST(a_write_stays_in_its_tensor),
        SCRATCH_TEST(pages_leave_with_the_last_view),
        SCRATCH_TEST(offsets_pass_four_gibibytes),
        SCRATCH_TEST(every_cut_is_noticed),
        SCRATCH_TEST(damaged_headers_are_refused),
        SCRATCH_TEST(other_kinds_of_file_are_named),
        SCRATCH_TEST(shards_come_from_the_index_alone),
        SCRATCH_TEST(wrong_indexes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
