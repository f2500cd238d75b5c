"""What Wick has of torch.linalg."""

from collections.abc import Sequence

from . import _C, _surface
from ._keywords import shared_keywords
from ._tensor import Tensor
from ._types import DType, Shape

__all__ = ["matmul", "norm", "vector_norm"]

matmul = _C.matmul


@shared_keywords
def vector_norm(
    x: Tensor, ord: float = 2, dim: Shape | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return _C._norm(x, dim, keepdim, ord, dtype)


@shared_keywords
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Shape | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    axes = A.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if ord is not None and (ord != "fro" if axes == 2 else axes != 1 or isinstance(ord, str)):
        raise NotImplementedError(f"Wick lacks the norm {ord!r} over {axes} dimensions: use vector_norm, or NumPy")
    return _C._norm(A, dim, keepdim, 2 if ord is None or isinstance(ord, str) else ord, dtype)


_surface.publish(globals())
