"""Where the bits of each block format lie. Every decoder, kernel and encoder is derived from this table.

An element is `scale * code + offset`. The layouts are GGUF's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule.errors import ArgumentError


class Bits(NamedTuple):
    """Fields of `width` bits, from bit `shift` of `byte` on.

    A `run` of neighbours lies in as many neighbouring bytes. The next run takes the next higher bits of the
    same bytes, until those are full.
    """

    byte: int
    width: int
    run: int
    shift: int = 0

    @property
    def runs_per_byte(self) -> int:
        return (8 - self.shift) // self.width

    def place(self, index: Any) -> tuple[Any, Any]:
        """The byte and the lowest bit of a field. The index is an integer, or stands for one."""
        run = index // self.run
        byte = run // self.runs_per_byte * self.run + index % self.run + self.byte
        return byte, run % self.runs_per_byte * self.width + self.shift


@dataclass(frozen=True)
class Integers:
    """`count` integers, which share out a block's elements evenly. Each is its `bits`, lowest first, less `bias`."""

    count: int
    bits: tuple[Bits, ...]
    bias: int = 0
    #: It is one byte in two's complement.
    signed: bool = False
    #: The bits are a position in these 16 signed bytes.
    table: tuple[int, ...] = ()
    #: If the second half is laid out in another way: its bits.
    second_half: tuple[Bits, ...] = ()


@dataclass(frozen=True)
class Factor:
    """The block's `float16` at `byte`, times an integer for each part of the block if it has those."""

    byte: int
    parts: Integers | None = None
    negated: bool = False
    #: It is the one byte `e` instead, which stands for `2**(e - 128)`.
    is_exponent: bool = False


@dataclass(frozen=True)
class Format:
    name: str
    #: The bytes of one block.
    nbytes: int
    codes: Integers
    scale: Factor
    offset: Factor | None = None

    @property
    def size(self) -> int:
        """The elements of one block."""
        return self.codes.count

    @property
    def span(self) -> int:
        """The neighbours that share a scale and an offset."""
        return self.size // (self.scale.parts.count if self.scale.parts else 1)


def _nibbles(byte: int) -> Bits:
    return Bits(byte, 4, 16)


def _flags(byte: int) -> Bits:
    return Bits(byte, 1, 1)


#: Twice the values of `float4_e2m1fn`, whose scale is halved to match.
_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Sixteen integers of six bits in twelve bytes: the second halves use the two bits that the first leave over.
_SIX_BIT_SCALE = Factor(0, Integers(8, (Bits(4, 6, 4),), second_half=(Bits(12, 4, 4), Bits(4, 2, 4, 6))))
_SIX_BIT_OFFSET = Factor(
    2, Integers(8, (Bits(8, 6, 4),), second_half=(Bits(12, 4, 4, 4), Bits(8, 2, 4, 6))), negated=True
)

_ALL = (
    Format("q4_0", 18, Integers(32, (_nibbles(2),), bias=8), Factor(0)),
    Format("q4_1", 20, Integers(32, (_nibbles(4),)), Factor(0), Factor(2)),
    Format("q5_0", 22, Integers(32, (_nibbles(6), _flags(2)), bias=16), Factor(0)),
    Format("q5_1", 24, Integers(32, (_nibbles(8), _flags(4))), Factor(0), Factor(2)),
    Format("q8_0", 34, Integers(32, (Bits(2, 8, 32),), signed=True), Factor(0)),
    Format(
        "q2_k",
        84,
        Integers(256, (Bits(16, 2, 32),)),
        Factor(80, Integers(16, (Bits(0, 4, 16),))),
        Factor(82, Integers(16, (Bits(0, 4, 16, 4),)), negated=True),
    ),
    Format(
        "q3_k",
        110,
        Integers(256, (Bits(32, 2, 32), Bits(0, 1, 32)), bias=4),
        Factor(108, Integers(16, (Bits(96, 4, 8), Bits(104, 2, 4)), bias=32)),
    ),
    Format("q4_k", 144, Integers(256, (Bits(16, 4, 32),)), _SIX_BIT_SCALE, _SIX_BIT_OFFSET),
    Format("q5_k", 176, Integers(256, (Bits(48, 4, 32), Bits(16, 1, 32))), _SIX_BIT_SCALE, _SIX_BIT_OFFSET),
    Format(
        "q6_k",
        210,
        Integers(256, (Bits(0, 4, 64), Bits(128, 2, 32)), bias=32),
        Factor(208, Integers(16, (Bits(192, 8, 16),), signed=True)),
    ),
    Format("iq4_nl", 18, Integers(32, (_nibbles(2),), table=_NONLINEAR), Factor(0)),
    Format("mxfp4", 17, Integers(32, (_nibbles(1),), table=_E2M1), Factor(0, is_exponent=True)),
)
FORMATS = {format.name: format for format in _ALL}


def as_format(name: object) -> Format:
    if not isinstance(name, str) or name.lower() not in FORMATS:
        raise ArgumentError(f"{name!r:.60} is not a block format", fix=f"use one of {', '.join(FORMATS)}")
    return FORMATS[name.lower()]
