"""The scalar operations of kernels: the graph's elementwise primitives on real dtypes, and a few more."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ferrule.dtypes import DType, bool_
from ferrule.dtypes.promotion import integer_range
from ferrule.errors import DTypeError
from ferrule.graph import PRIMITIVES, Data, Rules, elementwise
from ferrule.graph.elementwise import Elementwise
from ferrule.graph.node import widened

#: Their result's dtype is stated, not inferred.
CONVERSIONS = ("cast", "bitcast")
#: What subgroups and collectives may combine values by.
ASSOCIATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
#: The atomic operations, with the kinds of dtype that each serves.
ATOMICS = {
    **dict.fromkeys(("add", "minimum", "maximum", "exchange"), "iuf"),
    **dict.fromkeys(("and", "or", "xor", "compare_exchange"), "iu"),
}


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c  # which has the right sign of zero
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Data, b: Data, c: Data) -> Data:
    if a.dtype == np.float64:
        return np.asarray(np.frompyfunc(_exact_fma, 3, 1)(a, b, c), np.float64)
    # The product is exact in float64. Rounding the sum to odd keeps the second rounding from erring.
    product = a.astype(np.float64) * b
    rounded = product + c
    part = rounded - product
    lost = (product - (rounded - part)) + (c - part)
    inexact = np.isfinite(rounded) & (lost != 0) & (rounded.view(np.int64) & 1 == 0)
    return np.where(inexact, np.nextafter(rounded, np.copysign(np.inf, lost)), rounded).astype(a.dtype)


def _on_bits(function: Callable[..., int]) -> Callable[..., Data]:
    """An operation on Python integers, which is given the width too, and whose result wraps."""

    def apply(*args: Data) -> Data:
        bits = 8 * args[0].itemsize
        wrapped = np.frompyfunc(lambda *xs: function(bits, *xs) % (1 << bits), len(args), 1)
        return np.asarray(wrapped(*args), np.uint64).astype(args[0].dtype)

    return apply


def _rotate(bits: int, x: int, count: int) -> int:
    x, count = x % (1 << bits), count % bits
    return x << count | x >> bits - count


fma = Elementwise("fma", _fma, 3, "f")
Elementwise("popcount", _on_bits(lambda bits, x: (x % (1 << bits)).bit_count()), 1, "iu")
Elementwise("leading_zeros", _on_bits(lambda bits, x: bits - (x % (1 << bits)).bit_length()), 1, "iu")
Elementwise("rotate_left", _on_bits(_rotate), 2, "iu")
Elementwise("rotate_right", _on_bits(lambda bits, x, count: _rotate(bits, x, -count)), 2, "iu")
Elementwise("multiply_high", _on_bits(lambda bits, a, b: a * b >> bits), 2, "iu")

_WHOLE_WORDS = ("leading_zeros", "multiply_high", "popcount", "rotate_left", "rotate_right")

OPERATIONS = {name: op for name, op in PRIMITIVES.items() if isinstance(op, Elementwise)}


@functools.cache
def result_dtype(name: str, dtypes: tuple[DType, ...]) -> DType:
    if name in _WHOLE_WORDS and dtypes[0].is_packed:
        raise DTypeError(f"{name} takes whole bytes, not {dtypes[0]}", dtypes=dtypes, fix="cast it to uint8")
    return OPERATIONS[name].result_dtype(Rules(name), dtypes)


def check_conversion(name: str, source: DType, target: DType) -> None:
    """A packed float goes to and from the low bits of a `uint8`, as it has no integer of its own width."""
    is_code = any(
        a.is_packed and a.kind == "f" and b is a._storage for a, b in [(source, target), (target, source)]
    )
    if name == "bitcast" and not is_code and (source.bits != target.bits or bool_ in (source, target)):
        raise DTypeError(f"{source} and {target} don't have the same bits", dtypes=(source, target))


def reference(name: str, dtype: DType) -> Callable[..., Any]:
    """The operation on NumPy arrays, given the dtype of its result."""
    if name == "cast":
        return functools.partial(elementwise.cast.reference, dtype=dtype)
    if name == "bitcast":
        spare = 8 - dtype.bits
        return lambda x: (x.view(np.uint8) << spare >> spare if dtype.is_packed else x).view(dtype.numpy)
    operation = OPERATIONS[name]
    if not ((dtype.is_narrow or dtype is bool_) and operation.widens({})):
        return operation.reference
    return lambda *args: operation.reference(*map(widened, args)).astype(dtype.numpy, copy=False)


def identity(combine: str, dtype: DType) -> int | float:
    """The value that leaves any other as it is."""
    if dtype.kind == "f":
        return {"add": -0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}[combine]
    low, high = integer_range(dtype)
    return {"multiply": 1, "maximum": low, "minimum": high, "and": -1 if low else high}.get(combine, 0)
