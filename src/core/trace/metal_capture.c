// The entry points of Metal's capture, which check what needs no driver.
#include "core/backend.h"

static wk_status capture(const char *function, wk_device *device, const char *path) {
    if (!device) return wk_fail_no_device(function);
    if (!device->backend->capture_natively) return wk_fail_not_metal(device);
    return device->backend->capture_natively(device, path);
}

wk_status wk_metal_capture_begin(wk_device *device, const char *path) {
    static const char suffix[] = ".gputrace";
    if (!path) return wk_fail(WK_INVALID, "wk_metal_capture_begin: the path is NULL");
    if (strlen(path) < strlen(suffix) || strcmp(path + strlen(path) - strlen(suffix), suffix) != 0)
        return wk_fail(WK_INVALID, "the name of a Metal capture must end in %s, and %s does not", suffix, path);
    return capture("wk_metal_capture_begin", device, path);
}

wk_status wk_metal_capture_end(wk_device *device) {
    return capture("wk_metal_capture_end", device, NULL);
}
