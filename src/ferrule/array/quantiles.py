"""Statistics of sorted elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.array.axes import several_axes
from ferrule.array.conversion import as_array, stretch
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.array.elementwise import floor, isnan, where
from ferrule.array.indexing import take_along_axis
from ferrule.array.manipulation import concat, moveaxis, permute_dims, reshape
from ferrule.array.reductions import any, floating, sum
from ferrule.array.sorting import sort
from ferrule.dtypes import float64, int64
from ferrule.errors import ArgumentError, DTypeError


class _Ranked:
    """The elements along some axes as sorted rows, with NaNs last."""

    def __init__(self, x: Any, axis: Any, keepdims: bool, *, skip_nan: bool) -> None:
        x = as_array(x)
        if x.dtype.kind == "c":
            raise DTypeError("complex numbers have no order", dtypes=(x.dtype,), fix="take fr.abs or fr.real")
        axes = several_axes(axis, x.ndim)
        others = [i for i in range(x.ndim) if i not in axes]
        kept = tuple(x.shape[i] for i in others)
        self.dtype = floating(x)
        self.shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape)) if keepdims else kept
        rows = reshape(permute_dims(x, (*others, *axes)), (*kept, math.prod(x.shape[i] for i in axes)))
        rows = as_array(rows, self.dtype.arithmetic)
        # The extra NaN is what a count of zero selects, as the last element.
        self.rows = concat([sort(rows), stretch(as_array(math.nan, rows.dtype), (*rows._shape[:-1], 1))], -1)
        self.count = sum(~isnan(rows), -1, keepdims=True)
        if not skip_nan:
            self.count = where(any(isnan(rows), -1, keepdims=True), 0, self.count)

    def at(self, ranks: Array) -> Array:
        return take_along_axis(self.rows, where(self.count > 0, ranks, -1))

    def median(self) -> Array:
        low, high = self.at((self.count - 1) // 2), self.at(self.count // 2)
        return reshape(as_array(where(self.count % 2 == 1, low, (low + high) / 2), self.dtype), self.shape)

    def quantiles(self, q: Any, whole: int) -> Array:
        shares = np.asarray(q, np.float64) / whole
        if not np.all((shares >= 0) & (shares <= 1)):
            raise ArgumentError(f"q is {q!r:.60}", fix=f"use values from 0 to {whole}")
        position = as_array(self.count - 1, float64) * shares.ravel()
        rank = as_array(floor(position), int64)
        low, high = self.at(rank), self.at(rank + (position > rank))
        part = as_array(position - rank, low.dtype)
        # From the nearer end, so that the result never leaves the two.
        between = where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
        values = as_array(where(low == high, low, between), self.dtype)
        return reshape(moveaxis(values, -1, 0), (*shares.shape, *self.shape))


@operation
def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The middle element, or the mean of the two. It is NaN if an element is, or if there is none."""
    return _Ranked(x, axis, keepdims, skip_nan=False).median()


@operation
def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The `median` of the elements that aren't NaN."""
    return _Ranked(x, axis, keepdims, skip_nan=True).median()


@operation
def quantile(x: Any, /, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The value at each share `q` of the way through the sorted elements, interpolated linearly.

    The axes of `q` come first. It must be known when the function is traced.
    """
    return _Ranked(x, axis, keepdims, skip_nan=False).quantiles(q, 1)


@operation
def percentile(x: Any, /, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The `quantile` at `q / 100`."""
    return _Ranked(x, axis, keepdims, skip_nan=False).quantiles(q, 100)
