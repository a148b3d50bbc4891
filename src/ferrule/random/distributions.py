"""Samples from distributions. Each is a function of `bits`, with no rejection and so no loop."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.axes import one_axis
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation, require
from ferrule.array.size import as_dim, public
from ferrule.array.tracing import active
from ferrule.dtypes import DType, as_dtype, float8_e8m0fnu, float32, float64, int64, uint32, uint64
from ferrule.dtypes.promotion import promote
from ferrule.errors import DTypeError
from ferrule.random.keys import bits, split
from ferrule.shapes import Guard
from ferrule.special import erfinv
from ferrule.special.reals import as_reals


def _of_kind(dtype: Any, kinds: str, example: DType) -> DType:
    if (found := as_dtype(dtype)).kind not in kinds or found is float8_e8m0fnu:
        raise DTypeError(
            f"these samples can't be {found}", dtypes=(found,), fix=f"use a dtype like {example!r}"
        )
    return found


def _grid(key: Any, shape: Any, dtype: DType, offset: float) -> Array:
    """`(k + offset) * eps`, for a random `k` below `1 / eps`. No step of this rounds."""
    digits = round(-math.log2(xp.finfo(dtype).eps))
    words = bits(key, shape, uint64 if dtype is float64 else uint32)
    return (as_array(words >> (words.dtype.bits - digits), dtype) + offset) * 2.0**-digits


def _inside_unit(key: Any, shape: Any, dtype: Any) -> Array:
    """Uniform, symmetric about 1/2 and never 0 or 1, in at least 32 bits."""
    return _grid(key, shape, promote((_of_kind(dtype, "f", float32), float32)), 0.5)


@operation
def uniform(key: Any, shape: Any = (), dtype: Any = float64, minval: Any = 0.0, maxval: Any = 1.0) -> Array:
    """Floats from `minval` up to but not including `maxval`. The bounds broadcast to `shape`."""
    unit = _grid(key, shape, _of_kind(dtype, "f", float32), 0)
    low, high = (xp.broadcast_to(as_array(bound, unit.dtype), shape) for bound in (minval, maxval))
    # Halves keep the width of the range from overflowing. Rounding can still reach the upper bound.
    # But without an infinity, a float is so coarse that its halves would lose most of it.
    start, stop = (as_array(x, x.dtype.arithmetic) if x.dtype._is_bounded else x for x in (low, high))
    sample = as_array(2 * (start / 2 + unit * (stop / 2 - start / 2)), unit.dtype)
    return xp.where(sample == high, xp.nextafter(high, low), sample)


@operation
def normal(key: Any, shape: Any = (), dtype: Any = float64) -> Array:
    """Normal samples with mean 0 and variance 1."""
    return xp.asarray(math.sqrt(2) * erfinv(2 * _inside_unit(key, shape, dtype) - 1), dtype)


@operation
def exponential(key: Any, shape: Any = (), dtype: Any = float64) -> Array:
    """Exponential samples with mean 1."""
    return xp.asarray(-xp.log(_inside_unit(key, shape, dtype)), dtype)


@operation
def gumbel(key: Any, shape: Any = (), dtype: Any = float64) -> Array:
    """Samples with the distribution function `exp(-exp(-x))`."""
    return xp.asarray(-xp.log(-xp.log(_inside_unit(key, shape, dtype))), dtype)


@operation
def laplace(key: Any, shape: Any = (), dtype: Any = float64) -> Array:
    """Samples with the density `exp(-abs(x)) / 2`."""
    signed = 2 * _inside_unit(key, shape, dtype) - 1
    return xp.asarray(xp.copysign(xp.log(abs(signed)), signed), dtype)


@operation
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Array:
    """Bools that are true with probability `p`, which broadcasts to `shape`."""
    [chance], _ = as_reals(p)
    shape = chance.shape if shape is None else shape
    return _grid(key, shape, chance.dtype, 0) < xp.broadcast_to(chance, shape)


def _high_product(a: Array, b: Array) -> Array:
    """The upper half of the 128-bit product."""
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


@operation
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = int64) -> Array:
    """Integers from `minval` up to but not including `maxval`. Each bound is one integer."""
    dtype = _of_kind(dtype, "iu", int64)
    start, stop = as_dim(minval, "minval"), as_dim(maxval, "maxval")
    require(Guard(start, "<", stop, "the range must not be empty", "make maxval greater than minval"))
    first, last = (
        as_array(as_array(public(bound, active.get()), dtype), uint64) for bound in (start, stop - 1)
    )
    count = last - first + 1  # 0 stands for 2**64
    # A random fraction of 128 bits times the count favours no value by more than one part in 2**64.
    coarse, fine = (bits(part, shape, uint64) for part in split(key))
    fraction = coarse * count
    carry = as_array(fraction + _high_product(fine, count) < fraction, uint64)
    return as_array(first + xp.where(count == 0, coarse, _high_product(coarse, count) + carry), dtype)


@operation
def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None) -> Array:
    """Indices along `axis`, with the probabilities `softmax(logits)`. The other axes broadcast to `shape`."""
    [scores], _ = as_reals(logits)
    scores = xp.moveaxis(scores, one_axis(axis, scores.ndim), -1)
    if shape is not None:
        scores = xp.broadcast_to(
            scores, (*(shape if isinstance(shape, tuple | list) else [shape]), scores.shape[-1])
        )
    # Large logits would swallow the noise, so the greatest is moved to 0 first.
    top = xp.max(scores, -1, keepdims=True)
    return xp.argmax(xp.where(scores == top, 0, scores - top) + gumbel(key, scores.shape, scores.dtype), -1)


@operation
def permutation(key: Any, x: Any, axis: int = 0) -> Array:
    """`x` shuffled along an axis; or for an integer, `arange(x)` shuffled."""
    if isinstance(x, int) or as_array(x).ndim == 0:
        return xp.argsort(bits(key, x, uint64))
    x = as_array(x)
    return xp.take(x, permutation(key, x.shape[one_axis(axis, x.ndim)]), axis)
