"""Arithmetic on narrow dtypes as arithmetic in a wider dtype, between casts.

After this pass, engines only load, store, select and convert such values, and step to their neighbours.
"""

from __future__ import annotations

from ferrule.dtypes import DType
from ferrule.graph import ArrayType, Graph, Node
from ferrule.graph.elementwise import cast
from ferrule.graph.graph import subgraphs
from ferrule.graph.opaque import result


def widen(graph: Graph) -> Graph:
    return graph.rewrite(_widened) if _has_narrow(graph) else graph


def _has_narrow(graph: Graph) -> bool:
    return any(node.dtype.is_narrow or any(map(_has_narrow, subgraphs(node))) for node in graph.nodes)


def _widened(_: Node, node: Node) -> Node:
    if subgraphs(node):
        return node.with_args(
            node.args, **{k: widen(v) for k, v in node.attrs.items() if isinstance(v, Graph)}
        )
    if node.primitive is result:
        kind = node.args[0].results[node.attrs["index"]]
        return _as(Node(result, node.args, node.attrs, kind, site=node.site), node.dtype)
    if not (any(arg.dtype.is_narrow for arg in node.args) and node.primitive.widens(node.attrs)):
        return node
    args = tuple(_as(arg, arg.dtype.arithmetic) for arg in node.args)
    kind, *results = (ArrayType(shape, dtype.arithmetic) for shape, dtype in (node.type, *node.results))
    return _as(Node(node.primitive, args, node.attrs, kind, (), node.site, tuple(results)), node.dtype)


def _as(node: Node, dtype: DType) -> Node:
    return node if node.dtype is dtype else cast(node, dtype=dtype)
