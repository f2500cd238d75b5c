// What stands in for the precompiled kernels in a build that made none.
#include "gpu/metal/driver.h"

const unsigned char wk_metal_library[1] = {0};
const size_t wk_metal_library_bytes = 0;
