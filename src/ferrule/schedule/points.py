"""Writing the terms of a nest at several points of its loops at once, each value only once."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ferrule.ir.builder import Value
from ferrule.schedule.terms import Address, Output, Term
from ferrule.schedule.writer import KernelWriter
from ferrule.shapes import Dim, Symbol, substitute, terms


class Point(NamedTuple):
    """Positions of loops, always in range. One that stands in for a position beyond has a false mask."""

    at: Mapping[Symbol, Dim]
    masks: tuple[Value, ...] = ()

    def moved(self, loop: Symbol, position: Dim, mask: Value | None = None) -> Point:
        return Point({**self.at, loop: position}, self.masks if mask is None else (*self.masks, mask))


class PointWriter:
    def __init__(self, writer: KernelWriter, vector_bytes: int) -> None:
        self.writer = writer
        self.builder = writer.builder
        self.vector_bytes = vector_bytes
        self.known: ChainMap[Hashable, Any] = ChainMap()
        self._bindings = contextlib.ExitStack()
        self._addresses: dict[Hashable, tuple[int, Dim]] = {}
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """What is computed or named in here is forgotten afterwards."""
        outer = self.known, self._bindings
        self.known = self.known.new_child()
        with contextlib.ExitStack() as self._bindings:
            yield
        self.known, self._bindings = outer

    @contextlib.contextmanager
    def guarded(self, conditions: Sequence[Value]) -> Iterator[None]:
        with self.builder.when(all_of(conditions)) if conditions else contextlib.nullcontext(), self.block():
            yield

    def named(self, *values: tuple[Value, Dim]) -> list[Symbol]:
        """A symbol for each value, which lies in the range of the extent that comes with it."""
        names = {Symbol(f"@{next(self._numbers)}", extent=extent): value for value, extent in values}
        self._bindings.enter_context(self.writer.bound(names))
        return [*names]

    def key(self, term: Term, point: Point) -> Hashable:
        """Loads are known by their address, since those of a stencil's neighbouring points coincide."""
        key = (term, *[point.at[loop] for loop in term.loops])
        if term.op == "load" and not term.args:
            if key not in self._addresses:
                self._addresses[key] = (
                    term.data.buffer,
                    substitute(term.data.offset, point.at) + term.data.part,
                )
            return self._addresses[key]
        return key

    def value(self, term: Term, point: Point) -> Value:
        return self.known[self.key(term, point)]  # type: ignore[no-any-return]

    def give(self, term: Term, points: Sequence[Point], values: Sequence[Value]) -> None:
        """Take the caller's word for a term's values."""
        self.known.update((self.key(term, point), value) for point, value in zip(points, values, strict=True))

    def evaluate(
        self, terms: Sequence[Term], points: Sequence[Point], result: Term | None = None
    ) -> list[Value]:
        """Write terms that hold no loop, each after its arguments. Gives `result`, by default the last."""
        self.load_all(terms, points)
        for term, point in itertools.product(terms, points):
            self.compute(term, point)
        return [self.value(terms[-1] if result is None else result, point) for point in points]

    def load_all(self, items: Iterable[object], points: Sequence[Point]) -> None:
        """Before any arithmetic, so that they are all in flight together, and in runs where those are aligned."""
        wanted: dict[tuple[int, Dim], dict[int, None]] = defaultdict(dict)
        loads = (item for item in items if isinstance(item, Term) and item.op == "load" and not item.args)
        for load, point in itertools.product(loads, points):
            buffer, position = key = self.key(load, point)  # type: ignore[misc]
            if key not in self.known:
                shift = terms(position).get((), 0)  # type: ignore[has-type]
                wanted[buffer, position - shift][shift] = None  # type: ignore[has-type]
        for (number, base), shifts in wanted.items():
            source = self.writer.buffers[number]
            for run in self.runs(base, shifts, source.dtype.itemsize):
                start = self.writer.dim(base) + run[0] if run[0] else self.writer.dim(base)
                values = self.builder.load_run(source, start, len(run))
                self.known.update(((number, base + i), v) for i, v in zip(run, values, strict=True))

    def runs(self, base: Dim, shifts: Iterable[int], itemsize: int) -> Iterator[range]:
        left = set(shifts)
        while left:
            start, count = min(left), self.vector_bytes // itemsize
            while count > 1 and (
                alignment(base + start) % count or not left >= {*range(start, start + count)}
            ):
                count //= 2
            yield (run := range(start, start + max(count, 1)))
            left -= {*run}

    def compute(self, term: Term, point: Point) -> None:
        if (key := self.key(term, point)) in self.known:
            return
        data = term.data
        if isinstance(data, Address):
            data = data._replace(offset=substitute(data.offset, point.at))
        elif term.op == "index":
            data = substitute(data, point.at)
        self.writer.values.update((arg, self.value(arg, point)) for arg in term.args)
        self.known[key] = self.writer.compute(
            term if data is term.data else Term(term.op, term.args, term.dtype, data)
        )

    def store(self, output: Output, points: Sequence[Point]) -> None:
        target = self.writer.buffers[output.buffer]
        pending: dict[tuple[tuple[Value, ...], Dim], dict[int, Value]] = defaultdict(dict)
        for point in points:
            position = substitute(output.offset, point.at)
            shift = terms(position).get((), 0)
            values = (self.value(term, point) for term in output.values)
            pending[point.masks, position - shift].update(enumerate(values, shift))
        for (masks, base), found in pending.items():
            with self.builder.when(all_of(masks)) if masks else contextlib.nullcontext():
                for run in self.runs(base, found, target.dtype.itemsize):
                    start = self.writer.dim(base) + run[0] if run[0] else self.writer.dim(base)
                    self.builder.store(target, start, [found[shift] for shift in run])


def alignment(dim: Dim) -> int:
    """A number that divides every value of `dim`, or 0 if all do."""
    return math.gcd(*terms(dim).values())


def all_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, conditions)
