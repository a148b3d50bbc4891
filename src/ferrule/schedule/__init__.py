"""From a graph to fused kernels, library calls and a memory plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ferrule.graph import Data, Graph, Node
from ferrule.schedule.boundary import lift_constants, separate_outputs
from ferrule.schedule.fusion import fuse
from ferrule.schedule.memory import allocate
from ferrule.schedule.normalize import normalize
from ferrule.schedule.plan import Launch, Plan, Work
from ferrule.schedule.reductions import expand_thin_products, split_long_reductions
from ferrule.schedule.scalarize import scalarize
from ferrule.schedule.simplify import simplify
from ferrule.schedule.terms import Nest

__all__ = ["Plan", "prepare", "schedule"]


def prepare(graph: Graph) -> tuple[Graph, list[Data]]:
    """The passes that no engine has a say in. The result keys the cache.

    Its inputs are those of `graph`, followed by one for each of the constants that come with it.
    """
    graph = simplify(graph)  # first, since folding makes constants and sharing makes repeated outputs
    graph, constants = lift_constants(graph)
    return separate_outputs(graph), constants


def schedule(graph: Graph, lower: Callable[[Nest], Work]) -> Plan:
    """Plan a prepared graph. `lower` is the engine's way to run one nest."""
    graph = expand_thin_products(graph)  # first, since the sums that it makes may be long
    graph = split_long_reductions(graph)
    buffers: dict[Node, int] = {node: i for i, node in enumerate(graph.inputs)}
    effects = {node: i for i, node in enumerate(graph.effects)}
    lowered: dict[Any, Work] = {}
    work = []
    for group in fuse(graph):
        nest, arrays, origins = scalarize(group)
        if (key := nest.key()) not in lowered:  # the layers of a model share their kernels
            lowered[key] = lower(normalize(nest))
        touched = [buffers.setdefault(node, len(buffers)) for node in arrays]
        step = lowered[key].bind(dict(enumerate(touched)), origins)
        if isinstance(step, Launch):
            step = replace(step, effect=effects.get(group.writes[0].target.node))
        work.append((step, touched))
    outputs = tuple(buffers.setdefault(node, len(buffers)) for node in graph.outputs)
    types = tuple(node.type for node in buffers)
    return Plan(graph, types, outputs, tuple(allocate(work, types, len(graph.inputs), outputs)))
