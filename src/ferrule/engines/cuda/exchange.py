"""DLPack on a card.

NumPy makes and takes the capsules, so their ownership is its well-tried C code. It is handed arrays whose
address is the card's, which it never reads, and the capsule's device and dtype are rewritten on the way.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ferrule.dtypes import DType, as_dtype, bfloat16
from ferrule.engines.cuda.memory import Lent
from ferrule.engines.cuda.queue import CudaQueue
from ferrule.engines.gpu.queue import CopyBytes
from ferrule.engines.resident import Resident, layout

_HOST, _CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4
#: The streams that the Array API gives a meaning: none to wait for, and the legacy default.
_NO_STREAM, _DEFAULT_STREAM = -1, 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _tensor(capsule: Any) -> _Tensor:
    """From version 1 on it follows the version, a context, a deleter and flags."""
    name = _capsule_name(capsule)
    return _Tensor.from_address(
        _capsule_pointer(capsule, name) + (32 if name == b"dltensor_versioned" else 0)
    )


def export(queue: CudaQueue, data: Resident, stream: int | None, max_version: Any, *, writable: bool) -> Any:
    is_bfloat = as_dtype(data.dtype) is bfloat16
    lent = Lent(data.memory.address, data.memory, queue.context, on_own_stream=False)
    interface = {
        "version": 3,
        "shape": data.shape,
        "typestr": "<u2" if is_bfloat else data.dtype.str,
        "data": (lent.address, not writable),
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, lent=lent)).__dlpack__(
        max_version=max_version
    )
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = _CUDA, queue.device.number
    tensor.code = _BFLOAT if is_bfloat else tensor.code
    if stream != _NO_STREAM:
        queue.context.precede(_DEFAULT_STREAM if stream is None else stream)
    return capsule


class Imported(NamedTuple):
    """The stretch of memory that an array lies in, and how it lies there, in elements."""

    span: Resident
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    is_copy: bool


def take(queue: CudaQueue, x: Any) -> Imported:
    """The producer makes Ferrule's stream wait for its work."""
    try:
        capsule = x.__dlpack__(stream=queue.context.stream, max_version=(1, 0))
    except TypeError:  # the standard's way to meet a producer from before version 1
        capsule = x.__dlpack__(stream=queue.context.stream)
    tensor = _tensor(capsule)
    before = tensor.device_type, tensor.device_id, tensor.code
    tensor.device_type, tensor.device_id, tensor.code = (
        _HOST,
        0,
        _UNSIGNED if tensor.code == _BFLOAT else tensor.code,
    )
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        tensor.device_type, tensor.device_id, tensor.code = before
    dtype: DType = bfloat16 if tensor.code == _BFLOAT else as_dtype(view.dtype)
    low, high = np.lib.array_utils.byte_bounds(view) if view.size else (0, 0)
    memory: Any = Lent(low, view, queue.context, on_own_stream=True)
    if is_copy := bool(low % 16):  # kernels count on the alignment
        memory, source = queue.allocate(high - low), memory
        queue.submit(CopyBytes(high - low), [source, memory])
    span = Resident(layout(((high - low) // dtype.itemsize,), dtype.numpy, queue.device), memory)
    strides = tuple(stride // dtype.itemsize for stride in view.strides)
    return Imported(
        span, view.shape, strides, (view.ctypes.data - low) // dtype.itemsize * bool(view.size), is_copy
    )
