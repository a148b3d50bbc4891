"""Rough costs, in units of one addition on one element. They steer choices and never affect meaning."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from ferrule.graph import Graph, Node, indexing, reductions, sources, views
from ferrule.graph.elementwise import Elementwise
from ferrule.graph.opaque import result
from ferrule.ir import nodes as ir
from ferrule.schedule.custom import LOWERINGS
from ferrule.shapes import estimate

LOAD = 2
#: Starting one more kernel.
LAUNCH = 2000
#: The least work worth handing to another thread: a few microseconds.
GRAIN = 1 << 17

#: What a core's own cache holds, and its share of the last one.
_NEAR_BYTES, _CACHED_BYTES = 1 << 19, 1 << 23
#: How often a loop in a hand-written kernel is taken to run, unless constants say.
_TRIPS = 64
_ALWAYS_STORED = (sources.input_, reductions.matmul, indexing.concat, views.update_slice, result)


def round_trip(node: Node) -> int:
    """Writing one element of `node` to memory and reading it back."""
    size = estimate(node.size) * node.dtype.itemsize
    return 8 if size <= _NEAR_BYTES else 24 if size <= _CACHED_BYTES else 64


def of_block(block: ir.Block) -> int:
    """One invocation's way through statements of the kernel IR."""
    return len(block) + sum(_trips(s) * of_block(inner) for s in block for inner in ir.blocks(s))


def _trips(statement: ir.Statement) -> int:
    match statement:
        case ir.For(_, ir.Const(start), ir.Const(stop), ir.Const(step)) if step > 0:
            return max(-((start - stop) // step), 1)
    return _TRIPS if isinstance(statement, ir.For | ir.Loop) else 1


def count_consumers(graph: Graph) -> Counter[Node]:
    return Counter([*graph.outputs, *graph.effects, *(arg for node in graph.nodes for arg in set(node.args))])


def weigh(graph: Graph, trip: Callable[[Node], int] = round_trip) -> dict[Node, int]:
    """The cost of computing one element of each node from the nearest arrays likely to be in memory."""
    consumers = count_consumers(graph)
    weights: dict[Node, int] = {}

    def as_operand(node: Node) -> int:
        shared_and_dear = consumers[node] > 1 and weights[node] > trip(node)
        return LOAD if shared_and_dear else weights[node]

    for node in graph.nodes:
        operands = sum(map(as_operand, set(node.args)))
        if node.primitive in _ALWAYS_STORED or node.primitive in LOWERINGS:
            weights[node] = LOAD
        elif node.primitive is views.broadcast:
            weights[node] = min(operands, LOAD)
        elif isinstance(node.primitive, reductions.Reduction):
            terms = estimate(node.args[0].size) // max(estimate(node.size), 1)
            weights[node] = max(terms, 1) * (operands + 1)
        elif isinstance(node.primitive, Elementwise):
            weights[node] = operands + node.primitive.cost * (4 if node.dtype.kind == "c" else 1)
        else:
            weights[node] = operands + (not isinstance(node.primitive, views.View) and bool(node.args))
    return weights
