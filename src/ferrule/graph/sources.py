"""Primitives with no operands: inputs, constants, and arrays made from sizes."""

from __future__ import annotations

import numpy as np

from ferrule.dtypes import DType, as_dtype, int64
from ferrule.dtypes.promotion import integer_range
from ferrule.graph.literal import Data, Literal
from ferrule.graph.node import ArrayType, Node, Primitive, Rules
from ferrule.shapes import Dim, Guard, Shape, Symbol
from ferrule.shapes.evaluate import INT64_MAX


class Input(Primitive):
    """A value given at each call. With `number`, it is a Python number of that type rather than an array.

    A Python `int` also gives its value to `symbol`, so that sizes can depend on it.
    """

    def infer(
        self,
        rules: Rules,
        *,
        name: str,
        shape: Shape,
        dtype: DType,
        number: type | None = None,
        symbol: Symbol | None = None,
    ) -> ArrayType:
        return ArrayType(shape, dtype)


class Constant(Primitive):
    def infer(self, rules: Rules, *, value: Literal) -> ArrayType:
        return ArrayType(value.data.shape, as_dtype(value.data.dtype))

    def reference(self, *, value: Literal) -> Data:
        return value.data


class Iota(Primitive):
    """The integers from 0 up to `size`."""

    def infer(self, rules: Rules, *, size: Dim) -> ArrayType:
        return ArrayType(rules.sizes((size,)), int64)

    def reference(self, *, size: int) -> Data:
        return np.arange(size, dtype=np.int64)


class SizeValue(Primitive):
    """A size as an `int64` scalar, whose value `fits` (the dtype that it is about to become) must hold."""

    def infer(self, rules: Rules, *, size: Dim, fits: DType = int64) -> ArrayType:
        rules.defined(size)
        if not isinstance(size, int | Symbol) and max(map(abs, size.interval)) > INT64_MAX:
            rules.require(Guard(size, "exists"))  # a kernel would let it wrap round
        if integer_range(fits) != integer_range(int64):
            rules.require(Guard(size, "fits", dtype=fits))
        return ArrayType((), int64)

    def reference(self, *, size: int, fits: DType = int64) -> Data:
        return np.asarray(size, dtype=np.int64)


input_ = Input("input")
constant = Constant("constant")
iota = Iota("iota")
size_value = SizeValue("size_value")


def scalar_of(node: Node) -> Data | None:
    """The value of a constant scalar."""
    return node.attrs["value"].data if node.primitive is constant and not node.shape else None
