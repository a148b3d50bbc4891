"""The safetensors format. Its library checks and writes headers; the data is mapped here, as it would copy."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ferrule.dtypes import DType, as_dtype, complex128, float4_e2m1fn
from ferrule.dtypes.packing import Packed
from ferrule.errors import ArgumentError, DTypeError, FileError
from ferrule.graph import Data
from ferrule.io.faults import damage_reported
from ferrule.io.stored import Stored

#: The format's name for each dtype, with our token or name for it and its width in bits.
_DTYPES = {
    "BOOL": ("bool", 8),
    **{f"{kind}{bits}": (f"{kind.lower()}{bits}", bits) for kind in "IU" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"f{bits}", bits) for bits in (16, 32, 64)},
    "BF16": ("bf16", 16),
    "C64": ("c64", 64),
    "F8_E4M3": ("f8e4m3fn", 8),
    "F8_E4M3FNUZ": ("f8e4m3fnuz", 8),
    "F8_E5M2": ("f8e5m2", 8),
    "F8_E5M2FNUZ": ("f8e5m2fnuz", 8),
    "F8_E8M0": ("f8e8m0", 8),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
    "F4": ("float4_e2m1fn", 4),
}


def contents(path: Path, file: BinaryIO) -> dict[str, Stored]:
    header = _header(path)
    if not os.path.samestat(os.fstat(file.fileno()), path.stat()):  # the library opened it by name
        raise FileError(f"{path} was replaced while it was read", path=str(path), fix="read it again")
    mapped = np.asarray(np.memmap(file, mode="r"))
    # The library has checked that the arrays leave no gaps and end where the file does.
    stored, end = {}, mapped.size
    for name, (code, shape) in reversed(header.items()):
        if code not in _DTYPES:
            raise FileError(
                f"{name!r} in {path} has the unknown dtype {code}", path=str(path), fix="upgrade Ferrule"
            )
        token, bits = _DTYPES[code]
        start = end - math.prod(shape) * bits // 8
        stored[name] = Stored(token, shape, partial(_view, path, mapped[start:end], shape))
        end = start
    return dict(reversed(stored.items()))


def _header(path: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """In the order of the data."""
    import safetensors

    with damage_reported(path, safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        return {name: (part.get_dtype(), tuple(part.get_shape())) for name, part in slices.items()}


def _view(path: Path, raw: Data, shape: tuple[int, ...], dtype: DType) -> Data | Packed:
    with damage_reported(path, ValueError):  # a shape that no array can have, such as (0, 2**63)
        if dtype.is_packed:
            return Packed(raw, np.broadcast_to(0, shape).shape, dtype)
        return raw.view(dtype.numpy.newbyteorder("<")).reshape(shape)


def write(path: Path, arrays: Mapping[str, Data]) -> None:
    import safetensors

    if "__metadata__" in arrays:
        raise ArgumentError("safetensors reserves the name '__metadata__'", fix="rename the array")
    laid_out = {name: _laid_out(name, data) for name, data in arrays.items()}
    specs = {
        name: safetensors.TensorSpec(dtype=code, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes)
        for name, (code, x) in laid_out.items()
    }
    try:
        safetensors.serialize_file(specs, path)
    except safetensors.SafetensorError as error:
        raise OSError(error) from None


def _laid_out(name: str, data: Data) -> tuple[str, Data]:
    """The library's name for the dtype, and the bytes, which it reads from an address whatever their strides."""
    dtype = as_dtype(data.dtype)
    if dtype is float4_e2m1fn and data.ndim and data.shape[-1] % 2 == 0:
        return "float4_e2m1fn_x2", Packed.of(data).bytes.reshape(*data.shape[:-1], data.shape[-1] // 2)
    if dtype.is_packed or dtype is complex128:
        why = " unless its rows are of even length" * (dtype is float4_e2m1fn)
        raise DTypeError(
            f"{name!r} is {dtype}, which can't be written to safetensors{why}",
            dtypes=(dtype,),
            fix="convert it to a dtype of whole bytes" if dtype.is_packed else "save to .npz",
        )
    return dtype.name, np.asarray(data, data.dtype.newbyteorder("<"), order="C")
