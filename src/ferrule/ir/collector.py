"""Keeping Python's cycle collector out of a compilation."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects and few cycles, and each collection would walk the whole heap.

    Of two threads, the one that paused it starts it again, so it always ends as the user had it.
    """
    was_running = gc.isenabled()
    if was_running:
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
