"""The class Parameter."""

from typing import Any, Self, cast

from .. import _C
from .._tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf over the memory of `data`, which a module lists among its parameters. Ops on it give plain tensors."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        made = _C.empty(0) if data is None else data.detach()
        made.__class__ = cls
        return cast(Self, made.requires_grad_(requires_grad))

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.detach(), self.requires_grad), self.__dict__ or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self.detach().clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
