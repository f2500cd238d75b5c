// Events are gathered in a buffer, which is written with the document's closing brackets after it. The next write
// starts on top of those, so a process that is killed leaves a file that opens. No number here has a fraction for
// printf to format, whose decimal point would follow the locale.
#include "core/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/array.h"

// An event's texts take six times their length at most once they are escaped.
enum { FULL_BYTES = 64 << 10, EVENT_BYTES = 8 << 10 };
_Static_assert(6 * sizeof(wk_call_text) + 1024 <= EVENT_BYTES, "the longest event must fit");

static const char opening[] = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
static const char closing[] = "\n]}\n";

struct wk_trace_file {
    char *path;
    int descriptor;
    pid_t process;
    int64_t origin;
    int error;   // the first errno
    off_t saved; // where the closing brackets start in the file
    size_t used;
    char buffer[FULL_BYTES + EVENT_BYTES + sizeof closing];
};

static int write_at(int descriptor, const char *data, size_t bytes, off_t offset) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = pwrite(descriptor, data + done, bytes - done, offset + (off_t)done);
        if (written < 0 && errno != EINTR) return errno;
        if (written > 0) done += (size_t)written;
    }
    return 0;
}

// The child of a fork has a copy of the buffer, which is not for it to write.
static void save(wk_trace_file *file) {
    const size_t bytes = file->used;
    file->used = 0;
    if (file->error || file->process != getpid()) return;

    memcpy(file->buffer + bytes, closing, strlen(closing));
    file->error = write_at(file->descriptor, file->buffer, bytes + strlen(closing), file->saved);
    if (!file->error)
        file->saved += (off_t)bytes;
    else if (ftruncate(file->descriptor, file->saved ? file->saved + (off_t)strlen(closing) : 0) == 0 && file->saved)
        write_at(file->descriptor, closing, strlen(closing), file->saved);
}

static WK_PRINTF(2) void print(wk_trace_file *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    file->used += (size_t)vsnprintf(file->buffer + file->used, sizeof file->buffer - file->used, format, arguments);
    va_end(arguments);
}

// The length of the UTF-8 character of several bytes at `text`, or 0 if there is none.
static size_t character_bytes(const unsigned char *text) {
    const size_t bytes = *text < 0xc2 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : *text < 0xf5 ? 4 : 0;
    for (size_t i = 1; i < bytes; i++)
        if ((text[i] & 0xc0) != 0x80) return 0;

    // The second byte gives away a form that is too long, a surrogate, and a value past the last.
    const unsigned lowest = *text == 0xe0 ? 0xa0 : *text == 0xf0 ? 0x90 : 0x80;
    const unsigned highest = *text == 0xed ? 0x9f : *text == 0xf4 ? 0x8f : 0xbf;
    return bytes && text[1] >= lowest && text[1] <= highest ? bytes : 0;
}

static void print_text(wk_trace_file *file, const char *before, const char *text) {
    print(file, "%s\"", before);
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        const bool plain = *next >= ' ' && *next < 0x7f && *next != '"' && *next != '\\';
        const size_t bytes = plain ? 1 : character_bytes(next);
        for (size_t i = 0; i < bytes; i++) file->buffer[file->used++] = (char)next[i];
        if (!bytes) print(file, "\\u%04x", *next < 0x80 ? *next : 0xfffd);
        next += bytes ? bytes : 1;
    }
    file->buffer[file->used++] = '"';
}

static void print_microseconds(wk_trace_file *file, const char *key, int64_t nanoseconds) {
    if (nanoseconds < 0) nanoseconds = 0;
    print(file, ",\"%s\":%" PRId64 ".%03d", key, nanoseconds / 1000, (int)(nanoseconds % 1000));
}

