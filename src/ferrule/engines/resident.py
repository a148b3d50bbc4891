"""The data of an array on a GPU."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.dtypes import as_dtype
from ferrule.dtypes.packing import Packed, is_unpacked, unpacked
from ferrule.engines.devices import CPU, Device, queue_for

if TYPE_CHECKING:
    from ferrule.graph import Data


class Layout:
    """Equal layouts are nearly always one object, so that a call finds its launches by identity."""

    __slots__ = ("device", "dtype", "nbytes", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.nbytes = as_dtype(dtype).nbytes(math.prod(shape))


layout = functools.lru_cache(maxsize=1 << 14)(Layout)


class Resident:
    """Contiguous, in row-major order, and never written again once the launches that fill it are queued."""

    __slots__ = ("layout", "memory")

    def __init__(self, layout: Layout, memory: Any) -> None:
        self.layout = layout
        self.memory = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype

    @property
    def device(self) -> Device:
        return self.layout.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> Resident:
        return Resident(layout(shape, self.dtype, self.device), self.memory)


def device_of(data: object) -> Device:
    return data.device if isinstance(data, Resident) else CPU


def on_host(data: Data | Packed | Resident) -> Data:
    """For NumPy, and so unpacked. This waits for the device, and raises if one of its checks has failed."""
    return unpacked(transfer(data, CPU))  # type: ignore[no-any-return]


def transfer(data: Data | Packed | Resident, device: Device) -> Any:
    if device_of(data) == device:
        return data
    host = _downloaded(data) if isinstance(data, Resident) else data
    if device == CPU:
        return host
    queue = queue_for(device)
    queue.require(as_dtype(host.dtype))
    host = Packed.of(host) if is_unpacked(host) else host
    memory = queue.upload(np.require(host.bytes if isinstance(host, Packed) else host, requirements="C"))
    return Resident(layout(host.shape, host.dtype, device), memory)


def _downloaded(data: Resident) -> Data | Packed:
    queue, dtype = queue_for(data.device), as_dtype(data.dtype)
    if dtype.is_packed:
        return Packed(queue.read(data.memory, (data.layout.nbytes,), np.dtype(np.uint8)), data.shape, dtype)
    return queue.read(data.memory, data.shape, data.dtype)
