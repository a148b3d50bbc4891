"""A plan as a picture: a box for each fused stage, from the top in the order that they run.

Inputs come in from the right. What one stage stores for another goes straight down, or along a lane at the left.
"""

from __future__ import annotations

import itertools
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ferrule.graph import Node, sources, views
from ferrule.schedule.plan import Gemm, Launch, Outline, Plan, Stage, walk
from ferrule.transforms.svg import GAP, LINE, MARGIN, Canvas

#: More stages than this in one graph are counted, and not drawn.
_MAX_STAGES = 200
_MAX_LINES = 6
_COLUMNS = 52
_LANE = 10
_FUSED, _OTHER, _EDGE = "#dbeafe", "#fef3c7", "#f1f5f9"


@dataclass
class _Box:
    title: str
    colour: str
    lines: list[str]
    #: The program's inputs that it reads, and the earlier boxes that it reads from.
    inputs: list[str]
    sources: list[int]
    bodies: list[Canvas] = field(default_factory=list)


def draw(parts: Sequence[str | Plan]) -> str:
    page = Canvas()
    for part in parts:
        if isinstance(part, str):
            page.text(MARGIN, page.height + MARGIN, [part], bold=True)
        else:
            page.paste(MARGIN, page.height + MARGIN, _Painter(part).outline(part.outline))
    return page.document("The fused graph")


class _Painter:
    def __init__(self, plan: Plan) -> None:
        self.types = plan.buffers
        #: As the text of `explain` calls them.
        self.kernels = {kernel: f"{kernel.kernel.name}{i}" for i, kernel in enumerate(plan.kernels)}

    def outline(self, outline: Outline) -> Canvas:
        boxes: list[_Box] = []
        writer: dict[int, int] = {}
        names = {b: x.attrs.get("name") or f"input {i}" for i, (b, x) in enumerate(outline.inputs.items())}

        def links(reads: Iterable[int]) -> tuple[list[str], list[int]]:
            buffers = dict.fromkeys(reads)
            inputs = [f"{names[b]}: {self.types[b]}" for b in buffers if b in names]
            return _abridged(inputs), sorted({writer[b] for b in buffers if b in writer})

        for stage in outline.stages[:_MAX_STAGES]:
            # A stage that writes part of an array follows the one that wrote the rest.
            boxes.append(self.box(stage, *links([*stage.reads, *stage.writes])))
            writer |= dict.fromkeys(stage.writes, len(boxes) - 1)
        if rest := outline.stages[_MAX_STAGES:]:
            reads = (buffer for stage in rest for buffer in stage.reads)
            boxes.append(_Box(f"{len(rest)} more stages", _EDGE, [], *links(reads)))
            writer |= {buffer: len(boxes) - 1 for stage in rest for buffer in stage.writes}
        results = _abridged([f"${b}: {self.types[b]}" for b in outline.outputs])
        return _column([*boxes, _Box("results", _EDGE, results, *links(outline.outputs))])

    def box(self, stage: Stage, inputs: list[str], earlier: list[int]) -> _Box:
        nodes = sorted(set(stage.nodes), key=lambda node: node.serial)
        computed = [x for x in nodes if x.primitive is not sources.constant and not _is_view(x)] or nodes
        operations = Counter(map(_name, computed))
        launches = [step for step in walk(stage.steps) if isinstance(step, Launch | Gemm)]
        runs = [self.kernels[step.kernel] if isinstance(step, Launch) else "BLAS" for step in launches]
        sites = (f"{os.path.basename(x.site.file)}:{x.site.line}" for x in computed if x.site)
        lines = [
            *_wrapped(name if count == 1 else f"{name}*{count}" for name, count in operations.items()),
            *_wrapped(dict.fromkeys(sites), "at "),
            *_abridged([f"\N{RIGHTWARDS ARROW} ${b}: {self.types[b]}" for b in stage.writes]),
        ]
        bodies = [*map(self.outline, stage.bodies)]
        if runs and not bodies:
            return _Box(", ".join(dict.fromkeys(runs)), _FUSED, lines, inputs, earlier)
        return _Box(lines[0], _OTHER, lines[1:], inputs, earlier, bodies)


def _is_view(node: Node) -> bool:
    return isinstance(node.primitive, views.View)


def _name(node: Node) -> str:
    return str(node.attrs["operation"] if "family" in node.attrs else node.primitive.name)


def _wrapped(words: Iterable[str], start: str = "") -> list[str]:
    return textwrap.wrap(", ".join(words), _COLUMNS, initial_indent=start, max_lines=_MAX_LINES)


def _abridged(lines: list[str]) -> list[str]:
    kept = _MAX_LINES - 1
    return lines if len(lines) <= _MAX_LINES else [*lines[:kept], f"and {len(lines) - kept} more"]


def _lanes(readers: dict[int, list[int]]) -> dict[int, int]:
    """For each box that a distant one reads, the innermost lane that is free down to its last reader."""
    busy_until: dict[int, int] = {}
    lanes = {}
    for source in sorted(readers):
        lanes[source] = next(lane for lane in itertools.count() if busy_until.get(lane, -1) <= source)
        busy_until[lanes[source]] = readers[source][-1]
    return lanes


def _face(box: _Box) -> Canvas:
    face = Canvas()
    face.text(MARGIN, MARGIN // 2, [box.title], bold=True)
    face.text(MARGIN, face.height, box.lines)
    for body in box.bodies:
        face.paste(MARGIN, face.height + MARGIN, body, framed=True)
    return face


def _column(boxes: Sequence[_Box]) -> Canvas:
    readers: dict[int, list[int]] = defaultdict(list)
    for number, box in enumerate(boxes):
        for source in box.sources:
            if source != number - 1:
                readers[source].append(number)
    lanes, faces = _lanes(readers), [*map(_face, boxes)]
    left = _LANE * (max(lanes.values(), default=-2) + 2)
    right = left + max(face.width for face in faces) + MARGIN
    canvas, spans = Canvas(), []
    for number, (box, face) in enumerate(zip(boxes, faces, strict=True)):
        top = canvas.height + GAP * (number > 0)
        spans.append((top, top + max(face.height + MARGIN, LINE * len(box.inputs) + MARGIN)))
        canvas.rectangle(left, top, right, spans[-1][1], box.colour)
        canvas.paste(left, top, face)
        canvas.text(right + GAP + MARGIN // 2, top + MARGIN // 2, box.inputs)
        for row in range(len(box.inputs)):
            middle = top + (MARGIN + LINE) // 2 + row * LINE
            canvas.arrow((right + GAP, middle), (right, middle))
        if number - 1 in box.sources:
            canvas.arrow(((left + right) // 2, top - GAP), ((left + right) // 2, top))
    for source, later in readers.items():
        x, start = left - _LANE * (lanes[source] + 2), spans[source][1] - MARGIN
        for end in (spans[reader][0] + MARGIN for reader in later):
            canvas.arrow((left, start), (x, start), (x, end), (left, end))
    return canvas
