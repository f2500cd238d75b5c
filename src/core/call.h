// One application of an op, as the op layer hands it to a back end.
//
// By then the op layer has checked everything but the values of indices, and has brought the operands to the forms
// below and in ops/. No output is empty, and none overlaps an input that its op does not update in place. Unless said
// otherwise, operands share one dtype and outputs are contiguous. "Rows" means [rows, width], width at least 1, with
// any row stride and a packed last axis. A stride of an axis of size 1 means nothing. An input in (parentheses) may be
// NULL.
//
//   ROPE            x [a, b, c, width]; cosines, sines f32 [a, b, c, n] -> out [a, b, c, width]. All four have a
//                   packed last axis and any other strides, and the two tables have the same ones.
//   CACHE_WRITE     values [batch, heads, length, width]; starts i64 [batch], contiguous -> cache
//                   [batch, heads, capacity, width], in place. Both have a packed last axis and any other strides.
//   ATTENTION       q [batch, heads, length, dim]; k, v [batch, kv_heads, keys, dim], keys at least 1;
//                   (key_lengths i64 [batch], contiguous, each from 0 to keys); (mask [batch, heads, length, keys],
//                   bool, f32 or q's dtype, with any strides) -> out, shaped like q, and packed once its heads and
//                   positions are swapped. q, k and v have a packed last axis and any other strides. Memory past a key
//                   length may hold anything, NaN too. (relative_keys), (relative_queries) [heads, length + keys - 1,
//                   dim], with a packed last axis; with either, kv_heads equals heads.
//   ATTENTION_BACKWARD
//                   ATTENTION's inputs; its result; that result's gradient, with a packed last axis -> the gradients of
//                   q, k and v, each laid out as that result is, or as its own heads of one such tensor.
//   LINEAR_ATTENTION
//                   q, k and (lengths) as for ATTENTION; v [batch, kv_heads, keys, width] -> out [batch, heads, length,
//                   width], laid out as there; (state f32 [batch, kv_heads, width + 1, dim], contiguous), in place.
//                   keys equals length if causal, and may be 0 only with a state.
//
// A quantized view counts values too, not bytes. Its blocks (gpu/kernels/blocks.h) lie along the packed last axis, and
// its width, offset and row stride are whole blocks, so wk_dtype_bytes turns each into bytes. Only LINEAR and the ops
// of ops/quantized.h get one; a copy arrives as one of u8.
//
//   LINEAR          The weights are all dense or all quantized, in the fused forms too, and quantized ones may each
//                   have another dtype. Then x, the biases, NORM, RESIDUAL and the outputs share one of f32, f16 and
//                   bf16. The product is that of the dequantized weight and x, summed in f32, where a back end may
//                   round x as docs/quantization.md says.
//
// Fusion (fuse.c) makes more forms, and only for a back end that accepts them. Each rounds to the dtype wherever
// its unfused steps would.
//
//   LINEAR          With NORM, x first goes through RMS_NORM with that weight and `epsilon`. There may be up to three
//                   weights, each with its own bias and output. With `gated` there are two weights and one output,
//                   swiglu(first, second). RESIDUAL [m, n], contiguous, comes with one weight, and is added last.
//                   With COSINES, SINES and STARTS, the three products are the q, k and v of a ROPE_AND_CACHE, and the
//                   outputs are that op's. Each row of x is then a sequence's one position, and all of a head turns. A
//                   head's size is a multiple of 16 up to WK_MAX_HEAD_DIM, and a power of two if it turns by halves.
//   LINEAR, MATMUL  With `then`, and nothing else fused, output 0 is an elementwise op of the product, and of OTHER if
//                   that op has two operands. The product itself goes to (output 1). All three are contiguous, with as
//                   many elements, in any shape. OTHER may be the very memory of output 0.
//   ROPE_AND_CACHE  ROPE of q into output 0; ROPE of k, then its CACHE_WRITE into output 1; CACHE_WRITE of v into
//                   output 2. k and v have one shape, and the tables are q's, with stride 0 over the heads.
#ifndef WICK_CORE_CALL_H
#define WICK_CORE_CALL_H

#include <wick/functional.h>

#include "core/op_table.h"
#include "core/view.h"

enum { WK_MAX_INPUTS = 11, WK_MAX_OUTPUTS = 5 };

// LINEAR's inputs. Weight i is at WK_LINEAR_WEIGHT + i, and its bias at WK_LINEAR_BIAS + i.
enum {
    WK_LINEAR_MAX_WEIGHTS = 3,
    WK_LINEAR_X = 0,
    WK_LINEAR_WEIGHT = 1,
    WK_LINEAR_BIAS = WK_LINEAR_WEIGHT + WK_LINEAR_MAX_WEIGHTS,
    WK_LINEAR_NORM = WK_LINEAR_BIAS + WK_LINEAR_MAX_WEIGHTS,
    WK_LINEAR_RESIDUAL,
    WK_PRODUCT_OTHER = WK_LINEAR_RESIDUAL,
    WK_LINEAR_COSINES = WK_LINEAR_RESIDUAL,
    WK_LINEAR_SINES,
    WK_LINEAR_STARTS,
};

