// Calls of the tensor ops.
#include "fuzz/calls.h"

typedef wk_tensor *(*unary)(wk_tensor *);
typedef wk_tensor *(*binary)(wk_tensor *, wk_tensor *);

wk_tensor *call_creation(void) {
    wk_device *cpu = wk_device_open("cpu");
    wk_tensor *generator = take_below(16) < 15 ? wk_generator(cpu, (uint64_t)take_integer()) : any_tensor();
    const wk_dtype dtype = call_dtype();

    switch (take_below(11)) {
    case 0:
        return wk_zeros(cpu, dtype, take_sizes(-1));
    case 1:
        return wk_full(cpu, dtype, take_sizes(-1), take_real());
    case 2:
        return wk_arange(cpu, dtype, take_real(), take_real(), take_real());
    case 3:
        return wk_linspace(cpu, dtype, take_real(), take_real(), take_size());
    case 4:
        return wk_eye(cpu, dtype, take_size(), take_size());
    case 5:
        return wk_one_hot(indices("ab", size_of('c')), size_of('c'));
    case 6:
        return wk_uniform(generator, dtype, take_sizes(-1), take_real(), take_real());
    case 7:
        return wk_normal(generator, dtype, take_sizes(-1), take_real(), take_real());
    case 8:
        return wk_randint(generator, dtype, take_sizes(-1), take_integer(), take_integer());
    case 9:
        return wk_dropout(any_tensor(), take_real(), generator);
    default:
        return take_flag() ? wk_integer(take_integer()) : wk_number(take_real());
    }
}

wk_tensor *call_elementwise(void) {
    static const unary unaries[] = {
        wk_neg,         wk_abs,        wk_sign,        wk_square, wk_round,   wk_relu,    wk_reciprocal,
        wk_rsqrt,       wk_exp,        wk_log1p,       wk_sin,    wk_sigmoid, wk_silu,    wk_gelu,
        wk_bitwise_not, wk_isnan,      wk_logical_not, wk_neg_,   wk_abs_,    wk_tanh_,   wk_relu_,
        wk_clone,       wk_contiguous, wk_detach,      wk_repack, wk_grad,    wk_nonzero,
    };
    static const binary binaries[] = {
        wk_add,     wk_sub,         wk_mul,  wk_div,        wk_floor_divide, wk_remainder, wk_pow,
        wk_maximum, wk_bitwise_xor, wk_eq,   wk_lt,         wk_logical_or,   wk_swiglu,    wk_add_,
        wk_mul_,    wk_div_,        wk_pow_, wk_remainder_, wk_geglu_,       wk_copy_,
    };

    wk_tensor *x = any_tensor();
    switch (take_below(14)) {
    case 0:
        return (take_flag() ? wk_affine : wk_softplus_)(x, take_real(), take_real());
    case 1:
        return (take_flag() ? wk_leaky_relu : wk_elu_)(x, take_real());
    case 2:
        return (take_flag() ? wk_clamp : wk_clamp_)(x, optional("c"), optional(""));
    case 3:
        return wk_where(operand_of(WK_BOOL, "bc"), x, any_tensor());
    case 4:
        return (take_flag() ? wk_masked_fill : wk_masked_fill_)(x, operand_of(WK_BOOL, "c"), wk_number(take_real()));
    case 5:
        return wk_cast(x, take_dtype());
    case 6:
        return take_flag() ? wk_quantize(x, (wk_dtype)(WK_Q4_0 + take_enum(10))) : wk_dequantize(x, take_dtype());
    case 7:
    case 8:
    case 9:
        return unaries[take_below(COUNT_OF(unaries))](x);
    default:
        return binaries[take_below(COUNT_OF(binaries))](x, any_tensor());
    }
}

static wk_tensor *split(wk_tensor *x, int axis) {
    wk_tensor *parts[2];
    int64_t sizes[2] = {take_integer()};
    if (take_flag() || __builtin_sub_overflow(wk_size(x, axis), sizes[0], &sizes[1])) sizes[1] = take_integer();
    wk_split(x, axis, sizes, 2, parts);
    return parts[take_flag()];
}

