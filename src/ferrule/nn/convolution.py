"""Convolution and pooling, of arrays laid out as `(batch, channels, *space)`."""

from __future__ import annotations

import math
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation, require
from ferrule.array.manipulation import require_rank
from ferrule.array.size import as_int
from ferrule.dtypes.promotion import integer_range
from ferrule.errors import ArgumentError, RankError
from ferrule.graph import shown
from ferrule.nn.arguments import shaped
from ferrule.nn.windows import Window, plan, unfold
from ferrule.shapes import Guard, mod


def _convolve(rank: int, x: Array, weight: Array, bias: Any, settings: tuple[Any, ...], groups: int) -> Array:
    """For each group, one matrix product: its filters, times the windows of the whole batch as columns."""
    if x.ndim == rank + 1:
        return xp.squeeze(_convolve(rank, x[None], weight, bias, settings, groups), 0)
    groups = as_int(groups, "groups")
    _check_channels(rank, x, weight, groups)
    outputs, inputs, *kernel = weight.shape
    windows = plan(rank, kernel, *settings)
    grouped = xp.reshape(xp.moveaxis(x, 1, 0), (groups, inputs, x.shape[0], *x.shape[2:]))
    patches = unfold(grouped, windows, fill=0, at=2)
    depth, places = inputs * math.prod(w.size for w in windows), patches.shape[2 + rank :]
    filters = xp.reshape(weight, (groups, outputs // groups, depth))
    product = filters @ xp.reshape(patches, (groups, depth, math.prod(places)))
    if bias is not None:
        product = product + xp.reshape(shaped(bias, weight._shape[:1], "the bias"), (*filters.shape[:2], 1))
    return xp.moveaxis(xp.reshape(product, (outputs, *places)), 0, 1)


def _check_channels(rank: int, x: Array, weight: Array, groups: int) -> None:
    shapes = f"the input is {shown(x._shape)} and the weight {shown(weight._shape)}"
    fix = "lay them out as (batch, channels, *space) and (outputs, channels // groups, *kernel)"
    for array in (x, weight):
        if array.ndim != rank + 2:
            raise RankError(
                f"{shapes}; both need {rank + 2} axes", expected=rank + 2, actual=array.ndim, fix=fix
            )
    if groups < 1:
        raise ArgumentError(f"groups is {groups}", fix="use 1 or more")
    require(Guard(x._shape[1], "==", weight._shape[1] * groups, f"{shapes}, whose channels must match", fix))
    why = f"{weight._shape[0]} outputs must make {groups} groups"
    require(Guard(mod(weight._shape[0], groups), "==", 0, why, "use a number of groups that divides them"))


@operation
def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """Correlate `(batch, channels, length)` with filters `(outputs, channels // groups, size)`."""
    return _convolve(1, as_array(x), as_array(weight), bias, (stride, padding, dilation), groups)


@operation
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """Correlate `(batch, channels, height, width)` with filters `(outputs, channels // groups, rows, columns)`."""
    return _convolve(2, as_array(x), as_array(weight), bias, (stride, padding, dilation), groups)


def _pooling(rank: int, x: Array, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    require_rank(x, rank)
    windows = plan(rank, size, size if stride is None else stride, padding, dilation)
    if any(max(w.padding) > w.span // 2 for w in windows):
        raise ArgumentError(f"the padding {padding} is over half a window", fix="use less padding")
    return windows


def _max_pool(rank: int, x: Array, *settings: Any) -> Array:
    lowest = -math.inf if x.dtype.kind in "fc" else integer_range(x.dtype)[0]
    lowest = xp.finfo(x).min if x.dtype._is_bounded else lowest
    return xp.max(unfold(x, _pooling(rank, x, *settings), fill=lowest, at=0), range(rank))


def _avg_pool(rank: int, x: Array, size: Any, stride: Any, padding: Any, count_include_pad: bool) -> Array:
    windows = _pooling(rank, x, size, stride, padding, 1)

    def means(values: Array) -> Array:
        return xp.mean(unfold(values, windows, fill=0, at=0), range(rank))

    return means(x) if count_include_pad else means(x) / means(xp.ones(x.shape[-rank:], x.dtype))


@operation
def max_pool1d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Array:
    """The greatest element of each window along the last axis. By default the stride is the window's size."""
    return _max_pool(1, as_array(x), kernel_size, stride, padding, dilation)


@operation
def max_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Array:
    """The greatest element of each window over the last two axes. By default the stride is the window's size."""
    return _max_pool(2, as_array(x), kernel_size, stride, padding, dilation)


@operation
def avg_pool1d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, *, count_include_pad: bool = True
) -> Array:
    """The mean of each window along the last axis. By default the stride is the window's size."""
    return _avg_pool(1, as_array(x), kernel_size, stride, padding, count_include_pad)


@operation
def avg_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, *, count_include_pad: bool = True
) -> Array:
    """The mean of each window over the last two axes. By default the stride is the window's size."""
    return _avg_pool(2, as_array(x), kernel_size, stride, padding, count_include_pad)
