// The bytes and the arithmetic of a call. As a rule each operand is read or written once. The exceptions are the ops
// that touch only a part of one, and those that both read and write an output.
#include "core/ops/convolution.h"
#include "core/trace/describe.h"

static double element_bytes(wk_dtype dtype) {
    enum { WHOLE_BLOCKS = 256 };
    return (double)wk_dtype_bytes(dtype, WHOLE_BLOCKS) / WHOLE_BLOCKS;
}

static double count_of(const wk_view *view) {
    return view ? (double)wk_view_numel(view) : 0;
}

// What is broadcast counts once.
static double bytes_of(const wk_view *view) {
    if (!view) return 0;

    double bytes = element_bytes(view->dtype);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->strides[axis] != 0 || view->sizes[axis] == 0) bytes *= (double)view->sizes[axis];
    return bytes;
}

// An input that is given twice counts once too.
static double bytes_of_operands(const wk_call *call) {
    double bytes = 0;
    for (int i = 0; i < wk_operand_count(call); i++) {
        const wk_view *view = wk_operand(call, i);
        bool repeated = false;
        for (int j = 0; view && i < wk_first_output(call) && j < i; j++)
            repeated |= wk_operand(call, j) && wk_views_equal(view, wk_operand(call, j));
        if (!repeated) bytes += bytes_of(view);
    }
    return bytes;
}

// The correction for touching `touched` elements of a view, and not each of them once.
static double instead_of_all(const wk_view *view, double touched) {
    return view ? touched * element_bytes(view->dtype) - bytes_of(view) : 0;
}

static int64_t clamped(int64_t value, int64_t lowest, int64_t highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

const wk_view *wk_lengths_of(const wk_call *call) {
    const bool attends =
        call->op == WK_OP_ATTENTION || call->op == WK_OP_ATTENTION_BACKWARD || call->op == WK_OP_LINEAR_ATTENTION;
    return attends ? call->inputs[WK_ATTENTION_LENGTHS] : NULL;
}

// Over the sequences, for one head: the pairs of a query and a key that it sees, and the keys that any query sees.
typedef struct sight {
    double pairs;
    double keys;
} sight;

static void add_sequence(sight *seen, const wk_call *call, int64_t keys) {
    const int64_t queries = call->inputs[WK_ATTENTION_Q]->sizes[2];
    const int64_t window = call->attributes.attention.window;
    const int64_t first = call->attributes.attention.from_first_key ? 0 : keys - queries;

    int64_t counted = 0;
    for (int64_t position = first; position < first + queries; position++) {
        const int64_t reach = call->attributes.attention.causal ? position + 1 : window ? position + window : keys;
        const int64_t end = clamped(reach, 0, keys);
        const int64_t begin = window ? clamped(position - window + 1, 0, end) : 0;
        seen->pairs += (double)(end - begin);
        seen->keys += (double)(end - (begin > counted ? begin : counted));
        counted = end;
    }
}

static int64_t keys_in_use(const wk_call *call, const int64_t *lengths, int64_t sequence) {
    const int64_t keys = call->inputs[WK_ATTENTION_K]->sizes[2];
    return lengths ? clamped(lengths[sequence], 0, keys) : keys;
}

static double unread_keys(const wk_call *call, double keys) {
    const wk_view *k = call->inputs[WK_ATTENTION_K];
    const wk_view *v = call->inputs[WK_ATTENTION_V];
    const double rows = keys * (double)k->sizes[1];
    return instead_of_all(k, rows * (double)k->sizes[3]) +
           (wk_views_equal(k, v) ? 0 : instead_of_all(v, rows * (double)v->sizes[3]));
}

// The forward pass has two products and one for each relative table; the gradient needs five. A mask hides nothing
// here.
static void add_attention(wk_call_cost *cost, const wk_call *call, const int64_t *lengths) {
    const wk_view *q = call->inputs[WK_ATTENTION_Q];
    sight seen = {0};
    for (int64_t i = 0; i < q->sizes[0]; i++) add_sequence(&seen, call, keys_in_use(call, lengths, i));

    const int tables = !!call->inputs[WK_ATTENTION_RELATIVE_KEYS] + !!call->inputs[WK_ATTENTION_RELATIVE_QUERIES];
    const int products = call->op == WK_OP_ATTENTION ? 2 + tables : 5;
    cost->flops = 2 * products * seen.pairs * (double)(q->sizes[1] * q->sizes[3]);
    cost->bytes += unread_keys(call, seen.keys);
}

// In the recurrent form, each key is added to the state and each query is multiplied by it.
static void add_linear_attention(wk_call_cost *cost, const wk_call *call, const int64_t *lengths) {
    const wk_view *q = call->inputs[WK_ATTENTION_Q];
    const wk_view *v = call->inputs[WK_ATTENTION_V];
    double keys = 0;
    for (int64_t i = 0; i < q->sizes[0]; i++) keys += (double)keys_in_use(call, lengths, i);

    cost->flops = 2 * (count_of(q) + keys * (double)(v->sizes[1] * q->sizes[3])) * (double)v->sizes[3];
    cost->bytes += unread_keys(call, keys) + bytes_of(call->outputs[1]);
}

static double linear_flops(const wk_call *call) {
    double weights = 0;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) weights += count_of(call->inputs[WK_LINEAR_WEIGHT + i]);
    return 2 * weights * (double)call->inputs[WK_LINEAR_X]->sizes[0];
}

