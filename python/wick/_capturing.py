"""What each thread is capturing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import _C

if TYPE_CHECKING:
    from . import _types
    from ._graphs import Graph


class _Thread(threading.local):
    graph: Graph | None = None

    # While wick.compile captures: the device, and what is told of each module that is called.
    device: _types.device | None = None
    note_module: Callable[[Any], None] | None = None

    def begin(self, graph: Graph, device: _types.device, note_module: Callable[[Any], None]) -> None:
        self.graph, self.device, self.note_module = graph, device, note_module

    def end(self) -> None:
        self.graph = self.device = self.note_module = None


this_thread = _Thread()


@contextmanager
def outside_capture() -> Iterator[None]:
    """Ops run at once, and are no part of any capture that is open."""
    state = this_thread.graph, this_thread.device
    if this_thread.graph is None:
        yield
        return

    this_thread.graph = this_thread.device = None
    try:
        _C._set_capture_aside()
        yield
    finally:
        this_thread.graph, this_thread.device = state
        _C._set_capture_aside()
