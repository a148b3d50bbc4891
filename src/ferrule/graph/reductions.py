"""Primitives that combine many elements into one: reductions and the matrix product."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.dtypes import DType
from ferrule.dtypes.promotion import integer_range
from ferrule.graph import elementwise, views
from ferrule.graph.elementwise import choose, conj, total
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Tangent, Typed, shown
from ferrule.graph.scans import product_of_others
from ferrule.shapes import Dim, Guard, product

#: Below this many terms, adding in order is as accurate as NumPy's pairwise blocks.
_SHORT_SUM = 128
#: BLAS adds a vector's products in order, which in single precision drifts beyond this many.
_LONG_PRODUCT = 1 << 16


class Reduction(Primitive):
    """Combine along sorted `axes`, which the result lacks."""

    def __init__(self, name: str, combine: elementwise.Elementwise, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.combine = combine
        self.ufunc = ufunc

    def identity(self, dtype: DType) -> Any:
        """The value that changes nothing when it is combined."""
        if self.ufunc.identity is not None:
            return self.ufunc.identity
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else integer_range(dtype)
        return low if self.ufunc is np.maximum else high

    def infer(self, rules: Rules, x: Typed, *, axes: tuple[int, ...]) -> ArrayType:
        rules.kind(x.dtype, self.combine.kinds)
        for axis in axes if self.ufunc.identity is None else ():
            why = f"axis {axis} of {shown(x.shape)} must not be empty"
            rules.require(Guard(0, "<", x.shape[axis], why, "handle the empty case before reducing"))
        return ArrayType(tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)

    def reference(self, x: Data, *, axes: tuple[int, ...]) -> Data:
        return np.asarray(self.ufunc.reduce(x, axis=axes, dtype=x.dtype))

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def batch(self, size: Dim, x: Node, *, axes: tuple[int, ...]) -> Node:
        return self(x, axes=tuple(axis + 1 for axis in axes))


def spread(reduced: Node, node: Node) -> Node:
    """Something shaped as a reduction's result, repeated along the axes that were reduced."""
    shape = node.args[0].shape
    kept = tuple(1 if axis in node.attrs["axes"] else size for axis, size in enumerate(shape))
    return views.broadcast(views.reshape(reduced, shape=kept), shape=shape)


class Extreme(Reduction):
    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        """Elements that tie share the derivative equally."""
        [x], axes = node.args, node.attrs["axes"]
        chosen = x.eq(spread(node, node))
        ties = sum_(choose(chosen, x.like(1), 0), axes=axes)
        return elementwise.scale(sum_(choose(chosen, tangents[0], 0), axes=axes), 1 / ties)


class Peak(Reduction):
    """The greatest element, or `-inf` of none, with no derivative: the shift that steadies a softmax."""

    def infer(self, rules: Rules, x: Typed, *, axes: tuple[int, ...]) -> ArrayType:
        rules.kind(x.dtype, "f")
        return ArrayType(tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)

    def reference(self, x: Data, *, axes: tuple[int, ...]) -> Data:
        return np.asarray(np.max(x, axis=axes, initial=-math.inf))

    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        return None


class Sum(Reduction):
    linear = True

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        return [spread(cotangent, node)]

    def reference(self, x: Data, *, axes: tuple[int, ...]) -> Data:
        count = math.prod(x.shape[axis] for axis in axes)
        if x.dtype.kind not in "fc" or count <= _SHORT_SUM:
            return super().reference(x, axes=axes)
        # NumPy adds pairwise only along the axis that is contiguous in memory; elsewhere it drifts.
        wide = np.result_type(x.dtype, np.float64)
        if wide != x.dtype:
            return np.asarray(np.sum(x, axis=axes, dtype=wide), x.dtype)
        rows = np.ascontiguousarray(np.moveaxis(x, axes, range(-len(axes), 0)))
        return np.asarray(rows.reshape(*rows.shape[: -len(axes)], count).sum(axis=-1))


class Product(Reduction):
    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        """Each slope is the product of the other elements, found without division so that it is exact at zeros."""
        [x], axes = node.args, node.attrs["axes"]
        order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
        shape = (*node.shape, product(x.shape[axis] for axis in axes))
        rows, changes = (views.reshape(views.permute(y, axes=order), shape=shape) for y in (x, tangents[0]))
        return sum_(elementwise.scale(changes, product_of_others(rows)), axes=(len(node.shape),))


class Matmul(Primitive):
    """`(..., m, k) @ (..., k, n)`, with the same leading axes on both sides."""

    def infer(self, rules: Rules, a: Typed, b: Typed) -> ArrayType:
        rules.same(
            a.shape[-1],
            b.shape[-2],
            lambda: (
                f"in {shown(a.shape)} @ {shown(b.shape)}, the columns on the left must match the rows on the right"
            ),
            "transpose an operand with .mT, or correct its size",
        )
        return ArrayType((*a.shape[:-1], b.shape[-1]), a.dtype)

    def reference(self, a: Data, b: Data) -> Data:
        if a.shape[-1] > _LONG_PRODUCT and a.dtype.char in "fF":
            return np.asarray(np.matmul(a, b, dtype=np.result_type(a, np.float64)), a.dtype)
        return np.asarray(a @ b)

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        (a, b), (da, db) = node.args, tangents
        return total([da and self(da, b), db and self(a, db)])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        a, b = node.args
        if all(linear):
            return super().transpose(node, cotangent, linear)
        return [self(cotangent, _adjoint(b)), None] if linear[0] else [None, self(_adjoint(a), cotangent)]

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def batch(self, size: Dim, a: Node, b: Node) -> Node:
        return self(a, b)


def _adjoint(x: Node) -> Node:
    *batch, rows, columns = range(len(x.shape))
    return views.permute(conj(x), axes=(*batch, columns, rows))


sum_ = Sum("sum", elementwise.add, np.add)
prod = Product("prod", elementwise.multiply, np.multiply)
max_ = Extreme("max", elementwise.maximum, np.maximum)
peak = Peak("peak", elementwise.maximum, np.maximum)
min_ = Extreme("min", elementwise.minimum, np.minimum)
any_ = Reduction("any", elementwise.or_, np.logical_or)
all_ = Reduction("all", elementwise.and_, np.logical_and)
matmul = Matmul("matmul")
