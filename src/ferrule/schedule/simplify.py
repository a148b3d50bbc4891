"""Graph to smaller graph: equal sizes unified, constants folded, repeats shared, dead nodes dropped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule.errors import Error
from ferrule.graph import ArrayType, Data, Graph, Node, Primitive, elementwise, sources, views
from ferrule.graph.elementwise import Cast, Elementwise
from ferrule.graph.node import sizes_in
from ferrule.graph.sources import Literal, scalar_of
from ferrule.shapes import Shape, solve

#: Larger results are cheaper to compute in a fused kernel than to keep.
_MAX_FOLDED = 4096


def simplify(graph: Graph) -> Graph:
    """An input's `shape` attribute keeps the declared sizes, which guards are about. All else uses solved ones."""
    guards, known = solve(graph.guards)
    rebuilder = _Rebuilder()

    def change(_: Node, node: Node) -> Node:
        solved = node.with_sizes(known) if known else node
        if node.primitive is sources.input_:
            return Node(node.primitive, (), node.attrs, solved.type)
        return rebuilder.improve(solved)

    graph = graph.rewrite(change)
    effects = dict.fromkeys(node for node in graph.effects if node.primitive.can_fail)
    return Graph(graph.inputs, graph.outputs, tuple(effects), guards)


class _Rebuilder:
    def __init__(self) -> None:
        self.made: dict[tuple[Any, ...], Node] = {}

    def make(self, primitive: Primitive, args: tuple[Node, ...], result: ArrayType, **attrs: Any) -> Node:
        return self.improve(Node(primitive, args, attrs, result))

    def improve(self, node: Node) -> Node:
        key = (node.primitive, node.args, *node.attrs.items())
        if key not in self.made:
            rewrites = () if node.primitive is sources.constant else (rule(self, node) for rule in _RULES)
            self.made[key] = next(filter(None, rewrites), node)
        return self.made[key]

    def constant(self, data: Data, like: Node) -> Node:
        return self.make(sources.constant, (), ArrayType(data.shape, like.dtype), value=Literal(data))

    def stretch(self, node: Node, shape: Shape) -> Node:
        return self.make(views.broadcast, (node,), ArrayType(shape, node.dtype), shape=shape)


def _unstretched(node: Node) -> Node:
    return node.args[0] if node.primitive is views.broadcast else node


def _drop_identity(graph: _Rebuilder, node: Node) -> Node | None:
    if node.primitive in (views.broadcast, views.reshape, elementwise.cast, elementwise.copy):
        same = node.type == node.args[0].type
    elif node.primitive is views.slice_:
        same = (
            node.shape == node.args[0].shape
            and {*node.attrs["starts"]} <= {0}
            and {*node.attrs["steps"]} <= {1}
        )
    elif node.primitive is views.permute:
        same = list(node.attrs["axes"]) == sorted(node.attrs["axes"])
    elif node.primitive in (elementwise.multiply, elementwise.divide):
        # Not for complex numbers, where an infinite part times the zero of 1+0j is NaN.
        same = node.dtype.kind != "c" and bool(scalar_of(_unstretched(node.args[1])) == 1)
    else:
        same = False
    return node.args[0] if same else None


def _empty_to_constant(graph: _Rebuilder, node: Node) -> Node | None:
    """Nothing is needed to compute no elements, so no later pass meets an axis of literal size 0."""
    if 0 not in node.shape or (node.primitive is views.broadcast and scalar_of(node.args[0]) is not None):
        return None
    return graph.stretch(graph.constant(Literal(0, node.dtype).data, node), node.shape)


def _merge_views(graph: _Rebuilder, node: Node) -> Node | None:
    if not isinstance(node.primitive, views.View):
        return None
    inner = node.args[0]
    if node.primitive is inner.primitive and node.primitive in (views.broadcast, views.reshape):
        return graph.make(node.primitive, inner.args, node.type, shape=node.shape)
    if inner.primitive is views.broadcast and not inner.args[0].shape:
        return graph.stretch(inner.args[0], node.shape)
    return None


def _compute_before_broadcast(graph: _Rebuilder, node: Node) -> Node | None:
    if not isinstance(node.primitive, Elementwise | Cast):
        return None
    small = [_unstretched(arg) for arg in node.args]
    shapes = {arg.shape for arg in small} - {()}
    shape = next(iter(shapes), ())
    if len(shapes) > 1 or any(a is b for a, b in zip(small, node.args, strict=True)):
        return None
    args = tuple(graph.stretch(arg, shape) for arg in small)
    return graph.stretch(
        graph.make(node.primitive, args, ArrayType(shape, node.dtype), **node.attrs), node.shape
    )


def _fold(graph: _Rebuilder, node: Node) -> Node | None:
    operands = [_unstretched(arg) for arg in node.args]
    if node.primitive is views.broadcast or any(arg.primitive is not sources.constant for arg in operands):
        return None
    sizes = [other.size for other in (node, *node.args)]
    if sizes_in(tuple(node.attrs.values())) or not all(
        isinstance(size, int) and size <= _MAX_FOLDED for size in sizes
    ):
        return None
    data = [
        views.broadcast.run(c.attrs["value"].data, shape=arg.shape)
        for c, arg in zip(operands, node.args, strict=True)
    ]
    try:
        return graph.constant(node.primitive.run(*data, **node.attrs), node)
    except Error:
        return None  # it fails when it runs, in its turn


_RULES: tuple[Callable[[_Rebuilder, Node], Node | None], ...] = (
    _drop_identity,
    _empty_to_constant,
    _merge_views,
    _compute_before_broadcast,
    _fold,
)
