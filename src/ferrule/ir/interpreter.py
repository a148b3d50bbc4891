"""The reference interpreter: what a kernel means, in NumPy.

Workgroups run one after another. Within one, all invocations take each statement together, under a mask.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.errors import InternalError
from ferrule.graph import Data
from ferrule.ir import nodes as ir
from ferrule.ir.operations import reference
from ferrule.ir.verify import Verified
from ferrule.shapes.guards import out_of_range


def interpret(
    verified: Verified, buffers: Sequence[Data], scalars: Sequence[int | float], groups: int
) -> tuple[int, int] | None:
    """Run the kernel on flat buffers, in place. Gives the values of the first trap, if there is one."""
    traps: list[tuple[int, int]] = []
    with np.errstate(all="ignore"):
        for group in range(groups):
            _Workgroup(verified.kernel, buffers, scalars, group, traps).run()
    return traps[0] if traps else None


class _Workgroup:
    def __init__(
        self,
        kernel: ir.Kernel,
        buffers: Sequence[Data],
        scalars: Sequence[int | float],
        group: int,
        traps: list[tuple[int, int]],
    ) -> None:
        self.kernel = kernel
        self.group = group
        self.traps = traps
        self.lanes = math.prod(kernel.workgroup)
        self.mask = np.ones(self.lanes, bool)
        self.values = {
            var.name: np.full(self.lanes, value, var.dtype.numpy)
            for var, value in zip(kernel.scalars, scalars, strict=True)
        }
        self.memory = {buffer.name: data for buffer, data in zip(kernel.parameters, buffers, strict=True)}
        self.written: dict[str, Data] = {}
        for buffer in kernel.buffers:
            if buffer.count is not None:
                count = int(self.evaluate(buffer.count)[0])
                self.memory[buffer.name] = np.zeros(count, buffer.dtype.numpy)
                self.written[buffer.name] = np.zeros(count, bool)

    def run(self) -> None:
        self.block(self.kernel.body, self.mask)

    def block(self, block: ir.Block, mask: Data) -> None:
        if mask.any():
            outer, self.mask = self.mask, mask
            for statement in block:
                self.statement(statement)
            self.mask = outer

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(var, value):
                self.values[var.name] = self.evaluate(value)
            case ir.Assign(var, value):
                self.values[var.name] = np.where(self.mask, self.evaluate(value), self.values[var.name])
            case ir.LoadRun(names, buffer, index):
                start = self.evaluate(index)
                self.values |= {var.name: self.load(buffer, start + k) for k, var in enumerate(names)}
            case ir.Store(buffer, index, values):
                start = self.evaluate(index)
                for k, data in enumerate([self.evaluate(value) for value in values]):
                    self.store(buffer, start + k, data)
            case ir.If(condition, then, otherwise):
                taken = self.evaluate(condition)
                self.block(then, self.mask & taken)
                self.block(otherwise, self.mask & ~taken)
            case ir.For():
                self.loop(statement)
            case ir.Trap(reported):
                first, second = (int(self.evaluate(value)[self.mask][0]) for value in reported)
                self.traps.append((first, second))

    def loop(self, loop: ir.For) -> None:
        position, stop, step = map(self.evaluate, ir.expressions(loop))
        while (active := self.mask & (position < stop)).any():
            self.values[loop.var.name] = position
            self.block(loop.body, active)
            position = position + step

    def evaluate(self, expr: ir.Expr) -> Data:
        match expr:
            case ir.Var(name):
                return self.values[name]
            case ir.Const(value, dtype):
                return np.full(self.lanes, value, dtype.numpy)
            case ir.Op(name, args, dtype):
                # Idle invocations hold anything, so give them an active one's operands.
                operands = [self.evaluate(arg) for arg in args]
                if name == "pow":
                    operands = [np.where(self.mask, x, x[self.mask][0]) for x in operands]
                return np.asarray(reference(name, dtype)(*operands))
            case ir.Load(buffer, index):
                return self.load(buffer, self.evaluate(index))
            case ir.Id("local", axis):
                sizes = (*self.kernel.workgroup, 1, 1)
                return np.arange(self.lanes) // math.prod(sizes[:axis]) % sizes[axis]
            case ir.Id(_, axis):
                return np.full(self.lanes, self.group if axis == 0 else 0)
            case ir.SubgroupReduce(combine, value, dtype):
                data = self.evaluate(value)
                while (half := len(data) // 2) > 0:
                    paired = reference(combine, dtype)(data[:half], data[half : 2 * half])
                    data = np.concatenate([paired, data[2 * half :]])
                return np.repeat(data, self.lanes)

    def positions(self, buffer: str, index: Data) -> Data:
        active: Data = index[self.mask]
        outside = (active < 0) | (active >= len(self.memory[buffer]))
        if outside.any():
            raise out_of_range(int(active[outside][0]), len(self.memory[buffer]))
        return active

    def load(self, buffer: str, index: Data) -> Data:
        positions = self.positions(buffer, index)
        if buffer in self.written and not self.written[buffer][positions].all():
            raise InternalError(f"the kernel {self.kernel.name} reads {buffer} before it is written")
        result = np.zeros(self.lanes, self.memory[buffer].dtype)
        result[self.mask] = self.memory[buffer][positions]
        return result

    def store(self, buffer: str, index: Data, data: Data) -> None:
        positions = self.positions(buffer, index)
        self.memory[buffer][positions] = data[self.mask]
        if buffer in self.written:
            self.written[buffer][positions] = True
