"""A program as text for people, which can also draw itself."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from ferrule.graph import Graph
from ferrule.ir.text import format_kernel
from ferrule.schedule.plan import (
    Allocate,
    Branch,
    Choice,
    Copy,
    ExitUnless,
    Foreign,
    Gemm,
    Launch,
    Loop,
    Plan,
    ReadSize,
    Require,
    Step,
    Steps,
)
from ferrule.shapes import Guard

#: What a drawing shows, from the top: captions, and the plans under them.
Parts = Sequence[str | Plan]


class Explanation(str):
    """The text of `explain`. A notebook shows its drawing instead."""

    _parts: Parts

    def __new__(cls, text: str, parts: Parts = ()) -> Explanation:
        self = super().__new__(cls, text)
        self._parts = parts
        return self

    def svg(self) -> str:
        """The fused graph, as an SVG document that needs no other file."""
        from ferrule.transforms.drawing import draw  # few programs are ever drawn

        return draw(self._parts or self.splitlines())

    _repr_svg_ = svg

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan can't be pickled, so a copy is plain text."""
        return str, (str(self),)


def joined(pieces: Sequence[str]) -> Explanation:
    """Explanations, and the captions between them."""
    parts = [part for piece in pieces for part in getattr(piece, "_parts", [piece])]
    return Explanation("\n\n".join(pieces), parts)


def explain(graph: Graph, plan: Plan) -> Explanation:
    numbers = {kernel: number for number, kernel in enumerate(plan.kernels)}

    def block(title: str, steps: Steps) -> str:
        return _section(title, map(describe, steps))

    def describe(step: Step) -> str:
        buffers = [f"${buffer}" for buffer in step.buffers]
        match step:
            case Allocate((buffer,)):
                return f"${buffer}: {plan.buffers[buffer]} in slot {plan.slots[buffer]}"
            case Launch():
                arguments = ", ".join([*buffers, *map(str, step.scalars)])
                return f"run {step.kernel.kernel.name}{numbers[step.kernel]}({arguments}) on {step.groups} groups"
            case Gemm():
                return "{2} = {0} @ {1} by BLAS".format(*buffers)
            case Foreign():
                return "call {operation} of {family}".format(**step.node.attrs) + f"({', '.join(buffers)})"
            case Copy():
                return f"{'move' if step.move else 'copy'} {buffers[0]} to {buffers[1]}"
            case ReadSize():
                return f"{step.symbol} = {buffers[0]}"
            case Require():
                return _guard(step.guard)
            case Choice(conditions, then, otherwise):
                test = " and ".join(dict.fromkeys(f"{a} <= {b}" for a, b in conditions))
                return f"{block(f'if {test}', (then,))}\n{block('else', (otherwise,))}"
            case Branch():
                return f"{block(f'if {buffers[0]}', step.then)}\n{block('else', step.otherwise)}"
            case Loop(turns=turns):
                return block("loop" if turns is None else f"for {step.counter} in range({turns})", step.body)
            case ExitUnless():
                return f"exit unless {buffers[0]}"

    kernels = (format_kernel(k.kernel).replace("(", f"{number}(", 1) for k, number in numbers.items())
    sections = {
        "graph": [str(graph)],
        "guards": map(_guard, graph.guards),
        "steps": map(describe, plan.steps),
        **({"choices": plan.choices} if plan.choices else {}),
        f"kernels ({len(numbers)})": kernels,
    }
    return Explanation("\n\n".join(_section(title, lines) for title, lines in sections.items()), [plan])


def _guard(guard: Guard) -> str:
    return f"{'serves' if guard.branch else 'requires'} {guard}" + (
        f"\n  from {guard.site}" if guard.site else ""
    )


def _section(title: str, lines: Iterable[str]) -> str:
    return f"{title}:\n" + textwrap.indent("\n".join(lines) or "none", "  ")
