"""The kernel of `true_positions`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.dtypes import bool_, int64
from ferrule.graph import Node, indexing
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder
from ferrule.ir.verify import Verified
from ferrule.schedule.custom import lowers
from ferrule.schedule.planner import Planner


@lowers(indexing.true_positions)
def _true_positions(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    planner.launch(_kernel(), (*operands, *results), node.args[0].shape, groups=1, work=0)


@functools.cache
def _kernel() -> Verified:
    """Every position is written, and kept only if the count moves on, so no branch is mispredicted."""
    builder = Builder()
    mask = builder.buffer(ir.Buffer("mask", bool_, "read"))
    positions, total = (builder.buffer(ir.Buffer(name, int64, "write")) for name in ("positions", "total"))
    size, count = builder.scalar(int64, "n"), builder.variable(builder.constant(0))
    with builder.loop(0, size) as position:
        builder.store(positions, count, [position])
        count.assign(count + builder.load(mask, position).cast(int64))
    builder.store(total, 0, [count])
    with builder.loop(count, size) as position:
        builder.store(positions, position, [builder.constant(0)])
    return Verified(builder.kernel("true_positions", 1))
