"""Views that are made of other views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _C
from ._keywords import shared_keywords
from ._types import OutOfRangeError, Shape

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["as_strided", "broadcast_to", "chunk", "diagonal", "movedim", "ravel", "split", "t", "unbind", "unflatten"]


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


@shared_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks < 1:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    length = input.size(dim)
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


@shared_keywords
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


def _from_zero(input: Tensor, dims: Shape) -> list[int]:
    rank = input.ndim or 1
    given = list(dims) if isinstance(dims, Sequence) else [dims]
    if not all(-rank <= dim < rank for dim in given):
        raise OutOfRangeError(f"the dimensions {given} are out of range for a tensor of shape {list(input.shape)}")
    if len({dim % rank for dim in given}) != len(given):
        raise RuntimeError(f"the dimensions {given} must differ")
    return [dim % rank for dim in given]


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    rows, columns = _from_zero(input, (dim1, dim2))
    shifted, other = (columns, rows) if offset >= 0 else (rows, columns)
    length = max(min(input.size(shifted) - abs(offset), input.size(other)), 0)

    kept = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    size = [*map(input.size, kept), length]
    stride = [*map(input.stride, kept), input.stride(rows) + input.stride(columns)]
    return _C._as_strided(input, size, stride, abs(offset) * input.stride(shifted) if length else 0)


def movedim(input: Tensor, source: Shape, destination: Shape) -> Tensor:
    sources, places = _from_zero(input, source), _from_zero(input, destination)
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: cannot move {source} to {destination}")

    moved = dict(zip(places, sources, strict=True))
    others = (dim for dim in range(input.ndim) if dim not in sources)
    return input.permute([moved[place] if place in moved else next(others) for place in range(input.ndim)])


def ravel(input: Tensor) -> Tensor:
    return input.contiguous().view(-1)
