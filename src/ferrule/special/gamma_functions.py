"""The gamma function, its logarithm, and the derivatives of that.

Each takes a small argument into the range of a polynomial by the recurrence `gamma(x + 1) = x gamma(x)`,
a large one to an asymptotic series, and a negative one to a positive one by reflection.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.array.size import as_int
from ferrule.dtypes import float64
from ferrule.errors import ArgumentError
from ferrule.special.coefficients import BERNOULLI, DIGAMMA, DIGAMMA_ROOT, LOG_GAMMA
from ferrule.special.reals import Unary, on_reals, polynomial, with_slope

#: From here on the asymptotic series are accurate.
_LARGE = 9
#: Beyond this `gamma` overflows, and its reflection vanishes.
_HUGE = {32: 45, 64: 200}
#: The coefficients of the reflection grow faster than a factorial, and must fit in a float.
_MAX_ORDER, _MAX_SINGLE_ORDER = 100, 20


def _sin_pi(x: Array) -> Array:
    whole = xp.round(x)
    sine = xp.sin(math.pi * (x - whole))
    return xp.where(xp.floor(whole / 2) * 2 == whole, sine, -sine)


def _cot_pi(x: Array) -> Array:
    part = x - xp.round(x)
    return xp.sin(math.pi * (0.5 - abs(part))) / xp.sin(math.pi * part)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == xp.floor(x))


def _stirling(x: Array) -> Array:
    """What `log(gamma(x))` has beyond `(x - 1/2) log(x) - x + log(2 pi) / 2`."""
    terms = [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(BERNOULLI[x.dtype.bits])]
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, terms)


def _near_two(x: Array) -> tuple[Array, Array, Array]:
    """For a small positive `x`, `gamma(x) = exp(logarithm) * above / below`."""
    whole = xp.round(x)
    t = x - whole
    above = math.prod(
        (xp.where(whole > k, t + k, 1) for k in range(3, _LARGE)), start=xp.where(whole > 2, t + 2, 1)
    )
    below = xp.where(whole < 1, t * (1 + t), xp.where(whole < 2, x, 1))
    return t * polynomial(t, LOG_GAMMA[x.dtype.bits]), above, below


@on_reals(1)
@with_slope(lambda x, y: digamma(x))
def gammaln(x: Array, /) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    size = abs(x)
    logarithm, above, below = _near_two(size)
    small = logarithm + xp.where(size < 2, -1, 1).astype(x.dtype) * xp.log(above * below)
    large = (size - 0.5) * (xp.log(size) - 1) + (_stirling(size) + (math.log(2 * math.pi) - 1) / 2)
    positive = xp.where(size < _LARGE, small, large)
    reflected = (
        -xp.log(abs(_sin_pi(x)) / math.pi * xp.maximum(size, 1)) - xp.log(xp.minimum(size, 1)) - positive
    )
    return xp.where(_is_pole(x), math.inf, xp.where(x < 0, reflected, positive))


@on_reals(1)
@with_slope(lambda x, y: y * digamma(x))
def gamma(x: Array, /) -> Array:
    """The gamma function: infinite at 0, and NaN at the negative integers."""
    size = xp.minimum(abs(x), _HUGE[x.dtype.bits])
    logarithm, above, below = _near_two(size)
    # It is kept as two factors, so that neither overflows before the result or its reflection does.
    root, is_small = size ** (0.5 * size - 0.25), size < _LARGE
    first = xp.exp(xp.where(is_small, logarithm, _stirling(size)))
    first = first * xp.where(is_small, above, math.sqrt(2 * math.pi) * root * xp.exp(-size))
    second = xp.where(is_small, 1 / below, root)
    reflected = (
        math.pi / (_sin_pi(x) * first * xp.where(is_small, size / below, size)) / xp.where(is_small, 1, root)
    )
    return xp.where(
        x == 0, 1 / x, xp.where(_is_pole(x), math.nan, xp.where(x < 0, reflected, first * second))
    )


def _small_digamma(x: Array) -> Array:
    whole = xp.floor(x)
    part = x - whole
    # With the root in two parts, the result keeps its digits next to it.
    head = round((DIGAMMA_ROOT - 1) * 2**20) / 2**20
    offset = (part - head) - float(DIGAMMA_ROOT - 1 - Fraction(head))
    steps = sum(xp.where(whole > k, 1 / (part + k), 0) for k in range(_LARGE - 2, 0, -1))
    return offset * polynomial(part - 0.5, DIGAMMA[x.dtype.bits]) + xp.where(whole < 1, -1 / x, steps)


@on_reals(1)
@with_slope(lambda x, y: _polygamma_of_order(1)(x))
def digamma(x: Array, /) -> Array:
    """The derivative of `gammaln`."""
    z = xp.where(x < 0, 1 - x, x)
    terms = [b / (2 * k + 2) for k, b in enumerate(BERNOULLI[x.dtype.bits])]
    inverse = 1 / z
    large = xp.log(z) - inverse * (0.5 + inverse * polynomial(inverse * inverse, terms))
    positive = xp.where(z < _LARGE, _small_digamma(z), large)
    return xp.where(x < 0, xp.where(_is_pole(x), math.nan, positive - math.pi * _cot_pi(x)), positive)


def _power(x: Array, n: int) -> Array:
    """By squaring, which for a small `n` is much cheaper than `pow`."""
    if n == 1:
        return x
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _zeta_sum(n: int, x: Array) -> Array:
    """The sum of `n! / (x + k) ** (n + 1)` over all `k`: some terms, and then Euler and Maclaurin's formula."""
    # The factorial goes inside the power, where it can't overflow on its own.
    scale = math.factorial(n) ** (1 / (n + 1))
    terms = [b * math.comb(n + 2 * k + 1, n) / (2 * k + 2) for k, b in enumerate(BERNOULLI[x.dtype.bits])]
    inverse = 1 / (x + _LARGE + 1)
    series = 1 / n + inverse * (0.5 + inverse * polynomial(inverse * inverse, terms))
    rest = scale * series * _power(scale * inverse, n)
    return sum((_power(scale / (x + k), n + 1) for k in range(_LARGE, -1, -1)), rest)


