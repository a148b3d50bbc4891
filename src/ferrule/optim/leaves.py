"""The arrays in a nest of parameters or gradients."""

from __future__ import annotations

from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.dtypes import float32
from ferrule.dtypes.promotion import promote
from ferrule.errors import DTypeError
from ferrule.transforms.staging import Nesting, take_apart


def leaves_of(tree: Any) -> tuple[list[Array], Nesting]:
    values, nesting = take_apart(tree)
    arrays = [as_array(value) for value in values]
    for x in arrays:
        if x.dtype.kind not in "fc":
            raise DTypeError(
                f"an array of {x.dtype} can't be trained",
                dtypes=(x.dtype,),
                fix="convert it to floats, or keep it apart from the parameters",
            )
    return arrays, nesting


def widened(x: Array) -> Array:
    """Squares of gradients vanish in half precision, so the arithmetic has at least 32 bits."""
    return as_array(x, promote((x.dtype, float32)))


def squared_size(x: Array) -> Array:
    return xp.square(x.real) + xp.square(x.imag) if x.dtype.kind == "c" else xp.square(x)
