"""Primitives that join arrays, or choose elements by the values of other arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ferrule.dtypes import DType, int64
from ferrule.dtypes.promotion import integer_range
from ferrule.errors import ArgumentError, Error, OutOfRangeError
from ferrule.graph import views
from ferrule.graph.elementwise import choose
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Tangent, Typed, full, shown
from ferrule.graph.opaque import Opaque
from ferrule.graph.sources import iota
from ferrule.shapes import Dim, Shape, total
from ferrule.shapes.guards import number_overflow, out_of_range


class Concat(Primitive):
    linear = True

    def infer(self, rules: Rules, *parts: Typed, axis: int) -> ArrayType:
        def why() -> str:
            shapes = ", ".join(list(dict.fromkeys(shown(part.shape) for part in parts))[:4])
            return f"shapes {shapes} must match on every axis but {axis}"

        shape = list(parts[0].shape)
        for part in parts[1:]:
            for i, size in enumerate(part.shape):
                if i != axis:
                    shape[i] = rules.same(shape[i], size, why, "join along the axis where they differ")
        shape[axis] = total(part.shape[axis] for part in parts)
        return ArrayType(tuple(shape), parts[0].dtype)

    def reference(self, *parts: Data, axis: int) -> Data:
        # Left to itself, NumPy lets a broadcast part talk it into column-major order, and transposes the rest.
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return np.concatenate(parts, axis=axis, out=np.empty(shape, parts[0].dtype))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        axis, parts = node.attrs["axis"], []
        starts: list[Dim] = [0] * len(node.shape)
        for part in node.args:
            parts.append(
                views.slice_(cotangent, starts=tuple(starts), steps=(1,) * len(starts), shape=part.shape)
            )
            starts[axis] += part.shape[axis]
        return parts

    def batch(self, size: Dim, *parts: Node, axis: int) -> Node:
        return self(*parts, axis=axis + 1)


class Check(Primitive):
    """Passes integers through, and fails at run time on one that its consumer couldn't take."""

    can_fail = True

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def batch(self, batch: Dim, x: Node, /, **attrs: Any) -> Node:
        return self(x, **attrs)


class CheckIndex(Check):
    """Indices into an axis of `size`, as `int64` counted from its start."""

    def infer(self, rules: Rules, x: Typed, *, size: Dim) -> ArrayType:
        return ArrayType(x.shape, int64)

    def reference(self, x: Data, *, size: int) -> Data:
        bad = (x < -size) | (x >= size)
        if bad.any():
            raise out_of_range(int(x[bad][0]), size)
        x = x.astype(np.int64)
        return np.where(x < 0, x + size, x)

    def failure(self, node: Node, first: int, second: int) -> Error:
        return out_of_range(first % (1 << 64) if node.args[0].dtype.kind == "u" else first, second)


class CheckLabel(Check):
    """Numbers of classes, of which there are `size`. Unlike an index, a label can't count from the end."""

    def infer(self, rules: Rules, x: Typed, *, size: Dim) -> ArrayType:
        rules.kind(x.dtype, "iu")
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data, *, size: int) -> Data:
        if (bad := (x < 0) | (x >= size)).any():
            raise _no_such_class(int(x[bad][0]), size)
        return x

    def failure(self, node: Node, first: int, second: int) -> Error:
        return _no_such_class(first % (1 << 64) if node.dtype.kind == "u" else first, second)


def _no_such_class(label: int, size: int) -> Error:
    return OutOfRangeError(
        f"label {label} is out of range for {size} classes",
        index=label,
        size=size,
        fix=f"number the classes from 0 to {size - 1}",
    )


class CheckFits(Check):
    """A Python `int` or `float` that is about to become the integer `dtype`, and may neither wrap nor saturate."""

    def infer(self, rules: Rules, x: Typed, *, dtype: DType) -> ArrayType:
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data, *, dtype: DType) -> Data:
        low, high = integer_range(dtype)
        for value in x.ravel().tolist():
            if not low - 1 < value < high + 1:
                raise _misfit(value, dtype)
        return x

    def failure(self, node: Node, first: int, second: int) -> Error:
        return _misfit(math.nan if second else first, node.attrs["dtype"])


def _misfit(value: Any, dtype: DType) -> Error:
    if math.isnan(value):
        return ArgumentError(f"NaN can't become {dtype}", fix="use a floating dtype")
    return number_overflow(value, dtype)


