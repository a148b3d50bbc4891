"""Choosing among the kernels that can run a matrix product: by rule, by their error bounds, or by measurement."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ferrule.dtypes import DType
from ferrule.schedule.plan import Work, choose
from ferrule.shapes import Dim

#: For the rows, the columns and the depth: which of the classes its size is in.
SizeClass: TypeAlias = tuple[int, ...]

#: Each class but the last ends at one of these sizes.
LIMITS = (32, 256)
CLASS_NAMES = ("small", "medium", "large")
SIZE_CLASSES: list[SizeClass] = [*itertools.product(range(len(CLASS_NAMES)), repeat=3)]
#: The depth at which error bounds are compared.
_DEEP = 4096


class Method(NamedTuple):
    name: str
    #: The kinds of dtype that it serves.
    kinds: str
    layouts: str
    #: How many roundings a term can meet in a sum of this depth. Each errs by half an epsilon at most.
    roundings: Callable[[int], int]
    #: Its bits don't depend on which build of a library is installed.
    reproducible: bool = True


class Measurement(NamedTuple):
    dtype: str
    size_class: SizeClass
    method: str
    seconds: float
    #: In epsilons of the sum of the terms' magnitudes.
    error: float


@dataclass(frozen=True)
class Chooser:
    """Its `repr` keys the cache of compiled programs."""

    precision: str = "fastest"
    measurements: tuple[Measurement, ...] = ()
    #: The method to take wherever it applies, so that it can be measured.
    forced: str | None = None
    #: Why each choice was made.
    notes: dict[str, None] = field(default_factory=dict, repr=False, compare=False)

    def pick(
        self,
        dtype: DType,
        sizes: Sequence[Dim],
        makers: Mapping[Method, Callable[[], Work]],
        by_rule: Callable[[], Work],
    ) -> Work:
        """`makers` are the methods that this layout allows. Sizes that aren't known yet decide when it runs."""
        made = {m: functools.cache(make) for m, make in makers.items() if dtype.kind in m.kinds}
        table = {size_class: self._best(dtype, size_class, [*made]) for size_class in SIZE_CLASSES}
        subject, by_rule = f"{dtype} product of {' x '.join(map(str, sizes))}", functools.cache(by_rule)

        def among(classes: list[SizeClass], axis: int = 0, lowest: int = 0) -> Work:
            if len({table[size_class][0] for size_class in classes}) == 1:
                method, why = table[classes[0]]
                self.notes[f"{subject}: {why}"] = None
                return made[method]() if method else by_rule()
            if lowest == len(LIMITS):
                return among(classes, axis + 1)
            return choose(
                [(sizes[axis], LIMITS[lowest])],
                lambda: among([c for c in classes if c[axis] == lowest], axis + 1),
                lambda: among([c for c in classes if c[axis] > lowest], axis, lowest + 1),
            )

        fixed = [
            (axis, sum(size > n for n in LIMITS)) for axis, size in enumerate(sizes) if isinstance(size, int)
        ]
        return among([c for c in SIZE_CLASSES if all(c[axis] == wanted for axis, wanted in fixed)])

    def _best(self, dtype: DType, size_class: SizeClass, methods: list[Method]) -> tuple[Method | None, str]:
        named = {method.name: method for method in methods}
        if self.forced in named:
            return named[self.forced], f"{self.forced}, which is being measured"
        if self.precision == "reproducible":  # a profile would make the bits depend on the machine's mood
            first = next(method for method in methods if method.reproducible)
            return first, f"{first.name}, the first that is reproducible"
        key = (dtype.name, size_class)
        found = [m for m in self.measurements if (m.dtype, m.size_class) == key and m.method in named]
        if found:
            found.sort(
                key=lambda m: (m.error, m.seconds) if self.precision == "accurate" else (m.seconds, m.error)
            )
            ranking = ", then ".join(
                f"{m.method} ({m.seconds * 1e3:.3g} ms, error {m.error:.2g})" for m in found
            )
            where = " x ".join(CLASS_NAMES[number] for number in size_class)
            return named[found[0].method], f"{ranking}, as measured at {where}"
        if self.precision == "accurate":
            best = min(methods, key=lambda method: method.roundings(_DEEP))
            return best, f"{best.name}, which has the least error bound"
        return None, "by the built-in rule, since nothing has been measured"