def _cotangent_derivative(n: int) -> list[int]:
    """The `n`th derivative of `cot`, as a polynomial in `cot`."""
    c = [0, 1]
    for _ in range(n):
        slope = [k * c[k] for k in range(1, len(c))]
        c = [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return c


def _polygamma_of_order(n: int) -> Unary:
    sign = (-1) ** (n + 1)

    @on_reals(1)
    @with_slope(lambda x, y: polygamma(n + 1, x))
    def of_order(x: Array, /) -> Array:
        dtype, x = x.dtype, x if n <= _MAX_SINGLE_ORDER else as_array(x, float64)
        total = _zeta_sum(n, xp.where(x < 0, 1 - x, x))
        periodic = polynomial(_cot_pi(x), [c * math.pi ** (n + 1) for c in _cotangent_derivative(n)])
        result = xp.where(x < 0, -total - periodic, sign * total)
        return as_array(xp.where(_is_pole(x), sign * math.inf, result), dtype)

    return of_order


@operation
def polygamma(n: int, x: Any, /) -> Array:
    """The `n`th derivative of `digamma`, for a Python integer `n`."""
    n = as_int(n, "the order")
    if not 0 <= n <= _MAX_ORDER:
        raise ArgumentError(f"the order is {n}", fix=f"use an order from 0 to {_MAX_ORDER}")
    return _polygamma_of_order(n)(x) if n else digamma(x)


@on_reals(2)
def betaln(a: Array, b: Array, /) -> Array:
    """The logarithm of the magnitude of the beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    # Where a pole above cancels the one below, reflection gives the limit.
    cancels = _is_pole(a + b) & (_is_pole(a) != _is_pole(b))
    a, b = (xp.where(cancels & _is_pole(x), 1 - (a + b), x) for x in (a, b))
    low, high = xp.where(a < b, a, b), xp.where(a < b, b, a)
    total = low + high
    # The logarithms of two large gammas would cancel, so their series are subtracted term by term.
    series = (
        (_stirling(high) - _stirling(total))
        + (low - (high - 0.5) * xp.log1p(low / high))
        - low * xp.log(total)
    )
    ratio = xp.where(xp.minimum(high, total) < _LARGE, gammaln(high) - gammaln(total), series)
    result = xp.where((high == math.inf) & (low > 0), -math.inf, gammaln(low) + ratio)
    return xp.where((_is_pole(a) | _is_pole(b)) & ~xp.isnan(total), math.inf, result)
