"""`scatter` on a GPU, where rows with equal indices mustn't race.

A stable sort of the indices brings such rows together, in order, and one thread for each column takes the whole
run. It adds a short run one row at a time, as the CPU does. In a long run it finds whole blocks already summed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from ferrule.dtypes import DType, int64
from ferrule.dtypes.promotion import real_part
from ferrule.graph import ArrayType, Node
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.sorting import sort_rows
from ferrule.schedule.gpu.workgroups import THREADS, Workgroup, divide, machine_of
from ferrule.schedule.planner import Planner
from ferrule.schedule.scatter import in_order, place_of
from ferrule.shapes import Dim, ceildiv, floordiv, product, proves_at_most

#: So few rows are written one after the other in less time than it takes to sort them.
_FEW_ROWS = 32
#: The rows in a block of each level.
_SPANS = (1, 256, 256 * 128)


def lower_scatter(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    (source, values, *indices), [target] = operands, results
    rows, dtype, adds = node.args[2].size, real_part(node.dtype), node.attrs["mode"] == "add"
    if proves_at_most(rows, _FEW_ROWS):
        return in_order(planner, node, operands, results, THREADS)
    columns = product(node.shape[len(indices) :]) * (2 if node.dtype.kind == "c" else 1)

    def launch(kernel: Verified, buffers: Sequence[int], count: Dim, *sizes: Dim) -> None:
        planner.launch(kernel, buffers, (count, *sizes), ceildiv(count, THREADS), count)

    def new(length: Dim, dtype: DType) -> int:
        return planner.buffer(ArrayType((length,), dtype))

    planner.copy(source, target)
    places = new(rows, int64) if indices[1:] else indices[0]
    if indices[1:]:
        launch(_places_kernel(len(indices)), (*indices, places), rows, *node.shape[1 : len(indices)])
    has_atomics = dtype.itemsize == 4 or (dtype.itemsize == 8 and machine_of(planner).atomics64)
    if adds and dtype.kind != "f" and has_atomics:
        return launch(_atomic_kernel(dtype), (target, values, places), rows * columns, columns)
    runs = [new(rows, int64), new(rows, int64)]
    sort_rows(planner, places, runs)
    sums: list[int] = []
    for block in (block for block in _SPANS[1:] if adds and not proves_at_most(rows, block - 1)):
        count = floordiv(rows, block) * columns
        sums.append(new(count, dtype))
        launch(_block_kernel(dtype, len(sums) - 1), (values, *runs, *sums), count, rows, columns)
    kernel = _add_kernel(dtype, len(sums)) if adds else _set_kernel(dtype)
    launch(kernel, (values, *runs, *sums, target), rows * columns, rows, columns)


@functools.cache
def _places_kernel(axes: int) -> Verified:
    group = Workgroup()
    indices = [group.reads(f"index{axis}", int64) for axis in range(axes)]
    places, (rows, *sizes) = group.writes("places", int64), group.sizes(axes)
    with group.each_of(rows) as row:
        group.store(places, row, [place_of(indices, sizes, row)])
    return group.finish("scatter_places")


@functools.cache
def _atomic_kernel(dtype: DType) -> Verified:
    """Integers have the same sum in any order."""
    group = Workgroup()
    target = group.buffer(ir.Buffer("target", dtype, "read_write"))
    values, places, (count, columns) = (
        group.reads("values", dtype),
        group.reads("places", int64),
        group.sizes(2),
    )
    with group.each_of(count) as at:
        row, column = divide(at, columns)
        group.atomic("add", target, group.load(places, row) * columns + column, group.load(values, at))
    return group.finish("scatter_count")


class _Runs(Workgroup):
    """The rows in the order of their places. A *turn* is a position in that order."""

    def __init__(self, dtype: DType, levels: int, access: Literal["write", "read_write"]) -> None:
        super().__init__()
        self.values = self.reads("values", dtype)
        self.places, self.order = self.reads("places", int64), self.reads("order", int64)
        self.sums = [self.reads(f"sums{level}", dtype) for level in range(levels)]
        self.target = self.buffer(ir.Buffer("target", dtype, access))
        self.count, self.rows, self.columns = self.sizes(3)

    def goes_to(self, turn: Value, place: Value) -> Value:
        within = turn.min(self.rows - 1).max(0)
        return within.eq(turn) & self.load(self.places, within).eq(place)

    def value(self, turn: Value, column: Value, level: int = 0) -> Value:
        """That of the row at `turn`, or above level 0 the sum of the block that starts there."""
        if level:
            return self.load(self.sums[level - 1], divide(turn, _SPANS[level])[0] * self.columns + column)
        return self.load(self.values, self.load(self.order, turn) * self.columns + column)


@functools.cache
def _set_kernel(dtype: DType) -> Verified:
    runs = _Runs(dtype, 0, "write")
    with runs.each_of(runs.count) as at:
        turn, column = divide(at, runs.columns)
        place = runs.load(runs.places, turn)
        with runs.when(~runs.goes_to(turn + 1, place)):
            runs.store(runs.target, place * runs.columns + column, [runs.value(turn, column)])
    return runs.finish("scatter_set")


@functools.cache
def _block_kernel(dtype: DType, level: int) -> Verified:
    """Sum what `level` has into blocks of the next, wherever a block lies within one run."""
    runs, step, span = _Runs(dtype, level, "write"), _SPANS[level], _SPANS[level + 1]
    with runs.each_of(runs.count) as at:
        block, column = divide(at, runs.columns)
        start = block * span
        with runs.when(runs.goes_to(start + (span - 1), runs.load(runs.places, start))):
            total = runs.variable(runs.value(start, column, level))
            with runs.loop(start + step, start + span, step) as turn:
                total.assign(total + runs.value(turn, column, level))
            runs.store(runs.target, at, [total])
    return runs.finish("scatter_blocks")


@functools.cache
def _add_kernel(dtype: DType, levels: int) -> Verified:
    runs = _Runs(dtype, levels, "read_write")
    with runs.each_of(runs.count) as at:
        start, column = divide(at, runs.columns)
        place = runs.load(runs.places, start)
        with runs.when(~runs.goes_to(start - 1, place)):
            turn, total = (
                runs.variable(start),
                runs.variable(runs.load(runs.target, place * runs.columns + column)),
            )
            # Up to the largest blocks, each step as far as the next boundary, and then down again.
            for level, climbs in [
                *((i, True) for i in range(levels)),
                *((i, False) for i in range(levels, -1, -1)),
            ]:
                with runs.until() as stop:
                    stop(~runs.goes_to(turn + (_SPANS[level] - 1), place))
                    if climbs:
                        stop((turn & _SPANS[level + 1] - 1).eq(0))
                    total.assign(total + runs.value(turn, column, level))
                    turn.assign(turn + _SPANS[level])
            runs.store(runs.target, place * runs.columns + column, [total])
    return runs.finish("scatter_add")
