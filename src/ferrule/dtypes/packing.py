"""Elements that share bytes. The first is in the lowest bits, and rows follow each other with no padding."""

from __future__ import annotations

import math
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from ferrule.dtypes.vocabulary import USER_DEFINED, DType, as_dtype

Codes = NDArray[np.uint8]


class Packed:
    """The data of an array on the host whose dtype is narrower than a byte. Its bytes are never written."""

    __slots__ = ("bytes", "dtype", "shape")

    def __init__(self, bytes: Codes, shape: tuple[int, ...], dtype: DType) -> None:
        self.bytes = bytes
        self.shape = shape
        self.dtype = dtype.numpy

    @classmethod
    def of(cls, data: NDArray[Any]) -> Packed:
        """From ml_dtypes' layout, which gives each element the low bits of a byte."""
        dtype = as_dtype(data.dtype)
        codes: Any = np.ravel(data).view(np.uint8) & (1 << dtype.bits) - 1
        return cls(_regroup(codes, dtype.bits, 8, dtype.nbytes(data.size)), data.shape, dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> Packed:
        return Packed(self.bytes, shape, as_dtype(self.dtype))

    def unpacked(self) -> NDArray[Any]:
        codes = _regroup(self.bytes, 8, as_dtype(self.dtype).bits, self.size)
        return codes.view(self.dtype).reshape(self.shape)

    def take(self, offsets: NDArray[np.int64]) -> NDArray[Any]:
        """The elements at these flat offsets, unpacked, without reading the rest."""
        bits = as_dtype(self.dtype).bits
        byte, shift = np.divmod(offsets * bits, 8)
        pairs = self.bytes[byte] | self.bytes.take(byte + 1, mode="clip").astype(np.uint16) << 8
        return np.asarray(pairs >> shift & (1 << bits) - 1, np.uint8).view(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.unpacked(), dtype)


def is_unpacked(data: object) -> TypeGuard[NDArray[Any]]:
    """Whether it is a NumPy array that an `Array` would hold as `Packed`."""
    return (
        type(data) is np.ndarray and data.dtype.isbuiltin == USER_DEFINED and as_dtype(data.dtype).is_packed
    )


def unpacked(data: Any) -> Any:
    return data.unpacked() if type(data) is Packed else data


def _regroup(fields: Codes, width: int, wanted: int, count: int) -> Codes:
    """The bits of a run of fields of one width, as the first `count` fields of another."""
    if width == 1:
        return np.packbits(fields, bitorder="little")
    if wanted == 1:
        return np.unpackbits(fields, count=count, bitorder="little")
    span = math.lcm(width, wanted)
    taken, given = span // width, span // wanted
    words: Any = np.zeros(-(-len(fields) // taken), np.uint8 if span == 8 else np.uint32)
    for i in range(taken):
        part = fields[i::taken].astype(words.dtype)
        words[: len(part)] |= part << i * width
    result = np.empty(count, np.uint8)
    for i in range(given):
        result[i::given] = words[: len(result[i::given])] >> i * wanted & (1 << wanted) - 1
    return result
