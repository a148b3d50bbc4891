"""Inverse circular and hyperbolic functions. Each works in the first quadrant and puts the signs back after,
so the sign of a zero picks the side of a branch cut."""

from __future__ import annotations

import math

from ferrule.ir.math.floats import format_of
from ferrule.schedule.complex_math.arithmetic import Complex, exceeds, is_infinite, sqrt
from ferrule.schedule.terms import Term


def _remote(z: Complex[Term]) -> tuple[Term, Term]:
    """Whether 1 is negligible beside `z`, and half its modulus, which can't overflow."""
    return exceeds(z, 4 / format_of(z.re).epsilon), (z.re * 0.5).apply("hypot", z.im * 0.5)


def _arcsine_parts(z: Complex[Term]) -> tuple[Term, Term]:
    """The side that makes the real part of `asin(z)` an angle with `z.re`, and the size of the imaginary part.

    Kahan's products of the roots of `1 - z` and `1 + z`, where every term has the same sign.
    """
    x, y = abs(z.re), abs(z.im)
    left, right = sqrt(Complex(1 - x, y)), sqrt(Complex(1 + x, y))
    remote, half_modulus = _remote(z)
    side = remote.select(y, left.re.fma(right.re, left.im * right.im))
    height = remote.select(half_modulus, left.re.fma(right.im, left.im * right.re)).apply("asinh")
    return x.eq(0).select(1, side), remote.select(height + math.log(2), height)


def asin(z: Complex[Term]) -> Complex[Term]:
    side, height = _arcsine_parts(z)
    return Complex(z.re.apply("atan2", side), height.apply("copysign", z.im))


def acos(z: Complex[Term]) -> Complex[Term]:
    side, height = _arcsine_parts(z)
    return Complex(side.apply("atan2", z.re), height.apply("copysign", -z.im))


def acosh(z: Complex[Term]) -> Complex[Term]:
    side, height = _arcsine_parts(z)
    return Complex(height, side.apply("atan2", z.re).apply("copysign", z.im))


def atanh(z: Complex[Term]) -> Complex[Term]:
    """`log((1 + z) / (1 - z)) / 2`, with the modulus and the angle of that quotient written out."""
    x, y = abs(z.re), abs(z.im)
    gap = 1 - x
    # So near the pole the squared distance underflows, and the real part is `log(sqrt(2 / y))`.
    pole = gap.eq(0) & (y < format_of(x).epsilon ** 2)
    ratio = pole.select(math.sqrt(2) / y.apply("sqrt"), 4 * x / gap.fma(gap, y * y))
    re = ratio.apply("log1p") * pole.select(x.lift(1), 0.25)
    im = (y + y).apply("atan2", (-y).fma(y, gap * (1 + x))) * 0.5
    remote, half_modulus = _remote(z)
    re = remote.select(x * 0.25 / half_modulus / half_modulus, re)
    im = (remote & (half_modulus > 0) & y.eq(y)).select(math.pi / 2, im)
    re = (is_infinite(z) | x.eq(0)).select(0, re)
    return Complex(re.apply("copysign", z.re), im.apply("copysign", z.im))
