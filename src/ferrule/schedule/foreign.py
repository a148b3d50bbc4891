"""The step of an extension that brings its own code."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.graph import Node
from ferrule.graph.extension import definition, extension
from ferrule.schedule.custom import lowers
from ferrule.schedule.plan import Foreign
from ferrule.schedule.planner import Planner


@lowers(extension)
def _extension(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    if planner.policy.is_gpu:  # the engine finds its own code for it
        return planner.steps.append(Foreign(node, (*operands, *results), (), 0, 0, blas=False))
    call = definition(**node.attrs).native_call(node)
    planner.steps.append(
        Foreign(node, (*operands, *results), tuple(call.sizes), call.parts, call.work, call.blas)
    )
