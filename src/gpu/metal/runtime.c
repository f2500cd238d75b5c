// Opening the libraries, resolving the selectors and listing the devices.
#include "gpu/metal/runtime.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu/loader.h"

static wk_metal_runtime apple;
static wk_metal_runtime simulated;

static void *find(wk_metal_runtime *runtime, void *library, const char *name) {
    void *address = dlsym(library, name);
    if (!address) snprintf(runtime->problem, sizeof runtime->problem, "Metal's libraries lack %s", name);
    return address;
}

static void add_device(wk_metal_runtime *runtime, wk_id device) {
    for (int i = 0; i < runtime->device_count; i++)
        if (WK_SEND(runtime, runtime->devices[i], registry_id) == WK_SEND(runtime, device, registry_id)) return;
    if (runtime->device_count < WK_METAL_MAX_DEVICES)
        runtime->devices[runtime->device_count++] = WK_SEND(runtime, device, retain);
}

// Over ssh there may be no default device while the list has one, and the other way round. Takes both references.
static void add_devices(wk_metal_runtime *runtime, wk_id preferred, wk_id all) {
    if (preferred) add_device(runtime, preferred);
    for (uint64_t i = 0; i < WK_SEND(runtime, all, count); i++)
        add_device(runtime, WK_SEND(runtime, all, object_at, i));
    WK_SEND(runtime, preferred, release);
    WK_SEND(runtime, all, release);
}

#define RESOLVE(name, text, ...) runtime->selectors.name = register_selector(text);

static void bind(wk_metal_runtime *runtime, void *objc, void *metal, void *system) {
    wk_selector (*register_selector)(const char *) =
        (wk_selector(*)(const char *))find(runtime, objc, "sel_registerName");
    wk_id (*get_class)(const char *) = (wk_id(*)(const char *))find(runtime, objc, "objc_getClass");
    wk_id (*default_device)(void) = (wk_id(*)(void))find(runtime, metal, "MTLCreateSystemDefaultDevice");
    wk_id (*all_devices)(void) = (wk_id(*)(void))find(runtime, metal, "MTLCopyAllDevices");
    runtime->send = (void (*)(void))find(runtime, objc, "objc_msgSend");
    runtime->push_pool = (void *(*)(void))find(runtime, objc, "objc_autoreleasePoolPush");
    runtime->pop_pool = (void (*)(void *))find(runtime, objc, "objc_autoreleasePoolPop");
    runtime->new_data = (wk_id(*)(const void *, size_t, void *, void *))find(runtime, system, "dispatch_data_create");
    if (*runtime->problem) return;

    WK_SELECTORS(RESOLVE)
    runtime->string_class = get_class("NSString");
    runtime->options_class = get_class("MTLCompileOptions");
    runtime->url_class = get_class("NSURL");
    runtime->capture_manager_class = get_class("MTLCaptureManager");
    runtime->capture_descriptor_class = get_class("MTLCaptureDescriptor");

    void *pool = runtime->push_pool();
    add_devices(runtime, default_device(), all_devices());
    runtime->pop_pool(pool);
}

static wk_loader apple_loader;
static wk_loader simulator_loader;

static void *open_library(wk_metal_runtime *runtime, const char *path) {
    void *library = wk_loader_open(runtime == &apple ? &apple_loader : &simulator_loader, path);
    if (!library) snprintf(runtime->problem, sizeof runtime->problem, "%s", dlerror());
    return library;
}

static void load_apple(void) {
#ifdef __APPLE__
    *apple.problem = '\0';

    // Without CoreGraphics a command-line program gets no default device.
    void *objc = open_library(&apple, "/usr/lib/libobjc.A.dylib");
    open_library(&apple, "/System/Library/Frameworks/Foundation.framework/Versions/C/Foundation");
    open_library(&apple, "/System/Library/Frameworks/CoreGraphics.framework/Versions/A/CoreGraphics");
    void *metal = open_library(&apple, "/System/Library/Frameworks/Metal.framework/Versions/A/Metal");
    if (!*apple.problem) bind(&apple, objc, metal, RTLD_DEFAULT);
#else
    snprintf(apple.problem, sizeof apple.problem, "Metal needs macOS; the device metal-sim simulates it on Linux");
#endif
}

// It lies beside the file that holds this code. An install puts it in a folder there, out of the linker's sight.
static void load_simulator(void) {
    *simulated.problem = '\0';
    Dl_info here = {0};
    const char *file = dladdr(&simulated, &here) && here.dli_fname ? here.dli_fname : "";
    const char *slash = strrchr(file, '/');
    const int folder_length = slash ? (int)(slash + 1 - file) : 0;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*swick/libwick-metal-sim.so", folder_length, file);
    if (!slash || access(path, F_OK) != 0) snprintf(path, sizeof path, "%.*slibwick-metal-sim.so", folder_length, file);
    void *library = open_library(&simulated, path);
    if (library) bind(&simulated, library, library, library);
}

const wk_metal_runtime *wk_apple_runtime(void) {
    return wk_loader_run(&apple_loader, load_apple) ? &apple : NULL;
}

const wk_metal_runtime *wk_simulated_runtime(void) {
    return wk_loader_run(&simulator_loader, load_simulator) ? &simulated : NULL;
}

const char *wk_metal_error_text(const wk_metal_runtime *runtime, wk_id error) {
    const char *text = WK_SEND(runtime, WK_SEND(runtime, error, describe), utf8);
    return text ? text : "Metal gave no reason";
}
