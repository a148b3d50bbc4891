"""What an order of contraction costs, for people to read."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ferrule.einsum.order import Network, Pair, as_path


@dataclass(frozen=True)
class PathCost:
    """Symbolic sizes count as the planner estimated them. Printing it shows each step."""

    #: Multiply-adds along the path, and in a single loop over all the labels.
    cost: int
    naive_cost: int
    #: The most elements in the result of any step.
    largest_intermediate: int
    steps: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(
            (
                f"multiply-adds: {_rounded(self.cost)}, against {_rounded(self.naive_cost)} in a single loop",
                f"largest intermediate: {_rounded(self.largest_intermediate)} elements",
                *self.steps,
            )
        )


def path_cost(network: Network, pairs: Sequence[Pair], names: Sequence[str]) -> PathCost:
    def size(labels: Collection[int]) -> int:
        return math.prod(network.sizes[label] for label in labels)

    separator = "" if all(len(name) == 1 for name in names) else " "
    tensors = [*network.inputs, *(tuple(sorted(pair.kept)) for pair in pairs[:-1]), network.output]
    terms = [separator.join(names[label] for label in labels) for labels in tensors]
    costs = [size({*tensors[left], *tensors[right]}) for left, right, _ in pairs]
    steps = (
        f"{step!s:>12} {_rounded(cost):>10}  {terms[left]},{terms[right]}->{term}"
        for step, cost, (left, right, _), term in zip(
            as_path(pairs), costs, pairs, terms[len(network.inputs) :], strict=False
        )
    )
    return PathCost(
        cost=sum(costs),
        naive_cost=len(pairs) * size({label for labels in network.inputs for label in labels}),
        largest_intermediate=max(map(size, tensors[len(network.inputs) :])),
        steps=tuple(steps),
    )


def _rounded(count: int) -> str:
    """A float would overflow on a large network."""
    return f"{Decimal(count):.4g}"
