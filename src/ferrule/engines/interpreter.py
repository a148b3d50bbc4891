"""Running a plan through the kernel interpreter. It is slow, and tells a scheduler's fault from an emitter's."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ferrule.dtypes.promotion import real_part
from ferrule.engines.base import trap_error
from ferrule.graph import Data
from ferrule.graph.node import substituted
from ferrule.ir.interpreter import interpret
from ferrule.schedule.access import extent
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
from ferrule.shapes import Values, evaluate


def run_plan(plan: Plan, inputs: Sequence[Data], sizes: Values, *, watch: bool = False) -> list[Data]:
    """The outputs, for inputs that pass the plan's guards and the sizes that they give. `watch` looks for races."""
    run = _Run(plan, inputs, sizes, watch)
    run.steps(plan.steps)
    shapes = (
        tuple(evaluate(size, run.sizes) for size in plan.buffers[buffer].shape) for buffer in plan.outputs
    )
    return [run.arrays[buffer].reshape(shape) for buffer, shape in zip(plan.outputs, shapes, strict=True)]


class _Run:
    def __init__(self, plan: Plan, inputs: Sequence[Data], sizes: Values, watch: bool) -> None:
        self.plan = plan
        self.watch = watch
        self.sizes = dict(sizes)
        self.arrays = {i: np.ravel(data) for i, data in enumerate(inputs)}
        self.tenants: dict[int, int] = {}

    def steps(self, steps: Steps) -> bool:
        """Gives False if the enclosing loop is to end."""
        for step in steps:
            if isinstance(step, ExitUnless) and not self.arrays[step.buffers[0]][0]:
                return False
            self.step(step)
        return True

    def occupy(self, buffer: int, data: Data) -> None:
        """The slot's last buffer is gone, so a memory plan that still needs it fails loudly."""
        slot = self.plan.slots[buffer]
        self.arrays.pop(self.tenants.get(slot, -1), None)
        self.tenants[slot], self.arrays[buffer] = buffer, data

    def step(self, step: Step) -> None:
        match step:
            case Allocate((buffer,)):
                shape, dtype = self.plan.buffers[buffer]
                self.occupy(
                    buffer, np.full([evaluate(size, self.sizes) for size in shape], 77, dtype.numpy).ravel()
                )
            case Copy((source, target), move):
                self.occupy(target, self.arrays.pop(source) if move else self.arrays[source].copy())
            case Choice(conditions, then, otherwise):
                holds = all(evaluate(a, self.sizes) <= evaluate(b, self.sizes) for a, b in conditions)
                self.step(then if holds else otherwise)
            case Launch():
                self.launch(step)
            case Gemm():
                self.gemm(step)
            case Foreign():
                self.foreign(step)
            case ReadSize((buffer,), symbol):
                self.sizes[symbol] = int(self.arrays[buffer][0])
            case Require(guard) if not guard.holds(self.sizes):
                raise guard.error(self.sizes)
            case Branch():
                self.steps(step.then if self.arrays[step.buffers[0]][0] else step.otherwise)
            case Loop(_, body, counter, turns):
                for turn in itertools.count() if turns is None else range(evaluate(turns, self.sizes)):
                    self.sizes[counter] = turn
                    if not self.steps(body):
                        break

    def launch(self, step: Launch) -> None:
        buffers = [
            self.arrays[b].view(real_part(self.plan.buffers[b].dtype)._storage.numpy) for b in step.buffers
        ]
        scalars = [evaluate(scalar, self.sizes) for scalar in step.scalars]
        trap = interpret(step.kernel, buffers, scalars, evaluate(step.groups, self.sizes), watch=self.watch)
        if trap is not None:
            assert step.check is not None
            raise trap_error(self.plan.graph, step.check, *trap)

    def foreign(self, step: Foreign) -> None:
        node, count = step.node.with_sizes(self.sizes), len(step.node.args)
        pairs = zip(step.buffers, node.args, strict=False)
        operands = (self.arrays[b].reshape(substituted(arg.shape, self.sizes)) for b, arg in pairs)
        for buffer, data in zip(
            step.buffers[count:], node.primitive.run(*operands, **node.attrs), strict=True
        ):
            self.arrays[buffer][:] = data.ravel()

    def gemm(self, step: Gemm) -> None:
        rows, columns, depth = (evaluate(size, self.sizes) for size in step.sizes)
        for batch in itertools.product(*(range(evaluate(extent(loop), self.sizes)) for loop in step.batch)):
            values = {**self.sizes, **dict(zip(step.batch, batch, strict=True))}
            places = []
            for matrix, (height, width) in zip(
                step.matrices, [(rows, depth), (depth, columns), (rows, columns)], strict=True
            ):
                offset, down, across = (evaluate(dim, values) for dim in matrix[1:])
                places.append(
                    (
                        self.arrays[matrix.buffer],
                        offset + down * np.arange(height)[:, None] + across * np.arange(width),
                    )
                )
            (left, at_left), (right, at_right), (out, at_out) = places
            with np.errstate(all="ignore"):
                out[at_out] = left[at_left].astype(out.dtype) @ right[at_right].astype(out.dtype)
