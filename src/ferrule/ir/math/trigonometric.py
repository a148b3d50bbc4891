"""The circular functions and their inverses."""

from __future__ import annotations

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import ASIN, ATAN, COS, COT, PI, SIN
from ferrule.ir.math.floats import (
    bits_of,
    flip,
    is_negative,
    odd_polynomial,
    ordered,
    pieces,
    polynomial,
    sign_bit,
)
from ferrule.ir.math.quadrants import reduce_angle
from ferrule.ir.math.registry import defines


def _sine(quadrant: Value, r: Value) -> Value:
    square = r * r
    value = (quadrant & 1).eq(1).select(square.fma(polynomial(square, COS), 1), odd_polynomial(r, SIN))
    return flip(value, (quadrant << r.dtype.bits - 2) & bits_of(-0.0, r))


@defines("sin")
def sin(x: Value) -> Value:
    return flip(_sine(*reduce_angle(abs(x))), sign_bit(x))


@defines("cos")
def cos(x: Value) -> Value:
    quadrant, r = reduce_angle(abs(x))
    return _sine(quadrant + 1, r)


@defines("tan")
def tan(x: Value) -> Value:
    """Through `r cot(r)`, whose series is short, and which serves odd and even quadrants with one division."""
    quadrant, r = reduce_angle(abs(x))
    square = r * r
    r_cot = square.fma(polynomial(square, COT), 1)
    odd = (quadrant & 1).eq(1)
    return flip(odd.select(-r_cot, r) / odd.select(r, r_cot), sign_bit(x))


def _angle(right_angles: Value, factor: Value, head: Value, tail: Value) -> Value:
    """`right_angles * pi/2 + factor * (head + tail)`, with the large terms and the small ones added apart."""
    high, low = pieces(PI / 2, head)
    return factor.fma(head, right_angles * high) + factor.fma(tail, right_angles * low)


def _arcsine(size: Value) -> tuple[Value, Value, Value]:
    """Whether `size` is over a half, and the head and tail of its arcsine, or if so of half its arccosine."""
    steep = size > 0.5
    square = steep.select(size.fma(-0.5, 0.5), size * size)
    head = steep.select(square.apply("sqrt"), size)
    return steep, head, head * square * polynomial(square, ASIN)


@defines("asin")
def asin(x: Value) -> Value:
    steep, head, tail = _arcsine(abs(x))
    one = x.lift(1)
    return flip(_angle(steep.select(one, 0), steep.select(-2, one), head, tail), sign_bit(x))


@defines("acos")
def acos(x: Value) -> Value:
    steep, head, tail = _arcsine(abs(x))
    right_angles = steep.select((x < 0).select(x.lift(2), 0), 1)
    return _angle(right_angles, flip(steep.select(x.lift(2), -1), sign_bit(x)), head, tail)


def _arctangent(right_angles: Value, factor: Value, ratio: Value) -> Value:
    square = ratio * ratio
    return _angle(right_angles, factor, ratio, ratio * square * polynomial(square, ATAN))


@defines("atan")
def atan(x: Value) -> Value:
    size, one = abs(x), x.lift(1)
    steep = size > 1
    angle = _arctangent(steep.select(one, 0), steep.select(-1, one), steep.select(1 / size, size))
    return flip(angle, sign_bit(x))


@defines("atan2")
def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    small, large = ordered(rise, run)
    one, steep = x.lift(1), run < rise
    # Two zeros count as flat, and two infinities as the diagonal.
    ratio = small.eq(large).select(large.eq(0).select(0, one), small / large)
    right_angles = steep.select(one, is_negative(x).select(x.lift(2), 0))
    return flip(_arctangent(right_angles, flip(steep.select(-1, one), sign_bit(x)), ratio), sign_bit(y))
