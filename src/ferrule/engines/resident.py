"""The data of an array on a GPU."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.dtypes import as_dtype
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
        self.nbytes = math.prod(shape) * dtype.itemsize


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


def on_host(data: Data | Resident) -> Data:
    """This waits for the device, and raises if one of its checks has failed."""
    if not isinstance(data, Resident):
        return data
    return queue_for(data.device).read(data.memory, data.shape, data.dtype)


def transfer(data: Data | Resident, device: Device) -> Data | Resident:
    if device_of(data) == device:
        return data
    host = on_host(data)
    if device == CPU:
        return host
    queue = queue_for(device)
    queue.require(as_dtype(host.dtype))
    return Resident(layout(host.shape, host.dtype, device), queue.upload(np.require(host, requirements="C")))
