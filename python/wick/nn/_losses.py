"""The losses and dropout of nn.functional."""

import warnings

from .. import _C
from .._random import _draw
from .._tensor import Tensor
from .._types import DType, float32

# Their numbers in C.
_REDUCTIONS = {"mean": 0, "sum": 1, "none": 2}


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> int:
    """The first two are PyTorch's older way of saying it, and win if either is given."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return _REDUCTIONS[reduction]


def _warn_of_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        message = f"the target's shape {list(target.shape)} is not the input's {list(input.shape)}, so they broadcast"
        warnings.warn(message, stacklevel=3)


def _require_same_shape(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(f"the target's shape {list(target.shape)} must be the input's, {list(input.shape)}")


def mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    _warn_of_broadcast(input, target)
    return _C._mse_loss(input, target, _reduction(size_average, reduce, reduction))


def l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    _warn_of_broadcast(input, target)
    return _C._l1_loss(input, target, _reduction(size_average, reduce, reduction))


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    _warn_of_broadcast(input, target)
    return _C._huber_loss(input, target, delta, _reduction(None, None, reduction))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    _warn_of_broadcast(input, target)
    return _C._smooth_l1_loss(input, target, beta, _reduction(size_average, reduce, reduction))


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_shape(input, target)
    return _C._binary_cross_entropy(input, target, weight, _reduction(size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _require_same_shape(input, target)
    return _C._binary_cross_entropy_with_logits(
        input, target, weight, pos_weight, _reduction(size_average, reduce, reduction)
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`dtype` gives the loss of `input.to(dtype)`. For float32 of half-precision logits, it makes no such copy."""
    widens = dtype is float32 and input.is_floating_point() and input.element_size() == 2
    if dtype is not None and not widens:
        input = input.to(dtype)
    number = _reduction(size_average, reduce, reduction)
    return _C._class_loss(input, target, weight, ignore_index, number, True, label_smoothing, widens)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return _C._class_loss(input, target, weight, ignore_index, _reduction(size_average, reduce, reduction), False)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`input` holds the logarithms of probabilities."""
    by_batch = reduction == "batchmean" and size_average is None and reduce is None
    number = _reduction(size_average, reduce, "sum" if by_batch else reduction)

    logarithms = target if log_target else target.masked_fill(target == 0, 1).log()
    losses = (target.exp() if log_target else target) * (logarithms - input)
    if by_batch:
        return losses.sum() / (input.size(0) if input.ndim else 1)
    return losses if number == _REDUCTIONS["none"] else losses.sum() if number == _REDUCTIONS["sum"] else losses.mean()


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be from 0 to 1, but is {p}")
    if not training or p == 0:
        return input

    result = _draw(_C._dropout, None, input.device, input, p)
    return input.copy_(result) if inplace else result


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels: all that shares the first two indices."""
    factors = dropout(input.new_ones((*input.shape[:2], *[1] * (input.ndim - 2))), p, training)
    return input if not training else input.mul_(factors) if inplace else input * factors