wk_tensor *call_view(void) {
    wk_tensor *x = any_view();
    const int rank = wk_rank(x);

    switch (take_below(13)) {
    case 0:
        return wk_reshape(x, take_flag() ? take_sizes(-1) : WK_SHAPE(take_size(), -1));
    case 1:
        return wk_transpose(x, take_axis(), take_axis());
    case 2:
        return wk_permute(x, take_integers(rank));
    case 3:
        return wk_narrow(x, take_axis(), take_integer(), take_size());
    case 4:
        return wk_slice(x, take_axis(), take_integer(), take_integer(), take_size());
    case 5:
        return wk_select(x, take_axis(), take_integer());
    case 6:
        return (take_flag() ? wk_squeeze : wk_unsqueeze)(x, take_axis());
    case 7:
        return wk_expand(x, take_sizes(rank + take_flag()));
    case 8:
        return wk_flatten(x, take_axis(), take_axis());
    case 9:
        return wk_unfold(x, take_axis(), take_size(), take_size());
    case 10:
        return wk_as_strided(x, take_sizes(rank), take_sizes(rank), take_integer());
    case 11:
        return split(x, take_axis());
    default:
        return wk_requires_grad_(wk_detach(x), take_flag());
    }
}

wk_tensor *call_rearranging(void) {
    wk_tensor *x = any_tensor();
    wk_tensor *list[] = {x, take_flag() ? x : any_tensor(), x};
    const int count = (int)take_below(3);

    switch (take_below(6)) {
    case 0:
        return (take_flag() ? wk_cat : wk_stack)(list, 3 - (int)take_below(5), take_axis());
    case 1:
        return wk_repeat(x, take_sizes(wk_rank(x) + take_flag()));
    case 2:
        return wk_flip(x, take_axes());
    case 3:
        return wk_roll(x, take_integers(count), take_axes());
    case 4:
        return wk_pad(x, take_integers(count), take_integers(count), (wk_pad_mode)take_enum(4), take_real());
    default:
        return (take_flag() ? wk_tril : wk_triu)(x, take_integer());
    }
}

wk_tensor *call_reduction(void) {
    static wk_tensor *(*const folds[])(wk_tensor *, wk_shape, bool) = {wk_sum, wk_prod, wk_max,  wk_min,
                                                                       wk_any, wk_all,  wk_mean, wk_logsumexp};
    static wk_tensor *(*const lines[])(wk_tensor *, int) = {wk_cumsum, wk_softmax, wk_log_softmax};
    static wk_tensor *(*const orders[])(wk_tensor *, int, bool) = {wk_argmax, wk_argmin, wk_argsort};

    wk_tensor *x = any_tensor();
    switch (take_below(9)) {
    case 0:
        return (take_flag() ? wk_var : wk_std)(x, take_axes(), take_real(), take_flag());
    case 1:
        return wk_norm(x, take_real(), take_axes(), take_flag());
    case 2:
        return lines[take_below(COUNT_OF(lines))](x, take_axis());
    case 3:
        return orders[take_below(COUNT_OF(orders))](x, take_axis(), take_flag());
    case 4:
        return wk_sort(x, take_axis(), take_flag()).values;
    case 5:
        return wk_topk(x, take_size(), take_axis(), take_flag()).values;
    default:
        return folds[take_below(COUNT_OF(folds))](x, take_axes(), take_flag());
    }
}

wk_tensor *call_indexing(void) {
    static wk_tensor *(*const scatters[])(wk_tensor *, int, wk_tensor *,
                                          wk_tensor *) = {wk_scatter, wk_scatter_, wk_scatter_add, wk_scatter_add_};
    wk_tensor *x = take_below(4) < 3 ? operand("abc") : any_tensor();
    const int axis = take_flag() ? 1 : take_axis();
    const int64_t size = wk_size(x, axis);
    const unsigned kind = take_below(8);

    if (kind == 0) return wk_index_select(x, axis, indices("n", size));
    if (kind == 1) return (take_flag() ? wk_index_add : wk_index_add_)(x, axis, indices("n", size), operand("anc"));
    if (kind == 2) return wk_gather(x, axis, indices("anc", size));
    if (kind == 3) return scatters[take_below(4)](x, axis, indices("anc", size), operand(take_flag() ? "anc" : ""));
    if (kind == 4) return wk_masked_select(x, operand_of(WK_BOOL, "bc"));

    wk_tensor *list[3];
    for (int i = 0; i < 3; i++) list[i] = take_flag() ? indices(i % 2 ? "m1" : "n", wk_size(x, i)) : NULL;
    const int count = 3 - (int)take_below(5);
    if (kind == 5) return wk_index(x, list, count);
    return (kind == 6 ? wk_index_put : wk_index_put_)(x, list, count, operand(take_flag() ? "" : "c"), take_flag());
}
