"""Conversions between a narrow dtype's codes and the dtype that it computes in, as integer operations.

Each takes any `Scalar`. A code is a `dtype._storage` whose unused high bits are zero. Floats round to nearest
even, and overflow and treat NaN as ml_dtypes does.
"""

from __future__ import annotations

import math

from ferrule.dtypes import DType, float32, int32, uint32
from ferrule.dtypes.formats import FloatFormat
from ferrule.ir.scalar import S

# The layout of float32.
_FRACTION, _BIAS = 23, 127
_SIGN, _INFINITY, _NAN = 1 << 31, 0x7F800000, 0x7FC00000


def decode(code: S, dtype: DType) -> S:
    """The value of a code, as `dtype.arithmetic`."""
    if (form := dtype._format) is None:
        spare = 32 - dtype.bits
        return code.cast(int32) << spare >> spare if dtype.kind == "i" else code.cast(int32)
    return (_decode_scale if form.is_scale else decode_float)(code.cast(uint32), form).bitcast(float32)


def encode(x: S, dtype: DType) -> S:
    """The code of a value of any dtype that isn't narrow."""
    if (form := dtype._format) is None:
        return (_whole(x, dtype).cast(uint32) & (1 << dtype.bits) - 1).cast(dtype._storage)
    bits = rounded_to_odd(x).bitcast(uint32)
    return (_encode_scale if form.is_scale else encode_float)(bits, form).cast(dtype._storage)


def steps(source: DType, target: DType) -> int:
    """About how many operations a cast takes."""
    encoded = [dtype for dtype in (source, target) if dtype._is_encoded]
    return sum(16 if d._format and d._format.bias != _BIAS else 4 for d in encoded) or 1


def next_code(code: S, towards: S, dtype: DType) -> S:
    """`nextafter` on codes, whose order is that of the sizes of their values."""
    x, y = decode(code, dtype), decode(towards, dtype)
    stepped = (x < y).eq(x > 0).select(code + 1, code - 1)
    stepped = x.eq(0).select(towards & 1 << dtype.bits - 1 | 1, stepped)
    return ((x < y) | (x > y)).select(stepped, x.ne(x).select(code, towards))


def rounded_to_odd(x: S) -> S:
    """Truncated to float32, with the last bit set if that lost anything. A narrower rounding then can't err."""
    nearest = x.cast(float32)
    if x.dtype is float32 or x.dtype.bits <= 16:
        return nearest
    back, bits = nearest.cast(x.dtype), nearest.bitcast(uint32)
    beyond = (x < 0).select(back < x, back > x)
    truncated = beyond.select(bits - 1, bits)
    return ((back < x) | (back > x)).select(truncated | 1, truncated).bitcast(float32)


def _whole(x: S, dtype: DType) -> S:
    """Integers wrap, but floats saturate."""
    if x.dtype.kind != "f":
        return x
    low = -(1 << dtype.bits - 1) if dtype.kind == "i" else 0
    return x.cast(int32).max(low).min(low + (1 << dtype.bits) - 1)


def _float_bits(power_of_two: float) -> int:
    return round(math.log2(power_of_two)) + _BIAS << _FRACTION


def decode_float(code: S, form: FloatFormat) -> S:
    shift = _FRACTION - form.fraction_bits
    if form.bias == _BIAS:
        return code << shift
    size = code & (1 << form.size_bits) - 1
    # Through an integer, since arithmetic on float32's own subnormal numbers is slow, or flushes them.
    subnormal = (size.cast(int32).cast(float32) * form.smallest).bitcast(uint32)
    normal = (size << shift) + (_BIAS - form.bias << _FRACTION)
    bits = (size < 1 << form.fraction_bits).select(subnormal, normal)
    if form.has_nan:
        bits = (size > form.largest_code).select(size << shift | _INFINITY, bits)
    return bits | code >> form.size_bits << 31


def encode_float(bits: S, form: FloatFormat) -> S:
    shift, size = _FRACTION - form.fraction_bits, bits & _SIGN - 1
    # Add just under half a step, and the rest of it if the result would be odd: ties go to even.
    code = size + ((1 << shift - 1) - 1) + (size >> shift & 1)
    if form.bias == _BIAS:
        code = code >> shift
    else:
        code = (code - (_BIAS - form.bias << _FRACTION) >> shift).min(form.largest_code + form.has_nan)
        # Floats just above this are as far apart as the subnormal numbers, so adding it lines their bits up.
        aligner = form.smallest * 2**_FRACTION
        subnormal = (size.bitcast(float32) + aligner).bitcast(uint32) - _float_bits(aligner)
        code = (size < _float_bits(form.smallest_normal)).select(subnormal, code)
    sign, is_nan = bits >> 31 << form.size_bits, size > _INFINITY
    if not form.has_nan:
        return is_nan.select(sign ^ 1 << form.size_bits, sign | code)
    return sign | is_nan.select(form.largest_code + 1 | 1 << form.fraction_bits - 1, code)


def _decode_scale(code: S, form: FloatFormat) -> S:
    """The least scale is half of float32's least normal number."""
    return (code > form.largest_code).select(_NAN, (code << _FRACTION).max(1 << _FRACTION - 1))


def _encode_scale(bits: S, form: FloatFormat) -> S:
    """With no fraction there is no even side, and ties go up. Whatever isn't positive and finite is NaN."""
    half = 1 << _FRACTION - 1
    code = (bits < half + half // 2).select(0, bits + half >> _FRACTION)
    return (bits.eq(0) | (bits >= _INFINITY)).select(form.largest_code + 1, code)
