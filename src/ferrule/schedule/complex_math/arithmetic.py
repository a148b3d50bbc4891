"""Complex numbers as pairs of reals, their products, quotients and square roots."""

from __future__ import annotations

import math
from typing import Generic, NamedTuple, TypeVar

from ferrule.ir.math.floats import format_of
from ferrule.ir.scalar import Scalar
from ferrule.schedule.terms import Term

S = TypeVar("S", bound=Scalar)


class Complex(NamedTuple, Generic[S]):
    re: S
    im: S


def choose(condition: Term, then: Complex[Term], otherwise: Complex[Term]) -> Complex[Term]:
    return Complex(condition.select(then.re, otherwise.re), condition.select(then.im, otherwise.im))


def real_number(value: float, like: Complex[Term]) -> Complex[Term]:
    return Complex(like.re.lift(value), like.re.lift(0))


def is_zero(z: Complex[Term]) -> Term:
    return z.re.eq(0) & z.im.eq(0)


def is_infinite(z: Complex[Term]) -> Term:
    """Whether a part is, even if the other is NaN."""
    return abs(z.re).eq(math.inf) | abs(z.im).eq(math.inf)


def exceeds(z: Complex[Term], limit: float) -> Term:
    return (abs(z.re) > limit) | (abs(z.im) > limit)


def multiply(a: Complex[S], b: Complex[S]) -> Complex[S]:
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def divide(a: Complex[Term], b: Complex[Term]) -> Complex[Term]:
    """Smith's method, which scales by the larger part of the divisor. The roundings are NumPy's."""
    flat = abs(b.re) >= abs(b.im)
    large, small = flat.select(b.re, b.im), flat.select(b.im, b.re)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    re = flat.select(a.re + a.im * ratio, a.re * ratio + a.im) * scale
    im = flat.select(a.im - a.re * ratio, a.im * ratio - a.re) * scale
    by_zero = flat & large.eq(0)
    return Complex(by_zero.select(a.re / abs(b.re), re), by_zero.select(a.im / abs(b.im), im))


def sqrt(z: Complex[Term]) -> Complex[Term]:
    """The larger part of the root comes from a sum that can't cancel, and the smaller from `2 re im = z.im`."""
    x, y = abs(z.re), abs(z.im)
    # Scaling by a square keeps that sum from overflowing, or from rounding as a subnormal.
    large, boost = exceeds(z, 1), 2 / format_of(x).epsilon
    scale = large.select(x.lift(0.25), boost**2)
    total = x * scale + (x * scale).apply("hypot", y * scale)
    major = (total * 0.5).apply("sqrt") * large.select(x.lift(2), 1 / boost)
    minor = is_zero(z).select(0, y / (major + major))
    root = choose(z.re < 0, Complex(minor, major), Complex(major, minor))
    root = choose(y.eq(math.inf), Complex(y, y), root)
    return Complex(root.re, root.im.apply("copysign", z.im))
