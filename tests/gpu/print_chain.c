// Prints, for the dialect check, Metal's whole source of a chain that has every kind of operand and step.
#include <stdio.h>
#include <stdlib.h>

#include "gpu/chain_source.h"
#include "gpu/metal/source.h"

enum { FIRST = WK_CHAIN_INPUTS, VALUE = WK_CHAIN_BY_VALUE };

int main(void) {
    const wk_chain_recipe recipe = {
        .steps = {{WK_OP_ADD, WK_BF16, WK_BF16, 2, {0, VALUE}},
                  {WK_OP_COPY, WK_BF16, WK_F32, 1, {FIRST}},
                  {WK_OP_MUL, WK_F32, WK_F32, 2, {FIRST + 1, VALUE}},
                  {WK_OP_COPY, WK_F16, WK_BOOL, 1, {1}},
                  {WK_OP_FILL, WK_F32, WK_F32, 1, {VALUE}},
                  {WK_OP_WHERE, WK_F32, WK_F32, 3, {FIRST + 2, FIRST + 4, FIRST + 3}},
                  {WK_OP_SUB, WK_I16, WK_I16, 2, {2, VALUE}},
                  {WK_OP_COPY, WK_I16, WK_BF16, 1, {FIRST + 6}},
                  {WK_OP_FILL, WK_BF16, WK_BF16, 1, {VALUE}},
                  {WK_OP_LT, WK_BF16, WK_BOOL, 2, {FIRST + 7, FIRST + 8}}},
        .operands = {{WK_BF16, WK_CHAIN_CHUNKED, 1},
                     {WK_F16, WK_CHAIN_REPEATED, 1},
                     {WK_I16, WK_CHAIN_STRIDED, 3},
                     {WK_F32, WK_CHAIN_CHUNKED, 1},
                     {WK_BOOL, WK_CHAIN_CHUNKED, 1}},
        .stored = {FIRST + 5, FIRST + 9},
        .input_count = 3,
        .output_count = 2,
        .step_count = 10,
        .rank = 2,
        .width = 4,
        .chunks = 2,
    };
    char *text = wk_chain_source(&recipe);
    const wk_gpu_instance instance = {"generated.metal", "chain", "Words", 256, .text = text, .bindings = "abcde"};
    char *source = text ? wk_metal_source(&instance, 1) : NULL;
    const bool printed = source && fputs(source, stdout) >= 0;
    free(text);
    free(source);
    return printed ? EXIT_SUCCESS : EXIT_FAILURE;
}
