// Preparing an image for a model: the size to resize to, the crop, and the values as floats.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include <wick/interop.h>
#include <wick/views.h>

#include "core/array.h"
#include "core/options.h"
#include "formats/image/resize.h"

static wk_status check_size(const char *function, const char *what, int64_t height, int64_t width) {
    if (height <= 0 || width <= 0)
        return wk_fail(WK_INVALID, "%s: %s is %" PRId64 " x %" PRId64 "; both sides must be positive", function, what,
                       width, height);
    if (height <= WK_MAX_IMAGE_PIXELS / width) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s: %s is %" PRId64 " x %" PRId64 " pixels; the limit is %d in all", function, what,
                   width, height, WK_MAX_IMAGE_PIXELS);
}

static wk_status read_settings(const char *function, wk_image_preparation *how, const wk_image_preparation *given) {
    wk_status status = wk_read_options(function, how, sizeof *how, given);
    if (status == WK_OK && (how->height || how->width))
        status = check_size(function, "the size", how->height, how->width);
    if (status == WK_OK && how->shortest_edge)
        status = check_size(function, "the least size", how->shortest_edge, how->shortest_edge);
    if (status == WK_OK && (how->crop_height || how->crop_width))
        status = check_size(function, "the crop", how->crop_height, how->crop_width);
    if (status != WK_OK) return status;

    if (how->filter != WK_IMAGE_BICUBIC && how->filter != WK_IMAGE_BILINEAR)
        return wk_fail(WK_INVALID, "%s: there is no filter %d", function, (int)how->filter);
    if (!how->dtype) how->dtype = WK_F32;
    if (how->dtype < WK_F16 || how->dtype > WK_F64)
        return wk_fail(WK_INVALID, "%s: the dtype must be a float, not %s", function, wk_dtype_name(how->dtype));

    if (how->rescale == 0) how->rescale = 1.0 / 255;
    for (int channel = 0; channel < WK_CHANNELS; channel++) {
        if (how->std[channel] == 0) how->std[channel] = 1;
        if (!isfinite(how->rescale + how->mean[channel] + how->std[channel]))
            return wk_fail(WK_INVALID, "%s: rescale, mean and std must be finite", function);
    }
    return WK_OK;
}

// The pixels last as long as the open scope.
static wk_status raster_of(const char *function, wk_tensor *image, wk_raster *raster) {
    if (!image) return wk_fail(WK_INVALID, "%s: the image is NULL", function);
    if (wk_check(image) != WK_OK) return wk_last_status();
    if (wk_dtype_of(image) != WK_U8 || wk_rank(image) != 3 || wk_size(image, 2) != WK_CHANNELS || !wk_numel(image))
        return wk_fail(WK_INVALID, "%s: an image is a u8 tensor of [height, width, 3] that is not empty", function);

    void *pixels = NULL;
    const wk_status status = wk_address_of(wk_contiguous(wk_to(image, wk_device_open("cpu"))), &pixels);
    *raster = (wk_raster){pixels, wk_size(image, 0), wk_size(image, 1)};
    return status;
}

static wk_raster resized_size(const wk_raster *from, const wk_image_preparation *how) {
    const int64_t edge = how->shortest_edge;
    if (how->height) return (wk_raster){.height = how->height, .width = how->width};
    if (!edge) return (wk_raster){.height = from->height, .width = from->width};
    if (from->width <= from->height) return (wk_raster){.height = edge * from->height / from->width, .width = edge};
    return (wk_raster){.height = edge, .width = edge * from->width / from->height};
}

// Where a side of the crop starts in the image. Pillow's processors put an odd row of padding first, the others last.
static int64_t crop_start(int64_t side, int64_t kept, bool like_pillow) {
    return side >= kept ? (side - kept) / 2 : -((kept - side + like_pillow) / 2);
}

