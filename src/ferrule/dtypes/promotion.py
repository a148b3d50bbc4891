"""Which dtype an operation works in. The rules are NumPy's, which extend the Array API's."""

from __future__ import annotations

import functools

import numpy as np

from ferrule.dtypes.vocabulary import (
    DType,
    as_dtype,
    bool_,
    complex128,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int64,
    uint8,
    uint64,
)

#: The dtype of each Python number when it meets no array.
DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_WEAK_EXAMPLES = {"b": False, "i": 0, "f": 0.0, "c": 0j}


@functools.lru_cache(maxsize=1024)
def promote(strong: tuple[DType, ...], weak: tuple[DType, ...] = ()) -> DType:
    """The common dtype. Weak operands are Python numbers: they choose the kind but never the width.

    A dtype that NumPy lacks stays if it holds all the others, and else counts as the least of NumPy's that holds it.
    """
    if any(dtype._is_encoded for dtype in strong):
        for dtype in strong:
            absorbs = all(_RANKS[other.kind] <= _RANKS[dtype.kind] for other in (*strong, *weak))
            if weak and dtype is float8_e8m0fnu:  # a scale is no home for 0, or for a negative number
                continue
            if absorbs and all(holds(dtype, other) for other in strong):
                return dtype
        signed = any(dtype.kind == "i" for dtype in strong)
        ladder = (*[uint8] * (not signed), int8, float16, float32)
        strong = tuple(next(to for to in ladder if holds(to, d)) if d._is_encoded else d for d in strong)
    return as_dtype(np.result_type(*(d.numpy for d in strong), *(_WEAK_EXAMPLES[d.kind] for d in weak)))


def holds(target: DType, source: DType) -> bool:
    """Whether every value of `source` is exactly a value of `target`."""
    if source.kind == "c" and target.kind != "c":
        return False
    outer, inner = real_part(target)._format, real_part(source)._format
    if inner is not None:
        return outer is not None and outer.includes(inner)
    low, high = integer_range(source)
    if outer is None:
        return integer_range(target)[0] <= low and high <= integer_range(target)[1]
    return not outer.is_scale and max(-low, high) <= min(outer.largest, 2 / outer.epsilon)


def is_same_kind(source: DType, target: DType) -> bool:
    """NumPy's rule for an update in place: a result may be narrowed, but not fall to an earlier kind."""
    return "buifc".index(source.kind) <= "buifc".index(target.kind)


def inexact(dtype: DType) -> DType:
    """The narrowest floating dtype that a math function of `dtype` gives."""
    return dtype if dtype.kind == "f" else promote((dtype, float32))


def accumulator(dtype: DType) -> DType:
    """The dtype of a sum or product of `dtype`."""
    return {"b": int64, "i": int64, "u": uint64}.get(dtype.kind, dtype)


def contracted(dtype: DType) -> DType:
    """The dtype of a sum of products of `dtype`. A few bits would hold next to no such sum of integers."""
    return dtype.arithmetic if dtype.kind in "iu" else dtype


def real_part(dtype: DType) -> DType:
    return as_dtype(f"float{dtype.bits // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    return as_dtype(f"complex{dtype.bits * 2}")


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of a bool or integer dtype."""
    if dtype.kind == "i":
        return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1
    return 0, 1 if dtype is bool_ else (1 << dtype.bits) - 1
