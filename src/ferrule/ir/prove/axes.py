"""Taking flat indices apart, since z3 is slow to see `row * n + column` as two numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ferrule.ir.prove.solver import Solver
from ferrule.ir.prove.terms import Cond, Poly, Terms


def _strides(indices: Sequence[Poly]) -> Iterator[Poly]:
    """What multiplies an invocation's own values and is the same for the whole launch, from the least up."""
    strides = {
        (tuple(atom for atom in monomial if not atom.private), abs(factor))
        for index in indices
        for monomial, factor in index.terms.items()
        if any(atom.private for atom in monomial)
    }
    strides |= {((atom,), 1) for sizes, _ in strides for atom in sizes}
    ordered = sorted(strides - {((), 1)}, key=lambda s: (len(s[0]), s[1], [atom.serial for atom in s[0]]))
    return (Poly({sizes: factor}) for sizes, factor in ordered)


class Axes:
    def __init__(self, terms: Terms, solver: Solver) -> None:
        self.terms = terms
        self.solver = solver

    def within(self, path: Cond, value: Poly, size: Poly, *, patient: bool = False) -> bool:
        return self.solver.proves(path, self.terms.between(0, value, size - 1), patient=patient)

    def inside(self, path: Cond, index: Poly, size: Poly) -> bool:
        """Whether `0 <= index < size`. It is so if the quotient and the remainder by a stride are in range."""
        for stride in _strides([index]):
            (quotient, rest), (count, spare) = divmod(index, stride), divmod(size, stride)
            useful = stride.constant is None and count.terms and spare.low >= 0
            if useful and self.inside(path, rest, stride) and self.inside(path, quotient, count):
                return True
        return self.within(path, index, size)

    def split(self, paths: Sequence[Cond], indices: Sequence[Poly]) -> list[Sequence[Poly]]:
        """For each axis, a part of each index. Indices are equal just if their parts are."""
        for stride in _strides(indices):
            quotients, rests = zip(*(divmod(index, stride) for index in indices), strict=True)
            if all(self.inside(path, rest, stride) for path, rest in zip(paths, rests, strict=True)):
                return [*self.split(paths, rests), *self.split(paths, quotients)]
        return [indices]
