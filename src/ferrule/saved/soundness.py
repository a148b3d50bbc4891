"""What the array functions make sure of before they apply a primitive, asked again of a graph from a file.

Compiled code trusts its graph: a slice or an index beyond its axis would reach other memory. Whatever can't
be proved here becomes a guard, or a check in the program.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ferrule.dtypes import bool_, float32, int64, uint8
from ferrule.dtypes.promotion import DEFAULTS
from ferrule.errors import Site
from ferrule.graph import (
    ArrayType,
    Graph,
    Node,
    Primitive,
    Rules,
    calls,
    computed,
    elementwise,
    indexing,
    ordering,
    reductions,
    scans,
    sources,
    views,
)
from ferrule.graph.construction import Construction
from ferrule.graph.control import cond, scan, while_
from ferrule.graph.node import Typed
from ferrule.graph.opaque import Opaque
from ferrule.kernels.launch import kernel_call
from ferrule.quantization.primitives import BlockProduct
from ferrule.schedule.reductions import Partial
from ferrule.shapes import Dim, Expr, Guard, Shape, Symbol, minimum
from ferrule.shapes.evaluate import INT64_MAX

#: From the work, the operands and the attributes, to None or to other operands to use.
Check = Callable[..., Sequence[Node] | None]

#: What the shape rules of each class of primitives leave to their callers.
_CHECKS: dict[type, Check] = {}
_FLAG = ArrayType((), bool_)
_ANY_INTEGER = (-INT64_MAX - 1, INT64_MAX)
_WHY, _FIX = "the saved program contradicts itself", "save it again"


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


class Sound(Construction):
    """A graph under construction, which takes only nodes that keep it sound."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        super().__init__(guards)
        self.rules = Rules("load_program")
        self._known = {tuple(guard.comparisons()) for guard in self.guards}

    def add(
        self, primitive: Primitive, args: Sequence[Node], attrs: dict[str, Any], site: Site | None
    ) -> Node:
        need(all(map(_is_array, args)), f"an operand of {primitive} is no array")
        for check in filter(None, map(_CHECKS.get, type(primitive).__mro__)):
            args = check(self, *args, **attrs) or args
        node = primitive(*args, **attrs)
        node.site = site
        for kind in (node.type, *node.results):
            need(all(map(_is_size, kind.shape)), f"{primitive} has the shape {kind.shape}")
        for guard in (*self.rules.guards, *node.guards):
            if (key := tuple(guard.comparisons())) not in self._known:
                self._known.add(key)
                self.guards.append(replace(guard, site=site))
        self.rules.guards.clear()
        return self.keep(node)

    def finish(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        need(all(map(_is_array, outputs)), "an output is no array")
        return self.graph(inputs, outputs)

    def at_most(self, left: Dim, right: Dim) -> None:
        self.rules.require(Guard(left, "<=", right, _WHY, _FIX))

    def same_shape(self, a: Shape, b: Shape) -> None:
        for left, right in zip(a, b, strict=True):
            self.rules.same(left, right, lambda: _WHY, _FIX)

    def same_types(self, given: Sequence[Typed], wanted: Sequence[Typed]) -> None:
        for a, b in zip(given, wanted, strict=True):
            need(a.dtype is b.dtype, f"{a.dtype} stands where {b.dtype} should")
            self.same_shape(a.shape, b.shape)

    def window(self, x: Node, starts: Shape, steps: Sequence[int], shape: Shape) -> None:
        for size, start, step, count in zip(x.shape, starts, steps, self.rules.sizes(shape), strict=True):
            need(type(step) is int and step, "a slice has no step")
            some = minimum(count, 1)  # an empty slice may start anywhere
            first, last = (start, start + step * (count - 1))[:: 1 if step > 0 else -1]
            self.at_most(0, some * first)
            self.at_most(some * (last + 1), size)

    def indices(self, x: Node, indices: Sequence[Node]) -> list[Node]:
        need(0 < len(indices) <= len(x.shape), "there are more indices than axes")
        self.same_types(indices, [ArrayType(indices[0].shape, int64)] * len(indices))
        return [
            index if _is_within(index, size) else self.keep(indexing.check_index(index, size=size))
            for index, size in zip(indices, x.shape, strict=False)
        ]


def check_inputs(graph: Graph) -> None:
    """Of the outermost graph, whose inputs give the symbols their values."""
    for symbol, (_, axis) in graph.size_sources.items():
        fits = symbol.interval == _ANY_INTEGER if axis is None else symbol.interval[0] == 0
        need(fits and not computed.is_computed([symbol]), f"the size {symbol} has the wrong range")
    for symbol in graph.symbols - graph.size_sources.keys():
        need(computed.is_computed([symbol]), f"nothing gives the size {symbol}")
    for node in graph.inputs:
        number, size = node.attrs.get("number"), node.attrs.get("symbol")
        need(type(node.attrs["name"]) is str, "an input has no name")
        need(number is None or node.type == ArrayType((), DEFAULTS[number]), "a number has the wrong type")
        need(size is None or (number is int and isinstance(size, Symbol)), "a size is no integer")


def _is_array(node: Node) -> bool:
    return not isinstance(node.primitive, Opaque | computed.DefineSize)


def _is_size(size: object) -> bool:
    return isinstance(size, Expr) or (type(size) is int and size >= 0)


def _is_within(index: Node, size: Dim) -> bool:
    """Whether every element is a position along an axis of `size`, by the way that it was made."""
    while isinstance(index.primitive, views.View):
        index = index.args[0]
    if index.primitive is sources.constant:
        data = index.attrs["value"].data
        return isinstance(size, int) and bool(((data >= 0) & (data < size)).all())
    if index.primitive is ordering.argsort:
        return index.shape[-1] == size
    return index.primitive in (indexing.check_index, sources.iota) and index.attrs["size"] == size


def _need_axes(x: Node, *axes: int) -> None:
    need(all(type(axis) is int and 0 <= axis < len(x.shape) for axis in axes), f"{x.type} lacks an axis")
    need(list(axes) == sorted({*axes}), "axes are out of order")


def _checks(*kinds: type[Primitive]) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        _CHECKS.update(dict.fromkeys(kinds, check))
        return check

    return register


@_checks(views.Fence, computed.Require, calls.AdjointOf, Partial)
def _made_by_passes(work: Sound, *args: Node, **attrs: Any) -> None:
    need(False, "it has an operation that only the compiler may make")


@_checks(views.Permute)
def _permute(work: Sound, x: Node, *, axes: tuple[int, ...]) -> None:
    need(sorted(axes) == [*range(len(x.shape))], f"{axes} is no order for the axes of {x.type}")


@_checks(views.Slice)
def _slice(work: Sound, x: Node, *, starts: Shape, steps: Sequence[int], shape: Shape) -> None:
    work.window(x, starts, steps, shape)


@_checks(views.UpdateSlice)
def _update_slice(work: Sound, x: Node, values: Node, *, starts: Shape, steps: Sequence[int]) -> None:
    need(x.dtype is values.dtype, "an update has another dtype")
    work.window(x, starts, steps, values.shape)


@_checks(views.Pick)
def _pick(work: Sound, x: Node, *, axis: int, position: Dim) -> None:
    _need_axes(x, axis)


@_checks(indexing.Concat)
def _concat(work: Sound, *parts: Node, axis: int) -> None:
    _need_axes(parts[0], axis)
    need(len({(len(part.shape), part.dtype) for part in parts}) == 1, "the parts to join are unlike")


@_checks(indexing.CheckIndex)
def _check_index(work: Sound, x: Node, *, size: Dim) -> None:
    work.rules.kind(x.dtype, "iu")


@_checks(indexing.Gather)
def _gather(work: Sound, x: Node, *indices: Node) -> list[Node]:
    return [x, *work.indices(x, indices)]


@_checks(indexing.Scatter)
def _scatter(work: Sound, x: Node, values: Node, *indices: Node, mode: str) -> list[Node]:
    need(mode in ("set", "add"), "a scatter has no mode")
    work.same_types([values], [ArrayType(indices[0].shape + x.shape[len(indices) :], x.dtype)])
    return [x, values, *work.indices(x, indices)]


@_checks(indexing.TruePositions)
def _true_positions(work: Sound, mask: Node) -> None:
    need(len(mask.shape) == 1 and mask.dtype is bool_, "a mask isn't a row of bools")


@_checks(scans.Running)
def _running(work: Sound, x: Node, *others: Node, axis: int, reverse: bool) -> None:
    _need_axes(x, axis)
    work.same_types(others, [x] * len(others))


@_checks(reductions.Reduction)
def _reduction(work: Sound, x: Node, *, axes: tuple[int, ...]) -> None:
    _need_axes(x, *axes)


@_checks(reductions.Matmul)
def _matmul(work: Sound, a: Node, b: Node) -> None:
    need(a.dtype is b.dtype, "the factors have two dtypes")
    work.same_shape(a.shape[:-2], b.shape[:-2])
    need(len(a.shape) == len(b.shape), "the factors have two ranks")


@_checks(BlockProduct)
def _block_product(work: Sound, x: Node, data: Node, *, format: str) -> None:
    kinds = [(len(arg.shape), arg.dtype) for arg in (x, data)]
    need(kinds == [(2, float32), (2, uint8)], "a quantized product has the wrong operands")


@_checks(ordering.Ordering)
def _ordering(work: Sound, x: Node, *, descending: bool) -> None:
    _need_axes(x, 0)


@_checks(ordering.Search)
def _search(work: Sound, table: Node, values: Node, *, right: bool) -> None:
    _need_axes(table, 0)
    leading = table.shape[:-1]
    work.same_types(
        [ArrayType(values.shape[: len(leading)], values.dtype)], [ArrayType(leading, table.dtype)]
    )


@_checks(computed.DefineSize)
def _define_size(work: Sound, value: Node, *, symbol: Symbol, at_least: bool = False) -> None:
    """Proofs take the symbol's range for granted, so it is checked on a twin that claims none."""
    need(value.type == ArrayType((), int64) and computed.is_computed([symbol]), "a size is no integer")
    twin, (low, high) = Symbol(f"?~{symbol.name}", *_ANY_INTEGER), symbol.interval
    work.keep(computed.define_size(elementwise.invert(value), symbol=twin))
    if math.isfinite(low):
        work.at_most(twin, ~int(low))
    if math.isfinite(high):
        work.at_most(~int(high), twin)


@_checks(calls.Call)
def _call(work: Sound, *args: Node, body: Graph, again: bool) -> None:
    work.same_types(args, body.inputs)


@_checks(type(cond))
def _cond(work: Sound, predicate: Node, *args: Node, then: Graph, otherwise: Graph) -> None:
    given, wanted = [predicate, *args, *args, *then.outputs], [*then.inputs, *otherwise.inputs]
    need(len(then.inputs) == len(otherwise.inputs) == len(args), "a branch has other operands")
    work.same_types(given, [_FLAG, *wanted, *otherwise.outputs])


@_checks(type(while_))
def _while(work: Sound, *args: Node, test: Graph, body: Graph) -> None:
    work.same_types(args, test.inputs)
    work.same_types(args, body.inputs)
    work.same_types(test.outputs, [_FLAG])
    work.same_types(body.outputs, args[: len(body.outputs)])


@_checks(type(scan))
def _scan(
    work: Sound, *args: Node, body: Graph, length: Dim, carries: int, stacks: int, reverse: bool
) -> None:
    end = carries + stacks
    need(0 <= carries <= end <= len(args), "a scan lacks operands")
    rows = [ArrayType(stack.shape[1:], stack.dtype) for stack in args[carries:end]]
    work.same_types([*args[:carries], *rows, *args[end:]], body.inputs)
    work.same_types(body.outputs[:carries], args[:carries])


@_checks(type(kernel_call))
def _kernel(work: Sound, *args: Node, kernel: Any, groups: Shape, blanks: Sequence[Shape | None]) -> None:
    pairs = [*zip(kernel.kernel.parameters, blanks, strict=True)]
    made = (len(blank) == b.rank and not b.is_constant for b, blank in pairs if blank is not None)
    wanted = [(b.rank, b.dtype) for b, blank in pairs if blank is None]
    wanted += [(0, scalar.dtype) for scalar in kernel.kernel.scalars]
    fits = all(made) and [(len(arg.shape), arg.dtype) for arg in args] == wanted and len(groups) == 3
    need(fits, f"the kernel {kernel} has other parameters")
