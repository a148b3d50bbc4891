"""Where the elements are that aren't zero."""

from __future__ import annotations

from typing import Any, overload

from ferrule.array import elementwise
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.array.indexing import nonzero
from ferrule.array.manipulation import ravel, stack
from ferrule.errors import ArgumentError
from ferrule.errors.sites import public


@overload
def where(condition: Any, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Any, x1: Any, x2: Any, /) -> Array: ...
@public
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Array | tuple[Array, ...]:
    """`x1` where `condition` holds, and `x2` elsewhere. With neither, it is `nonzero(condition)`."""
    if (x1 is None) != (x2 is None):
        raise ArgumentError(
            "only one of the two choices is given", fix="give both, or neither for the indices"
        )
    return nonzero(condition) if x1 is None else elementwise.where(condition, x1, x2)


@operation
def argwhere(x: Any, /) -> Array:
    """The index of each element that isn't zero, as a row."""
    x = as_array(x)
    return stack(nonzero(x), axis=1) if x.ndim else argwhere(x[None])[:, :0]


@operation
def flatnonzero(x: Any, /) -> Array:
    """The flat indices of the elements that aren't zero."""
    return nonzero(ravel(x))[0]
