"""What Python's operators add to the functions behind them: weak results, and assignment in place."""

from __future__ import annotations

import weakref
from typing import Any

from ferrule.array import conversion, core, indexing, namespace
from ferrule.array.dispatch import node_of
from ferrule.array.tracing import active
from ferrule.dtypes import bool_, int64
from ferrule.dtypes.promotion import is_same_kind
from ferrule.errors import ArgumentError, DTypeError, ShapeError
from ferrule.graph import shown
from ferrule.shapes import Dim

_LOGICAL = ("bitwise_and", "bitwise_or", "bitwise_xor")


def operate(name: str, operands: tuple[Any, ...]) -> core.Array:
    """Arithmetic among Python numbers gives a Python number, so among their stand-ins it stays weak."""
    function = getattr(namespace, name).__wrapped__
    if core.Array in map(type, operands) or not all(map(conversion.is_weak, operands)):
        return function(*operands)  # type: ignore[no-any-return]
    if name not in _LOGICAL:  # Python counts with its bools
        operands = tuple(
            conversion.as_array(x, int64) if conversion.dtype_of(x) is bool_ else x for x in operands
        )
    return conversion.WeakScalar(function(*operands)._data)


def update(name: str, target: core.Array, other: Any) -> core.Array:
    """`target op= other`."""
    result = operate(name, (target, other))
    if conversion.is_weak(target):
        return result
    if not is_same_kind(result.dtype, target.dtype):
        raise DTypeError(
            f"the result is {result.dtype}, which can't be stored in place in {target.dtype}",
            dtypes=(target.dtype, result.dtype),
            fix="assign it to the name instead, as in x = x + y",
        )
    if not _same_shape(target, result):
        raise ShapeError(
            f"the result has shape {shown(result._shape)}, which can't be stored in place in {shown(target._shape)}",
            shapes=(target.shape, result.shape),
            fix="assign it to the name instead, as in x = x + y",
        )
    rebind(target, conversion.as_array(result, target.dtype))
    return target


def _same_shape(target: core.Array, result: core.Array) -> bool:
    """Symbolic sizes that have met are equal, unless one of them was broadcast."""
    trace = active.get()

    def differ(old: Dim, new: Dim) -> bool:
        if isinstance(old, int):
            return old != new and (old == 1 or isinstance(new, int))
        if old != new and trace is not None and trace.stretches(old, new):
            return True
        return conversion.is_thinner(old, new)

    return result.ndim == target.ndim and not any(map(differ, target._shape, result._shape))


def rebind(target: core.Array, value: core.Array) -> None:
    """Make `target` hold what `value` holds."""
    if (trace := active.get()) is not None:
        node_of(target, trace)  # captured, it gets its data back when the trace ends
    target._data = value._data
    if trace is not None:
        trace.made(target)


def select(x: core.Array, key: Any) -> core.Array:
    """`x[key]`."""
    selection, is_view = indexing.getitem(x, key)
    if is_view:
        selection._parent = weakref.ref((_live_parent(x) or [x])[0])
    return selection


def assign(x: core.Array, key: Any, values: Any) -> None:
    """`x[key] = values`."""
    if _live_parent(x):
        raise ArgumentError(
            "this assigns into a slice of another array, which in NumPy would change that array, and here would not",
            fix="write x[i, j] = v in place of x[i][j] = v; or to change only the slice, take .copy() of it first",
        )
    rebind(x, indexing.updated(x, key, values, reuse=True))


def _live_parent(x: core.Array) -> list[core.Array]:
    """The array that `x` is a slice of, if anyone could still look at it."""
    parent = x._parent() if hasattr(x, "_parent") else None
    return [] if parent is None else [parent]
