"""Extensions that bring their own code: a body for one engine, or else a step that calls it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ferrule.graph import Graph, Node, calls
from ferrule.graph.computed import waits_for_data
from ferrule.graph.extension import definition, extension
from ferrule.graph.graph import subgraphs
from ferrule.schedule.custom import lowers
from ferrule.schedule.plan import Foreign
from ferrule.schedule.planner import Planner


def with_bodies(graph: Graph, engine: str) -> Graph:
    """Each extension that has a body for `engine` as a call of it."""
    nodes = (node for node in graph.checks if node.primitive is extension)
    bodies = {node: definition(**node.attrs).body(node, engine) for node in nodes}
    found = {node: with_bodies(body, engine) for node, body in bodies.items() if body}
    return _with_calls(graph, found) if found else graph


def _with_calls(graph: Graph, bodies: dict[Node, Graph]) -> Graph:
    guards = list(graph.guards)

    def change(original: Node, node: Node) -> Node:
        if original in bodies:
            attrs = {"body": bodies[original]}
            node = Node(calls.call, node.args, attrs, node.type, (), node.site, node.results)
        elif subgraphs(node):
            inner = {k: _with_calls(v, bodies) for k, v in node.attrs.items() if isinstance(v, Graph)}
            node = node.with_args(node.args, **inner)
        guards.extend(guard for body in subgraphs(node) for guard in body.guards if not waits_for_data(guard))
        return node

    return replace(graph.rewrite(change), guards=tuple(guards))


@lowers(extension)
def _extension(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    if planner.policy.is_gpu:  # the engine finds its own code for it
        return planner.steps.append(Foreign(node, (*operands, *results), (), 0, 0, blas=False))
    call = definition(**node.attrs).native_call(node)
    planner.steps.append(
        Foreign(node, (*operands, *results), tuple(call.sizes), call.parts, call.work, call.blas)
    )
