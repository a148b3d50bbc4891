"""An einsum cut into slices that fit in memory, which the ranks share and each runs in turn.

A slice fixes some labels at one value each. It is a smaller einsum along the same path, and is added to the
part of the result that those values pick out.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.array import namespace as xp
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation, runs_now
from ferrule.array.size import as_int
from ferrule.distributed.collectives import reduced
from ferrule.distributed.groups import Group, as_group
from ferrule.dtypes import as_dtype, bool_
from ferrule.dtypes.promotion import promote
from ferrule.einsum import einsum as whole_einsum
from ferrule.einsum.notation import Equation, Labels, resolve, split_arguments
from ferrule.einsum.operands import match
from ferrule.einsum.order import Network, Path, Strategy, as_path, as_strategy, choose_order
from ferrule.einsum.report import path_cost
from ferrule.errors import ArgumentError
from ferrule.transforms.control import fori_loop
from ferrule.transforms.custom import custom_jvp

_MAX_SLICES = 1 << 40


@dataclass(frozen=True)
class Slicing:
    """How a contraction is cut."""

    #: The labels that each slice fixes, and how many slices that makes.
    labels: tuple[str, ...]
    count: int
    #: The order of contraction within a slice, as `einsum_path` gives it.
    path: Path
    #: The bytes of the largest result of any step of a slice.
    largest_intermediate: int
    #: The multiply-adds of all the slices, and of the contraction in one piece.
    cost: int
    unsliced_cost: int


class _Contraction:
    def __init__(
        self, operands: Sequence[Any], memory_limit: Any, sliced: Any, optimize: Any, dtype: Any, ranks: int
    ) -> None:
        subscripts, values = split_arguments(operands)
        arrays = [as_array(value) for value in values]
        self.dtype = promote(tuple({x.dtype: 0 for x in arrays})) if dtype is None else as_dtype(dtype)
        self.arrays = [as_array(x, self.dtype.arithmetic) for x in arrays]
        self.equation = resolve(subscripts, tuple(x.ndim for x in arrays))
        shapes = tuple(tuple(as_int(n, "a size") for n in x.shape) for x in arrays)
        matched = match(self.equation, shapes)
        self.sizes = tuple(as_int(size, "a size") for size in matched.sizes)
        self.network, self.strategy = matched.network, as_strategy(optimize)
        limit = None if memory_limit is None else self._elements(memory_limit)
        named = None if sliced is None else _labels_named(sliced, self.equation)
        self.labels, self.path = _choose(self.network, self.strategy, limit, named, ranks)
        self.count = math.prod(self.sizes[label] for label in self.labels)
        if self.count > _MAX_SLICES:
            raise ArgumentError("that would take over 2**40 slices", fix="allow more memory, or slice less")

    def _elements(self, memory_limit: Any) -> int:
        if (elements := as_int(memory_limit, "the memory limit") // self.dtype.arithmetic.itemsize) < 1:
            raise ArgumentError(f"no element fits in {memory_limit} bytes", fix="raise memory_limit")
        return elements

    def add_slice(self, number: Any, total: Array) -> Array:
        values = {}
        for label in self.labels:
            number, values[label] = number // self.sizes[label], number % self.sizes[label]

        def place(labels: Labels, x: Array) -> tuple[Any, ...]:
            """An axis of size 1 broadcasts."""
            pairs = zip(labels, x.shape, strict=True)
            return tuple(slice(None) if a not in values else 0 if n == 1 else values[a] for a, n in pairs)

        def free(labels: Labels) -> list[int]:
            return [label for label in labels if label not in values]

        arguments: list[Any] = []
        for x, labels in zip(self.arrays, self.equation.inputs, strict=True):
            arguments += [x[place(labels, x)], free(labels)]
        part = whole_einsum(*arguments, free(self.equation.output), optimize=self.path)
        where = place(self.equation.output, total)
        total[where] = (xp.logical_or if self.dtype is bool_ else xp.add)(total[where], part)
        return total

    def sum_of(self, first: int, end: int) -> Array:
        total: Array = xp.zeros([self.sizes[label] for label in self.equation.output], self.dtype.arithmetic)
        if not runs_now(self.arrays, {}):
            return fori_loop(first, end, self.add_slice, total) if self.count else total
        for number in range(first, end):
            total = self.add_slice(number, total)
        return total

    @property
    def text(self) -> str:
        """Ranks must agree on all that gives a slice's number its meaning."""
        digest = hashlib.sha256(repr((self.equation[:2], self.sizes, self.labels)).encode()).hexdigest()
        return f"the einsum {digest[:12]} in {self.count} slices: {self.dtype}"


