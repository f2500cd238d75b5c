// The bindings of every op that the elementwise lists do not describe.
//
// A row is (name, traits, signature, call). The call finds its arguments in `a`, in the signature's order. A row takes
// the place of an elementwise op with its name. A name that starts with _ is for the package's Python code, which
// gives it PyTorch's form.
#ifndef WICK_PYTHON_TABLE_H
#define WICK_PYTHON_TABLE_H

enum {
    FUNCTION = 1,
    METHOD = 2,
    BOTH = FUNCTION | METHOD,
    VIEW = 4,      // does no work, so it keeps the GIL
    POINTWISE = 8, // its work is bounded by its operands' sizes, so it keeps the GIL if they are tiny
    SELECTS = 16,  // gives values and indices
};

#define MADE "dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False"
#define OVER_DIMS "input: Tensor, dim: Shape | None = None, keepdim: bool = False"
#define OVER_DIM "input: Tensor, dim: Dim | None = None, keepdim: bool = False"
#define ALONG "input: Tensor, dim: Dim, dtype: DType | None = None"
#define SPREAD "input: Tensor, dim: Shape | None, correction: float, keepdim: bool"
#define SCALED "input: Operand, other: Operand, *, alpha: Operand | None = None"
#define ROUNDED "input: Operand, other: Operand, *, rounding_mode: str | None = None"
#define BOUNDED "input: Tensor, min: Operand | None = None, max: Operand | None = None"
#define SOFTPLUS "input: Tensor, beta: float = 1.0, threshold: float = 20.0"
#define MASKED "input: Tensor, mask: Tensor, value: Operand"
#define PAIRED "input: Tensor, target: Tensor, "
#define INDEXED "input: Tensor, dim: Dim, index: Tensor"
#define CONVOLVED                                                                                                      \
    "input: Tensor, weight: Tensor, bias: Tensor | None, stride: Shape, padding: Shape, dilation: Shape, groups: "     \
    "int, output_padding: Shape = ()"
#define POOLED                                                                                                         \
    "input: Tensor, kernel_size: Shape, stride: Shape | None, padding: Shape, ceil_mode: bool, dilation: Shape = (), " \
    "exclude_padding: bool = False"

// clang-format off
#define CREATION_BINDINGS(X) \
    X(empty, FUNCTION, "*size: Shape, " MADE, wk_requires_grad_(wk_empty(a[2].device, or_f32(a[1].dtype), a[0].shape), a[3].flag)) \
    X(zeros, FUNCTION, "*size: Shape, " MADE, wk_requires_grad_(wk_zeros(a[2].device, or_f32(a[1].dtype), a[0].shape), a[3].flag)) \
    X(ones, FUNCTION, "*size: Shape, " MADE, wk_requires_grad_(wk_ones(a[2].device, or_f32(a[1].dtype), a[0].shape), a[3].flag)) \
    X(full, FUNCTION, "size: Shape, fill_value: Operand, *, " MADE, wk_requires_grad_(full(a[3].device, a[2].dtype, a[0].shape, a[1].tensor), a[4].flag)) \
    X(eye, FUNCTION, "n: int, m: int | None = None, *, " MADE, wk_requires_grad_(wk_eye(a[3].device, or_f32(a[2].dtype), a[0].integer, a[!a[1].is_none].integer), a[4].flag)) \
    X(linspace, FUNCTION, "start: float, end: float, steps: int, *, " MADE, wk_requires_grad_(wk_linspace(a[4].device, or_f32(a[3].dtype), a[0].real, a[1].real, a[2].integer), a[5].flag)) \
    X(_arange, FUNCTION, "start: float, end: float, step: float, " MADE, wk_requires_grad_(wk_arange(a[4].device, a[3].dtype, a[0].real, a[1].real, a[2].real), a[5].flag)) \
    X(tril, BOTH, "input: Tensor, diagonal: int = 0", wk_tril(a[0].tensor, a[1].integer)) \
    X(triu, BOTH, "input: Tensor, diagonal: int = 0", wk_triu(a[0].tensor, a[1].integer)) \
    X(_one_hot, FUNCTION, "input: Tensor, num_classes: int", wk_one_hot(a[0].tensor, a[1].integer)) \
    X(_generator, FUNCTION, "device: Device, seed: int", wk_generator(a[0].device, (uint64_t)a[1].integer)) \
    X(_uniform, FUNCTION, "state: Tensor, dtype: DType | None, low: float, high: float, *size: Shape", wk_uniform(a[0].tensor, or_f32(a[1].dtype), a[4].shape, a[2].real, a[3].real)) \
    X(_normal, FUNCTION, "state: Tensor, dtype: DType | None, mean: float, std: float, *size: Shape", wk_normal(a[0].tensor, or_f32(a[1].dtype), a[4].shape, a[2].real, a[3].real)) \
    X(_randint, FUNCTION, "state: Tensor, dtype: DType, low: int, high: int, size: Shape", wk_randint(a[0].tensor, a[1].dtype, a[4].shape, a[2].integer, a[3].integer))

