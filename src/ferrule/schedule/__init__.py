"""From a graph to fused kernels, library calls and a memory plan."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.graph import Data, Graph
from ferrule.graph.transfers import without_transfers
from ferrule.schedule import compact, control, foreign, scans, scatter, searching, sorting  # noqa: F401 (they register their lowerings)
from ferrule.schedule.boundary import lift_constants, number_checks, separate_outputs
from ferrule.schedule.memory import allocate
from ferrule.schedule.packing import pack_edges
from ferrule.schedule.plan import Plan, Work
from ferrule.schedule.planner import Planner
from ferrule.schedule.policy import Policy
from ferrule.schedule.simplify import simplify
from ferrule.schedule.terms import Nest
from ferrule.schedule.widen import widen

__all__ = ["Plan", "prepare", "schedule"]


def prepare(graph: Graph, engine: str) -> tuple[Graph, list[Data]]:
    """The passes that are alike for every `engine`, which is a family of devices. The result keys the cache.

    Its inputs are those of `graph`, followed by one for each of the constants that come with it. But a
    packed input or output becomes two, so call it through `ferrule.engines.packed`.
    """
    graph = foreign.with_bodies(without_transfers(graph), engine)
    graph = widen(graph)  # early, so that its casts are shared, folded and moved before broadcasts
    graph = pack_edges(graph)
    graph = simplify(graph)  # before the rest: folding makes constants, and sharing makes repeated outputs
    graph, constants = lift_constants(graph)
    return separate_outputs(number_checks(graph)), constants


def schedule(graph: Graph, lower: Callable[[Nest], Work], policy: Policy | None = None) -> Plan:
    """Plan a prepared graph. `lower` is the engine's way to run one nest."""
    planner = Planner(lower, policy or Policy())
    outputs = planner.graph(graph, [planner.buffer(node.type) for node in graph.inputs])
    steps, slots = allocate(tuple(planner.steps), planner.types, len(graph.inputs), outputs)
    return Plan(graph, tuple(planner.types), tuple(outputs), steps, slots, planner.outlines[0])
