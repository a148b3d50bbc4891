"""The kernels of `sort` and `argsort`: a merge sort of each row, in which no branch depends on the data.

A row is halved as evenly as possible at every level, so two runs that meet differ in length by at most 1.
They can then be merged from both ends at once without a check of bounds, and the two chains of dependent
loads overlap.
"""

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
from ferrule.shapes import product

_COST_EACH = 200


@lowers(ordering.sort, ordering.argsort)
def _sort(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    kernel = _kernel(node.args[0].dtype, node.attrs["descending"], node.primitive is ordering.argsort)
    rows, length = product(node.shape[:-1]), node.shape[-1]
    planner.launch(kernel, (*operands, *results), (length, 2 * length + 1), rows, node.size * _COST_EACH)


@functools.cache
def _kernel(dtype: DType, descending: bool, gives_order: bool) -> Verified:
    sorter = _Sorter(dtype, descending, gives_order)
    count = sorter.read()
    sorter.write(sorter.merge_all(count), count)
    return Verified(sorter.builder.kernel("argsort" if gives_order else "sort", 1))


def bit_length(builder: Builder, number: Value) -> Value:
    bits = builder.variable(builder.constant(0))
    for shift in (32, 16, 8, 4, 2, 1):
        bits.assign(bits + (number >> (bits + shift) > 0).cast(int64) * shift)
    return bits + (number > 0).cast(int64)


def _either(flag: Value, then: Value, otherwise: Value) -> Value:
    """For a flag of 0 or 1. LLVM would turn a `select` in these loops into a branch, mispredicted half the time."""
    return otherwise + ((then - otherwise) & -flag)


class _Sorter:
    """The `scratch` has the keys, and perhaps their positions. Each level merges one half of it into the other."""

    def __init__(self, dtype: DType, descending: bool, gives_order: bool) -> None:
        self.builder = builder = Builder()
        self.descending, self.gives_order = descending, gives_order
        self.source = builder.buffer(ir.Buffer("source", dtype, "read"))
        self.target = builder.buffer(ir.Buffer("target", int64 if gives_order else dtype, "write"))
        self.length, room = builder.scalar(int64, "n"), builder.scalar(int64, "room").expr
        kinds = {"keys": dtype, "positions": int64} if gives_order else {"keys": dtype}
        self.scratch = [builder.buffer(ir.Buffer(name, kind, "shared", room)) for name, kind in kinds.items()]
        self.row = builder.let(ir.Id("group")) * self.length

    def read(self) -> Value:
        """Fill the first half with the keys that aren't NaN, and count them."""
        builder = self.builder
        count = builder.variable(builder.constant(0))
        with builder.loop(0, self.length) as position:
            key = builder.load(self.source, self.row + position)
            for buffer, value in zip(self.scratch, (key, position), strict=False):
                builder.store(buffer, count, [value])
            count.assign(count + key.eq(key).cast(int64))
        return count

    def merge_all(self, count: Value) -> Value:
        """Gives the start of the half that ends up sorted."""
        builder = self.builder
        levels, half = bit_length(builder, count - 1), builder.variable(builder.constant(0))
        with builder.loop(0, levels) as done:
            # Run k starts at `k * count >> level`. That product could overflow, so its remainder is carried.
            level, other = levels - done, self.length - half
            runs = builder.constant(1) << level
            whole, fraction = count >> level, count & (runs - 1)
            start, carried = builder.variable(builder.constant(0)), builder.variable(builder.constant(0))
            with builder.loop(0, runs, 2):
                middle = start + whole + ((carried + fraction) >> level)
                end = start + 2 * whole + ((carried + 2 * fraction) >> level)
                self.merge(half + start, half + middle, half + end, other + start)
                start.assign(end)
                carried.assign((carried + 2 * fraction) & (runs - 1))
            half.assign(other)
        return half

    def merge(self, start: Value, middle: Value, end: Value, to: Value) -> None:
        builder, size = self.builder, end - start
        left, right, last_left, last_right = map(builder.variable, (start, middle, middle - 1, end - 1))
        last = to + size - 1
        with builder.loop(0, size >> 1) as turn:
            swap = self.out_of_order(left, right)
            self.move(_either(swap, right, left), to + turn)
            left.assign(left + 1 - swap)
            right.assign(right + swap)
            swap = self.out_of_order(last_left, last_right)
            self.move(_either(swap, last_left, last_right), last - turn)
            last_left.assign(last_left - swap)
            last_right.assign(last_right - 1 + swap)
        with builder.when((size & 1).eq(1)):
            self.move(_either((left <= last_left).cast(int64), left, right), to + (size >> 1))

    def out_of_order(self, first: Value, second: Value) -> Value:
        a, b = (self.builder.load(self.scratch[0], place) for place in (first, second))
        return (a < b if self.descending else b < a).cast(int64)

    def move(self, source: Value, target: Value) -> None:
        for buffer in self.scratch:
            self.builder.store(buffer, target, [self.builder.load(buffer, source)])

    def write(self, half: Value, count: Value) -> None:
        """The sorted half, and then each NaN in the order that it came."""
        builder = self.builder
        with builder.loop(0, count) as position:
            builder.store(self.target, self.row + position, [builder.load(self.scratch[-1], half + position)])
        place = builder.variable(self.row + count)
        with builder.when(count < self.length), builder.loop(0, self.length) as position:
            key = builder.load(self.source, self.row + position)
            with builder.when(key.ne(key)):
                builder.store(self.target, place, [position if self.gives_order else key])
                place.assign(place + 1)
