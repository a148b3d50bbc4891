"""A point in the stream, as an event of the driver's."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from ferrule.engines.cuda import driver
from ferrule.engines.cuda.context import DISABLE_TIMING, Context
from ferrule.engines.gpu.queue import Mark
from ferrule.errors import Error


class CudaMark(Mark):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._event = context.call("cuEventCreate", DISABLE_TIMING)
        weakref.finalize(self, _destroy, context, self._event).atexit = False
        context.call("cuEventRecord", self._event, context.stream)

    def wait(self) -> None:
        self._context.call("cuEventSynchronize", self._event)

    def has_passed(self) -> bool:
        with self._context.active():
            try:
                driver.call("cuEventQuery", self._event)
            except driver.DriverError as error:
                if error.code != driver.NOT_READY:
                    raise
                return False
        return True


def _destroy(context: Context, event: Any) -> None:
    with contextlib.suppress(Error):  # a lost device has taken its events along
        context.call("cuEventDestroy", event)
