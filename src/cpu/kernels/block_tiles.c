// The routines of quantized products, for every CPU that has the instruction set.
#define ROUTINES ISA(block_routines)
#include "cpu/kernels/block_tiles.h"
