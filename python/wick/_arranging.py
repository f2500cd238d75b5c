"""Joining, repeating and picking elements, in terms of the ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _C
from ._creation import arange
from ._keywords import shared_keywords
from ._shapes import diagonal as diagonal_of
from ._types import Shape, bool_, int32, int64

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["diag", "diff", "hstack", "meshgrid", "repeat_interleave", "tile", "vstack"]


def _of_rank(tensors: Sequence[Tensor], least: int) -> list[Tensor]:
    return [each[(None,) * (least - each.ndim)] for each in tensors]


@shared_keywords
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = _of_rank(tensors, 1)
    return _C.cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@shared_keywords
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return _C.cat(_of_rank(tensors, 2))


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if not vectors or any(each.ndim > 1 for each in vectors):
        raise RuntimeError(f"meshgrid takes vectors, not {[list(each.shape) for each in vectors]}")

    sizes = [each.numel() for each in vectors]
    grids = [each.reshape(-1, *[1] * len(sizes[at + 1 :])).expand(sizes) for at, each in enumerate(vectors)]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(sizes) > 1 else grid for grid in grids)


def tile(input: Tensor, dims: Shape, *more: int) -> Tensor:
    counts = [*dims, *more] if isinstance(dims, Sequence) else [dims, *more]
    return input.repeat([1] * (input.ndim - len(counts)) + counts)


@shared_keywords
def repeat_interleave(
    input: Tensor, repeats: Tensor | int, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """A tensor of counts takes a wait for the device."""
    if dim is None:
        input, dim = input.flatten(), 0
    length = input.size(dim)
    dim %= input.ndim

    if isinstance(repeats, _C.TensorBase) and repeats.numel() != 1:
        if repeats.shape != (length,) or repeats.dtype not in (int32, int64) or (repeats < 0).any():
            raise RuntimeError(f"repeat_interleave: repeats must be {length} integers, and none negative")
        ends = repeats.cumsum(0)
        starts = ends.new_zeros(int(repeats.sum()) + 1).index_add_(0, ends, ends.new_ones(length))
        result = input.index_select(dim, starts[:-1].cumsum(0))
    elif repeats < 0:
        raise RuntimeError(f"repeat_interleave: repeats cannot be {int(repeats)}")
    else:
        sizes = (*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
        result = input.unsqueeze(dim + 1).expand(sizes).clone().flatten(dim, dim + 1)  # type: ignore[arg-type]

    if output_size not in (None, result.size(dim)):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, and the result's is {result.size(dim)}")
    return result


@shared_keywords
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix's diagonal, or the matrix that has a vector there."""
    if input.ndim == 2:
        return diagonal_of(input, diagonal).clone()
    if input.ndim != 1:
        raise RuntimeError(f"diag takes a vector or a matrix, not {list(input.shape)}")

    places, side = arange(len(input), device=input.device), len(input) + abs(diagonal)
    return input.new_zeros(side, side).index_put_((places + max(-diagonal, 0), places + max(diagonal, 0)), input)


@shared_keywords
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    if n < 0:
        raise RuntimeError(f"diff: n cannot be {n}")

    parts = [each for each in ((prepend, input, append) if n else (input,)) if each is not None]
    result = input if len(parts) == 1 and n and input.ndim and input.size(dim) else _C.cat(parts, dim)
    for _ in range(min(n, result.size(dim))):
        later, earlier = (result.narrow(dim, start, result.size(dim) - 1) for start in (1, 0))
        result = later ^ earlier if result.dtype is bool_ else later - earlier
    return result
