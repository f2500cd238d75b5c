"""Counting, searching and running products, in terms of the ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _C
from ._creation import as_tensor, result_type
from ._formulas import widened
from ._keywords import shared_keywords
from ._types import DType, Operand, OutOfRangeError, Selection, Shape, bool_, float32, float64, int32, int64

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["bincount", "count_nonzero", "cumprod", "median", "searchsorted", "unique"]


@shared_keywords
def count_nonzero(input: Tensor, dim: Shape | None = None) -> Tensor:
    return (input != 0).sum(dim)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if input.ndim != 1 or input.is_floating_point() or input.dtype is bool_ or (len(input) and input.min() < 0):
        raise RuntimeError("bincount takes a vector of integers, with none negative")
    if minlength < 0 or (weights is not None and weights.shape != input.shape):
        raise RuntimeError("bincount: minlength cannot be negative, and weights must have the input's shape")

    if weights is None:
        weights = input.new_ones((), dtype=int64).expand(input.shape)
    elif weights.dtype is not float32:
        weights = weights.to(float64)
    length = max(int(input.max()) + 1 if len(input) else 0, minlength)
    return weights.new_zeros(length).index_add_(0, input.long(), weights)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Always sorted."""
    if dim is not None:
        raise NotImplementedError("unique: Wick lacks dim; use numpy.unique with axis")

    values, order = input.detach().flatten().sort()
    is_first = _C.cat([values.new_ones(values[:1].shape, dtype=bool_), values[1:] != values[:-1]])
    results = [values[is_first]]
    if return_inverse:
        results.append(order.scatter(0, order, is_first.cumsum(0) - 1).reshape(input.shape))
    if return_counts:
        starts = is_first.nonzero()[:, 0]
        results.append(_C.cat([starts, starts.new_full((1,), len(values))])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


@shared_keywords
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle values, or NaN if there is one. Along `dim` it comes with its indices."""
    if dim is None:
        return median(input.flatten(), 0).values if input.numel() else input.sum() / 0
    if input.ndim == 0:
        return Selection(*input.sort(dim))
    if input.size(dim) == 0:
        raise OutOfRangeError(f"median: dimension {dim} of {list(input.shape)} is empty")

    # NaNs sort last, and argmax finds the first of them.
    ordered, order = input.detach().sort(dim)
    indices = order.narrow(dim, (input.size(dim) - 1) // 2, 1)
    if input.is_floating_point():
        indices = _C._where(ordered.narrow(dim, -1, 1).isnan(), input.detach().argmax(dim, True), indices)
    values = input.gather(dim, indices)
    return Selection(values, indices) if keepdim else Selection(values.squeeze(dim), indices.squeeze(dim))


@shared_keywords
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Each round doubles the count of factors that an element has."""
    dtype = dtype or (input.dtype if input.is_floating_point() else int64)
    products = widened(input.to(dtype, copy=True))
    length, reach = (input if input.ndim else input[None]).size(dim), 1
    while reach < length:
        done, rest = products.split([reach, length - reach], dim)
        products = _C.cat([done, rest * products.narrow(dim, 0, length - reach)], dim)
        reach *= 2
    return products.to(dtype)


@shared_keywords
def searchsorted(
    sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Tensor:
    """How many of the last dimension's entries are below each value, or with `right` not above it."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side cannot be {side!r}, with right={right}")

    rows = sorted_sequence.detach()
    is_fraction = isinstance(input, float)
    wanted = as_tensor(input, result_type(rows, input) if is_fraction else None, rows.device).detach()
    if rows.ndim != 1 and (rows.ndim == 0 or rows.shape[:-1] != wanted.shape[:-1]):
        raise RuntimeError(f"searchsorted: cannot look for {list(wanted.shape)} in {list(rows.shape)}")

    values, length = wanted.flatten() if rows.ndim == 1 else wanted, rows.size(-1)
    counts = values.new_zeros(values.shape, dtype=int64)
    for bit in reversed(range(length.bit_length())):
        more = (counts + (1 << bit)).clamp_(max=length)
        last = rows.gather(-1, more - 1)
        counts = _C._where(last > values if right or side == "right" else last >= values, counts, more)
    return counts.reshape(wanted.shape).to(int32 if out_int32 else int64)