#define POINTWISE_BINDINGS(X) \
    X(add, BOTH | POINTWISE, SCALED, scaled(wk_add, a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(sub, BOTH | POINTWISE, SCALED, scaled(wk_sub, a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(add_, METHOD | POINTWISE, SCALED, scaled_in_place(wk_add_, a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(sub_, METHOD | POINTWISE, SCALED, scaled_in_place(wk_sub_, a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(div, BOTH | POINTWISE, ROUNDED, divide(a[0].tensor, a[1].tensor, a[2].text, false)) \
    X(div_, METHOD | POINTWISE, ROUNDED, divide(a[0].tensor, a[1].tensor, a[2].text, true)) \
    X(pow, BOTH | POINTWISE, "input: Operand, exponent: Operand", wk_pow(a[0].tensor, a[1].tensor)) \
    X(pow_, METHOD | POINTWISE, "input: Tensor, exponent: Operand", wk_pow_(a[0].tensor, a[1].tensor)) \
    X(affine, BOTH | POINTWISE, "input: Tensor, scale: float, shift: float", wk_affine(a[0].tensor, a[1].real, a[2].real)) \
    X(affine_, METHOD | POINTWISE, "input: Tensor, scale: float, shift: float", wk_affine_(a[0].tensor, a[1].real, a[2].real)) \
    X(_leaky_relu, FUNCTION | POINTWISE, "input: Tensor, negative_slope: float, inplace: bool", (a[2].flag ? wk_leaky_relu_ : wk_leaky_relu)(a[0].tensor, a[1].real)) \
    X(_elu, FUNCTION | POINTWISE, "input: Tensor, alpha: float, inplace: bool", (a[2].flag ? wk_elu_ : wk_elu)(a[0].tensor, a[1].real)) \
    X(softplus, BOTH | POINTWISE, SOFTPLUS, wk_softplus(a[0].tensor, a[1].real, a[2].real)) \
    X(softplus_, METHOD | POINTWISE, SOFTPLUS, wk_softplus_(a[0].tensor, a[1].real, a[2].real)) \
    X(clamp, BOTH | POINTWISE, BOUNDED, wk_clamp(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(clamp_, BOTH | POINTWISE, BOUNDED, wk_clamp_(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(clamp_min, BOTH | POINTWISE, "input: Tensor, min: Operand", wk_clamp(a[0].tensor, a[1].tensor, NULL)) \
    X(clamp_max, BOTH | POINTWISE, "input: Tensor, max: Operand", wk_clamp(a[0].tensor, NULL, a[1].tensor)) \
    X(_where, FUNCTION | POINTWISE, "condition: Tensor, input: Operand, other: Operand", wk_where(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(masked_fill, BOTH | POINTWISE, MASKED, wk_masked_fill(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(masked_fill_, METHOD | POINTWISE, MASKED, wk_masked_fill_(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(_promoted, FUNCTION, "input: Operand, other: Operand", promoted(a[0].tensor, a[1].tensor)) \
    X(clone, BOTH | POINTWISE, "input: Tensor", wk_clone(a[0].tensor)) \
    X(detach, BOTH | VIEW, "input: Tensor", wk_detach(a[0].tensor)) \
    X(detach_, METHOD | VIEW, "input: Tensor", wk_detach_(a[0].tensor)) \
    X(requires_grad_, METHOD | VIEW, "input: Tensor, requires_grad: bool = True", wk_requires_grad_(a[0].tensor, a[1].flag)) \
    X(contiguous, METHOD | POINTWISE, "input: Tensor", wk_contiguous(a[0].tensor)) \
    X(_cast, FUNCTION | POINTWISE, "input: Tensor, dtype: DType", wk_cast(a[0].tensor, a[1].dtype)) \
    X(_move, FUNCTION, "input: Tensor, device: Device", wk_to(a[0].tensor, a[1].device)) \
    X(copy_, METHOD | POINTWISE, "input: Tensor, src: Operand, non_blocking: bool = False", wk_copy_(a[0].tensor, a[1].tensor)) \
    X(fill_, METHOD | POINTWISE, "input: Tensor, value: Operand", fill(a[0].tensor, a[1].tensor))

#define SHAPE_BINDINGS(X) \
    X(reshape, BOTH | POINTWISE, "input: Tensor, *shape: Shape", wk_reshape(a[0].tensor, a[1].shape)) \
    X(view, METHOD | VIEW, "input: Tensor, *size: Shape", view(a[0].tensor, a[1].shape)) \
    X(flatten, BOTH | POINTWISE, "input: Tensor, start_dim: Dim = 0, end_dim: Dim = -1", wk_flatten(a[0].tensor, a[1].dim, a[2].dim)) \
    X(transpose, BOTH | VIEW, "input: Tensor, dim0: Dim, dim1: Dim", wk_transpose(a[0].tensor, a[1].dim, a[2].dim)) \
    X(permute, BOTH | VIEW, "input: Tensor, *dims: Shape", wk_permute(a[0].tensor, a[1].shape)) \
    X(narrow, BOTH | VIEW, "input: Tensor, dim: Dim, start: int, length: int", wk_narrow(a[0].tensor, a[1].dim, a[2].integer, a[3].integer)) \
    X(select, BOTH | VIEW, "input: Tensor, dim: Dim, index: int", wk_select(a[0].tensor, a[1].dim, a[2].integer)) \
    X(squeeze, BOTH | VIEW, "input: Tensor, *dim: Shape | None = None", squeeze(a[0].tensor, a[1].is_none ? NULL : &a[1].shape)) \
    X(unsqueeze, BOTH | VIEW, "input: Tensor, dim: Dim", wk_unsqueeze(a[0].tensor, a[1].dim)) \
    X(expand, METHOD | VIEW, "input: Tensor, *size: Shape", wk_expand(a[0].tensor, a[1].shape)) \
    X(unfold, METHOD | VIEW, "input: Tensor, dimension: Dim, size: int, step: int", wk_unfold(a[0].tensor, a[1].dim, a[2].integer, a[3].integer)) \
    X(_as_strided, FUNCTION | VIEW, "input: Tensor, size: Shape, stride: Shape, offset: int", wk_as_strided(a[0].tensor, a[1].shape, a[2].shape, a[3].integer)) \
    X(cat, FUNCTION, "tensors: Tensors, dim: Dim = 0", wk_cat(a[0].list.items, a[0].list.count, a[1].dim)) \
    X(stack, FUNCTION, "tensors: Tensors, dim: Dim = 0", wk_stack(a[0].list.items, a[0].list.count, a[1].dim)) \
    X(repeat, METHOD, "input: Tensor, *repeats: Shape", wk_repeat(a[0].tensor, a[1].shape)) \
    X(flip, BOTH, "input: Tensor, *dims: Shape", wk_flip(a[0].tensor, a[1].shape)) \
    X(roll, BOTH, "input: Tensor, shifts: Shape, dims: Shape | None = None", wk_roll(a[0].tensor, a[1].shape, a[2].shape)) \
    X(_pad, FUNCTION, "input: Tensor, before: Shape, after: Shape, mode: int, value: float", wk_pad(a[0].tensor, a[1].shape, a[2].shape, (wk_pad_mode)a[3].integer, a[4].real))

#define REDUCTION_BINDINGS(X) \
    X(sum, BOTH, OVER_DIMS ", *, dtype: DType | None = None", as(wk_sum(as(a[0].tensor, a[3].dtype), a[1].shape, a[2].flag), a[3].dtype)) \
    X(prod, BOTH, OVER_DIMS ", *, dtype: DType | None = None", as(wk_prod(as(a[0].tensor, a[3].dtype), a[1].shape, a[2].flag), a[3].dtype)) \
    X(mean, BOTH, OVER_DIMS ", *, dtype: DType | None = None", wk_mean(as(a[0].tensor, a[3].dtype), a[1].shape, a[2].flag)) \
    X(amax, BOTH, OVER_DIMS, wk_max(a[0].tensor, a[1].shape, a[2].flag)) \
    X(amin, BOTH, OVER_DIMS, wk_min(a[0].tensor, a[1].shape, a[2].flag)) \
    X(any, BOTH, OVER_DIMS, truth(wk_any, a[0].tensor, a[1].is_none ? NULL : &a[1].shape, a[2].flag)) \
    X(all, BOTH, OVER_DIMS, truth(wk_all, a[0].tensor, a[1].is_none ? NULL : &a[1].shape, a[2].flag)) \
    X(logsumexp, BOTH, "input: Tensor, dim: Shape, keepdim: bool = False", wk_logsumexp(a[0].tensor, a[1].shape, a[2].flag)) \
    X(_var, FUNCTION, SPREAD, wk_var(a[0].tensor, a[1].shape, a[2].real, a[3].flag)) \
    X(_std, FUNCTION, SPREAD, wk_std(a[0].tensor, a[1].shape, a[2].real, a[3].flag)) \
    X(_norm, FUNCTION, OVER_DIMS ", p: float = 2, dtype: DType | None = None", wk_norm(as(a[0].tensor, a[4].dtype), a[3].real, a[1].shape, a[2].flag)) \
    X(argmax, BOTH, OVER_DIM, position(wk_argmax, a[0].tensor, a[1].is_none ? NULL : &a[1].dim, a[2].flag)) \
    X(argmin, BOTH, OVER_DIM, position(wk_argmin, a[0].tensor, a[1].is_none ? NULL : &a[1].dim, a[2].flag)) \
    X(cumsum, BOTH, ALONG, as(wk_cumsum(as(a[0].tensor, a[2].dtype), a[1].dim), a[2].dtype)) \
    X(softmax, BOTH, ALONG, wk_softmax(as(a[0].tensor, a[2].dtype), a[1].dim)) \
    X(log_softmax, BOTH, ALONG, wk_log_softmax(as(a[0].tensor, a[2].dtype), a[1].dim))

#define INDEXING_BINDINGS(X) \
    X(sort, BOTH | SELECTS, "input: Tensor, dim: Dim = -1, descending: bool = False, *, stable: bool | None = None", both(a, wk_sort(a[0].tensor, a[1].dim, a[2].flag))) \
    X(argsort, BOTH, "input: Tensor, dim: Dim = -1, descending: bool = False, *, stable: bool | None = None", wk_argsort(a[0].tensor, a[1].dim, a[2].flag)) \
    X(topk, BOTH | SELECTS, "input: Tensor, k: int, dim: Dim = -1, largest: bool = True, sorted: bool = True", both(a, wk_topk(a[0].tensor, a[1].integer, a[2].dim, a[3].flag))) \
    X(index_select, BOTH, INDEXED, wk_index_select(a[0].tensor, a[1].dim, a[2].tensor)) \
    X(index_add, BOTH, INDEXED ", source: Tensor, *, alpha: Operand | None = None", wk_index_add(a[0].tensor, a[1].dim, a[2].tensor, times(a[3].tensor, a[4].tensor))) \
    X(index_add_, METHOD, INDEXED ", source: Tensor, *, alpha: Operand | None = None", wk_index_add_(a[0].tensor, a[1].dim, a[2].tensor, times(a[3].tensor, a[4].tensor))) \
    X(gather, BOTH, INDEXED, wk_gather(a[0].tensor, a[1].dim, a[2].tensor)) \
    X(scatter, BOTH, INDEXED ", src: Operand | None = None, *, value: Operand | None = None", wk_scatter(a[0].tensor, a[1].dim, a[2].tensor, either(a[3].tensor, a[4].tensor))) \
    X(scatter_, METHOD, INDEXED ", src: Operand | None = None, *, value: Operand | None = None", wk_scatter_(a[0].tensor, a[1].dim, a[2].tensor, either(a[3].tensor, a[4].tensor))) \
    X(scatter_add, BOTH, INDEXED ", src: Operand", wk_scatter_add(a[0].tensor, a[1].dim, a[2].tensor, a[3].tensor)) \
    X(scatter_add_, METHOD, INDEXED ", src: Operand", wk_scatter_add_(a[0].tensor, a[1].dim, a[2].tensor, a[3].tensor)) \
    X(index_put, BOTH, "input: Tensor, indices: Indices, values: Tensor, accumulate: bool = False", put(wk_clone(a[0].tensor), a[1].list.count, a[1].list.items, a[2].tensor, a[3].flag)) \
    X(index_put_, BOTH, "input: Tensor, indices: Indices, values: Tensor, accumulate: bool = False", put(a[0].tensor, a[1].list.count, a[1].list.items, a[2].tensor, a[3].flag)) \
    X(_nonzero, FUNCTION, "input: Tensor", wk_nonzero(a[0].tensor)) \
    X(masked_select, BOTH, "input: Tensor, mask: Tensor", wk_masked_select(a[0].tensor, a[1].tensor))

#define LAYER_BINDINGS(X) \
    X(matmul, BOTH, "input: Tensor, other: Tensor", wk_matmul(a[0].tensor, a[1].tensor)) \
    X(_linear, FUNCTION, "input: Tensor, weight: Tensor, bias: Tensor | None", wk_linear(a[0].tensor, a[1].tensor, a[2].tensor)) \
    X(_embedding, FUNCTION, "input: Tensor, weight: Tensor", wk_embedding(a[0].tensor, a[1].tensor)) \
    X(_padded_embedding, FUNCTION, "input: Tensor, weight: Tensor, padding_idx: int", wk_padded_embedding(a[0].tensor, a[1].tensor, a[2].integer)) \
    X(quantize, BOTH, "input: Tensor, dtype: DType", wk_quantize(a[0].tensor, a[1].dtype)) \
    X(dequantize, BOTH, "input: Tensor, dtype: DType | None = None", wk_dequantize(a[0].tensor, or_f32(a[1].dtype))) \
    X(repack, BOTH, "input: Tensor", wk_repack(a[0].tensor)) \
    X(_embedding_as, FUNCTION, "input: Tensor, weight: Tensor, dtype: DType", wk_embedding_as(a[0].tensor, a[1].tensor, a[2].dtype)) \
    X(_rms_norm, FUNCTION, "input: Tensor, weight: Tensor | None, eps: float", wk_rms_norm(a[0].tensor, a[1].tensor, a[2].real)) \
    X(_layer_norm, FUNCTION, "input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float", wk_layer_norm(a[0].tensor, a[1].tensor, a[2].tensor, a[3].real)) \
    X(_group_norm, FUNCTION, "input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float", wk_group_norm(a[0].tensor, a[1].integer, a[2].tensor, a[3].tensor, a[4].real)) \
    X(_batch_norm, FUNCTION, "input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float", wk_batch_norm(a[0].tensor, a[1].tensor, a[2].tensor, a[3].tensor, a[4].tensor, a[5].flag, a[6].real, a[7].real)) \
    X(_conv1d, FUNCTION, CONVOLVED, convolve(wk_conv1d, a)) \
    X(_conv2d, FUNCTION, CONVOLVED, convolve(wk_conv2d, a)) \
    X(_conv_transpose1d, FUNCTION, CONVOLVED, convolve(wk_conv_transpose1d, a)) \
    X(_conv_transpose2d, FUNCTION, CONVOLVED, convolve(wk_conv_transpose2d, a)) \
    X(_max_pool1d, FUNCTION, POOLED, pool(wk_max_pool1d, a)) \
    X(_max_pool2d, FUNCTION, POOLED, pool(wk_max_pool2d, a)) \
    X(_avg_pool1d, FUNCTION, POOLED, pool(wk_avg_pool1d, a)) \
    X(_avg_pool2d, FUNCTION, POOLED, pool(wk_avg_pool2d, a)) \
    X(_adaptive_avg_pool1d, FUNCTION, "input: Tensor, output_size: Shape", wk_adaptive_avg_pool1d(a[0].tensor, a[1].shape)) \
    X(_adaptive_avg_pool2d, FUNCTION, "input: Tensor, output_size: Shape", wk_adaptive_avg_pool2d(a[0].tensor, a[1].shape)) \
    X(_interpolate, FUNCTION, "input: Tensor, size: Shape, mode: int, align_corners: bool, antialias: bool, first_scale: float = 0, second_scale: float = 0", wk_interpolate(a[0].tensor, a[1].shape, WK_OPTIONS(wk_interpolate_options, .mode = (wk_interpolate_mode)a[2].integer, .align_corners = a[3].flag, .antialias = a[4].flag, .scales = {a[5].real, a[6].real}))) \
    X(_lora, FUNCTION, "input: Tensor, a: Tensor, b: Tensor, scale: float", wk_lora(a[0].tensor, a[1].tensor, a[2].tensor, a[3].real)) \
    X(_lora_merge, FUNCTION, "weight: Tensor, a: Tensor, b: Tensor, scale: float", wk_lora_merge(a[0].tensor, a[1].tensor, a[2].tensor, a[3].real)) \
    X(_grad_norm, FUNCTION, "parameters: Tensors", wk_grad_norm(a[0].list.items, a[0].list.count)) \
    X(_loss_scale, FUNCTION, "device: Device, initial: float", wk_loss_scale(a[0].device, a[1].real)) \
    X(_update_loss_scale, FUNCTION, "scale: Tensor, norm: Tensor, growth: float, backoff: float, interval: int", wk_update_loss_scale_(a[0].tensor, a[1].tensor, WK_OPTIONS(wk_scaling_options, .growth = a[2].real, .backoff = a[3].real, .interval = a[4].integer))) \
    X(rope, FUNCTION, "input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False", wk_rope(a[0].tensor, a[1].tensor, a[2].tensor, a[3].flag ? WK_ROPE_ADJACENT : WK_ROPE_HALVES)) \
    X(attention, FUNCTION, "query: Tensor, key: Tensor, value: Tensor, *, " ATTENTION_OPTIONS ", key_lengths: Tensor | None = None, relative_keys: Tensor | None = None, relative_queries: Tensor | None = None, relative_buckets: Tensor | None = None", attend(a)) \
    X(linear_attention, FUNCTION, "query: Tensor, key: Tensor, value: Tensor, *, causal: bool = False, feature_map: str | None = None, normalize: bool = True, eps: float = 1e-6, lengths: Tensor | None = None, state: Tensor | None = None, heads: int = 0", attend_linearly(a)) \
    X(_all_reduce, FUNCTION, "tensor: Tensor, op: int", wk_all_reduce_(wk_detach(a[0].tensor), (wk_combination)a[1].integer)) \
    X(_broadcast, FUNCTION, "tensor: Tensor, src: Dim", wk_broadcast_(wk_detach(a[0].tensor), a[1].dim)) \
    X(_all_gather, FUNCTION, "tensor: Tensor", wk_all_gather(wk_detach(a[0].tensor))) \
    X(cache_write_, METHOD, "input: Tensor, values: Tensor, starts: Tensor", wk_cache_write_(a[0].tensor, a[1].tensor, a[2].tensor))

#define LOSS_BINDINGS(X) \
    X(_mse_loss, FUNCTION, PAIRED "reduction: int", wk_mse_loss(a[0].tensor, a[1].tensor, (wk_reduction)a[2].integer)) \
    X(_l1_loss, FUNCTION, PAIRED "reduction: int", wk_l1_loss(a[0].tensor, a[1].tensor, (wk_reduction)a[2].integer)) \
    X(_huber_loss, FUNCTION, PAIRED "delta: float, reduction: int", wk_huber_loss(a[0].tensor, a[1].tensor, a[2].real, (wk_reduction)a[3].integer)) \
    X(_smooth_l1_loss, FUNCTION, PAIRED "beta: float, reduction: int", wk_smooth_l1_loss(a[0].tensor, a[1].tensor, a[2].real, (wk_reduction)a[3].integer)) \
    X(_binary_cross_entropy, FUNCTION, PAIRED "weight: Tensor | None, reduction: int", wk_binary_cross_entropy(a[0].tensor, a[1].tensor, a[2].tensor, (wk_reduction)a[3].integer)) \
    X(_binary_cross_entropy_with_logits, FUNCTION, PAIRED "weight: Tensor | None, pos_weight: Tensor | None, reduction: int", wk_binary_cross_entropy_with_logits(a[0].tensor, a[1].tensor, a[2].tensor, a[3].tensor, (wk_reduction)a[4].integer)) \
    X(_class_loss, FUNCTION, PAIRED "weight: Tensor | None, ignore_index: int, reduction: int, logits: bool, label_smoothing: float = 0, f32_result: bool = False", (a[5].flag ? wk_cross_entropy : wk_nll_loss)(a[0].tensor, a[1].tensor, WK_OPTIONS(wk_class_loss_options, .weight = a[2].tensor, .ignore_index = a[3].integer, .has_ignore_index = true, .reduction = (wk_reduction)a[4].integer, .label_smoothing = a[6].real, .f32_result = a[7].flag))) \
    X(_dropout, FUNCTION, "state: Tensor, input: Tensor, p: float", wk_dropout(a[1].tensor, a[2].real, a[0].tensor))
// clang-format on

#define TABLE_BINDINGS(X)                                                                                              \
    CREATION_BINDINGS(X)                                                                                               \
    POINTWISE_BINDINGS(X)                                                                                              \
    SHAPE_BINDINGS(X) REDUCTION_BINDINGS(X) INDEXING_BINDINGS(X) LAYER_BINDINGS(X) LOSS_BINDINGS(X)

#endif
