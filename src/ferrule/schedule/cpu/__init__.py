"""Schedules for the CPU, where a workgroup is one SIMD value and threads share out the workgroups."""

from __future__ import annotations

import functools

from ferrule.graph import Graph
from ferrule.schedule import schedule
from ferrule.schedule.cpu.loops import lower_loops
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.cpu.matmul import lower_matmul
from ferrule.schedule.cpu.policy import CpuPolicy
from ferrule.schedule.cpu.streams import as_streams
from ferrule.schedule.plan import Plan, Work, choose
from ferrule.schedule.product import find_product, library_call
from ferrule.schedule.terms import Nest
from ferrule.shapes import estimate, product

__all__ = ["Machine", "lower", "plan"]

#: BLAS takes a plain real product once every side is this long, and a complex one of this many terms.
_LARGE_SIDE = 512
_COMPLEX_TERMS = 512
#: Packing doesn't pay for a product of this many terms.
_TINY_TERMS = 2048


def plan(graph: Graph, machine: Machine) -> Plan:
    return schedule(graph, functools.partial(lower, machine=machine), CpuPolicy(machine))


def lower(nest: Nest, machine: Machine) -> Work:
    matmul = find_product(nest)
    if matmul is None or estimate(product(matmul.sizes)) <= _TINY_TERMS:
        return _loops(nest, machine)
    real = matmul.left.data.parts == 1

    def generated() -> Work:
        return lower_matmul(nest, matmul, machine) if real else lower_loops(nest, machine)

    call = library_call(nest, matmul)
    if call is None:
        return generated()
    gemm, accepted = call
    large = (
        [(_LARGE_SIDE, size) for size in matmul.sizes] if real else [(_COMPLEX_TERMS, product(matmul.sizes))]
    )
    return choose((*large, *accepted), lambda: gemm, generated)


def _loops(nest: Nest, machine: Machine) -> Work:
    if (found := as_streams(nest)) is None:
        return lower_loops(nest, machine)
    streamed, conditions = found
    return choose(conditions, lambda: lower_loops(streamed, machine), lambda: lower_loops(nest, machine))
