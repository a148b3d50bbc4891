"""What functions of real numbers share: their working precision, polynomials, and derivative rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array, operands
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.dtypes import DType, float32
from ferrule.dtypes.promotion import inexact, promote
from ferrule.errors import ArgumentError, DTypeError
from ferrule.graph import elementwise
from ferrule.transforms.custom import custom_jvp

Unary = Callable[[Array], Array]


def as_reals(*values: Any) -> tuple[list[Array], DType]:
    """The values in a common floating dtype of at least 32 bits, and the dtype that a result should have."""
    converted, dtype = operands(*values)
    if dtype.kind == "c":
        raise DTypeError(
            f"this takes real numbers, not {dtype}", dtypes=(dtype,), fix="take fr.real or fr.abs"
        )
    return [as_array(x, promote((dtype, float32))) for x in converted], inexact(dtype)


def on_reals(count: int) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Make a public operation of a function whose first `count` arguments come through `as_reals`."""

    def decorate(fn: Callable[..., Array]) -> Callable[..., Array]:
        signature = inspect.signature(fn)

        @functools.wraps(fn)
        def converting(*args: Any, **kwargs: Any) -> Array:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as cause:
                raise ArgumentError(str(cause), fix=f"pass {', '.join(signature.parameters)}") from None
            arrays, dtype = as_reals(*bound.args[:count])
            return as_array(fn(*arrays, *bound.args[count:], **bound.kwargs), dtype)

        return operation(converting)

    return decorate


def with_slope(slope: Callable[[Array, Array], Array]) -> Callable[[Unary], Unary]:
    """Differentiate a function by `slope(x, result)`, rather than through the way it is approximated."""

    def decorate(fn: Unary) -> Unary:
        def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            result = ruled(primals[0])
            return result, apply(elementwise.scale, tangents[0], slope(primals[0], result))

        ruled = custom_jvp(fn)
        ruled.defjvp(rule)
        return ruled

    return decorate


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Lowest power first."""
    return functools.reduce(
        lambda total, c: total * x + c, coefficients[-2::-1], as_array(coefficients[-1], x.dtype)
    )


def magnitude(x: Array) -> Array:
    """`abs`, but with the slope 1 at 0, so that a formula chosen by `x < 0` has its derivatives there too."""
    return xp.where(x < 0, -x, x)
