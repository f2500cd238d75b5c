// Decoding PNG with libpng. Its failures jump back to `guarded`.
#include <ctype.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <png.h>

#include "core/array.h"
#include "formats/image/picture.h"
#include "formats/library.h"

// Each may inflate to libpng's limit of 8 MB. Later ones are passed over.
enum { MOST_TEXTS = 128 };

// clang-format off
#define FUNCTIONS(X)                                                                                                   \
    X(png_create_read_struct_2) X(png_create_info_struct) X(png_destroy_read_struct) X(png_get_error_ptr)              \
    X(png_set_read_fn) X(png_set_user_limits) X(png_set_chunk_cache_max) X(png_set_keep_unknown_chunks)                \
    X(png_read_info) X(png_get_IHDR) X(png_set_expand) X(png_set_strip_16) X(png_set_strip_alpha)                      \
    X(png_set_gray_to_rgb) X(png_set_interlace_handling) X(png_read_update_info) X(png_read_row) X(png_read_end)       \
    X(png_set_read_user_chunk_fn) X(png_get_text) X(png_get_mem_ptr)
// clang-format on

static struct { FUNCTIONS(WK_FUNCTION_FIELD) } png;

static wk_library library = {.need = "PNG files need libpng",
                             .files = {WK_LIBRARY_FILE("libpng16", 16)},
                             .symbols = FUNCTIONS(WK_FUNCTION_SYMBOL),
                             .functions = &png};

typedef struct decoder {
    png_structp state;
    png_infop info;
    wk_picture *picture;
    size_t offset;
    bool ran_out;
    jmp_buf escape;
} decoder;

// libpng passes over a chunk that it has no memory for, and reports any other such failure as damage.
static void *allocate(png_structp state, png_alloc_size_t bytes) {
    decoder *from = png.png_get_mem_ptr(state);
    void *memory = malloc(bytes);
    from->ran_out |= !memory;
    return memory;
}

static void on_error(png_structp state, const char *message) {
    decoder *from = png.png_get_error_ptr(state);
    wk_fail(WK_CORRUPT, "%s is damaged: %s", from->picture->name, message);
    longjmp(from->escape, 1);
}

static void on_warning(png_structp state, const char *message) {
    (void)state;
    (void)message;
}

static void on_read(png_structp state, png_bytep out, size_t bytes) {
    decoder *from = png.png_get_error_ptr(state);
    if (bytes > from->picture->bytes - from->offset) {
        wk_fail(WK_CORRUPT, "%s is cut off", from->picture->name);
        longjmp(from->escape, 1);
    }
    memcpy(out, from->picture->data + from->offset, bytes);
    from->offset += bytes;
}

// libpng's own reader drops an eXIf that starts with JPEG's mark, as some programs write it.
static int on_other_chunk(png_structp state, png_unknown_chunkp chunk) {
    enum { DONE = 1, REFUSED = -1, OPTIONAL_BIT = 0x20 };

    decoder *from = png.png_get_error_ptr(state);
    const bool is_exif = chunk->size && memcmp(chunk->name, "eXIf", 4) == 0;
    if (is_exif && wk_note_exif(from->picture, chunk->data, chunk->size) != WK_OK) longjmp(from->escape, 1);
    return chunk->name[0] & OPTIONAL_BIT ? DONE : REFUSED;
}

