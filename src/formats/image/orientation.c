// Finding an image's orientation in its metadata, and turning its pixels to match.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <libexif/exif-data.h>

#include "core/array.h"
#include "formats/image/picture.h"
#include "formats/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                                                   \
    X(exif_data_new) X(exif_data_unset_option) X(exif_data_load_data) X(exif_data_get_byte_order) X(exif_data_unref)   \
    X(exif_content_get_entry) X(exif_get_short) X(exif_get_long)
// clang-format on

static struct { FUNCTIONS(WK_FUNCTION_FIELD) } exif;

static wk_library library = {.need = "images with EXIF data need libexif",
                             .files = {WK_LIBRARY_FILE("libexif", 12)},
                             .symbols = FUNCTIONS(WK_FUNCTION_SYMBOL),
                             .functions = &exif};

static int64_t orientation_in(ExifData *tags) {
    const ExifEntry *entry = exif.exif_content_get_entry(tags->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (!entry) return WK_NO_ORIENTATION;

    const ExifByteOrder order = exif.exif_data_get_byte_order(tags);
    const bool is_short = entry->format == EXIF_FORMAT_SHORT || entry->format == EXIF_FORMAT_SSHORT;
    const bool is_long = entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG;
    if (is_short && entry->size >= sizeof(ExifShort)) return exif.exif_get_short(entry->data, order);
    return is_long && entry->size >= sizeof(ExifLong) ? exif.exif_get_long(entry->data, order) : 0;
}

// libexif passes over a tag that it has no memory for, so only errno tells.
static bool read_orientation(const uint8_t *block, size_t bytes, int64_t *orientation) {
    errno = 0;
    ExifData *tags = exif.exif_data_new();
    if (!tags) return false;

    exif.exif_data_unset_option(tags, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif.exif_data_load_data(tags, block, (unsigned)bytes);
    const bool is_whole = errno != ENOMEM;
    if (is_whole) *orientation = orientation_in(tags);

    exif.exif_data_unref(tags);
    return is_whole;
}

wk_status wk_note_exif(wk_picture *picture, const uint8_t *data, size_t bytes) {
    enum { LARGEST_BLOCK = 1 << 16 }; // libexif looks no further
    static const char mark[] = "Exif\0";

    if (picture->exif_orientation != WK_NO_ORIENTATION) return WK_OK;
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    // libexif needs the mark that a JPEG has. Writers of the other formats disagree on it.
    for (; bytes >= sizeof mark && memcmp(data, mark, sizeof mark) == 0; bytes -= sizeof mark) data += sizeof mark;
    if (bytes > LARGEST_BLOCK) bytes = LARGEST_BLOCK;
    uint8_t *block = malloc(sizeof mark + bytes);
    if (!block) return wk_fail_host_memory();
    memcpy(block, mark, sizeof mark);
    memcpy(block + sizeof mark, data, bytes);

    // A malloc that succeeds may set errno too, but hardly twice.
    bool is_read = false;
    for (int tries = 0; tries < 2 && !is_read; tries++)
        is_read = read_orientation(block, sizeof mark + bytes, &picture->exif_orientation);
    free(block);
    return is_read ? WK_OK : wk_fail_host_memory();
}

// The value is an attribute or an element.
void wk_note_xmp(wk_picture *picture, const void *text, size_t bytes) {
    static const char *const leads[] = {"tiff:Orientation=\"", "tiff:Orientation>"};

    for (size_t i = 0; picture->xmp_orientation == WK_NO_ORIENTATION && bytes && i < sizeof leads / sizeof *leads;
         i++) {
        const size_t length = strlen(leads[i]);
        const uint8_t *found = memmem(text, bytes - 1, leads[i], length);
        if (found && isdigit(found[length])) picture->xmp_orientation = found[length] - '0';
    }
}

// Tiles keep the rows that a quarter turn reads in the cache.
static void gather(const wk_picture *to, const uint8_t *corner, int64_t down, int64_t across) {
    enum { TILE = 64 };

    for (int64_t top = 0; top < to->height; top += TILE) {
        for (int64_t left = 0; left < to->width; left += TILE) {
            const int64_t bottom = top + TILE < to->height ? top + TILE : to->height;
            const int64_t columns = left + TILE < to->width ? TILE : to->width - left;
            for (int64_t y = top; y < bottom; y++) {
                uint8_t *out = to->pixels + (y * to->width + left) * WK_CHANNELS;
                const uint8_t *in = corner + y * down + left * across;
                for (int64_t x = 0; x < columns; x++) memcpy(out + x * WK_CHANNELS, in + x * across, WK_CHANNELS);
            }
        }
    }
}

wk_status wk_turn_upright(wk_picture *picture) {
    // Which corner of the stored image is the upright one's top left, and whether its rows are columns.
    static const struct {
        bool right;
        bool bottom;
        bool swapped;
    } turns[] = {
        [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false}, [5] = {false, false, true},
        [6] = {false, true, true},  [7] = {true, true, true},  [8] = {true, false, true},
    };

    const int64_t orientation =
        picture->exif_orientation == WK_NO_ORIENTATION ? picture->xmp_orientation : picture->exif_orientation;
    if (orientation < 2 || orientation > 8) return WK_OK;

    const wk_picture stored = *picture;
    const int64_t row_bytes = stored.width * WK_CHANNELS;
    const int64_t next_column = turns[orientation].right ? -WK_CHANNELS : WK_CHANNELS;
    const int64_t next_row = turns[orientation].bottom ? -row_bytes : row_bytes;
    const uint8_t *corner = stored.pixels + (turns[orientation].right ? row_bytes - WK_CHANNELS : 0) +
                            (turns[orientation].bottom ? (stored.height - 1) * row_bytes : 0);

    const bool swapped = turns[orientation].swapped;
    const wk_status status =
        wk_picture_allocate(picture, swapped ? stored.width : stored.height, swapped ? stored.height : stored.width);
    if (status == WK_OK) gather(picture, corner, swapped ? next_column : next_row, swapped ? next_row : next_column);
    if (picture->pixels != stored.pixels) free(stored.pixels);
    return status;
}
