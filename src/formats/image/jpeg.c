// Decoding JPEG with libjpeg-turbo. Its failures jump back to `guarded`.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "formats/image/picture.h"
#include "formats/library.h"

// Each scan of a progressive file visits every block, and costs the file only a few bytes.
enum { MOST_SCANS = 100 };

// clang-format off
#define FUNCTIONS(X)                                                                                                   \
    X(jpeg_std_error) X(jpeg_CreateDecompress) X(jpeg_destroy_decompress) X(jpeg_mem_src) X(jpeg_save_markers)         \
    X(jpeg_read_header) X(jpeg_start_decompress) X(jpeg_read_scanlines)
// clang-format on

static struct { FUNCTIONS(WK_FUNCTION_FIELD) } jpeg;

static wk_library library = {.need = "JPEG files need libjpeg-turbo",
#if JPEG_LIB_VERSION >= 80
                             .files = {WK_LIBRARY_FILE("libjpeg", 8)},
#elif JPEG_LIB_VERSION >= 70
                             .files = {WK_LIBRARY_FILE("libjpeg", 7)},
#else
                             .files = {WK_LIBRARY_FILE("libjpeg", 62)},
#endif
                             .symbols = FUNCTIONS(WK_FUNCTION_SYMBOL),
                             .functions = &jpeg};

typedef struct decoder {
    struct jpeg_decompress_struct state;
    struct jpeg_error_mgr errors;
    wk_picture *picture;
    jmp_buf escape;
} decoder;

static void on_error(j_common_ptr state) {
    decoder *from = state->client_data;
    const char *name = from->picture->name;
    char message[JMSG_LENGTH_MAX];
    state->err->format_message(state, message);

    const int code = state->err->msg_code;
    if (code == JWRN_JPEG_EOF)
        wk_fail(WK_CORRUPT, "%s is cut off", name);
    else if (code == JERR_OUT_OF_MEMORY)
        wk_fail(WK_NO_MEMORY, "out of memory while decoding %s", name);
    else if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED || code == JERR_CONVERSION_NOTIMPL)
        wk_fail(WK_UNSUPPORTED, "%s is a kind of JPEG that Wick does not read: %s", name, message);
    else
        wk_fail(WK_CORRUPT, "%s is damaged: %s", name, message);
    longjmp(from->escape, 1);
}

// After these warnings the library would make up pixels. The others are about quirks that many cameras have.
static void on_message(j_common_ptr state, int level) {
    const int code = state->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(state);
}

// Counts by the markers, from the first scan's data on, since decoding so many scans of a large image takes seconds.
static bool has_too_many_scans(const struct jpeg_decompress_struct *state) {
    enum { FIRST_SEGMENT = 0xC0, START_OF_SCAN = 0xDA, FILLER = 0xFF };
    if (!state->progressive_mode && state->comps_in_scan == state->num_components) return false;

    const uint8_t *data = state->src->next_input_byte;
    int scans = 1;
    for (size_t at = 0; at + 3 < state->src->bytes_in_buffer; at++) {
        const uint8_t marker = data[at] == FILLER ? data[at + 1] : 0;
        if (marker == JPEG_EOI) break;
        if (marker < FIRST_SEGMENT || marker == FILLER || (marker >= JPEG_RST0 && marker < JPEG_EOI)) continue;

        scans += marker == START_OF_SCAN;
        at += 1 + (size_t)(data[at + 2] << 8 | data[at + 3]);
    }
    return scans > MOST_SCANS;
}

static bool starts_with(jpeg_saved_marker_ptr marker, const char *mark) {
    return marker->data_length > strlen(mark) && memcmp(marker->data, mark, strlen(mark) + 1) == 0;
}

static wk_status note_orientation(decoder *from) {
    wk_status status = WK_OK;
    for (jpeg_saved_marker_ptr marker = from->state.marker_list; status == WK_OK && marker; marker = marker->next) {
        if (starts_with(marker, "Exif")) status = wk_note_exif(from->picture, marker->data, marker->data_length);
        if (starts_with(marker, "http://ns.adobe.com/xap/1.0/"))
            wk_note_xmp(from->picture, marker->data, marker->data_length);
    }
    return status;
}

// The inks are stored inverted, as Adobe's programs write them: 255 is none.
static void mix_inks(uint8_t *rgb, const uint8_t *inks, int64_t width) {
    for (int64_t x = 0; x < width; x++) {
        const unsigned light = inks[4 * x + 3];
        for (int channel = 0; channel < WK_CHANNELS; channel++)
            rgb[WK_CHANNELS * x + channel] = (uint8_t)((inks[4 * x + channel] * light + 127) / 255);
    }
}

static void read_rows(decoder *from) {
    struct jpeg_decompress_struct *state = &from->state;
    const wk_picture *picture = from->picture;
    const bool has_inks = state->num_components == 4;
    state->out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGB;
    jpeg.jpeg_start_decompress(state);

    JSAMPARRAY inks =
        has_inks ? state->mem->alloc_sarray((j_common_ptr)state, JPOOL_IMAGE, 4 * state->output_width, 1) : NULL;
    while (state->output_scanline < state->output_height) {
        JSAMPROW row = picture->pixels + state->output_scanline * picture->width * WK_CHANNELS;
        jpeg.jpeg_read_scanlines(state, inks ? inks : &row, 1);
        if (inks) mix_inks(row, inks[0], picture->width);
    }
}

static wk_status decode(decoder *from) {
    struct jpeg_decompress_struct *state = &from->state;
    jpeg.jpeg_CreateDecompress(state, JPEG_LIB_VERSION, sizeof *state);
    jpeg.jpeg_mem_src(state, from->picture->data, from->picture->bytes);
    jpeg.jpeg_save_markers(state, JPEG_APP0 + 1, 0xFFFF);
    jpeg.jpeg_read_header(state, TRUE);
    if (has_too_many_scans(state))
        return wk_fail(WK_UNSUPPORTED, "%s has more scans than the limit of %d", from->picture->name, MOST_SCANS);

    wk_status status = wk_picture_allocate(from->picture, state->image_height, state->image_width);
    if (status == WK_OK) status = note_orientation(from);
    if (status == WK_OK) read_rows(from);
    return status;
}

static wk_status guarded(decoder *from) {
    if (setjmp(from->escape)) return wk_last_status();
    return decode(from);
}

wk_status wk_decode_jpeg(wk_picture *picture) {
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    decoder from = {.picture = picture};
    from.state.client_data = &from;
    from.state.err = jpeg.jpeg_std_error(&from.errors);
    from.errors.error_exit = on_error;
    from.errors.emit_message = on_message;

    const wk_status status = guarded(&from);
    jpeg.jpeg_destroy_decompress(&from.state);
    return status;
}
