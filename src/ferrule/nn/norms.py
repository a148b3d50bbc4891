"""Normalizing activations. They differ only in the axes that share their statistics."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation, require
from ferrule.array.manipulation import require_rank
from ferrule.array.size import as_dim, as_shape
from ferrule.nn.arguments import shaped
from ferrule.shapes import Guard, mod
from ferrule.special.reals import as_reals, on_reals
from ferrule.transforms.derivatives import detach


def _unit_rms(x: Array, axes: Any, eps: Any) -> Array:
    return x * (1 / xp.sqrt(xp.mean(x * x, axes, keepdims=True) + eps))


def _standardized(x: Array, axes: Any, eps: Any) -> Array:
    return _unit_rms(x - xp.mean(x, axes, keepdims=True), axes, eps)


def _along(x: Array, axes: range, values: Any, what: str) -> Array:
    """One value for each position on some neighbouring axes of `x`, ready to broadcast against it."""
    values = as_array(shaped(values, x._shape[axes.start : axes.stop], what), x.dtype)
    return values[(..., *[None] * (x.ndim - axes.stop))]


def _affine(x: Array, axes: range, weight: Any, bias: Any) -> Array:
    scaled = x if weight is None else x * _along(x, axes, weight, "the weight")
    return scaled if bias is None else scaled + _along(x, axes, bias, "the bias")


def _last_axes(x: Array, normalized_shape: Any) -> range:
    sizes = x._shape[-1:] if normalized_shape is None else as_shape(normalized_shape)
    require_rank(x, max(len(sizes), 1))
    axes = range(x.ndim - len(sizes), x.ndim)
    shaped(
        x, x._shape[: axes.start] + sizes, "the input", "pass the sizes of its last axes as normalized_shape"
    )
    return axes


@on_reals(1)
def layer_norm(
    x: Array, normalized_shape: Any = None, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Array:
    """Mean 0 and variance 1 over the last axes, which have `normalized_shape`; by default, over the last one."""
    axes = _last_axes(x, normalized_shape)
    return _affine(_standardized(x, axes, eps), axes, weight, bias)


@on_reals(1)
def rms_norm(x: Array, normalized_shape: Any = None, weight: Any = None, eps: Any = 1e-6) -> Array:
    """Root mean square 1 over the last axes, which have `normalized_shape`; by default, over the last one."""
    axes = _last_axes(x, normalized_shape)
    return _affine(_unit_rms(x, axes, eps), axes, weight, None)


_CHANNELS = range(1, 2)


@on_reals(1)
def group_norm(x: Array, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Array:
    """Mean 0 and variance 1 in each group of channels of each example. `x` is `(batch, channels, ...)`."""
    require_rank(x, 2)
    groups, fix = as_dim(num_groups), "use a number of groups that divides the channels"
    require(Guard(0, "<", groups, "there must be a group", fix))
    require(
        Guard(mod(x._shape[1], groups), "==", 0, f"{x._shape[1]} channels must make {groups} groups", fix)
    )
    grouped = xp.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    normal = xp.reshape(_standardized(grouped, range(2, grouped.ndim), eps), x.shape)
    return _affine(normal, _CHANNELS, weight, bias)


@operation
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> tuple[Array, Array, Array]:
    """Normalize each channel of `(batch, channels, ...)`. Gives the result, and the new running mean and variance.

    In `training` it uses the batch's own statistics, and moves the running ones towards them by `momentum`.
    """
    [x], dtype = as_reals(x)
    require_rank(x, 2)
    running_mean = mean = shaped(running_mean, x._shape[1:2], "the running mean")
    running_var = variance = shaped(running_var, x._shape[1:2], "the running variance")
    if training:
        others = (0, *range(2, x.ndim))
        count = math.prod(x.shape[axis] for axis in others)
        require(
            Guard(1, "<", as_dim(count), "a variance needs two values in each channel", "use a larger batch")
        )
        mean, variance = xp.mean(x, others), xp.var(x, others)
        running_mean = _blended(running_mean, mean, momentum)
        running_var = _blended(running_var, variance * (count / (count - 1)), momentum)
    deviation = xp.sqrt(_along(x, _CHANNELS, variance, "the variance") + eps)
    normal = (x - _along(x, _CHANNELS, mean, "the mean")) * (1 / deviation)
    return as_array(_affine(normal, _CHANNELS, weight, bias), dtype), +running_mean, +running_var


def _blended(running: Array, latest: Array, momentum: Any) -> Array:
    [old], dtype = as_reals(running)
    return as_array(old + momentum * (detach(latest) - old), dtype)
