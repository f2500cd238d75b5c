"""The layers of neural networks as functions, as torch.nn.functional has them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _C, _surface
from .._creation import result_type
from .._formulas import widened
from .._tensor import Tensor
from .._types import DType, Shape, Size, bool_, finfo, float32, float64, int64
from ._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    dropout,
    dropout2d,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "cosine_similarity",
    "cross_entropy", "dropout", "dropout2d", "elu", "elu_", "embedding", "gelu", "group_norm", "huber_loss",
    "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "leaky_relu_", "linear", "log_softmax",
    "logsigmoid", "max_pool1d", "max_pool2d", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "relu", "relu6",
    "relu_", "rms_norm", "scaled_dot_product_attention", "sigmoid", "silu", "smooth_l1_loss", "softmax", "softplus",
    "tanh",
]  # fmt: skip

_PAD_MODES = {"constant": 0, "reflect": 1, "replicate": 2, "circular": 3}

# Each mode's number in C, and the rank that it needs, if it needs one.
_RESIZE_MODES = {
    "nearest": (0, None),
    "nearest-exact": (1, None),
    "linear": (2, 3),
    "bilinear": (2, 4),
    "bicubic": (3, 4),
}


def _refuse(function: str, **options: object) -> None:
    for name, given in options.items():
        if given:
            raise NotImplementedError(f"{function}: Wick lacks {name}; leave it at its default")


# Activations


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _C.relu_(input) if inplace else _C.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    result = _C.relu(input).masked_fill(input >= 6, 6)
    return input.copy_(result) if inplace else result


def logsigmoid(input: Tensor) -> Tensor:
    return _C.softplus(input, -1, 40)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _C.silu_(input) if inplace else _C.silu(input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _C.gelu(input) if approximate == "none" else _C.gelu_tanh(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _C._leaky_relu(input, negative_slope, inplace)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _C._leaky_relu(input, negative_slope, True)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _C._elu(input, alpha, inplace)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return _C._elu(input, alpha, True)


relu_ = _C.relu_
sigmoid = _C.sigmoid
softplus = _C.softplus
tanh = _C.tanh


def _implicit_dim(input: Tensor) -> int:
    return 0 if input.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    return _C.softmax(input, _implicit_dim(input) if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    return _C.log_softmax(input, _implicit_dim(input) if dim is None else dim, dtype)


# Norms


def _over_last(
    op: Callable[..., Tensor], input: Tensor, shape: Sequence[int], factors: tuple[Tensor | None, ...], eps: float
) -> Tensor:
    if len(shape) == 1 and input.ndim > 0 and shape[0] == input.shape[-1]:
        return op(input, *factors, eps)

    shape = tuple(shape)
    if input.shape[-len(shape) :] != shape or not shape or any(f is not None and f.shape != shape for f in factors):
        raise RuntimeError(
            f"normalized_shape {list(shape)} must end the input's shape {list(input.shape)}, "
            "and be that of the weight and the bias"
        )
    flat = (None if factor is None else factor.flatten() for factor in factors)
    return op(input.flatten(-len(shape)), *flat, eps).reshape(input.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _over_last(_C._layer_norm, input, normalized_shape, (weight, bias), eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if eps is None:
        eps = finfo(float64 if input.dtype is float64 else float32).eps
    return _over_last(_C._rms_norm, input, normalized_shape, (weight,), eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _C._group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training and input.ndim >= 2 and input.shape[0] * input.shape[2:].numel() == 1:
        raise ValueError(f"batch_norm: training needs more than one value for each channel of {list(input.shape)}")
    return _C._batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def normalize(input: Tensor, p: float = 2.0, dim: Shape = 1, eps: float = 1e-12) -> Tensor:
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """In float32 at least, since `eps` is too small for float16."""
    a, b = widened(x1), widened(x2)
    if a.ndim != b.ndim or a.size(dim) != b.size(dim):
        a, b = (each.expand_as(a + b) for each in (a, b))
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim).to(result_type(x1, x2))


# Tables and products


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _C._linear(input, weight, bias)
    product = input @ weight.t()
    return product if bias is None else product.add_(bias)


def _batch_of(operands: Sequence[Tensor]) -> Size:
    """What the axes before the last three broadcast to, if they do."""
    axes = itertools.zip_longest(*(each.shape[:-3][::-1] for each in operands), fillvalue=1)
    return Size([max(set(sizes) - {1}, default=1) for sizes in axes][::-1])


def _with_one_batch_axis(input: Tensor, batch: Size) -> Tensor:
    if input.ndim == 4 and input.shape[:1] == batch:
        return input
    rest = (1, 1, 1, *input.shape)[-3:]
    return input.expand(*batch, *rest).reshape(batch.numel(), *rest)


def _with_heads(input: Tensor, heads: int, width: int) -> Tensor:
    if input.size(3) < width:
        input = pad(input, (0, width - input.size(3)))
    if input.size(1) == 1 != heads:
        return input.expand(-1, heads, -1, -1)
    if input.size(1) == heads:
        return input
    return input[:, :, None].expand(-1, -1, heads // input.size(1), -1, -1).flatten(1, 2)


def _shared_heads(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> tuple[int, int]:
    """The counts of heads that the queries, and the keys and values, are brought to."""
    counts = query.size(1), key.size(1), value.size(1)
    heads = max(counts) if counts[0] == 1 and not grouped else counts[0]
    for count in counts[1:]:
        if count not in (1, heads) and not grouped:
            raise RuntimeError(f"{heads} heads can share {count} heads of keys or values only with enable_gqa=True")
        if count != heads and (count == 0 or heads % count):
            raise RuntimeError(f"{heads} query heads do not divide among {count} heads of keys or values")
    return heads, math.lcm(*counts[1:])


def _attend_with_dropout(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, is_causal: bool, scale: float | None
) -> Tensor:
    """The fused kernels have no dropout, so this holds all the scores, in float32 at least."""
    if not q.dtype == k.dtype == v.dtype or not q.is_floating_point():
        raise RuntimeError(
            f"scaled_dot_product_attention needs floats of one dtype, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    if mask is not None and not (mask.dtype is bool_ or mask.is_floating_point()):
        raise RuntimeError(f"scaled_dot_product_attention: a mask is of bools or floats, not {mask.dtype}")

    wide = float64 if q.dtype is float64 else float32
    scores = (q.to(wide) * (max(q.size(3), 1) ** -0.5 if scale is None else scale)) @ k.to(wide).transpose(2, 3)
    if mask is not None and mask.is_floating_point():
        scores = scores + mask.expand(scores.shape)
    elif mask is not None:
        scores = scores.masked_fill(~mask.expand(scores.shape), -math.inf)
    if is_causal:
        scores = scores.masked_fill(q.new_ones(scores.shape[2:]).triu(1) > 0, -math.inf)
    if mask is None:
        return dropout(scores.softmax(-1), p).to(v.dtype) @ v

    blind = (scores == -math.inf).all(-1, keepdim=True)  # a query that sees no key gives zeros
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return dropout(weights, p).to(v.dtype) @ v


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """On [..., heads, length, head_dim]. If the values and keys differ in width, the narrower are copied, padded."""
    if scale == 0:
        query, scale = query * 0, 1
    alike = 1 if enable_gqa else 2
    is_plain = query.ndim == 4 == key.ndim and query.shape[:alike] == key.shape[:alike] and key.shape == value.shape
    if is_plain and not dropout_p:
        return _C.attention(query, key, value, scale=scale, is_causal=is_causal, mask=attn_mask)

    operands = query, key, value
    if min(each.ndim for each in operands) < 2 or query.size(-1) != key.size(-1):
        shapes = ", ".join(str(list(each.shape)) for each in operands)
        raise RuntimeError(f"scaled_dot_product_attention: {shapes} do not fit as [..., length, head_dim]")

    batch = _batch_of(operands)
    q, k, v = (_with_one_batch_axis(each, batch) for each in operands)
    if attn_mask is not None and attn_mask.ndim > 3:
        attn_mask = _with_one_batch_axis(attn_mask, batch)

    heads, kv_heads = _shared_heads(q, k, v, enable_gqa)
    if dropout_p:
        q, k, v = (_with_heads(each, heads, 0) for each in (q, k, v))
        result = _attend_with_dropout(q, k, v, attn_mask, dropout_p, is_causal, scale)
    else:
        width = max(q.size(3), v.size(3))
        if scale is None and 0 < q.size(3) < width:
            scale = q.size(3) ** -0.5
        q, k, v = _with_heads(q, heads, width), _with_heads(k, kv_heads, width), _with_heads(v, kv_heads, width)
        result = _C.attention(q, k, v, scale=scale, is_causal=is_causal, mask=attn_mask)[..., : value.size(-1)]
    return result.reshape((*batch, *result.shape[1:])[-max(each.ndim for each in operands) :]).contiguous()


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`padding_idx` bears on gradients alone, as in PyTorch."""
    _refuse("embedding", max_norm=max_norm is not None, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    return _C._embedding(input, weight) if padding_idx is None else _C._padded_embedding(input, weight, padding_idx)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    return _C._one_hot(tensor, int(tensor.to(int64).max()) + 1 if num_classes == -1 else num_classes)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if mode not in _PAD_MODES:
        raise NotImplementedError(f"pad: the modes are {', '.join(_PAD_MODES)}, not {mode!r}")
    if len(pad) % 2:
        raise RuntimeError(f"pad: the widths come in pairs, and {len(pad)} were given")
    if value and mode != "constant":
        raise RuntimeError(f"pad: the mode {mode!r} takes no value")
    return _C._pad(input, tuple(pad)[-2::-2], tuple(pad)[::-2], _PAD_MODES[mode], value or 0)


# Convolution, pooling and resizing


def _each(setting: Any, axes: int) -> tuple[Any, ...]:
    values = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    return values * axes if len(values) == 1 else values


def _convolve(
    op: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    groups: int,
) -> Tensor:
    if padding == "valid":
        padding = 0
    elif padding == "same":
        if set(_each(stride, 1)) != {1}:
            raise RuntimeError("padding='same' needs a stride of 1")
        kernel = weight.shape[2:]
        if len(_each(dilation, len(kernel))) != len(kernel):
            raise RuntimeError(f"a dilation of {dilation} does not fit a kernel of {list(kernel)}")

        totals = [step * (size - 1) for step, size in zip(_each(dilation, len(kernel)), kernel, strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            input = _C._pad(input, [0] * len(totals), [total % 2 for total in totals], _PAD_MODES["constant"], 0)
    elif isinstance(padding, str):
        raise RuntimeError(f"padding must be 'valid', 'same' or numbers, not {padding!r}")
    return op(input, weight, bias, stride, padding, dilation, groups)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Shape = 1,
    padding: Shape | str = 0,
    dilation: Shape = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(_C._conv1d, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Shape = 1,
    padding: Shape | str = 0,
    dilation: Shape = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(_C._conv2d, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Shape = 1,
    padding: Shape = 0,
    output_padding: Shape = 0,
    groups: int = 1,
    dilation: Shape = 1,
) -> Tensor:
    return _C._conv_transpose1d(input, weight, bias, stride, padding, dilation, groups, output_padding)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Shape = 1,
    padding: Shape = 0,
    output_padding: Shape = 0,
    groups: int = 1,
    dilation: Shape = 1,
) -> Tensor:
    return _C._conv_transpose2d(input, weight, bias, stride, padding, dilation, groups, output_padding)


def max_pool1d(
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Shape = 0,
    dilation: Shape = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    _refuse("max_pool1d", return_indices=return_indices)
    return _C._max_pool1d(input, kernel_size, stride, padding, ceil_mode, dilation)


def max_pool2d(
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Shape = 0,
    dilation: Shape = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    _refuse("max_pool2d", return_indices=return_indices)
    return _C._max_pool2d(input, kernel_size, stride, padding, ceil_mode, dilation)


def avg_pool1d(
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Shape = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    return _C._avg_pool1d(input, kernel_size, stride, padding, ceil_mode, (), not count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Shape = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    _refuse("avg_pool2d", divisor_override=divisor_override is not None)
    return _C._avg_pool2d(input, kernel_size, stride, padding, ceil_mode, (), not count_include_pad)


def adaptive_avg_pool1d(input: Tensor, output_size: Shape) -> Tensor:
    return _C._adaptive_avg_pool1d(input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    sizes = _each(output_size, 2)
    kept = [input.size(axis - len(sizes)) if size is None else size for axis, size in enumerate(sizes)]
    return _C._adaptive_avg_pool2d(input, kept)


def interpolate(
    input: Tensor,
    size: Shape | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    if input.ndim not in (3, 4):
        raise NotImplementedError(f"interpolate: the input must have 3 or 4 dimensions, not {input.ndim}")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate: give either size, or scale_factor with or without recompute_scale_factor")
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: the mode {mode!r} takes no align_corners")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: the mode {mode!r} takes no antialias")

    given = scale_factor if size is None else size
    sizes: Sequence[Any] = given if isinstance(given, Sequence) else [given] * (input.ndim - 2)
    if len(sizes) != input.ndim - 2:
        raise ValueError(f"interpolate: {given} does not fit an input of shape {list(input.shape)}")

    scales = sizes if size is None and not recompute_scale_factor else ()
    if size is None:
        sizes = [math.floor(length * factor) for length, factor in zip(input.shape[2:], sizes, strict=True)]
    if mode == "area":
        return (_C._adaptive_avg_pool1d if input.ndim == 3 else _C._adaptive_avg_pool2d)(input, sizes)

    number, rank = _RESIZE_MODES.get(mode, (0, 0))
    if rank not in (None, input.ndim):
        raise NotImplementedError(f"interpolate: there is no mode {mode!r} for an input of {input.ndim} dimensions")
    return _C._interpolate(input, sizes, number, bool(align_corners), antialias, *scales)


_surface.publish(globals())
