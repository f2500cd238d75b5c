"""The class Parameter."""

from typing import Self

from .. import _C, _surface
from .._tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf over the memory of `data`, which a module lists among its parameters. Ops on it give plain tensors."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return Tensor._make_subclass(cls, _C.empty(0) if data is None else data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


_surface.publish(globals())
