"""The commonest eager calls, straight to NumPy, where its rules are Ferrule's.

Whatever NumPy refuses goes the general way, which says what is wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.array import core, eager
from ferrule.array.tracing import active
from ferrule.dtypes import DType, float32, float64, int32, int64
from ferrule.graph import Data
from ferrule.graph.elementwise import Elementwise
from ferrule.graph.node import quietly

#: The Python numbers that leave each dtype as it is.
_ABSORBED = {float32: (int, float), float64: (int, float), int32: (int,), int64: (int,)}
_BOUNDS = (int, type(None))


def _plain(x: Any) -> Data | None:
    """The data of an array, if an operation on it would run in NumPy now."""
    if type(x) is core.Array and type(x._data) is np.ndarray and active.get() is None:
        return None if eager.is_compiled() else x._data
    return None


def with_shortcut(
    general: Callable[..., core.Array],
    primitive: Elementwise,
    works_in: Callable[[DType], DType] = lambda dtype: dtype,
) -> Callable[..., core.Array]:
    """`general` promotes, broadcasts and applies `primitive`. NumPy can do all three if the dtypes agree."""
    if (direct := primitive.ufunc) is None:
        return general
    served = {
        d.numpy: types for d, types in _ABSORBED.items() if d.kind in primitive.kinds and works_in(d) is d
    }

    def unary(x: Any, /) -> core.Array:
        data = _plain(x)
        if data is None or data.dtype not in served:
            return general(x)
        return core.Array(np.asarray(quietly().run(direct, data)))

    def binary(x1: Any, x2: Any, /) -> core.Array:
        in_order = type(x1) is core.Array
        data, other = (_plain(x1), x2) if in_order else (_plain(x2), x1)
        if data is None or (numbers := served.get(data.dtype)) is None:
            return general(x1, x2)
        if type(other) not in numbers:
            other = other._data if type(other) is core.Array else None
            if type(other) is not np.ndarray or other.dtype is not data.dtype:
                return general(x1, x2)
        try:
            result = quietly().run(direct, data, other) if in_order else quietly().run(direct, other, data)
        except (OverflowError, ValueError):
            return general(x1, x2)
        return core.Array(np.asarray(result))

    return unary if primitive.arity == 1 else binary


def view(x: core.Array, key: Any) -> Data | None:
    """`x[key]` for a key of Python integers, slices of them and new axes, or None."""
    if (data := _plain(x)) is None:
        return None
    items = key if type(key) is tuple else (key,)
    for item in items:
        if type(item) is slice:
            if not (
                type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS
            ):
                return None
        elif type(item) not in _BOUNDS and item is not ...:
            return None
    try:
        return data[items if ... in items else (*items, ...)]  # with the ellipsis, never a scalar
    except (IndexError, OverflowError, ValueError):
        return None


def overwrite(x: core.Array, key: Any, values: core.Array) -> bool:
    """Try `x[key] = values` in the buffer itself, which nothing else may hold."""
    target, source = view(x, key), _plain(values)
    if target is None or source is None or source.shape not in ((), target.shape):
        return False
    target[...] = source
    return True
