// Images: reading JPEG, PNG and WebP files, and preparing their pixels for a model.
//
// An image is a u8 tensor of [height, width, 3] on the CPU: red, green and blue.
#ifndef WICK_IMAGE_H
#define WICK_IMAGE_H

#include <wick/source.h>
#include <wick/tensor.h>

// The count past which Pillow refuses an image too.
enum { WK_MAX_IMAGE_PIXELS = 178956970 };

typedef struct wk_image_options {
    size_t size;
    int64_t max_pixels; // a larger image is WK_UNSUPPORTED, before memory is taken; WK_MAX_IMAGE_PIXELS by default
} wk_image_options;

// The pixels that transformers' load_image gives: turned upright as the EXIF orientation says, with alpha dropped and
// no colour profile applied. Of an animation, the first frame. The contents tell the format, not the name. An error
// tensor for a file that is missing (WK_NOT_FOUND), cut off or damaged (WK_CORRUPT), or of another format.
WK_API wk_tensor *wk_image_load(const char *path, const wk_image_options *options);

// The same for a file's bytes, which the caller may free as soon as the call returns.
WK_API wk_tensor *wk_image_decode(const void *data, size_t bytes, const wk_image_options *options);

// Both widen as an image shrinks, which is what PyTorch calls antialiasing.
typedef enum wk_image_filter {
    WK_IMAGE_BICUBIC = 0,
    WK_IMAGE_BILINEAR = 1,
} wk_image_filter;

// The steps of transformers' image processors, in their order.
typedef struct wk_image_preparation {
    size_t size;

    // Resize to this height and width or, where they are zero, until the shorter side is `shortest_edge`.
    int64_t height;
    int64_t width;
    int64_t shortest_edge;
    wk_image_filter filter;
    bool like_pillow; // round as Pillow's resize does, and not as torchvision's

    // Keep this much of the middle, with black around an image that is smaller.
    int64_t crop_height;
    int64_t crop_width;

    // Each value becomes (value * rescale - mean) / std. The defaults are 1/255, 0 and 1.
    double rescale;
    double mean[3];
    double std[3];

    wk_dtype dtype; // a float dtype; f32 by default
} wk_image_preparation;

// Overwrites the settings that the source's preprocessor_config.json states, so fill in the model's own defaults first.
// WK_NOT_FOUND if there is no such file, and WK_UNSUPPORTED for a step that Wick lacks. A failure changes nothing.
WK_API wk_status wk_image_read_preparation(wk_source *source, wk_image_preparation *preparation);

// The image after the resize and the crop alone.
WK_API wk_tensor *wk_image_resize(wk_tensor *image, const wk_image_preparation *preparation);

// A model's input: [3, height, width] on the device. The image may be in any layout and on any device.
WK_API wk_tensor *wk_image_prepare(wk_tensor *image, wk_device *device, const wk_image_preparation *preparation);

#endif
