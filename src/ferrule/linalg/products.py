"""Diagonals and products that need no factorization, and so take any dtype."""

from __future__ import annotations

from typing import Any

from ferrule.array import namespace as fr
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation, require
from ferrule.errors import RankError
from ferrule.linalg.matrices import require_matrix
from ferrule.shapes import Guard


@operation
def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """Of each matrix, the diagonal `offset` above the main one."""
    return fr.diagonal(require_matrix(as_array(x)), offset, -2, -1)


@operation
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of `diagonal`."""
    return fr.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@operation
def outer(x1: Any, x2: Any, /) -> Array:
    """The matrix of each element of one vector times each of another."""
    for x in map(as_array, (x1, x2)):
        if x.ndim != 1:
            raise RankError(
                f"an operand has {x.ndim} axes, not 1", expected=1, actual=x.ndim, fix="use fr.outer"
            )
    return fr.outer(x1, x2)


@operation
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross product of the vectors along an axis of size 3. The other axes broadcast."""
    a, b = (fr.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    for x in (a, b):
        require(Guard(x._shape[-1], "==", 3, "a cross product needs vectors of 3", "check the axis"))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return fr.stack(parts, axis=axis)
