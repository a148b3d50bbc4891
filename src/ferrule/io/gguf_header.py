"""The header of a GGUF file: its metadata, and where each tensor is.

The gguf package's reader makes two arrays of every token, which takes seconds for a real vocabulary, and
never finishes an array whose count is false. So here the package only supplies the names and sizes of types.
"""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import FileError
from ferrule.io.faults import damaged

STRING, ARRAY = 8, 9
#: The other types of metadata, by their numbers.
NUMBERS = {
    **dict(enumerate(map(np.dtype, ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "bool")))),
    **dict(enumerate(map(np.dtype, ("<u8", "<i8", "<f8")), 10)),
}
MAX_RANK = 4
_VERSIONS = (2, 3)
_DEFAULT_ALIGNMENT = 32
_MAX_NESTING = 8
_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    #: From the start of the data.
    offset: int


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: list[Tensor]
    alignment: int
    #: Of the header and its padding.
    size: int


class _Cursor:
    def __init__(self, path: Path, content: mmap.mmap) -> None:
        self.path, self.content, self.position = path, content, 0

    def require(self, count: int, what: str = "bytes", each: int = 1) -> int:
        """Checked against the file before anything is read, so that a false count costs nothing."""
        if count * each > (left := len(self.content) - self.position):
            raise damaged(self.path, f"its header calls for {count} {what} where {left} bytes are left")
        return count

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + self.require(count)
        return self.content[start : self.position]

    def integer(self, layout: struct.Struct = _U64) -> int:
        return layout.unpack(self.take(layout.size))[0]  # type: ignore[no-any-return]

    def string(self) -> str:
        """A token may be part of a character, and must be written back as it was."""
        return self.take(self.integer()).decode(errors="surrogateescape")

    def values(self, kind: int, count: int, depth: int = 0) -> Any:
        if kind in NUMBERS:
            return np.frombuffer(self.take(count * NUMBERS[kind].itemsize), NUMBERS[kind])
        if kind not in (STRING, ARRAY) or depth > _MAX_NESTING:
            raise damaged(self.path, f"its metadata has a value of type {kind} at depth {depth}")
        items = range(self.require(count, "values", _U64.size))
        if kind == STRING:
            return [self.string() for _ in items]
        return [self.values(self.integer(_U32), self.integer(), depth + 1) for _ in items]

    def tensor(self) -> Tensor:
        name, rank = self.string(), self.integer(_U32)
        if rank > MAX_RANK:
            raise damaged(self.path, f"its header gives {name!r:.60} {rank} axes")
        shape = [self.integer() for _ in range(rank)]
        return Tensor(name, tuple(reversed(shape)), self.integer(_U32), self.integer())


def parse(path: Path, content: mmap.mmap) -> Header:
    cursor = _Cursor(path, content)
    cursor.take(len(b"GGUF"))
    _check_version(path, cursor.integer(_U32))
    tensor_count, key_count = (cursor.require(cursor.integer(), what, 8) for what in ("tensors", "keys"))
    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        if (key := cursor.string()) in metadata:
            raise damaged(path, f"its metadata has {key!r:.60} twice")
        [metadata[key]] = cursor.values(cursor.integer(_U32), 1)
    tensors: dict[str, Tensor] = {}
    for _ in range(tensor_count):
        if tensors.setdefault((tensor := cursor.tensor()).name, tensor) is not tensor:
            raise damaged(path, f"its header has {tensor.name!r:.60} twice")
    alignment = metadata.get("general.alignment", np.uint32(_DEFAULT_ALIGNMENT))
    if not isinstance(alignment, np.uint32) or int(alignment).bit_count() != 1:
        raise damaged(path, f"its alignment, {alignment!s:.60}, is not a power of two")
    return Header(metadata, list(tensors.values()), int(alignment), padded(cursor.position, int(alignment)))


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


def _check_version(path: Path, version: int) -> None:
    if version not in _VERSIONS:
        swapped = int.from_bytes(_U32.pack(version), "big") in _VERSIONS
        raise FileError(
            f"{path} is {'big-endian GGUF' if swapped else f'GGUF version {version}'}, which Ferrule doesn't read",
            path=str(path),
            fix="get a little-endian file of version 2 or 3",
        )
