// Images that are cut off, damaged or too large, and wrong calls. tests/parity compares sound ones with Pillow.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <wick/wick.h>

#include "../hub/scratch.h"

enum { ROOM = 1 << 14 };

// Each is stored 5 wide and 3 high, and stands upright after a quarter turn.
static const char *const files[] = {FIXTURES "turned.png", FIXTURES "turned.webp", FIXTURES "turned.jpg",
                                    FIXTURES "progressive.jpg"};
enum { FILES = sizeof files / sizeof *files };

static void assert_refused(wk_tensor *result, wk_status status, const char *words) {
    assert_int_equal(wk_check(result), status);
    assert_error(status, words);
    wk_release(result);
}

static void images_stand_upright(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        uint8_t pixels[5][3][3];
        wk_tensor *image = wk_image_load(files[i], NULL);
        assert_int_equal(wk_size(image, 0), 5);
        assert_int_equal(wk_read(image, pixels, sizeof pixels), WK_OK);
        for (int y = 0; y < 5; y++)
            for (int x = 0; x < 3; x++) assert_int_equal(pixels[y][x][1], 15 * (5 * (2 - x) + y) + 5);
        wk_release(image);
    }
}

static void every_cut_is_refused(void **state) {
    (void)state;
    for (int i = 0; i < FILES; i++) {
        char data[ROOM];
        const size_t bytes = read_bytes(files[i], data, sizeof data);

        // A JPEG's last two bytes only mark its end.
        for (size_t kept = 12; kept < bytes - 2; kept++)
            assert_refused(wk_image_decode(data, kept, NULL), WK_CORRUPT, "cut off");
    }
}

static void damage_gives_pixels_or_an_error_and_prints_nothing(void **state) {
    (void)state;
    const int errors = dup(STDERR_FILENO);
    FILE *printed = fopen("printed", "w");
    assert_true(errors >= 0 && printed && dup2(fileno(printed), STDERR_FILENO) >= 0);

    int wrong = 0;
    for (int i = 0; i < FILES; i++) {
        uint8_t data[ROOM];
        const size_t bytes = read_bytes(files[i], data, sizeof data);
        for (size_t bit = 0; bit < 8 * bytes; bit += 3) {
            data[bit / 8] ^= 1 << bit % 8;
            wk_tensor *image = wk_image_decode(data, bytes, WK_OPTIONS(wk_image_options, .max_pixels = 10000));
            const wk_status status = wk_check(image);
            wrong += status == WK_OK ? wk_size(image, 2) != 3 : status != WK_CORRUPT && status != WK_UNSUPPORTED;
            wk_release(image);
            data[bit / 8] ^= 1 << bit % 8;
        }
    }

    dup2(errors, STDERR_FILENO);
    close(errors);
    fclose(printed);
    assert_int_equal(wrong, 0);
    assert_int_equal(file_size("printed"), 0);
}

static void limits_hold(void **state) {
    (void)state;
    for (int i = 0; i < FILES; i++) {
        wk_tensor *image = wk_image_load(files[i], WK_OPTIONS(wk_image_options, .max_pixels = 15));
        assert_int_equal(wk_check(image), WK_OK);
        wk_release(image);
        assert_refused(wk_image_load(files[i], WK_OPTIONS(wk_image_options, .max_pixels = 14)), WK_UNSUPPORTED,
                       "has 5 x 3 pixels; the limit is 14");
    }

    char data[ROOM];
    size_t bytes = read_bytes(FIXTURES "turned.jpg", data, sizeof data);
    char *frame = memmem(data, bytes, "\xFF\xC0", 2);
    assert_non_null(frame);
    memset(frame + 5, 0x40, 4);
    assert_refused(wk_image_decode(data, bytes, NULL), WK_UNSUPPORTED, "16448 x 16448 pixels; the limit is 178956970");

    // Its first scan, over and over.
    bytes = read_bytes(FIXTURES "progressive.jpg", data, sizeof data) - 2;
    const char *scan = memmem(data, bytes, "\xFF\xDA", 2);
    assert_non_null(scan);
    const size_t length = (size_t)((const char *)memmem(scan, bytes - (size_t)(scan - data), "\xFF\xC4", 2) - scan);
    for (int i = 0; i < 200; i++, bytes += length) memcpy(data + bytes, scan, length);
    assert_refused(wk_image_decode(data, bytes, NULL), WK_UNSUPPORTED, "more scans than the limit");
}

