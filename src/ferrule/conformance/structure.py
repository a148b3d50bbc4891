"""Cases for the primitives that move, combine and order elements. No size is a multiple of a vector's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ferrule.conformance.case import Case, applying
from ferrule.conformance.samples import anything, moderate, pairs, positions, steady
from ferrule.dtypes import DType, bool_, int8, int64
from ferrule.graph import Data, elementwise
from ferrule.graph.literal import Literal

_ROWS, _COLUMNS = 37, 75
#: A reduction this long is cut in two stages.
_LONG = 300_007


def view_cases(dtype: DType) -> Iterator[Case]:
    x, part = anything(dtype, (_ROWS, _COLUMNS)), anything(dtype, (5, 9), 1)
    yield applying("broadcast", part, shape=(3, 5, 9))
    yield applying("reshape", x, shape=(_COLUMNS, _ROWS))
    yield applying("permute", x, axes=(1, 0))
    yield applying("slice", x, starts=(30, 2), steps=(-3, 2), shape=(9, 33))
    yield applying("pick", x, axis=1, position=-2)
    yield replace(applying("fence", x, number=0), oracle=np.copy)
    yield applying("update_slice", x, part, starts=(3, 70), steps=(2, -4))
    yield applying("concat", x, anything(dtype, (_ROWS, 3), 2), axis=1)
    yield applying("constant", value=Literal(part))
    if dtype is int64:
        yield applying("iota", size=5003)


def indexing_cases(dtype: DType) -> Iterator[Case]:
    x, rows = anything(dtype, (_ROWS, _COLUMNS)), positions(_ROWS, 101)
    yield applying("gather", x, rows)
    yield applying("gather", x, rows, positions(_COLUMNS, 101))
    yield applying("scatter", x, anything(dtype, (101, _COLUMNS), 1), rows, mode="set")
    sums = (steady(dtype, (_ROWS, 3)), steady(dtype, (101, 3), 1), rows)
    yield applying("scatter", *sums, mode="add", ulps=_rounding(dtype, 4))
    if dtype is bool_:
        yield applying("true_positions", anything(dtype, (5003,)))
    if dtype.kind in "iu" and not dtype.is_narrow:
        yield from _check_cases(rows.astype(dtype.numpy))
    if dtype.kind != "c":
        yield from _ordering_cases(dtype)


def _check_cases(indices: Data) -> Iterator[Case]:
    from_the_end = indices if indices.dtype.kind == "u" else indices - 20
    yield applying("check_index", from_the_end, size=_ROWS)
    yield applying("check_label", indices, size=_ROWS)
    yield applying("check_exponent", indices)
    yield applying("check_count", indices)
    if indices.dtype == np.int64:  # what a Python number arrives as
        yield applying("check_fits", from_the_end, dtype=int8)


def _ordering_cases(dtype: DType) -> Iterator[Case]:
    first, second = pairs(dtype)
    x = np.stack([first[:1501], second[-1501:]])
    yield applying("sort", x, descending=False)
    yield applying("argsort", x, descending=True)
    table = applying("sort", x[0], descending=False).expected()[0]
    for right in (False, True):
        yield applying("search", table, second, right=right)


def _rounding(dtype: DType, ulps: float) -> float:
    """A narrow result is rounded once, from a wider one."""
    return 1 if dtype.is_narrow else ulps


def reduction_cases(dtype: DType) -> Iterator[Case]:
    shape = (_ROWS, _COLUMNS)
    x, y = steady(dtype, shape), moderate(dtype, shape)
    sums, products = _rounding(dtype, 16), _rounding(dtype, 32)
    rare = elementwise.and_.run(*(anything(bool_, (_ROWS, 3), seed) for seed in (0, 1)))
    for axis in (0, 1):
        yield applying("sum", x, axes=(axis,), ulps=sums)
        yield applying("max", y, axes=(axis,), signed_zeros=False)
    yield applying("prod", x, axes=(1,), ulps=products)
    yield applying("min", y, axes=(0, 1), signed_zeros=False)
    yield applying("peak", y, axes=(1,), signed_zeros=False)
    if dtype is bool_:
        yield applying("any", rare, axes=(1,))
        yield applying("all", ~rare, axes=(1,))
    yield replace(applying("sum", steady(dtype, (_LONG,)), axes=(0,), ulps=sums), name="partial")
    yield applying("cumulative_sum", steady(dtype, (3, 1501)), axis=1, reverse=False, ulps=2 * sums)
    yield applying("cumulative_prod", x, axis=0, reverse=True, ulps=products)
    yield applying("recurrence", x, steady(dtype, shape, 1), axis=1, reverse=False, ulps=products)
    yield applying("matmul", x, steady(dtype, (_COLUMNS, 41), 1), ulps=sums)
    if dtype.kind in "fc":  # large enough for a device's matrix library
        yield applying("matmul", steady(dtype, (2, 259, 261)), steady(dtype, (2, 261, 263), 1), ulps=2 * sums)
