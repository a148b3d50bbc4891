"""Making a graph's edges fit a call: constant arrays come in as inputs, and each output has its own buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ferrule.graph import Data, Graph, Node, elementwise, sources


def lift_constants(graph: Graph) -> tuple[Graph, list[Data]]:
    """Append an input for each constant array, so that compiled code holds no data and no address."""
    lifted: dict[Node, Data] = {}

    def lift(_: Node, node: Node) -> Node:
        if node.primitive is not sources.constant or not node.shape:
            return node
        parameter = sources.input_(name=f"constant{len(lifted)}", shape=node.shape, dtype=node.dtype)
        lifted[parameter] = node.attrs["value"].data
        return parameter

    graph = graph.rewrite(lift)
    return replace(graph, inputs=(*graph.inputs, *lifted)), list(lifted.values())


def number_checks(graph: Graph, numbers: Iterator[int] | None = None) -> Graph:
    """Give each node that can fail the number by which compiled code will report it."""
    numbers = numbers or itertools.count()

    def number(_: Node, node: Node) -> Node:
        changes: dict[str, object] = {
            k: number_checks(v, numbers) for k, v in node.attrs.items() if isinstance(v, Graph)
        }
        if node.primitive.can_fail:
            changes["check"] = next(numbers)
        return node.with_args(node.args, **changes) if changes else node

    return graph.rewrite(number) if graph.checks else graph


def separate_outputs(graph: Graph) -> Graph:
    """Copy an output that is also an input or an earlier output."""
    taken = set(graph.inputs)
    outputs = []
    for node in graph.outputs:
        outputs.append(elementwise.copy(node) if node in taken else node)
        taken.add(node)
    return replace(graph, outputs=tuple(outputs))
