"""64-bit integers as pairs of words, for adapters that have none.

Narrowing them to 32 bits would be right only where nothing overflows, which is not known of a kernel's own
arithmetic. Pairs are always exact, and a driver drops the high words that an address never reads.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule.dtypes import int32, uint32
from ferrule.engines.webgpu.routines.raw import join, left, raw, reinterpret, right, split
from ferrule.ir.builder import Value


def _wordwise(name: str) -> Callable[..., Value]:
    def apply(*args: Value) -> Value:
        low, high = (first.apply(name, *rest) for first, *rest in zip(*map(split, args), strict=True))
        return join(low, high, args[0].dtype)

    return apply


def _add(a: Value, b: Value) -> Value:
    (a0, a1), (b0, b1) = split(a), split(b)
    low = a0 + b0
    return join(low, a1 + b1 + (low < a0).cast(uint32), a.dtype)


def _subtract(a: Value, b: Value) -> Value:
    (a0, a1), (b0, b1) = split(a), split(b)
    return join(a0 - b0, a1 - b1 - (a0 < b0).cast(uint32), a.dtype)


def _multiply(a: Value, b: Value) -> Value:
    (a0, a1), (b0, b1) = split(a), split(b)
    return join(a0 * b0, a0.apply("multiply_high", b0) + a0 * b1 + a1 * b0, a.dtype)


def _equal(a: Value, b: Value) -> Value:
    (a0, a1), (b0, b1) = split(a), split(b)
    return a0.eq(b0) & a1.eq(b1)


def _signed_words(x: Value) -> tuple[Value, Value]:
    low, high = split(x)
    return low, reinterpret(high, int32 if x.dtype.kind == "i" else uint32)


def _less(a: Value, b: Value) -> Value:
    (a0, a1), (b0, b1) = _signed_words(a), _signed_words(b)
    return a1.eq(b1).select(a0 < b0, a1 < b1)


def _shift_left(a: Value, count: Value) -> Value:
    (low, high), n, far = split(a), count & 31, count >= 32
    moved, carried = left(low, n), right(right(low, 1), 31 - n)  # in two steps, since `n` may be 0
    return join(far.select(0, moved), far.select(moved, left(high, n) | carried), a.dtype)


def _shift_right(a: Value, count: Value) -> Value:
    (low, high), n, far = _signed_words(a), count & 31, count >= 32
    moved, fill, top = (reinterpret(x, uint32) for x in (right(high, n), right(right(high, 31), 1), high))
    carried = left(left(top, 1), 31 - n)
    return join(far.select(moved, right(low, n) | carried), far.select(fill, moved), a.dtype)


def _quotient(a: Value, b: Value) -> Value:
    """One instruction where both fit a word, as indices do, and else a bit at a time."""
    builder, (a0, a1), (b0, b1) = a.builder, split(a), split(b)
    quotient = builder.variable(raw("quotient", a0, b0).cast(a.dtype))
    with builder.when((a1 | b1).ne(0)):
        rest, place = builder.variable(a), builder.variable(a.constant(64, uint32))
        quotient.assign(0)
        with builder.forever() as leave:
            place.assign(place - 1)
            fits = right(rest, place) >= b
            rest.assign(fits.select(rest - left(b, place), rest))
            quotient.assign(left(quotient, 1) | fits.cast(a.dtype))
            with builder.when(place.eq(0)):
                builder.add(leave)
    return quotient


DEFINITIONS: dict[str, Callable[..., Value]] = {
    **{name: _wordwise(name) for name in ("and", "or", "xor", "invert")},
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "equal": _equal,
    "less": _less,
    "less_equal": lambda a, b: ~(b < a),
    "maximum": lambda a, b: (a < b).select(b, a),
    "minimum": lambda a, b: (a < b).select(a, b),
    "_shift_left": _shift_left,
    "_shift_right": _shift_right,
    "_quotient": _quotient,
}
