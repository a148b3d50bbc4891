"""From a block's bits to its values, in arithmetic that kernels and graphs can both do."""

from __future__ import annotations

import abc
from typing import Generic, TypeVar

from ferrule.dtypes import float16, float32, int8, int32, uint16
from ferrule.ir.scalar import Scalar
from ferrule.quantization.formats import Bits, Factor, Format, Integers

S = TypeVar("S", bound=Scalar)


class Decoder(abc.ABC, Generic[S]):
    """Decodes some elements of a block side by side. A subclass knows which, and how to reach their bits."""

    def __init__(self, format: Format) -> None:
        self.format = format

    @abc.abstractmethod
    def locate(self, bits: Bits, count: int, span: int) -> tuple[S, S | int]:
        """The `uint8` and the shift of each element's field, of `count` fields that each serve `span` elements."""

    @abc.abstractmethod
    def by_half(self, first: S, second: S) -> S:
        """For each element, the value for its half of the block."""

    def values(self, scale: S | None = None, offset: S | None = None) -> S:
        """The `float32` values. Elements that share a scale and an offset with earlier ones may be given those."""
        format = self.format
        scaled = (self.factor(format.scale) if scale is None else scale) * self.integers(format.codes)
        if format.offset is None:
            return scaled
        return scaled + (self.factor(format.offset) if offset is None else offset)

    def factor(self, factor: Factor) -> S:
        if factor.is_exponent:  # the first two are subnormal
            code = self._byte(factor.byte).cast(int32)
            return (code < 2).select((code + 1) << 21, (code - 1) << 23).bitcast(float32)
        low, high = (self._byte(factor.byte + i).cast(uint16) for i in range(2))  # LLVM makes them one load
        value = (low | high << 8).bitcast(float16).cast(float32)
        value = -value if factor.negated else value
        return value * self.integers(factor.parts) if factor.parts else value

    def integers(self, integers: Integers, *, biased: bool = False) -> S:
        """As `float32`. If they are to stay `biased`, the caller subtracts that."""
        count, span = integers.count, self.format.size // integers.count
        if integers.signed:
            return self.locate(integers.bits[0], count, span)[0].bitcast(int8).cast(float32)
        if integers.second_half:
            halves = (self._joined(bits, count // 2, span) for bits in (integers.bits, integers.second_half))
            value = self.by_half(*halves)
        else:
            value = self._joined(integers.bits, count, span)
        if integers.table:
            value = _look_up(integers.table, value)
        return (value - integers.bias if integers.bias and not biased else value).cast(float32)

    def _byte(self, byte: int) -> S:
        return self.locate(Bits(byte, 8, 1), 1, self.format.size)[0]

    def _joined(self, pieces: tuple[Bits, ...], count: int, span: int) -> S:
        value, width = self._field(pieces[0], count, span), pieces[0].width
        for bits in pieces[1:]:
            value |= self._field(bits, count, span) << width
            width += bits.width
        return value

    def _field(self, bits: Bits, count: int, span: int) -> S:
        byte, shift = self.locate(bits, count, span)
        return byte.cast(int32) >> shift & (1 << bits.width) - 1


def _look_up(table: tuple[int, ...], position: S) -> S:
    """The table is four words, so that vectors need no gather and graphs no constant array."""
    words = [
        position.lift(int.from_bytes(bytes(x % 256 for x in table[i : i + 4]), signed=True))
        for i in range(0, 16, 4)
    ]
    odd = (position << 29) < 0
    word = (position > 7).select(odd.select(words[3], words[2]), odd.select(words[1], words[0]))
    return word << (position << 3 & 24) >> 24
