"""Locks that outlive a fork."""

import os
import threading
import weakref


class Lock:
    """A reentrant lock that is free in a forked child, where the thread that held it no longer is."""

    def __init__(self) -> None:
        self.renew()
        _locks.add(self)

    def renew(self) -> None:
        self.held = threading.RLock()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _renew_all() -> None:
    for lock in _locks:
        lock.renew()


os.register_at_fork(after_in_child=_renew_all)
