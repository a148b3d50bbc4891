"""Finding NVIDIA's libraries, and calling them."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from ferrule.dtypes import DType
from ferrule.errors import InternalError, OutOfMemoryError, Phase, UnsupportedError, UnsupportedOperation

#: `cudaDataType`, by token.
_DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "c64": 4, "c128": 5, "bf16": 14}
_ALLOCATION_FAILED = {"cublas": 3, "cusolver": 2, "cufft": 2}


def data_type(dtype: DType) -> int:
    return _DATA_TYPES[str(dtype.token)]


class Library:
    """Integers are passed as C's `int`, so wrap addresses and 64-bit values."""

    def __init__(self, name: str) -> None:
        from cuda import pathfinder

        self.name = name
        try:
            self.functions = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
        except pathfinder.DynamicLibNotFoundError as cause:
            raise UnsupportedError(
                f"this operation needs NVIDIA's {name}, which isn't installed",
                reason=UnsupportedOperation(name),
                fix="install Ferrule with its extra `cuda`",
            ) from cause

    def call(self, function: str, *args: Any) -> None:
        status = getattr(self.functions, function)(*args)
        if status == _ALLOCATION_FAILED[self.name]:
            raise OutOfMemoryError(
                f"{self.name} is out of memory", phase=Phase.EXECUTION, fix="use smaller arrays"
            )
        if status:
            raise InternalError(
                f"{function} gave the status {status}",
                fix="this is a fault in Ferrule: report it, with the traceback",
            )


library = functools.cache(Library)
