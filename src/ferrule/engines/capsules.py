"""DLPack for what NumPy doesn't know. NumPy still owns each capsule, and is shown only what it can take."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from ferrule.dtypes import DType, as_dtype, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from ferrule.graph import Data

#: Values of `DLDataTypeCode` and `DLDeviceType`.
_CODES: dict[DType, int] = {bfloat16: 4, float8_e4m3fn: 10, float8_e5m2: 12, float8_e8m0fnu: 14}
_UNSIGNED = 1
HOST = (1, 0)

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
        ("bits", ctypes.c_uint8),
    )


def _tensor(capsule: Any) -> _Tensor:
    """From version 1 on it follows the version, a context, a deleter and flags."""
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BufferError("it gave no fresh DLPack capsule")
    return _Tensor.from_address(_capsule_pointer(capsule, name) + (0 if name == b"dltensor" else 32))


def carrier(dtype: DType) -> np.dtype[Any]:
    """What NumPy is to export in place of `dtype`."""
    if dtype.is_packed:
        raise BufferError(f"the elements of {dtype} share bytes, which other libraries lay out in other ways")
    return dtype._storage.numpy


def relabelled(capsule: Any, dtype: DType, device: tuple[int, int] = HOST) -> Any:
    """NumPy's capsule of a `carrier`, made to say what it really holds, and where."""
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _CODES.get(dtype, tensor.code)
    return capsule


def consume(capsule: Any) -> Data:
    """The capsule's memory as a NumPy array, which nobody may read unless that memory is the host's."""
    tensor = _tensor(capsule)
    before = tensor.device_type, tensor.device_id, tensor.code
    encoded = next((d for d, code in _CODES.items() if (code, d.bits) == (tensor.code, tensor.bits)), None)
    tensor.device_type, tensor.device_id, tensor.code = *HOST, _UNSIGNED if encoded else tensor.code
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        tensor.device_type, tensor.device_id, tensor.code = before
    return view.view((encoded or as_dtype(view.dtype)).numpy)
