"""Fusing for a GPU, where arithmetic is cheap beside memory, and it takes many threads to be busy."""

from __future__ import annotations

import functools
from typing import ClassVar

from ferrule.dtypes import float32
from ferrule.graph import Graph, Node, Primitive
from ferrule.schedule.access import Scope, extent
from ferrule.schedule.attention import Attention, Sizes
from ferrule.schedule.custom import Lowering
from ferrule.schedule.gpu import attention
from ferrule.schedule.gpu.halves import read_halves
from ferrule.schedule.gpu.machine import Machine
from ferrule.schedule.plan import Launch
from ferrule.schedule.policy import Policy
from ferrule.schedule.reductions import Cut
from ferrule.shapes import Dim, ceildiv, estimate, floordiv, maximum, product

#: What cost models take a symbolic size to be. Few send arrays to a GPU for less.
TYPICAL_SIZE = 2048

_CACHED_BYTES = 16 << 20
#: One workgroup gets through this many elements in about the time of a launch.
_ONE_WORKGROUP = 8192
_ENOUGH_WORKGROUPS = 256
_SHORTEST_CHUNK = 16
_FEWEST_QUERIES = 16
#: A product is left to a library if it is this deep, and has this many terms.
_LIBRARY_DEPTH, _LIBRARY_TERMS = 24, 1 << 21

#: Lowerings of `schedule.gpu` register here.
LOWERINGS: dict[Primitive, Lowering] = {}


@functools.lru_cache(maxsize=1 << 10)
def guess(dim: Dim) -> int:
    return estimate(dim, TYPICAL_SIZE)


def suits_library(depth: Dim, results: Dim, machine: Machine) -> bool:
    """A shallow product is bound by memory, and a small one by the cost of the call."""
    return machine.has_blas and guess(depth) >= _LIBRARY_DEPTH and guess(depth * results) >= _LIBRARY_TERMS


class GpuPolicy(Policy):
    is_gpu = True
    launch = 20_000
    lowerings: ClassVar[dict[Primitive, Lowering]] = LOWERINGS

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine

    def suits_attention(self, sizes: Sizes) -> bool:
        in_runs = sizes.depth % attention.RUN == sizes.width % attention.RUN == 0
        served = sizes.dtype is float32 and self.machine.subgroup >= attention.TEAM and in_runs
        fits = attention.tiling(sizes.depth, sizes.width, 0, self.machine) is not None
        return served and fits and guess(sizes.queries) >= _FEWEST_QUERIES

    def lower_attention(self, form: Attention) -> Launch:
        rows = estimate(product(map(extent, (*form.batch, form.row))))
        tiles = attention.tiling(guess(extent(form.depth)), guess(extent(form.width)), rows, self.machine)
        assert tiles is not None
        return attention.lower_attention(form, tiles, self.machine)

    def before_fusion(self, graph: Graph) -> Graph:
        return read_halves(graph)

    def round_trip(self, node: Node) -> int:
        return 40 if estimate(node.size) * node.dtype.itemsize <= _CACHED_BYTES else 80

    def evaluations(self, loops: Scope, scope: Scope) -> int:
        """Once for each row, unless there are too few rows for each to be left to one workgroup."""
        rows, rest = product(map(extent, scope)), product(extent(v) for v in loops if v not in scope)
        is_long = estimate(rest) > _ONE_WORKGROUP or (not scope and not isinstance(rest, int))
        return estimate(rows * rest if is_long and guess(rows) < _ENOUGH_WORKGROUPS else rows)

    def fuses_product(self, node: Node) -> bool:
        large = node.dtype.kind == "f" and suits_library(node.args[0].shape[-1], node.size, self.machine)
        return super().fuses_product(node) and not large

    def cut(self, node: Node, weight: int) -> Cut | None:
        shape, axes, size = node.args[0].shape, node.attrs["axes"], node.args[0].size
        axis = next((i for i in axes if guess(shape[i]) > 2 * _SHORTEST_CHUNK), None)
        if axis is None or (isinstance(size, int) and size <= _ONE_WORKGROUP):
            return None
        inner = maximum(product(shape[i] for i in axes if i > axis), 1)
        if max(i for i, length in enumerate(shape) if length != 1) in axes:
            # Along rows, a workgroup takes each chunk.
            row = product(shape[i] for i in axes)
            if guess(node.size) >= _ENOUGH_WORKGROUPS or (isinstance(row, int) and row <= _ONE_WORKGROUP):
                return None
            elements = maximum(ceildiv(size, 4096 * 16 * _ENOUGH_WORKGROUPS), 1) * 4096
            return Cut(axis, maximum(floordiv(elements, inner), 1))
        if guess(node.size) >= self.machine.saturation:
            return None
        steps = maximum(ceildiv(size, _SHORTEST_CHUNK * 2 * self.machine.saturation), 1)
        return Cut(axis, maximum(floordiv(steps * _SHORTEST_CHUNK, inner), 1))
