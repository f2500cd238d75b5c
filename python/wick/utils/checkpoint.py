"""Saving memory by running part of a model again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _C, _random, _surface

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = ["checkpoint"]

Result = TypeVar("Result")


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, which keeps only its arguments for the gradient, and is called again for the rest.

    It always works as PyTorch's does without `use_reentrant`. With `preserve_rng_state`, every generator that it draws
    from gives the same numbers again.
    """
    if not _C._is_grad_enabled():
        return function(*args, **kwargs)

    places = [at for at, item in enumerate(args) if isinstance(item, _C.TensorBase)]
    others = [None if at in places else item for at, item in enumerate(args)]
    states: dict[_random.Generator, Tensor] = {}
    first_call = [args]
    results: list[Result] = []

    def run(tensors: tuple[Any, ...]) -> None:
        within = _random.checkpoints
        notes, stand_ins = within.notes, within.stand_ins
        try:
            if first_call:
                within.notes += (states if preserve_rng_state else {},)
                results.append(function(*first_call.pop(), **kwargs))
                return

            arguments = others.copy()
            for at, tensor in zip(places, tensors, strict=True):
                arguments[at] = tensor
            within.notes, within.stand_ins = (), {generator: state.clone() for generator, state in states.items()}
            function(*arguments, **kwargs)
        finally:
            within.notes, within.stand_ins = notes, stand_ins

    _C._checkpoint(run, tuple(args[at] for at in places))
    return results.pop()


_surface.publish(globals())
