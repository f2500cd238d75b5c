// The routines of quantized products, for a CPU that has VNNI or dotprod as well.
#include "cpu/kernels/block_product.h"

#ifdef MAY_DOT_BYTES
#define WK_BYTE_DOTS
#define ROUTINES ISA(dotting_block_routines)
#include "cpu/kernels/block_tiles.h"
#endif
