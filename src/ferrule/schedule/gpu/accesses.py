"""How a nest walks memory, which decides what neighbouring threads should do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ferrule.schedule.normalize import stride
from ferrule.schedule.points import alignment
from ferrule.schedule.terms import Address, Nest, Output, Term
from ferrule.shapes import Dim, Symbol, substitute

#: The bytes that one request to the cache serves.
_LINE = 128


class Access(NamedTuple):
    """`parts` consecutive reals of `itemsize` bytes. One that is `looked_up` has an index from memory too."""

    offset: Dim
    parts: int
    itemsize: int
    looked_up: frozenset[Symbol] = frozenset()

    def step(self, loop: Symbol) -> Dim | None:
        return None if loop in self.looked_up else stride(self.offset, loop)

    def runs_along(self, loop: Symbol) -> bool:
        return self.step(loop) == self.parts

    def lines(self, lanes: Sequence[tuple[Symbol, int]]) -> float:
        """How many requests it takes, for threads that cover so many steps of each of these loops."""
        run, runs = self.itemsize, 1
        for loop, count in lanes:
            step = self.step(loop)
            if isinstance(step, int) and abs(step) * self.itemsize <= _LINE:
                run += abs(step) * self.itemsize * (count - 1)
            else:
                runs *= count
        return runs * math.ceil(run / _LINE)


def access_of(item: Term | Output) -> Access | None:
    if isinstance(item, Output):
        return Access(item.offset, len(item.values), item.values[0].dtype.itemsize)
    if not isinstance(item.data, Address):
        return None
    looked_up = item.args[0].loops if item.op == "load" and item.args else frozenset()
    return Access(item.data.offset, item.data.parts, item.dtype.itemsize, looked_up)


def accesses(nest: Nest) -> Iterator[Access]:
    items: list[Term | Output] = [*nest.outputs, *nest.terms()]
    return filter(None, map(access_of, items))


def vector_width(found: Sequence[Access], loop: Symbol, vector_bytes: int) -> int:
    """How many consecutive steps of `loop` a thread should take, so that its accesses are wide and aligned."""
    runs = [access for access in found if access.runs_along(loop)]
    width = min(vector_bytes // max((a.itemsize * a.parts for a in runs), default=vector_bytes), 8)
    while width > 1 and any(alignment(substitute(a.offset, {loop: 0})) % (width * a.parts) for a in runs):
        width //= 2
    return max(width, 1)