static wk_status crop(wk_raster *image, const wk_image_preparation *how) {
    const wk_raster kept = {calloc((size_t)(how->crop_height * how->crop_width), WK_CHANNELS), how->crop_height,
                            how->crop_width};
    const int64_t top = crop_start(image->height, kept.height, how->like_pillow);
    const int64_t left = crop_start(image->width, kept.width, how->like_pillow);
    const int64_t columns = image->width < kept.width ? image->width : kept.width;

    for (int64_t y = top < 0 ? -top : 0; kept.pixels && y < kept.height && top + y < image->height; y++)
        memcpy(kept.pixels + (y * kept.width + (left < 0 ? -left : 0)) * WK_CHANNELS,
               image->pixels + ((top + y) * image->width + (left < 0 ? 0 : left)) * WK_CHANNELS,
               (size_t)columns * WK_CHANNELS);

    free(image->pixels);
    *image = kept;
    return kept.pixels ? WK_OK : wk_fail_host_memory();
}

// The caller frees the pixels. NULL ones mean a failure.
static wk_raster resize_and_crop(const char *function, wk_tensor *image, const wk_image_preparation *how) {
    const wk_scope scope = wk_scope_begin();
    wk_raster from = {0};
    wk_raster to = {0};
    wk_status status = raster_of(function, image, &from);
    if (status == WK_OK && from.pixels) {
        to = resized_size(&from, how);
        status = check_size(function, "the resized image", to.height, to.width);
        if (status == WK_OK) status = check_size(function, "the image at its new width", from.height, to.width);
        if (status == WK_OK) status = wk_resize_raster(&from, &to, how);
        if (status == WK_OK && how->crop_height) crop(&to, how);
    }
    wk_scope_end(scope);
    return to;
}

wk_tensor *wk_image_resize(wk_tensor *image, const wk_image_preparation *preparation) {
    wk_image_preparation how;
    if (read_settings("wk_image_resize", &how, preparation) != WK_OK) return wk_error_tensor();

    const wk_raster result = resize_and_crop("wk_image_resize", image, &how);
    if (!result.pixels) return wk_error_tensor();
    return wk_wrap(wk_device_open("cpu"), WK_U8, WK_SHAPE(result.height, result.width, WK_CHANNELS), result.pixels,
                   result.pixels, free);
}

// Each step rounds where the processors' does. Those on torchvision scale the mean and the std instead of the values.
static float normalized(int value, int channel, const wk_image_preparation *how) {
    const float mean = (float)how->mean[channel];
    const float std = (float)how->std[channel];
    if (how->like_pillow) return ((float)(value * how->rescale) - mean) / std;
    if (mean == 0 && std == 1) return (float)value * (float)how->rescale;

    const float range = (float)(1 / how->rescale);
    return ((float)value - mean * range) / (std * range);
}

static wk_tensor *planes_of(const wk_raster *image, const wk_image_preparation *how) {
    const int64_t count = image->height * image->width;
    float *planes = malloc((size_t)count * WK_CHANNELS * sizeof *planes);
    if (!planes) {
        wk_fail_host_memory();
        return wk_error_tensor();
    }

    for (int channel = 0; channel < WK_CHANNELS; channel++) {
        float values[UINT8_MAX + 1];
        for (int value = 0; value <= UINT8_MAX; value++) values[value] = normalized(value, channel, how);
        for (int64_t i = 0; i < count; i++)
            planes[channel * count + i] = values[image->pixels[i * WK_CHANNELS + channel]];
    }
    return wk_wrap(wk_device_open("cpu"), WK_F32, WK_SHAPE(WK_CHANNELS, image->height, image->width), planes, planes,
                   free);
}

wk_tensor *wk_image_prepare(wk_tensor *image, wk_device *device, const wk_image_preparation *preparation) {
    wk_image_preparation how;
    if (read_settings("wk_image_prepare", &how, preparation) != WK_OK) return wk_error_tensor();

    const wk_raster resized = resize_and_crop("wk_image_prepare", image, &how);
    if (!resized.pixels) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *planes = planes_of(&resized, &how);
    free(resized.pixels);
    return wk_scope_keep(scope, wk_to(wk_cast(planes, how.dtype), device));
}
