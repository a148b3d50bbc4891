"""Distinct values, and membership. No NaN equals another, and the two zeros are one value."""

from __future__ import annotations

from typing import Any, NamedTuple

from ferrule.array.conversion import as_array, operands
from ferrule.array.core import Array
from ferrule.array.creation import arange, zeros, zeros_like
from ferrule.array.dispatch import operation
from ferrule.array.indexing import nonzero, updated
from ferrule.array.manipulation import concat, reshape
from ferrule.array.scans import cumulative_sum
from ferrule.array.sorting import argsort, searchsorted, sort
from ferrule.dtypes import bool_


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _is_new(ordered: Array) -> Array:
    """Whether each element of a sorted vector starts a run of equal ones."""
    before = concat([zeros(1, ordered.dtype), ordered])[:-1]
    return as_array((ordered != before) | (arange(ordered.size) == 0))


def _run_lengths(starts: Array, total: Any) -> Array:
    return as_array(concat([starts, as_array(total)[None]])[1:] - starts)


def _runs(x: Array) -> tuple[Array, Array, Array, Array]:
    """The flat elements in order, where they came from, which start a run, and the run of each element of `x`."""
    flat = reshape(x, x.size)
    order = argsort(flat)
    is_new = _is_new(ordered := flat[order])
    inverse = updated(zeros_like(order), order, cumulative_sum(is_new) - 1)
    return ordered, order, is_new, reshape(inverse, x.shape)


@operation
def unique_values(x: Any, /) -> Array:
    """The distinct values, ascending. Each one's derivative is that of its first occurrence."""
    ordered = sort(x, None)
    return ordered[_is_new(ordered)]


@operation
def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, ascending, and how often each occurs."""
    ordered = sort(x, None)
    [starts] = nonzero(_is_new(ordered))
    return UniqueCounts(ordered[starts], _run_lengths(starts, ordered.size))


@operation
def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, ascending, and the indices into them that give `x` back."""
    ordered, _, is_new, inverse = _runs(as_array(x))
    return UniqueInverse(ordered[is_new], inverse)


@operation
def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, ascending, with their first flat indices, the inverse indices and the counts."""
    ordered, order, is_new, inverse = _runs(as_array(x))
    [starts] = nonzero(is_new)
    return UniqueAll(ordered[starts], order[starts], inverse, _run_lengths(starts, ordered.size))


@operation
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals some element of `x2`, or with `invert` none."""
    given, dtype = operands(x1, x2)
    values, members = (as_array(x, dtype) for x in given)
    if dtype.kind == "c":  # there is no search in complex numbers, so number the distinct ones
        numbers = _runs(concat([values, members], None))[-1]
        present = updated(zeros(numbers.size, bool_), numbers[values.size :], True)
        found = reshape(present[numbers[: values.size]], values.shape)
    else:
        table = sort(members, None)
        found = (searchsorted(table, values) < searchsorted(table, values, "right")) & (values == values)
    return ~found if invert else found
