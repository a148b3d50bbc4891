"""Attention on a GPU. A workgroup holds some queries in shared memory, and blocks of keys and values pass them.

Eight neighbouring threads share a set of rows. Each holds a tile of the scores, and a tile of the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrule.graph import reductions
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value, Variable
from ferrule.schedule.access import extent
from ferrule.schedule.attention import Attention
from ferrule.schedule.gpu.combining import across_team
from ferrule.schedule.gpu.machine import Machine
from ferrule.schedule.plan import Launch
from ferrule.schedule.points import Point, PointWriter
from ferrule.schedule.softmax import RunningSoftmax
from ferrule.schedule.terms import Term, dependencies, index_term
from ferrule.schedule.writer import KernelWriter
from ferrule.shapes import Dim, Symbol, ceildiv, estimate, product

TEAM, _TEAMS, RUN = 8, 16, 4
_THREADS = TEAM * _TEAMS
#: The accumulators that a thread can hold of the result.
_HELD = 64


class Tiling(NamedTuple):
    """What one thread holds: so many rows, and for each so many scores and columns of the result."""

    rows: int
    scores: int
    columns: int
    depth: int

    @property
    def strides(self) -> tuple[int, int, int]:
        """Of queries and keys, of weights, and of values. The padding spreads rows over the banks."""
        return self.depth + RUN * (self.depth % 8 == 0), self.scores * TEAM + 8, self.columns * TEAM

    @property
    def counts(self) -> tuple[int, int, int]:
        """The elements of the three shared buffers. A block's weights take the place of its keys."""
        (pair, weight, value), queries, keys = self.strides, self.rows * _TEAMS, self.scores * TEAM
        return queries * pair, max(keys * pair, queries * weight), keys * value


