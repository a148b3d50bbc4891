"""Moving an array between devices, and inferring along a graph where every other array is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from ferrule.errors import Error, MixedDevicesError, UnsupportedError, UnsupportedOperation
from ferrule.graph.graph import Graph, subgraphs
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Tangent, Typed
from ferrule.shapes import Dim

HOST = "cpu"
#: The place of a single number that the host computes, and of what is made from it alone. A GPU may take it.
HOST_NUMBER = "a number on the host"

#: A device's name, `HOST_NUMBER`, or None for what is made from nothing, and so is made wherever it is used.
Place: TypeAlias = str | None


class Transfer(Primitive):
    """Its operand, on `target`. A cotangent goes back to `source`."""

    linear = True

    def infer(self, rules: Rules, x: Typed, *, source: str, target: str) -> ArrayType:
        return ArrayType(x.shape, x.dtype)

    def reference(self, x: Data, *, source: str, target: str) -> Data:
        return x

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        return [self(cotangent, source=node.attrs["target"], target=node.attrs["source"])]

    def batch(self, size: Dim, x: Node, *, source: str, target: str) -> Node:
        return self(x, source=source, target=target)


transfer = Transfer("transfer")


def targets(graphs: Iterable[Graph]) -> list[str]:
    """The devices that transfers name, those in branches and loops too."""
    found: list[str] = []
    for node in (node for graph in graphs for node in graph.nodes):
        found += [node.attrs["target"]] if node.primitive is transfer else []
        found += targets(subgraphs(node)) if node.results else []
    return [*dict.fromkeys(found)]


def without_transfers(graph: Graph) -> Graph:
    """For one device, where a transfer has nothing left to do."""

    def dropped(_: Node, node: Node) -> Node:
        bodies = {k: without_transfers(v) for k, v in node.attrs.items() if isinstance(v, Graph)}
        return node.args[0] if node.primitive is transfer else node.with_args(node.args, **bodies)

    return graph.rewrite(dropped) if targets([graph]) else graph


def device_for(node: Node, places: Mapping[Node, Place]) -> str | None:
    """Where the node must run, given the places of its operands."""
    if node.primitive is transfer:
        return str(node.attrs["target"])
    found = [*dict.fromkeys(place for arg in node.args if (place := places[arg]) and place != HOST_NUMBER)]
    if found[1:]:
        raise _at(node, mixed(found))
    found = [*dict.fromkeys([*found, *targets(subgraphs(node))])] if node.results else found
    if found[1:]:
        raise _at(node, _spanning_body(found))
    return found[0] if found else None


def place_of(node: Node, places: Mapping[Node, Place]) -> Place:
    if (device := device_for(node, places)) is None:
        return HOST_NUMBER if any(places[arg] == HOST_NUMBER for arg in node.args) else None
    return HOST_NUMBER if device == HOST and not node.shape and not node.results else device


def mixed(devices: Sequence[str]) -> Error:
    gpu = next(device for device in devices if device != HOST)
    return MixedDevicesError(
        f"the arrays are on different devices: {' and '.join(devices)}",
        devices=tuple(devices),
        fix=f'move them to one, with x.to_device("{gpu}") or fr.asarray(x, device="{gpu}")',
    )


def _spanning_body(devices: Sequence[str]) -> Error:
    return UnsupportedError(
        f"a branch, loop, checkpoint or custom rule runs on one device, but this needs {' and '.join(devices)}",
        reason=UnsupportedOperation("to_device"),
        fix="move the arrays before it or after it",
    )


def _at(node: Node, error: Error) -> Error:
    error.site = node.site
    return error
