"""Functions between probabilities and their logarithms, written so that nothing overflows."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.axes import several_axes
from ferrule.array.core import Array
from ferrule.array.dispatch import apply
from ferrule.graph import reductions
from ferrule.special.reals import magnitude, on_reals


@on_reals(1)
def expit(x: Array, /) -> Array:
    """The logistic sigmoid, `1 / (1 + exp(-x))`."""
    small = xp.exp(-magnitude(x))
    return xp.where(x < 0, small, 1) / (1 + small)


@on_reals(1)
def log_expit(x: Array, /) -> Array:
    """`log(expit(x))`, accurate in both tails."""
    return xp.where(x < 0, x, 0) - xp.log1p(xp.exp(-magnitude(x)))


@on_reals(1)
def logit(p: Array, /) -> Array:
    """`log(p / (1 - p))`, the inverse of `expit`."""
    return xp.where(p < 0.25, xp.log(p / (1 - p)), xp.log1p((2 * p - 1) / (1 - p)))


def _times_logarithm(x: Array, y: Array, logarithm: Array) -> Array:
    # Only a logarithm that isn't finite is replaced, so that the slope in `x` stays right at 0.
    return x * xp.where((x == 0) & ~xp.isfinite(logarithm) & ~xp.isnan(y), 0, logarithm)


@on_reals(2)
def xlogy(x: Array, y: Array, /) -> Array:
    """`x * log(y)`, but 0 where `x` is 0."""
    return _times_logarithm(x, y, xp.log(y))


@on_reals(2)
def xlog1py(x: Array, y: Array, /) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0."""
    return _times_logarithm(x, y, xp.log1p(y))


def peak(x: Array, axis: Any) -> Array:
    """The shift that keeps `exp(x)` in range. It cancels from each result, so no derivative flows through it."""
    axes = tuple(sorted(several_axes(axis, x.ndim)))
    return xp.expand_dims(apply(reductions.peak, x, axes=axes), axes)


@on_reals(1)
def logsumexp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(a)))` along `axis`; by default, along all."""
    top = peak(a, axis)
    shift = xp.where(abs(top) == math.inf, 0, top)
    total = xp.sum(xp.exp(a - shift), axis, keepdims=keepdims)
    return xp.log(total) + xp.reshape(shift, total.shape)


@on_reals(1)
def softmax(x: Array, axis: Any = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`; by default, along all."""
    weights = xp.exp(x - peak(x, axis))
    return weights / xp.sum(weights, axis, keepdims=True)


@on_reals(1)
def log_softmax(x: Array, axis: Any = None) -> Array:
    """`log(softmax(x))`, without forming the probabilities."""
    shifted = x - peak(x, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))
