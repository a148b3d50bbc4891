"""`float64` in integer arithmetic, rounded as IEEE 754 says, for adapters that have none.

Programs on `float32` arrays have such values too: a Python float, a quotient of sizes, a scan's running total.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule.dtypes import DType, int32, int64, uint64
from ferrule.ir.builder import Value
from ferrule.ir.math.floats import bits, bits_of, format_of, is_negative

#: Quotients and roots are worked out to this many bits: 53, one to round by, and two to spare.
_DIGITS = 56


def _size(x: Value) -> Value:
    return bits(abs(x))


def _is_nan(x: Value) -> Value:
    return _size(x) > bits_of(math.inf, x)


def _is_finite(x: Value) -> Value:
    return _size(x) < bits_of(math.inf, x)


def _is_zero(x: Value) -> Value:
    return _size(x).eq(0)


def _signed(x: Value, negative: Value) -> Value:
    return negative.select(-x, x)


def _unpack(x: Value) -> tuple[Value, Value]:
    """`abs(x)` as `digits * 2**power`, where `digits` has 53 bits unless it is 0."""
    form, size = format_of(x), _size(x).cast(uint64)
    biased = (size >> form.fraction).max(1)
    digits = size - (biased - 1 << form.fraction)
    shift = digits.apply("leading_zeros") - 11
    return digits << shift, (biased - shift).cast(int32) - (form.bias + form.fraction)


def _pack(digits: Value, power: Value, dtype: DType) -> Value:
    """The nearest float to `digits * 2**power`. The last of the digits may stand for others beyond it."""
    form, zeros = format_of(digits.constant(0, dtype)), digits.apply("leading_zeros")
    top, biased = digits << zeros, power - zeros.cast(int32) + (63 + form.bias)
    dropped = ((1 - biased).max(0) + (63 - form.fraction)).min(65).cast(uint64)
    kept, beyond_half = top >> dropped, (top << 65 - dropped).ne(0).cast(uint64)
    kept = kept + (top >> dropped - 1 & (beyond_half | kept) & 1)
    # The leading digit adds the last 1 to the exponent, as does a carry out of the rounding.
    code = ((biased - 1).max(0).min(2 * form.bias).cast(uint64) << form.fraction) + kept
    code = digits.eq(0).select(0, code.min(2 * form.bias + 1 << form.fraction))
    return code.cast(form.unsigned).bitcast(dtype)


def _marked(digits: Value, lost: Value) -> Value:
    return digits | lost.ne(0).cast(uint64)


def _add(a: Value, b: Value) -> Value:
    swap, opposed = _size(a) < _size(b), is_negative(a).ne(is_negative(b))
    large, small = swap.select(b, a), swap.select(a, b)
    (first, power), (second, lesser) = _unpack(large), _unpack(small)
    gap, second = (power - lesser).min(63).cast(uint64), second << 10
    aligned = _marked(second >> gap, second << 64 - gap)
    total = (first << 10) + opposed.select(-aligned, aligned)
    finite = _signed(_pack(total, power - 10, a.dtype), is_negative(large) & ~(opposed & total.eq(0)))
    return _is_finite(large).select(finite, (opposed & ~_is_finite(small)).select(math.nan, large))


def _multiply(a: Value, b: Value) -> Value:
    (x, x_power), (y, y_power) = _unpack(a), _unpack(b)
    digits = _marked((x << 11).apply("multiply_high", y << 11), x * y << 22)
    undefined = _is_nan(a) | _is_nan(b) | _is_zero(a) | _is_zero(b)
    size = (_is_finite(a) & _is_finite(b)).select(
        _pack(digits, x_power + y_power + 42, a.dtype), undefined.select(math.nan, a.lift(math.inf))
    )
    return _signed(size, is_negative(a).ne(is_negative(b)))


def _quotient(a: Value, b: Value) -> Value:
    (x, x_power), (y, y_power), builder = _unpack(a), _unpack(b), a.builder
    digits, rest = builder.variable(x.lift(0)), builder.variable(x)
    with builder.loop(0, _DIGITS + 1):
        fits = rest >= y
        digits.assign(digits << 1 | fits.cast(uint64))
        rest.assign(fits.select(rest - y, rest) << 1)
    size = _pack(_marked(digits, rest), x_power - y_power - _DIGITS, a.dtype)
    huge, tiny = ~_is_finite(a) | _is_zero(b), _is_zero(a) | ~_is_finite(b)
    size = (_is_nan(a) | _is_nan(b) | huge & tiny).select(
        math.nan, huge.select(math.inf, tiny.select(0, size))
    )
    return _signed(size, is_negative(a).ne(is_negative(b)))


def _root(x: Value) -> Value:
    """By hand, bringing down two bits of the operand for each of the root."""
    (digits, power), builder = _unpack(x), x.builder
    waiting = builder.variable(digits << (10 + (power & 1)).cast(uint64))
    root, rest = (builder.variable(digits.lift(0)) for _ in range(2))
    with builder.loop(0, _DIGITS):
        brought, trial = rest << 2 | waiting >> 62, root << 2 | 1
        rest.assign((brought >= trial).select(brought - trial, brought))
        root.assign(root << 1 | (brought >= trial).cast(uint64))
        waiting.assign(waiting << 2)
    finite = _pack(_marked(root, rest), (power >> 1) + (27 - _DIGITS), x.dtype)
    return (x < 0).select(math.nan, (_is_finite(x) & ~_is_zero(x)).select(finite, x))


def _floor(x: Value) -> Value:
    """Of a number below 2**52."""
    whole = x.cast(int64)
    return (whole - (x < whole.cast(x.dtype)).cast(int64)).cast(x.dtype)


def _compare(name: str) -> Callable[[Value, Value], Value]:
    def compare(a: Value, b: Value) -> Value:
        first, second = (_signed(_size(x).cast(int64), is_negative(x)) for x in (a, b))
        return first.apply(name, second) & ~_is_nan(a) & ~_is_nan(b)

    return compare


def convert(x: Value, dtype: DType) -> Value:
    """To or from `float64`. One that becomes an integer is within its range."""
    if x.dtype.kind != "f":
        wide = x.cast(int64 if x.dtype.kind == "i" else uint64)
        return _signed(_pack(abs(wide).cast(uint64), x.constant(0, int32), dtype), wide < 0)
    digits, power = _unpack(x)
    if dtype.kind != "f":
        whole = (power < 0).select(digits >> (-power).cast(uint64), digits << power.cast(uint64))
        return _signed(whole, is_negative(x)).cast(dtype)
    special = _is_nan(x).select(math.nan, x.constant(math.inf, dtype))
    return _signed(_is_finite(x).select(_pack(digits, power, dtype), special), is_negative(x))


DEFINITIONS: dict[str, Callable[..., Value]] = {
    **{name: _compare(name) for name in ("equal", "less", "less_equal")},
    "add": _add,
    "subtract": lambda a, b: a + -b,
    "multiply": _multiply,
    "divide": _quotient,
    "sqrt": _root,
    "_floor": _floor,
}
