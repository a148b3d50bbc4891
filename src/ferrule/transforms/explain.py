"""A program as text for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from ferrule.graph import Graph
from ferrule.ir.text import format_kernel
from ferrule.schedule.plan import Allocate, Choice, Gemm, Launch, Plan, Step
from ferrule.shapes import Guard


def explain(graph: Graph, plan: Plan) -> str:
    numbers = {kernel: number for number, kernel in enumerate(plan.kernels)}

    def describe(step: Step) -> str:
        match step:
            case Allocate(buffer, slot):
                return f"${buffer}: {plan.buffers[buffer]} in slot {slot}"
            case Launch():
                arguments = ", ".join([*(f"${buffer}" for buffer in step.buffers), *map(str, step.scalars)])
                return f"run {step.kernel.kernel.name}{numbers[step.kernel]}({arguments}) on {step.groups} groups"
            case Gemm():
                return "${2} = ${0} @ ${1} by BLAS".format(*(matrix.buffer for matrix in step.matrices))
            case Choice(conditions, then, otherwise):
                test = " and ".join(dict.fromkeys(f"{a} <= {b}" for a, b in conditions))
                return f"if {test}:\n  {describe(then)}\nelse:\n  {describe(otherwise)}"

    kernels = (format_kernel(k.kernel).replace("(", f"{number}(", 1) for k, number in numbers.items())
    sections = {
        "graph": [str(graph)],
        "guards": map(_guard, graph.guards),
        "steps": map(describe, plan.steps),
        f"kernels ({len(numbers)})": kernels,
    }
    return "\n\n".join(_section(title, lines) for title, lines in sections.items())


def _guard(guard: Guard) -> str:
    return f"{'serves' if guard.branch else 'requires'} {guard}" + (
        f"\n  from {guard.site}" if guard.site else ""
    )


def _section(title: str, lines: Iterable[str]) -> str:
    return f"{title}:\n" + textwrap.indent("\n".join(lines) or "none", "  ")
