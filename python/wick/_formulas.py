"""Elementwise functions that are short formulas in the ops. Half types are worked in float32, and rounded once."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _C
from ._creation import promote_types
from ._keywords import shared_keywords
from ._types import DType, Operand, bool_, finfo, iinfo

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["addcdiv", "addcmul", "lerp", "log2", "log10", "nan_to_num", "tan"]


def widened(input: Tensor) -> Tensor:
    return input.float() if input.element_size() == 2 and input.is_floating_point() else input


def _common_dtype(*operands: Tensor) -> DType:
    # A tensor of no dimensions has a say only where no other one is of its kind, or of a higher one.
    floats = [each for each in operands if each.is_floating_point()]
    highest = floats or [each for each in operands if each.dtype is not bool_] or operands
    deciding = [each for each in highest if each.ndim] or highest
    return functools.reduce(promote_types, {each.dtype for each in deciding})


def as_factor(number: float, dtype: DType) -> float:
    """Among integers, PyTorch drops a factor's fraction, where a product with it would give floats."""
    if dtype.is_floating_point:
        return number
    if dtype is bool_:
        raise NotImplementedError("bool has no scaled sums; convert an operand to a number")

    # A negative integer wraps around in an unsigned dtype, so that it subtracts.
    limits = iinfo(dtype)
    least = min(limits.min, -limits.max) if isinstance(number, numbers.Integral) else limits.min
    if not least <= number <= limits.max:
        raise RuntimeError(f"the factor {number} does not fit {dtype}")
    return int(number)


def _rounded_once(formula: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    common = _common_dtype(*operands)
    is_half = common.is_floating_point and common.itemsize == 2
    result = formula(*(each.float() if is_half else each.to(common) for each in operands))
    return result.to(common) if is_half else result


def _scaled(input: Tensor, factor: float) -> Tensor:
    return input if isinstance(factor, numbers.Real) and factor == 1 else factor * input


def _logarithm(input: Tensor, base: int) -> Tensor:
    """Exact at the powers of the base, which `floor` and `ceil` of it rely on."""
    result = input.log() / math.log(base)
    close = result.detach()
    whole = close.round()
    is_power = (_C.pow(base, whole) == input) & whole.isfinite()
    return result + _C._where(is_power, whole - close, 0)


@shared_keywords
def log2(input: Tensor) -> Tensor:
    return _rounded_once(lambda x: _logarithm(x, 2), input)


@shared_keywords
def log10(input: Tensor) -> Tensor:
    return _rounded_once(lambda x: _logarithm(x, 10), input)


@shared_keywords
def tan(input: Tensor) -> Tensor:
    return _rounded_once(lambda x: x.sin() / x.cos(), input)


def _between(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """From the nearer end, so that weights of 0 and 1 are exact."""
    distance = end - start
    if isinstance(weight, _C.TensorBase):
        return _C._where(weight < 0.5, start + weight * distance, end - (1 - weight) * distance)
    return start + weight * distance if weight < 0.5 else end - (1 - weight) * distance


@shared_keywords
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    if input.dtype is not end.dtype or not input.is_floating_point():
        raise RuntimeError(f"lerp needs floats of one dtype, not {input.dtype} and {end.dtype}")
    share = widened(weight) if isinstance(weight, _C.TensorBase) else weight
    return _between(widened(input), widened(end), share).to(input.dtype)


@shared_keywords
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    factor = as_factor(value, _common_dtype(input, tensor1, tensor2))
    return _rounded_once(lambda x, a, b: x + _scaled(a, factor) * b, input, tensor1, tensor2)


@shared_keywords
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    if not (tensor1.is_floating_point() or tensor2.is_floating_point()):
        raise RuntimeError(f"addcdiv does not divide {tensor1.dtype} by {tensor2.dtype}; make one of them a float")
    return _rounded_once(lambda x, a, b: x + _scaled(a, value) / b, input, tensor1, tensor2)


@shared_keywords
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not input.is_floating_point():
        return input.clone()

    limits = finfo(input.dtype)
    result = input.masked_fill(input.isnan(), nan or 0)
    result = result.masked_fill(input == math.inf, limits.max if posinf is None else posinf)
    return result.masked_fill(input == -math.inf, limits.min if neginf is None else neginf)
