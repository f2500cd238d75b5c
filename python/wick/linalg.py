"""What Wick has of torch.linalg."""

from . import _C
from ._keywords import shared_keywords
from ._tensor import Tensor
from ._types import DType, Shape

__all__ = ["matmul", "vector_norm"]

matmul = _C.matmul


@shared_keywords
def vector_norm(
    x: Tensor, ord: float = 2, dim: Shape | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return _C._norm(x, dim, keepdim, ord, dtype)
