"""How a narrow float lays out its bits. Its limits, and its conversions on every engine, follow from this."""

from __future__ import annotations

from typing import NamedTuple


class FloatFormat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    #: As in IEEE 754, the top exponent is for infinity and NaN. Otherwise it holds numbers.
    has_infinity: bool = True
    #: Without an infinity, only the code whose exponent and fraction are all ones is NaN.
    has_nan: bool = True
    #: It is a power of two and nothing else: it has no sign, no zero and no subnormal numbers.
    is_scale: bool = False

    @property
    def size_bits(self) -> int:
        """All the bits but the sign."""
        return self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def largest_code(self) -> int:
        """That of the greatest finite value. The next one, if there is one, is what an overflow gives."""
        reserved = 1 << self.fraction_bits if self.has_infinity else self.has_nan
        return (1 << self.size_bits) - 1 - reserved

    @property
    def largest(self) -> float:
        exponent, fraction = divmod(self.largest_code, 1 << self.fraction_bits)
        return (1 + fraction * self.epsilon) * 2.0 ** (exponent - self.bias)

    @property
    def least(self) -> float:
        return self.smallest_normal if self.is_scale else -self.largest

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** ((not self.is_scale) - self.bias)

    @property
    def smallest(self) -> float:
        """The least positive value."""
        return self.smallest_normal * self.epsilon

    def includes(self, other: FloatFormat) -> bool:
        """Whether it has every value of the other, infinity and NaN among them."""
        return (
            self.fraction_bits >= other.fraction_bits
            and self.largest >= other.largest
            and self.smallest <= other.smallest
            and self.has_infinity >= other.has_infinity
            and self.has_nan >= other.has_nan
            and self.is_scale <= other.is_scale
        )
