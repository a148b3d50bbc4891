"""Comparing arrays, exactly or within a tolerance, and replacing floats that aren't finite."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array.conversion import as_array, operands
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.array.dtype_functions import finfo
from ferrule.array.elementwise import imag, isfinite, isnan, positive, real, where
from ferrule.array.reductions import all
from ferrule.dtypes import float64
from ferrule.graph import elementwise, views
from ferrule.shapes import minimum


@operation
def isclose(a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    converted, dtype = operands(a, b)
    dtype = dtype if dtype.kind in "fc" else float64
    a, b = (as_array(as_array(x, dtype), dtype.arithmetic) for x in converted)
    close: Array = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@operation
def allclose(a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Whether `isclose` holds everywhere, as an array with no axes."""
    return all(isclose(a, b, rtol, atol, equal_nan))


@operation
def array_equal(a: Any, b: Any, /, equal_nan: bool = False) -> Array:
    """Whether the shapes and all the elements are equal, as an array with no axes."""
    a, b = as_array(a), as_array(b)
    if a.ndim != b.ndim:
        return as_array(False)
    # Sizes are compared as values, so that one program serves those that agree and those that don't.
    common = tuple(map(minimum, a._shape, b._shape))
    x, y = (apply(views.slice_, z, starts=(0,) * z.ndim, steps=(1,) * z.ndim, shape=common) for z in (a, b))
    same = all((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y)
    for m, n in zip(a.shape, b.shape, strict=True):
        same = same & (as_array(m) == as_array(n))
    return same


@operation
def nan_to_num(x: Any, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """`x` with `nan` for each NaN, and by default the nearest finite value for each infinity."""
    x = as_array(x)
    if x.dtype.kind == "c":
        parts = (nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (real(x), imag(x)))
        return apply(elementwise.complex_, *parts)
    if x.dtype.kind != "f":
        return positive(x)
    limits = finfo(x)
    high = where(x == math.inf, limits.max if posinf is None else posinf, x)
    finite = where(x == -math.inf, limits.min if neginf is None else neginf, high)
    return as_array(where(isnan(x), nan, finite), x.dtype)
