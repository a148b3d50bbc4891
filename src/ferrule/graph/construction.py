"""Building one graph out of others, and running a graph on values of any kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ferrule.errors import Error
from ferrule.graph import sources
from ferrule.graph.computed import computed_symbol, define_size
from ferrule.graph.graph import Graph
from ferrule.graph.node import ArrayType, Data, Node, reachable, substituted
from ferrule.graph.opaque import Opaque, result, results
from ferrule.shapes import Dim, Guard, Symbol

V = TypeVar("V")


def parameter(kind: ArrayType, name: str = "arg") -> Node:
    return sources.input_(name=name, shape=kind.shape, dtype=kind.dtype)


class Construction:
    """Keeps what a graph under construction must run or check, even where no output needs it."""

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self.effects: list[Node] = []
        self.guards = list(guards)

    def keep(self, node: Node) -> Node:
        if node.primitive.is_effect(node):
            self.effects.append(node)
        return node

    def apply(self, primitive: Opaque, *args: Node, **attrs: Any) -> list[Node]:
        return results(self.keep(primitive(*args, **attrs)))

    def inline(self, graph: Graph, args: Sequence[Node]) -> list[Node]:
        """Copy `graph` in. The sizes that it computes get new symbols, since it may be copied again."""
        defined = [node.attrs["symbol"] for node in graph.effects if node.primitive is define_size]
        if defined:
            graph = graph.with_sizes({symbol: computed_symbol(*symbol.interval) for symbol in defined})
        self.guards += graph.guards
        new = dict(zip(graph.inputs, args, strict=True))
        for node in graph.nodes:
            if node not in new:
                new[node] = self.keep(node.with_args(new[arg] for arg in node.args))
        return [new[node] for node in graph.outputs]

    def graph(self, inputs: Iterable[Node], outputs: Iterable[Node]) -> Graph:
        return Graph(tuple(inputs), tuple(outputs), tuple(self.effects), tuple(self.guards))


def build(types: Iterable[ArrayType], body: Callable[[Construction, list[Node]], Iterable[Node]]) -> Graph:
    work, inputs = Construction(), [parameter(kind) for kind in types]
    return work.graph(inputs, list(body(work, inputs)))


class Evaluation(Generic[V]):
    """The values of a graph's nodes, found as they are asked for. A node with several results has a tuple."""

    def __init__(self, values: Mapping[Node, V], sizes: Mapping[Symbol, Dim] | None = None) -> None:
        self.values: dict[Node, Any] = dict(values)
        self.sizes = dict(sizes or {})

    def apply(self, node: Node, operands: Sequence[V], attrs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def size(self, node: Node, value: V) -> Dim:
        """What a `define_size` node makes of its operand."""
        raise NotImplementedError

    def of(self, wanted: Sequence[Node], effects: Sequence[Node] = ()) -> list[V]:
        for node in reachable((*wanted, *effects), self.values):
            try:
                self.values[node] = self._compute(node, [self.values[arg] for arg in node.args])
            except Error as error:
                error.site = node.site or error.site
                raise
        return [self.values[node] for node in wanted]

    def _compute(self, node: Node, operands: list[Any]) -> Any:
        if node.primitive is result:
            return operands[0][node.attrs["index"]]
        if node.primitive is define_size:
            self.sizes[node.attrs["symbol"]] = self.size(node, operands[0])
            return None
        return self.apply(
            node, operands, {name: substituted(value, self.sizes) for name, value in node.attrs.items()}
        )


class _InNumpy(Evaluation[Data]):
    def apply(self, node: Node, operands: Sequence[Data], attrs: dict[str, Any]) -> Any:
        return node.primitive.run(*operands, **attrs)

    def size(self, node: Node, value: Data) -> Dim:
        return int(value)


def run(graph: Graph, args: Sequence[Data]) -> list[Data]:
    """The outputs of a graph with no free symbols, by each primitive's reference."""
    return _InNumpy(dict(zip(graph.inputs, args, strict=True))).of(graph.outputs, graph.effects)
