"""Schedules for GPUs, where an invocation is a thread."""

from __future__ import annotations

import functools

from ferrule.graph import Graph, indexing, ordering
from ferrule.schedule import schedule
from ferrule.schedule.access import extent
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

__all__ = ["Machine", "plan"]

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


def plan(graph: Graph, machine: Machine) -> Plan:
    return schedule(graph, functools.partial(lower, machine=machine), GpuPolicy(machine))


def lower(nest: Nest, machine: Machine) -> Work:
    matmul = find_product(nest)
    call = matmul and library_call(nest, matmul, any_size=True)
    if not (
        matmul and call and suits_library(extent(matmul.depth), product(map(extent, nest.loops)), machine)
    ):
        return lower_loops(nest, machine)
    gemm, accepted = call
    # The library refuses only a depth of 0, and rows that overlap, which the plainest kernel can serve.
    return choose(accepted, lambda: gemm, lambda: lower_loops(nest, machine, plain=True))
