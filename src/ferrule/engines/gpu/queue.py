"""What a GPU must offer: memory, kernels, and one queue on which all its work happens in order."""

from __future__ import annotations

import abc
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ferrule.dtypes import DType
from ferrule.dtypes.status import PRESENT, StorageStatus
from ferrule.engines.base import trap_error
from ferrule.engines.devices import Device
from ferrule.errors import DeviceLostError, Error, ForkedDeviceError, UnsupportedError, UnsupportedOperation
from ferrule.graph import Data, Graph
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu import Machine

#: A block of the device's memory. It is freed when it is dropped, though queued work may still use it.
Memory: TypeAlias = Any

#: A tag is the number of a program, and below it, in this many bits, the number of one of its checks.
CHECK_BITS = 20
_MAX_SCALARS = 1024


class Run(NamedTuple):
    """Launch `groups` workgroups, at least one. The memories are the kernel's parameters."""

    #: What `Queue.load` gave for it.
    kernel: Any
    scalars: tuple[int, ...]
    groups: int
    #: What to report if it traps. It is 0 for a kernel that can't.
    tag: int


class CopyBytes(NamedTuple):
    """From the start of the first memory to the start of the second."""

    size: int


class Strided(NamedTuple):
    """One operand of a `Multiply`, in elements."""

    offset: int
    row_stride: int
    column_stride: int
    batch_stride: int


class Multiply(NamedTuple):
    """`out = left @ right`, `batch` times. It is only asked of a machine that has a BLAS."""

    dtype: DType
    #: That of `left` and `right`, which may be narrower.
    operands: DType
    sizes: tuple[int, ...]  # rows, columns, depth
    batch: int
    matrices: tuple[Strided, ...]  # left, right, out


Command: TypeAlias = Run | CopyBytes | Multiply
#: Commands, each with the places of its memories in a list.
Script: TypeAlias = Sequence[tuple[Command, Sequence[int]]]


class Trap(NamedTuple):
    tag: int
    first: int
    second: int


class Mark(abc.ABC):
    """A point in a queue."""

    @abc.abstractmethod
    def wait(self) -> None: ...

    @abc.abstractmethod
    def has_passed(self) -> bool: ...


class _ReadBack(Mark):
    """Where a driver has no events, a download shows that all the work before it is done."""

    def __init__(self, queue: Queue) -> None:
        self._pending: Queue | None = queue

    def wait(self) -> None:
        if (queue := self._pending) is not None:
            queue.check_usable()
            queue.download(queue.scalar(bytes(4)), np.empty(4, np.uint8))
        self._pending = None

    def has_passed(self) -> bool:
        self.wait()
        return True


class Queue(abc.ABC):
    """Nothing waits for the device but `download` and `wait`. Any thread may call any method."""

    def __init__(self, device: Device, machine: Machine, identity: object) -> None:
        self.device = device
        self.machine = machine
        #: Everything but the graph that the text of kernels depends on. Its `repr` keys the disk cache.
        self.identity = identity
        self.lock = threading.RLock()
        #: The programs, by number, that have checks and have run since the last wait.
        self.unchecked: dict[int, Graph] = {}
        self.scalar = functools.lru_cache(_MAX_SCALARS)(self._upload_bytes)
        self._lost: Callable[[], Error] | None = None

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its name and capabilities, for people."""

    @abc.abstractmethod
    def storage_status(self, dtype: DType) -> StorageStatus: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> Memory:
        """`size` bytes, perhaps none, that hold anything. They start at a multiple of 16."""

    @abc.abstractmethod
    def upload(self, data: Data) -> Memory:
        """A copy of a contiguous array, which the caller may change as soon as this returns."""

    @abc.abstractmethod
    def download(self, memory: Memory, out: Data) -> None:
        """Fill a contiguous array, once the work queued so far is done."""

    @abc.abstractmethod
    def translate(self, kernel: Verified) -> str:
        """The kernel's source. Raises `UnsupportedError` if it needs what the device lacks."""

    @abc.abstractmethod
    def load(self, source: str, kernel: Verified) -> Any:
        """What `Run` needs to launch a kernel."""

    @abc.abstractmethod
    def submit(self, command: Command, memories: Sequence[Memory]) -> None: ...

    @abc.abstractmethod
    def wait(self) -> Trap | None:
        """Finish the work queued so far. Gives the first trap since the last wait, and forgets it.

        There can be none unless something is `unchecked`.
        """

    @abc.abstractmethod
    def memory_stats(self) -> dict[str, int]: ...

    @abc.abstractmethod
    def release_memory(self) -> None: ...

    def mark(self) -> Mark:
        """The point after the work queued so far."""
        self.check_usable()
        return _ReadBack(self)

    def require(self, dtype: DType) -> None:
        if (status := self.storage_status(dtype)) != PRESENT:
            raise status._refusal(dtype, self.device)

    def player(self, script: Script, scratch: Sequence[int]) -> Callable[[list[Memory]], None]:
        """A function that submits `script`. Its memories are those given, then new ones of `scratch` bytes."""

        def play(given: list[Memory]) -> None:
            memories = [*given, *map(self.allocate, scratch)]
            for command, places in script:
                self.submit(command, [memories[place] for place in places])

        return play

    def watch(self, number: int, graph: Graph) -> None:
        """A program with checks is about to run. Numbers come round again, so one in use is first waited for."""
        if self.unchecked.get(number, graph) is not graph:
            self.synchronize()
        self.unchecked[number] = graph

    def synchronize(self) -> None:
        self.check_usable()
        with self.lock:
            trap = self.wait()
            graphs, self.unchecked = self.unchecked, {}
        if trap is not None:
            program, check = divmod(trap.tag, 1 << CHECK_BITS)
            raise trap_error(graphs[program], check, trap.first, trap.second)

    def read(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Data:
        """No value reaches the host unless every check before it has passed."""
        self.check_usable()
        out = np.empty(shape, dtype)
        self.download(memory, out)
        if self.unchecked:
            self.synchronize()
        return out

    def _upload_bytes(self, value: bytes) -> Memory:
        return self.upload(np.frombuffer(value, np.uint8))

    def unsupported(self, what: str, fix: str) -> Error:
        return UnsupportedError(
            f"{self.device} can't run {what}", reason=UnsupportedOperation(what), fix=fix, device=self.device
        )

    @property
    def is_lost(self) -> bool:
        return self._lost is not None

    def check_usable(self) -> None:
        if self._lost is not None:
            raise self._lost()

    def lose(self, why: str) -> Error:
        """The driver has failed for good. Gives the error that every later use will raise."""
        self._lost = lambda: DeviceLostError(
            f"{self.device} is lost: {why}", device=self.device, fix="start a new process"
        )
        return self._lost()

    def forked(self) -> None:
        self.lock = threading.RLock()
        self._lost = lambda: ForkedDeviceError(
            f"{self.device} was in use when this process was forked, and a driver doesn't survive that",
            device=self.device,
            fix='start workers with multiprocessing.get_context("spawn")',
        )
