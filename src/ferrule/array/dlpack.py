"""Sharing memory with other libraries. While they hold a buffer, Ferrule never writes into it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.array import conversion, core, creation, placement
from ferrule.array.dispatch import operation
from ferrule.engines import capsules
from ferrule.engines.devices import CPU, Device, as_device, queue_for
from ferrule.errors import ArgumentError, Error, ExchangeError

#: DLPack's `DLDeviceType` of each family.
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "webgpu": 15}


def device_code(device: Device) -> tuple[int, int]:
    return _DEVICE_TYPES[device.family], device.number


def export(
    x: core.Array,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """A DLPack capsule, which is marked read-only unless it holds a copy."""
    if x.device != CPU and dl_device != device_code(CPU):
        return _export_from_gpu(x, stream, max_version, dl_device, copy)
    if stream is not None:
        raise ArgumentError("an array on the CPU has no stream", fix="pass stream=None")
    if x.device != CPU and copy is False:
        raise ExchangeError(f"the CPU can't share the memory of {x.device}", fix="allow a copy")
    data = x.__array__()
    # Before 1.0, DLPack can't say read-only. And PyTorch aborts the process on a negative stride.
    unsafe = max_version is None or max_version[0] < 1 or min(data.strides, default=0) < 0
    if copy or (unsafe and copy is None):
        data, copy = data.copy(), None
    try:
        carried = data.view(capsules.carrier(x.dtype))
        capsule = carried.__dlpack__(max_version=max_version, dl_device=dl_device, copy=copy)
    except (BufferError, ValueError) as error:
        fix = "convert it with fr.astype" if x.dtype.is_packed else "allow a copy, and ask for it on the CPU"
        raise ExchangeError(str(error), fix=fix) from None
    return capsules.relabelled(capsule, x.dtype) if x.dtype._is_encoded else capsule


def _export_from_gpu(x: core.Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    unsafe = max_version is None or max_version[0] < 1
    if (
        x.device.family != "cuda"
        or dl_device not in (None, device_code(x.device))
        or (unsafe and copy is False)
    ):
        raise ExchangeError(
            f"the memory of {x.device} can't be shared in that way",
            fix='export x.to_device("cpu"), or allow a copy',
        )
    if stream is not None and (type(stream) is not int or stream == 0 or stream < -1):
        raise ArgumentError(
            f"{stream!r} is no CUDA stream", fix="pass its handle, or None for the default one"
        )
    from ferrule.engines.cuda import exchange

    writable = bool(copy) or unsafe
    data = (x.copy() if writable else x)._stored("DLPack", "export it outside the function")
    try:
        return exchange.export(queue_for(x.device), data, stream, max_version, writable=writable)  # type: ignore[arg-type]
    except (BufferError, TypeError) as error:
        raise ExchangeError(
            f"DLPack can't carry {x.dtype}: {error}", fix="convert it with fr.astype"
        ) from None


def _import_from_host(x: Any, kind: int) -> Any:
    if kind != _DEVICE_TYPES["cpu"]:  # NumPy knows which other memories the host can read
        return np.from_dlpack(x)
    try:
        return capsules.consume(x.__dlpack__(max_version=(1, 0)))
    except TypeError:  # the standard's way to meet a producer from before version 1
        return capsules.consume(x.__dlpack__())


def _import_from_cuda(x: Any, number: int, copy: bool | None) -> core.Array:
    from ferrule.engines.cuda import exchange

    device = as_device(f"cuda:{number}")
    span, shape, strides, start, is_copy = exchange.take(queue_for(device), x)  # type: ignore[arg-type]
    steps = [
        (size, step, math.prod(shape[axis + 1 :]))
        for axis, (size, step) in enumerate(zip(shape, strides, strict=True))
    ]
    in_order = 0 in shape or all(size == 1 or step == wanted for size, step, wanted in steps)
    if copy is False and (is_copy or not in_order):
        raise ExchangeError("on a GPU only contiguous, aligned memory can be shared", fix="allow a copy")
    if in_order:
        return core.Array(span.reshape(shape))
    with placement.on(device):
        places = conversion.as_array(start)
        for size, step, _ in steps:
            places = places[..., None] + creation.arange(size) * step
        return core.Array(span)[places]


@operation
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> core.Array:
    """An array that shares the memory of another library's, unless `copy` is true."""
    if not isinstance(x, core.Array):
        try:
            kind, number = x.__dlpack_device__()
            x = (
                _import_from_cuda(x, number, copy)
                if kind == _DEVICE_TYPES["cuda"]
                else _import_from_host(x, kind)
            )
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            if isinstance(error, Error):
                raise
            raise ExchangeError(
                f"can't take the memory of a {type(x).__name__}: {error}",
                fix="pass a plain array that has __dlpack__, or use fr.asarray",
            ) from None
    return conversion.asarray(x, device=device, copy=copy)
