"""`load` and `read_header`. A file's format is told from its first bytes, since suffixes mislead."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ferrule import dtypes
from ferrule.array.conversion import asarray
from ferrule.array.core import Array
from ferrule.dtypes.packing import Packed
from ferrule.errors import FileError, LfsPointerError, UnsupportedFileDTypeError
from ferrule.errors.sites import public
from ferrule.io import gguf_format, numpy_format, safetensors_format
from ferrule.io.faults import as_path, damaged, pickled, system_errors_reported
from ferrule.io.shards import checkpoint_in, gguf_parts, read_index
from ferrule.io.stored import Stored
from ferrule.quantization import QuantizedArray
from ferrule.quantization.formats import FORMATS

_GGUF = b"GGUF"
_FORMATS = {
    _GGUF: gguf_format.contents,
    rb"\x93NUMPY": numpy_format.npy_contents,
    rb"PK(\x03\x04|\x05\x06)": numpy_format.npz_contents,
    rb".{8}\{": safetensors_format.contents,  # the header's length, then its JSON
}
_BLOCK_TYPES = ("q", "iq", "tq", "nvfp", "GGUF")
_LFS_POINTER = b"version https://git-lfs"
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
#: Users know the tokens `f16` and `bf16` by these names.
_FLOAT_TOKEN = re.compile(r"^(b?)f(\d+)$")


@public
def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arrays of a safetensors or GGUF file, a sharded index, a folder with one of those, a `.npy` or a `.npz`.

    A tensor in a block format is a `QuantizedArray`.
    Except from `.npz` they are mapped, not copied: replace the file, as `save` does, and never write over
    it while they are in use. The array of a `.npy` file is named by the file's stem.
    """
    path = as_path(path)
    with _contents(path) as contents:
        held = {name: _held_dtype(path, name, stored.dtype) for name, stored in contents.items()}
        return {name: _array(stored, held[name]) for name, stored in contents.items()}


def _array(stored: Stored, dtype: dtypes.DType) -> Array | QuantizedArray:
    if isinstance(data := stored.read(dtype), Packed):
        return Array(data)
    # Some writers don't pad their header. Such data is copied once here, and not on every call.
    array = asarray(np.require(data, requirements="A"))
    return QuantizedArray(array, stored.dtype) if stored.dtype in FORMATS else array


@public
def read_header(path: str | os.PathLike[str]) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The dtype and shape of each array that `load` finds, without reading any data.

    The dtype is a token such as `f32` or `bf16`, or the name of one that has no token. Ferrule need not hold it.
    """
    with _contents(as_path(path)) as contents:
        return {name: (stored.dtype, stored.shape) for name, stored in contents.items()}


@public
def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys and values of a GGUF file; any other checkpoint gives none. Numbers keep their NumPy types."""
    path = as_path(path)
    with system_errors_reported(path, "read"), ExitStack() as files:
        path = gguf_parts(checkpoint_in(path) if path.is_dir() else path)[0]
        file = _open(path, files)
        return gguf_format.metadata(path, file) if _first_bytes(file).startswith(_GGUF) else {}


def _held_dtype(path: Path, name: str, token: str) -> dtypes.DType:
    if token in FORMATS:
        return dtypes.uint8
    if token.startswith(_BLOCK_TYPES):
        raise UnsupportedFileDTypeError(
            f"{name!r} in {path} is {token}, a block type that Ferrule doesn't read",
            path=str(path),
            name=name,
            dtype=token,
            fix=f"get the model in one of {', '.join(FORMATS)}",
        )
    for dtype in dtypes.ALL + dtypes.EXTENDED:
        if token in (dtype.token, dtype.name):
            return dtype
    spelled = _FLOAT_TOKEN.sub(r"\1float\2", token)
    raise UnsupportedFileDTypeError(
        f"{name!r} in {path} is {spelled}, a dtype that Ferrule doesn't hold",
        path=str(path),
        name=name,
        dtype=token,
        fix="convert it to a dtype such as float32 with the program that wrote it",
    )


@contextmanager
def _contents(path: Path) -> Iterator[dict[str, Stored]]:
    with system_errors_reported(path, "read"), ExitStack() as files:
        if path.is_dir():
            path = checkpoint_in(path)
        if path.suffix == ".json":
            yield _sharded(path, files)
        else:
            yield {name: x for part in gguf_parts(path) for name, x in _single(part, files).items()}


def _sharded(index: Path, files: ExitStack) -> dict[str, Stored]:
    homes = read_index(index, _open(index, files).read())
    shards = {path: _single(path, files) for path in dict.fromkeys(homes.values())}
    for name, path in homes.items():
        if name not in shards[path]:
            raise damaged(index, f"it puts {name!r} in {path.name}, which has no such array")
    return {name: shards[path][name] for name, path in homes.items()}


def _single(path: Path, files: ExitStack) -> dict[str, Stored]:
    file = _open(path, files)
    start = _first_bytes(file)
    for signature, contents in _FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            return contents(path, file)
    if _PICKLE.match(start):
        raise pickled(path)
    if len(start) <= 8:
        raise damaged(path, f"it has only {len(start)} bytes")
    raise FileError(
        f"{path} is not a safetensors, GGUF, .npy or .npz file: it starts with {start!r}",
        path=str(path),
        fix="check that the download succeeded, or convert the file",
    )


def _open(path: Path, files: ExitStack) -> BinaryIO:
    with system_errors_reported(path, "read"):
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe would block, and can't be mapped
            raise FileError(f"{path} is not a regular file", path=str(path), fix="save it to disk first")
        file = files.enter_context(path.open("rb"))
    if _first_bytes(file).startswith(_LFS_POINTER):
        raise LfsPointerError(
            f"{path} is a Git LFS pointer, not the file that it stands for",
            path=str(path),
            fix="run `git lfs pull` in its repository",
        )
    return file


def _first_bytes(file: BinaryIO) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start
