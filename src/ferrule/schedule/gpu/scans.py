"""Scans on a GPU.

A *line* is one scan: the elements along the axis, at one index of the others. A workgroup walks some lines a
tile at a time, with a team of threads on each. If there are too few lines to fill the device, they are cut into
chunks: one launch summarizes each chunk, a second scans the summaries, and a third starts each chunk from those.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ferrule.dtypes import DType, float32, float64
from ferrule.dtypes.promotion import real_part
from ferrule.graph import ArrayType, Node
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value, Variable
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.summaries import ALGEBRAS, Algebra, Summary
from ferrule.schedule.gpu.teams import WARP
from ferrule.schedule.gpu.workgroups import THREADS, Workgroup, divide, machine_of, whole_word
from ferrule.schedule.planner import Planner
from ferrule.schedule.sorting import bit_length
from ferrule.shapes import Dim, ceildiv, floordiv, maximum, minimum, product

#: The consecutive elements of a line that a thread takes.
_EACH = 4
#: A workgroup gets through this many tiles in about the time of a launch.
_FEWEST_TILES = 4

#: The three launches, or the only one if no line is ever cut.
Stage: TypeAlias = Literal["summarize", "join", "finish", "whole"]


class Scan(NamedTuple):
    algebra: Algebra
    #: Of the reals in memory.
    operands: tuple[DType, ...]
    result: DType
    reverse: bool = False


def lower_scan(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    axis, real = node.attrs["axis"], real_part(node.dtype)
    of_floats, of_integers = ALGEBRAS[node.primitive]
    if real.kind == "f":
        wide = float64 if machine_of(planner).float64 or real is float64 else float32
        algebra = of_floats(wide, 2 if node.dtype.kind == "c" else 1)
    else:
        algebra = of_integers(whole_word(real), 1)
    shape = product(node.shape[:axis]), node.shape[axis], product(node.shape[axis + 1 :])
    scan = Scan(algebra, (real,) * len(operands), real, node.attrs["reverse"])
    scan_lines(planner, scan, shape, operands, results[0])


def scan_lines(
    planner: Planner, scan: Scan, shape: tuple[Dim, Dim, Dim], operands: Sequence[int], result: int
) -> None:
    """Along the middle axis of `shape`."""
    rows, length, columns = shape
    lines, width = rows * columns, maximum(minimum(columns, WARP), 1)
    largest = floordiv(THREADS, width)
    team = maximum(minimum(ceildiv(length, _EACH), largest), 1)
    tiles = ceildiv(lines * length, 2 * machine_of(planner).saturation * _EACH)
    chunk = maximum(tiles, _FEWEST_TILES) * maximum(largest * _EACH, 1)
    cuts = floordiv(maximum(length - 1, 0), maximum(chunk, 1))
    groups = ceildiv(lines, maximum(floordiv(largest, team) * width, 1)) * (cuts + minimum(length, 1))

    def launch(stage: Stage, buffers: Sequence[int], count: Dim, team: Dim, chunk: Dim, groups: Dim) -> None:
        sizes = lines, count, columns, width, team, chunk
        planner.launch(_kernel(scan, stage, columns == 1), buffers, sizes, groups, lines * count)

    if cuts == 0:
        return launch("whole", [*operands, result], length, team, chunk, groups)
    own, joined = (
        [planner.buffer(ArrayType((rows, cuts, columns), dtype)) for dtype in scan.algebra.dtypes]
        for _ in range(2)
    )
    blocks = ceildiv(lines, width)  # a line that is cut has the largest team
    launch("summarize", [*operands, *own], length, largest, chunk, blocks * cuts)
    launch("join", [*own, *joined], cuts, largest, cuts, blocks * minimum(cuts, 1))
    launch("finish", [*operands, result, *joined], length, team, chunk, groups)


@functools.cache
def _kernel(scan: Scan, stage: Stage, is_last_axis: bool) -> Verified:
    walk = _Walk(scan, stage, is_last_axis)
    walk.chunk()
    return walk.finish(f"scan_{stage}")


def _either(flag: Value, then: Summary, otherwise: Summary) -> Summary:
    return [flag.select(a, b) for a, b in zip(then, otherwise, strict=True)]


class _Walk(Workgroup):
    """Neighbouring threads take `width` neighbouring lines. The members of a team are that far apart.

    A thread past the end of a line, or past the last line, reads the last again, and nothing uses what it finds.
    """

    def __init__(self, scan: Scan, stage: Stage, is_last_axis: bool) -> None:
        super().__init__()
        self.scan, self.algebra, self.stage = scan, scan.algebra, stage
        summary = scan.algebra.dtypes
        sources = summary if stage == "join" else scan.operands
        targets = summary if stage in ("summarize", "join") else [scan.result]
        self.sources = [self.reads(f"source{i}", dtype) for i, dtype in enumerate(sources)]
        self.targets = [self.writes(f"target{i}", dtype) for i, dtype in enumerate(targets)]
        self.joined = [
            self.reads(f"joined{i}", dtype) for i, dtype in enumerate(summary) if stage == "finish"
        ]
        self.board = [self.shares(f"board{i}", dtype, THREADS) for i, dtype in enumerate(summary)]
        lines, self.length, self.columns, self.width, self.team, self.span = self.sizes(6)
        if is_last_axis:
            self.columns = self.width = self.constant(1)
        height = divide(self.constant(THREADS), self.team * self.width)[0]
        self.number, block = divide(self.group, divide(lines - 1, height * self.width)[0] + 1)
        rest, across = divide(self.lane, self.width)
        down, self.member = divide(rest, self.team)
        line = (block * height + down) * self.width + across
        self.is_live = (down < height) & (line < lines)
        self.row, self.column = divide(line.min(lines - 1), self.columns)

    def place(self, turn: Value, length: Value) -> Value:
        return (self.row * length + turn) * self.columns + self.column

    def element(self, turn: Value) -> Value:
        is_reversed = self.scan.reverse and self.stage != "join"
        return self.place(self.length - 1 - turn if is_reversed else turn, self.length)

    def cut(self, number: Value) -> Value:
        """The place of the summary that ends with this chunk. The last chunk has none."""
        return self.place(number, divide(self.length - 1, self.span)[0])

    def get(self, buffers: Sequence[ir.Buffer], at: Value) -> Summary:
        return [self.load(buffer, at) for buffer in buffers]

    def put(self, buffers: Sequence[ir.Buffer], at: Value, summary: Summary) -> None:
        for buffer, value in zip(buffers, summary, strict=True):
            self.store(buffer, at, [value])

    def read(self, turn: Value) -> Summary:
        at, parts = self.element(turn.min(self.length - 1)), self.algebra.parts
        if self.stage == "join":
            return self.get(self.sources, at)
        loaded = (self.load_run(source, at * parts, parts) for source in self.sources)
        return self.algebra.of(*([part.cast(self.algebra.wide) for part in number] for number in loaded))

    def write(self, turn: Value, summary: Summary) -> None:
        with self.when(self.is_live & (turn < self.length)):
            if self.stage == "join":
                return self.put(self.targets, self.element(turn), summary)
            state = [part.cast(self.scan.result) for part in self.algebra.state(summary)]
            self.store(self.targets[0], self.element(turn) * len(state), state)

    def after(self, exists: Value, earlier: Summary, summary: Summary) -> Summary:
        """No summary is neutral for every float, so the start of a line is told by a flag."""
        return _either(exists, self.algebra.join(earlier, summary), summary)

    def chunk(self) -> None:
        start, levels = self.number * self.span, bit_length(self, self.team - 1)
        carried = [self.variable(self.constant(0, dtype)) for dtype in self.algebra.dtypes]
        if self.joined:
            with self.when(self.number > 0):
                _assign(carried, self.get(self.joined, self.cut(self.number - 1)))
        origin = start if self.stage == "summarize" else 0
        last = (self.lane + (self.team - 1 - self.member) * self.width).min(THREADS - 1)
        with self.loop(start, (start + self.span).min(self.length), self.team * _EACH) as corner:
            first = corner + self.member * _EACH
            own = [self.read(first + i) for i in range(_EACH)]
            total = functools.reduce(self.algebra.join, own)
            self.scan_board(self.after(self.member.eq(0) & (corner > origin), carried, total), levels)
            if self.stage != "summarize":
                before = _either(
                    self.member > 0, self.get(self.board, (self.lane - self.width).max(0)), carried
                )
                for i, summary in enumerate(own):
                    before = (
                        self.algebra.join(before, summary) if i else self.after(first > 0, before, summary)
                    )
                    self.write(first + i, before)
            _assign(carried, self.get(self.board, last))
            self.barrier()
        if self.stage == "summarize":
            with self.when(self.is_live & self.member.eq(0)):
                self.put(self.targets, self.cut(self.number), carried)

    def scan_board(self, summary: Summary, levels: Value) -> None:
        """Leave on the board, for each thread, its summary joined to those of the members before it."""
        mine = [self.variable(value) for value in summary]
        self.put(self.board, self.lane, mine)
        self.barrier()
        with self.loop(0, levels) as level:
            earlier = self.get(self.board, (self.lane - (self.width << level)).max(0))
            self.barrier()
            _assign(mine, self.after(self.member >> level > 0, earlier, mine))
            self.put(self.board, self.lane, mine)
            self.barrier()


def _assign(variables: Sequence[Variable], values: Summary) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
