"""Sliding windows over the last axes of an array, from which convolution and pooling are made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.array import namespace as xp
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, require
from ferrule.array.size import as_int
from ferrule.errors import ArgumentError
from ferrule.graph import views
from ferrule.shapes import Dim, Guard, floordiv


class Window(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    padding: tuple[int, int]

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def _each_axis(value: Any, rank: int, what: str, least: int) -> list[int]:
    numbers = [as_int(n, what) for n in (value if isinstance(value, tuple | list) else [value] * rank)]
    if len(numbers) != rank or min(numbers) < least:
        raise ArgumentError(
            f"{what} is {value}", fix=f"give one integer from {least} up, or a tuple of {rank}"
        )
    return numbers


def plan(rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    settings = {"the kernel size": size, "the stride": stride, "the dilation": dilation}
    columns = [_each_axis(value, rank, what, 1) for what, value in settings.items()]
    windows = [
        Window(size, stride, dilation, (0, 0)) for size, stride, dilation in zip(*columns, strict=True)
    ]
    if not isinstance(padding, str):
        widths = _each_axis(padding, rank, "the padding", 0)
        return [w._replace(padding=(n, n)) for w, n in zip(windows, widths, strict=True)]
    if padding == "valid":
        return windows
    if padding == "same" and all(w.stride == 1 for w in windows):
        return [w._replace(padding=((w.span - 1) // 2, w.span // 2)) for w in windows]
    raise ArgumentError(
        f"the padding is {padding!r}, with the stride {stride}",
        fix='use numbers, "valid", or "same" with stride 1',
    )


def unfold(x: Array, windows: Sequence[Window], fill: Any, at: int) -> Array:
    """The last axes of `x` come to count windows. New axes, from `at` on, give the position in a window."""
    if any(any(w.padding) for w in windows):
        widths = [(0, 0)] * (x.ndim - len(windows)) + [w.padding for w in windows]
        x = xp.pad(x, widths, constant_values=fill)
    # One axis at a time takes the sum of the sizes in slices, rather than their product.
    for back, window in enumerate(reversed(windows), 1):
        x = _unfold_axis(x, x.ndim - back, window, at)
    return x


def _unfold_axis(x: Array, axis: int, window: Window, at: int) -> Array:
    why = f"a window that spans {window.span} must fit its padded axis"
    require(Guard(window.span, "<=", x._shape[axis], why, "use more padding, or a smaller kernel"))
    count = floordiv(x._shape[axis] - window.span, window.stride) + 1
    if window.size == window.stride == window.span:  # they tile the axis, so nothing need be copied
        shape = (*x._shape[:axis], count, window.size, *x._shape[axis + 1 :])
        tiles = apply(views.reshape, _slice(x, axis, 0, 1, count * window.size), shape=shape)
        return xp.moveaxis(tiles, axis + 1, at)
    starts = range(0, window.span, window.dilation)
    return xp.stack([_slice(x, axis, start, window.stride, count) for start in starts], at)


def _slice(x: Array, axis: int, start: int, step: int, count: Dim) -> Array:
    """Indexing would clamp the bounds, which are known to be in range, and so obscure the size."""
    axes = [(start, step, count) if i == axis else (0, 1, size) for i, size in enumerate(x._shape)]
    starts, steps, shape = zip(*axes, strict=True)
    return apply(views.slice_, x, starts=starts, steps=steps, shape=shape)
