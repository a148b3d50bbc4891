"""Recognizing `softmax(f(queries @ keys)) @ values`, so that it runs in blocks and its scores are never stored.

`f` is any elementwise function, such as a scale, a bias or a mask. Each engine brings the kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from ferrule.dtypes import DType
from ferrule.dtypes.promotion import real_part
from ferrule.graph import Graph, Node, Primitive, elementwise, reductions, sources, views
from ferrule.graph.views import flat_offset
from ferrule.ir.builder import Value
from ferrule.schedule.access import Element, Scope, access, new_loops
from ferrule.schedule.cost import count_consumers
from ferrule.schedule.custom import lowers
from ferrule.schedule.scalarize import NestBuilder
from ferrule.schedule.terms import Nest, Output, Term, dependencies, index_term
from ferrule.shapes import Dim, Symbol

if TYPE_CHECKING:
    from ferrule.schedule.planner import Planner

#: A mask that costs no more than this is computed at each use.
_CHEAP = 2

attention = Primitive("attention")

#: The rows that give zeros, as the program is written, and not 0 / 0.
Spared: TypeAlias = Literal["no keys", "no weight"] | None


class Sizes(NamedTuple):
    queries: Dim
    keys: Dim
    depth: int
    width: int
    dtype: DType


class _Match(NamedTuple):
    """The nodes as they were found. The operands of the new node stand for the `leaves`."""

    dots: Node
    scores: Node
    values: Node
    leaves: tuple[Node, ...]
    spared: Spared


class Attention(NamedTuple):
    """The loops, and the terms that a kernel needs. The output's values are those terms."""

    nest: Nest
    batch: Scope
    row: Symbol
    column: Symbol
    depth: Symbol
    width: Symbol
    query: Term
    key: Term
    value: Term
    #: It stands for `query @ key` within the score.
    dot: Term
    score: Term
    spared: Spared

    @property
    def score_terms(self) -> list[Term]:
        return [
            term for term in dependencies([self.score], lambda term: term is self.dot) if term is not self.dot
        ]

    def divisor(self, total: Value, keys: Value) -> Value:
        if self.spared is None:
            return total
        return (total if self.spared == "no weight" else keys).eq(0).select(1, total)

    def output(self, value: Term) -> Output:
        return Output(self.nest.outputs[0].buffer, self.nest.outputs[0].offset, (value,))


def find_attention(graph: Graph, suits: Callable[[Sizes], bool]) -> Graph:
    if not any(node.primitive is elementwise.exp for node in graph.nodes):
        return graph
    consumers, new = count_consumers(graph), dict[Node, Node]()

    def replace(original: Node, node: Node) -> Node:
        if (match := _match(original, consumers)) and (sizes := _sizes(match)) and suits(sizes):
            operands = tuple(new.get(leaf, leaf) for leaf in match.leaves)
            node = Node(attention, operands, {"match": match}, node.type, site=node.site)
        new[original] = node
        return node

    return graph.rewrite(replace)


def _sizes(match: _Match) -> Sizes | None:
    (*_, queries, keys), depth, width = (
        match.scores.shape,
        match.dots.args[0].shape[-1],
        match.values.shape[-1],
    )
    if (
        isinstance(depth, int)
        and isinstance(width, int)
        and min(depth, width) > 1
        and not {queries, keys} & {0, 1}
    ):
        return Sizes(queries, keys, depth, width, match.scores.dtype)
    return None


def _match(node: Node, consumers: Counter[Node]) -> _Match | None:
    if (found := _weighted_sum(node)) is None:
        return None
    scores, values, inner, spared = found
    path = _paths_to_product(scores)
    products = [member for member in path if member.primitive is reductions.matmul]
    region = {node, *inner, *path}
    uses = Counter(arg for member in region for arg in set(member.args))
    is_closed = all(uses[member] == consumers[member] for member in region - {node})
    if len(products) != 1 or products[0].dtype is not node.dtype or not is_closed:
        return None
    leaves: dict[Node, None] = {}
    for operand in (*products[0].args, values):
        _gather(operand, leaves, computes=False)
    for member in (member for member in path if member is not products[0]):
        for arg in (arg for arg in member.args if arg not in path):
            _gather(arg, leaves, computes=True)
    return None if region & {*leaves} else _Match(products[0], scores, values, tuple(leaves), spared)


