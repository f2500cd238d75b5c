"""Clipping gradients, as torch.nn.utils does."""

from collections.abc import Iterable

from .. import _C, _surface, _types
from .._tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return {each: gradient for each in given if (gradient := each.grad) is not None}


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Returns the norm before clipping, in float32 at least. An optimizer's `max_grad_norm` does the same, faster."""
    gradients = _with_gradients(parameters)
    if not gradients:
        return _C.zeros(())

    order = float(norm_type)
    if order == 2 and all(each.dtype is not _types.float64 for each in gradients):
        norm = _C._grad_norm(list(gradients))
    else:
        wide = (each if each.dtype is _types.float64 else each.float() for each in gradients.values())
        norm = _C.stack([each.norm(order) for each in wide]).norm(order)
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"the gradients' norm is {float(norm)}, so they cannot be clipped")

    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    for each in gradients.values():
        each.mul_(factor)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    for each in _with_gradients(parameters).values():
        each.clamp_(-clip_value, clip_value)


_surface.publish(globals())