// ATTENTION's inputs, the two more of ATTENTION_BACKWARD, and the two that only ATTENTION has.
enum { WK_ATTENTION_Q, WK_ATTENTION_K, WK_ATTENTION_V, WK_ATTENTION_LENGTHS, WK_ATTENTION_MASK };
enum { WK_ATTENTION_RESULT = WK_ATTENTION_MASK + 1, WK_ATTENTION_GRAD };
enum { WK_ATTENTION_RELATIVE_KEYS = WK_ATTENTION_GRAD + 1, WK_ATTENTION_RELATIVE_QUERIES };

// ROPE_AND_CACHE's inputs.
enum { WK_ROPE_Q, WK_ROPE_K, WK_ROPE_V, WK_ROPE_COSINES, WK_ROPE_SINES, WK_ROPE_STARTS };

// The elementwise op that has joined a product.
typedef struct wk_then {
    bool is_set;
    uint8_t side; // which of its operands the product is
    wk_op op;
} wk_then;

typedef union wk_attributes {
    wk_chain_attributes chain;
    wk_collective_attributes collective;
    wk_custom_attributes custom;
    wk_elementwise_attributes elementwise;
    wk_shape_attributes shape;
    wk_reduce_attributes reduce;
    wk_index_attributes index;
    wk_loss_attributes loss;
    wk_gradient_attributes gradient;
    wk_spatial_attributes spatial;
    wk_update_attributes update;
    uint64_t bits;           // FILL
    wk_rope_pairing pairing; // ROPE, ROPE_AND_CACHE
    struct {
        float epsilon;
        bool gated;
        wk_rope_pairing pairing;
        wk_then then;
    } linear; // and MATMUL
    struct {
        float scale;
        float softcap; // 0 for none
        bool causal;
        bool from_first_key; // query i stands at position i
        int64_t window;      // 0 for none, else less than the larger of length and keys
    } attention;
    struct {
        wk_feature_map feature_map;
        float epsilon;
        bool causal;
        bool normalized;
    } linear_attention;
} wk_attributes;

typedef struct wk_call {
    wk_op op;
    const wk_view *inputs[WK_MAX_INPUTS];
    const wk_view *outputs[WK_MAX_OUTPUTS];
    wk_attributes attributes;
    struct wk_span_node *span; // of a graph's call: the innermost span that was begun in its capture, or NULL
} wk_call;

static inline bool wk_has_then(const wk_call *call) {
    return (call->op == WK_OP_LINEAR || call->op == WK_OP_MATMUL) && call->attributes.linear.then.is_set;
}

static inline bool wk_turns_heads(const wk_call *call) {
    return call->op == WK_OP_LINEAR && call->inputs[WK_LINEAR_STARTS];
}

// The op's name, which for a custom op is the user's. It lasts as long as the process.
static inline const char *wk_call_name(const wk_call *call) {
    return call->op == WK_OP_CUSTOM ? call->attributes.custom.name : wk_op_table[call->op].name;
}

// All of a call's operands, of which any may be NULL: its inputs up to wk_first_output, and then its outputs. A custom
// op or a chain may have more than `inputs` and `outputs` hold, up to WK_MAX_OPERANDS.
enum { WK_MAX_OPERANDS = 40 };

static inline int wk_first_output(const wk_call *call) {
    if (call->op == WK_OP_CHAIN) return WK_CHAIN_INPUTS;
    return WK_MAX_INPUTS + (call->op == WK_OP_CUSTOM ? call->attributes.custom.more_inputs : 0);
}

static inline int wk_operand_count(const wk_call *call) {
    if (call->op == WK_OP_CHAIN) return WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS;

    const int more = call->op == WK_OP_CUSTOM ? call->attributes.custom.more_outputs : 0;
    return wk_first_output(call) + WK_MAX_OUTPUTS + more;
}

static inline const wk_view *wk_operand(const wk_call *call, int index) {
    if (call->op == WK_OP_CHAIN) return call->attributes.chain.operands[index];

    const int output = index - wk_first_output(call);
    if (index < WK_MAX_INPUTS) return call->inputs[index];
    if (output >= 0 && output < WK_MAX_OUTPUTS) return call->outputs[output];
    return call->attributes.custom.more[index - WK_MAX_INPUTS - (output < 0 ? 0 : WK_MAX_OUTPUTS)];
}

// A kernel tells of a bad value by its op, to which these may be added.
enum {
    WK_FAULT_IN_PLACE = 1 << 16,     // the function was the op's in-place form
    WK_FAULT_FROM_END = 1 << 17,     // negative indices count from the end, so the range starts at -limit - 1
    WK_FAULT_ZERO_DIVISOR = 1 << 18, // an integer division, for which the index and the limit mean nothing
};

// Sets the error for an index that an op found outside 0 to `limit`, in the same words on every device. It names the
// op's public function.
wk_status wk_fail_index(unsigned fault, int64_t index, int64_t limit);

#endif
