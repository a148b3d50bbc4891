"""Dtypes narrower than a byte: packed at a graph's edges, and inside it one element to a byte, or in registers.

Such an input or output becomes two. The first is its *outline*, an array of its dtype and of shape
`(0, *shape)`, which has no elements and so only carries sizes. The second is its bytes. So an engine never
meets a buffer that it couldn't index by element.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from ferrule.dtypes import DType, int32, uint8, uint32
from ferrule.graph import ArrayType, Graph, Node, sources, views
from ferrule.graph.bits import xor_popcount
from ferrule.graph.elementwise import and_, bitcast, cast, or_, shift_left, shift_right, xor
from ferrule.graph.graph import subgraphs
from ferrule.graph.indexing import concat, positions_along
from ferrule.graph.node import full
from ferrule.graph.reductions import sum_
from ferrule.ir.operations import OPERATIONS
from ferrule.shapes import Dim, ceildiv, mod, product


def pack_edges(graph: Graph) -> Graph:
    if not _has_packed(graph):
        return graph
    edges: dict[Node, tuple[Node, Node]] = {}
    #: The bytes of each array that is known to have some.
    sources_of: dict[Node, Node] = {}

    def change(original: Node, node: Node) -> Node:
        if node.primitive is sources.input_ and node.dtype.is_packed:
            name, (shape, dtype) = node.attrs["name"], node.type
            data = sources.input_(
                name=f"{name}.bytes", shape=(ceildiv(node.size * dtype.bits, 8),), dtype=uint8
            )
            edges[original] = sources.input_(name=name, shape=(0, *shape), dtype=dtype), data
            node = views.reshape(from_codes(_regroup(data, 8, dtype.bits, node.size), dtype), shape=shape)
            sources_of[node] = data
        elif node.primitive is views.reshape and node.args[0] in sources_of:
            sources_of[node] = sources_of[node.args[0]]
        return _expanded(node, sources_of)

    new = graph.rewrite(change)
    inputs = (edges.get(old, [node]) for old, node in zip(graph.inputs, new.inputs, strict=True))
    outputs = (_outline_and_bytes(node) if node.dtype.is_packed else [node] for node in new.outputs)
    return replace(
        new, inputs=tuple(x for xs in inputs for x in xs), outputs=tuple(x for xs in outputs for x in xs)
    )


def from_codes(codes: Node, dtype: DType) -> Node:
    """Bytes that each have one code in their low bits, as the elements that those stand for."""
    return (bitcast if dtype.kind == "f" else cast)(codes, dtype=dtype)


def _codes(x: Node) -> Node:
    if x.dtype.kind == "f":
        return bitcast(x, dtype=uint8)
    return and_(codes := cast(x, dtype=uint8), codes.like((1 << x.dtype.bits) - 1))


def _has_packed(graph: Graph) -> bool:
    return any(node.dtype.is_packed or any(map(_has_packed, subgraphs(node))) for node in graph.nodes)


def _outline_and_bytes(x: Node) -> list[Node]:
    codes = views.reshape(_codes(x), shape=(x.size,))
    return [
        full(ArrayType((0, *x.shape), x.dtype), 0),
        _regroup(codes, x.dtype.bits, 8, ceildiv(x.size * x.dtype.bits, 8)),
    ]


def _regroup(fields: Node, width: int, wanted: int, count: Dim) -> Node:
    """Along the last axis, the bits of a run of fields of one width, as the first `count` fields of another."""
    *rows, length = fields.shape
    span = math.lcm(width, wanted)
    taken, given, groups = span // width, span // wanted, ceildiv(length, span // width)
    if mod(length, taken) != 0:
        padding = full(ArrayType((*rows, groups * taken - length), fields.dtype), 0)
        fields = concat(fields, padding, axis=len(rows))
    parts = [cast(_along_last(fields, i, taken, groups), dtype=uint32) for i in range(taken)]
    words = functools.reduce(or_, (shift_left(x, x.like(i * width)) for i, x in enumerate(parts)))
    if given > 1:
        shape = (*rows, groups, given)
        words = views.broadcast(views.reshape(words, shape=(*rows, groups, 1)), shape=shape)
        shifts = cast(positions_along(len(rows) + 1, shape), dtype=uint32) * wanted
        words = and_(shift_right(words, shifts), words.like((1 << wanted) - 1))
        words = views.reshape(words, shape=(*rows, groups * given))
    return cast(_along_last(words, 0, 1, count), dtype=uint8 if wanted <= 8 else uint32)


def _along_last(x: Node, start: int, step: int, count: Dim) -> Node:
    rank = len(x.shape) - 1
    return views.slice_(
        x, starts=(*[0] * rank, start), steps=(*[1] * rank, step), shape=(*x.shape[:-1], count)
    )


def _expanded(node: Node, sources_of: dict[Node, Node]) -> Node:
    """A product of bits as a sum over words, in the bodies of branches and loops too."""
    if bodies := {name: value for name, value in node.attrs.items() if isinstance(value, Graph)}:
        changed = {name: body.rewrite(lambda _, inner: _expanded(inner, {})) for name, body in bodies.items()}
        return node.with_args(node.args, **changed)
    if node.primitive is not xor_popcount:
        return node
    a, b = (_words(x, sources_of.get(x)) for x in node.args)
    *batch, m, n = node.shape
    depth = a.shape[-1]
    a, b = (
        views.broadcast(views.reshape(x, shape=(*batch, *rows, depth)), shape=(*batch, m, n, depth))
        for x, rows in ((a, (m, 1)), (b, (1, n)))
    )
    return sum_(cast(OPERATIONS["popcount"](xor(a, b)), dtype=int32), axes=(len(node.shape),))


def _words(bits: Node, data: Node | None) -> Node:
    """Each row as 32-bit words. Where the rows of an input are whole bytes, they are never taken apart."""
    *rows, length = bits.shape
    if data is not None and mod(length, 8) == 0:
        data = views.reshape(
            _along_last(data, 0, 1, product(rows) * ceildiv(length, 8)), shape=(*rows, ceildiv(length, 8))
        )
    else:
        data = _regroup(_codes(bits), 1, 8, ceildiv(length, 8))
    return _regroup(data, 8, 32, ceildiv(length, 32))
