"""Ops of your own, from a kernel in Metal Shading Language. docs/custom-kernels.md is the manual."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import _C
from ._tensor import Tensor
from ._types import dtype

__all__ = ["CustomOp", "Launch"]

Outputs = TypeVar("Outputs", bound=Tensor | Sequence[Tensor])


@dataclass(frozen=True, eq=False)
class Launch:
    """One call of a custom op, as its CPU function and its gradient see it."""

    __module__ = "wick"

    inputs: tuple[Tensor, ...]
    outputs: tuple[Any, ...]  # for a gradient, None in each place unless the op saves them
    templates: tuple[Any, ...]
    parameters: bytes
    groups: tuple[int, ...]
    threads: tuple[int, ...]
    threadgroup_bytes: int
    needs_input_grad: tuple[bool, ...] = ()  # for the inputs, and then for the outputs' former values


def _listed(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if tensors is None or isinstance(tensors, Tensor) else tuple(tensors)


def _as_cpu_function(function: Callable[[Launch], object]) -> Callable[[Any], None]:
    def call(fields: Any) -> None:
        launch = Launch(*fields)
        result = function(launch)
        if result is not None and not all(any(item is out for out in launch.outputs) for item in _listed(result)):
            raise TypeError("a CPU function must write launch.outputs, and not return new values")

    return call


def _as_gradient(name: str, function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    def call(fields: Any, output_grads: tuple[Any, ...], needed: bytes) -> tuple[Any, ...]:
        values: Any = (*fields, tuple(map(bool, needed)))
        launch = Launch(*values)
        gradients = _listed(function(launch, *output_grads))
        if len(gradients) not in (len(launch.inputs), len(needed)):
            raise RuntimeError(f"the gradient of {name} gave {len(gradients)} values for {len(launch.inputs)} inputs")
        return gradients + (None,) * (len(needed) - len(gradients))

    return call


class CustomOp:
    """An op whose `source`, a text or a path, defines a function called `name`.

    `cpu(launch)` writes `launch.outputs`. `backward(launch, *output_grads)` returns a gradient for each input, and may
    add one for the former value of each output. Messages place the source in `file`, from `first_line` on.
    """

    __module__ = "wick"

    def __init__(
        self,
        name: str,
        source: str | os.PathLike[str] | None = None,
        *,
        strided: bool = False,
        cpu: Callable[[Launch], object] | None = None,
        backward: Callable[..., Any] | None = None,
        saves_outputs: bool = False,
        file: str | os.PathLike[str] | None = None,
        first_line: int = 1,
    ) -> None:
        for role, function in (("cpu", cpu), ("backward", backward)):
            if function is not None and not callable(function):
                raise TypeError(f"{role} must be a function, not {type(function).__name__}")

        text: bytes | None
        if isinstance(source, os.PathLike):
            text, file = Path(source).read_bytes(), file or source
        else:
            text = None if source is None else str.encode(source)

        self.name = name
        self._handle = _C._new_custom_op(
            name,
            text,
            os.fsencode(file or ""),
            first_line,
            strided,
            None if cpu is None else _as_cpu_function(cpu),
            None if backward is None else _as_gradient(name, backward),
            saves_outputs,
        )

    def __call__(
        self,
        inputs: Tensor | Sequence[Tensor],
        outputs: Outputs,
        *,
        groups: int | Sequence[int] | None = None,
        threads: int | Sequence[int] | None = None,
        templates: Sequence[dtype | int] = (),
        parameters: Any = b"",
        threadgroup_bytes: int = 0,
    ) -> Outputs:
        """Writes `outputs` and returns them. `parameters` is any buffer, such as bytes or a ctypes.Structure."""
        tensors = _listed(inputs), _listed(outputs)
        _C._run_custom_op(self._handle, *tensors, tuple(templates), groups, threads, threadgroup_bytes, parameters)
        return outputs

    def __repr__(self) -> str:
        return f"wick.CustomOp({self.name!r})"
