"""The instructions that only routines may use, as functions of values."""

from __future__ import annotations

from ferrule.dtypes import DType, uint32, uint64
from ferrule.ir.builder import Value


def raw(name: str, *args: Value, dtype: DType | None = None) -> Value:
    return args[0].make("_" + name, args, dtype or args[0].dtype)


def reinterpret(x: Value, dtype: DType) -> Value:
    """The same register, taken as another dtype."""
    return x if x.dtype is dtype else raw("reinterpret", x, dtype=dtype)


def _count(x: Value, count: Value | int) -> Value:
    return count if isinstance(count, Value) else x.constant(count, uint32)


def left(x: Value, count: Value | int) -> Value:
    """A shift by a `uint32` that is less than the width."""
    return raw("shift_left", x, _count(x, count))


def right(x: Value, count: Value | int) -> Value:
    return raw("shift_right", x, _count(x, count))


def split(x: Value) -> tuple[Value, Value]:
    """The low and the high word of a 64-bit integer."""
    bits = reinterpret(x, uint64)
    return raw("low", bits, dtype=uint32), raw("high", bits, dtype=uint32)


def join(low: Value, high: Value, dtype: DType) -> Value:
    return reinterpret(raw("join", low, high, dtype=uint64), dtype)
