"""Exponentials and hyperbolic functions. Each writes its argument as `k ln(2) + r`, with `r` small."""

from __future__ import annotations

import math

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import COSH, EXP, EXPM1, LN2, SINH, TANH
from ferrule.ir.math.floats import (
    at_least,
    at_most,
    bits_of,
    flip,
    format_of,
    odd_polynomial,
    pieces,
    polynomial,
    power_of_two,
    sign_bit,
)
from ferrule.ir.math.registry import defines


def _reduce(x: Value, shift: int = 0) -> tuple[Value, Value]:
    """A value whose `power_of_two` is `2**(k + shift)`, and `r`."""
    form = format_of(x)
    offset = form.rounder + form.bias + shift
    rounded = x.fma(float(1 / LN2), offset)
    k = rounded - offset
    high, low = pieces(LN2, x, spare=11)
    return rounded, k.fma(-low, k.fma(-high, x))


@defines("exp")
def exp(x: Value) -> Value:
    """Underflow needs no branch, as a masked softmax is full of it.

    The power of two is raised by `lift` bits and the polynomial lowered by as many, so the last product
    rounds to a subnormal by itself, and the least `k` makes a factor of exactly 0.
    """
    form = format_of(x)
    lift = form.fraction + 1
    rounded, r = _reduce(at_least(x, float(-(form.bias + lift) * LN2)), lift)
    lowered = polynomial(r, [c * 2.0**-lift for c in (1, *EXP[x.dtype.bits])])
    result = x.builder.variable(lowered * power_of_two(rounded))
    # Comparing as integers leaves the floating-point units to the polynomial.
    with x.builder.when(x.bitcast(form.signed) > bits_of(float((form.bias - lift) * LN2), x)):
        large = lowered * power_of_two(rounded - 64) * 2.0**64
        result.assign((x > float((form.bias + 2) * LN2)).select(math.inf, large))
    return result


@defines("expm1")
def expm1(x: Value) -> Value:
    """Works on half the result, since `2**k` overflows a little before the result does."""
    form = format_of(x)
    inside = at_most(at_least(x, -form.fraction), float((form.bias + 1.25) * LN2))
    rounded, r = _reduce(inside, -1)
    scale = power_of_two(rounded)
    half = (scale * r).fma(r * polynomial(r, EXPM1), scale.fma(r, scale - 0.5))
    return (abs(x) < form.epsilon / 2).select(x, half + half)


def _hyperbolic(size: Value, sign: int) -> Value:
    """`(exp(size) + sign * exp(-size)) / 2` by the addition formula, halved until the end against overflow."""
    rounded, r = _reduce(at_most(size, float((format_of(size).bias + 2.25) * LN2)), -2)
    rising = power_of_two(rounded)
    falling = (sign / 16) / rising
    value, slope = rising + falling, rising - falling
    square = r * r
    rest = value.fma(polynomial(square, COSH), slope * r * polynomial(square, SINH))
    half = rest.fma(square, slope.fma(r, value))
    return half + half


@defines("sinh")
def sinh(x: Value) -> Value:
    size = abs(x)
    return (size < format_of(x).epsilon).select(x, flip(_hyperbolic(size, -1), sign_bit(x)))


@defines("cosh")
def cosh(x: Value) -> Value:
    return _hyperbolic(abs(x), 1)


@defines("tanh")
def tanh(x: Value) -> Value:
    """The addition formula at `k ln(2) / 2`, whose tanh is `(2**k - 1) / (2**k + 1)`. It never exceeds 1."""
    form = format_of(x)
    size = at_most(abs(x), form.fraction / 2)
    rounded = size.fma(float(2 / LN2), form.rounder + form.bias)
    # One piece of ln(2) is enough: the function flattens faster than the error grows with `k`.
    r = (rounded - (form.rounder + form.bias)).fma(float(-LN2 / 2), size)
    small = odd_polynomial(r, TANH)
    scale = power_of_two(rounded)
    below, above = scale - 1, scale + 1
    return flip(above.fma(small, below) / below.fma(small, above), sign_bit(x))
