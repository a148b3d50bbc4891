"""What survives `fork`. A child has only the thread that forked, so what the others held is never released."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Lock:
    """A reentrant lock that a child finds free. What it guards must make sense at any moment."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _free_unless_ours(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class cached_property(functools.cached_property[T]):
    """As in Python 3.12. That of 3.11 holds one lock for all instances while it computes."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = contextlib.nullcontext()


def _free_locks() -> None:
    for lock in _locks:
        lock._free_unless_ours()


_locks = weakref.WeakSet[Lock]()
os.register_at_fork(after_in_child=_free_locks)