class CheckSign(Check):
    """Integers that mustn't be negative."""

    def __init__(self, name: str, complaint: str, fix: str) -> None:
        super().__init__(name)
        self.complaint = complaint
        self.fix = fix

    def infer(self, rules: Rules, x: Typed) -> ArrayType:
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data) -> Data:
        if (x < 0).any():
            raise self._error(int(x[x < 0][0]))
        return x

    def failure(self, node: Node, first: int, second: int) -> Error:
        return self._error(first)

    def _error(self, value: int) -> Error:
        return ArgumentError(self.complaint.format(value), fix=self.fix)


class Gather(Primitive):
    """`x[i, j, ...]`, for checked indices of one shape into the leading axes."""

    def infer(self, rules: Rules, x: Typed, *indices: Typed) -> ArrayType:
        return ArrayType(indices[0].shape + x.shape[len(indices) :], x.dtype)

    def reference(self, x: Data, *indices: Data) -> Data:
        return np.asarray(x[indices])

    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        return node.with_args([tangents[0], *node.args[1:]])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        x, *indices = node.args
        return [scatter(x.like(0), cotangent, *indices, mode="add")]

    def batch(self, size: Dim, x: Node, *indices: Node) -> Node:
        return self(x, positions_along(0, indices[0].shape), *indices)


class Scatter(Primitive):
    """`x`, with `values` set at or added to `x[i, j, ...]`, in order: of repeated indices, the last is set."""

    def infer(
        self, rules: Rules, x: Typed, values: Typed, *indices: Typed, mode: Literal["set", "add"]
    ) -> ArrayType:
        rules.kind(x.dtype, "biufc" if mode == "set" else "iufc")
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data, values: Data, *indices: Data, mode: str) -> Data:
        return self.overwrite(np.array(x, order="C"), values, *indices, mode=mode)

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return bool(attrs["mode"] == "add")

    def overwrite(self, x: Data, values: Data, *indices: Data, mode: str) -> Data:
        # With flat indices, NumPy's order doesn't depend on anyone's strides.
        rows = values.reshape(indices[0].size, *x.shape[len(indices) :])
        if mode == "add":
            np.add.at(x, tuple(map(np.ravel, indices)), rows)
        else:
            x[tuple(map(np.ravel, indices))] = np.ascontiguousarray(rows)
        return x

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        x, values, *indices = node.args
        return node.with_args([tangents[0] or x.like(0), tangents[1] or values.like(0), *indices])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        x, values, *indices = node.args
        taken = gather(cotangent, *indices)
        if node.attrs["mode"] == "add":
            return [cotangent, taken]
        turns = views.reshape(iota(size=indices[0].size), shape=indices[0].shape)
        board = full(ArrayType(x.shape[: len(indices)], int64), 0)
        kept = gather(scatter(board, turns, *indices, mode="set"), *indices).eq(turns)
        kept = views.reshape(kept, shape=turns.shape + (1,) * (len(values.shape) - len(turns.shape)))
        cleared = node.with_args([cotangent, values.like(0), *indices])
        return [cleared, choose(views.broadcast(kept, shape=taken.shape), taken, 0)]

    def batch(self, size: Dim, x: Node, values: Node, *indices: Node, mode: str) -> Node:
        return self(x, values, positions_along(0, indices[0].shape), *indices, mode=mode)


class TruePositions(Opaque):
    """Where a flat mask is true, padded with zeros to its length; and how many such places there are."""

    def infer_all(self, rules: Rules, mask: Typed) -> list[ArrayType]:
        return [ArrayType(mask.shape, int64), ArrayType((), int64)]

    def reference_all(self, mask: Data) -> list[Data]:
        found = np.flatnonzero(mask)
        return [
            np.concatenate([found, np.zeros(len(mask) - len(found), np.int64)]),
            np.array(len(found), np.int64),
        ]


def positions_along(axis: int, shape: Shape) -> Node:
    """For each element of an array of `shape`, its position along `axis`."""
    column = views.reshape(iota(size=shape[axis]), shape=(shape[axis], *[1] * (len(shape) - axis - 1)))
    return views.broadcast(column, shape=shape)


concat = Concat("concat")
check_index = CheckIndex("check_index")
check_label = CheckLabel("check_label")
check_fits = CheckFits("check_fits")
check_exponent = CheckSign(
    "check_exponent", "an integer can't be raised to the negative power {}", "make the base a float"
)
check_count = CheckSign(
    "check_count",
    "a count of repeats, or a bin, can't be negative, and one is {}",
    "use integers of 0 or more, with a sum that fits in int64",
)
gather = Gather("gather")
scatter = Scatter("scatter")
true_positions = TruePositions("true_positions")
