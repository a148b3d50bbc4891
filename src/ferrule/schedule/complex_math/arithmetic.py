"""Complex operations in terms of real ones, so that kernels and engines know only real numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ferrule.ir.scalar import Scalar
from ferrule.schedule.terms import Term

S = TypeVar("S", bound=Scalar)


class Complex(NamedTuple, Generic[S]):
    re: S
    im: S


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


#: Each elementwise primitive that takes complex operands.
COMPLEX: dict[str, Callable[..., Complex[Term] | Term]] = {
    "add": lambda a, b: Complex(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Complex(a.re - b.re, a.im - b.im),
    "multiply": multiply,
    "divide": divide,
    "negative": lambda z: Complex(-z.re, -z.im),
    "abs": lambda z: z.re.apply("hypot", z.im),
    "equal": lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    "not_equal": lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
}
