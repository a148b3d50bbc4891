"""Comparing rows of single bits."""

from __future__ import annotations

from typing import Any

from ferrule.array.conversion import as_array, common_shape, stretch
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.array.manipulation import require_rank, reshape
from ferrule.dtypes import bool_, uint1
from ferrule.graph import bits


@operation
def xor_popcount(x1: Any, x2: Any, /) -> Array:
    """In how many places each row of `x1` differs from each row of `x2`: their Hamming distances, as `int32`.

    The operands are `uint1` or `bool`. The shapes are those of `x1 @ x2.mT`, and a vector counts as one row.
    """
    a, b = as_array(x1), as_array(x2)
    left, right = _as_rows(a), _as_rows(b)
    batch = common_shape([left._shape[:-2], right._shape[:-2]])
    counts = apply(bits.xor_popcount, *(stretch(x, batch + x._shape[-2:]) for x in (left, right)))
    return reshape(counts, counts.shape[:-2] + a.shape[-2:-1] + b.shape[-2:-1])


def _as_rows(x: Array) -> Array:
    require_rank(x, 1)
    x = as_array(x, uint1) if x.dtype is bool_ else x
    return reshape(x, (1, *x.shape)) if x.ndim == 1 else x
