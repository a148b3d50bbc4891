"""Attention on the CPU. Each lane is one query, so keys and values are read in place, and no sum crosses lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value, Variable
from ferrule.schedule.access import extent
from ferrule.schedule.attention import Attention
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.plan import Launch
from ferrule.schedule.points import Point, PointWriter
from ferrule.schedule.softmax import RunningSoftmax
from ferrule.schedule.terms import Term, dependencies, index_term
from ferrule.schedule.writer import KernelWriter
from ferrule.shapes import Dim, Symbol, ceildiv, estimate, product

#: The values of one block of keys stay in the first-level cache while each of their columns is summed.
_BLOCK_BYTES = 18 << 10
_RUN = 4


def lower_attention(form: Attention, machine: Machine) -> Launch:
    return _Kernel(form, machine).write()


class _Kernel:
    def __init__(self, form: Attention, machine: Machine) -> None:
        self.form, self.dtype = form, form.dot.dtype
        self.depth, self.width = estimate(extent(form.depth)), estimate(extent(form.width))
        self.lanes = 2 * machine.lanes(self.dtype)
        self.at_once = min(3 * machine.vector_registers // 8, 8)
        self.block = self.at_once * min(
            max(_BLOCK_BYTES // (self.width * self.dtype.itemsize * self.at_once), 4), 24
        )
        self.writer = writer = KernelWriter(form.nest, self.lanes)
        self.builder, self.points = writer.builder, PointWriter(writer, _RUN * self.dtype.itemsize)
        rows = (self.depth, self.block, self.width + self.at_once)
        self.queries, self.weights, self.sums = (writer.shared(self.dtype, n * self.lanes) for n in rows)
        self.zero = self.builder.constant(0, self.dtype)

    def write(self) -> Launch:
        form, writer, builder = self.form, self.writer, self.builder
        rows, keys = extent(form.row), writer.dim(extent(form.column))
        counts = [*map(extent, form.batch), ceildiv(rows, self.lanes)]
        *batch, tile = writer.group_coordinates(counts)
        row = tile * self.lanes + writer.lane
        # Lanes beyond the last query repeat it where they must read something.
        own = self.at(Point({}), *zip(form.batch, batch, strict=True), (form.row, row))
        within, exists = self.at(own, (form.row, row.min(writer.dim(rows - 1)))), row < writer.dim(rows)
        self.start(own, exists)
        softmax = RunningSoftmax(builder, self.dtype)
        with builder.loop(0, keys, self.block) as first, self.points.block():
            count = (keys - first).min(self.block)
            shift, scale = softmax.advance(self.score(within, first, count))
            softmax.total.assign(softmax.total + self.exponentiate(count, shift))
            self.mix(own, first, count, scale)
        with builder.when(exists):
            self.finish(own, form.divisor(softmax.total, keys))
        work = product(counts) * self.lanes * extent(form.column) * (self.depth + self.width)
        return writer.finish("attention", product(counts), work)

    def at(self, point: Point, *places: tuple[Symbol, Value]) -> Point:
        names = self.points.named(*((value, extent(loop)) for loop, value in places))
        return Point({**point.at, **{loop: name for (loop, _), name in zip(places, names, strict=True)}})

    def slot(self, row: Value) -> Value:
        return row * self.lanes + self.writer.lane

    def runs(self, point: Point, loop: Symbol, run: Value, length: int) -> tuple[list[Point], list[Value]]:
        """The points of one run of neighbours along `loop`, and their slots."""
        [name] = self.points.named((run, estimate(extent(loop)) // length))
        positions: list[Dim] = [name * length + k for k in range(length)]
        return [point.moved(loop, p) for p in positions], [self.slot(self.writer.dim(p)) for p in positions]

    def start(self, own: Point, exists: Value) -> None:
        builder, length = self.builder, math.gcd(self.depth, _RUN)
        for buffer, rows in ((self.queries, self.depth), (self.sums, self.width + self.at_once)):
            with builder.loop(0, rows) as row:
                builder.store(buffer, self.slot(row), [self.zero])
        with builder.when(exists), builder.loop(0, self.depth // length) as run, self.points.block():
            points, slots = self.runs(own, self.form.depth, run, length)
            for slot, query in zip(
                slots, self.points.evaluate(dependencies([self.form.query]), points), strict=True
            ):
                builder.store(self.queries, slot, [query])

    def products(
        self, held: ir.Buffer, term: Term, points: Sequence[Point], loop: Symbol, first: Value, count: Value
    ) -> list[Variable]:
        """For each point, the sum along `loop` of `term` times what each lane holds."""
        sums = [self.builder.variable(self.zero) for _ in points]
        with self.builder.loop(0, count) as step, self.points.block():
            mine, moved = self.builder.load(held, self.slot(step)), self.at(Point({}), (loop, first + step))
            for total, point in zip(sums, points, strict=True):
                [factor] = self.points.evaluate(dependencies([term]), [point.moved(loop, moved.at[loop])])
                total.assign(factor.fma(mine, total))
        return sums

    def score(self, within: Point, first: Value, count: Value) -> Value:
        """Store the block's scores, and give their maximum. Keys beyond the last repeat it."""
        form, builder = self.form, self.builder
        top = builder.variable(builder.constant(-math.inf, self.dtype))
        with builder.loop(0, count, self.at_once) as key, self.points.block():
            points = [
                self.at(within, (form.column, first + (key + k).min(count - 1))) for k in range(self.at_once)
            ]
            dots = self.products(
                self.queries, form.key, points, form.depth, builder.constant(0), builder.constant(self.depth)
            )
            self.points.give(form.dot, points, dots)
            for k, score in enumerate(self.points.evaluate(form.score_terms, points, form.score)):
                builder.store(self.weights, self.slot(key + k), [score])
                top.assign(score.max(top))
        return top

    def exponentiate(self, count: Value, shift: Value) -> Value:
        total = self.builder.variable(self.zero)
        with self.builder.loop(0, count) as key:
            weight = (self.builder.load(self.weights, self.slot(key)) - shift).apply("exp")
            self.builder.store(self.weights, self.slot(key), [weight])
            total.assign(total + weight)
        return total

    def mix(self, own: Point, first: Value, count: Value, scale: Value) -> None:
        form, builder = self.form, self.builder
        with builder.loop(0, self.width, self.at_once) as column, self.points.block():
            points = [
                self.at(own, (form.width, (column + k).min(self.width - 1))) for k in range(self.at_once)
            ]
            for k, part in enumerate(
                self.products(self.weights, form.value, points, form.column, first, count)
            ):
                slot = self.slot(column + k)
                builder.store(self.sums, slot, [builder.load(self.sums, slot).fma(scale, part)])

    def finish(self, own: Point, total: Value) -> None:
        form, length = self.form, math.gcd(self.width, _RUN)
        result = Term("result", (index_term(form.width),), self.dtype)
        with self.builder.loop(0, self.width // length) as run, self.points.block():
            points, slots = self.runs(own, form.width, run, length)
            self.points.give(result, points, [self.builder.load(self.sums, slot) / total for slot in slots])
            self.points.store(form.output(result), points)
