// Launching the ops on quantized tensors.
#include "gpu/ops.h"

static wk_status refuse(const wk_gpu *gpu, const wk_call *call) {
    return wk_fail(WK_UNSUPPORTED, "wk_%s: %s has no kernels for quantized tensors", wk_op_table[call->op].name,
                   gpu->device->name);
}

wk_status wk_gpu_quantize(wk_gpu *gpu, const wk_call *call) {
    return refuse(gpu, call);
}

wk_status wk_gpu_dequantize(wk_gpu *gpu, const wk_call *call) {
    return refuse(gpu, call);
}

// Only the CPU repacks.
wk_status wk_gpu_repack(wk_gpu *gpu, const wk_call *call) {
    return refuse(gpu, call);
}

bool wk_gpu_accepts_quantized_linear(const wk_gpu *gpu, const wk_call *call) {
    (void)gpu;
    (void)call;
    return false;
}

wk_status wk_gpu_quantized_linear(wk_gpu *gpu, const wk_call *call) {
    return refuse(gpu, call);
}
