"""NumPy's formats: `.npy`, which is mapped, and `.npz`, a zip archive of them, which is copied."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ferrule.dtypes import DType, as_dtype
from ferrule.errors import ArgumentError, DTypeError
from ferrule.graph import Data
from ferrule.io.faults import damage_reported, damaged, pickled
from ferrule.io.stored import Stored

#: A header is a Python literal, so a bad one can fail in each way that parsing Python can.
_BAD_NPY = (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError)
_BAD_NPZ = (*_BAD_NPY, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def token(self) -> str:
        """A number's token is its kind and its width. Anything else, such as text, goes by NumPy's name."""
        kind = self.dtype.kind
        return f"{kind}{8 * self.dtype.itemsize}" if kind in "iufc" else str(self.dtype)


def _header(path: Path, file: IO[bytes], size: int) -> _Header:
    """Checked against the `size` of the file, so that a false shape never becomes an allocation."""
    version = npy.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):  # 3 differs from 2 only in how field names are encoded
        raise damaged(path, f"there is no .npy version {version}")
    header = _Header(*(npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file))
    if header.dtype.hasobject:
        raise pickled(path)
    promised, present = math.prod(header.shape) * header.dtype.itemsize, size - file.tell()
    if promised != present or min(header.shape, default=0) < 0:
        raise damaged(path, f"its header says {header.dtype} {header.shape}, but {present} bytes follow")
    return header


def npy_contents(path: Path, file: BinaryIO) -> dict[str, Stored]:
    """The array has no name of its own, so it takes the file's."""
    with damage_reported(path, *_BAD_NPY):
        header = _header(path, file, os.fstat(file.fileno()).st_size)
        start = file.tell()
        raw = np.memmap(file, mode="r")[start:]
        data = np.ndarray(header.shape, header.dtype, raw, order="F" if header.fortran_order else "C")
    return {path.stem: Stored(header.token, header.shape, lambda dtype: data)}


def npz_contents(path: Path, file: BinaryIO) -> dict[str, Stored]:
    stored = {}
    with damage_reported(path, *_BAD_NPZ):
        archive = zipfile.ZipFile(file)
        if any(name.endswith(".pkl") for name in archive.namelist()):  # as `torch.save` writes
            raise pickled(path)
        for member in archive.infolist():
            with archive.open(member) as stream:
                header = _header(path, stream, member.file_size)
            read = partial(_read_member, path, archive, member)
            stored[member.filename.removesuffix(".npy")] = Stored(header.token, header.shape, read)
    return stored


def _read_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, dtype: DType) -> Data:
    with damage_reported(path, *_BAD_NPZ), archive.open(member) as stream:
        return npy.read_array(stream, allow_pickle=False)


def _require_own_dtypes(arrays: Mapping[str, Data]) -> None:
    """NumPy would write the dtypes of ml_dtypes as raw bytes, with nothing to say what they were."""
    for name, data in arrays.items():
        if (dtype := as_dtype(data.dtype))._is_encoded:
            raise DTypeError(
                f"{name!r} is {dtype}, which NumPy's files have no name for",
                dtypes=(dtype,),
                fix="save to .safetensors, or convert it with fr.convert",
            )


def write_npy(path: Path, arrays: Mapping[str, Data]) -> None:
    if len(arrays) != 1:
        raise ArgumentError(f"a .npy file holds one array, not {len(arrays)}", fix="save to .npz")
    _require_own_dtypes(arrays)
    (data,) = arrays.values()
    with path.open("wb") as file:
        npy.write_array(file, data, allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Data]) -> None:
    """Not through `np.savez`, which would take an array named `file` or `allow_pickle` for an option."""
    _require_own_dtypes(arrays)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, data, allow_pickle=False)