def _weighted_sum(node: Node) -> tuple[Node, Node, list[Node], Spared] | None:
    """The scores and the values, if `node` weighs one by the softmax of the other, and the nodes in between.

    The division by the weights' total may come before the product or after it.
    """
    order = [node.primitive, *(arg.primitive for arg in node.args[:1])]
    is_early = order == [reductions.matmul, elementwise.divide]
    if not (is_early or order == [elementwise.divide, reductions.matmul]):
        return None
    product, quotient = (node, node.args[0]) if is_early else (node.args[0], node)
    powers = node.args[0].args[0]
    if powers.primitive is not elementwise.exp or powers.args[0].primitive is not elementwise.subtract:
        return None
    scores, tops = powers.args[0].args
    summing = _of_rows(quotient.args[1], powers, "add", (0, 1))
    topping = _of_rows(tops, scores, "maximum", (-math.inf, 0))
    if not (summing and topping):
        return None
    is_guarded = all(any(x.primitive is elementwise.where for x in nodes) for nodes in (summing, topping))
    spared: Spared = "no weight" if is_guarded else "no keys" if is_early else None
    return scores, product.args[1], [node.args[0], powers, powers.args[0], *summing, *topping], spared


def _of_rows(node: Node, rows: Node, combine: str, guard: tuple[float, float]) -> list[Node]:
    """If `node` repeats a reduction of each of the `rows` along that row, the nodes that do it.

    On the way, the first value of `guard` may be replaced by the second.
    """
    _, index = new_loops(node.shape, 0)
    nodes, at = [node], index
    while True:
        if isinstance(view := node.primitive, views.View):
            node, at = node.args[0], view.source_index(node, at)
        elif _replaces(node, *guard):
            nodes.append(node.args[0])
            node = node.args[2]
        else:
            break
        nodes.append(node)
    reduces = isinstance(node.primitive, reductions.Reduction) and node.primitive.combine.name == combine
    along_rows = reduces and node.args[0] is rows and node.attrs["axes"] == (len(index) - 1,)
    return nodes if along_rows and at == index[:-1] else []


def _replaces(node: Node, old: float, new: float) -> bool:
    """Whether `node` is `where(x == old, new, x)`."""
    if node.primitive is not elementwise.where or node.args[0].primitive is not elementwise.equal:
        return False
    (x, compared), (_, then, otherwise) = node.args[0].args, node.args
    return x is otherwise and (_number(compared), _number(then)) == (old, new)


def _number(node: Node) -> object:
    while isinstance(node.primitive, views.View):
        node = node.args[0]
    return node.attrs["value"].data[()] if node.primitive is sources.constant and not node.shape else None


def _is_pointwise(node: Node) -> bool:
    return (
        isinstance(node.primitive, elementwise.Elementwise | elementwise.Cast) and not node.primitive.can_fail
    )


def _paths_to_product(scores: Node, limit: int = 24) -> dict[Node, None]:
    """The matrix products that are reached through elementwise operations alone, and those operations."""
    found: dict[Node, bool] = {}

    def reaches(node: Node) -> bool:
        if node not in found:
            found[node] = node.primitive is reductions.matmul
            if _is_pointwise(node) and len(found) < limit:
                found[node] = any([*map(reaches, node.args)])
        return found[node]

    reaches(scores)
    return dict.fromkeys(node for node, does in found.items() if does)


def _gather(node: Node, leaves: dict[Node, None], *, computes: bool, depth: int = 8) -> None:
    """Add the arrays in memory that `node` is read or, if it may be, computed from."""
    is_cheap = computes and _is_pointwise(node) and getattr(node.primitive, "cost", 1) <= _CHEAP
    if depth and (isinstance(node.primitive, views.View) or is_cheap):
        for arg in node.args:
            _gather(arg, leaves, computes=computes, depth=depth - 1)
    elif node.args or node.primitive is sources.input_:
        leaves[node] = None


@lowers(attention)
def _steps(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    match: _Match = node.attrs["match"]
    builder, (*outer, m, n) = NestBuilder(), match.scores.shape
    loops, index = new_loops((*outer, m, n, match.dots.args[0].shape[-1], node.shape[-1]), 0)
    batch, (i, j, d, e) = index[:-4], loops[-4:]

    def term(element: Element) -> tuple[Term, ...]:
        if element not in builder.values and element.node not in match.leaves:
            needs = access(*element, 0)
            for operand in needs.operands:
                term(operand)
            builder.values[element] = builder.compute(element, needs)
        return builder.value(element)

    dot = Term("dot", (index_term(i), index_term(j)), node.dtype)
    builder.values[Element(match.dots, (*batch, i, j))] = (dot,)
    places = zip(
        (*match.dots.args, match.values, match.scores), ((i, d), (d, j), (j, e), (i, j)), strict=True
    )
    query, key, value, score = (term(Element(array, (*batch, *at)))[0] for array, at in places)
    arrays = [*builder.buffers]
    output = Output(len(arrays), flat_offset((*batch, i, e), node.shape), (query, key, value, score))
    nest = Nest(loops, (output,), (*(real_part(array.dtype) for array in arrays), node.dtype))
    work = planner.policy.attend(
        Attention(nest, loops[:-4], i, j, d, e, query, key, value, dot, score, match.spared)
    )
    buffers = [*(operands[match.leaves.index(array)] for array in arrays), *results]
    planner.steps.append(work.bind(dict(enumerate(buffers)), {}))
