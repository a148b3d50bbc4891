"""Complex logarithms and powers."""

from __future__ import annotations

import math

from ferrule.ir.math.floats import exact_product, exact_sum, format_of
from ferrule.schedule.complex_math.arithmetic import (
    Complex,
    choose,
    divide,
    exceeds,
    is_infinite,
    is_zero,
    multiply,
    real_number,
)
from ferrule.schedule.complex_math.exponential import exp
from ferrule.schedule.terms import Term

#: NumPy multiplies out whole powers below this, which keeps those of Gaussian integers exact.
_MULTIPLIED_OUT = 100


def log(z: Complex[Term], re_low: Term | None = None) -> Complex[Term]:
    """The squared modulus is kept as two floats, since on the unit circle the first says nothing.

    `re_low` is a correction to the real part of `z`, too small for that float to hold.
    """
    bias = format_of(z.re).bias
    shift = bias * 3 // 4
    huge, tiny = exceeds(z, 2.0 ** (bias // 3)), ~exceeds(z, 2.0 ** -(bias // 3))
    scale = huge.select(2.0**-shift, tiny.select(2.0**shift, z.re.lift(1)))
    offset = huge.select(shift * math.log(2), tiny.select(-shift * math.log(2), z.re.lift(0)))
    x, y = z.re * scale, z.im * scale
    (xx, xx_lost), (yy, yy_lost) = exact_product(x, x), exact_product(y, y)
    square, lost = exact_sum(xx, yy)
    lost = lost + (xx_lost + yy_lost)
    if re_low is not None:
        low = re_low * scale
        lost = low.fma(x + x + low, lost)
    doubled = square.apply("log") + is_zero(z).select(0, lost / square)
    return Complex(is_infinite(z).select(math.inf, doubled.fma(0.5, offset)), z.im.apply("atan2", z.re))


def log1p(z: Complex[Term]) -> Complex[Term]:
    re, lost = exact_sum(z.re.lift(1), z.re)
    return log(Complex(re, z.im), lost)


def log_to_base(base: int, z: Complex[Term]) -> Complex[Term]:
    re, im = log(z)
    return Complex(re / math.log(base), im / math.log(base))


def power(z: Complex[Term], w: Complex[Term]) -> Complex[Term]:
    """`exp(w log(z))`, but for the cases that NumPy sets apart: whole exponents and a base of zero."""
    count, limit = abs(w.re), format_of(z.re).least_normal
    whole = _whole_power(z, count)
    whole = choose(w.re < 0, divide(real_number(1, z), whole), whole)
    size = abs(whole.re) + abs(whole.im)
    usable = w.im.eq(0) & count.apply("trunc").eq(count) & (count < _MULTIPLIED_OUT)
    result = choose(usable & (size > limit) & (size < 1 / limit), whole, exp(multiply(w, log(z))))
    of_zero = (w.re > 0).select(0, z.re.lift(math.nan))
    return choose(is_zero(w), real_number(1, z), choose(is_zero(z), Complex(of_zero, of_zero), result))


def _whole_power(z: Complex[Term], count: Term) -> Complex[Term]:
    result = real_number(1, z)
    for _ in range(_MULTIPLIED_OUT.bit_length()):
        half = count * 0.5
        count = half.apply("floor")
        result = choose(half.ne(count), multiply(result, z), result)
        z = multiply(z, z)
    return result
