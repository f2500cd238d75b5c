"""Capturing ops once, and running them again without Python."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import _C
from ._capturing import this_thread
from ._devices import best_device
from ._types import Device

__all__ = ["Graph", "capture"]


class Graph:
    """The ops of a `capture` block. They read and write the memory of the tensors that they were captured with."""

    __module__ = "wick"

    def __init__(self) -> None:
        self._handle: Any = None
        self._preparations: list[Callable[[], None]] = []

    def _captured(self) -> Any:
        if self._handle is None:
            raise RuntimeError("the graph's capture has not ended, or has failed")
        return self._handle

    def replay(self) -> None:
        """Queues one run. Optimizers in it take the settings that their groups have now."""
        handle = self._captured()
        for prepare in self._preparations:
            prepare()
        _C._run_graph(handle)

    @property
    def steps(self) -> int:
        """How many ops a run has, after fusion."""
        return _C._graph_steps(self._captured())


# The tensors that optimizers hold, by their ids.
trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@contextmanager
def capture(device: Device | None = None) -> Iterator[Graph]:
    """Records this thread's ops on `device`, by default the best, and runs none: results have values after a replay."""
    device = best_device() if device is None else device
    graph = Graph()
    try:
        _C._begin_capture(device)
    except KeyboardInterrupt:  # which Python raises once the call has returned
        _C._end_capture()
        raise

    this_thread.graph = graph
    try:
        yield graph
    except BaseException:
        with suppress(RuntimeError):
            _C._end_capture()
        raise
    else:
        graph._handle = _C._end_capture()
    finally:
        this_thread.graph = None
