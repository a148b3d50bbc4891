"""A document and its arrays as bytes: a head, JSON, the arrays, and a SHA-256 of all that.

The head is a magic word, the version, and the lengths of the JSON and of the file. The arrays are row-major
and little-endian, and each starts at a multiple of 16 bytes.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.dtypes import as_dtype
from ferrule.errors import SavedProgramError, UnsupportedError
from ferrule.graph import Data

VERSION = 1
MAX_DOCUMENT = 64 << 20
_MAGIC = b"FERRULEP"
_HEAD = struct.Struct("<8sIIQ")
_CHECKSUM = 32
_ALIGNMENT = 16


def unusable(path: Path, why: str, fix: str = "copy or save it again") -> SavedProgramError:
    return SavedProgramError(f"{path} {why}", path=str(path), fix=fix)


def _padded(length: int) -> int:
    return length + -length % _ALIGNMENT


def write(path: Path, document: dict[str, Any], arrays: Sequence[Data]) -> None:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for part in _parts(document, arrays):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def _parts(document: dict[str, Any], arrays: Sequence[Data]) -> Iterator[Any]:
    types = [[as_dtype(data.dtype).name, data.shape] for data in arrays]
    text = json.dumps({**document, "arrays": types}, separators=(",", ":")).encode()
    if len(text) > MAX_DOCUMENT:
        raise UnsupportedError(
            f"the program's graph takes {len(text):,} bytes, and a file may hold {MAX_DOCUMENT:,}",
            fix="use fr.scan or fr.fori_loop in place of a Python loop",
        )
    start = _padded(_HEAD.size + len(text))
    length = start + sum(_padded(data.nbytes) for data in arrays) + _CHECKSUM
    yield (_HEAD.pack(_MAGIC, VERSION, len(text), length) + text).ljust(start, b"\0")
    for data in arrays:
        yield np.ascontiguousarray(data, data.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        yield bytes(-data.nbytes % _ALIGNMENT)


def read(path: Path) -> tuple[dict[str, Any], list[Data]]:
    with path.open("rb") as file:
        text_length, length = _lengths(path, file.read(_HEAD.size), os.fstat(file.fileno()).st_size)
        file.seek(0)
        raw = np.fromfile(file, np.uint8, length)
    body = raw[:-_CHECKSUM]
    if hashlib.sha256(body.data).digest() != raw[-_CHECKSUM:].tobytes():
        raise unusable(path, "is damaged: its checksum doesn't match")
    document = json.loads(body[_HEAD.size :][:text_length].tobytes())
    arrays, start = [], _padded(_HEAD.size + text_length)
    for name, shape in document.pop("arrays"):
        dtype = as_dtype(name).numpy
        end = start + math.prod(map(int, shape)) * dtype.itemsize
        arrays.append(body[start:end].view(dtype.newbyteorder("<")).reshape(shape).astype(dtype, copy=False))
        start = _padded(end)
    return document, arrays


def _lengths(path: Path, head: bytes, actual: int) -> tuple[int, int]:
    """What the head alone can refuse, so that a large file of another kind is never read."""
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise unusable(path, "isn't a saved program", "pass a file that program.save wrote")
    if len(head) < _HEAD.size:
        raise unusable(path, "is cut short" if head else "is empty")
    _, version, text_length, length = _HEAD.unpack(head)
    if version != VERSION:
        why = f"has format {version}, and this Ferrule reads format {VERSION}"
        raise unusable(path, why, "upgrade Ferrule")
    if actual != length:
        raise unusable(path, f"is cut short or damaged: it has {actual:,} bytes, and should have {length:,}")
    if text_length > MAX_DOCUMENT:
        raise unusable(path, f"is damaged: its graph takes more than {MAX_DOCUMENT:,} bytes")
    return text_length, length
