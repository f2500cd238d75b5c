// The source of a chain's kernel.
#ifndef WICK_GPU_CHAIN_SOURCE_H
#define WICK_GPU_CHAIN_SOURCE_H

#include "core/chain.h"

// How an operand lies along the last axis.
enum { WK_CHAIN_CHUNKED, WK_CHAIN_REPEATED, WK_CHAIN_STRIDED };

typedef struct wk_chain_operand {
    uint8_t dtype;
    uint8_t mode;
    uint8_t axes; // a bit for each axis whose stride is a parameter
} wk_chain_operand;

// All that the source depends on, which no size, stride or plain value is. It has no padding, and unused parts are
// zero, so it is hashed and compared as bytes.
typedef struct wk_chain_recipe {
    wk_chain_step steps[WK_CHAIN_STEPS];
    wk_chain_operand operands[WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS]; // the outputs follow the last input
    uint8_t stored[WK_CHAIN_OUTPUTS];
    uint8_t input_count;
    uint8_t output_count;
    uint8_t step_count;
    uint8_t rank;
    uint8_t width;  // of a chunk
    uint8_t chunks; // that a thread takes
    bool has_wide_indices;
    bool has_pairs; // it uses cuda/chain.cu
} wk_chain_recipe;

// The parameters are 64-bit words. These come first, with a size for each axis, of which the last counts chunks. Then
// come the operands' strides and the steps' values, in order.
enum { WK_CHAIN_COUNT, WK_CHAIN_FIRST_COLUMN, WK_CHAIN_ZERO, WK_CHAIN_SIZES };
enum {
    WK_CHAIN_WORDS =
        WK_CHAIN_SIZES + WK_MAX_RANK * (1 + WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS) + WK_CHAIN_STEPS * WK_MAX_ARITY
};

// Defines the function `chain` and its parameter struct `Words`. The caller frees it. NULL if there is no memory.
char *wk_chain_source(const wk_chain_recipe *recipe);

#endif
