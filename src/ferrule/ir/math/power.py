"""Powers. Floats go through `exp(y log(x))` in pairs of floats, precisely enough that exact results are exact."""

from __future__ import annotations

import math
from fractions import Fraction

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import EXPM1, LN2, LONG_LOG
from ferrule.ir.math.floats import (
    exact_ordered_sum,
    exact_product,
    exact_sum,
    format_of,
    is_negative,
    pieces,
    polynomial,
    power_of_two,
)
from ferrule.ir.math.logarithm import decompose
from ferrule.ir.math.registry import defines

#: A number as a float and a much smaller correction.
Pair = tuple[Value, Value]


@defines("pow")
def float_power(x: Value, y: Value) -> Value:
    size = abs(x)
    log, log_low = _long_log(size)
    product, lost = exact_product(y, log)
    magnitude = _long_exp(product, y.fma(log_low, lost))
    result = x.builder.variable((y.eq(0) | size.eq(1)).select(1, magnitude))
    with x.builder.when(is_negative(x)):
        whole = y.apply("trunc").eq(y)
        odd = whole & ((y * 0.5).apply("trunc") * 2).ne(y)
        undefined = ~whole & (x < 0) & (size < math.inf)
        result.assign(undefined.select(math.nan, odd.select(-result, result)))
    return result


def _long_log(x: Value) -> Pair:
    """`k ln(2) + 2s + s**3 (2/3 + ...)`, where `s = f / (2 + f)`."""
    k, f = decompose(x)
    divisor, divisor_low = exact_ordered_sum(f.lift(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * inverse
    curve, curve_low = _curvature(s)
    square = s * s
    slope = square.fma(square.fma(2, 2), 2)
    ln2, ln2_low = pieces(LN2, x, spare=format_of(x).bias.bit_length() + 1)
    linear, first_lost = exact_ordered_sum(k * ln2, s + s)
    total, second_lost = exact_ordered_sum(linear, curve)
    high, low = exact_ordered_sum(
        total, k.fma(ln2_low, s_low.fma(slope, curve_low) + first_lost + second_lost)
    )
    return (abs(k) < math.inf).select(high, k), low


def _curvature(s: Value) -> Pair:
    """`2 atanh(s) - 2s`."""
    square, square_low = exact_product(s, s)
    cube, cube_lost = exact_product(square, s)
    two_thirds, two_thirds_low = pieces(Fraction(2, 3), s)
    rest = polynomial(square, LONG_LOG)
    factor = square.fma(rest, two_thirds)
    factor_low = square.fma(rest, two_thirds - factor) + two_thirds_low
    high, lost = exact_product(cube, factor)
    return high, square_low.fma(s, cube_lost).fma(factor, cube.fma(factor_low, lost))


def _long_exp(x: Value, x_low: Value) -> Value:
    """Only the last sum rounds by much, so a result that a float can hold comes out as that float."""
    form = format_of(x)
    k = (x * float(1 / LN2)).apply("round")
    ln2, ln2_low = pieces(LN2, x, spare=form.bias.bit_length() + 1)
    r, r_low = exact_sum(k.fma(-ln2, x), k.fma(-ln2_low, x_low))
    head, lost = exact_ordered_sum(r.lift(1), r)
    mantissa = head + (r * r).fma(polynomial(r, EXPM1), r_low.fma(head, lost))
    # Each half of `k` is the exponent of a normal float, even where all of it isn't.
    offset = form.rounder + form.bias
    half = k.fma(0.5, offset)
    result = mantissa * power_of_two(half) * power_of_two(k - (half - offset) + offset)
    return (abs(x) > form.bias).select((x > 0).select(x.lift(math.inf), 0), result)


@defines("pow", "iu")
def integer_power(base: Value, exponent: Value) -> Value:
    """By squaring, and wrapping. A negative exponent has been refused before it gets here."""
    builder = base.builder
    result, square, rest = map(builder.variable, (base.lift(1), base, exponent))
    with builder.loop(0, (exponent >> 4).eq(0).select(builder.constant(4), base.dtype.bits)):
        result.assign((rest & 1).eq(1).select(result * square, result))
        square.assign(square * square)
        rest.assign(rest >> 1)
    return result
