"""Choosing which two tensors to contract at each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.array.size import as_int
from ferrule.einsum.notation import Grouping, Labels
from ferrule.errors import ArgumentError

#: As opt_einsum writes it: each step takes its positions out of the list, and appends their product.
Path = tuple[tuple[int, ...], ...]
Strategy = str | Path

_IN_ORDER = "in-order"
_SEARCHES = ("auto", "auto-hq", "greedy", "optimal", "dp", "branch-all", "branch-2", "random-greedy")


class Network(NamedTuple):
    """An equation as the planner sees it. No tensor repeats a label, or has one that no other needs."""

    inputs: tuple[Labels, ...]
    output: Labels
    grouping: Grouping
    #: For each label, its size or an estimate of it.
    sizes: tuple[int, ...]
    #: Whether none of them is an estimate.
    fixed: bool


class Pair(NamedTuple):
    """One contraction. Tensors are numbered with the inputs first, and then each pair's result."""

    left: int
    right: int
    kept: frozenset[int]


def as_strategy(optimize: Any) -> Strategy:
    if isinstance(optimize, bool):
        return "auto" if optimize else _IN_ORDER
    if isinstance(optimize, str) and optimize in _SEARCHES:
        return optimize
    if isinstance(optimize, list | tuple):
        steps = [step for step in optimize if not (isinstance(step, str) and step == "einsum_path")]
        if all(isinstance(step, list | tuple) for step in steps):
            return tuple(tuple(as_int(i, "a position in a path") for i in step) for step in steps)
    raise ArgumentError(
        f"optimize={optimize!r:.60} is neither a search nor a path",
        fix=f"pass True, False, a path such as [(1, 2), (0, 1)], or one of {', '.join(_SEARCHES)}",
    )


def choose_order(network: Network, strategy: Strategy) -> list[Pair]:
    tree = _Tree(network)
    if isinstance(strategy, str):
        tree.join_group(network.grouping, strategy)
    elif all(isinstance(member, int) for member in network.grouping):
        tree.follow(strategy, range(len(network.inputs)))
    else:
        raise ArgumentError("both parentheses and a path give the order", fix="keep one of the two")
    return tree.pairs


def as_path(pairs: Sequence[Pair]) -> list[tuple[int, ...]]:
    waiting = list(range(len(pairs) + 1))
    path: list[tuple[int, ...]] = []
    for result, (left, right, _) in enumerate(pairs, len(waiting)):
        path.append(tuple(sorted((waiting.index(left), waiting.index(right)))))
        waiting = [tensor for tensor in waiting if tensor not in (left, right)] + [result]
    return path or [(0,)]


class _Tree:
    def __init__(self, network: Network) -> None:
        self.sizes = dict(enumerate(network.sizes))
        self.labels = [frozenset(labels) for labels in network.inputs]
        #: How many tensors still wait with each label. The output counts as one.
        self.holders = Counter(label for labels in (*network.inputs, network.output) for label in labels)
        self.pairs: list[Pair] = []

    def needed_beyond(self, tensors: Sequence[int]) -> frozenset[int]:
        inside = Counter(label for tensor in tensors for label in self.labels[tensor])
        return frozenset(label for label, count in inside.items() if self.holders[label] > count)

    def join_two(self, left: int, right: int) -> int:
        kept = self.needed_beyond((left, right))
        self.holders.subtract((*self.labels[left], *self.labels[right]))
        self.holders.update(kept)
        self.pairs.append(Pair(left, right, kept))
        self.labels.append(kept)
        return len(self.labels) - 1

    def join_group(self, group: Grouping, search: str) -> int:
        tensors = [member if isinstance(member, int) else self.join_group(member, search) for member in group]
        if len(tensors) <= 2 or search == _IN_ORDER:
            result = tensors[0]
            for tensor in tensors[1:]:
                result = self.join_two(result, tensor)
            return result
        from opt_einsum.paths import get_path_fn

        inputs = [self.labels[tensor] for tensor in tensors]
        path = get_path_fn(search)(inputs, self.needed_beyond(tensors), self.sizes, None)
        return self.follow(path, tensors, _IN_ORDER)

    def follow(self, path: Path, tensors: Sequence[int], search: str = "auto") -> int:
        """`search` orders the tensors of any step that takes more than two."""
        waiting = list(tensors)
        for step in path:
            if not step or len({*step}) < len(step) or not all(0 <= i < len(waiting) for i in step):
                raise ArgumentError(
                    f"the path's step {step} doesn't pick from the {len(waiting)} tensors that are left",
                    fix="each step removes its tensors from the list, and appends their product",
                )
            result = self.join_group(tuple(waiting[i] for i in step), search)
            waiting = [tensor for i, tensor in enumerate(waiting) if i not in step] + [result]
        if len(waiting) > 1:
            raise ArgumentError(
                f"the path leaves {len(waiting)} tensors", fix="add steps until a single tensor is left"
            )
        return waiting[0]
