"""Letting a product read 16-bit operands as they are, which halves its traffic and suits tensor cores."""

from __future__ import annotations

from ferrule.dtypes import bfloat16, float16, float32
from ferrule.graph import ArrayType, Graph, Node, elementwise, reductions, views


def read_halves(graph: Graph) -> Graph:
    """The result stays `float32`, and each term is exact in that, so the meaning is the same."""

    def change(_: Node, node: Node) -> Node:
        if node.primitive is not reductions.matmul or node.dtype is not float32:
            return node
        a, b = map(_before_widening, node.args)
        return node.with_args((a, b)) if a and b and a.dtype is b.dtype else node

    return graph.rewrite(change) if any(node.dtype in (float16, bfloat16) for node in graph.nodes) else graph


def _before_widening(node: Node) -> Node | None:
    if node.primitive is elementwise.cast:
        return node.args[0] if node.args[0].dtype in (float16, bfloat16) else None
    if isinstance(node.primitive, views.View) and (source := _before_widening(node.args[0])):
        return Node(node.primitive, (source,), node.attrs, ArrayType(node.shape, source.dtype))
    return None
