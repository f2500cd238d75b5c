// Sending messages to the simulator, and watching for its objections.
#include "client.h"

#include <stdio.h>
#include <string.h>

#include "sim/kernels/kernel.h"

enum { MAX_OWNED = 256, MAX_SETTINGS = 16, EXIT_SKIPPED = 77 };

id device;
id queue;

static void (*volatile const entry)(void) = objc_msgSend;

static struct {
    int64_t mark;
    void *pool;
    id owned[MAX_OWNED];
    int owned_count;
    const char *settings[MAX_SETTINGS];
    int setting_count;
    int objections;
    char objection[1024];
} test;

static bool lacked_compiler;

id send_message(id receiver, message sent) {
    const id *a = sent.arguments;
    return ((id(*)(id, const char *, id, id, id, id, id))entry)(receiver, sel_registerName(sent.selector), a[0], a[1],
                                                                a[2], a[3], a[4]);
}

void *send_for_pointer(id receiver, const char *selector) {
    return ((void *(*)(id, const char *))entry)(receiver, sel_registerName(selector));
}

double send_for_double(id receiver, const char *selector) {
    return ((double (*)(id, const char *))entry)(receiver, sel_registerName(selector));
}

static void note_objection(const char *line, void *context) {
    (void)context;
    test.objections++;
    snprintf(test.objection, sizeof test.objection, "%s", line);
}

void check_objection(const char *text, const char *file, int line) {
    int count = test.objections;
    test.objections = 0;
    if (count == 1 && strstr(test.objection, text)) return;
    print_error("Expected one objection with \"%s\"; got %d: %s\n", text, count, count ? test.objection : "");
    _fail(file, line);
}

static void open_device(void) {
    test.pool = objc_autoreleasePoolPush();
    device = owned((id)MTLCreateSystemDefaultDevice());
    queue = owned(SEND(device, "newCommandQueue"));
}

static void close_device(void) {
    objc_autoreleasePoolPop(test.pool);
    while (test.owned_count > 0) SEND(test.owned[--test.owned_count], "release");
}

int begin_test(void **state) {
    (void)state;
    wk_sim_set_handler(note_objection, NULL);
    test.objections = 0;
    test.mark = wk_sim_read_counters().objects_made;
    open_device();
    return 0;
}

void run_body(void **state) {
    ((const test_body *)*state)->run();
}

int end_test(void **state) {
    (void)state;
    close_device();
    while (test.setting_count > 0) wk_sim_set(test.settings[--test.setting_count], NULL);
    wk_sim_check_leaks(test.mark);
    if (test.objections > 0) print_error("%d unexpected, the last: %s\n", test.objections, test.objection);
    return test.objections > 0 ? -1 : 0;
}

int finish(int failures) {
    if (failures != 0) return 1;
    return lacked_compiler ? EXIT_SKIPPED : 0;
}

void set(const char *name, const char *value) {
    assert_true(test.setting_count < MAX_SETTINGS);
    assert_true(wk_sim_set(name, value));
    test.settings[test.setting_count++] = name;
}

void use_family(const char *family) {
    close_device();
    set("WICK_SIM_FAMILY", family);
    open_device();
}

id owned(id object) {
    assert_true(test.owned_count < MAX_OWNED);
    test.owned[test.owned_count++] = object;
    return object;
}

id string(const char *text) {
    return SEND((id)objc_getClass("NSString"), "stringWithUTF8String:", (id)text);
}

const char *text_of(id string) {
    return send_for_pointer(string, "UTF8String");
}

bool is_yes(id result) {
    return (uint8_t)result == 1;
}

id buffer_of(uint64_t length, uint64_t options) {
    return owned(SEND(device, "newBufferWithLength:options:", length, options));
}

void need_compiler(void) {
    if (sim_compiler()) return;
    lacked_compiler = true;
    print_message("Skipped: no clang++ was found to compile kernels\n");
    skip();
}

id library_of(const char *source, id options, id *error) {
    need_compiler();
    return owned(SEND(device, "newLibraryWithSource:options:error:", string(source), options, (id)error));
}

id function_of(id library, const char *name) {
    return owned(SEND(library, "newFunctionWithName:", string(name)));
}

id precise_options(void) {
    id options = owned(SEND((id)objc_getClass("MTLCompileOptions"), "new"));
    SEND(options, "setLanguageVersion:", MTL_LANGUAGE(3, 1));
    SEND(options, "setFastMathEnabled:", false);
    return options;
}

id pipeline_of(const char *source, const char *name) {
    id error = 0;
    id library = library_of(source, precise_options(), &error);
    if (!library) fail_msg("%s", text_of(SEND(error, "localizedDescription")));
    return owned(SEND(device, "newComputePipelineStateWithFunction:error:", function_of(library, name), 0));
}

id encoder_for(id pipeline, id *command_buffer) {
    id made = SEND(queue, "commandBuffer");
    if (command_buffer) *command_buffer = made;
    id encoder = SEND(made, "computeCommandEncoder");
    if (pipeline) SEND(encoder, "setComputePipelineState:", pipeline);
    return encoder;
}

void bind_buffer(id encoder, id buffer, uint64_t offset, uint64_t index) {
    SEND(encoder, "setBuffer:offset:atIndex:", buffer, offset, index);
}

static void send_sizes(id encoder, const char *selector, mtl_size grid, mtl_size group) {
    ((void (*)(id, const char *, mtl_size, mtl_size))entry)(encoder, sel_registerName(selector), grid, group);
}

void dispatch_groups(id encoder, mtl_size groups, mtl_size group) {
    send_sizes(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", groups, group);
}

void dispatch_threads(id encoder, mtl_size threads, mtl_size group) {
    send_sizes(encoder, "dispatchThreads:threadsPerThreadgroup:", threads, group);
}

void dispatch_one(id encoder) {
    dispatch_groups(encoder, (mtl_size){1, 1, 1}, (mtl_size){1, 1, 1});
}

void fill(id encoder, id buffer, ns_range range, uint8_t value) {
    const char *selector = sel_registerName("fillBuffer:range:value:");
    ((void (*)(id, const char *, id, ns_range, uint8_t))entry)(encoder, selector, buffer, range, value);
}

id filling(id buffer, uint8_t value) {
    id command_buffer = SEND(queue, "commandBuffer");
    id encoder = SEND(command_buffer, "blitCommandEncoder");
    fill(encoder, buffer, (ns_range){0, 4}, value);
    SEND(encoder, "endEncoding");
    return command_buffer;
}

id run(id command_buffer) {
    SEND(command_buffer, "commit");
    SEND(command_buffer, "waitUntilCompleted");
    return SEND(command_buffer, "status");
}

uint32_t *words_of(id buffer) {
    return send_for_pointer(buffer, "contents");
}
