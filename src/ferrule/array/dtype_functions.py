"""Asking about dtypes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrule.array.conversion import dtype_of, is_weak
from ferrule.array.dispatch import operation
from ferrule.dtypes import DType, as_dtype
from ferrule.dtypes.promotion import integer_range, promote, real_part
from ferrule.errors import ArgumentError, DTypeError

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    min: int
    max: int
    dtype: DType


def _named_dtype(x: Any) -> DType:
    """The dtype of an array, or the one that `x` names."""
    return as_dtype(x if isinstance(x, type | DType) else getattr(x, "dtype", x))


@operation
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python numbers have in common."""
    if not arrays_and_dtypes:
        raise ArgumentError("there is nothing to promote", fix="pass at least one array or dtype")
    strong = tuple(_named_dtype(x) for x in arrays_and_dtypes if not is_weak(x))
    return promote(strong, tuple(dtype_of(x) for x in arrays_and_dtypes if is_weak(x)))


@operation
def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion can take a dtype, or an array's, to the dtype `to`."""
    return promote((_named_dtype(from_), as_dtype(to))) is as_dtype(to)


@operation
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is the dtype `kind`, or of a kind such as "integral", or any of a tuple of these."""
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, one) for one in kind]
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is not a kind of dtype", fix=f"use a dtype, or one of {list(_KINDS)}")
    return as_dtype(dtype).kind in _KINDS[kind]


@operation
def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's. For a complex one, those of its parts."""
    dtype = real_part(_named_dtype(type))
    if (form := dtype._format) is None:
        raise DTypeError(f"{dtype} isn't a floating dtype", dtypes=(dtype,), fix="use fr.iinfo for integers")
    return FloatInfo(dtype.bits, form.epsilon, form.largest, form.least, form.smallest_normal, dtype)


@operation
def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    dtype = _named_dtype(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"{dtype} isn't an integer dtype", dtypes=(dtype,), fix="use fr.finfo for floats")
    return IntegerInfo(dtype.bits, *integer_range(dtype), dtype)
