// Prints results as JSON, and the progress of downloads.
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <utf8proc.h>

#include "signals.h"

// Each is opened the wrong way round, so that using it fails as it would have.
void reserve_standard_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

wk_status flush_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return WK_OK;

    // The stream stays failed, and by a later call errno may be about something else.
    static int cause;
    if (!cause) cause = errno;
    return wk_fail(WK_IO, "cannot write the output: %s",
                   cause == EPIPE ? "the program that was reading it has closed the pipe" : strerror(cause));
}

// json-c copies a string's bytes as they are, but a file's name or its metadata need not be UTF-8. A stray byte gets
// the escape that Python gives it in a file name, so the line is valid and the name can be had back.
static void put_json_line(const char *text) {
    const char *end = text + strlen(text);
    for (const char *at = text; at < end;) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t width = utf8proc_iterate((const utf8proc_uint8_t *)at, end - at, &code);
        if (width > 0) {
            at += width;
            continue;
        }

        fwrite(text, 1, (size_t)(at - text), stdout);
        printf("\\udc%02x", (unsigned char)*at);
        text = ++at;
    }
    puts(text);
}

wk_status print_json(json_object *object) {
    const int style = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = object ? json_object_to_json_string_ext(object, style) : NULL;
    if (text) put_json_line(text);

    const wk_status status = text ? flush_output() : wk_fail(WK_NO_MEMORY, "out of memory");
    json_object_put(object);
    return status;
}

void add_json_text(json_object *object, const char *key, const char *text) {
    json_object_object_add(object, key, json_object_new_string(text));
}

void add_json_integer(json_object *object, const char *key, int64_t value) {
    json_object_object_add(object, key, json_object_new_int64(value));
}

void add_json_ids(json_object *object, const char *key, const int32_t *ids, size_t count) {
    json_object *array = json_object_new_array();
    for (size_t i = 0; i < count; i++) json_object_array_add(array, json_object_new_int(ids[i]));
    json_object_object_add(object, key, array);
}

void add_json_number(json_object *object, const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    json_object_object_add(object, key, isfinite(value) ? json_object_new_double_s(value, text) : NULL);
}

size_text describe_size(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++) bytes /= 1024;

    size_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
    return result;
}

static bool bar_is_drawn;

void clear_progress(void) {
    if (bar_is_drawn) fputs("\r\033[K", stderr);
    bar_is_drawn = false;
}

void show_status(const char *text) {
    if (!isatty(STDERR_FILENO)) return;
    fprintf(stderr, "\r%s\033[K", text);
    bar_is_drawn = true;
}

static void draw_bar(const char *name, int64_t done, int64_t total) {
    enum { WIDTH = 20 };
    char bar[WIDTH + 1] = "";
    const double share = total > 0 ? (double)done / (double)total : 0;
    for (int i = 0; i < WIDTH; i++) bar[i] = i < (int)(share * WIDTH) ? '#' : '.';

    // Under 80 columns, since a line that wraps cannot be drawn over.
    fprintf(stderr, "\r%.32s [%s] %s", name, bar, describe_size((double)done).text);
    if (total > 0) fprintf(stderr, " / %s", describe_size((double)total).text);
    fputs("\033[K", stderr);
    bar_is_drawn = true;
}

bool show_progress(void *context, const char *file, int64_t done, int64_t total) {
    enum { LARGE_FILE = 16 << 20 };
    (void)context;

    // A shard's name comes from the model's index, and must not steer the terminal.
    char name[128];
    snprintf(name, sizeof name, "%s", file);
    for (char *letter = name; *letter; letter++)
        if ((unsigned char)*letter < ' ') *letter = '?';

    // A download stops at its next report, and then says that it can be resumed.
    static bool under_way;
    if (under_way != (done != total)) (under_way ? end_keeping_work : begin_keeping_work)();
    under_way = done != total;

    if (under_way) {
        if (isatty(STDERR_FILENO)) draw_bar(name, done, total);
        return !is_interrupted();
    }

    clear_progress();
    if (total >= LARGE_FILE) fprintf(stderr, "Downloaded %s (%s)\n", name, describe_size((double)total).text);
    return true;
}
