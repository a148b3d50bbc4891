"""The complex exponential and the hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule.ir.math.floats import format_of
from ferrule.schedule.complex_math.arithmetic import Complex
from ferrule.schedule.terms import Term


def _tamed(x: Term) -> tuple[Term, Callable[[Term], Term]]:
    """`x`, less enough that its exponential is finite, and a function that multiplies the rest back in.

    A small sine can bring a product into range although the exponential alone overflows.
    """
    bias = format_of(x).bias
    limit, step = bias * math.log(2), (bias + 1) // 2
    factors = []
    for _ in range(2):
        over = x > limit
        factors.append(over.select(x.lift(math.exp(step)), 1))
        x = over.select(x - step, x)
    return x, lambda value: value * factors[0] * factors[1]


def _unless_lost(value: Term, irrelevant: Term) -> Term:
    """An infinite or NaN angle has no sine or cosine. Where only a sign would depend on it, take 1."""
    return (irrelevant & value.ne(value)).select(1, value)


def _times_sine(size: Term, sine: Term, y: Term) -> Term:
    """A real argument has a real result, even an infinite or NaN one."""
    return y.eq(0).select(size.lift(1).apply("copysign", size), size) * sine


def exp(z: Complex[Term]) -> Complex[Term]:
    x, grow = _tamed(z.re)
    size = x.apply("exp")
    cosine = _unless_lost(z.im.apply("cos"), abs(x).eq(math.inf))
    sine = _unless_lost(z.im.apply("sin"), x.eq(-math.inf))
    return Complex(size * grow(cosine), z.im.eq(0).select(z.im, size * grow(sine)))


def expm1(z: Complex[Term]) -> Complex[Term]:
    whole, cosine, sine = exp(z), z.im.apply("cos"), z.im.apply("sin")
    drop = (cosine > 0).select(sine * sine / (1 + cosine), 1 - cosine)  # `1 - cosine`, without cancelling
    near = z.re.apply("expm1").fma(cosine, 0 - drop)
    return Complex((abs(z.re) < 16).select(near, whole.re - 1), whole.im)


def _hyperbolic(z: Complex[Term], *, odd: bool) -> Complex[Term]:
    size, grow = _tamed(abs(z.re))
    sinh, cosh = size.apply("sinh").apply("copysign", z.re), size.apply("cosh")
    cosine = _unless_lost(z.im.apply("cos"), size.eq(math.inf) | (size.eq(0) & odd))
    sine = _unless_lost(z.im.apply("sin"), size.eq(0) & (not odd))
    value, slope = (sinh, cosh) if odd else (cosh, sinh)
    return Complex(value * grow(cosine), _times_sine(slope, grow(sine), z.im))


def sinh(z: Complex[Term]) -> Complex[Term]:
    return _hyperbolic(z, odd=True)


def cosh(z: Complex[Term]) -> Complex[Term]:
    return _hyperbolic(z, odd=False)


def tanh(z: Complex[Term]) -> Complex[Term]:
    """Kahan's form, in which nothing cancels. Far from the imaginary axis it would overflow, and isn't needed."""
    x, y = z
    tangent = _unless_lost(y.apply("tan"), abs(x).eq(math.inf))
    secant_squared, s = tangent.fma(tangent, 1), x.apply("sinh")
    divisor = (secant_squared * s).fma(s, 1)
    far = (abs(x) > format_of(x).fraction / 2) & tangent.eq(tangent)
    re = far.select(x.lift(1).apply("copysign", x), secant_squared * s * s.fma(s, 1).apply("sqrt") / divisor)
    im = far.select(4 * tangent / secant_squared * (abs(x) * -2).apply("exp"), tangent / divisor)
    zero = y.eq(0) | abs(x).eq(math.inf)
    return Complex(x.eq(0).select(x, re), zero.select(y.lift(0).apply("copysign", y), im))
