"""The element types."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ferrule.errors import DTypeError

Kind = Literal["b", "i", "u", "f", "c"]

_BY_NUMPY: dict[np.dtype[Any], DType] = {}
#: What NumPy raises for one or another text that names no dtype.
_NOT_A_DTYPE = (SyntaxError, TypeError, ValueError)


class DType:
    """An element type. There is one object for each, so compare with `is` inside Ferrule."""

    __slots__ = ("_hash", "arithmetic", "bits", "is_narrow", "kind", "name", "numpy", "token")

    def __init__(self, name: str, token: str, kind: Kind, computes_in: DType | None = None) -> None:
        self.name = name
        self.token = token
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.bits = 8 * self.numpy.itemsize
        #: A narrow dtype only stores values: each operation works in `arithmetic`, and rounds its result.
        self.is_narrow = computes_in is not None
        self.arithmetic: DType = computes_in or self
        self._hash = hash(self.numpy)
        _BY_NUMPY[self.numpy] = self

    @property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy reads when this is passed as `dtype=`."""
        return self.numpy

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        try:
            return isinstance(other, np.dtype | type | str) and self.numpy == np.dtype(other)
        except _NOT_A_DTYPE:
            return False

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"ferrule.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "bool", "b")
int8 = DType("int8", "i8", "i")
int16 = DType("int16", "i16", "i")
int32 = DType("int32", "i32", "i")
int64 = DType("int64", "i64", "i")
uint8 = DType("uint8", "u8", "u")
uint16 = DType("uint16", "u16", "u")
uint32 = DType("uint32", "u32", "u")
uint64 = DType("uint64", "u64", "u")
float32 = DType("float32", "f32", "f")
float64 = DType("float64", "f64", "f")
complex64 = DType("complex64", "c64", "c")
complex128 = DType("complex128", "c128", "c")

#: Those that the Array API standard names.
STANDARD = tuple(_BY_NUMPY.values())

float16 = DType("float16", "f16", "f", computes_in=float32)

ALL = tuple(_BY_NUMPY.values())


def as_dtype(spec: Any) -> DType:
    """The dtype for one of ours, or for anything that `numpy.dtype` takes, in either byte order."""
    if isinstance(spec, DType):
        return spec
    try:
        return _BY_NUMPY.get(spec) or _BY_NUMPY[np.dtype(spec).newbyteorder("=")]
    except (KeyError, *_NOT_A_DTYPE):
        raise DTypeError(
            f"{spec!r} is not a dtype that Ferrule holds",
            dtypes=(spec,),
            fix="convert the data to one of " + ", ".join(map(str, ALL)),
        ) from None
