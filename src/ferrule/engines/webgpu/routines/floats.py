"""Float operations with IEEE 754's results, from the looser ones of WGSL."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ferrule.dtypes import DType, float32, float64
from ferrule.engines.webgpu.routines.raw import raw
from ferrule.engines.webgpu.target import Target
from ferrule.ir.builder import Value
from ferrule.ir.math.floats import bits, bits_of, exact_sum, format_of, sign_bit


def _magnitude(x: Value) -> Value:
    return bits(x) & bits_of(-0.0, x) - 1


def _copysign(x: Value, sign: Value) -> Value:
    return (_magnitude(x) | sign_bit(sign)).bitcast(x.dtype)


def _floor(x: Value) -> Value:
    """Some adapters lose the sign of a zero, or go through an integer that a large float overflows."""
    return (abs(x) < 1 / format_of(x).epsilon).select(_copysign(raw("floor", x), x), x)


def _round(x: Value) -> Value:
    """WGSL's own sends ties the wrong way on some adapters."""
    below = _floor(abs(x))
    half, rest = below * 0.5, abs(x) - below
    up = (rest > 0.5) | (rest.eq(0.5) & _floor(half).ne(half))
    return _copysign(up.select(below + 1, below), x)


def _halves(x: Value, *, rounded: bool) -> tuple[Value, Value]:
    """Two floats that add up to `x`. They multiply exactly by two others, if either two are rounded."""
    cut = format_of(x).fraction // 2 + 1
    code = bits(x) + (1 << cut - 1) if rounded else bits(x)
    high = (code & (1 << x.dtype.bits) - (1 << cut)).bitcast(x.dtype)
    return high, x - high


def _compensated_fma(a: Value, b: Value, c: Value) -> Value:
    """The product and the sum, plus what their roundings lost. Next to a tie it may round the other way."""
    near_overflow = abs(c) > 2.0 ** (format_of(c).bias - 2)
    a, c = (x * near_overflow.select(x.lift(0.25), 1) for x in (a, c))
    (a1, a0), (b1, b0), product = _halves(a, rounded=True), _halves(b, rounded=False), a * b
    total, lost = exact_sum(product, c)
    lost = lost + (a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0)
    return _corrected(total, lost) * near_overflow.select(c.lift(4), 1)


def _wide_fma(a: Value, b: Value, c: Value) -> Value:
    return (a.cast(float64) * b.cast(float64) + c.cast(float64)).cast(float32)


def _corrected(guess: Value, step: Value) -> Value:
    """A correction means nothing beside an infinity or a NaN, and one of 0 would lose the sign of a zero."""
    return ((abs(step) > 0) & (abs(step) < math.inf)).select(guess + step, guess)


def _refined_quotient(a: Value, b: Value) -> Value:
    """One step of Newton's method, where the residual doesn't underflow."""
    guess = raw("quotient", a, b)
    return _is_tiny(a).select(guess, _corrected(guess, raw("quotient", (-guess).fma(b, a), b)))


def _refined_root(x: Value) -> Value:
    guess = raw("root", x)
    return _is_tiny(x).select(
        guess, _corrected(guess, raw("quotient", (-guess).fma(guess, x), guess + guess))
    )


def _is_tiny(x: Value) -> Value:
    return abs(x) < format_of(x).least_normal / format_of(x).epsilon ** 2


def definitions(dtype: DType, target: Target) -> dict[str, Callable[..., Value]]:
    emulated_fma = _wide_fma if dtype is float32 and target.float64 else _compensated_fma
    rounded = dtype.bits in target.rounded
    return {
        "fma": functools.partial(raw, "fma") if dtype.bits in target.fused else emulated_fma,
        "divide": functools.partial(raw, "quotient") if rounded else _refined_quotient,
        "sqrt": functools.partial(raw, "root") if rounded else _refined_root,
        "negative": lambda x: (bits(x) ^ bits_of(-0.0, x)).bitcast(dtype),
        "abs": lambda x: _magnitude(x).bitcast(dtype),
        "copysign": _copysign,
        "maximum": lambda a, b: (a.ne(a) | (a > b)).select(a, b),
        "minimum": lambda a, b: (a.ne(a) | (a < b)).select(a, b),
        "floor": _floor,
        "ceil": lambda x: -_floor(-x),
        "trunc": lambda x: _copysign(_floor(abs(x)), x),
        "round": _round,
    }
