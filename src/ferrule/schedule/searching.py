"""The kernel of `search`. Every bisection of a row takes equally many steps, so each lane runs one."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.dtypes import DType, int64
from ferrule.graph import Node, ordering
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder, Value
from ferrule.ir.verify import Verified
from ferrule.schedule.custom import lowers
from ferrule.schedule.planner import Planner
from ferrule.schedule.sorting import bit_length
from ferrule.shapes import ceildiv, estimate, product

_VALUES_EACH = 256
_COST_EACH = 100


@lowers(ordering.search)
def _search(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    *leading, length = node.args[0].shape
    count = product(node.shape[len(leading) :])
    kernel = _kernel(node.args[0].dtype, node.attrs["right"], 16 if estimate(count) >= 8 else 1)
    groups = product(leading) * ceildiv(count, _VALUES_EACH)
    planner.launch(kernel, (*operands, *results), (length, count), groups, node.size * _COST_EACH)


def _precedes(a: Value, b: Value) -> Value:
    return ~(a >= b) & a.eq(a)


def bisect(
    table: ir.Buffer, start: Value, length: Value, steps: Value, value: Value, *, right: bool
) -> Value:
    """The place of `value` in the row at `start`. It takes as many `steps` as `length` has bits."""
    builder = value.builder
    low = builder.variable(start)
    with builder.loop(0, steps) as step:
        half = ((length >> step) + 1) >> 1  # of the places from `low` on that are still possible
        entry = builder.load(table, low + half - 1)
        is_beyond = ~_precedes(value, entry) if right else _precedes(entry, value)
        low.assign(is_beyond.select(low + half, low))
    return low - start


@functools.cache
def _kernel(dtype: DType, right: bool, lanes: int) -> Verified:
    builder = Builder()
    table, values = (builder.buffer(ir.Buffer(name, dtype, "read")) for name in ("table", "values"))
    target = builder.buffer(ir.Buffer("target", int64, "write"))
    length, count = builder.scalar(int64, "n"), builder.scalar(int64, "n")
    group, blocks = builder.let(ir.Id("group")), (count + (_VALUES_EACH - 1)) // _VALUES_EACH
    row, start, steps = group // blocks, group % blocks * _VALUES_EACH, bit_length(builder, length)
    with builder.loop(
        start + builder.let(ir.Id("local")), count.min(start + _VALUES_EACH), lanes
    ) as position:
        value = builder.load(values, row * count + position)
        found = bisect(table, row * length, length, steps, value, right=right)
        builder.store(target, row * count + position, [found])
    return Verified(builder.kernel("search", lanes))
