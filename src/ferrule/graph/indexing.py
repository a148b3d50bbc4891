"""Primitives that join arrays, or choose elements by the values of other arrays."""

from __future__ import annotations

import numpy as np

from ferrule.dtypes import int64
from ferrule.errors import ArgumentError, Error
from ferrule.graph.node import ArrayType, Data, Primitive, Rules, Typed, shown
from ferrule.shapes import Dim, total
from ferrule.shapes.guards import out_of_range


class Concat(Primitive):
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
        return np.concatenate(parts, axis=axis)


class Check(Primitive):
    """Passes integers through, and fails at run time on one that its consumer couldn't take."""

    can_fail = True

    def failure(self, value: int, size: int) -> Error:
        raise NotImplementedError


class CheckIndex(Check):
    """Indices into an axis of `size`, as `int64` counted from its start."""

    def infer(self, rules: Rules, x: Typed, *, size: Dim) -> ArrayType:
        return ArrayType(x.shape, int64)

    def reference(self, x: Data, *, size: int) -> Data:
        bad = (x < -size) | (x >= size)
        if bad.any():
            raise self.failure(int(x[bad][0]), size)
        x = x.astype(np.int64)
        return np.where(x < 0, x + size, x)

    def failure(self, value: int, size: int) -> Error:
        return out_of_range(value, size)


class CheckExponent(Check):
    """Exponents for an integer power."""

    def infer(self, rules: Rules, x: Typed) -> ArrayType:
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data) -> Data:
        if (x < 0).any():
            raise self.failure(int(x.min()), 0)
        return x

    def failure(self, value: int, size: int) -> Error:
        return ArgumentError(
            f"an integer can't be raised to the negative power {value}", fix="make the base a float"
        )


class Gather(Primitive):
    """`x[i, j, ...]`, for checked indices of one shape into the leading axes."""

    def infer(self, rules: Rules, x: Typed, *indices: Typed) -> ArrayType:
        return ArrayType(indices[0].shape + x.shape[len(indices) :], x.dtype)

    def reference(self, x: Data, *indices: Data) -> Data:
        return np.asarray(x[indices])


concat = Concat("concat")
check_index = CheckIndex("check_index")
check_exponent = CheckExponent("check_exponent")
gather = Gather("gather")
