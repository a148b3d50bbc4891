"""The kernels of scans. Rows run in parallel, and the axes after the scanned one supply the lanes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ferrule.dtypes import DType, int64
from ferrule.dtypes.promotion import real_part
from ferrule.graph import Node, Primitive, scans
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder, Value
from ferrule.ir.verify import Verified
from ferrule.schedule import cost
from ferrule.schedule.custom import lowers
from ferrule.schedule.planner import Planner
from ferrule.shapes import ceildiv, estimate, product

#: One real number, or the two parts of a complex one.
Number: TypeAlias = Sequence[Value]

_COLUMNS_EACH = 256


def plus(a: Number, b: Number) -> Number:
    return [x + y for x, y in zip(a, b, strict=True)]


def times(a: Number, b: Number) -> Number:
    return [a[0] * b[0]] if len(a) == 1 else [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]


def _recur(h: Number, a: Number, b: Number) -> Number:
    vanished = h[0].eq(0) & h[-1].eq(0)
    return plus([vanished.select(0, part) for part in times(h, a)], b)


#: The next state, from the last one and an element of each operand. The first is the last operand's element.
_STEPS: dict[Primitive, Callable[..., Number]] = {
    scans.cumulative_sum: plus,
    scans.cumulative_prod: times,
    scans.recurrence: _recur,
}


@lowers(*_STEPS)
def _scan(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    axis = node.attrs["axis"]
    rows, length, columns = product(node.shape[:axis]), node.shape[axis], product(node.shape[axis + 1 :])
    lanes = None if columns == 1 else 8 if estimate(columns) >= 8 else 1
    kernel = _kernel(node.primitive, len(operands), node.dtype, node.attrs["reverse"], lanes)
    groups = rows * ceildiv(columns, _COLUMNS_EACH)
    planner.launch(kernel, (*operands, *results), (length, columns), groups, node.size * 3 * cost.LOAD)


@functools.cache
def _kernel(primitive: Primitive, arity: int, dtype: DType, reverse: bool, lanes: int | None) -> Verified:
    """With no `lanes` there is just one column."""
    scan = _Scan(_STEPS[primitive], arity, dtype, reverse)
    with scan.builder.when(scan.length > 0):
        if lanes is None:
            scan.one_row()
        else:
            scan.some_columns(lanes)
    return Verified(scan.builder.kernel(primitive.name, lanes or 1))


class _Scan:
    def __init__(self, step: Callable[..., Number], arity: int, dtype: DType, reverse: bool) -> None:
        self.builder = builder = Builder()
        self.step, self.reverse = step, reverse
        self.parts, self.wide = 2 if dtype.kind == "c" else 1, real_part(scans.running_dtype(dtype))
        self.sources = [builder.buffer(ir.Buffer(f"x{i}", real_part(dtype), "read")) for i in range(arity)]
        self.target = builder.buffer(ir.Buffer("target", real_part(dtype), "write"))
        self.length, self.columns = builder.scalar(int64, "n"), builder.scalar(int64, "n")
        self.group = builder.let(ir.Id("group"))

    def position(self, row: Value, turn: Value | int) -> Value:
        return row * self.length + (self.length - 1 - turn if self.reverse else turn)

    def advance(self, state: Number | None, at: Value) -> Number:
        """Store and give the state after the element `at`."""
        loaded = (self.builder.load_run(source, at * self.parts, self.parts) for source in self.sources)
        elements = [[part.cast(self.wide) for part in element] for element in loaded]
        state = elements[-1] if state is None else self.step(state, *elements)
        self.builder.store(self.target, at * self.parts, [part.cast(self.target.dtype) for part in state])
        return state

    def one_row(self) -> None:
        state = [self.builder.variable(part) for part in self.advance(None, self.position(self.group, 0))]
        with self.builder.loop(1, self.length) as turn:
            for variable, part in zip(
                state, self.advance(state, self.position(self.group, turn)), strict=True
            ):
                variable.assign(part)

    def some_columns(self, lanes: int) -> None:
        """A block of columns moves together, so that memory is read in runs."""
        builder, parts = self.builder, self.parts
        states = builder.buffer(
            ir.Buffer("states", self.wide, "shared", ir.Const(_COLUMNS_EACH * parts, int64))
        )
        blocks = (self.columns + (_COLUMNS_EACH - 1)) // _COLUMNS_EACH
        row, start = self.group // blocks, self.group % blocks * _COLUMNS_EACH
        lane, width = builder.let(ir.Id("local")), (self.columns - start).min(_COLUMNS_EACH)

        def sweep(turn: Value | int, *, first: bool) -> None:
            base = self.position(row, turn) * self.columns + start
            with builder.loop(lane, width, lanes) as column:
                state = None if first else builder.load_run(states, column * parts, parts)
                builder.store(states, column * parts, self.advance(state, base + column))

        sweep(0, first=True)
        with builder.loop(1, self.length) as turn:
            sweep(turn, first=False)
