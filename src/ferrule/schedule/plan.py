"""What an engine is given: buffers, and the steps that fill them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ferrule.dtypes import DType
from ferrule.graph import ArrayType, Graph
from ferrule.ir.verify import Verified
from ferrule.shapes import Dim, Symbol, substitute


@dataclass(frozen=True)
class Launch:
    kernel: Verified
    buffers: tuple[int, ...]
    scalars: tuple[Dim, ...]
    groups: Dim
    #: In the units of `ferrule.schedule.cost`.
    work: Dim
    #: Which of the graph's effects has failed if the kernel traps.
    effect: int | None = None

    def bind(self, buffers: Mapping[int, int], sizes: Mapping[Symbol, Dim]) -> Launch:
        scalars = tuple(substitute(scalar, sizes) for scalar in self.scalars)
        return replace(self, buffers=tuple(buffers[b] for b in self.buffers), scalars=scalars)


class Matrix(NamedTuple):
    """An operand of `Gemm`, in elements. The offset may mention the batch's loop variables."""

    buffer: int
    offset: Dim
    row_stride: Dim
    column_stride: Dim


@dataclass(frozen=True)
class Gemm:
    """`out = left @ right` by the engine's library, for each value of the `batch` loops.

    Each matrix has one stride of 1, which for `out` is the column stride.
    """

    dtype: DType
    batch: tuple[Symbol, ...]
    sizes: tuple[Dim, Dim, Dim]  # rows, columns, depth
    matrices: tuple[Matrix, ...]  # left, right, out

    def bind(self, buffers: Mapping[int, int], sizes: Mapping[Symbol, Dim]) -> Gemm:
        moved = (
            m._replace(buffer=buffers[m.buffer], offset=substitute(m.offset, sizes)) for m in self.matrices
        )
        return replace(self, matrices=tuple(moved))


@dataclass(frozen=True)
class Choice:
    """`then` if `a <= b` for every pair of `conditions`, and else `otherwise`."""

    conditions: tuple[tuple[Dim, Dim], ...]
    then: Work
    otherwise: Work

    def bind(self, buffers: Mapping[int, int], sizes: Mapping[Symbol, Dim]) -> Choice:
        return Choice(self.conditions, self.then.bind(buffers, sizes), self.otherwise.bind(buffers, sizes))


@dataclass(frozen=True)
class Allocate:
    """Give a buffer its memory, which later buffers of the same `slot` reuse. Outputs have slots to themselves."""

    buffer: int
    slot: int


Work = Launch | Gemm | Choice
Step = Work | Allocate


@dataclass(frozen=True)
class Plan:
    """The first buffers are the graph's inputs. All are contiguous, in row-major order."""

    graph: Graph
    buffers: tuple[ArrayType, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]

    @property
    def kernels(self) -> list[Verified]:
        return list(dict.fromkeys(step.kernel for step in leaves(self.steps) if isinstance(step, Launch)))

    @property
    def slots(self) -> dict[int, int]:
        return {step.buffer: step.slot for step in self.steps if isinstance(step, Allocate)}


def leaves(steps: Iterable[Step]) -> Iterator[Launch | Gemm | Allocate]:
    """The steps, with both sides of each choice."""
    for step in steps:
        if isinstance(step, Choice):
            yield from leaves((step.then, step.otherwise))
        else:
            yield step
