"""Arrays that are made, or masked, by position."""

from __future__ import annotations

from typing import Any

from ferrule.array.conversion import as_array, broadcast, operands, stretch
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.array.elementwise import floor, maximum, where
from ferrule.array.manipulation import broadcast_to, moveaxis, ravel, require_rank
from ferrule.array.reductions import sum
from ferrule.array.size import as_dim, as_int
from ferrule.dtypes import as_dtype, float64, int64
from ferrule.dtypes.promotion import promote
from ferrule.errors import ArgumentError, RankError
from ferrule.graph import indexing, shown, sources, views
from ferrule.shapes import Dim, Shape, minimum
from ferrule.shapes import maximum as greater_size


def positions(size: Dim, axis: int, rank: int) -> Array:
    """The integers up to `size` along one axis. The others have size 1."""
    return _along(apply(sources.iota, size=size), axis, rank)


def _along(line: Array, axis: int, rank: int) -> Array:
    return apply(views.reshape, line, shape=tuple(line._shape[0] if i == axis else 1 for i in range(rank)))


def _diagonals(shape: Shape) -> Array:
    """For each element of a matrix, how far above the main diagonal it is."""
    return positions(shape[1], 1, 2) - positions(shape[0], 0, 2)  # type: ignore[no-any-return]


def _diagonal_number(k: Any) -> Any:
    as_dim(k, "k")
    return k


@operation
def eye(n_rows: Any, n_cols: Any = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """A matrix with ones on the diagonal `k` above the main one, and zeros elsewhere."""
    shape = as_dim(n_rows), as_dim(n_rows if n_cols is None else n_cols)
    return as_array(_diagonals(shape) == _diagonal_number(k), float64 if dtype is None else as_dtype(dtype))


@operation
def tril(x: Any, /, k: Any = 0) -> Array:
    """The matrices in the last two axes of `x`, with zeros above the diagonal `k`."""
    x = as_array(x)
    require_rank(x, 2)
    return where(_diagonals(x._shape[-2:]) <= _diagonal_number(k), x, False)


@operation
def triu(x: Any, /, k: Any = 0) -> Array:
    """The matrices in the last two axes of `x`, with zeros below the diagonal `k`."""
    x = as_array(x)
    require_rank(x, 2)
    return where(_diagonals(x._shape[-2:]) >= _diagonal_number(k), x, False)


@operation
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal `offset` above the main one in two axes, as the last axis."""
    x, k = as_array(x), as_dim(offset, "offset")
    require_rank(x, 2)
    x, top, left = moveaxis(x, (axis1, axis2), (0, 1)), greater_size(-k, 0), greater_size(k, 0)
    steps = positions(greater_size(minimum(x._shape[0] - top, x._shape[1] - left), 0), 0, 1)
    return moveaxis(apply(indexing.gather, x, steps + top, steps + left), 0, -1)


@operation
def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """The sum of `diagonal`. Unlike `linalg.trace`, it takes the first two axes."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


@operation
def diag(x: Any, /, k: int = 0) -> Array:
    """Of a matrix, the diagonal `k` above the main one. Of a vector, the matrix that has it there."""
    x, k = as_array(x), as_int(k, "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise RankError(
            f"shape {shown(x._shape)} is neither a vector's nor a matrix's",
            expected=(1, 2),
            actual=x.ndim,
            fix="use fr.linalg.diagonal for a stack of matrices",
        )
    square = where(_diagonals(x._shape * 2) == 0, x, False)
    if k == 0:
        return square
    blank = stretch(as_array(0, x.dtype), (x._shape[0] + abs(k),) * 2)
    return apply(views.update_slice, blank, square, starts=(max(-k, 0), max(k, 0)), steps=(1, 1))


@operation
def linspace(
    start: Any, stop: Any, /, num: Any = 50, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Array:
    """`num` evenly spaced values from `start` to `stop`, or without `endpoint` to one step short of it."""
    ends, common = operands(start, stop)
    wanted = as_dtype(dtype) if dtype is not None else common if common.kind in "fc" else float64
    first, last = broadcast(*(as_array(end, promote((common, float64))) for end in ends))
    index = positions(as_dim(num, "num"), 0, first.ndim + 1)
    intervals = maximum(as_array(num, int64) - int(endpoint), 1)
    # The ends are given, not computed: so they are exact, even if the distance between them overflows.
    values = where(
        index == 0, first, where(index == intervals, last, index * ((last - first) / intervals) + first)
    )
    return as_array(floor(values) if wanted.kind in "iu" else values, wanted)


@operation
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Array, ...]:
    """The coordinates of the grid that the vectors span. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is {indexing!r}", fix='use "xy" or "ij"')
    lines, axes = [ravel(x) for x in arrays], list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(lines[axis].shape[0] for axis in axes)
    return tuple(
        broadcast_to(_along(line, axis, len(axes)), shape) for line, axis in zip(lines, axes, strict=True)
    )
