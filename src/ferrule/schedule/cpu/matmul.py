"""The CPU schedule for a real matrix product and whatever elementwise work follows it.

A workgroup owns one tile of the result. For each stretch of the summed axis it packs the right operand
one panel at a time, and multiplies the panel by a few rows of the left operand at a time, in registers. The
left operand is read in place if its rows are contiguous. The finished tile then passes through the epilogue
on its way to memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value
from ferrule.schedule.access import extent
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.cpu.panels import Panels, Span
from ferrule.schedule.normalize import stride
from ferrule.schedule.plan import Launch
from ferrule.schedule.product import Product
from ferrule.schedule.terms import Nest, dependencies
from ferrule.schedule.writer import KernelWriter, unsigned
from ferrule.shapes import Dim, ceildiv, estimate, floordiv, maximum, minimum, product

#: One panel stays in the first-level cache while the rows pass it.
_PANEL_BYTES = 24 << 10
_TILE_ROWS = 192
_TILE_PANELS = 4
_FEW_TILES = 8
#: The next panel is prefetched during this many blocks of rows: few enough for a short product to have them
#: all, and so many that memory keeps up.
_PREFETCH_BLOCKS = 4
_LINE_BYTES = 64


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
        self.panels = Panels(self.writer, self.writer.shared(dtype, self.lanes * self.stretch), self.stretch)
        self.tile = self.writer.shared(dtype, self.height * self.width)
        #: Every panel is full, so no step along the columns needs a mask.
        self.even = isinstance(columns, int) and columns % self.lanes == 0
        self.packed_left = None
        if stride(matmul.left.data.offset, matmul.depth) != 1 and estimate(columns) > self.lanes:
            count = _at_most(_TILE_ROWS, rows, self.lanes) + self.lanes
            self.packed_left = Panels(
                self.writer, self.writer.shared(dtype, count * self.stretch), self.stretch
            )

    def write(self) -> Launch:
        matmul, writer = self.matmul, self.writer
        rows, columns, depth = matmul.sizes
        others = [*map(extent, matmul.batch), ceildiv(columns, self.width)]
        height = self.even_height(rows, product(others))
        counts = [*others[:-1], ceildiv(rows, height), others[-1]]
        *batch, down, across = writer.group_coordinates(counts)
        row, column = down * writer.dim(height), across * self.width
        tile_rows = Span(matmul.row, row, (writer.dim(rows) - row).min(writer.dim(height)))
        tile_columns = Span(matmul.column, column, (writer.dim(columns) - column).min(self.width))
        with writer.bound(dict(zip(matmul.batch, batch, strict=True))):
            # One pass even with nothing to add, so that the tile is written.
            with self.builder.loop(0, writer.dim(depth).max(1), self.stretch) as start:
                stretch = Span(matmul.depth, start, (writer.dim(depth) - start).min(self.stretch))
                if self.packed_left:  # every lane reads what one lane packs
                    self.builder.add(ir.Barrier())
                    self.packed_left.fill(matmul.left, stretch, tile_rows)
                    self.builder.add(ir.Barrier())
                with self.builder.loop(0, tile_columns.length, self.lanes) as panel:
                    self.pack(stretch, tile_columns, panel)
                    self.multiply(tile_rows, panel, stretch, self.following(stretch, tile_columns, panel))
            self.epilogue(tile_rows, tile_columns)
        size = product(map(extent, self.nest.loops))
        return writer.finish("matmul", product(counts), size * (depth + len(self.nest.terms())))

    def even_height(self, rows: Dim, other_tiles: Dim) -> Dim:
        """Tiles of one height, and lower ones if there would be too few to share among threads."""
        wanted = minimum(ceildiv(_FEW_TILES, maximum(other_tiles, 1)), floordiv(rows, 8 * self.rows_at_once))
        count = maximum(ceildiv(rows, self.height), wanted, 1)
        blocks = maximum(ceildiv(rows, count * self.rows_at_once), 1)
        # The limit is never what decides, but it shows the prover that the tile fits its buffer.
        return self.rows_at_once * minimum(blocks, self.height // self.rows_at_once)

    def pack(self, stretch: Span, columns: Span, panel: Value) -> None:
        builder, even = self.builder, self.even
        length = builder.constant(self.lanes)
        if not even:
            length = (columns.length - panel).min(self.lanes)
            with builder.when(length < self.lanes), builder.loop(0, stretch.length) as row:
                builder.store(
                    self.panels.buffer,
                    self.panels.at(row, self.writer.lane),
                    [builder.constant(0, self.dtype)],
                )
        self.panels.fill(self.matmul.right, stretch, Span(columns.var, columns.start + panel, length, even))

    def following(self, stretch: Span, columns: Span, panel: Value) -> Value:
        """Where in the right operand the next panel starts: further right, further down, or in the next tile."""
        last = panel + self.lanes >= columns.length
        down = last & (stretch.start + self.stretch < self.writer.dim(self.matmul.sizes[2]))
        depth = down.select(stretch.start + self.stretch, last.select(0, stretch.start))
        column = columns.start + down.select(0, panel + self.lanes)
        with self.writer.bound({stretch.var: depth, columns.var: column}):
            return self.writer.position(self.matmul.right)

    def multiply(self, rows: Span, panel: Value, stretch: Span, following: Value) -> None:
        builder, many = self.builder, self.rows_at_once
        # The last few rows take a block half as high, if that is enough.
        few = many // 2
        left_over = rows.var.extent % many if isinstance(rows.var.extent, int) else few
        with builder.loop(0, rows.length, many) as row:
            if not 0 < left_over <= few:
                return self.block(rows, row, many, panel, stretch, following)
            with builder.when(rows.length - row > few):
                self.block(rows, row, many, panel, stretch, following)
            with builder.otherwise():
                self.block(rows, row, few, panel, stretch, following)

    def block(
        self, rows: Span, row: Value, count: int, panel: Value, stretch: Span, following: Value
    ) -> None:
        """Add `count` rows times the panel to the tile. Rows past the end repeat the last one."""
        builder, writer = self.builder, self.writer
        sums = [builder.variable(builder.constant(0, self.dtype)) for _ in range(count)]
        starts = [self.row_start(rows, (row + r).min(rows.length - 1), stretch) for r in range(count)]
        left = self.matmul.left.data
        buffer, apart = (
            (self.packed_left.buffer, self.lanes)
            if self.packed_left
            else (writer.buffers[left.buffer], stride(left.offset, stretch.var) or 0)
        )
        with self.steps(rows, row, stretch, following) as step:
            right = builder.load(self.panels.buffer, step * self.lanes + writer.lane)
            along = step * writer.dim(apart)
            for total, start in zip(sums, starts, strict=True):
                factor = builder.load(buffer, start + along)
                total.assign(factor.fma(right, total) if self.dtype.kind == "f" else factor * right + total)
        self.add_to_tile(row * self.width + panel + writer.lane, sums, stretch.start > 0)

    def row_start(self, rows: Span, row: Value, stretch: Span) -> Value:
        """Where the stretch of one of the tile's rows begins in the left operand, or in its packed copy."""
        if self.packed_left:
            return (row & -self.lanes) * self.stretch + (row & self.lanes - 1)
        with self.writer.bound({rows.var: rows.start + row, stretch.var: stretch.start}):
            return self.writer.position(self.matmul.left)

    @contextlib.contextmanager
    def steps(self, rows: Span, row: Value, stretch: Span, following: Value) -> Iterator[Value]:
        """The loop along the stretch. Packing would otherwise wait for memory while nothing is multiplied,
        so the first blocks each prefetch a share of the next panel, a few lines between every few steps."""
        builder, writer, right = self.builder, self.writer, self.matmul.right
        line, buffer = _LINE_BYTES // self.dtype.itemsize, writer.buffers[right.data.buffer]
        down, across = (stride(right.data.offset, var) or 0 for var in (stretch.var, self.matmul.column))
        apart, lines = (writer.dim(across), self.lanes) if down == 1 else (writer.dim(down), line)
        blocks = unsigned(
            "floor_divide", rows.length + (self.rows_at_once - 1), row.lift(self.rows_at_once)
        ).min(_PREFETCH_BLOCKS)
        share = unsigned("floor_divide", blocks + (lines - 1), blocks)
        first = following + unsigned("floor_divide", row, row.lift(self.rows_at_once)) * share * apart
        if down != 1:  # a row that isn't aligned spans two lines, and this panel has brought in the first
            first += writer.dim(across) * (self.lanes - 1)
        early = row < _PREFETCH_BLOCKS * self.rows_at_once
        between = early.select(builder.constant(line), self.stretch)
        with builder.loop(0, stretch.length, between) as start:
            with builder.loop(0, early.select(share, 0)) as k:
                builder.add(ir.Prefetch(buffer.name, (first + start * writer.dim(down) + apart * k).expr))
            with builder.loop(start, stretch.length.min(start + between)) as step:
                yield step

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
        even = self.even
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
