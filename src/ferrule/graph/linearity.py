"""Finding the constant term of a rule that should be linear. Reverse mode would drop it, and forward mode wouldn't."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.errors import RuleError
from ferrule.graph import elementwise, indexing, reductions, sources, views
from ferrule.graph.graph import Graph
from ferrule.graph.node import Node, Primitive

#: One zero operand makes these zero.
_PRODUCTS = (elementwise.multiply, elementwise.scale, elementwise.cross_term, reductions.matmul)
#: These are zero if the operands in their slice all are.
_SUMS: dict[Primitive, slice] = {
    **dict.fromkeys((elementwise.add, elementwise.subtract, elementwise.negative), slice(None)),
    **dict.fromkeys(
        (elementwise.copy, elementwise.complex_, elementwise.real, elementwise.imag), slice(None)
    ),
    **dict.fromkeys((elementwise.divide, indexing.gather), slice(1)),
    elementwise.where: slice(1, None),
    # What is written over may be anything, since all of it may go.
    **dict.fromkeys((indexing.scatter, views.update_slice), slice(1, 2)),
}


def require_no_constant_term(graph: Graph, operands: int, values: int) -> None:
    """Tangents follow the first `operands` inputs and `values` outputs. What can't be followed is let pass."""
    dependent, nonzero = set(graph.inputs[operands:]), set[Node]()
    for node in graph.nodes:
        if not dependent.isdisjoint(node.args):
            dependent.add(node)
        if _is_nonzero(node, [arg in nonzero for arg in node.args], node in dependent):
            nonzero.add(node)
    if not nonzero.isdisjoint(graph.outputs[values:]):
        raise RuleError(
            "the tangent that a jvp rule gives has a term with no tangent in it, so it isn't linear",
            fix="multiply each term by a tangent",
        )


def _is_nonzero(node: Node, operands: Sequence[bool], is_dependent: bool) -> bool:
    """When the tangents are zero."""
    if node.primitive is sources.constant:
        return bool(node.attrs["value"].data.any())
    if node.primitive in _PRODUCTS:
        return all(operands)
    if node.primitive.linear or node.primitive in _SUMS:
        return any(operands[_SUMS.get(node.primitive, slice(None))])
    return not is_dependent
