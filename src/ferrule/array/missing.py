"""Reductions that pass over NaN, as a mark of missing data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.array.elementwise import conj, isnan, real, sqrt, where
from ferrule.array.reductions import all, floating, max, min, prod, sum
from ferrule.array.scans import cumprod, cumsum
from ferrule.dtypes.promotion import real_part


def _filled(x: Any, value: float) -> Array:
    x = as_array(x)
    return where(isnan(x), value, x) if x.dtype.kind in "fc" else x


@operation
def nansum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum, with 0 for each NaN."""
    return sum(_filled(x, 0), axis, dtype, keepdims=keepdims)


@operation
def nanprod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product, with 1 for each NaN."""
    return prod(_filled(x, 1), axis, dtype, keepdims=keepdims)


@operation
def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    """The running sum, with 0 for each NaN."""
    return cumsum(_filled(x, 0), axis, dtype)


@operation
def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    """The running product, with 1 for each NaN."""
    return cumprod(_filled(x, 1), axis, dtype)


def _widened(x: Array) -> Array:
    return as_array(x, floating(x).arithmetic)


def _extreme(reduce: Callable[..., Array], loser: float, x: Array, axis: Any, keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return reduce(x, axis, keepdims=keepdims)
    wide = _widened(x)  # a narrow float may have no infinity
    found = reduce(_filled(wide, loser), axis, keepdims=keepdims)
    return as_array(where(all(isnan(x), axis, keepdims=keepdims), math.nan, found), x.dtype)


@operation
def nanmax(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The greatest element that isn't NaN, or NaN if all are."""
    return _extreme(max, -math.inf, as_array(x), axis, keepdims)


@operation
def nanmin(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The least element that isn't NaN, or NaN if all are."""
    return _extreme(min, math.inf, as_array(x), axis, keepdims)


def _mean(values: Array, missing: Array, axis: Any, keepdims: bool, ddof: float = 0) -> Array:
    count = as_array(sum(~missing, axis, keepdims=keepdims), real_part(values.dtype)) - ddof
    total = sum(where(missing, 0, values), axis, keepdims=keepdims)
    return where(count > 0, total / count, math.nan)


@operation
def nanmean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The mean of the elements that aren't NaN, or NaN if there is none."""
    x = as_array(x)
    return as_array(_mean(_widened(x), isnan(x), axis, keepdims), floating(x))


def _variance(x: Array, axis: Any, ddof: float, keepdims: bool) -> Array:
    wide, missing = _widened(x), isnan(x)
    deviation = wide - _mean(wide, missing, axis, keepdims=True)
    return _mean(real(deviation * conj(deviation)), missing, axis, keepdims, ddof)


@operation
def nanvar(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The variance of the elements that aren't NaN, or NaN unless there are more than `ddof`."""
    x = as_array(x)
    return as_array(_variance(x, axis, ddof, keepdims), real_part(floating(x)))


@operation
def nanstd(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The square root of `nanvar`."""
    x = as_array(x)
    return as_array(sqrt(_variance(x, axis, ddof, keepdims)), real_part(floating(x)))
