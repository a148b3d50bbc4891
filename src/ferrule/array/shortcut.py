"""Plain eager arithmetic, straight to NumPy. It only takes the calls in which NumPy's rules are Ferrule's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.array import eager
from ferrule.array.core import Array
from ferrule.array.tracing import active
from ferrule.dtypes import DType, float32, float64, int32, int64
from ferrule.graph.elementwise import Elementwise
from ferrule.graph.node import quietly

#: The Python numbers that leave each dtype as it is.
_ABSORBED = {float32: (int, float), float64: (int, float), int32: (int,), int64: (int,)}

Function = Callable[..., Array]


def with_shortcut(
    general: Function, primitive: Elementwise, works_in: Callable[[DType], DType] = lambda dtype: dtype
) -> Function:
    """`general` promotes, broadcasts and applies `primitive`. NumPy can do all three if the dtypes agree."""
    if (direct := primitive.ufunc) is None:
        return general
    absorbed = {
        d.numpy: types for d, types in _ABSORBED.items() if d.kind in primitive.kinds and works_in(d) is d
    }

    def attempt(*values: Any) -> Array:
        if active.get() is None and not eager.is_compiled():
            try:
                return Array(np.asarray(quietly().run(direct, *[getattr(x, "_data", x) for x in values])))
            except (ValueError, OverflowError):
                pass  # the general way says what is wrong
        return general(*values)

    def unary(x: Any, /) -> Array:
        is_plain = type(x) is Array and type(x._data) is np.ndarray and x._data.dtype in absorbed
        return attempt(x) if is_plain else general(x)

    def binary(x1: Any, x2: Any, /) -> Array:
        x, other = (x1, x2) if type(x1) is Array else (x2, x1)
        if type(x) is not Array or type(x._data) is not np.ndarray or x._data.dtype not in absorbed:
            return general(x1, x2)
        if type(other) is Array:
            agree = type(other._data) is np.ndarray and other._data.dtype is x._data.dtype
        else:
            agree = type(other) in absorbed[x._data.dtype]
        return attempt(x1, x2) if agree else general(x1, x2)

    return unary if primitive.arity == 1 else binary
