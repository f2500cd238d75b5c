// What stands in for the CUDA driver in a build without CUDA's headers.
#include "core/backend.h"

int wk_cuda_count(void) {
    return 0;
}

wk_status wk_cuda_open(wk_device *device, int ordinal) {
    (void)ordinal;
    return wk_fail(WK_DEVICE, "cannot open %s: this build of Wick was made without CUDA's headers", device->name);
}
