"""Seeded values for an operand, and the memory that holds them in a layout."""

import math
from typing import NamedTuple

import numpy as np
import torch

from table import INF, NAN, b8, i64, u32

# Memory around and between an operand's elements. A kernel that reads it spoils its result.
GUARD_ELEMENTS = 16
FLOAT_GUARD, INTEGER_GUARD = NAN, 85

SPECIAL_FLOATS = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.0, -2.5, 3.0, -3.0, 0.3, 20.6, -50.0, 1e-3]


def special_values(dtype):
    if dtype == b8:
        return [0, 1]
    if dtype.is_floating_point:
        return [*SPECIAL_FLOATS, torch.finfo(dtype).max, torch.finfo(dtype).min]
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return [low, low + 1, high, high - 1, high // 2 + 1, 0, 1, 2, 3, 7, *([-1, -2, -7] if low else [])]


def whole(rng, shape, dtype, limit):
    return rng.integers(-limit if dtype.is_signed else 0, 2 if dtype == b8 else limit + 1, shape)


def normal(rng, shape, dtype):
    return rng.standard_normal(shape) if dtype.is_floating_point else whole(rng, shape, dtype, 100)


def wide(rng, shape, dtype):
    """Floats of many magnitudes, or integers from the whole range."""
    if dtype.is_floating_point:
        return rng.standard_normal(shape) * 2.0 ** rng.integers(-12, 12, shape)
    if dtype == b8:
        return rng.integers(0, 2, shape)
    return rng.integers(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, endpoint=True)


def positive(rng, shape, dtype):
    return rng.uniform(0.1, 4, shape) if dtype.is_floating_point else rng.integers(1, 10, shape)


def nonzero(rng, shape, dtype):
    return positive(rng, shape, dtype) * (rng.choice([-1, 1], shape) if dtype.is_signed else 1)


def sprinkled(rng, shape, dtype):
    """Ordinary values, with about one special value in each run of the last axis."""
    specials = special_values(dtype)[:5]
    chosen = rng.random(shape) * max(shape[-1] if shape else 0, 4) < 1
    return np.where(chosen, rng.choice(specials, shape), normal(rng, shape, dtype))


GENERATORS = {
    "normal": normal,
    "wide": wide,
    "positive": positive,
    "nonzero": nonzero,
    "sprinkled": sprinkled,
    "small": lambda rng, shape, dtype: whole(rng, shape, dtype, 4),  # many ties, and exact in every dtype
    "special": lambda rng, shape, dtype: np.resize(special_values(dtype), shape),  # all of them, in turn
    "ones": lambda rng, shape, dtype: np.ones(shape, np.int64),
}


def draw(values, rng, shape, dtype):
    if isinstance(values, str):
        return GENERATORS[values](rng, shape, dtype)
    return values(rng, shape) if callable(values) else np.resize(values, shape)


def arrange(shape, layout):
    """The strides and the offset of a layout."""
    rank = len(shape)
    order = list(range(rank))
    if layout == "transposed" and rank >= 2:
        order[-2:] = order[-1], order[-2]
    if layout == "channels-last" and rank >= 3:
        order.append(order.pop(1))

    repeated = {"broadcast": 0, "broadcast-last": rank - 1}.get(layout)
    strides, stride = [0] * rank, 2 if layout == "stepped" else 1
    for axis in reversed(order):
        if axis != repeated:
            strides[axis] = stride
            stride *= max(shape[axis], 1)
            stride += {"stepped": 1, "narrowed": 16}.get(layout, 0)
    return strides, {"offset": 1, "stepped": 3, "narrowed": 16}.get(layout, 0)


class Memory(NamedTuple):
    """An operand's whole buffer, and where its elements lie in it."""

    buffer: torch.Tensor
    shape: tuple
    strides: list
    offset: int

    def view(self, buffer):
        """The operand within a copy of the buffer, of either library."""
        return buffer.as_strided(self.shape, self.strides, self.offset)


def make(x, rng):
    strides, offset = arrange(x.shape, x.layout)
    stored = tuple(size if stride else min(size, 1) for size, stride in zip(x.shape, strides, strict=True))
    span = sum(max(size - 1, 0) * stride for size, stride in zip(stored, strides, strict=True))
    guard = FLOAT_GUARD if x.dtype.is_floating_point else INTEGER_GUARD

    buffer = np.full(offset + span + 1 + GUARD_ELEMENTS, guard)
    if math.prod(stored):
        places = np.ndarray(stored, buffer.dtype, buffer, offset * 8, [stride * 8 for stride in strides])
        places[...] = draw(x.values, rng, stored, x.dtype)
    return Memory(convert(torch.from_numpy(buffer), x.dtype), x.shape, strides, offset)


def convert(tensor, dtype):
    return (tensor.to(i64) if dtype == u32 else tensor).to(dtype, copy=True)