def _labels_named(names: Any, equation: Equation) -> Labels:
    given = [*map(str, names)] if isinstance(names, Iterable) else [str(names)]
    if unknown := [name for name in given if name not in equation.names]:
        raise ArgumentError(f"there is no label {unknown[0]}", fix="slice labels that the subscripts have")
    return tuple(map(equation.names.index, dict.fromkeys(given)))


def _is_open(network: Network, strategy: Strategy) -> bool:
    """Whether the user has left the order to a search."""
    searched = isinstance(strategy, str) and strategy != as_strategy(False)
    return searched and all(isinstance(member, int) for member in network.grouping)


@functools.lru_cache(maxsize=256)
def _choose(
    network: Network, strategy: Strategy, limit: int | None, named: Labels | None, ranks: int
) -> tuple[Labels, Path]:
    """The `named` labels, with as many more as the `limit` needs. If none are named, every rank gets a slice."""
    import cotengra

    path = tuple(as_path(choose_order(network, strategy)))
    if len(network.inputs) < 2:
        return named or (), path
    # With integer labels and a seed, every rank comes to the same answer.
    sizes = {label: network.sizes[label] for labels in network.inputs for label in labels}
    output = [label for label in network.output if label in sizes]
    tree = cotengra.ContractionTree.from_path(network.inputs, output, sizes, path=path)
    for label in sizes.keys() & set(named or ()):
        tree.remove_ind_(label)
    while limit is not None and tree.max_size() > limit and tree.nslices <= _MAX_SLICES:
        tree.slice_(target_slices=2, seed=0)
        if _is_open(network, strategy):  # the best order for the whole is seldom the best for a slice
            path = tuple(tree.subtree_reconfigure_(seed=0).get_path())
    if named is None and tree.nslices < (wanted := min(ranks, math.prod(sizes.values()))):
        tree.slice_(target_slices=-(-wanted // tree.nslices), seed=0)
    return tuple(sorted({*(named or ()), *tree.sliced_inds})), path


def _shared(x: Array, group: Group, text: str) -> Any:
    """An array that every rank holds. Each sees only its own slices' effect on it, so derivatives are pooled."""
    same = custom_jvp(lambda x: x)
    same.defjvp(lambda primals, tangents: (same(*primals), reduced(tangents[0], "mean", group, text)))
    return same(x) if x.dtype.kind in "fc" else x


@operation
def einsum(
    *operands: Any,
    memory_limit: int | None = None,
    sliced: Any = None,
    optimize: Any = "auto",
    dtype: Any = None,
    group: Group | None = None,
) -> Array:
    """`fr.einsum`, in slices that the ranks share. Every rank passes the same operands, and gets the whole result.

    No intermediate has more than `memory_limit` bytes. `sliced` names labels to cut along; more are chosen if
    the limit needs them.
    """
    members = as_group(group)
    work = _Contraction(operands, memory_limit, sliced, optimize, dtype, members.size)
    if members.size > 1 and not runs_now(work.arrays, {}):
        work.arrays = [_shared(x, members, f"operand {i} of {work.text}") for i, x in enumerate(work.arrays)]
    first, end = (work.count * rank // members.size for rank in (members.rank, members.rank + 1))
    op = "or" if work.dtype is bool_ else "sum"
    return as_array(reduced(work.sum_of(first, end), op, members, work.text, rank=members.rank), work.dtype)


@operation
def einsum_slices(
    *operands: Any,
    memory_limit: int | None = None,
    sliced: Any = None,
    optimize: Any = "auto",
    dtype: Any = None,
    group: Group | None = None,
) -> Slicing:
    """How `einsum` would cut this contraction, and what that costs."""
    work = _Contraction(operands, memory_limit, sliced, optimize, dtype, as_group(group).size)
    network, names = work.network, work.equation.names
    sizes = tuple(1 if label in work.labels else size for label, size in enumerate(network.sizes))
    one_slice = network._replace(sizes=sizes, grouping=tuple(range(len(network.inputs))))
    one = path_cost(one_slice, choose_order(one_slice, work.path), names)
    whole = path_cost(network, choose_order(network, work.strategy), names)
    return Slicing(
        labels=tuple(names[label] for label in work.labels),
        count=work.count,
        path=work.path,
        largest_intermediate=one.largest_intermediate * work.dtype.arithmetic.itemsize,
        cost=one.cost * work.count,
        unsliced_cost=whole.cost,
    )