static void other_files_are_named(void **state) {
    (void)state;
    assert_refused(wk_image_load("missing.png", NULL), WK_NOT_FOUND, "missing.png");
    assert_refused(wk_image_load(".", NULL), WK_IO, "not a regular file");
    assert_refused(wk_image_load(NULL, NULL), WK_INVALID, "NULL");
    assert_refused(wk_image_decode(NULL, 0, NULL), WK_CORRUPT, "empty");
    assert_refused(wk_image_decode("\0\0\0\30ftypheic", 12, NULL), WK_UNSUPPORTED, "HEIC");
    write_text("a.jpg", "<html>");
    assert_refused(wk_image_load("a.jpg", NULL), WK_UNSUPPORTED, "a.jpg is an SVG drawing or a web page");
    write_text("a.jpg", "words");
    assert_refused(wk_image_load("a.jpg", NULL), WK_UNSUPPORTED, "a.jpg is not a JPEG, PNG or WebP image");
}

// The sanitizers watch the edges of the buffers.
static void a_flat_image_stays_flat_at_any_size(void **state) {
    (void)state;
    static const int64_t sides[] = {1, 2, 5, 6, 17, 203};
    enum { SIDES = sizeof sides / sizeof *sides };
    wk_device *cpu = wk_device_open("cpu");

    for (int i = 0; i < SIDES * SIDES * SIDES * 2; i++) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *colour = wk_from_data(cpu, WK_U8, WK_SHAPE(3), (uint8_t[]){0, 100, 255});
        wk_tensor *image = wk_expand(colour, WK_SHAPE(sides[i % SIDES], sides[i / SIDES % SIDES], 3));
        const int64_t side = sides[i / SIDES / SIDES % SIDES];
        wk_tensor *resized = wk_image_resize(image, WK_OPTIONS(wk_image_preparation, .height = side, .width = side + 1,
                                                               .like_pillow = i >= SIDES * SIDES * SIDES));
        bool differs = true;
        assert_int_equal(wk_read(wk_any(wk_ne(resized, colour), WK_ALL_AXES, false), &differs, sizeof differs), WK_OK);
        assert_false(differs);
        wk_scope_end(scope);
    }
}

static void wrong_preparations_are_refused(void **state) {
    (void)state;
    wk_device *cpu = wk_device_open("cpu");
    wk_tensor *image = wk_zeros(cpu, WK_U8, WK_SHAPE(1, 100000, 3));
#define PREPARED(...) wk_image_prepare(image, cpu, WK_OPTIONS(wk_image_preparation, __VA_ARGS__))
    assert_refused(PREPARED(.height = 3), WK_INVALID, "must be positive");
    assert_refused(PREPARED(.crop_height = 3, .crop_width = -1), WK_INVALID, "must be positive");
    assert_refused(PREPARED(.height = INT64_MAX, .width = INT64_MAX), WK_UNSUPPORTED, "the limit is");
    assert_refused(PREPARED(.shortest_edge = 224), WK_UNSUPPORTED, "the limit is");
    assert_refused(PREPARED(.filter = 2), WK_INVALID, "no filter 2");
    assert_refused(PREPARED(.dtype = WK_I32), WK_INVALID, "i32");
    assert_refused(PREPARED(.mean = {0, NAN, 0}), WK_INVALID, "finite");
    assert_refused(wk_image_prepare(image, NULL, NULL), WK_INVALID, "device");
    wk_release(image);

    image = wk_zeros(cpu, WK_U8, WK_SHAPE(3, 4, 4));
    assert_refused(wk_image_resize(image, NULL), WK_INVALID, "[height, width, 3]");
    wk_release(image);

    image = wk_image_load("missing.png", NULL);
    assert_refused(wk_image_prepare(image, cpu, NULL), WK_NOT_FOUND, "missing.png");
    wk_release(image);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(images_stand_upright),
        SCRATCH_TEST(every_cut_is_refused),
        SCRATCH_TEST(damage_gives_pixels_or_an_error_and_prints_nothing),
        SCRATCH_TEST(limits_hold),
        SCRATCH_TEST(other_files_are_named),
        SCRATCH_TEST(a_flat_image_stays_flat_at_any_size),
        SCRATCH_TEST(wrong_preparations_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
