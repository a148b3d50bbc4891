"""Primitives that fusion doesn't look inside, and that bring their own steps.

Register one with `@lowers(primitive)`. The function gets the planner, the node, a buffer for each operand,
filled, and a buffer for each result, to fill. A complex buffer looks to a kernel like twice as many reals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ferrule.graph import Node, Primitive

if TYPE_CHECKING:
    from ferrule.schedule.planner import Planner

Lowering: TypeAlias = "Callable[[Planner, Node, Sequence[int], Sequence[int]], None]"

LOWERINGS: dict[Primitive, Lowering] = {}


def lowers(*primitives: Primitive) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(primitives, lowering))
        return lowering

    return register
