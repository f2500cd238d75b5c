"""Turning the recording of ops on and off, for this thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from . import _C

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]

Function = TypeVar("Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    return _C._is_grad_enabled()


def _call_with(enabled: bool, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    was_enabled = _C._is_grad_enabled()
    try:
        _C._set_grad_enabled(enabled)
        return function(*arguments, **options)
    finally:
        _C._set_grad_enabled(was_enabled)


def _drive_with(enabled: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The mode holds only while the generator runs."""
    resume: Callable[[Any], Any] = generator.send
    value: Any = None
    while True:
        try:
            yielded = _call_with(enabled, resume, value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = generator.send, (yield yielded)
        except GeneratorExit:
            _call_with(enabled, generator.close)
            raise
        except BaseException as error:
            resume, value = generator.throw, error


class _Mode:
    """A context manager, and a decorator with or without its parentheses."""

    _enabled: bool

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        made = super().__new__(cls)
        if len(arguments) != 1 or not callable(arguments[0]):
            return made
        cls.__init__(made)
        return made(arguments[0])

    def __init__(self, function: Callable[..., Any] | None = None, /) -> None:
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        was_enabled = _C._is_grad_enabled()
        try:
            _C._set_grad_enabled(self._enabled)
            self._earlier.append(was_enabled)
        except KeyboardInterrupt:  # no __exit__ will follow
            _C._set_grad_enabled(was_enabled)
            raise

    def __exit__(self, *exception: object) -> None:
        _C._set_grad_enabled(self._earlier.pop())

    def __call__(self, function: Function) -> Function:
        enabled = self._enabled

        def call(*arguments: Any, **options: Any) -> Any:
            return _call_with(enabled, function, *arguments, **options)

        def generate(*arguments: Any, **options: Any) -> Any:
            return (yield from _drive_with(enabled, function(*arguments, **options)))

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class no_grad(_Mode):
    """No op is recorded, and results require no gradient."""

    _enabled = False


class enable_grad(_Mode):
    """Ops are recorded, even inside no_grad."""

    _enabled = True


class inference_mode(_Mode):
    """The same as no_grad; or with `mode` false, as enable_grad."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self._enabled = not mode


class set_grad_enabled(_Mode):
    """Takes effect at once, so it is also a plain function."""

    def __init__(self, mode: bool) -> None:
        self._enabled = mode
        self._earlier = [_C._set_grad_enabled(mode)]

    def __enter__(self) -> None:
        was_enabled = _C._set_grad_enabled(self._enabled)
        self._earlier = self._earlier or [was_enabled]

    def __call__(self, function: Function) -> Function:
        if self._earlier:
            self.__exit__()
        return super().__call__(function)
