// Finding what a GPU can do by trying it. Its family does not tell: a virtual machine's GPU claims less than it has,
// and no family promises the layout of a matrix among the lanes.
#include <stdio.h>
#include <string.h>

#include "gpu/metal/driver.h"
#include "gpu/ops.h"

static const wk_gpu_kernel simd_probe = {"probe.metal", "probe_simd", "wk_probe_parameters", .buffers = 1};
static const wk_gpu_kernel matrix_probe = {"matrix.metal", "probe_matrix", "wk_probe_parameters", .buffers = 1};

// Each kernel writes how many of its lanes got the right answer.
static wk_status run_probe(wk_metal *metal, const wk_gpu_kernel *kernel, wk_gpu_pointer result) {
    wk_gpu *gpu = &metal->gpu;
    const wk_probe_parameters parameters = {.count = 1};
    const wk_gpu_launch launch = {
        .variant = {.kernel = kernel, .threads = WK_SIMD_WIDTH},
        .buffers = {result},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = 1,
    };

    void *pipeline = NULL;
    uint32_t right = 0;
    wk_status status = wk_metal_upload(gpu, result, &right, sizeof right);
    if (status == WK_OK) status = wk_metal_compile(gpu, &launch, &pipeline);
    if (status == WK_OK) status = wk_metal_launch(gpu, pipeline, &launch);
    if (status == WK_OK) status = wk_metal_download(gpu, result, &right, sizeof right);
    wk_metal_forget(metal, pipeline);
    return status != WK_OK || right == WK_SIMD_WIDTH ? status
                                                     : wk_fail(WK_DEVICE, "%s gave a wrong result", kernel->name);
}

wk_status wk_metal_probe(wk_metal *metal, bool claims_matrix_unit) {
    wk_gpu *gpu = &metal->gpu;
    wk_gpu_pointer result = {0};
    if (wk_metal_allocate(gpu, sizeof(uint32_t), &result.handle) != WK_OK)
        return wk_fail(WK_NO_MEMORY, "cannot open %s: it is out of memory", gpu->device->name);

    // The verdict holds for the life of the process, so a passing failure must not decide it.
    wk_status status = run_probe(metal, &matrix_probe, result);
    if (status == WK_DEVICE && claims_matrix_unit) status = run_probe(metal, &matrix_probe, result);

    gpu->has_matrix_unit = status == WK_OK;
    if (!gpu->has_matrix_unit) {
        char *end = strchr(gpu->device->description, '\0');
        const size_t room = sizeof gpu->device->description - (size_t)(end - gpu->device->description);
        if (claims_matrix_unit)
            snprintf(end, room, ", whose matrix unit failed its test: %s", wk_last_error());
        else
            snprintf(end, room, ", with no matrix unit");
    }

    if (status != WK_OK && status != WK_NO_MEMORY) status = run_probe(metal, &simd_probe, result);
    wk_metal_free(gpu, result.handle);
    if (status == WK_OK || status == WK_NO_MEMORY) return status;

    return wk_fail(
        WK_DEVICE,
        "cannot open %s, the %s: Wick needs macOS 14, and a GPU with bfloat and SIMD reductions over 32 lanes. %s",
        gpu->device->name, gpu->device->description, wk_last_error());
}
