"""A graph as JSON. No type is stored: reading a node runs its shape rule, as tracing does.

A node is `[primitive, arguments, attributes, site]`, where an argument is the place of an earlier node.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ferrule.graph import PRIMITIVES, Graph, Node, calls, sources
from ferrule.graph.opaque import Opaque, result
from ferrule.saved.soundness import Sound, need
from ferrule.saved.values import ValueReader, ValueWriter


class UnknownPrimitive(LookupError):
    pass


class GraphWriter(ValueWriter):
    def value(self, value: Any) -> Any:
        return {"graph": self.graph(value)} if isinstance(value, Graph) else super().value(value)

    def graph(self, graph: Graph) -> dict[str, Any]:
        places = {node: i for i, node in enumerate(dict.fromkeys([*graph.inputs, *graph.nodes]))}
        return {
            "inputs": len(graph.inputs),
            "nodes": [self._node(node, [places[arg] for arg in node.args]) for node in places],
            "outputs": [places[node] for node in graph.outputs],
            "guards": self.value(tuple(dict.fromkeys(graph.guards))),
        }

    def _node(self, node: Node, args: list[int]) -> list[Any]:
        primitive, attrs = node.primitive, node.attrs
        if isinstance(primitive, calls.Call):  # its rules are Python, and only transforms need them
            primitive, attrs = calls.call, {"body": attrs["body"], "again": attrs.get("again", False)}
        return [primitive.name, args, {k: self.value(v) for k, v in attrs.items()}, self.value(node.site)]


class GraphReader(ValueReader):
    def _read_graph(self, contents: Any) -> Graph:
        return self.graph(contents)

    def graph(self, contents: dict[str, Any]) -> Graph:
        work, nodes = Sound(map(self._guard, contents["guards"])), list[Node]()
        for name, places, attrs, site in contents["nodes"]:
            if name not in PRIMITIVES:
                raise UnknownPrimitive(name)
            primitive, args = PRIMITIVES[name], [nodes[place] for place in places]
            need((primitive is sources.input_) == (len(nodes) < contents["inputs"]), "an input is misplaced")
            attrs = {key: self.value(item) for key, item in attrs.items()}
            if str(attrs.get("family")).startswith("ferrule.distributed."):
                import ferrule.distributed  # noqa: F401  (only then, since it makes the process join its job)
            site = site and self._read_site(site["site"])
            if primitive is result:
                [whole], index = args, attrs["index"]
                need(isinstance(whole.primitive, Opaque) and index >= 0, "a result is of nothing")
                nodes.append(Node(result, (whole,), {"index": index}, whole.results[index], site=site))
            else:
                nodes.append(work.add(primitive, args, attrs, site))
        graph = work.finish(nodes[: contents["inputs"]], [nodes[place] for place in contents["outputs"]])
        return replace(graph, guards=tuple(dict.fromkeys(graph.guards)))

    def _guard(self, item: Any) -> Any:
        return self._read_guard(item["guard"])
