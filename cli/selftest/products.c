// Checks of matrix products: GEMM in each tile size and layout, GEMV, the steps that fuse with GEMV, and
// quantized weights.
#include "errors.h"
#include "suite.h"

typedef enum layout { ROWS, COLUMNS, UNALIGNED, SHARED } layout;

typedef struct product_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    int m;
    int n;
    int k;
    int batch;
    layout a;
    layout b;
    bool biased;
    bool normed;
    wk_dtype blocks;      // the weights' dtype, if they are quantized
    wk_dtype last_blocks; // that of the third of three, if it differs
} product_case;

static wk_tensor *matrices(trial *run, const product_case *size, layout kind, int rows, int columns) {
    const int batch = size->batch && kind != SHARED ? size->batch : 1;
    if (kind == UNALIGNED) return unaligned_operand(run, size->dtype, WK_SHAPE(batch, rows, columns));
    if (kind == COLUMNS) return wk_transpose(random_operand(run, size->dtype, WK_SHAPE(batch, columns, rows)), 1, 2);
    return random_operand(run, size->dtype, WK_SHAPE(batch, rows, columns));
}

static void try_matmul(trial *run, const void *settings) {
    const product_case *size = settings;
    wk_tensor *a = matrices(run, size, size->a, size->m, size->k);
    wk_tensor *b = matrices(run, size, size->b, size->k, size->n);
    add_result(run, wk_matmul(a, b));
    if (run->is_reference) allow_error(run, share_of(wk_matmul(wk_abs(a), wk_abs(b)), sum_error(size->k)));
}

typedef struct layer {
    wk_tensor *weight;
    wk_tensor *bias;
} layer;

static layer random_layer(trial *run, const product_case *size, int outputs) {
    wk_tensor *weight = size->blocks ? quantized_operand(run, size->blocks, WK_SHAPE(outputs, size->k))
                                     : wk_squeeze(matrices(run, size, size->b, outputs, size->k), 0);
    return (layer){weight, size->biased ? random_operand(run, size->dtype, WK_SHAPE(outputs)) : NULL};
}

// The CPU rounds the input of quantized weights to 127 steps of each run's peak. These inputs lie on those steps.
static wk_tensor *random_input(trial *run, const product_case *size) {
    if (!size->blocks) return wk_squeeze(matrices(run, size, size->a, size->m, size->k), 0);

    wk_tensor *steps = wk_round(random_values(run, WK_F32, WK_SHAPE(size->m, size->k), 127));
    wk_copy_(wk_slice(steps, 1, 0, size->k, 32), wk_full(wk_device_of(steps), WK_F32, WK_SHAPE(), 127));
    return operand(run, wk_cast(wk_affine(steps, 1.0 / 128, 0), size->dtype));
}

static wk_tensor *random_gains(trial *run, const product_case *size) {
    wk_tensor *gains = random_values(run, size->dtype, WK_SHAPE(size->k), 1);
    return operand(run, size->blocks ? wk_sign(gains) : gains);
}

static wk_tensor *apply(layer linear, wk_tensor *x) {
    return wk_linear(x, linear.weight, linear.bias);
}

// A GPU rounds quantized weights to the dtype for its matrix unit, and else sums codes that are raised by 128.
static double blocks_error(const product_case *size) {
    return size->blocks ? (size->m > 1 ? storage_error(size->dtype) : 0) + 512 * ROUNDING : 0;
}

static wk_tensor *product_error(const product_case *size, layer linear, wk_tensor *x) {
    const double norm_error = sum_error(size->k) + FUNCTION_ERROR + storage_error(size->dtype);
    const layer magnitudes = {wk_abs(linear.weight), linear.bias ? wk_abs(linear.bias) : NULL};
    return share_of(apply(magnitudes, wk_abs(x)),
                    sum_error(size->k) + (size->normed ? norm_error : 0) + blocks_error(size));
}

// The error of a product that is rounded to the dtype before it is used.
static wk_tensor *stored_product_error(const product_case *size, layer linear, wk_tensor *x) {
    return wk_add(product_error(size, linear, x), share_of(apply(linear, x), storage_error(size->dtype)));
}

static void try_linear(trial *run, const void *settings) {
    const product_case *size = settings;
    wk_tensor *x = random_input(run, size);
    const layer linear = random_layer(run, size, size->n);
    add_result(run, apply(linear, x));
    if (run->is_reference) allow_error(run, product_error(size, linear, x));
}

static void try_siblings(trial *run, const void *settings) {
    const product_case *size = settings;
    wk_tensor *x = random_input(run, size);
    wk_tensor *gains = random_gains(run, size);
    layer linears[3];
    for (int i = 0; i < 3; i++) {
        product_case own = *size;
        if (i == 2 && size->last_blocks) own.blocks = size->last_blocks;
        linears[i] = random_layer(run, &own, size->n / (i + 1));
    }

    const replay captured = begin_replay(run, &x);
    if (size->normed) x = wk_rms_norm(x, gains, 0.01);
    for (int i = 0; i < 3; i++) {
        add_result(run, apply(linears[i], x));
        if (run->is_reference) allow_error(run, product_error(size, linears[i], x));
    }
    end_replay(run, captured);
}