def tiling(depth: int, width: int, rows: int, machine: Machine) -> Tiling | None:
    """The largest that fits, and that leaves enough workgroups for `rows` queries in all."""
    columns = math.ceil(width / (TEAM * RUN)) * RUN
    for tall, scores in ((8, 8), (4, 8), (2, 8), (2, 4)):
        found = Tiling(tall, scores, columns, depth)
        enough = tall == 2 or rows * TEAM // tall >= machine.saturation // 4
        if (
            enough
            and max(tall * columns, depth // RUN) <= _HELD
            and 4 * sum(found.counts) <= machine.shared_bytes
        ):
            return found
    return None


def lower_attention(form: Attention, tiles: Tiling, machine: Machine) -> Launch:
    return _Kernel(form, tiles, machine).write()


class _Kernel:
    def __init__(self, form: Attention, tiles: Tiling, machine: Machine) -> None:
        self.form, self.tiles, self.machine, self.dtype = form, tiles, machine, form.dot.dtype
        self.writer = writer = KernelWriter(form.nest, _THREADS)
        self.builder, self.points, self.dim = (
            writer.builder,
            PointWriter(writer, machine.vector_bytes),
            writer.dim,
        )
        self.queries, self.passing, self.values = (writer.shared(self.dtype, count) for count in tiles.counts)
        self.team, self.member = self.points.named((writer.lane >> 3, _TEAMS), (writer.lane & TEAM - 1, TEAM))
        #: This thread's rows and keys, within the workgroup's.
        self.rows = [self.team + _TEAMS * r for r in range(tiles.rows)]
        self.keys = [self.member + TEAM * c for c in range(tiles.scores)]
        self.zero = self.builder.constant(0, self.dtype)

    def write(self) -> Launch:
        form, builder, tiles = self.form, self.builder, self.tiles
        height, block = tiles.rows * _TEAMS, tiles.scores * TEAM
        counts = [*map(extent, form.batch), ceildiv(extent(form.row), height)]
        *batch, tile = self.points.named(*zip(self.writer.group_coordinates(counts), counts, strict=True))
        origin, (pair, _, wide) = Point(dict(zip(form.batch, batch, strict=True))), tiles.strides
        self.stage(form.query, origin, (form.row, tile * height, height), form.depth, self.queries, pair)
        rows = [origin.moved(form.row, *self.clamped(form.row, tile * height + row)) for row in self.rows]
        softmaxes = [RunningSoftmax(builder, self.dtype) for _ in rows]
        sums = self.accumulators(tiles.columns)
        blocks = ceildiv(extent(form.column), block)
        with builder.loop(0, self.dim(blocks)) as turn, self.points.block():
            keys = (form.column, (first := self.points.named((turn, blocks))[0] * block), block)
            self.stage(form.key, origin, keys, form.depth, self.passing, pair)
            self.stage(form.value, origin, keys, form.width, self.values, wide)
            builder.add(ir.Barrier())
            self.weigh(self.score(rows, first), softmaxes, sums)
            self.mix(sums)
            builder.add(ir.Barrier())
        self.finish(rows, softmaxes, sums)
        return self.writer.finish("attention", product(counts), 0, self.machine.subgroup)

    def accumulators(self, count: int) -> list[list[Variable]]:
        return [[self.builder.variable(self.zero) for _ in range(count)] for _ in self.rows]

    def clamped(self, loop: Symbol, position: Dim) -> tuple[Dim, Value | None]:
        """The nearest position that exists, and whether it is that very one, if that is in doubt."""
        size = extent(loop)
        if isinstance(size, int) and not isinstance(position, int) and position.interval[1] < size:
            return position, None
        [name] = self.points.named((self.dim(position).min(self.dim(size - 1)), size))
        return name, self.dim(position) < self.dim(size)

    def stage(
        self,
        term: Term,
        origin: Point,
        rows: tuple[Symbol, Dim, int],
        along: Symbol,
        target: ir.Buffer,
        stride: int,
    ) -> None:
        """Copy a block of rows into shared memory. Rows beyond the last are zeros."""
        (loop, first, count), runs = rows, estimate(extent(along)) // RUN
        across = 1 << (runs - 1).bit_length()  # spare threads have nothing to copy
        [row, run] = self.points.named(
            (self.writer.lane // across, _THREADS // across), (self.writer.lane % across, across)
        )
        with self.points.guarded(
            [self.dim(run) < runs] * (runs < across) + [self.dim(row) < count] * (count * across < _THREADS)
        ):
            places = [row + step for step in range(0, count, _THREADS // across)]
            starts = [origin.moved(loop, *self.clamped(loop, first + place)) for place in places]
            points = [start.moved(along, run * RUN + k) for start in starts for k in range(RUN)]
            values = iter(self.points.evaluate(dependencies([term]), points))
            for place, start in zip(places, starts, strict=True):
                found = [
                    start.masks[0].select(v, 0) if start.masks else v for v in itertools.islice(values, RUN)
                ]
                self.builder.store(target, self.dim(place * stride + run * RUN), found)

    def multiply(
        self,
        sums: Sequence[Sequence[Variable]],
        left: ir.Buffer,
        stride: int,
        depth: int,
        right: Callable[[Dim], list[Sequence[Value]]],
    ) -> None:
        """Add a product to the tile. `right` gives, for each of its columns, a run along the depth."""
        with self.builder.loop(0, depth // RUN) as turn, self.points.block():
            step = self.points.named((turn, depth // RUN))[0] * RUN
            columns = right(step)
            for row, totals in zip(self.rows, sums, strict=True):
                factors = self.builder.load_run(left, self.dim(row * stride + step), RUN)
                for k, (total, column) in itertools.product(range(RUN), zip(totals, columns, strict=True)):
                    total.assign(factors[k].fma(column[k], total))

    def score(self, rows: Sequence[Point], first: Dim) -> list[list[Value]]:
        form, pair, dots = self.form, self.tiles.strides[0], self.accumulators(self.tiles.scores)

        def keys(step: Dim) -> list[Sequence[Value]]:
            return [
                self.builder.load_run(self.passing, self.dim(key * pair + step), RUN) for key in self.keys
            ]

        self.multiply(dots, self.queries, pair, self.tiles.depth, keys)
        places, scores = [self.clamped(form.column, first + key) for key in self.keys], []
        for row, found in zip(rows, dots, strict=True):
            points = [row.moved(form.column, position) for position, _ in places]
            self.points.give(form.dot, points, found)
            values = zip(self.points.evaluate(form.score_terms, points, form.score), places, strict=True)
            scores.append(
                [value if real is None else real.select(value, -math.inf) for value, (_, real) in values]
            )
        return scores

    def over_team(self, reduction: reductions.Reduction, values: Sequence[Value]) -> list[Value]:
        partials = [(reduction, [value]) for value in values]
        return [whole for (whole,) in across_team(self.writer, partials, TEAM, self.machine.subgroup)]

    def weigh(
        self,
        scores: list[list[Value]],
        softmaxes: Sequence[RunningSoftmax],
        sums: Sequence[Sequence[Variable]],
    ) -> None:
        tops = self.over_team(reductions.max_, [functools.reduce(Value.max, row) for row in scores])
        self.builder.add(ir.Barrier())
        for row, found, top, softmax, totals in zip(self.rows, scores, tops, softmaxes, sums, strict=True):
            shift, scale = softmax.advance(top)
            for total in totals:
                total.assign(total * scale)
            for key, score in zip(self.keys, found, strict=True):
                weight = (score - shift).apply("exp")
                softmax.total.assign(softmax.total + weight)
                self.builder.store(self.passing, self.dim(row * self.tiles.strides[1] + key), [weight])
        self.builder.add(ir.Barrier())

    def own_runs(self) -> list[tuple[Dim, Value | None]]:
        """Where this thread's runs of the result's columns start. One beyond the last repeats it."""
        runs, starts = estimate(extent(self.form.width)) // RUN, list[tuple[Dim, Value | None]]()
        for first in range(0, runs, TEAM):
            run = self.dim(self.member + first)
            short = first + TEAM > runs
            starts.append(
                (self.points.named((run.min(runs - 1), runs))[0] * RUN, run < runs)
                if short
                else ((self.member + first) * RUN, None)
            )
        return starts

    def mix(self, sums: Sequence[Sequence[Variable]]) -> None:
        (_, weight, wide), starts = self.tiles.strides, self.own_runs()

        def values(step: Dim) -> list[Sequence[Value]]:
            squares = (
                [
                    self.builder.load_run(self.values, self.dim((step + k) * wide + start), RUN)
                    for k in range(RUN)
                ]
                for start, _ in starts
            )
            return [column for square in squares for column in zip(*square, strict=True)]

        self.multiply(sums, self.passing, weight, self.tiles.scores * TEAM, values)

    def finish(
        self, rows: Sequence[Point], softmaxes: Sequence[RunningSoftmax], sums: Sequence[Sequence[Variable]]
    ) -> None:
        form, starts = self.form, self.own_runs()
        result = Term("result", (index_term(form.row), index_term(form.width)), self.dtype)
        totals = self.over_team(reductions.sum_, [softmax.total for softmax in softmaxes])
        for row, total, parts in zip(rows, totals, sums, strict=True):
            points = [row.moved(form.width, start + k, real) for start, real in starts for k in range(RUN)]
            divisor = form.divisor(total, self.dim(extent(form.column)))
            self.points.give(result, points, [part / divisor for part in parts])
            self.points.store(form.output(result), points)
