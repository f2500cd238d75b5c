"""The processes that make a loader's batches, each one batch ahead."""

from __future__ import annotations

import pickle
import random
import signal
import sys
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import _C
from ..._random import seed_defaults

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from ._loader import DataLoader

__all__ = ["get_worker_info"]

BATCH, END, FAILURE = range(3)


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """None outside a loader's workers."""
    return _this_worker


def _prepare(loader: DataLoader[Any], number: int, seed: int) -> None:
    global _this_worker
    _this_worker = WorkerInfo(number, loader.num_workers, seed, loader.dataset)
    _C.set_num_threads(1)

    random.seed(seed)
    seed_defaults(seed, ("cpu",))
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % (1 << 32))
    if loader.worker_init_fn is not None:
        loader.worker_init_fn(number)


def _portable(error: Exception, number: int) -> Exception:
    """With its traceback as a note. Not every exception can be unpickled."""
    note = f"In worker {number} of the DataLoader:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(note)
    return error


def _work(loader: DataLoader[Any], number: int, seed: int, pipe: Connection, loaders_end: Connection) -> None:
    # Ctrl-C is for the loader's process, which then ends its workers. If that one dies, the pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    loaders_end.close()

    def requests() -> Iterator[Any]:
        while True:
            yield pipe.recv()

    with suppress(EOFError, ConnectionError):
        try:
            _prepare(loader, number, seed)
            for batch in loader._batches_for(requests()):
                pipe.send((BATCH, batch))
            pipe.send((END, None))
        except Exception as error:
            pipe.send((FAILURE, _portable(error, number)))


class _Worker:
    def __init__(self, loader: DataLoader[Any], number: int, seed: int) -> None:
        import multiprocessing  # here, so that importing Wick does not pay for it

        context: Any = loader.multiprocessing_context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)

        self.number, self.timeout = number, loader.timeout or None
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(loader, number, seed, theirs, self.pipe), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, request: Any) -> None:
        with suppress(ConnectionError):  # the answer says why
            self.pipe.send(request)

    def answer(self) -> tuple[int, Any]:
        if not self.pipe.poll(self.timeout):
            raise RuntimeError(f"worker {self.number} of the DataLoader gave no batch in {self.timeout} seconds")
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            raise RuntimeError(
                f"worker {self.number} of the DataLoader ended with the code {self.process.exitcode}; "
                "try num_workers=0 to see why"
            ) from None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def batches_from_workers(loader: DataLoader[Any], requests: Iterable[Any], seed: int) -> Iterator[Any]:
    """The workers take turns, so the batches are in order, and a seed repeats them."""
    waiting = iter(requests)
    busy: deque[_Worker] = deque()

    def employ(worker: _Worker) -> None:
        for request in waiting:
            worker.ask(request)
            return busy.append(worker)

    with ExitStack() as stack:
        for number in range(loader.num_workers):
            worker = _Worker(loader, number, seed + number)
            stack.callback(worker.stop)
            employ(worker)

        while busy:
            worker = busy.popleft()
            kind, value = worker.answer()
            if kind == FAILURE:
                raise value
            if kind == BATCH:
                employ(worker)
                yield value
