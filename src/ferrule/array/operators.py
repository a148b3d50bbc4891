"""What Python's operators add to the functions behind them: weak results, and assignment in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.array import conversion, core, namespace
from ferrule.array.tracing import active
from ferrule.dtypes import bool_, int64
from ferrule.errors import DTypeError, ShapeError
from ferrule.graph import shown
from ferrule.shapes import Dim

_LOGICAL = ("bitwise_and", "bitwise_or", "bitwise_xor")


def operate(name: str, operands: tuple[Any, ...]) -> core.Array:
    """Arithmetic among Python numbers gives a Python number, so among their stand-ins it stays weak."""
    function = getattr(namespace, name).__wrapped__
    if not all(map(conversion.is_weak, operands)):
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
    if not np.can_cast(result.dtype.numpy, target.dtype.numpy, "same_kind"):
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
        return old != new and trace is not None and trace.stretches(old, new)

    return result.ndim == target.ndim and not any(map(differ, target._shape, result._shape))


def rebind(target: core.Array, value: core.Array) -> None:
    """Make `target` hold what `value` holds."""
    if (trace := active.get()) is not None and type(target._data) is np.ndarray:
        trace.capture(target)  # so that the trace can give its data back, and rebind it after each call
    target._data = value._data
