"""Keeping Python's cycle collector out of a compilation."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_paused = False


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects and few cycles, and each collection would walk the whole heap.

    Of two threads, the one that paused it starts it again, so it always ends as the user had it.
    """
    global _paused
    was_running = gc.isenabled()
    if was_running:
        _paused = True
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            _resume()


def _resume() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # the thread that paused it may not be there
