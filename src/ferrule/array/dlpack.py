"""Sharing memory with other libraries. While they hold a buffer, Ferrule never writes into it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.array import conversion, core
from ferrule.array.dispatch import operation
from ferrule.errors import ArgumentError, Error, ExchangeError

#: DLPack's `kDLCPU`, and the number of the device.
HOST = (1, 0)


def export(
    x: core.Array,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """A DLPack capsule, which is marked read-only unless it holds a copy."""
    if stream is not None:
        raise ArgumentError("an array on the CPU has no stream", fix="pass stream=None")
    data = x.__array__()
    # Before 1.0, DLPack can't say read-only. And PyTorch aborts the process on a negative stride.
    unsafe = max_version is None or max_version[0] < 1 or min(data.strides, default=0) < 0
    if copy or (unsafe and copy is None):
        data, copy = data.copy(), None
    try:
        return data.__dlpack__(max_version=max_version, dl_device=dl_device, copy=copy)
    except (BufferError, ValueError) as error:
        raise ExchangeError(str(error), fix="allow a copy, and ask for it on the CPU") from None


@operation
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> core.Array:
    """An array that shares the memory of another library's, unless `copy` is true."""
    if not isinstance(x, core.Array):
        try:
            x = np.from_dlpack(x)
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            if isinstance(error, Error):
                raise
            raise ExchangeError(
                f"can't take the memory of a {type(x).__name__}: {error}",
                fix="pass a plain array on the CPU that has __dlpack__, or use fr.asarray",
            ) from None
    return conversion.asarray(x, device=device, copy=copy)
