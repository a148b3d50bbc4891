"""The frequency at each position of a transform's result, and putting those in order."""

from __future__ import annotations

from typing import Any

from ferrule.array.axes import several_axes
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.creation import arange
from ferrule.array.dispatch import operation, require
from ferrule.array.elementwise import where
from ferrule.array.rearranging import roll
from ferrule.array.size import as_dim, public
from ferrule.array.tracing import active
from ferrule.dtypes import as_dtype, float64
from ferrule.graph import Rules
from ferrule.shapes import Guard


@operation
def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequencies of `fft` for `n` samples that are `d` apart: zero, the positive, then the negative."""
    n = _points(n)
    positions = arange(n, device=device)
    return _per_unit(where(2 * positions < n, positions, positions - n), n, d, dtype)


@operation
def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    n = _points(n)
    return _per_unit(arange(n // 2 + 1, device=device), n, d, dtype)


@operation
def fftshift(x: Any, /, axes: Any = None) -> Array:
    """A spectrum with its frequencies in rising order along `axes`; by default, along all."""
    return _shifted(as_array(x), axes, 1)


@operation
def ifftshift(x: Any, /, axes: Any = None) -> Array:
    """The inverse of `fftshift`. The two differ for odd lengths."""
    return _shifted(as_array(x), axes, -1)


def _points(n: Any) -> Any:
    count = as_dim(n, "n")
    require(Guard(1, "<=", count, "a transform needs at least one point", "pass a length of 1 or more"))
    return public(count, active.get())


def _per_unit(cycles: Array, n: Any, d: Any, dtype: Any) -> Array:
    dtype = float64 if dtype is None else as_dtype(dtype)
    Rules("fftfreq").kind(dtype, "f")
    return as_array(cycles / (as_array(d, float64) * n), dtype)


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    chosen = several_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen)
