"""The element types."""

from __future__ import annotations

import contextlib
from typing import Any, Literal

import numpy as np

from ferrule.dtypes.formats import FloatFormat
from ferrule.dtypes.status import UNDEFINED
from ferrule.errors import DTypeError, ReservedTokenError

Kind = Literal["b", "i", "u", "f", "c"]

#: What `isbuiltin` is for the dtypes of ml_dtypes, most of whose kinds are "V".
USER_DEFINED = 2

_BY_NUMPY: dict[np.dtype[Any], DType] = {}
_BY_NAME: dict[str, DType] = {}
#: What NumPy raises for one or another text that names no dtype.
_NOT_A_DTYPE = (SyntaxError, TypeError, ValueError)


class DType:
    """An element type. There is one object for each, so compare with `is` inside Ferrule."""

    __slots__ = (
        "_format",
        "_hash",
        "_is_bounded",
        "_is_encoded",
        "arithmetic",
        "bits",
        "is_narrow",
        "is_packed",
        "itemsize",
        "kind",
        "name",
        "numpy",
        "token",
    )

    def __init__(
        self,
        name: str,
        token: str | None,
        kind: Kind,
        computes_in: DType | None = None,
        *,
        format: FloatFormat | None = None,
        bits: int | None = None,
    ) -> None:
        """`bits` is for a dtype that NumPy doesn't have."""
        self.name = name
        self.token = token
        self.kind = kind
        self._format = format
        self.bits = bits or 8 * np.dtype(name).itemsize
        #: The bytes of one element on its own, as it is in NumPy and inside a program.
        self.itemsize = -(-self.bits // 8)
        #: A narrow dtype only stores values: each operation works in `arithmetic`, and rounds its result.
        self.is_narrow = computes_in is not None
        self.arithmetic: DType = computes_in or self
        #: Engines see only its codes, as `_storage`.
        self._is_encoded = bits is not None
        #: A float with no infinity.
        self._is_bounded = format is not None and not format.has_infinity
        #: The elements of an array share bytes.
        self.is_packed = self.bits < 8
        self._hash = hash(name) if self._is_encoded else hash(self._bind(name))
        _BY_NAME[name] = self

    def _bind(self, spec: str | type) -> np.dtype[Any]:
        self.numpy: np.dtype[Any] = np.dtype(spec)
        _BY_NUMPY[self.numpy] = self
        return self.numpy

    @property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy reads when this is passed as `dtype=`."""
        return self.numpy

    @property
    def label(self) -> str:
        """Its token, or its name if it has none."""
        return self.token or self.name

    @property
    def _storage(self) -> DType:
        """The dtype that an engine takes it for."""
        return _BY_NAME[f"uint{8 * self.itemsize}"] if self._is_encoded else self

    @property
    def _has_tangents(self) -> bool:
        """Whether derivatives flow through it. A scale couldn't hold one that is zero or negative."""
        return self.kind in "fc" and not (self._format and self._format.is_scale)

    def nbytes(self, count: Any) -> Any:
        """The bytes of an array of `count` elements, which may be a symbolic size."""
        return (count * self.bits + 7) // 8 if self.is_packed else count * self.itemsize

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        if isinstance(other, str) and other in _BY_NAME:
            return other == self.name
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
        return find_dtype, (self.name,)


class _Extended(DType):
    """One that NumPy gets from ml_dtypes, which takes longer to import than all of Ferrule, and so waits."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name != "numpy":
            raise AttributeError(name)
        import ml_dtypes

        return self._bind(getattr(ml_dtypes, as_dtype(self).name))


def _narrow_float(name: str, token: str | None, format: FloatFormat) -> DType:
    return _Extended(name, token, "f", float32, format=format, bits=format.size_bits + (not format.is_scale))


bool_ = DType("bool", "bool", "b")
int8 = DType("int8", "i8", "i")
int16 = DType("int16", "i16", "i")
int32 = DType("int32", "i32", "i")
int64 = DType("int64", "i64", "i")
uint8 = DType("uint8", "u8", "u")
uint16 = DType("uint16", "u16", "u")
uint32 = DType("uint32", "u32", "u")
uint64 = DType("uint64", "u64", "u")
float32 = DType("float32", "f32", "f", format=FloatFormat(8, 23))
float64 = DType("float64", "f64", "f", format=FloatFormat(11, 52))
complex64 = DType("complex64", "c64", "c")
complex128 = DType("complex128", "c128", "c")

#: Those that the Array API standard names.
STANDARD = tuple(_BY_NAME.values())

float16 = DType("float16", "f16", "f", float32, format=FloatFormat(5, 10))

#: All that NumPy has by itself.
ALL = tuple(_BY_NAME.values())

bfloat16 = _narrow_float("bfloat16", "bf16", FloatFormat(8, 7))
float8_e4m3fn = _narrow_float("float8_e4m3fn", "f8e4m3fn", FloatFormat(4, 3, has_infinity=False))
float8_e5m2 = _narrow_float("float8_e5m2", "f8e5m2", FloatFormat(5, 2))
float8_e8m0fnu = _narrow_float(
    "float8_e8m0fnu", "f8e8m0", FloatFormat(8, 0, has_infinity=False, is_scale=True)
)
float6_e2m3fn = _narrow_float("float6_e2m3fn", None, FloatFormat(2, 3, has_infinity=False, has_nan=False))
float6_e3m2fn = _narrow_float("float6_e3m2fn", None, FloatFormat(3, 2, has_infinity=False, has_nan=False))
float4_e2m1fn = _narrow_float("float4_e2m1fn", None, FloatFormat(2, 1, has_infinity=False, has_nan=False))
int4: DType = _Extended("int4", "i4", "i", int32, bits=4)
uint4: DType = _Extended("uint4", "u4", "u", int32, bits=4)
uint1: DType = _Extended("uint1", "b1", "u", int32, bits=1)

#: Those that NumPy has through ml_dtypes.
EXTENDED = tuple(_BY_NAME.values())[len(ALL) :]

#: It can be named and asked about, but no array has it.
float8_e6m2: DType = _Extended("float8_e6m2", "f8e6m2", "f", float32, bits=8)

KNOWN = tuple(_BY_NAME.values())

#: The tokens that have no semantics, by the names that ml_dtypes has for them.
RESERVED = {"float8_e4m3fnuz": "f8e4m3fnuz", "float8_e5m2fnuz": "f8e5m2fnuz"}


def reserved(token: str) -> ReservedTokenError:
    return ReservedTokenError(
        f"the token {token!r} is reserved: it has no semantics, and isn't another name for a similar format",
        token=token,
        fix="convert the data to float32 with the program that made it",
    )


def as_dtype(spec: Any) -> DType:
    """The dtype for one of ours, or for anything that `numpy.dtype` takes, in either byte order."""
    if isinstance(spec, np.dtype) and (dtype := _BY_NUMPY.get(spec)):
        return dtype
    if (dtype := find_dtype(spec)) is float8_e6m2:
        raise UNDEFINED._refusal(dtype)
    return dtype


def find_dtype(spec: Any) -> DType:
    """`as_dtype`, whether or not an array can have it."""
    if isinstance(spec, DType):
        return spec
    name = spec if isinstance(spec, str) else ""
    if name not in _BY_NAME:
        with contextlib.suppress(*_NOT_A_DTYPE):
            native = np.dtype(spec)
            name = _BY_NUMPY[native].name if native in _BY_NUMPY else native.name  # which is slow
    if name in RESERVED:
        raise reserved(RESERVED[name])
    if name not in _BY_NAME:
        raise DTypeError(
            f"{spec!r} is not a dtype that Ferrule holds",
            dtypes=(spec,),
            fix="convert the data to one of " + ", ".join(map(str, ALL + EXTENDED)),
        )
    return _BY_NAME[name]
