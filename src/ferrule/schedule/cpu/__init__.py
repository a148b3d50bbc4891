"""Schedules for the CPU, where a workgroup is one SIMD value and threads share out the workgroups."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from ferrule.graph import Graph
from ferrule.schedule import schedule
from ferrule.schedule.choices import Chooser, Method
from ferrule.schedule.cpu.loops import lower_loops
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.cpu.matmul import lower_matmul
from ferrule.schedule.cpu.policy import CpuPolicy
from ferrule.schedule.cpu.streams import as_streams
from ferrule.schedule.plan import Plan, Work, choose
from ferrule.schedule.product import find_product, library_call
from ferrule.schedule.terms import Nest
from ferrule.shapes import Dim, estimate, product

__all__ = ["METHODS", "Machine", "plan"]

#: BLAS takes a plain real product once every side is this long, and a complex one of this many terms.
_LARGE_SIDE = 512
_COMPLEX_TERMS = 512
#: Packing doesn't pay for a product of this many terms.
_TINY_TERMS = 2048


#: Blocks of 192 to 768 terms, by the width of vectors, are summed, and then their totals.
_PACKED = Method("packed", "biuf", "any strides, and any work after it", lambda depth: 768 + depth // 192)
_BLAS = Method("blas", "fc", "a stride of 1 in each matrix, and no work after it", lambda depth: depth, False)
#: Blocks of 128 terms are summed, and then their totals in `float64`.
_LOOPS = Method("loops", "biufc", "any", lambda depth: 128 + depth // 128)
METHODS = (_PACKED, _BLAS, _LOOPS)


def plan(graph: Graph, machine: Machine, chooser: Chooser | None = None) -> Plan:
    chooser = chooser or Chooser()
    made = schedule(graph, functools.partial(lower, machine=machine, chooser=chooser), CpuPolicy(machine))
    return replace(made, choices=(*chooser.notes,))


def lower(nest: Nest, machine: Machine, chooser: Chooser) -> Work:
    matmul = find_product(nest)
    if matmul is None or estimate(product(matmul.sizes)) <= _TINY_TERMS:
        return _loops(nest, machine)
    real, call = matmul.left.data.parts == 1, library_call(nest, matmul)
    makers: dict[Method, Callable[[], Work]] = {
        _PACKED: lambda: lower_matmul(nest, matmul, machine),
        _LOOPS: lambda: lower_loops(nest, machine),
    }
    generated = makers[_PACKED if real else _LOOPS]

    def library(*conditions: tuple[Dim, Dim]) -> Work:
        return choose((*conditions, *call[1]), lambda: call[0], generated) if call else generated()

    large = [(_LARGE_SIDE, n) for n in matmul.sizes] if real else [(_COMPLEX_TERMS, product(matmul.sizes))]
    allowed = {**makers, _BLAS: library} if call else makers
    return chooser.pick(matmul.dtype, matmul.sizes, allowed, lambda: library(*large))


def _loops(nest: Nest, machine: Machine) -> Work:
    if (found := as_streams(nest)) is None:
        return lower_loops(nest, machine)
    streamed, conditions = found
    return choose(conditions, lambda: lower_loops(streamed, machine), lambda: lower_loops(nest, machine))
