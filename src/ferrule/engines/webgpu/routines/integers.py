"""Integer operations with NumPy's results. WGSL rounds quotients to zero, and takes counts modulo the width."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.dtypes import int32, uint32
from ferrule.engines.webgpu.instructions import unsigned
from ferrule.engines.webgpu.routines.raw import left, raw, right, split
from ferrule.ir.builder import Value


def bits(x: Value) -> Value:
    return x.cast(unsigned(x.dtype))


def _shift_left(a: Value, count: Value) -> Value:
    width = a.dtype.bits
    return (bits(count) < width).select(left(a, count.cast(uint32) & width - 1), 0)


def _shift_right(a: Value, count: Value) -> Value:
    width = a.dtype.bits
    shifted = right(a, bits(count).min(width - 1).cast(uint32))
    return shifted if a.dtype.kind == "i" else (count < width).select(shifted, 0)


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "u":
        return b.eq(0).select(0, raw("quotient", a, b))
    # Below zero, the floor of `-x / y` is `~((x - 1) // y)`.
    below = a.ne(0) & ((a ^ b) < 0)
    quotient = raw("quotient", bits(abs(a)) - below.cast(unsigned(a.dtype)), bits(abs(b))).cast(a.dtype)
    return b.eq(0).select(0, below.select(~quotient, quotient))


def _popcount(a: Value) -> Value:
    if a.dtype.bits <= 32:
        return raw("popcount", bits(a).cast(uint32)).cast(a.dtype)
    low, high = split(a)
    return (raw("popcount", low) + raw("popcount", high)).cast(a.dtype)


def _leading_zeros(a: Value) -> Value:
    if a.dtype.bits <= 32:
        return (raw("leading_zeros", bits(a).cast(uint32)) - (32 - a.dtype.bits)).cast(a.dtype)
    low, high = split(a)
    return high.eq(0).select(raw("leading_zeros", low) + 32, raw("leading_zeros", high)).cast(a.dtype)


def _rotate_left(a: Value, count: Value) -> Value:
    turn = bits(count) & a.dtype.bits - 1
    return (bits(a) << turn | bits(a) >> a.dtype.bits - turn).cast(a.dtype)


def _multiply_high(a: Value, b: Value) -> Value:
    width = a.dtype.bits
    if width < 32:
        wide = int32 if a.dtype.kind == "i" else uint32
        return (a.cast(wide) * b.cast(wide) >> width).cast(a.dtype)
    if a.dtype.kind == "i":
        high = _multiply_high(bits(a), bits(b)).cast(a.dtype)
        return high - (a < 0).select(b, 0) - (b < 0).select(a, 0)
    half, mask = width // 2, (1 << width // 2) - 1
    (a0, a1), (b0, b1) = ((x & mask, right(x, half)) for x in (a, b))
    middle = a1 * b0 + right(a0 * b0, half)
    return a1 * b1 + right(middle, half) + right(a0 * b1 + (middle & mask), half)


DEFINITIONS: dict[str, Callable[..., Value]] = {
    "negative": lambda a: 0 - a,
    "abs": lambda a: (a < 0).select(-a, a) if a.dtype.kind == "i" else a,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: b.eq(0).select(0, a - a // b * b),
}
#: These depend on the width, so a small integer can't borrow them from a word.
OF_ANY_WIDTH: dict[str, Callable[..., Value]] = {
    "popcount": _popcount,
    "leading_zeros": _leading_zeros,
    "rotate_left": _rotate_left,
    "rotate_right": lambda a, count: _rotate_left(a, -count),
    "multiply_high": _multiply_high,
}
