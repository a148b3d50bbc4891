"""Making a graph's edges fit a call: constant arrays come in as inputs, and each output has its own buffer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from ferrule.graph import Data, Graph, Node, elementwise, sources
from ferrule.graph.construction import parameter
from ferrule.graph.graph import subgraphs
from ferrule.graph.literal import Literal
from ferrule.schedule.packing import from_codes


def lift_constants(graph: Graph) -> tuple[Graph, list[Data]]:
    """Append an input for each constant array, so that compiled code holds no data and no address."""
    lifted: dict[Node, Data] = {}

    def lift(_: Node, node: Node) -> Node:
        if subgraphs(node):
            return _lift_from_bodies(node, lambda constant: lift(constant, constant))
        if node.primitive is not sources.constant or not node.shape:
            return node
        dtype = (
            node.dtype._storage if node.dtype.is_packed else node.dtype
        )  # only a caller's arrays are packed
        given = sources.input_(name=f"constant{len(lifted)}", shape=node.shape, dtype=dtype)
        lifted[given] = node.attrs["value"].data.view(dtype.numpy)
        return given if dtype is node.dtype else from_codes(given, node.dtype)

    graph = graph.rewrite(lift)
    return replace(graph, inputs=(*graph.inputs, *lifted)), list(lifted.values())


def _lift_from_bodies(node: Node, lift: Callable[[Node], Node]) -> Node:
    """Every body of a branch or loop takes the node's last operands, so its constants can come in that way."""
    bodies = {name: lift_constants(value) for name, value in node.attrs.items() if isinstance(value, Graph)}
    constants = [(name, data) for name, (_, found) in bodies.items() for data in found]
    operands = [lift(sources.constant(value=Literal(data))) for _, data in constants]
    changes = {}
    for name, (body, found) in bodies.items():
        count = len(body.inputs) - len(found)
        own = iter(body.inputs[count:])
        extra = (
            next(own) if owner == name else parameter(x.type)
            for (owner, _), x in zip(constants, operands, strict=True)
        )
        changes[name] = replace(body, inputs=(*body.inputs[:count], *extra))
    return node.with_args([*node.args, *operands], **changes)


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
