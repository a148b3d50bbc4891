"""A whole computation: inputs, outputs and guards, with its text and its fingerprint."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ferrule.forks import cached_property
from ferrule.graph.literal import Literal
from ferrule.graph.node import Node, reachable, sizes_in, substituted
from ferrule.shapes import Dim, Expr, Guard, Symbol, symbols_of


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    #: Nodes that must run even if no output needs them, in program order.
    effects: tuple[Node, ...] = ()
    #: In the order that they were met: a later guard may assume the earlier ones.
    guards: tuple[Guard, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        return reachable((*self.inputs, *self.outputs, *self.effects))

    @cached_property
    def size_sources(self) -> dict[Symbol, tuple[int, int | None]]:
        """Where each symbol gets its value: an input, and its axis or None for the input's own value."""
        sources: dict[Symbol, tuple[int, int | None]] = {}
        for position, node in enumerate(self.inputs):
            for axis, size in [(None, node.attrs.get("symbol")), *enumerate(node.attrs["shape"])]:
                if isinstance(size, Symbol):
                    sources.setdefault(size, (position, axis))
        return sources

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(sizes_in(tuple((node.shape, *node.attrs.values()) for node in self.nodes)))

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that can fail, those inside branches and loops too."""
        nested = (check for node in self.effects for graph in subgraphs(node) for check in graph.checks)
        return [*(node for node in self.effects if node.primitive.can_fail), *nested]

    @cached_property
    def communicates(self) -> bool:
        return any(node.primitive.communicates(node) for node in self.effects)

    def rewrite(self, change: Callable[[Node, Node], Node]) -> Graph:
        """Replace each node by `change(original, copy)`, where the copy already has the new arguments."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            # Even an unchanged node is copied, so that the order of creation stays that of the program.
            args = tuple(new[arg] for arg in node.args)
            new[node] = change(node, node.with_args(args))
        inputs, outputs, effects = (
            tuple(map(new.__getitem__, part)) for part in (self.inputs, self.outputs, self.effects)
        )
        return Graph(inputs, outputs, effects, self.guards)

    def with_sizes(self, values: Mapping[Symbol, Dim]) -> Graph:
        """The graph with symbols replaced everywhere."""
        graph = self.rewrite(lambda _, node: node.with_sizes(values))
        return replace(graph, guards=substituted(self.guards, values))

    def fingerprint(self) -> str:
        """Equal for graphs that compute the same thing in the same way, in any process."""
        lines = [*self._lines(_exact), *map(_exact, self.guards)]
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def __str__(self) -> str:
        return "\n".join(self._lines(_readable))

    def _lines(self, show: Callable[[Any], str]) -> Iterator[str]:
        names = {node: f"%{i}" for i, node in enumerate(dict.fromkeys([*self.inputs, *self.nodes]))}
        for node, name in names.items():
            # An attribute that only repeats the node's type is left out.
            repeated = (("shape", node.shape), ("dtype", node.dtype))
            attrs = {k: v for k, v in node.attrs.items() if v is not None and (k, v) not in repeated}
            operands = [names[arg] for arg in node.args] + [f"{k}={show(v)}" for k, v in attrs.items()]
            types = node.results or [node.type]
            kind = ", ".join(f"{dtype.label}[{', '.join(map(show, shape))}]" for shape, dtype in types)
            yield f"{name}: {kind} = {node.primitive.name}({', '.join(operands)})"
        if self.effects:
            yield "check " + ", ".join(names[node] for node in self.effects)
        yield "return " + ", ".join(names[node] for node in self.outputs)


def _exact(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({','.join(map(_exact, value))})"
    if isinstance(value, Graph):
        return value.fingerprint()
    if isinstance(value, Guard):
        return _exact(tuple(value.comparisons()))
    return value.key if isinstance(value, Expr | Literal) else repr(value)


def _readable(value: Any) -> str:
    return "{\n" + textwrap.indent(str(value), "  ") + "\n}" if isinstance(value, Graph) else str(value)


def subgraphs(node: Node) -> list[Graph]:
    return [value for value in node.attrs.values() if isinstance(value, Graph)]
