"""NumPy's indexing: integers, slices, new axes, the ellipsis, and arrays of integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.array.axes import one_axis
from ferrule.array.conversion import as_array, broadcast
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.array.manipulation import moveaxis, reshape
from ferrule.array.size import as_dim, as_int
from ferrule.dtypes import int64
from ferrule.errors import ArgumentError, IndexingError, ShapeError, UnsupportedError, UnsupportedOperation
from ferrule.graph import indexing, shown, sources, views
from ferrule.shapes import Dim, Expr, ceildiv, maximum, minimum, proves_at_most

#: A slice's literal bound beyond this is as good as infinite, and is kept small enough to compute with.
_FAR = 1 << 60


def getitem(x: Array, key: Any) -> Array:
    given = [_read(item) for item in (key if isinstance(key, tuple) else (key,))]
    items = _fill_ellipsis(given, x)
    x = _slice(x, [item for item in items if item is not None])
    if any(item is None for item in items):
        sizes = iter(x._shape)
        x = apply(views.reshape, x, shape=tuple(1 if item is None else next(sizes) for item in items))
    chosen = [axis for axis, item in enumerate(items) if _selects(item)]
    if not any(isinstance(item, Array) for item in items):
        for axis in reversed(chosen):
            x = apply(views.pick, x, axis=axis, position=items[axis])
        return x
    # As in NumPy, the new axes take the place of the indexed ones if those were written side by side.
    written = [position for position, item in enumerate(given) if _selects(item)]
    place = chosen[0] if written[-1] - written[0] == len(written) - 1 else 0
    return _gather(x, {axis: items[axis] for axis in chosen}, place)


def _selects(item: Any) -> bool:
    return isinstance(item, Array | int | Expr)


def _read(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool | Array):
        return as_dim(item)
    if isinstance(item, list | tuple | range | np.ndarray | np.bool_ | Array | bool):
        index = as_array(item, int64 if isinstance(item, list | tuple | range) and not item else None)
        if index.dtype.kind in "iu":
            return index
        if index.dtype.kind == "b":
            raise UnsupportedError(
                "indexing by a boolean mask isn't supported",
                fix="use fr.where",
                reason=UnsupportedOperation("boolean indexing"),
            )
    raise IndexingError(
        f"{item!r:.60} can't be an index", fix="use integers, slices, None, ... or integer arrays"
    )


def _fill_ellipsis(items: list[Any], x: Array) -> list[Any]:
    dots = [position for position, item in enumerate(items) if item is ...]
    used = sum(item is not None and item is not ... for item in items)
    if len(dots) > 1:
        raise IndexingError("an index has more than one ...", fix="write the others out as :")
    if used > x.ndim:
        raise IndexingError(
            f"{used} indices are too many for shape {shown(x._shape)}", fix=f"use at most {x.ndim}"
        )
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (x.ndim - used), *items[at + 1 :]]


def _slice(x: Array, items: list[Any]) -> Array:
    axes = [
        _range(item, size) if isinstance(item, slice) else (0, 1, size)
        for item, size in zip(items, x._shape, strict=True)
    ]
    starts, steps, shape = (tuple(axis[part] for axis in axes) for part in range(3))
    return apply(views.slice_, x, starts=starts, steps=steps, shape=shape)


def _range(item: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """The start, step and length of a slice. Where the length is 0, the start may be out of range."""
    step = 1 if item.step is None else as_int(item.step, "a slice's step")
    if step == 0:
        raise ArgumentError("a slice's step is zero", fix="use a positive or negative step")
    step = max(-_FAR, min(step, _FAR))
    if step > 0:
        start, stop = (
            maximum(_position(item.start, size, 0), 0),
            minimum(_position(item.stop, size, size), size),
        )
    else:
        start, stop = (
            minimum(_position(item.start, size, size - 1), size - 1),
            maximum(_position(item.stop, size, -1), -1),
        )
    length = ceildiv(maximum(stop - start if step > 0 else start - stop, 0), abs(step))
    return start, 1 if proves_at_most(length, 1) else step, length


def _position(bound: Any, size: Dim, default: Dim) -> Dim:
    if bound is None:
        return default
    at = as_dim(bound, "a slice's bound")
    if isinstance(at, int) and abs(at) >= _FAR:
        return size if at > 0 else -1
    is_negative = minimum(maximum(-at, 0), 1)
    return at + is_negative * size


def _gather(x: Array, indices: dict[int, Any], place: int) -> Array:
    checked = [
        apply(
            indexing.check_index,
            index if isinstance(index, Array) else apply(sources.size_value, size=index),
            size=x._shape[axis],
        )
        for axis, index in indices.items()
    ]
    try:
        checked = broadcast(*checked)
    except ShapeError as error:
        raise IndexingError(f"the index arrays' {error.message}", fix=error.fix) from None
    result = apply(indexing.gather, moveaxis(x, list(indices), range(len(indices))), *checked)
    rank = checked[0].ndim
    return moveaxis(result, range(rank), range(place, place + rank))


@operation
def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The elements of `x` at `indices` along an axis, or of the flattened `x` if that is None."""
    x = as_array(x)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    return getitem(x, (*[slice(None)] * one_axis(axis, x.ndim), indices))
