"""One card's primary context, which PyTorch and CuPy use too, and the stream that all Ferrule's work is on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ferrule.engines.cuda import driver
from ferrule.engines.gpu.queue import Queue
from ferrule.errors import Error, InternalError, OutOfMemoryError, Phase

_NON_BLOCKING = 1
DISABLE_TIMING = 2


class Context:
    def __init__(self, owner: Queue) -> None:
        self.owner = owner
        self.device = driver.call("cuDeviceGet", owner.device.number)
        with self.reporting():
            self.handle = driver.call("cuDevicePrimaryCtxRetain", self.device)
        self.stream = self.new_stream()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        self.owner.check_usable()
        try:
            yield
        except driver.DriverError as cause:
            raise self.error(cause) from None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Be the thread's context. Another that the thread had is put back."""
        with self.reporting():
            before = int(driver.call("cuCtxGetCurrent"))
            if before != int(self.handle):
                driver.call("cuCtxSetCurrent", self.handle)
            try:
                yield
            finally:
                if before not in (0, int(self.handle)):
                    driver.call("cuCtxSetCurrent", driver.wrap("CUcontext", before))

    def call(self, name: str, *args: Any) -> Any:
        with self.active():
            return driver.call(name, *args)

    def error(self, cause: driver.DriverError) -> Error:
        device = self.owner.device
        if cause.code in driver.FATAL:
            return self.owner.lose(str(cause))
        if cause.code == driver.OUT_OF_MEMORY:
            return OutOfMemoryError(
                f"{device} is out of memory", phase=Phase.EXECUTION, fix="use smaller arrays"
            )
        if cause.code == driver.COOPERATIVE_LAUNCH_TOO_LARGE:
            return self.owner.unsupported(
                "a grid barrier among more workgroups than it holds at once", "launch fewer groups"
            )
        return InternalError(
            f"{device}: {cause}", fix="this is a fault in Ferrule: report it, with the traceback"
        )

    def new_stream(self) -> int:
        """It isn't ordered against the default stream, so other libraries' work doesn't hold it up."""
        return int(self.call("cuStreamCreate", _NON_BLOCKING))

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def precede(self, stream: int) -> None:
        """Make another's stream wait for the work queued so far. The host doesn't."""
        with self.active():
            event = driver.call("cuEventCreate", DISABLE_TIMING)
            driver.call("cuEventRecord", event, self.stream)
            driver.call("cuStreamWaitEvent", stream, event, 0)
            driver.call("cuEventDestroy", event)  # the driver keeps it until it has happened
