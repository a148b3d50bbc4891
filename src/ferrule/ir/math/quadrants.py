"""Writing an angle as `k pi/2 + r`, with `r` at most about `pi/4` and accurate however small it is."""

from __future__ import annotations

import functools

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import PI, TWO_OVER_PI
from ferrule.ir.math.floats import bits, exact_ordered_sum, exact_product, exact_sum, format_of, pieces

#: Three pieces of pi/2 serve up to here.
_MODERATE = {32: 2.0**17, 64: 2.0**44}


def reduce_angle(size: Value) -> tuple[Value, Value]:
    """An unsigned integer with the last two bits of `k`, and `r`, for an angle that is not negative."""
    builder, rounder = size.builder, format_of(size).rounder
    rounded = builder.variable(size.fma(float(2 / PI), rounder))
    k = rounded - rounder
    r = builder.variable(functools.reduce(lambda r, piece: k.fma(-piece, r), pieces(PI / 2, size, 3), size))
    with builder.when(size > _MODERATE[size.dtype.bits]):
        quadrant, rest = _reduce_huge(size)
        rounded.assign(quadrant + rounder)
        r.assign(rest)
    return bits(rounded), r


def _reduce_huge(size: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method: multiply by all the digits of 2/pi that matter, and drop whole turns.

    Each product of two floats is exactly two floats, so this needs no table and no wide integer.
    """
    builder, form = size.builder, format_of(size)
    width = form.fraction + 1
    # No float is nearer to a multiple of pi/2 than about `2**(-width - 8)`.
    digits = _digits_of_two_over_pi(width, (form.bias + 2 * width + 16) // width + 1)
    scaled = builder.variable(size)
    quadrant, high, low = (builder.variable(size.lift(0)) for _ in range(3))
    with builder.loop(0, len(digits)) as place:
        digit = size.lift(digits[0])
        for i in range(1, len(digits)):
            digit = place.eq(i).select(digits[i], digit)
        for term in exact_product(scaled, digit):
            total, lost = exact_sum(high, (term * 0.25).apply("round").fma(-4, term))
            whole = total.apply("round")
            quadrant.assign(quadrant + whole)
            for variable, part in zip((high, low), exact_ordered_sum(total - whole, low + lost), strict=True):
                variable.assign(part)
        scaled.assign(scaled * 2.0**-width)
    first, second = pieces(PI / 2, size)
    return quadrant, high.fma(first, high.fma(second, low * first))


def _digits_of_two_over_pi(width: int, count: int) -> list[float]:
    """The first digits in base `2**width`, each divided by the base."""
    number, length = int(TWO_OVER_PI, 16), 4 * len(TWO_OVER_PI)
    return [(number >> length - width * (i + 1)) % 2**width / 2**width for i in range(count)]
