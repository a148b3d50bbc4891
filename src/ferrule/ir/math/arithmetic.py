"""Float arithmetic that no processor has as one instruction."""

from __future__ import annotations

import math

from ferrule.ir.builder import Value
from ferrule.ir.math.floats import at_least, bits, bits_of, flip, format_of, ordered, sign_bit
from ferrule.ir.math.registry import defines


@defines("hypot")
def hypot(x: Value, y: Value) -> Value:
    form = format_of(x)
    small, large = ordered(abs(x), abs(y))
    squares = large.fma(large, small * small)
    result = x.builder.variable(squares.apply("sqrt"))
    with x.builder.when(~((squares > form.least_normal / form.epsilon) & (squares < math.inf))):
        step = 2.0 ** (form.bias * 3 // 4)
        scale = (squares > 1).select(x.lift(1 / step), step)
        a, b = large * scale, small * scale
        infinite = large.eq(math.inf) | small.eq(math.inf)  # even beside a NaN
        result.assign(infinite.select(math.inf, a.fma(a, b * b).apply("sqrt") / scale))
    return result


@defines("nextafter")
def nextafter(x: Value, towards: Value) -> Value:
    outwards = (x < towards).eq(x > 0)
    stepped = x.eq(0).select(sign_bit(towards) | 1, outwards.select(bits(x) + 1, bits(x) - 1))
    stays = x.eq(towards).select(towards, x + towards)  # the sum is NaN
    return ((x < towards) | (x > towards)).select(stepped.bitcast(x.dtype), stays)


@defines("remainder")
def remainder(x: Value, y: Value) -> Value:
    rest = _truncated_remainder(x, y)
    return _overshot(rest, y).select(rest + y, rest.apply("copysign", y))


@defines("floor_divide")
def floor_divide(x: Value, y: Value) -> Value:
    """The roundings are those of Python and NumPy, which divide what is left once the remainder is gone."""
    rest = _truncated_remainder(x, y)
    nearly = (x - rest) / y
    nearly = _overshot(rest, y).select(nearly - 1, nearly)
    below = nearly.apply("floor")
    whole = (nearly - below > 0.5).select(below + 1, below)
    quotient = x / y
    # With an infinity, the Array API standard wants the true quotient, where those two give NaN or -1.
    is_plain = y.eq(0) | abs(x).eq(math.inf) | abs(y).eq(math.inf)
    return is_plain.select(quotient, whole.apply("copysign", quotient))


def _overshot(rest: Value, y: Value) -> Value:
    return rest.ne(0) & (rest < 0).ne(y < 0)


def _truncated_remainder(x: Value, y: Value) -> Value:
    """C's `fmod`, which is exact. A quotient too long for a float is taken off a float's worth at a time."""
    form, builder = format_of(x), x.builder
    size, divisor = abs(x), abs(y)
    rest = builder.variable(size)
    with builder.when(size * form.epsilon > divisor):
        stride = form.fraction - 1
        normal = (divisor < form.least_normal).select(divisor / form.epsilon, divisor)
        pattern = ((bits(normal) & (1 << form.fraction) - 1) | bits_of(2.0**-stride, x)).bitcast(x.dtype)
        with builder.loop(0, (2 * form.bias + form.fraction) // stride + 1), builder.when(rest > divisor):
            magnitude = (bits(rest) & bits_of(math.inf, x)).bitcast(x.dtype)
            rest.assign(_short_remainder(rest, at_least(pattern * magnitude, divisor)))
    return flip((size < divisor).select(size, _short_remainder(rest, divisor)), sign_bit(x))


def _short_remainder(x: Value, y: Value) -> Value:
    """For positive numbers whose whole quotient fits a float. The division may round up to the next one."""
    rest = (-(x / y).apply("trunc")).fma(y, x)
    return (rest < 0).select(rest + y, rest)
