"""Mapping a graph over a new leading axis."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.errors import UnsupportedError, UnsupportedOperation
from ferrule.graph import reductions, views
from ferrule.graph.computed import define_size
from ferrule.graph.construction import Construction, build, parameter
from ferrule.graph.derivatives import select
from ferrule.graph.graph import Graph
from ferrule.graph.indexing import concat
from ferrule.graph.node import PRIMITIVES, ArrayType, Node, Primitive, Typed, full, no_rule
from ferrule.graph.opaque import Opaque, result, results
from ferrule.shapes import Dim


class Batching(Construction):
    def __init__(self, graph: Graph, size: Dim) -> None:
        super().__init__(graph.guards)
        self.size = size

    def of(self, graph: Graph, batched: Sequence[object], outputs: Sequence[object] | None = None) -> Graph:
        return batch(graph, batched, self.size, outputs)

    def settle(self, body: Graph, batched: Sequence[bool], carries: int) -> tuple[Graph, list[bool]]:
        """A loop's body, and which operands have the axis once it has spread through the carries."""
        while True:
            forced = [*batched[:carries], *[False] * (len(body.outputs) - carries)]
            graph = self.of(body, batched, forced)
            if (found := has_axis(graph.outputs, body.outputs)[:carries]) == forced[:carries]:
                return graph, list(batched)
            batched = [*found, *batched[carries:]]

    def widen(self, nodes: Sequence[Node], batched: Sequence[object]) -> list[Node]:
        """Give the batch axis to the nodes that lack it. That is a view, and costs nothing once it is fused."""
        pairs = zip(nodes, batched, strict=True)
        return [
            node if flag else views.broadcast(node, shape=(self.size, *node.shape)) for node, flag in pairs
        ]

    def one_by_one(self, node: Node, args: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
        """Any opaque node, as a loop over the batch."""
        order = sorted(range(len(args)), key=lambda i: not batched[i])

        def body(work: Construction, inputs: list[Node]) -> list[Node]:
            return results(work.keep(node.with_args(inputs[order.index(i)] for i in range(len(args)))))

        scan = PRIMITIVES["scan"]
        assert isinstance(scan, Opaque)
        graph = build((node.args[i].type for i in order), body)
        return self.apply(
            scan,
            *(args[i] for i in order),
            body=graph,
            length=self.size,
            carries=0,
            stacks=sum(batched),
            reverse=False,
        )


def has_axis(new: Sequence[Typed], old: Sequence[Typed]) -> list[bool]:
    return [len(a.shape) > len(b.shape) for a, b in zip(new, old, strict=True)]


def batch(
    graph: Graph, batched: Sequence[object], size: Dim, outputs: Sequence[object] | None = None
) -> Graph:
    """`graph`, with a leading axis of `size` on the `batched` inputs and on what depends on them.

    The flagged `outputs`, by default all, get the axis even if they are the same for the whole batch.
    """
    work = Batching(graph, size)
    new = {node: node for node in graph.inputs}
    new |= {
        node: parameter(ArrayType((size, *node.shape), node.dtype)) for node in select(graph.inputs, batched)
    }
    several: dict[Node, Sequence[Node]] = {}
    for node in (node for node in graph.nodes if node not in new):
        if node.primitive is result and node.args[0] in several:
            new[node] = several[node.args[0]][node.attrs["index"]]
            continue
        args = [new[arg] for arg in node.args]
        if not any(flags := has_axis(args, node.args)):
            new[node] = work.keep(node.with_args(args))
        elif isinstance(node.primitive, Opaque):
            several[node] = node.primitive.batch_all(work, node, args, flags)
        else:
            new[node] = _batch_one(work, node, work.widen(args, flags))
            new[node].site = node.site
    found = [new[node] for node in graph.outputs]
    wanted = [True] * len(found) if outputs is None else outputs
    done = [has or not want for has, want in zip(has_axis(found, graph.outputs), wanted, strict=True)]
    return work.graph((new[node] for node in graph.inputs), work.widen(found, done))


def _batch_one(work: Batching, node: Node, args: Sequence[Node]) -> Node:
    if node.primitive is define_size and node.attrs.get("at_least"):
        with_zero = concat(args[0], full(ArrayType((1,), args[0].dtype), 0), axis=0)
        return work.keep(node.with_args([reductions.max_(with_zero, axes=(0,))]))
    if node.primitive is define_size:
        raise UnsupportedError(
            "a size depends on the data, so the members of the batch would have different shapes",
            reason=UnsupportedOperation("vmap"),
            site=node.site,
            fix="keep the shape fixed, and mask with fr.where",
        )
    if type(node.primitive).batch is Primitive.batch:
        raise no_rule("vmap", node, "use a loop, such as fr.scan")
    return work.keep(node.primitive.batch(work.size, *args, **node.attrs))
