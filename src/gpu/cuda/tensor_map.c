// Describing tensors to Hopper's copy engine.
#include "gpu/cuda/driver.h"
#include "gpu/ops.h"

enum { PANEL_COLUMNS = 64 };

bool wk_cuda_map_tensor(CUtensorMap *map, const wk_view *view, int rows) {
    cuuint64_t sizes[4];
    cuuint64_t strides[4];
    for (int axis = 0; axis < 4; axis++) {
        if (view->sizes[axis] > 1 && view->strides[axis] == 0) return false;
        sizes[3 - axis] = (cuuint64_t)view->sizes[axis];
        strides[3 - axis] = wk_dtype_bytes(view->dtype, view->sizes[axis] > 1 ? view->strides[axis] : PANEL_COLUMNS);
    }

    const cuuint32_t box[] = {PANEL_COLUMNS, (cuuint32_t)rows, 1, 1};
    const cuuint32_t steps[] = {1, 1, 1, 1};
    return wk_cu.cuTensorMapEncodeTiled(
               map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, wk_cuda_address(wk_gpu_pointer_to(view)), sizes, &strides[1],
               box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}
