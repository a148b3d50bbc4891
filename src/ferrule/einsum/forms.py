"""The ways to run one contraction on tensors that lie in memory in a given order, and their rough costs.

A matrix product reads and writes in place as long as its rows, its columns and its depth are each a run
of labels that are neighbours in memory. Every other label becomes a batch axis, along which an operand
that lacks it is broadcast. That makes the matrices smaller, so at some point a copy is cheaper.

Costs are in processor cycles. They steer choices and never affect meaning.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from ferrule.einsum.notation import Labels
from ferrule.einsum.order import Network

#: Multiply-adds a cycle in a matrix product, and the block of rows and columns that it fills.
_PEAK = 7
_BLOCK_ROWS, _BLOCK_COLUMNS = 3, 8
#: Starting a kernel, one product of a batch, and the same through BLAS, as complex ones go.
_KERNEL, _PRODUCT, _LIBRARY_CALL = 200, 60, 400
#: A loop this long fills the lanes of a vector.
_LANES = 8
#: With more tensors than this, compile time comes to matter. A kernel that only one step can use then has a
#: price, which plain products and copies through a table don't pay. Tables are for small tensors alone.
_MANY_TENSORS = 24
_OWN_KERNEL = 20_000
_MAX_TABLE = 1 << 16
#: The most multiply-adds in a step whose speed is of no account.
_TINY = 1 << 10


class Operand(NamedTuple):
    #: Its number in the order of contraction.
    tensor: int
    #: Its labels in memory, outermost first.
    layout: Labels
    #: Whether it is copied into that layout through a table of positions.
    by_table: bool = False


class Matmul(NamedTuple):
    """`result[batch, rows, columns] = left[batch, rows, depth] @ right[batch, depth, columns]`"""

    left: Operand
    right: Operand
    result: Labels
    batch: tuple[Labels, ...]
    rows: Labels
    depth: Labels
    columns: Labels


class Loops(NamedTuple):
    """A sum of products over `axes`. It takes any strides, and wins where matrices would be thin."""

    left: Operand
    right: Operand
    result: Labels
    axes: tuple[Labels, ...]


Step = Matmul | Loops


@functools.lru_cache(maxsize=4096)
def runs(labels: Labels, *layouts: Labels) -> tuple[Labels, ...]:
    """Cut `labels` into the longest runs that can act as one axis: each layout has a run whole or not at all."""
    cuts = {0, len(labels)}
    for layout in layouts:
        cuts.update(_breaks(labels, layout))
    return tuple([labels[start:end] for start, end in pairwise(sorted(cuts))])


@functools.lru_cache(maxsize=4096)
def _breaks(labels: Labels, layout: Labels) -> list[int]:
    places = [layout.index(label) if label in layout else -2 for label in labels]
    return [i for i, (a, b) in enumerate(pairwise(places), 1) if b != a + 1 and b != a]


def among(labels: Labels, others: Labels | frozenset[int]) -> Labels:
    return tuple([label for label in labels if label in others])


def without(labels: Labels, others: Labels | frozenset[int]) -> Labels:
    return tuple([label for label in labels if label not in others])


def plain_product(a: Operand, b: Operand, kept: frozenset[int]) -> Matmul:
    """The product of the largest matrices, whatever has to be copied for it."""
    rows, columns = without(a.layout, b.layout), without(b.layout, a.layout)
    batch, depth = among(among(a.layout, b.layout), kept), without(a.layout, kept)
    return Matmul(a, b, batch + rows + columns, (batch,) if batch else (), rows, depth, columns)


class Forms:
    def __init__(self, network: Network, *, is_complex: bool) -> None:
        self.inputs = len(network.inputs)
        self.is_complex = is_complex
        self.parts = 2 if is_complex else 1
        crowded = self.inputs > _MANY_TENSORS
        self.own_kernel = _OWN_KERNEL if crowded else 0
        self.max_table = _MAX_TABLE if crowded and network.fixed else 0
        self.size = functools.cache(lambda labels: math.prod([network.sizes[label] for label in labels]))
        self.copied = functools.cache(self.copy)

    def cheapest(self, a: Operand, b: Operand, result: Labels) -> tuple[float, Step]:
        return min([self.loops(a, b, result), *self.matmuls(a, b, result)], key=lambda option: option[0])

    def stock_product(self, a: Operand, b: Operand, kept: frozenset[int], whole: int) -> Matmul | None:
        """A tiny product with both operands read through tables, so that its kernel depends on its sizes alone.

        Plain matrices need no tables, but take them if that is lost in the `whole` path's multiply-adds.
        """
        labels = a.layout + without(b.layout, a.layout)
        if self.size(labels) > min(self.max_table, _TINY) or (len(labels) <= 3 and whole < _TINY * _TINY):
            return None
        step = plain_product(a, b, kept)
        batch = step.batch[0] if step.batch else ()
        return step._replace(
            left=Operand(a.tensor, batch + step.rows + step.depth, by_table=True),
            right=Operand(b.tensor, batch + step.depth + step.columns, by_table=True),
        )

    def copy(self, x: Operand, layout: Labels) -> tuple[float, Operand]:
        if layout == x.layout:
            return 0, x
        size = self.size(layout)
        in_rows = layout[-1] == x.layout[-1] and self.size(runs(layout, x.layout)[-1]) >= _LANES
        strided = self.own_kernel + size * self.parts * (1 if in_rows else 3)
        looked_up = size * self.parts * 3 if size <= self.max_table else math.inf
        return _KERNEL + min(strided, looked_up), Operand(x.tensor, layout, by_table=looked_up < strided)

    def loops(self, a: Operand, b: Operand, result: Labels) -> tuple[float, Step]:
        if self.size(a.layout) < self.size(b.layout):
            a, b = b, a
        summed = without(a.layout, result)
        # The innermost loop should walk along the larger operand.
        kept = runs(result, a.layout, b.layout)
        at = len(kept) if a.layout[-1:] == summed[-1:] else -1
        axes = (*kept[:at], *runs(summed, a.layout, b.layout), *kept[at:])
        inner = axes[-1] if axes else ()
        streams = all(x.layout[-len(inner) :] == inner or inner[0] not in x.layout for x in (a, b) if inner)
        each = 0.4 if streams and self.size(inner) >= _LANES else 1.5
        cost = self.size(result) * self.parts * (0.5 + self.size(summed) * self.parts * each)
        return _KERNEL + self.own_kernel + cost, Loops(a, b, result, axes)

    def matmuls(self, a: Operand, b: Operand, result: Labels) -> Iterator[tuple[float, Step]]:
        """Results are stored along their columns, so the last label decides which operand goes on the right."""
        if not result or (result[-1] in a.layout) == (result[-1] in b.layout):
            return
        if result[-1] in a.layout:
            a, b = b, a
        for depth in dict.fromkeys(without(x.layout, result) for x in (a, b)):
            if not depth:
                return
            lefts = [self.copied(a, layout) for layout in self.arrangements(a, b, depth, result)]
            rights = [self.copied(b, layout) for layout in self.arrangements(b, a, depth, result)]
            for (left_cost, left), (right_cost, right) in product(lefts, rights):
                if (step := self.matmul(left, right, depth, result)).rows:
                    yield left_cost + right_cost + self.matmul_cost(step), step

    def arrangements(self, x: Operand, other: Operand, depth: Labels, result: Labels) -> list[Labels]:
        """The layouts worth trying for `x`: its own if `depth` is one run there, and those of a copy."""
        kept = among(result, x.layout)
        shared, own = among(kept, other.layout), without(kept, other.layout)
        in_place = len(runs(depth, x.layout)) == 1
        if in_place and len(runs(own, x.layout)) <= 1:
            return [x.layout]
        copies = [shared + depth + own, shared + own + depth]
        if x.tensor >= self.inputs:
            # A product would be stored in slivers, straight into a copy that keeps its last axis last.
            copies = [copy for copy in copies if copy[-1] != x.layout[-1]][:1] or copies[:1]
        return [x.layout, *copies] if in_place else copies

    def matmul(self, left: Operand, right: Operand, depth: Labels, result: Labels) -> Matmul:
        *batch, columns = runs(result, left.layout, right.layout)
        rows = max((run for run in reversed(batch) if run[0] not in right.layout), key=self.size, default=())
        return Matmul(left, right, result, tuple(run for run in batch if run != rows), rows, depth, columns)

    def matmul_cost(self, step: Matmul) -> float:
        m, k, n = self.size(step.rows), self.size(step.depth), self.size(step.columns)
        left, right = step.left.layout[-1], step.right.layout[-1]
        if not self.is_complex:
            padded = (m + -m % _BLOCK_ROWS) * (n + -n % _BLOCK_COLUMNS)
            reading = m * k * _read_cost(left, step.depth, step.rows)
            reading += k * n * _read_cost(right, step.columns, step.depth)
            each = _PRODUCT + padded * k / _PEAK + reading + m * n / 2
        elif left in step.rows + step.depth and right in step.depth + step.columns:
            each = _LIBRARY_CALL + 4 * m * (n + -n % 4) * k / _PEAK + 1.5 * (m * k + k * n + m * n)
        else:  # BLAS needs one stride of 1 in each matrix
            each = 8 * m * n * k
        return _KERNEL + (self.own_kernel if step.batch else 0) + each * (self.size(step.result) // (m * n))


def _read_cost(innermost: int, across: Labels, down: Labels) -> float:
    """For one element of a matrix that is stored by rows, by columns, or scattered."""
    return 0.5 if innermost in across else 1 if innermost in down else 4
