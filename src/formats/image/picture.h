// An image on its way out of a file, and each format's decoder.
#ifndef WICK_FORMATS_IMAGE_PICTURE_H
#define WICK_FORMATS_IMAGE_PICTURE_H

#include <wick/image.h>

enum { WK_CHANNELS = 3, WK_NO_ORIENTATION = -1 };

typedef struct wk_picture {
    const char *name; // for errors
    const uint8_t *data;
    size_t bytes;
    int64_t max_pixels;

    int64_t height;
    int64_t width;
    uint8_t *pixels; // the caller frees them, after a failure too
    int64_t exif_orientation;
    int64_t xmp_orientation;
} wk_picture;

// Checks the size against the limit, and makes room for the pixels, which start black.
wk_status wk_picture_allocate(wk_picture *picture, int64_t height, int64_t width);

// These fill in the pixels as they are stored, and note the orientation.
wk_status wk_decode_jpeg(wk_picture *picture);
wk_status wk_decode_png(wk_picture *picture);
wk_status wk_decode_webp(wk_picture *picture);

// These note the first orientation that they meet. Metadata that makes no sense is passed over.
wk_status wk_note_exif(wk_picture *picture, const uint8_t *data, size_t bytes);
void wk_note_xmp(wk_picture *picture, const void *text, size_t bytes);

// Follows EXIF's orientation or, where there is none, XMP's.
wk_status wk_turn_upright(wk_picture *picture);

#endif
