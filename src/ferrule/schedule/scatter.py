"""The kernel of `scatter`. Rows are written in order, and only their columns are shared out."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.dtypes import DType, int64
from ferrule.dtypes.promotion import real_part
from ferrule.graph import Node, indexing
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder, Value
from ferrule.ir.verify import Verified
from ferrule.schedule import cost
from ferrule.schedule.custom import lowers
from ferrule.schedule.planner import Planner
from ferrule.shapes import ceildiv, estimate, product

_COLUMNS_EACH = 256


@lowers(indexing.scatter)
def _scatter(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    in_order(planner, node, operands, results, 8)


def in_order(
    planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int], lanes: int
) -> None:
    axes, rows = len(operands) - 2, node.args[2].size
    columns = product(node.shape[axes:]) * (2 if node.dtype.kind == "c" else 1)
    kernel = _kernel(real_part(node.dtype), axes, node.attrs["mode"], lanes if estimate(columns) >= 8 else 1)
    planner.copy(operands[0], results[0])
    sizes, groups = (rows, columns, *node.shape[1:axes]), ceildiv(columns, _COLUMNS_EACH)
    planner.launch(kernel, (*results, *operands[1:]), sizes, groups, rows * columns * 3 * cost.LOAD)


def place_of(indices: Sequence[ir.Buffer], sizes: Sequence[Value], row: Value) -> Value:
    """The row of the target that this row of the values goes to. The first axis needs no size."""
    place = row.builder.load(indices[0], row)
    for index, size in zip(indices[1:], sizes, strict=True):
        place = place * size + row.builder.load(index, row)
    return place


@functools.cache
def _kernel(dtype: DType, axes: int, mode: str, lanes: int) -> Verified:
    builder = Builder()
    target = builder.buffer(ir.Buffer("target", dtype, "read_write"))
    values = builder.buffer(ir.Buffer("values", dtype, "read"))
    indices = [builder.buffer(ir.Buffer(f"index{axis}", int64, "read")) for axis in range(axes)]
    rows, columns, *sizes = (builder.scalar(int64, "n") for _ in range(axes + 1))
    start = builder.let(ir.Id("group")) * _COLUMNS_EACH
    lane, stop = builder.let(ir.Id("local")), columns.min(start + _COLUMNS_EACH)
    with builder.loop(0, rows) as row:
        place = place_of(indices, sizes, row)
        with builder.loop(start + lane, stop, lanes) as column:
            value, at = builder.load(values, row * columns + column), place * columns + column
            builder.store(target, at, [builder.load(target, at) + value if mode == "add" else value])
    return Verified(builder.kernel("scatter", lanes))
