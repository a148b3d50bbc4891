"""Primitives that sort and search along the last axis. Ties keep their order, and NaN always comes last."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.dtypes import int64
from ferrule.graph import views
from ferrule.graph.indexing import gather, positions_along
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Tangent, Typed
from ferrule.shapes import Dim


class Ordering(Primitive):
    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def batch(self, size: Dim, x: Node, *, descending: bool) -> Node:
        return self(x, descending=descending)


class Argsort(Ordering):
    def infer(self, rules: Rules, x: Typed, *, descending: bool) -> ArrayType:
        rules.kind(x.dtype, "biuf")
        return ArrayType(x.shape, int64)

    def reference(self, x: Data, *, descending: bool) -> Data:
        return np.argsort(_mirrored(x) if descending else x, kind="stable").astype(np.int64, copy=False)


class Sort(Ordering):
    def infer(self, rules: Rules, x: Typed, *, descending: bool) -> ArrayType:
        rules.kind(x.dtype, "biuf")
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data, *, descending: bool) -> Data:
        # NumPy's unstable sort is several times faster, and only signs could show that ties have moved.
        if x.dtype.kind == "f" and (np.isnan(x).any() or np.signbit(x[x == 0]).any()):
            return np.take_along_axis(x, argsort.reference(x, descending=descending), -1)
        return np.sort(x)[..., :: -1 if descending else 1]

    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        order = argsort(*node.args, **node.attrs)
        rows = (positions_along(axis, node.shape) for axis in range(len(node.shape) - 1))
        return gather(tangents[0], *rows, order)


class Search(Primitive):
    """How many elements of a sorted row are less than each value, or with `right` not greater.

    The leading axes of `table` are also the leading axes of `values`.
    """

    def infer(self, rules: Rules, table: Typed, values: Typed, *, right: bool) -> ArrayType:
        rules.kind(table.dtype, "biuf")
        return ArrayType(values.shape, int64)

    def reference(self, table: Data, values: Data, *, right: bool) -> Data:
        found = np.empty(values.shape, np.int64)
        for row in np.ndindex(table.shape[:-1]):
            found[row] = np.searchsorted(table[row], values[row], "right" if right else "left")
        return found

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def batch(self, size: Dim, table: Node, values: Node, *, right: bool) -> Node:
        # A kernel's operands are in memory, so a table that the whole batch shares mustn't be repeated.
        shared = table.primitive is views.broadcast and table.args[0].shape == table.shape[-1:]
        return self(table.args[0] if shared else table, values, right=right)


def _mirrored(x: Data) -> Data:
    """The order reversed, with NaN still NaN and no overflow."""
    return -x if x.dtype.kind == "f" else ~x


argsort = Argsort("argsort")
sort = Sort("sort")
search = Search("search")
