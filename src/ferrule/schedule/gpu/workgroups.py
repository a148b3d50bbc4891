"""What the kernels of the GPU's own lowerings have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ferrule.dtypes import DType, int32, int64
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder, Value
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.machine import Machine
from ferrule.schedule.gpu.policy import GpuPolicy
from ferrule.schedule.planner import Planner
from ferrule.schedule.writer import unsigned

#: Every device allows a workgroup of this size.
THREADS = 256


def machine_of(planner: Planner) -> Machine:
    assert isinstance(planner.policy, GpuPolicy)
    return planner.policy.machine


def whole_word(dtype: DType) -> DType:
    """What to hold integers and bools in. Some devices need atomics to store less than a word."""
    return int32 if dtype.itemsize < 4 else dtype


def divide(a: Value, b: Value | int) -> tuple[Value, Value]:
    """The quotient and the remainder of numbers that aren't negative."""
    quotient = unsigned("floor_divide", a, a.lift(b))
    return quotient, a - quotient * b


class Workgroup(Builder):
    def __init__(self, threads: int = THREADS) -> None:
        super().__init__()
        self.threads = threads
        self.lane, self.group = self.let(ir.Id("local"), "lane"), self.let(ir.Id("group"), "group")

    def finish(self, name: str, subgroup: int = ir.SUBGROUP) -> Verified:
        return Verified(self.kernel(name, self.threads, subgroup))

    def reads(self, name: str, dtype: DType) -> ir.Buffer:
        return self.buffer(ir.Buffer(name, dtype, "read"))

    def writes(self, name: str, dtype: DType) -> ir.Buffer:
        return self.buffer(ir.Buffer(name, dtype, "write"))

    def shares(self, name: str, dtype: DType, count: int) -> ir.Buffer:
        return self.buffer(ir.Buffer(name, dtype, "shared", ir.Const(count, int64)))

    def sizes(self, count: int) -> list[Value]:
        return [self.scalar(int64, "n") for _ in range(count)]

    def barrier(self) -> None:
        self.add(ir.Barrier())

    @contextlib.contextmanager
    def each_of(self, count: Value) -> Iterator[Value]:
        """A thread for each number below `count`."""
        number = self.group * self.threads + self.lane
        with self.when(number < count):
            yield number

    @contextlib.contextmanager
    def until(self) -> Iterator[Callable[[Value], None]]:
        """A loop, and a function that leaves it if a condition holds."""
        with self.forever() as leave:
            yield lambda condition: self.add(ir.If(condition.expr, (leave,)))
