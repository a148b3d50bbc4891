"""`search` on a GPU: a thread for each value."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.dtypes import DType, int64
from ferrule.graph import Node
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.workgroups import THREADS, Workgroup, divide
from ferrule.schedule.planner import Planner
from ferrule.schedule.searching import bisect
from ferrule.schedule.sorting import bit_length
from ferrule.shapes import ceildiv, product


def lower_search(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    *leading, length = node.args[0].shape
    sizes = length, product(node.shape[len(leading) :]), node.size
    kernel = _kernel(node.args[0].dtype, node.attrs["right"])
    planner.launch(kernel, (*operands, *results), sizes, ceildiv(node.size, THREADS), node.size)


@functools.cache
def _kernel(dtype: DType, right: bool) -> Verified:
    group = Workgroup()
    table, values = group.reads("table", dtype), group.reads("values", dtype)
    target, (length, count, total) = group.writes("target", int64), group.sizes(3)
    with group.each_of(total) as at:
        start, steps = divide(at, count)[0] * length, bit_length(group, length)
        group.store(target, at, [bisect(table, start, length, steps, group.load(values, at), right=right)])
    return group.finish("search")
