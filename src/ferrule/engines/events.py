"""Points in a device's queue."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ferrule.engines.devices import CPU, Device, as_device, queue_for
from ferrule.errors import ArgumentError, ForeignEventError, Phase
from ferrule.errors.sites import public_in

#: Tells this runtime from an earlier one that had the same process id.
_STARTED = os.urandom(4).hex()


def _queue_name(device: str) -> str:
    return f"{device} of process {os.getpid()} ({_STARTED})"


class Event:
    """The point that a device's queue has been filled to, when this is made. On the CPU it has passed at once."""

    @public_in(Phase.EXECUTION, "Event")
    def __init__(self, device: str) -> None:
        self.device = as_device(device)
        self._queue = _queue_name(self.device)
        self._mark = None if self.device == CPU else queue_for(self.device).mark()

    @public_in(Phase.EXECUTION)
    def wait(self) -> None:
        """Wait for the work that came before the event. A check that failed there is left to `synchronize`."""
        self._require_from([self.device])
        if self._mark is not None:
            self._mark.wait()

    @public_in(Phase.EXECUTION)
    def has_passed(self) -> bool:
        """Whether the work that came before the event is done."""
        self._require_from([self.device])
        return self._mark is None or self._mark.has_passed()

    def _require_from(self, devices: Sequence[Device]) -> None:
        if self._queue not in (expected := tuple(dict.fromkeys(map(_queue_name, devices)))):
            raise ForeignEventError(
                f"the event is from the queue of {self._queue}, not that of {' or '.join(expected)}",
                expected=expected,
                actual=self._queue,
                fix="record an event on that device in this process, or call event.wait() where it was made",
            )

    def __getstate__(self) -> dict[str, Any]:
        """Another process can learn only whose event it was."""
        return {**vars(self), "_mark": None, "_queue": f"a copy of {self._queue}"}

    def __repr__(self) -> str:
        return f"Event({str(self.device)!r})"


def precede_transfer(event: object, source: Device, target: Device) -> None:
    """Transfers pass through the host, so it is the host that waits."""
    if not isinstance(event, Event):
        raise ArgumentError(f"a {type(event).__name__} is no event", fix="pass fr.Event(device)")
    event._require_from([source, target])
    event.wait()
