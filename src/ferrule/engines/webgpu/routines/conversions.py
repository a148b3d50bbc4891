"""Casts with the meaning that they have on arrays."""

from __future__ import annotations

from ferrule.dtypes import DType, bool_, float16, float32, int32, uint32, uint64
from ferrule.dtypes.formats import FloatFormat
from ferrule.dtypes.promotion import integer_range
from ferrule.engines.webgpu.instructions import is_pair, is_small, word_of
from ferrule.engines.webgpu.routines.raw import join, left, raw, reinterpret, right, split
from ferrule.engines.webgpu.target import Target
from ferrule.ir.builder import Value
from ferrule.ir.encodings import decode_float, encode_float

#: Kernels convert it only to and from `float32`. WGSL's own packing may round either way, and leaves overflow open.
_HALF = FloatFormat(5, 10)


def cast(x: Value, dtype: DType, target: Target) -> Value:
    if x.dtype is dtype:
        return x
    if x.dtype is bool_:
        return x.select(x.constant(1, dtype), 0)
    if x.dtype is float16:
        return decode_float(reinterpret(x, uint32), _HALF).bitcast(float32)
    if dtype is bool_:
        return x.ne(0)
    if dtype is float16:
        return reinterpret(encode_float(x.bitcast(uint32), _HALF), float16)
    if x.dtype.kind == "f":
        return raw("convert", x, dtype=dtype) if dtype.kind == "f" else _saturated(x, dtype, target)
    if dtype.kind != "f":
        return _resized(x, dtype)
    return _from_pair(x) if dtype is float32 and is_pair(x.dtype, target) else raw("convert", x, dtype=dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    return from_word(reinterpret(x, uint32), dtype) if is_small(dtype) else reinterpret(x, dtype)


def from_word(word: Value, dtype: DType) -> Value:
    """The value whose bits are the lowest of a `uint32`."""
    spare = 32 - dtype.bits
    if spare:
        word = right(left(reinterpret(word, word_of(dtype)), spare), spare)
    return reinterpret(word, dtype)


def _resized(x: Value, dtype: DType) -> Value:
    if x.dtype.bits == dtype.bits == 64:
        return reinterpret(x, dtype)
    low = split(x)[0] if x.dtype.bits == 64 else reinterpret(x, uint32)
    if dtype.bits <= 32:
        return from_word(low, dtype)
    high = reinterpret(right(reinterpret(x, int32), 31), uint32) if x.dtype.kind == "i" else low.lift(0)
    return join(low, high, dtype)


def _saturated(x: Value, dtype: DType, target: Target) -> Value:
    """WGSL leaves a NaN open, and stops at the greatest integer that is also a float."""
    low, high = integer_range(dtype)
    too_low, too_high = x <= float(low), x >= float(high + 1)
    inside = ((x > float(low)) & (x < float(high + 1))).select(x, 0)
    in_words = x.dtype is float32 and is_pair(dtype, target)
    whole = _to_pair(inside, dtype) if in_words else raw("convert", inside, dtype=dtype)
    return too_high.select(high, too_low.select(low, whole))


def _to_pair(x: Value, dtype: DType) -> Value:
    top = (abs(x) * 2.0**-32).apply("trunc")
    size = join(
        raw("convert", abs(x) - top * 2.0**32, dtype=uint32), raw("convert", top, dtype=uint32), dtype
    )
    return (x < 0).select(-size, size)


def _from_pair(x: Value) -> Value:
    """Convert the leading word, with its last bit set if any below it is, so that it rounds only once."""
    size = abs(x).cast(uint64)
    dropped = 32 - split(size)[1].apply("leading_zeros")
    leading = right(size, dropped)
    word = leading.cast(uint32) | left(leading, dropped).ne(size).cast(uint32)
    result = word.cast(float32) * left(dropped + 127, 23).bitcast(float32)
    return (x < 0).select(-result, result)
