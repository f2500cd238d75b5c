"""Saving memory by running part of a model again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .. import _C, _random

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

    It always works as PyTorch's does without `use_reentrant`. With `preserve_rng_state`, the default generators of the
    tensor arguments' devices, or else the CPU's, give the same numbers again.
    """
    if not _C._is_grad_enabled():
        return function(*args, **kwargs)

    places = [at for at, item in enumerate(args) if isinstance(item, _C.TensorBase)]
    others = [None if at in places else item for at, item in enumerate(args)]
    devices = {item.device for item in (*args, *kwargs.values()) if isinstance(item, _C.TensorBase)}
    defaults = [_random._default_for(device) for device in devices] or [_random.default_generator]
    generators = defaults if preserve_rng_state else []
    states = [generator._state.clone() for generator in generators]
    first_call = [args]
    results: list[Result] = []

    def run(tensors: tuple[Any, ...]) -> None:
        if first_call:
            results.append(function(*first_call.pop(), **kwargs))
            return

        arguments = others.copy()
        for at, tensor in zip(places, tensors, strict=True):
            arguments[at] = tensor

        present = [generator._state for generator in generators]
        try:
            for generator, state in zip(generators, states, strict=True):
                generator._state = state.clone()
            function(*arguments, **kwargs)
        finally:
            for generator, state in zip(generators, present, strict=True):
                generator._state = state

    _C._checkpoint(run, tuple(args[at] for at in places))
    return results.pop()
