"""A plan's steps as commands, for known sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ferrule.engines.base import trap_error
from ferrule.engines.devices import Device
from ferrule.engines.gpu.queue import Command, CopyBytes, Memory, Multiply, Run, Strided
from ferrule.engines.resident import Resident, layout
from ferrule.errors import Error, Phase
from ferrule.graph import Data, Node
from ferrule.ir.verify import Verified
from ferrule.schedule.access import extent
from ferrule.schedule.memory import byte_count
from ferrule.schedule.normalize import stride
from ferrule.schedule.plan import (
    Allocate,
    Branch,
    Choice,
    Copy,
    ExitUnless,
    Foreign,
    Gemm,
    Launch,
    Loop,
    Plan,
    ReadSize,
    Require,
    Step,
    Steps,
)
from ferrule.schedule.terms import loop_variables
from ferrule.shapes import Dim, Symbol, Values, evaluate, evaluate_size


class Sink(Protocol):
    """Where commands go: to a queue at once, or into a script."""

    device: Device

    def allocate(self, size: int) -> Memory: ...
    def call(self, node: Node, operands: Sequence[Resident]) -> Sequence[Resident]: ...
    def submit(self, command: Command, memories: Sequence[Memory]) -> None: ...
    def read(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Data: ...


class Loaded(NamedTuple):
    plan: Plan
    kernels: Mapping[Verified, Any]
    #: The tag of its check number 0.
    tag: int


class Walk:
    """One pass through a plan."""

    def __init__(self, loaded: Loaded, sink: Sink, sizes: Values, inputs: Sequence[Memory]) -> None:
        self.plan, self.kernels, self.tag = loaded
        self.sink = sink
        self.inputs = inputs
        self.sizes = dict(sizes)
        self.known: dict[Dim, int] = {}
        #: Each slot's memory, and how many bytes that has.
        self.slots: dict[int, tuple[Memory, int]] = {}

    def run(self) -> list[tuple[tuple[int, ...], Memory]]:
        """The shape and the memory of each output."""
        self.steps(self.plan.steps)
        return [(self.shape(buffer), self.memory(buffer)) for buffer in self.plan.outputs]

    def value(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if dim not in self.known:
            self.known[dim] = evaluate(dim, self.sizes)
        return self.known[dim]

    def define(self, symbol: Symbol, value: int) -> None:
        self.sizes[symbol] = value
        self.known = {dim: n for dim, n in self.known.items() if symbol not in dim.symbols}  # type: ignore[union-attr]

    def shape(self, buffer: int) -> tuple[int, ...]:
        return tuple(evaluate_size(size, self.sizes) for size in self.plan.buffers[buffer].shape)

    def memory(self, buffer: int) -> Memory:
        return self.inputs[buffer] if buffer < len(self.inputs) else self.slots[self.plan.slots[buffer]][0]

    def first(self, buffer: int) -> Any:
        return self.sink.read(self.memory(buffer), (), self.plan.buffers[buffer].dtype.numpy).item()

    def submit(self, command: Command, buffers: Sequence[int]) -> None:
        self.sink.submit(command, [self.memory(buffer) for buffer in buffers])

    def steps(self, steps: Steps) -> bool:
        """Gives False if the enclosing loop is to end."""
        for step in steps:
            if isinstance(step, ExitUnless) and not self.first(step.buffers[0]):
                return False
            self.step(step)
        return True

    def step(self, step: Step) -> None:
        match step:
            case Launch() if groups := self.value(step.groups):
                tag = 0 if step.check is None else self.tag + step.check
                scalars = tuple(map(self.value, step.scalars))
                self.submit(Run(self.kernels[step.kernel], scalars, groups, tag), step.buffers)
            case Allocate((buffer,)):
                self.allocate(buffer)
            case Copy(buffers, move=True):
                self.exchange(*(self.plan.slots[buffer] for buffer in buffers))
            case Copy(buffers) if count := self.value(byte_count(self.plan.buffers[buffers[0]])):
                self.submit(CopyBytes(count), buffers)
            case Choice(conditions, then, otherwise):
                self.step(then if all(self.value(a) <= self.value(b) for a, b in conditions) else otherwise)
            case Gemm():
                self.multiply(step)
            case Foreign():
                self.foreign(step)
            case ReadSize((buffer,), symbol):
                self.define(symbol, int(self.first(buffer)))
            case Require(guard, check) if not guard.holds(self.sizes):
                raise trap_error(self.plan.graph, check, self.value(guard.left), self.value(guard.right))
            case Branch((flag, *_), then, otherwise):
                self.steps(then if self.first(flag) else otherwise)
            case Loop(_, body, counter, turns):
                for turn in itertools.count() if turns is None else range(self.value(turns)):
                    self.define(counter, turn)
                    if not self.steps(body):
                        break

    def allocate(self, buffer: int) -> None:
        slot, size = self.plan.slots[buffer], self.value(byte_count(self.plan.buffers[buffer]))
        if slot not in self.slots or self.slots[slot][1] < size:
            self.slots.pop(slot, None)  # first, so that its memory can serve again
            self.slots[slot] = self.sink.allocate(max(size, 0)), size

    def exchange(self, source: int, target: int) -> None:
        moved, spare = self.slots.pop(source), self.slots.pop(target, None)
        self.slots.update({source: spare, target: moved} if spare else {target: moved})

    def ascends(self, offset: Dim, loop: Symbol) -> bool:
        """In even steps. cuBLAS doesn't say that it takes a batch that runs backwards."""
        step = stride(offset, loop)
        return step is not None and not loop_variables([step]) and self.value(step) >= 0

    def multiply(self, step: Gemm) -> None:
        """The longest batch loop is left to the library."""
        sizes, counts = tuple(map(self.value, step.sizes)), {v: self.value(extent(v)) for v in step.batch}
        strided = (v for v in step.batch if all(self.ascends(m.offset, v) for m in step.matrices))
        inner = max(strided, key=counts.__getitem__, default=None)
        batch, operands = counts.pop(inner) if inner else 1, self.plan.buffers[step.buffers[0]].dtype
        for index in itertools.product(*map(range, counts.values())) if batch and all(sizes) else ():
            at = {**self.sizes, **dict.fromkeys(step.batch, 0), **dict(zip(counts, index, strict=True))}
            matrices = (
                Strided(*(evaluate(dim, at) for dim in (*m[1:], (inner and stride(m.offset, inner)) or 0)))
                for m in step.matrices
            )
            self.submit(Multiply(step.dtype, operands, sizes, batch, tuple(matrices)), step.buffers)

    def foreign(self, step: Foreign) -> None:
        node, count = step.node.with_sizes(self.sizes), len(step.node.args)
        layouts = [
            layout(self.shape(b), self.plan.buffers[b].dtype.numpy, self.sink.device) for b in step.buffers
        ]
        operands = [*map(Resident, layouts, map(self.memory, step.buffers[:count]))]
        try:
            results = self.sink.call(node, operands)
        except Error as error:
            error.site, error.phase, error.op = node.site, Phase.EXECUTION, node.site and node.site.op
            raise
        for buffer, result in zip(step.buffers[count:], results, strict=True):
            if result.layout.nbytes:  # a copy, since later steps may write where the operands still are
                self.sink.submit(CopyBytes(result.layout.nbytes), [result.memory, self.memory(buffer)])
