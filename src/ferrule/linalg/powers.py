"""Powers and the exponential of a matrix."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array import namespace as fr
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.array.size import as_int
from ferrule.dtypes import int64
from ferrule.linalg.matrices import (
    as_column,
    as_row,
    as_square,
    diagonal,
    held,
    identity_like,
    largest,
    require_matrix,
    squared_off,
)
from ferrule.linalg.solving import inv, solve
from ferrule.transforms.control import fori_loop

#: The numerator of the diagonal Padé approximant of degree 13, from the constant term up.
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
#: Up to this 1-norm it is exact in double precision (Higham, 2005).
_PADE_NORM = 5.37


@operation
def matrix_power(x: Any, n: int, /) -> Array:
    """`x @ x @ ...`, `n` times. A negative power is that of the inverse."""
    n = as_int(n, "the power")
    x = inv(x) if n < 0 else squared_off(require_matrix(as_array(x)))
    power: Array = x if n else fr.broadcast_to(identity_like(x), x.shape)
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ x if bit == "1" else power @ power
    return fr.asarray(power, copy=True) if power is x else power


@operation
def expm(a: Any, /) -> Array:
    """The matrix exponential, by scaling and squaring."""
    a = as_square(a)
    norm = held(largest(fr.sum(fr.abs(a), axis=-2), keepdims=True))
    finite = as_column(fr.isfinite(norm))
    # What is scaled at all goes down to a norm of 1, where the solver swaps no rows and so keeps zeros exact.
    halvings = fr.ceil(fr.log2(fr.where(fr.isfinite(norm) & (norm > _PADE_NORM), norm, 1)))
    excess = _pade_less_one(fr.where(finite, a * 0.5 ** as_column(halvings), 0))

    def turn(i: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, offsets = _squared(*state)
        return fr.where(i < as_column(halvings), x, state[0]), fr.where(i < halvings, offsets, state[1])

    turns = fr.astype(largest(halvings, None), int64)
    whole, _ = fori_loop(0, turns, turn, (excess + identity_like(a), diagonal(excess)))
    return fr.where(finite, whole, math.nan)


def _squared(x: Array, offsets: Array) -> tuple[Array, Array]:
    """`x @ x`, and how far its diagonal is from 1.

    Beside a large element, scaling leaves the diagonal so near to 1 that it would round to that.
    """
    on_diagonal = identity_like(x) == 1
    offsets = offsets * (2 + offsets) + fr.sum(fr.where(on_diagonal, 0, x * x.mT), axis=-1)
    return fr.where(on_diagonal & as_row(fr.abs(offsets) < 0.5), as_row(1 + offsets), x @ x), offsets


def _pade_less_one(a: Array) -> Array:
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2

    def series(c: list[float]) -> Any:
        """The sum of `c[k] * a ** (2 * k)`."""
        high = a6 @ (c[4] * a2 + c[5] * a4 + c[6] * a6)
        return high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * identity_like(a)

    even, odd = series(_PADE[0::2]), a @ series(_PADE[1::2])
    return solve(even - odd, 2 * odd)
