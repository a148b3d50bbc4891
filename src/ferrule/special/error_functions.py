"""The relatives of `erf`, and the normal distribution function."""

from __future__ import annotations

import math

from ferrule.array import namespace as xp
from ferrule.array.core import Array
from ferrule.special.coefficients import ERFCX, ERFINV
from ferrule.special.reals import magnitude, on_reals, polynomial, with_slope

_ROOT_PI = math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)


def _exp_square(x: Array, factor: float) -> Array:
    """`exp(factor * x * x)`. Rounding the square would cost `x * x` ULP, so the head of `x` is squared exactly."""
    x = xp.clip(x, -60, 60)
    head = xp.trunc(x * 64) / 64
    return xp.exp(factor * head * head) * xp.exp(factor * (x - head) * (x + head))


def _scaled_tail(size: Array) -> Array:
    """`erfcx`, for arguments from 0 up."""
    t = xp.where(size < 3, 2 * size / (size + 3) - 1, 1 - 6 / (size + 3))
    return polynomial(t, ERFCX[size.dtype.bits]) / (size + 0.5)


@on_reals(1)
@with_slope(lambda x, y: -2 / _ROOT_PI * _exp_square(x, -1))
def erfc(x: Array, /) -> Array:
    """`1 - erf(x)`, accurate far into the tail."""
    tail = _scaled_tail(abs(x)) * _exp_square(x, -1)
    return xp.where(abs(x) < 0.5, 1 - xp.erf(x), xp.where(x < 0, 2 - tail, tail))


@on_reals(1)
def erfcx(x: Array, /) -> Array:
    """`exp(x * x) * erfc(x)`, without overflow for large `x`."""
    # The approximation itself is differentiated, since the textbook slope cancels for large `x`.
    tail = _scaled_tail(magnitude(x))
    return xp.where(x < 0, 2 * _exp_square(x, 1) - tail, tail)


@on_reals(1)
@with_slope(lambda x, y: _ROOT_PI / 2 * xp.exp(y * y))
def erfinv(x: Array, /) -> Array:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""
    root = xp.sqrt(6 - xp.log((1 - x) * (1 + x)))
    return x * xp.where(abs(x) == 1, math.inf, root * polynomial(7 / root - 2, ERFINV[x.dtype.bits]))


@on_reals(1)
@with_slope(lambda x, y: _ROOT_HALF / _ROOT_PI * _exp_square(x, -0.5))
def ndtr(x: Array, /) -> Array:
    """The probability that a standard normal variable is below `x`."""
    tail = 0.5 * _scaled_tail(abs(x) * _ROOT_HALF) * _exp_square(x, -0.5)
    return xp.where(x < 0, tail, xp.where(x == 0, 0.5, 1 - tail))


@on_reals(1)
def log_ndtr(x: Array, /) -> Array:
    """`log(ndtr(x))`, accurate in both tails."""
    scaled = 0.5 * _scaled_tail(magnitude(x) * _ROOT_HALF)
    return xp.where(x < 0, xp.log(scaled) - 0.5 * x * x, xp.log1p(-scaled * _exp_square(x, -0.5)))
