// The rows of the ops on quantized tensors, and the forms of their operands. call.h says what a quantized view is.
//
//   QUANTIZE    x as rows [rows, width], of floats -> out [rows, width], quantized.
//   DEQUANTIZE  table as quantized rows [entries, width] (there may be none); (ids i64 [count], contiguous) -> out
//               [count, width], or [entries, width] without ids, of floats. A bad id is reported as EMBEDDING's.
//   REPACK      Only on the CPU. x, quantized, with a packed last axis and any other strides -> out, shaped like x.
//               One of the two is in a repacked storage. If that is out, it is a matrix and fills the storage.
#ifndef WICK_CORE_OPS_QUANTIZED_H
#define WICK_CORE_OPS_QUANTIZED_H

#define WK_QUANTIZED_OPS(X)                                                                                            \
    X(QUANTIZE, quantize, WK_FLOATS, WK_TO_CHOSEN, 0, quantize)                                                        \
    X(DEQUANTIZE, dequantize, WK_QUANTIZED, WK_TO_CHOSEN, WK_CHECKS_INDICES, dequantize)                               \
    X(REPACK, repack, WK_QUANTIZED, WK_KEEPS, 0, repack)

// A repacked storage has room for a multiple of this many rows.
enum { WK_REPACKED_ROWS = 16 };

#endif
