// Captures. Xcode's format is not public, so the document is a folder with one text file, which lists what Metal's
// would hold: the command buffers of one device or queue that were made after the start and committed before the stop.
#include "capture.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "foundation.h"

enum { DEVELOPER_TOOLS = 1, GPU_TRACE_DOCUMENT = 2 };
enum { NOT_SUPPORTED = 1, ALREADY_CAPTURING = 2, INVALID_DESCRIPTOR = 3 };

typedef struct descriptor {
    sim_object object;
    sim_object *target;
    int64_t destination;
    sim_bytes *url;
} descriptor;

static struct {
    sim_object *target; // NULL between captures
    FILE *list;
    int64_t number;
} capture;

static bool is_of_class(const sim_object *object, const char *name) {
    return strcmp(object->type->name, name) == 0;
}

static void set_target(descriptor *self, SIM_SELECTOR, sim_object *target) {
    if (!sim_is_usable(target, "the capture object")) return;
    if (!SIM_RULE(is_of_class(target, "MTLDevice") || is_of_class(target, "MTLCommandQueue"),
                  "the capture object is of class %s, not a device or a queue", target->type->name))
        return;

    sim_hold(target);
    if (self->target) sim_drop(self->target);
    self->target = target;
}

static bool is_destination(int64_t destination) {
    return SIM_RULE(destination == DEVELOPER_TOOLS || destination == GPU_TRACE_DOCUMENT,
                    "%" PRId64 " is not a capture destination", destination);
}

static void set_destination(descriptor *self, SIM_SELECTOR, int64_t destination) {
    if (is_destination(destination)) self->destination = destination;
}

static void set_url(descriptor *self, SIM_SELECTOR, sim_bytes *url) {
    if (!sim_is_a(url, &sim_url_class, "the URL")) return;

    sim_hold(url);
    if (self->url) sim_drop(self->url);
    self->url = url;
}

static void destroy_descriptor(void *object) {
    descriptor *self = object;
    if (self->target) sim_drop(self->target);
    if (self->url) sim_drop(self->url);
}

static const sim_method DESCRIPTOR_METHODS[] = {
    SIM_METHOD_SINCE(10, 15, "setCaptureObject:", set_target),
    SIM_METHOD_SINCE(10, 15, "setDestination:", set_destination),
    SIM_METHOD_SINCE(10, 15, "setOutputURL:", set_url),
    {0},
};
static const sim_class DESCRIPTOR_CLASS = {"MTLCaptureDescriptor", DESCRIPTOR_METHODS, destroy_descriptor};

static void *new_descriptor(__attribute__((unused)) void *self, SIM_SELECTOR) {
    descriptor *made = sim_new(&DESCRIPTOR_CLASS, sizeof *made);
    made->destination = DEVELOPER_TOOLS;
    return made;
}

static const sim_method DESCRIPTOR_CLASS_METHODS[] = {SIM_METHOD_SINCE(10, 15, "new", new_descriptor), {0}};
const sim_class sim_capture_descriptor_metaclass = {"MTLCaptureDescriptor", DESCRIPTOR_CLASS_METHODS, NULL};

// No Xcode is ever attached.
static bool supports(int64_t destination) {
    return sim_settings.capture_enabled && destination == GPU_TRACE_DOCUMENT;
}

static uint64_t supports_destination(__attribute__((unused)) void *self, SIM_SELECTOR, int64_t destination) {
    return sim_bool(is_destination(destination) && supports(destination));
}

static uint64_t is_capturing(void) {
    return sim_bool(capture.target);
}

static uint64_t refuse(void **error, int64_t code, const char *reason) {
    if (error) *error = sim_error("MTLCaptureErrorDomain", code, reason);
    return sim_bool(false);
}

static uint64_t start(__attribute__((unused)) void *self, SIM_SELECTOR, const descriptor *wishes, void **error) {
    if (!sim_is_a(wishes, &DESCRIPTOR_CLASS, "the descriptor")) return sim_bool(false);
    if (!supports(wishes->destination)) return refuse(error, NOT_SUPPORTED, "Capturing is not supported");
    if (capture.target) return refuse(error, ALREADY_CAPTURING, "A capture is in progress");
    if (!wishes->target || !wishes->url) return refuse(error, INVALID_DESCRIPTOR, "No capture object or no URL is set");

    const char *extension = strrchr(wishes->url->bytes, '.');
    if (!extension || strcmp(extension, ".gputrace") != 0)
        return refuse(error, INVALID_DESCRIPTOR, "The URL does not end in .gputrace");

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/simulated.txt", wishes->url->bytes);
    capture.list = mkdir(wishes->url->bytes, 0777) == 0 ? fopen(path, "we") : NULL;
    if (!capture.list) return refuse(error, INVALID_DESCRIPTOR, strerror(errno));

    capture.target = sim_hold(wishes->target);
    capture.number++;
    return sim_bool(true);
}

static void stop(void) {
    if (!SIM_RULE(capture.target, "no capture is in progress")) return;

    fclose(capture.list);
    sim_drop(capture.target);
    capture.target = NULL;
}

void sim_capture_made(sim_command_buffer *buffer) {
    const void *target = capture.target;
    if (target == buffer->queue || target == buffer->queue->device) buffer->capture = capture.number;
}

void sim_capture_committed(const sim_command_buffer *buffer) {
    if (capture.target && buffer->capture == capture.number)
        fprintf(capture.list, "command buffer of %zu commands\n", buffer->commands.count);
}

static const sim_method MANAGER_METHODS[] = {
    SIM_METHOD_SINCE(10, 13, "isCapturing", is_capturing),
    SIM_METHOD_SINCE(10, 15, "supportsDestination:", supports_destination),
    SIM_METHOD_SINCE(10, 15, "startCaptureWithDescriptor:error:", start),
    SIM_METHOD_SINCE(10, 13, "stopCapture", stop),
    {0},
};
static const sim_class MANAGER_CLASS = {"MTLCaptureManager", MANAGER_METHODS, NULL};

// Each is a handle on the one state, and the pool's, so that none counts as a leak.
static void *shared_manager(void) {
    return sim_autorelease(sim_new(&MANAGER_CLASS, sizeof(sim_object)));
}

static const sim_method MANAGER_CLASS_METHODS[] = {SIM_METHOD_SINCE(10, 13, "sharedCaptureManager", shared_manager),
                                                   {0}};
const sim_class sim_capture_manager_metaclass = {"MTLCaptureManager", MANAGER_CLASS_METHODS, NULL};