// Each row of x is a sequence's one position, with heads of 16. No table's value passes 1.
static void try_heads(trial *run, const void *settings) {
    enum { HEAD = 16, CAPACITY = 3 };
    const product_case *size = settings;
    wk_tensor *x = random_input(run, size);
    wk_tensor *starts = wk_from_data(run->device, WK_I64, WK_SHAPE(size->m), (int64_t[]){2, 0});
    layer linears[3];
    wk_tensor *tables[2];
    wk_tensor *caches[2];
    for (int i = 0; i < 3; i++) linears[i] = random_layer(run, size, size->n);
    for (int i = 0; i < 2; i++) {
        tables[i] = random_operand(run, WK_F32, WK_SHAPE(size->m, 1, 1, HEAD / 2));
        caches[i] = random_operand(run, size->dtype, WK_SHAPE(size->m, size->n / HEAD, CAPACITY, HEAD));
    }

    const replay captured = begin_replay(run, &x);
    wk_tensor *heads[3];
    for (int i = 0; i < 3; i++) heads[i] = wk_reshape(apply(linears[i], x), WK_SHAPE(size->m, -1, 1, HEAD));
    for (int i = 0; i < 2; i++) heads[i] = wk_rope(heads[i], tables[0], tables[1], WK_ROPE_HALVES);
    for (int i = 0; i < 3; i++) {
        wk_tensor *result = add_result(run, i == 0 ? heads[0] : wk_cache_write_(caches[i - 1], heads[i], starts));
        if (!run->is_reference) continue;

        wk_tensor *worst = wk_max(stored_product_error(size, linears[i], x), WK_ALL_AXES, false);
        allow_error(run, wk_expand(share_of(worst, 2), wk_shape_of(result)));
    }
    end_replay(run, captured);
}

static void try_gate(trial *run, const void *settings) {
    const product_case *size = settings;
    wk_tensor *x = random_input(run, size);
    wk_tensor *gains = random_gains(run, size);
    const layer gate_layer = random_layer(run, size, size->n);
    const layer up_layer = random_layer(run, size, size->n);

    const replay captured = begin_replay(run, &x);
    if (size->normed) x = wk_rms_norm(x, gains, 0.01);
    wk_tensor *gate = apply(gate_layer, x);
    wk_tensor *up = apply(up_layer, x);
    wk_tensor *y = add_result(run, wk_swiglu(gate, up));
    end_replay(run, captured);
    if (!run->is_reference) return;

    // SiLU's slope stays below 1.1.
    wk_tensor *from_gate = share_of(wk_mul(stored_product_error(size, gate_layer, x), up), 1.1);
    wk_tensor *from_up = wk_abs(wk_swiglu(gate, stored_product_error(size, up_layer, x)));
    allow_error(run, wk_add(wk_add(from_gate, from_up), share_of(y, FUNCTION_ERROR)));
}

static void try_residual(trial *run, const void *settings) {
    const product_case *size = settings;
    wk_tensor *x = random_input(run, size);
    wk_tensor *residual = random_operand(run, size->dtype, WK_SHAPE(size->m, size->n));
    const layer linear = random_layer(run, size, size->n);

    const replay captured = begin_replay(run, &x);
    wk_tensor *y = add_result(run, wk_add(residual, apply(linear, x)));
    end_replay(run, captured);
    if (run->is_reference) allow_error(run, wk_add(stored_product_error(size, linear, x), share_of(y, ROUNDING)));
}

#define SIZES(rows, columns, depth) .m = rows, .n = columns, .k = depth

