// Telling an image's format, and turning the file into a tensor.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "formats/image/picture.h"
#include "formats/read_file.h"

enum { LARGEST_FILE = 1 << 30 };

#define CONVERT_IT "; Wick reads JPEG, PNG and WebP"

// What people give in place of an image that Wick reads.
static const struct {
    size_t offset;
    const char *mark;
    const char *what;
} others[] = {
    {0, "GIF8", "a GIF image" CONVERT_IT},
    {0, "BM", "a BMP image" CONVERT_IT},
    {0, "II*", "a TIFF or raw image" CONVERT_IT},
    {0, "MM", "a TIFF or raw image" CONVERT_IT},
    {4, "ftypavi", "an AVIF image" CONVERT_IT},
    {4, "ftyp", "a HEIC image or a video" CONVERT_IT},
    {0, "%PDF", "a PDF document" CONVERT_IT},
    {0, "<", "an SVG drawing or a web page" CONVERT_IT},
    {0, "version https://git-lfs", "a Git LFS pointer, not the image; run `git lfs pull` in its folder"},
};

static bool has_mark(const wk_picture *picture, size_t offset, const char *mark) {
    return picture->bytes >= offset + strlen(mark) && memcmp(picture->data + offset, mark, strlen(mark)) == 0;
}

static wk_status decode_by_format(wk_picture *picture) {
    if (picture->bytes == 0) return wk_fail(WK_CORRUPT, "%s is empty", picture->name);
    if (has_mark(picture, 0, "\xFF\xD8\xFF")) return wk_decode_jpeg(picture);
    if (has_mark(picture, 0, "\x89PNG")) return wk_decode_png(picture);
    if (has_mark(picture, 0, "RIFF") && has_mark(picture, 8, "WEBP")) return wk_decode_webp(picture);

    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (has_mark(picture, others[i].offset, others[i].mark))
            return wk_fail(WK_UNSUPPORTED, "%s is %s", picture->name, others[i].what);
    return wk_fail(WK_UNSUPPORTED, "%s is not a JPEG, PNG or WebP image", picture->name);
}

wk_status wk_picture_allocate(wk_picture *picture, int64_t height, int64_t width) {
    if (height * width > picture->max_pixels)
        return wk_fail(WK_UNSUPPORTED, "%s has %" PRId64 " x %" PRId64 " pixels; the limit is %" PRId64 " in all",
                       picture->name, width, height, picture->max_pixels);

    picture->height = height;
    picture->width = width;
    picture->pixels = calloc((size_t)(height * width), WK_CHANNELS);
    return picture->pixels ? WK_OK : wk_fail(WK_NO_MEMORY, "out of memory for the pixels of %s", picture->name);
}

static wk_tensor *decode(const char *name, const void *data, size_t bytes, const wk_image_options *options) {
    wk_picture picture = {.name = name,
                          .data = data,
                          .bytes = bytes,
                          .max_pixels = options->max_pixels ? options->max_pixels : WK_MAX_IMAGE_PIXELS,
                          .exif_orientation = WK_NO_ORIENTATION,
                          .xmp_orientation = WK_NO_ORIENTATION};

    if (decode_by_format(&picture) == WK_OK && wk_turn_upright(&picture) == WK_OK)
        return wk_wrap(wk_device_open("cpu"), WK_U8, WK_SHAPE(picture.height, picture.width, WK_CHANNELS),
                       picture.pixels, picture.pixels, free);
    free(picture.pixels);
    return wk_error_tensor();
}

static wk_status read_options(const char *function, wk_image_options *options, const wk_image_options *given) {
    const wk_status status = wk_read_options(function, options, sizeof *options, given);
    if (status != WK_OK || options->max_pixels >= 0) return status;
    return wk_fail(WK_INVALID, "%s: max_pixels is negative", function);
}

wk_tensor *wk_image_decode(const void *data, size_t bytes, const wk_image_options *given) {
    wk_image_options options;
    wk_status status = read_options("wk_image_decode", &options, given);
    if (!data && bytes) status = wk_fail(WK_INVALID, "wk_image_decode: the data is NULL");
    return status == WK_OK ? decode("the image", data, bytes, &options) : wk_error_tensor();
}

wk_tensor *wk_image_load(const char *path, const wk_image_options *given) {
    wk_image_options options;
    wk_status status = read_options("wk_image_load", &options, given);
    if (!path) status = wk_fail(WK_INVALID, "wk_image_load: the path is NULL");

    char *data;
    size_t bytes;
    if (status != WK_OK || wk_read_file(path, LARGEST_FILE, &data, &bytes) != WK_OK) return wk_error_tensor();

    wk_tensor *image = decode(path, data, bytes, &options);
    free(data);
    return image;
}
