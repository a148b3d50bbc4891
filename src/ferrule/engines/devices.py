"""Devices, and the engine behind each.

The package of a family of GPUs has three functions: `count()`, which raises `NoDeviceError` to say why there
is none; `open_queue(device, options)`; and `emit(graph)`, which needs no device.
"""

from __future__ import annotations

import contextlib
import importlib
import logging  # noqa: F401 (a fork then takes its lock after ours, under which an import may need it)
import os
import re
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrule.dtypes import DType, storage
from ferrule.dtypes.status import PRESENT, StorageStatus
from ferrule.errors import ForkedDeviceError, NoDeviceError, Phase
from ferrule.errors.sites import public_in
from ferrule.options import Options

if TYPE_CHECKING:
    from ferrule.engines.base import Engine
    from ferrule.engines.gpu.queue import Queue

#: Each family of GPUs, with the language of its kernels.
GPU_LANGUAGES = {"cuda": "ptx", "webgpu": "wgsl"}
_NAME = re.compile(r"([a-z]+)(?::(\d{1,4}))?")


class Device(str):
    """A device is its name, so `x.device == "cpu"` holds. The first of a family has no number."""

    __slots__ = ()

    @property
    def family(self) -> str:
        return self.partition(":")[0]

    @property
    def number(self) -> int:
        return int(self.partition(":")[2] or 0)


CPU = Device("cpu")

#: Held while LLVM runs, and around imports that wait for first use, as the compiler's do. A fork waits for it,
#: so that the child finds neither half way through, and two threads never meet in a cycle of imports.
compiler_lock = threading.RLock()
#: Other libraries' locks that a fork waits for too, in this order. Add to it while holding `compiler_lock`.
library_locks: list[contextlib.AbstractContextManager[Any]] = []
_held_for_fork = contextlib.ExitStack()


def _before_fork() -> None:
    compiler_lock.acquire()
    for lock in library_locks:
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _held_for_fork.close()
    compiler_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

started: dict[Device, Engine] = {}
#: Called once before the CPU's engine starts, by layers that add to its scheduler.
before_start: list[Callable[[], None]] = []
#: The GPUs in use. While there is none, no operation need look at where its operands are.
queues: dict[Device, Queue] = {}


def _lose_queues() -> None:
    for queue in queues.values():
        queue.forked()


os.register_at_fork(after_in_child=_lose_queues)


def family_package(family: str) -> ModuleType:
    with compiler_lock:
        return importlib.import_module(f"ferrule.engines.{family}")


def _device(family: str, number: int) -> Device:
    return Device(f"{family}:{number}" if number else family)


def as_device(name: object) -> Device:
    if name is None or name in ("cpu", "cpu:0"):
        return CPU
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match and match[1] in GPU_LANGUAGES:
        device = _device(match[1], int(match[2] or 0))
        if device in queues or device.number < family_package(device.family).count():
            return device
    raise NoDeviceError(f"there is no device {name!r}", device=name, fix=f"use one of {devices()}")


def devices() -> list[Device]:
    """The devices that arrays can live on. `ferrule devices` says why one is missing."""
    found = [CPU]
    for family in GPU_LANGUAGES:
        with contextlib.suppress(NoDeviceError, ForkedDeviceError):
            found += (_device(family, number) for number in range(family_package(family).count()))
    return found


@public_in(Phase.EXECUTION)
def synchronize(device: str | None = None) -> None:
    """Wait for the work that has been started on `device`, or on all, and raise if one of its checks failed.

    On the CPU, a call has finished when it returns.
    """
    for name, queue in list(queues.items()):
        if (device is None and not queue.is_lost) or (device is not None and name == as_device(device)):
            queue.synchronize()


def queue_for(device: Device) -> Queue:
    if device not in queues:
        with compiler_lock:
            if device not in queues:
                queues[device] = family_package(device.family).open_queue(device, Options.from_environment())
    return queues[device]


def _storage_status(name: str, dtype: DType) -> StorageStatus:
    device = as_device(name)
    return PRESENT if device == CPU else queue_for(device).storage_status(dtype)


storage.RULES.update(dict.fromkeys((CPU, *GPU_LANGUAGES), _storage_status))


def engine_for(device: Device) -> Engine:
    """LLVM is loaded when the first program needs it, and never by eager code on the CPU."""
    with compiler_lock:
        if device not in started:
            started[device] = _start(device)
        return started[device]


def _start(device: Device) -> Engine:
    if device == CPU:
        from ferrule.engines.cpu.engine import CpuEngine

        while before_start:
            before_start[-1]()
            before_start.pop()
        return CpuEngine(Options.from_environment())
    from ferrule.engines.gpu.engine import GpuEngine

    return GpuEngine(queue_for(device))
