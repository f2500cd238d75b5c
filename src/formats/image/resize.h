// Resizing an image's bytes.
#ifndef WICK_FORMATS_IMAGE_RESIZE_H
#define WICK_FORMATS_IMAGE_RESIZE_H

#include "formats/image/picture.h"

// Packed rows of pixels.
typedef struct wk_raster {
    uint8_t *pixels;
    int64_t height;
    int64_t width;
} wk_raster;

// Gives `to`, whose size is set, new pixels that the caller frees. Of `how`, only the filter and the rounding count.
wk_status wk_resize_raster(const wk_raster *from, wk_raster *to, const wk_image_preparation *how);

#endif
