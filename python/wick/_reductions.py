"""The reductions and selections whose PyTorch form depends on their arguments, and products of a fixed rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _C
from ._formulas import as_factor
from ._keywords import shared_keywords
from ._shapes import diagonal
from ._types import DType, Operand, Selection, Shape, bool_

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "addmm", "allclose", "bmm", "dot", "equal", "isclose", "max", "min", "mm", "mv", "nonzero", "norm", "outer",
    "std", "trace", "var", "where",
]  # fmt: skip


def _pick(position: Callable[..., Tensor], input: Tensor, dim: int, keepdim: bool) -> Selection:
    indices = position(input.byte() if input.dtype is bool_ else input, dim, True)
    values = input.gather(dim, indices)
    return Selection(values, indices) if keepdim else Selection(values.squeeze(dim), indices.squeeze(dim))


def _extreme(ops: tuple[Any, Any, Any], input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    overall, position, pairwise = ops
    if other is None and isinstance(dim, _C.TensorBase):
        dim, other = None, dim
    if dim is not None and other is None:
        return _pick(position, input, dim, keepdim)
    if dim is not None or keepdim:
        raise TypeError("max and min take a tensor alone, two tensors, or a tensor with dim and keepdim")
    return overall(input) if other is None else pairwise(input, other)


@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@shared_keywords
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
    return _extreme((_C.amax, _C.argmax, _C.maximum), input, dim, keepdim, other)


@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@shared_keywords
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; the smallest along `dim`, with indices; or the smaller of two tensors."""
    return _extreme((_C.amin, _C.argmin, _C.minimum), input, dim, keepdim, other)


def _spread(dim: Shape | None, unbiased: bool | None, correction: float | None) -> tuple[Shape | None, float]:
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError("give either unbiased or correction")
    return dim, correction if correction is not None else 1 if unbiased is None else unbiased


@shared_keywords
def var(
    input: Tensor,
    dim: Shape | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _C._var(input, *_spread(dim, unbiased, correction), keepdim)


@shared_keywords
def std(
    input: Tensor,
    dim: Shape | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _C._std(input, *_spread(dim, unbiased, correction), keepdim)


@shared_keywords
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Shape | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    if isinstance(p, str) and p != "fro":
        raise NotImplementedError(f"norm: Wick has vector norms and 'fro', not {p!r}")
    return _C._norm(input, dim, keepdim, 2 if p is None or isinstance(p, str) else p, dtype)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@shared_keywords
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return _C._nonzero(input if input.ndim else input[None]).unbind(1) if as_tuple else _C._nonzero(input)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@shared_keywords
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    return nonzero(condition, as_tuple=True) if input is None and other is None else _C._where(condition, input, other)


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(_C.eq(input, other).all())


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: the tensors have different dtypes, {input.dtype} and {other.dtype}")

    same = input == other
    if not input.is_floating_point():
        input, other = input.float(), other.float()
    distance = (input - other).abs()
    close = same | (distance.isfinite() & (distance <= atol + (rtol * other).abs()))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def _product(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise RuntimeError(f"{name}: cannot multiply {list(a.shape)} by {list(b.shape)}")
    return _C.matmul(a, b)


@shared_keywords
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _product("dot", input, tensor, (1, 1))


@shared_keywords
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _product("mv", input, vec, (2, 1))


@shared_keywords
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("mm", input, mat2, (2, 2))


@shared_keywords
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("bmm", input, mat2, (3, 3))


@shared_keywords
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if (input.ndim, vec2.ndim) != (1, 1):
        raise RuntimeError(f"outer: {list(input.shape)} and {list(vec2.shape)} are not both vectors")
    return input[:, None] * vec2


@shared_keywords
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _product("addmm", mat1, mat2, (2, 2))
    if input.dtype is not product.dtype:
        raise RuntimeError(f"addmm: cannot add {input.dtype} to a product of {product.dtype}")

    alpha, beta = as_factor(alpha, product.dtype), as_factor(beta, product.dtype)
    product = product if alpha == 1 else product * alpha
    return product.add(input.expand(product.shape), alpha=beta) if beta else product


def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"trace takes a matrix, not {list(input.shape)}")
    return diagonal(input).sum()
