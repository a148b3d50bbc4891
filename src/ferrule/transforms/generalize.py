"""Which sizes `jit` makes symbolic when nobody has declared any.

First none, since fixed sizes give the best code. Then those that have moved. Then all.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.shapes import Shape, Symbol, Values

Shapes = Sequence[tuple[int, ...]]


class History:
    """The shapes that a function has been compiled for, among calls that are otherwise alike."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._calls: list[Shapes] = []

    def add(self, shapes: Shapes) -> None:
        if shapes not in self._calls:
            self._calls = [*self._calls[:7], shapes]

    def generalize(self, shapes: Shapes) -> list[Shape]:
        earlier = [call for call in self._calls if call != shapes] or [shapes]
        everything = len(earlier) > 1
        return [
            tuple(
                self._symbol(i, axis) if everything or size != earlier[0][i][axis] else size
                for axis, size in enumerate(shape)
            )
            for i, shape in enumerate(shapes)
        ]

    def earlier_sizes(self) -> list[Values]:
        return [
            {self._symbol(i, axis): size for i, shape in enumerate(call) for axis, size in enumerate(shape)}
            for call in self._calls
        ]

    def _symbol(self, position: int, axis: int) -> Symbol:
        return Symbol(f"{self._names[position]}.shape[{axis}]")
