"""Seeing what ran, where and for how long."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from . import _C
from ._devices import best_device
from ._types import Device

__all__ = ["Trace", "TraceRow", "metal_capture", "record_trace", "span"]


class TraceRow(NamedTuple):
    """The sums over one op's calls on one device."""

    device: str
    op: str
    operands: str
    calls: int
    seconds: float
    bytes: float
    flops: float


TraceRow.__module__ = "wick"


class Trace:
    """What a `record_trace` block measured, once it has ended."""

    __module__ = "wick"

    def __init__(self) -> None:
        self._handle: Any = None

    def _ended(self) -> Any:
        if self._handle is None:
            raise RuntimeError("the trace is still running")
        return self._handle

    def rows(self) -> list[TraceRow]:
        """The slowest first."""
        handle = self._ended()
        indices = itertools.count()
        return [TraceRow(*row) for row in iter(lambda: _C._trace_row(handle, next(indices)), None)]

    def table(self) -> str:
        """The rows as text, with shares, bandwidths and FLOP/s."""
        return _C._trace_table(self._ended())


@contextmanager
def record_trace(path: str | os.PathLike[str] | None = None, *, by_shape: bool = False) -> Iterator[Trace]:
    """Times the ops of every thread and device. With a path, it also writes them there in Chrome's trace format."""
    result = Trace()
    handle = _C._begin_trace(path, by_shape)
    try:
        yield result
    except BaseException:
        with suppress(OSError):
            _C._end_trace(handle)
        raise
    else:
        _C._end_trace(handle)
    finally:
        result._handle = handle


def begin_span(name: str, serials: list[int]) -> None:
    """No bytecode runs between the span's start and its entry in the list, so Ctrl-C cannot lose it."""
    serials.extend(map(_C._begin_span, [name.replace("\0", "\ufffd").encode(errors="replace")]))


@contextmanager
def span(name: str) -> Iterator[None]:
    """Names this thread's work in a trace, in Nsight and in a graph that is being captured. Also a decorator."""
    if not isinstance(name, str):
        raise TypeError(f"a span's name must be a str, not {type(name).__name__}")

    serials: list[int] = []
    try:
        begin_span(name, serials)
        yield
    finally:
        if serials:
            _C._end_span(serials[0])


@contextmanager
def metal_capture(path: str | os.PathLike[str], device: Device | None = None) -> Iterator[None]:
    """Records a Metal device's work for Xcode, in a new document whose name ends in .gputrace."""
    device = best_device() if device is None else device
    _C._metal_capture(device, path)
    try:
        yield
    finally:
        _C._metal_capture(device)
