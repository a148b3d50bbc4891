"""Complex operations in terms of real ones, so that kernels and engines know only real numbers.

Branch cuts, signed zeros and special values are those of the Array API standard and C99's Annex G.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.schedule.complex_math.arithmetic import Complex, divide, multiply, sqrt
from ferrule.schedule.complex_math.exponential import cosh, exp, expm1, sinh, tanh
from ferrule.schedule.complex_math.inverse import acos, acosh, asin, atanh
from ferrule.schedule.complex_math.logarithm import log, log1p, log_to_base, power
from ferrule.schedule.terms import Term

__all__ = ["COMPLEX", "Complex", "multiply"]

Unary = Callable[[Complex[Term]], Complex[Term]]


def _turned(function: Unary) -> Unary:
    """`function(i z) / i`. For an odd function that commutes with conjugation, that is swapping the parts."""
    return lambda z: Complex(*reversed(function(Complex(z.im, z.re))))


#: Each elementwise primitive that takes complex operands.
COMPLEX: dict[str, Callable[..., Complex[Term] | Term]] = {
    "add": lambda a, b: Complex(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Complex(a.re - b.re, a.im - b.im),
    "multiply": multiply,
    "divide": divide,
    "pow": power,
    "negative": lambda z: Complex(-z.re, -z.im),
    "abs": lambda z: z.re.apply("hypot", z.im),
    "sqrt": sqrt,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": functools.partial(log_to_base, 2),
    "log10": functools.partial(log_to_base, 10),
    "sin": _turned(sinh),
    "cos": lambda z: cosh(Complex(-z.im, z.re)),
    "tan": _turned(tanh),
    "asin": asin,
    "acos": acos,
    "atan": _turned(atanh),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": _turned(asin),
    "acosh": acosh,
    "atanh": atanh,
    "equal": lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    "not_equal": lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
}
