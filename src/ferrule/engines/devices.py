"""Devices, and the engine behind each."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from ferrule.errors import NoDeviceError
from ferrule.options import Options

if TYPE_CHECKING:
    from ferrule.engines.base import Engine


class Device(str):
    """A device is its name, so `x.device == "cpu"` holds."""

    __slots__ = ()


CPU = Device("cpu")

#: Held while LLVM runs. A fork waits for it, so that the child never finds LLVM half way through something.
compiler_lock = threading.RLock()
os.register_at_fork(
    before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
)

started: dict[Device, Engine] = {}


def as_device(name: object) -> Device:
    if name is None or name in ("cpu", "cpu:0"):
        return CPU
    raise NoDeviceError(f"there is no device {name!r}", device=name, fix=f"use one of {devices()}")


def devices() -> list[Device]:
    """The devices that arrays can live on."""
    return [CPU]


def synchronize() -> None:
    """Wait for all work that has been started. On the CPU, a call has finished when it returns."""


def engine_for(device: Device) -> Engine:
    """LLVM is loaded when the first program needs it, and never by eager code."""
    with compiler_lock:
        if device not in started:
            from ferrule.engines.cpu.engine import CpuEngine

            started[device] = CpuEngine(Options.from_environment())
        return started[device]