// Each parameter, its moments and any master are read and written.
static double update_correction(const wk_call *call) {
    double bytes = instead_of_all(call->outputs[WK_BUNDLE], 0);
    for (int i = 0; i < WK_BUNDLE && call->outputs[i]; i++) {
        const int floats = call->attributes.update.bundle.moments + (call->outputs[i]->dtype != WK_F32);
        bytes += bytes_of(call->outputs[i]) + 2 * floats * element_bytes(WK_F32) * count_of(call->outputs[i]);
    }
    return bytes;
}

// Each element on the side that has one for every window meets one entry of the weight's first axis.
static double convolution_flops(const wk_call *call) {
    const wk_view *responses = call->inputs[WK_CONV_RESPONSES];
    const wk_view *weight = responses ? call->outputs[0] : call->inputs[WK_CONV_WEIGHT];
    if (!responses) responses = wk_is_transposed_convolution(call->op) ? call->inputs[WK_CONV_X] : call->outputs[0];
    return 2 * count_of(responses) * count_of(weight) / (double)weight->sizes[0];
}

wk_call_cost wk_cost_of(const wk_call *call, const int64_t *lengths) {
    const wk_view *const *in = call->inputs;
    const wk_view *const *out = call->outputs;
    wk_call_cost cost = {.bytes = bytes_of_operands(call)};

    switch (call->op) {
    case WK_OP_MATMUL:
        cost.flops = 2 * count_of(out[0]) * (double)in[0]->sizes[in[0]->rank - 1];
        break;
    case WK_OP_LINEAR:
        cost.flops = linear_flops(call);
        for (int i = 1; wk_turns_heads(call) && i < WK_LINEAR_MAX_WEIGHTS; i++)
            cost.bytes += instead_of_all(out[i], count_of(out[i]) / (double)out[i]->sizes[2]);
        break;
    case WK_OP_CONV1D:
    case WK_OP_CONV2D:
    case WK_OP_CONV_TRANSPOSE1D:
    case WK_OP_CONV_TRANSPOSE2D:
        cost.flops = convolution_flops(call);
        break;
    case WK_OP_ATTENTION:
    case WK_OP_ATTENTION_BACKWARD:
        add_attention(&cost, call, lengths);
        break;
    case WK_OP_LINEAR_ATTENTION:
        add_linear_attention(&cost, call, lengths);
        break;
    case WK_OP_EMBEDDING:
        cost.bytes += instead_of_all(in[1], count_of(out[0]));
        break;
    case WK_OP_DEQUANTIZE:
    case WK_OP_INDEX_SELECT:
    case WK_OP_GATHER:
    case WK_OP_INDEX:
        cost.bytes += instead_of_all(in[0], count_of(out[0]));
        break;
    case WK_OP_INDEX_ADD:
    case WK_OP_SCATTER:
    case WK_OP_SCATTER_ADD:
    case WK_OP_INDEX_PUT:
        cost.bytes += instead_of_all(out[0], (1 + call->attributes.index.adds) * count_of(in[0]));
        break;
    case WK_OP_NONZERO:
        cost.bytes += instead_of_all(in[2], 0);
        break;
    case WK_OP_CACHE_WRITE:
        cost.bytes += instead_of_all(out[0], count_of(in[0]));
        break;
    case WK_OP_ROPE_AND_CACHE:
        cost.bytes += instead_of_all(out[1], count_of(in[WK_ROPE_K])) + instead_of_all(out[2], count_of(in[WK_ROPE_V]));
        break;
    case WK_OP_UPDATE:
        cost.bytes += update_correction(call);
        break;
    case WK_OP_COLLECTIVE:
        if (!in[0]) cost.bytes *= 2;
        break;
    default:
        break;
    }
    return cost;
}