static void choose_chunks(decoder *from) {
    static const png_byte wanted[] = "tEXt\0zTXt\0iTXt";
    png.png_set_keep_unknown_chunks(from->state, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png.png_set_keep_unknown_chunks(from->state, PNG_HANDLE_CHUNK_AS_DEFAULT, wanted, sizeof wanted / sizeof "tEXt");
    png.png_set_read_user_chunk_fn(from->state, NULL, on_other_chunk);
    png.png_set_chunk_cache_max(from->state, MOST_TEXTS);
}

// Pillow clips 16-bit grey to 255, though it keeps the high byte of every other kind. Each row starts with its values.
static void spread_deep_grey(const wk_picture *picture) {
    for (int64_t y = 0; y < picture->height; y++) {
        uint8_t *row = picture->pixels + y * picture->width * WK_CHANNELS;
        for (int64_t x = picture->width - 1; x >= 0; x--)
            memset(row + x * WK_CHANNELS, row[2 * x] ? UINT8_MAX : row[2 * x + 1], WK_CHANNELS);
    }
}

static void read_rows(decoder *from, bool is_deep_grey) {
    if (!is_deep_grey) {
        png.png_set_expand(from->state);
        png.png_set_strip_16(from->state);
        png.png_set_strip_alpha(from->state);
        png.png_set_gray_to_rgb(from->state);
    }
    const int passes = png.png_set_interlace_handling(from->state);
    png.png_read_update_info(from->state, from->info);

    const wk_picture *picture = from->picture;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < picture->height; y++)
            png.png_read_row(from->state, picture->pixels + y * picture->width * WK_CHANNELS, NULL);
    if (is_deep_grey) spread_deep_grey(picture);
}

// ImageMagick's form: an empty line, the profile's name, its size, and then lines of hexadecimal.
static wk_status note_spelled_exif(wk_picture *picture, const char *text) {
    for (int line = 0; text && line < 3; line++) text = strchr(text + (line > 0), '\n');
    if (!text) return WK_OK;

    uint8_t *data = malloc(strlen(text));
    if (!data) return wk_fail_host_memory();

    size_t bytes = 0;
    for (text++; isxdigit((unsigned char)text[0]) && text[1]; text += 2 + (text[2] == '\n'))
        data[bytes++] = (uint8_t)strtol((const char[]){text[0], text[1], '\0'}, NULL, 16);

    const wk_status status = wk_note_exif(picture, data, bytes);
    free(data);
    return status;
}

static wk_status read_texts(decoder *from) {
    wk_status status = WK_OK;
    png_textp texts = NULL;
    const int count = png.png_get_text(from->state, from->info, &texts, NULL);
    for (int i = 0; status == WK_OK && i < count; i++) {
        const char *text = texts[i].text;
        if (strcmp(texts[i].key, "XML:com.adobe.xmp") == 0) wk_note_xmp(from->picture, text, strlen(text));
        if (strcmp(texts[i].key, "Raw profile type exif") == 0) status = note_spelled_exif(from->picture, text);
    }
    return status;
}

static wk_status decode(decoder *from) {
    from->state = png.png_create_read_struct_2(PNG_LIBPNG_VER_STRING, from, on_error, on_warning, from, allocate, NULL);
    from->info = png.png_create_info_struct(from->state);
    if (!from->info) return wk_fail_host_memory();

    png.png_set_read_fn(from->state, from, on_read);
    png.png_set_user_limits(from->state, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    choose_chunks(from);
    png.png_read_info(from->state, from->info);

    png_uint_32 width;
    png_uint_32 height;
    int depth;
    int kind;
    png.png_get_IHDR(from->state, from->info, &width, &height, &depth, &kind, NULL, NULL, NULL);
    const wk_status status = wk_picture_allocate(from->picture, height, width);
    if (status != WK_OK) return status;

    // The metadata may follow the pixels.
    read_rows(from, depth == 16 && kind == PNG_COLOR_TYPE_GRAY);
    png.png_read_end(from->state, from->info);
    return read_texts(from);
}

static wk_status guarded(decoder *from) {
    if (setjmp(from->escape)) return wk_last_status();
    return decode(from);
}

wk_status wk_decode_png(wk_picture *picture) {
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    decoder from = {.picture = picture};
    const wk_status status = guarded(&from);
    png.png_destroy_read_struct(&from.state, &from.info, NULL);
    return from.ran_out ? wk_fail(WK_NO_MEMORY, "out of memory while decoding %s", picture->name) : status;
}
