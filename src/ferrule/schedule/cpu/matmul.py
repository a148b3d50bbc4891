"""The CPU schedule for a real matrix product and whatever elementwise work follows it.

A workgroup owns one tile of the result. For each stretch of the summed axis it packs the right operand
into panels, and multiplies each panel by a few rows of the left operand at a time, in registers. The
left operand is read in place. The finished tile then passes through the epilogue on its way to memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir.builder import Value
from ferrule.schedule.access import extent
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.cpu.panels import Panels, Span
from ferrule.schedule.plan import Launch
from ferrule.schedule.product import Product
from ferrule.schedule.terms import Nest, dependencies
from ferrule.schedule.writer import KernelWriter
from ferrule.shapes import Dim, ceildiv, minimum, product

#: One panel stays in the first-level cache while the rows pass it.
_PANEL_BYTES = 24 << 10
_TILE_ROWS = 192
_TILE_PANELS = 4


def lower_matmul(nest: Nest, matmul: Product, machine: Machine) -> Launch:
    return _Kernel(nest, matmul, machine).write()


class _Kernel:
    def __init__(self, nest: Nest, matmul: Product, machine: Machine) -> None:
        self.nest = nest
        self.matmul = matmul
        self.dtype = dtype = matmul.result.dtype
        # The accumulators fill three quarters of the registers, and leave the rest to the operands.
        vectors = 4 if machine.vector_bytes == 16 and machine.vector_registers >= 32 else 2
        self.lanes = vectors * machine.vector_bytes // max(dtype.itemsize, 4)
        self.rows_at_once = min(3 * machine.vector_registers // 4 // vectors, 8)
        self.writer = KernelWriter(nest, self.lanes)
        self.builder = self.writer.builder
        rows, columns, depth = matmul.sizes
        self.height = _at_most(_TILE_ROWS, rows, self.rows_at_once)
        self.width = _at_most(_TILE_PANELS * self.lanes, columns, self.lanes)
        self.stretch = _at_most(_PANEL_BYTES // (self.lanes * dtype.itemsize), depth, 16)
        self.panels = Panels(self.writer, self.writer.shared(dtype, self.width * self.stretch), self.stretch)
        self.tile = self.writer.shared(dtype, self.height * self.width)

    def write(self) -> Launch:
        matmul, writer = self.matmul, self.writer
        rows, columns, depth = matmul.sizes
        counts = [*map(extent, matmul.batch), ceildiv(rows, self.height), ceildiv(columns, self.width)]
        *batch, down, across = writer.group_coordinates(counts)
        row, column = down * self.height, across * self.width
        tile_rows = Span(matmul.row, row, (writer.dim(rows) - row).min(self.height))
        tile_columns = Span(matmul.column, column, (writer.dim(columns) - column).min(self.width))
        with writer.bound(dict(zip(matmul.batch, batch, strict=True))):
            # One pass even with nothing to add, so that the tile is written.
            with self.builder.loop(0, writer.dim(depth).max(1), self.stretch) as start:
                stretch = Span(matmul.depth, start, (writer.dim(depth) - start).min(self.stretch))
                self.pack(stretch, tile_columns)
                self.multiply(tile_rows, tile_columns, stretch)
            self.epilogue(tile_rows, tile_columns)
        size = product(map(extent, self.nest.loops))
        return writer.finish("matmul", product(counts), size * (depth + len(self.nest.terms())))

    def pack(self, stretch: Span, columns: Span) -> None:
        builder, total = self.builder, self.matmul.sizes[1]
        if not isinstance(total, int) or total % self.lanes:
            last = columns.length & -self.lanes
            with builder.when(last < columns.length), builder.loop(0, stretch.length) as row:
                position = self.panels.at(row, last + self.writer.lane)
                builder.store(self.panels.buffer, position, [builder.constant(0, self.dtype)])
        self.panels.fill(self.matmul.right, stretch, columns)

    def multiply(self, rows: Span, columns: Span, stretch: Span) -> None:
        builder, many = self.builder, self.rows_at_once
        # The last few rows take a block half as high, if that is enough.
        few = many // 2
        with builder.loop(0, columns.length, self.lanes) as panel:
            column = panel + self.writer.lane
            with builder.loop(0, rows.length, many) as row:
                with builder.when(rows.length - row > few):
                    self.block(rows, row, many, column, stretch)
                with builder.otherwise():
                    self.block(rows, row, few, column, stretch)

    def block(self, rows: Span, row: Value, count: int, column: Value, stretch: Span) -> None:
        """Add `count` rows times one panel to the tile. Rows past the end repeat the last one."""
        builder, writer, left = self.builder, self.writer, self.matmul.left
        sums = [builder.variable(builder.constant(0, self.dtype)) for _ in range(count)]
        sources = [rows.start + (row + r).min(rows.length - 1) for r in range(count)]
        with builder.loop(0, stretch.length) as step:
            right = builder.load(self.panels.buffer, self.panels.at(step, column))
            for total, source in zip(sums, sources, strict=True):
                with writer.bound({rows.var: source, stretch.var: stretch.start + step}):
                    factor = writer.compute(left)
                total.assign(factor.fma(right, total) if self.dtype.kind == "f" else factor * right + total)
        self.add_to_tile(row * self.width + column, sums, stretch.start > 0)

    def add_to_tile(self, first: Value, sums: Sequence[Value], started: Value) -> None:
        builder = self.builder
        positions = [first + r * self.width for r in range(len(sums))]
        with builder.when(started):
            for position, total in zip(positions, sums, strict=True):
                builder.store(self.tile, position, [builder.load(self.tile, position) + total])
        with builder.otherwise():
            for position, total in zip(positions, sums, strict=True):
                builder.store(self.tile, position, [total])

    def epilogue(self, rows: Span, columns: Span) -> None:
        builder, writer, result = self.builder, self.writer, self.matmul.result
        total = self.matmul.sizes[1]
        even = isinstance(total, int) and total % self.lanes == 0
        values = (value for output in self.nest.outputs for value in output.values)
        terms = [term for term in dependencies(values, lambda term: term is result) if term is not result]
        with (
            builder.loop(0, rows.length) as row,
            writer.bound({rows.var: rows.start + row}),
            builder.loop(0 if even else writer.lane, columns.length, self.lanes) as step,
        ):
            column = step + writer.lane if even else step
            with writer.bound({columns.var: columns.start + column}):
                writer.values[result] = builder.load(self.tile, row * self.width + column)
                for term in terms:
                    writer.compute(term)
                for output in self.nest.outputs:
                    writer.store(output)


def _at_most(limit: int, size: Dim, unit: int) -> int:
    """A block of `limit`, or a smaller multiple of `unit` if the whole axis is known to fit in that."""
    smaller = minimum(limit, ceildiv(size, unit) * unit)
    return max(smaller, unit) if isinstance(smaller, int) else limit
