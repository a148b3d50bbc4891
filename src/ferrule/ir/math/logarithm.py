"""Logarithms, and the inverse hyperbolic functions that are made of them."""

from __future__ import annotations

import math
from fractions import Fraction

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import LN2, LN10, LOG
from ferrule.ir.math.floats import bits, bits_of, flip, format_of, pieces, polynomial, sign_bit
from ferrule.ir.math.registry import defines


def decompose(x: Value) -> tuple[Value, Value]:
    """`k` and `f` such that `x = 2**k * (1 + f)`, with `1 + f` between `sqrt(1/2)` and `sqrt(2)`.

    Where the logarithm is infinite or NaN, so is `k`, and `f` is finite.
    """
    form, builder = format_of(x), x.builder
    integral = 2.0**form.fraction
    normal, offset = builder.variable(x), builder.variable(x.lift(integral + form.bias))
    with builder.when(~((x >= form.least_normal) & (x < math.inf))):
        normal.assign(x * integral)
        special = x.eq(0).select(math.inf, (x > 0).select(-x, math.nan))
        offset.assign(((x > 0) & (x < 1)).select(offset + form.fraction, special))
    start = bits_of(math.sqrt(0.5), x)
    moved = bits(normal) + (bits_of(1, x) - start)
    # The exponent becomes the fraction of a float, since AVX2 can't convert 64-bit integers.
    k = ((moved >> form.fraction) | bits_of(integral, x)).bitcast(x.dtype) - offset
    return k, ((moved & (1 << form.fraction) - 1) + start).bitcast(x.dtype) - 1


def _excess(f: Value) -> tuple[Value, Value]:
    """Two factors of `log(1 + f) - f`. With `s = f / (2 + f)` the logarithm is `2 atanh(s)`, and `2s = f - sf`."""
    s = f / (f + 2)
    square = s * s
    return s, square.fma(polynomial(square, LOG), -f)


@defines("log")
def log(x: Value) -> Value:
    k, f = decompose(x)
    s, factor = _excess(f)
    return k.fma(float(LN2), s.fma(factor, f))


@defines("log1p")
def log1p(x: Value) -> Value:
    total = x + 1
    k, f = decompose(total)
    s, factor = _excess(f)
    # What the sum lost, times the slope of the logarithm. At -1 and at infinity that is NaN.
    lost = (x - (total - 1)) / total
    result = k.fma(float(LN2), f + s.fma(factor, lost.eq(lost).select(lost, 0)))
    return result.apply("copysign", x)


def _scaled_log1p(f: Value, scale: Fraction) -> Value:
    high, low = pieces(scale, f)
    s, factor = _excess(f)
    return f.fma(high, (s * factor).fma(high, f * low))


@defines("log2")
def log2(x: Value) -> Value:
    k, f = decompose(x)
    return k + _scaled_log1p(f, 1 / LN2)


@defines("log10")
def log10(x: Value) -> Value:
    k, f = decompose(x)
    high, low = pieces(LN2 / LN10, x, spare=11)
    return k.fma(high, k.fma(low, _scaled_log1p(f, 1 / LN10)))


def _log1p_or_doubled(near: Value, size: Value) -> Value:
    """`log1p(near)`, or `log(2 * size)` once they agree, since `near` is made from a square that can overflow."""
    far = size > 1 / format_of(size).epsilon
    return log1p(far.select(size, near)) + far.select(size.lift(float(LN2)), 0)


@defines("asinh")
def asinh(x: Value) -> Value:
    size = abs(x)
    near = size.fma(size / (size.fma(size, 1).apply("sqrt") + 1), size)
    return flip(_log1p_or_doubled(near, size), sign_bit(x))


@defines("acosh")
def acosh(x: Value) -> Value:
    past = x - 1
    near = past + past.fma(past, past + past).apply("sqrt")
    return (x < 1).select(math.nan, _log1p_or_doubled(near, x))


@defines("atanh")
def atanh(x: Value) -> Value:
    size = abs(x)
    twice = size + size
    # This is `2 size / (1 - size)`, arranged so that only a small part of it is rounded twice.
    half = log1p(twice.fma(size / (1 - size), twice)) * 0.5
    return (size > 1).select(math.nan, flip(half, sign_bit(x)))