static bool begin_event(wk_trace_file *file, char phase, uint64_t track) {
    if (!file || file->error) return false;

    if (file->used >= FULL_BYTES) save(file);
    print(file, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%" PRIu64, phase, (int)file->process, track);
    return true;
}

void wk_write_event(wk_trace_file *file, const wk_trace_event *event) {
    if (!begin_event(file, 'X', event->track)) return;

    print_text(file, ",\"name\":", event->name);
    print_text(file, ",\"cat\":", event->category);
    print_microseconds(file, "ts", event->stretch.start - file->origin);
    print_microseconds(file, "dur", event->stretch.end - event->stretch.start);
    if (event->device) {
        print(file, ",\"args\":{\"id\":%" PRIu64 ",\"device\":\"%s\"", event->id, wk_device_name(event->device));
        if (event->operands) print_text(file, ",\"operands\":", event->operands);
        if (event->cost) print(file, ",\"bytes\":%.0f,\"flops\":%.0f", event->cost->bytes, event->cost->flops);
        print(file, "}");
    }
    print(file, "}");
}

void wk_write_track_name(wk_trace_file *file, uint64_t track, const char *name) {
    if (!begin_event(file, 'M', track)) return;

    print_text(file, ",\"name\":\"thread_name\",\"args\":{\"name\":", name);
    print(file, "}}");
}

void wk_write_memory(wk_trace_file *file, const wk_device *device, size_t used, size_t cached) {
    if (!begin_event(file, 'C', 0)) return;

    print_microseconds(file, "ts", wk_trace_now() - file->origin);
    print(file, ",\"name\":\"memory %s\",\"args\":{\"used\":%zu,\"cached\":%zu}}", wk_device_name(device), used,
          cached);
}

// A flag that was taken for a switch may have swallowed the name of a model.
static bool holds_other_data(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return false;

    char start[sizeof opening - 1];
    const ssize_t bytes = pread(descriptor, start, sizeof start, 0);
    return bytes < 0 || memcmp(start, opening, (size_t)bytes) != 0;
}

// The lock keeps a second process from emptying a trace that is being written.
static int start(wk_trace_file *file) {
    file->descriptor = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (file->descriptor < 0) return errno;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return errno;
    if (holds_other_data(file->descriptor)) return EEXIST;
    if (ftruncate(file->descriptor, 0) != 0 && errno != EINVAL) return errno;

    print(file, "%s", opening);
    print(file, "{\"ph\":\"M\",\"pid\":%d,\"tid\":0,\"name\":\"process_name\",\"args\":{\"name\":\"wick %s\"}}",
          (int)file->process, wk_version());
    save(file);
    return file->error;
}

wk_trace_file *wk_trace_file_open(const char *path) {
    wk_trace_file *file = calloc(1, sizeof *file);
    if (file) file->path = strdup(path);
    if (!file || !file->path) {
        free(file);
        wk_fail_host_memory();
        return NULL;
    }

    file->process = getpid();
    file->origin = wk_trace_now();
    file->error = start(file);
    if (!file->error) return file;

    wk_trace_file_close(file);
    return NULL;
}

wk_status wk_trace_file_close(wk_trace_file *file) {
    if (!file) return WK_OK;

    save(file);

    // Closing alone would leave the lock held by any child that was forked meanwhile.
    if (file->descriptor >= 0 && file->process == getpid()) flock(file->descriptor, LOCK_UN);
    if (file->descriptor >= 0 && close(file->descriptor) != 0 && !file->error) file->error = errno;

    const char *reason = file->error == EWOULDBLOCK ? "another process is writing it"
                         : file->error == EEXIST    ? "it exists, and is not one of Wick's traces"
                         : file->error == ESPIPE    ? "it is a pipe or a terminal, and a file is needed"
                                                    : strerror(file->error);
    const wk_status status = file->error ? wk_fail(WK_IO, "cannot write the trace %s: %s%s", file->path, reason,
                                                   file->saved ? "; it holds only the events before that" : "")
                                         : WK_OK;
    free(file->path);
    free(file);
    return status;
}
