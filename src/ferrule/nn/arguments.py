"""Checks that layers share. Broadcasting would let many of these mistakes through without a word."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import require
from ferrule.errors import ArgumentError, ShapeError
from ferrule.graph import shown
from ferrule.shapes import Dim, Guard

T = TypeVar("T")


def shaped(x: Any, shape: Sequence[Dim], what: str, fix: str = "reshape it") -> Array:
    """`x`, which must have just this shape."""
    array = as_array(x)
    why = f"{what} has shape {shown(array._shape)}, and must have {shown(tuple(shape))}"
    if array.ndim != len(shape):
        raise ShapeError(why, shapes=(array.shape,), fix=fix)
    for have, want in zip(array._shape, shape, strict=True):
        require(Guard(have, "==", want, why, fix))
    return array


def chosen(table: Mapping[Any, T], name: Any, what: str) -> T:
    if name not in list(table):
        raise ArgumentError(f"{what} is {name!r}", fix=f"use one of {', '.join(map(repr, table))}")
    return table[name]


def check_probability(p: Any, what: str) -> None:
    """Only a plain number can be checked: one that is an input of a program has no value yet."""
    if type(p) in (int, float) and not 0 <= p <= 1:
        raise ArgumentError(f"{what} is {p}", fix="use a probability from 0 to 1")
