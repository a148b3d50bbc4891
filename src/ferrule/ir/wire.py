"""Kernels as bytes: a magic word, the version, the payload's length, a SHA-256 of all the rest, the payload.

The payload of version 1 is the text form with its source lines, in ASCII.
"""

from __future__ import annotations

import hashlib
import struct

from ferrule.errors import KernelFormatError
from ferrule.ir import nodes as ir
from ferrule.ir.parse import MAX_TEXT, parse_kernel
from ferrule.ir.text import format_kernel

VERSION = 1
_MAGIC = b"FERRULEK"
_HEAD = struct.Struct("<8sII")
_CHECKSUM = 32


def encode(kernel: ir.Kernel) -> bytes:
    return seal(format_kernel(kernel, sites=True).encode("ascii"))


def seal(payload: bytes) -> bytes:
    if len(payload) > MAX_TEXT:
        raise KernelFormatError("the kernel is too large to store", fix="split the kernel, or use a loop")
    head = _HEAD.pack(_MAGIC, VERSION, len(payload))
    return head + hashlib.sha256(head + payload).digest() + payload


def decode(data: bytes) -> ir.Kernel:
    start = _HEAD.size + _CHECKSUM
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise KernelFormatError("the data isn't a kernel", fix="pass what dumps gave")
    if len(data) < start:
        raise KernelFormatError("the kernel's data is cut short", fix="store the kernel again")
    _, version, length = _HEAD.unpack_from(data)
    if version != VERSION:
        message = f"the kernel has format {version}, and this Ferrule reads format {VERSION}"
        raise KernelFormatError(message, fix="load it with the Ferrule that stored it")
    if len(data) != start + length:
        message = f"the kernel's data has {len(data):,} bytes, and should have {start + length:,}"
        raise KernelFormatError(message, fix="store the kernel again")
    if seal(data[start:]) != data or not data[start:].isascii():
        raise KernelFormatError("the kernel's data has been altered", fix="store the kernel again")
    return parse_kernel(data[start:].decode("ascii"))
