"""Schedules for GPUs, where an invocation is a thread."""

from __future__ import annotations

import functools
from dataclasses import replace

from ferrule.graph import Graph, indexing, ordering
from ferrule.schedule import schedule
from ferrule.schedule.access import extent
from ferrule.schedule.choices import Chooser, Method
from ferrule.schedule.gpu.compact import lower_true_positions
from ferrule.schedule.gpu.loops import lower_loops
from ferrule.schedule.gpu.machine import Machine
from ferrule.schedule.gpu.policy import LOWERINGS, GpuPolicy, suits_library
from ferrule.schedule.gpu.scans import lower_scan
from ferrule.schedule.gpu.scatter import lower_scatter
from ferrule.schedule.gpu.searching import lower_search
from ferrule.schedule.gpu.sorting import lower_sort
from ferrule.schedule.gpu.summaries import ALGEBRAS
from ferrule.schedule.plan import Plan, Work, choose
from ferrule.schedule.product import find_product, library_call
from ferrule.schedule.terms import Nest
from ferrule.shapes import product

__all__ = ["Machine", "methods", "plan"]

LOWERINGS.update(
    {
        ordering.sort: lower_sort,
        ordering.argsort: lower_sort,
        ordering.search: lower_search,
        indexing.scatter: lower_scatter,
        indexing.true_positions: lower_true_positions,
        **dict.fromkeys(ALGEBRAS, lower_scan),
    }
)


_TILES = Method("tiles", "biufc", "any strides, and any work after it", lambda depth: depth)
_BLAS = Method("blas", "fc", "a stride of 1 in each matrix, and no work after it", lambda depth: depth, False)


def methods(machine: Machine) -> tuple[Method, ...]:
    return (_TILES, _BLAS) if machine.has_blas else (_TILES,)


def plan(graph: Graph, machine: Machine, chooser: Chooser | None = None) -> Plan:
    chooser = chooser or Chooser()
    made = schedule(graph, functools.partial(lower, machine=machine, chooser=chooser), GpuPolicy(machine))
    return replace(made, choices=(*chooser.notes,))


def lower(nest: Nest, machine: Machine, chooser: Chooser) -> Work:
    tiles, matmul = functools.partial(lower_loops, nest, machine), find_product(nest)
    if not (matmul and machine.has_blas and (call := library_call(nest, matmul, any_size=True))):
        return tiles()

    def library() -> Work:
        # It refuses only a depth of 0, and rows that overlap, which the plainest kernel can serve.
        return choose(call[1], lambda: call[0], lambda: tiles(plain=True))

    large = suits_library(extent(matmul.depth), product(map(extent, nest.loops)), machine)
    return chooser.pick(
        matmul.dtype, matmul.sizes, {_BLAS: library, _TILES: tiles}, library if large else tiles
    )
