"""Matching the operands' shapes with the labels, and leaving the planner only what it has a say in."""

from __future__ import annotations

import functools
from collections import Counter

from ferrule.array.conversion import common_shape, stretch
from ferrule.array.core import Array
from ferrule.array.tracing import active
from ferrule.einsum.forms import among
from ferrule.einsum.notation import Equation, Labels
from ferrule.einsum.order import Network
from ferrule.einsum.tensors import Tensor, diagonal
from ferrule.errors import Error, ShapeError
from ferrule.forks import cached_property
from ferrule.graph import shown
from ferrule.shapes import Dim, Shape, estimate

SIZE_FIX = "axes with one label need one size, though an operand's may be 1"


class Operands:
    def __init__(self, equation: Equation, shapes: tuple[Shape, ...]) -> None:
        self.equation = equation
        self.shapes = shapes
        #: Pairs of an operand and a label along which it has a single element.
        self.constant: set[tuple[int, int]] = set()
        #: Labels with two sizes, not both numbers, that must turn out equal.
        self.equalities: list[tuple[int, Dim, Dim]] = []
        places: list[list[tuple[int, Dim]]] = [[] for _ in equation.names]
        for position, (labels, shape) in enumerate(zip(equation.inputs, shapes, strict=True)):
            for label, size in zip(labels, shape, strict=True):
                places[label].append((position, size))
        self.sizes: Shape = tuple(self._common_size(label, found) for label, found in enumerate(places))

    def _common_size(self, label: int, places: list[tuple[int, Dim]]) -> Dim:
        """`places` holds each operand that has the label, with its size there."""
        numbers = [(position, size) for position, size in places if isinstance(size, int) and size != 1]
        for position, number in numbers:
            if number != numbers[0][1]:
                raise self._mismatch(label, numbers[0][0], position)
        [common], trace = common_shape([(size,) for _, size in (*numbers, *places)]), active.get()
        first: dict[int, Dim] = {}
        for position, size in places:
            if (other := first.setdefault(position, size)) != size:  # a diagonal doesn't broadcast
                if isinstance(size, int) and isinstance(other, int):
                    raise self._mismatch(label, position)
                self.equalities.append((label, other, size))
            if size == 1 or (size != common and trace and trace.stretches(size, common)):
                self.constant.add((position, label))
            elif size != common:
                self.equalities.append((label, common, size))
        return common

    def _mismatch(self, label: int, *positions: int) -> Error:
        shapes = {position: self.shapes[position] for position in positions}
        where = " and ".join(
            f"operand {position} of shape {shown(shape)}" for position, shape in shapes.items()
        )
        return ShapeError(
            f"the axes labelled {self.equation.names[label]} differ in size, in {where}",
            shapes=tuple(shapes.values()),
            fix=SIZE_FIX,
        )

    def _varying(self, position: int, labels: Labels) -> Labels:
        return tuple(label for label in dict.fromkeys(labels) if (position, label) not in self.constant)

    @cached_property
    def network(self) -> Network:
        """Symbolic sizes are estimated from their bounds alone, so that a plan never depends on one call."""
        inputs = [self._varying(position, labels) for position, labels in enumerate(self.equation.inputs)]
        output = tuple(label for label in dict.fromkeys(self.equation.output) if self.sizes[label] != 1)
        holders = Counter(label for labels in (*inputs, output) for label in labels)
        shared = frozenset(label for label, count in holders.items() if count > 1)
        return Network(
            tuple(among(labels, shared) for labels in inputs),
            output,
            self.equation.grouping,
            sizes=tuple(max(estimate(size), 1) for size in self.sizes),
            fixed=all(isinstance(size, int) and size > 0 for size in self.sizes),
        )

    def tensor(self, position: int, x: Array) -> Tensor:
        """An operand with only the labels that the network has for it."""
        labels, kept = self.equation.inputs[position], self.network.inputs[position]
        x = stretch(
            x, tuple(1 if (position, label) in self.constant else self.sizes[label] for label in labels)
        )
        if labels == kept:
            return Tensor(x, kept, self.sizes)
        return Tensor(diagonal(x, labels), self._varying(position, labels), self.sizes).summed_to(kept)


_remembered = functools.lru_cache(maxsize=256)(Operands)


def match(equation: Equation, shapes: tuple[Shape, ...]) -> Operands:
    """In a trace, whether a symbolic size broadcasts depends on the call, so the answer isn't kept."""
    return (_remembered if active.get() is None else Operands)(equation, shapes)