// Few rows, a middling product and a large one each get their own tile.
static const product_case product_cases[] = {
    {"matmul", try_matmul, WK_F32, SIZES(13, 45, 19)},
    {"matmul", try_matmul, WK_F16, SIZES(64, 96, 64)},
    {"matmul", try_matmul, WK_BF16, SIZES(1, 70, 50)},
    {"matmul", try_matmul, WK_F32, SIZES(531, 523, 21)},
    {"matmul, a transposed", try_matmul, WK_BF16, SIZES(72, 88, 40), .a = COLUMNS},
    {"matmul, a transposed", try_matmul, WK_F16, SIZES(520, 528, 40), .a = COLUMNS},
    {"matmul, batched, both transposed", try_matmul, WK_F32, SIZES(70, 45, 37), .batch = 2, .a = COLUMNS, .b = COLUMNS},
    {"matmul, unaligned", try_matmul, WK_F16, SIZES(40, 40, 40), .a = UNALIGNED, .b = UNALIGNED},
    {"matmul, batched, b transposed", try_matmul, WK_F32, SIZES(36, 44, 24), .batch = 3, .b = COLUMNS},
    {"matmul, batched, a shared", try_matmul, WK_BF16, SIZES(35, 33, 9), .batch = 3, .a = SHARED},
    {"matmul, a batch that fills any GPU", try_matmul, WK_F16, SIZES(72, 68, 12), .batch = 135},
    {"linear with bias", try_linear, WK_F16, SIZES(9, 72, 136), .biased = true},
    {"linear with bias", try_linear, WK_F32, SIZES(67, 75, 100), .biased = true},
    {"linear with bias", try_linear, WK_BF16, SIZES(520, 536, 40), .biased = true},
    {"linear", try_linear, WK_BF16, SIZES(16, 64, 576)},

    {"linear", try_linear, WK_BF16, SIZES(1, 37, 576)},
    {"linear with bias", try_linear, WK_F32, SIZES(1, 10, 2500), .biased = true},
    {"linear with bias", try_linear, WK_F16, SIZES(2, 37, 75), .biased = true},
    {"linear", try_linear, WK_BF16, SIZES(2, 37, 76)},
    {"linear, unaligned", try_linear, WK_F32, SIZES(3, 21, 64), .a = UNALIGNED, .b = UNALIGNED},
    {"linear", try_linear, WK_F16, SIZES(4, 22, 1032)},

    {"replay of three linears", try_siblings, WK_F16, SIZES(1, 38, 72), .biased = true},
    {"replay of a norm and three linears", try_siblings, WK_F32, SIZES(2, 38, 1100), .normed = true},
    {"replay of a norm and three linears", try_siblings, WK_BF16, SIZES(1, 38, 24), .normed = true},
    {"replay of three linears, rope and cache writes", try_heads, WK_BF16, SIZES(2, 32, 72), .biased = true},
    {"replay of a gate", try_gate, WK_BF16, SIZES(2, 37, 72)},
    {"replay of a norm and a gate", try_gate, WK_F32, SIZES(1, 37, 75), .normed = true, .biased = true},
    {"replay of a residual", try_residual, WK_BF16, SIZES(1, 37, 576)},
    {"replay of a residual", try_residual, WK_F16, SIZES(2, 37, 75), .biased = true},
    {"replay of a residual", try_residual, WK_F32, SIZES(67, 75, 100), .biased = true},
    {"replay of a gate", try_gate, WK_BF16, SIZES(7, 37, 584)},
    {"replay of a residual", try_residual, WK_BF16, SIZES(2100, 1000, 16), .biased = true},

    {"linear of Q4_0", try_linear, WK_BF16, SIZES(1, 37, 576), .blocks = WK_Q4_0},
    {"linear of Q4_1", try_linear, WK_F16, SIZES(3, 37, 96), .blocks = WK_Q4_1, .biased = true},
    {"linear of Q5_0", try_linear, WK_F32, SIZES(7, 21, 160), .blocks = WK_Q5_0},
    {"linear of Q3_K", try_linear, WK_BF16, SIZES(19, 37, 256), .blocks = WK_Q3_K},
    {"linear of Q8_0", try_linear, WK_F16, SIZES(70, 40, 96), .blocks = WK_Q8_0, .biased = true},
    {"replay of a norm and three linears of Q4_K and Q6_K", try_siblings, WK_F32, SIZES(1, 38, 512), .normed = true,
     .blocks = WK_Q4_K, .last_blocks = WK_Q6_K},
    {"replay of three linears of Q5_1 and Q2_K", try_siblings, WK_F32, SIZES(1, 38, 256), .blocks = WK_Q5_1,
     .last_blocks = WK_Q2_K},
    {"replay of three linears of Q8_0, rope and cache writes", try_heads, WK_F16, SIZES(1, 32, 96), .blocks = WK_Q8_0},
    {"replay of a residual and Q4_0", try_residual, WK_BF16, SIZES(6, 37, 96), .blocks = WK_Q4_0},
    {"replay of a gate of Q5_K", try_gate, WK_F32, SIZES(2, 37, 256), .blocks = WK_Q5_K},
    {"replay of a residual and Q8_0", try_residual, WK_BF16, SIZES(1, 37, 96), .blocks = WK_Q8_0},
};

static void try_lookup(trial *run, const void *settings) {
    wk_tensor *table = quantized_operand(run, *(const wk_dtype *)settings, WK_SHAPE(5, 512));
    add_result(run, wk_embedding(wk_from_data(run->device, WK_I64, WK_SHAPE(3), (int64_t[]){4, 1, 0}), table));
}

// Devices round the search's sums differently, and so may choose other blocks. Each comes within a step of the values.
static void try_quantizing(trial *run, const void *settings) {
    wk_tensor *x = random_operand(run, WK_F32, WK_SHAPE(3, 512));
    wk_tensor *near = run->is_reference ? x : wk_dequantize(wk_quantize(x, *(const wk_dtype *)settings), WK_F32);
    add_result(run, wk_cast(wk_le(wk_abs(wk_sub(near, x)), wk_number(1.0 / 16)), WK_I32));
}

void check_products(suite *all) {
    for (const product_case *size = product_cases; size < product_cases + COUNT_OF(product_cases); size++)
        check(all, size->body, size, "%s, %s %dx%dx%d", size->name, wk_dtype_name(size->dtype), size->m, size->n,
              size->k);
    check(all, try_lookup, &(wk_dtype){WK_Q6_K}, "embedding, q6_k");
    check(all, try_quantizing, &(wk_dtype){WK_Q5_K}, "quantize, q5_k");
}
