// Decoding WebP with libwebp.
#include <errno.h>

#include <webp/demux.h>

#include "formats/image/picture.h"
#include "formats/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                                                   \
    X(WebPDemuxInternal) X(WebPDemuxDelete) X(WebPDemuxGetI) X(WebPDemuxGetFrame) X(WebPDemuxReleaseIterator)          \
    X(WebPDemuxGetChunk) X(WebPDemuxReleaseChunkIterator) X(WebPDecodeRGBInto)
// clang-format on

static struct { FUNCTIONS(WK_FUNCTION_FIELD) } webp;

// The decoder comes with it.
static wk_library library = {.need = "WebP files need libwebp and its libwebpdemux",
                             .files = {WK_LIBRARY_FILE("libwebpdemux", 2)},
                             .symbols = FUNCTIONS(WK_FUNCTION_SYMBOL),
                             .functions = &webp};

// An animation's frame may cover only part of the canvas. The library has checked that it lies inside.
static wk_status read_first_frame(wk_picture *picture, const WebPDemuxer *chunks) {
    WebPIterator frame;
    errno = 0;
    bool decoded = webp.WebPDemuxGetFrame(chunks, 1, &frame);
    if (decoded) {
        const int64_t start = (frame.y_offset * picture->width + frame.x_offset) * WK_CHANNELS;
        const int64_t room = picture->height * picture->width * WK_CHANNELS - start;
        decoded = webp.WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, picture->pixels + start,
                                         (size_t)room, (int)picture->width * WK_CHANNELS);
    }
    webp.WebPDemuxReleaseIterator(&frame);
    if (!decoded && wk_library_ran_out(picture->name)) return WK_NO_MEMORY;
    return decoded ? WK_OK : wk_fail(WK_CORRUPT, "%s is damaged: its pixels cannot be decoded", picture->name);
}

static wk_status note_orientation(wk_picture *picture, const WebPDemuxer *chunks) {
    WebPChunkIterator found;
    if (webp.WebPDemuxGetChunk(chunks, "XMP ", 1, &found)) wk_note_xmp(picture, found.chunk.bytes, found.chunk.size);
    webp.WebPDemuxReleaseChunkIterator(&found);

    const bool has_exif = webp.WebPDemuxGetChunk(chunks, "EXIF", 1, &found);
    const wk_status status = has_exif ? wk_note_exif(picture, found.chunk.bytes, found.chunk.size) : WK_OK;
    webp.WebPDemuxReleaseChunkIterator(&found);
    return status;
}

// The file's second word counts the bytes that follow it.
static bool is_cut_off(const wk_picture *picture) {
    size_t rest = 0;
    for (int i = 7; i >= 4; i--) rest = rest << 8 | picture->data[i];
    return picture->bytes - 8 < rest;
}

wk_status wk_decode_webp(wk_picture *picture) {
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    const WebPData data = {.bytes = picture->data, .size = picture->bytes};
    errno = 0;
    WebPDemuxer *chunks = webp.WebPDemuxInternal(&data, false, NULL, WEBP_DEMUX_ABI_VERSION);
    if (!chunks && wk_library_ran_out(picture->name)) return WK_NO_MEMORY;
    if (!chunks) return wk_fail(WK_CORRUPT, "%s is %s", picture->name, is_cut_off(picture) ? "cut off" : "damaged");

    wk_status status = wk_picture_allocate(picture, webp.WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT),
                                           webp.WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH));
    if (status == WK_OK) status = read_first_frame(picture, chunks);
    if (status == WK_OK) status = note_orientation(picture, chunks);
    webp.WebPDemuxDelete(chunks);
    return status;
}
