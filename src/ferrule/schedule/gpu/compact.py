"""`true_positions` on a GPU: a running count tells each element its place."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.dtypes import bool_, int64
from ferrule.graph import ArrayType, Node
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.scans import Scan, scan_lines
from ferrule.schedule.gpu.summaries import Sum
from ferrule.schedule.gpu.workgroups import THREADS, Workgroup
from ferrule.schedule.planner import Planner
from ferrule.shapes import ceildiv, maximum


def lower_true_positions(
    planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]
) -> None:
    [size] = node.args[0].shape
    counts = planner.buffer(ArrayType((size,), int64))
    scan_lines(planner, Scan(Sum(int64, 1), (bool_,), int64), (1, size, 1), operands, counts)
    planner.launch(
        _kernel(), (*operands, counts, *results), (size,), maximum(ceildiv(size, THREADS), 1), size
    )


@functools.cache
def _kernel() -> Verified:
    """Each false element writes one of the zeros, from the end backwards."""
    group = Workgroup()
    mask, counts = group.reads("mask", bool_), group.reads("counts", int64)
    positions, total, [size] = group.writes("positions", int64), group.writes("total", int64), group.sizes(1)
    with group.each_of(size) as at:
        is_true, count = group.load(mask, at), group.load(counts, at)
        group.store(positions, count - 1 + is_true.select(0, size - at), [is_true.select(at, 0)])
        with group.when(at.eq(size - 1)):
            group.store(total, 0, [count])
    with group.when(size.eq(0) & group.lane.eq(0) & group.group.eq(0)):
        group.store(total, 0, [size])
    return group.finish("true_positions")
