"""Which dtype an operation works in. The rules are NumPy's, which extend the Array API's."""

from __future__ import annotations

import functools

import numpy as np

from ferrule.dtypes.vocabulary import DType, as_dtype, bool_, complex128, float32, float64, int64, uint64

#: The dtype of each Python number when it meets no array.
DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}

_WEAK_EXAMPLES = {"b": False, "i": 0, "f": 0.0, "c": 0j}


@functools.lru_cache(maxsize=1024)
def promote(strong: tuple[DType, ...], weak: tuple[DType, ...] = ()) -> DType:
    """The common dtype. Weak operands are Python numbers: they choose the kind but never the width."""
    return as_dtype(np.result_type(*(d.numpy for d in strong), *(_WEAK_EXAMPLES[d.kind] for d in weak)))


def inexact(dtype: DType) -> DType:
    """The narrowest floating dtype that a math function of `dtype` gives."""
    return dtype if dtype.kind == "f" else promote((dtype, float32))


def accumulator(dtype: DType) -> DType:
    """The dtype of a sum or product of `dtype`."""
    return {"b": int64, "i": int64, "u": uint64}.get(dtype.kind, dtype)


def real_part(dtype: DType) -> DType:
    return as_dtype(f"float{dtype.bits // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    return as_dtype(f"complex{dtype.bits * 2}")


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of a bool or integer dtype."""
    if dtype.kind == "i":
        return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1
    return 0, 1 if dtype is bool_ else (1 << dtype.bits) - 1
