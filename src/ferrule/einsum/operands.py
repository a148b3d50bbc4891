"""Matching the operands with the subscripts, and leaving the planner only what it has a say in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ferrule.array.conversion import common_shape, stretch
from ferrule.array.core import Array
from ferrule.array.dispatch import require
from ferrule.array.tracing import active
from ferrule.einsum.forms import among
from ferrule.einsum.notation import Equation, Labels
from ferrule.einsum.order import Network
from ferrule.einsum.tensors import Tensor, diagonal
from ferrule.errors import Error, ShapeError
from ferrule.graph import shown
from ferrule.shapes import Dim, Guard, Shape, estimate

_FIX = "axes with one label need one size, though an operand's may be 1"


class Operands:
    def __init__(self, equation: Equation, arrays: Sequence[Array]) -> None:
        self.equation = equation
        self.arrays = arrays
        #: For each label, the operands that have it and its sizes there.
        self.places: list[list[tuple[int, Dim]]] = [[] for _ in equation.names]
        for position, (labels, x) in enumerate(zip(equation.inputs, arrays, strict=True)):
            for label, size in zip(labels, x._shape, strict=True):
                self.places[label].append((position, size))
        #: Pairs of an operand and a label along which it has a single element.
        self.constant: set[tuple[int, int]] = set()
        self.sizes: Shape = tuple(map(self._common_size, range(len(equation.names))))

    def _common_size(self, label: int) -> Dim:
        places, trace = self.places[label], active.get()
        numbers = [place for place in places if isinstance(place[1], int) and place[1] != 1]
        for place in numbers:
            if place[1] != numbers[0][1]:
                raise self._mismatch(label, numbers[0][0], place[0])
        [common] = common_shape([(size,) for _, size in (*numbers, *places)])
        first: dict[int, Dim] = {}
        for position, size in places:
            # A diagonal doesn't broadcast.
            if (other := first.setdefault(position, size)) != size:
                if isinstance(size, int) and isinstance(other, int):
                    raise self._mismatch(label, position, position)
                self._require(label, other, size)
            if size == 1 or (size != common and trace and trace.stretches(size, common)):
                self.constant.add((position, label))
            elif size != common:
                self._require(label, common, size)
        return common

    def _require(self, label: int, left: Dim, right: Dim) -> None:
        why = f"the axes labelled {self.equation.names[label]} must have one size"
        require(Guard(left, "==", right, why, _FIX, family="einsum"))

    def _mismatch(self, label: int, *positions: int) -> Error:
        shapes = {position: self.arrays[position]._shape for position in positions}
        where = " and ".join(
            f"operand {position} of shape {shown(shape)}" for position, shape in shapes.items()
        )
        return ShapeError(
            f"the axes labelled {self.equation.names[label]} differ in size, in {where}",
            shapes=tuple(shapes.values()),
            fix=_FIX,
        )

    def _varying(self, position: int, labels: Labels) -> Labels:
        return tuple(label for label in labels if (position, label) not in self.constant)

    def network(self) -> Network:
        """Symbolic sizes are estimated from their bounds alone, so that a plan never depends on one call."""
        inputs = [self._varying(i, _distinct(labels)) for i, labels in enumerate(self.equation.inputs)]
        output = tuple(label for label in dict.fromkeys(self.equation.output) if self.sizes[label] != 1)
        holders = Counter(label for labels in (*inputs, output) for label in labels)
        shared = frozenset(label for label, count in holders.items() if count > 1)
        sizes = tuple(max(estimate(size), 1) for size in self.sizes)
        fixed = all(isinstance(size, int) and size > 0 for size in self.sizes)
        return Network(
            tuple(among(labels, shared) for labels in inputs), output, self.equation.grouping, sizes, fixed
        )

    def tensor(self, position: int, kept: Labels) -> Tensor:
        """An operand with only the labels that the network has for it."""
        x, labels = self.arrays[position], self.equation.inputs[position]
        shape = tuple(1 if (position, label) in self.constant else self.sizes[label] for label in labels)
        x, labels = diagonal(stretch(x, shape), labels)
        return Tensor(x, self._varying(position, labels), self.sizes).summed_to(kept)


def _distinct(labels: Labels) -> Labels:
    return tuple(dict.fromkeys(labels))
