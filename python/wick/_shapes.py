"""Views that are made of other views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _C
from ._keywords import numpy_keywords
from ._types import Shape

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["as_strided", "broadcast_to", "chunk", "split", "t", "unbind", "unflatten"]


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    length = tensor.size(dim)
    if isinstance(split_size_or_sections, Sequence):
        sizes = list(split_size_or_sections)
    elif split_size_or_sections < 0 or (split_size_or_sections == 0 and length > 0):
        raise RuntimeError(f"split: cannot cut {length} entries into parts of {split_size_or_sections}")
    else:
        starts = range(0, length or 1, split_size_or_sections or 1)
        sizes = [min(split_size_or_sections, length - start) for start in starts]

    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: cannot cut {length} entries into parts of {sizes}")
    ends = itertools.accumulate(sizes)
    return tuple(tensor.narrow(dim, end - size, size) for end, size in zip(ends, sizes, strict=True))


@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks < 1:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    length = input.size(dim)
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


@numpy_keywords
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(input.select(dim, index) for index in range(input.size(dim)))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    split_sizes = _C.empty(()).expand(input.size(dim)).reshape(sizes).shape
    dim %= input.ndim
    return input.reshape(input.shape[:dim] + split_sizes + input.shape[dim + 1 :])


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: the tensor has {input.ndim} dimensions, not 2 or fewer")
    return input.transpose(0, -1)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input.expand(size)


def as_strided(input: Tensor, size: Shape, stride: Shape, storage_offset: int | None = None) -> Tensor:
    return _C._as_strided(input, size, stride, 0 if storage_offset is None else storage_offset - input.storage_offset())
