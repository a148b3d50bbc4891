"""Which elements of its operands one element of a node needs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.graph import Node, indexing, reductions, views
from ferrule.graph.reductions import Reduction
from ferrule.graph.views import Index, View, flat_offset
from ferrule.schedule.reductions import partial
from ferrule.shapes import Dim, Shape, Symbol, divisions, key_of, minimum, product, symbols_of

#: The loops around a point in a kernel, outermost first.
Scope = tuple[Symbol, ...]

#: A reduction of at most this many elements is written out, so that an outer axis can take the lanes.
_MAX_UNROLLED = 4
_MAX_INDEX_TEXT = 2000


class Element(NamedTuple):
    node: Node
    at: Index


@dataclass(frozen=True)
class Access:
    #: Operands that may be computed in place.
    operands: tuple[Element, ...] = ()
    #: Operands that must be in memory.
    reads: tuple[Element, ...] = ()
    #: If the reads aren't always valid: for each, the pairs of an index and the size that it must be within.
    windows: tuple[tuple[tuple[Dim, Dim], ...], ...] = ()
    #: The loops that the node adds around those, each running from 0 to its stop.
    loops: Scope = ()
    stops: tuple[Dim, ...] = ()


def new_loops(shape: Shape, depth: int) -> tuple[Scope, Index]:
    """Loops over `shape` that start at nesting `depth`, and the index that they make.

    A loop is identified by its depth and extent, so neighbouring reductions over one axis agree on
    their variable, and what they both read is one element.
    """
    loops: list[Symbol] = []
    index: list[Dim] = []
    for size in shape:
        if size != 1:
            loops.append(Symbol(f"#{depth + len(loops)}", extent=size))
        index.append(0 if size == 1 else loops[-1])
    return tuple(loops), tuple(index)


def extent(loop: Symbol) -> Dim:
    assert loop.extent is not None
    return loop.extent


def needed_scope(scope: Scope, index: Index) -> Scope:
    """The loops that must surround an element: it is computed outside any that it doesn't depend on."""
    used = symbols_of(index)
    while scope and scope[-1] not in used:
        scope = scope[:-1]
    return scope


def is_unwieldy(index: Index) -> bool:
    return sum(len(key_of(i)) for i in index) > _MAX_INDEX_TEXT


def lookup(position: int, size: Dim) -> Symbol:
    """Stands in an index for the value of a gather's index operand."""
    return Symbol(f"#lookup{position}", extent=size)


def access(node: Node, index: Index, depth: int) -> Access:
    primitive = node.primitive
    if isinstance(primitive, View):
        return Access((Element(node.args[0], primitive.source_index(node, index)),))
    if isinstance(primitive, Reduction) or primitive is partial:
        return _reduction(node, index, depth)
    if primitive is reductions.matmul:
        a, b = node.args
        loops, (k,) = new_loops(a.shape[-1:], depth)
        reads = in_memory(a, (*index[:-1], k)), in_memory(b, (*index[:-2], k, index[-1]))
        return Access(reads=reads, loops=loops, stops=a.shape[-1:])
    if primitive is indexing.gather:
        source, *indices = node.args
        rank = len(indices[0].shape)
        looked_up = tuple(lookup(i, size) for i, size in enumerate(source.shape[: len(indices)]))
        operands = tuple(Element(i, index[:rank]) for i in indices)
        return Access(operands, reads=(in_memory(source, looked_up + index[rank:]),))
    if primitive in (indexing.concat, views.update_slice):
        return _patchwork(node, index)
    return Access(tuple(Element(arg, index) for arg in node.args))


def patches(node: Node) -> list[tuple[Node, Index]]:
    """The parts of a concatenation, or the values of an update, each with the index where it starts."""
    if node.primitive is views.update_slice:
        return [(node.args[1], node.attrs["starts"])]
    axis, rank = node.attrs["axis"], len(node.shape)
    starts = itertools.accumulate((part.shape[axis] for part in node.args), initial=0)
    return [
        (part, (*[0] * axis, at, *[0] * (rank - axis - 1)))
        for part, at in zip(node.args, starts, strict=False)
    ]


def _patchwork(node: Node, index: Index) -> Access:
    """Each patch is read only within its window. The operand, if there is one, is what lies under them."""
    reads, windows = [], []
    for part, starts in patches(node):
        if 0 not in part.shape:
            within = tuple(i - start for i, start in zip(index, starts, strict=True))
            reads.append(
                in_memory(
                    part, tuple(0 if size == 1 else i for i, size in zip(within, part.shape, strict=True))
                )
            )
            windows.append(
                tuple(
                    (i, size)
                    for i, size, whole in zip(within, part.shape, node.shape, strict=True)
                    if size != whole
                )
            )
    under = (Element(node.args[0], index),) if node.primitive is views.update_slice else ()
    return Access(under, tuple(reads), tuple(windows))


def _reduction(node: Node, index: Index, depth: int) -> Access:
    [x], axes = node.args, node.attrs["axes"]
    chunked, chunk = node.attrs.get("axis"), node.attrs.get("chunk", 1)
    sizes = tuple(chunk if axis == chunked else x.shape[axis] for axis in axes)
    kept = [axis for axis in range(len(x.shape)) if axis == chunked or axis not in axes]
    starts = {axis: i * chunk if axis == chunked else i for axis, i in zip(kept, index, strict=True)}

    def element(inner: Index) -> Element:
        offsets = dict(zip(axes, inner, strict=True))
        return Element(x, tuple(starts.get(axis, 0) + offsets.get(axis, 0) for axis in range(len(x.shape))))

    count = product(sizes)
    if isinstance(count, int) and count <= _MAX_UNROLLED and (chunked is None or chunk == 1):
        ranges = [range(size if isinstance(size, int) else 0) for size in sizes]
        return Access(tuple(map(element, itertools.product(*ranges))))
    loops, inner = new_loops(sizes, depth)
    stops = tuple(
        minimum(size, x.shape[axis] - starts[axis]) if axis == chunked else size
        for axis, size in zip(axes, sizes, strict=True)
        if size != 1
    )
    return Access((element(inner),), loops=loops, stops=stops)


def in_memory(node: Node, index: Index) -> Element:
    """Look through views for as long as the address stays a plain sum of strides."""
    best = Element(node, index)
    while isinstance(view := node.primitive, View) and not is_unwieldy(index):
        node, index = node.args[0], view.source_index(node, index)
        if not any(_has_loop(call) for call in divisions(flat_offset(index, node.shape))):
            best = Element(node, index)
    return best


def _has_loop(dim: Dim) -> bool:
    return any(symbol.extent is not None for symbol in symbols_of([dim]))
