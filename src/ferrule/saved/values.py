"""Sizes, guards and the other attributes of nodes, as JSON.

None, bools, ints and strings are themselves, and a tuple is a list. Anything else is `{kind: contents}`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np

from ferrule import errors, kernels, shapes
from ferrule.dtypes import DType, as_dtype
from ferrule.errors import ConstraintError, Site, UnsupportedError, UnsupportedOperation
from ferrule.graph import Data
from ferrule.graph.literal import Literal
from ferrule.ir import wire
from ferrule.kernels.launch import Launchable
from ferrule.saved.soundness import need
from ferrule.shapes import Dim, Expr, Guard, Symbol
from ferrule.shapes.guards import Relation

_NUMBERS = {kind.__name__: kind for kind in (bool, int, float, complex)}
_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "//": shapes.floordiv,
    "%": shapes.mod,
    "min": shapes.minimum,
    "max": shapes.maximum,
}
#: Written out, so that the format doesn't follow the class.
_GUARD_FIELDS = (
    "left",
    "relation",
    "right",
    "why",
    "fix",
    "branch",
    "family",
    "instruction",
    "site",
    "dtype",
)


def unsavable(what: str, fix: str) -> UnsupportedError:
    return UnsupportedError(f"{what} can't be saved", fix=fix, reason=UnsupportedOperation("save"))


class ValueWriter:
    def __init__(self) -> None:
        self.arrays: list[Data] = []
        self._places: dict[Literal | Launchable, int] = {}

    def array(self, data: Data) -> int:
        self.arrays.append(data)
        return len(self.arrays) - 1

    def _once(self, value: Literal | Launchable, data: Callable[[], Data]) -> int:
        if value not in self._places:
            self._places[value] = self.array(data())
        return self._places[value]

    def value(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case Site(file, line, op):  # the folders mean nothing on another machine
                return {"site": [os.path.basename(file), line, op]}
            case tuple():
                return [*map(self.value, value)]
            case Expr():
                return self._size(value)
            case DType():
                return {"dtype": value.name}
            case Literal():
                return {"literal": self._once(value, lambda: value.data)}
            case Launchable():
                return {"kernel": self._once(value, lambda: np.frombuffer(wire.encode(value.kernel), "u1"))}
            case Guard():
                fields = [self.value(getattr(value, name)) for name in _GUARD_FIELDS]
                return {"guard": [value.raises.__name__, *fields]}
            case type() if value in _NUMBERS.values():
                return {"number": value.__name__}
        raise unsavable(f"a {type(value).__name__} in a program", "leave out the operation that holds it")

    def _size(self, size: Expr) -> Any:
        if isinstance(size, Symbol):
            return {"symbol": [size.name, *(None if math.isinf(end) else end for end in size.interval)]}
        if isinstance(size, shapes.Call):
            return {"function": [size.function, *map(self.value, size.args)]}
        return {"sum": [self.value((factor, *atoms)) for atoms, factor in shapes.terms(size).items()]}


class ValueReader:
    """Each method that reads a kind has that kind's name."""

    def __init__(self, arrays: Sequence[Data]) -> None:
        self.arrays = arrays
        self._kernels: dict[int, Launchable] = {}

    def value(self, item: Any) -> Any:
        if item is None or isinstance(item, int | str):
            return item
        if isinstance(item, list):
            return tuple(map(self.value, item))
        [(kind, contents)] = item.items()
        return getattr(self, f"_read_{kind}")(contents)

    def size(self, item: Any) -> Dim:
        need(type(size := self.value(item)) is int or isinstance(size, Expr), "a size is no integer")
        return size  # type: ignore[no-any-return]

    def _read_symbol(self, contents: Any) -> Symbol:
        name, low, high = contents
        need(type(name) is str and {type(low), type(high)} <= {int, type(None)}, "a symbol is malformed")
        return Symbol(name, -math.inf if low is None else low, math.inf if high is None else high)

    def _read_function(self, contents: Any) -> Dim:
        return _FUNCTIONS[contents[0]](*map(self.size, contents[1:]))

    def _read_sum(self, contents: Any) -> Dim:
        return shapes.total(shapes.product(map(self.size, term)) for term in contents)

    def _read_site(self, contents: Any) -> Site:
        file, line, op = contents
        return Site(os.path.basename(file), int(line), op and str(op))

    def _read_dtype(self, name: str) -> DType:
        return as_dtype(name)

    def _read_number(self, name: str) -> type:
        return _NUMBERS[name]

    def _read_literal(self, place: int) -> Literal:
        return Literal(self.arrays[place])

    def _read_kernel(self, place: int) -> Launchable:
        """It is proved again. The options that it was made with can only have allowed shadowing."""
        if place not in self._kernels:
            version = kernels.loads(self.arrays[place].tobytes(), allow_shadowing=True)._current()
            self._kernels[place] = version.launchable
            version.warn()
        return self._kernels[place]

    def _read_guard(self, contents: Any) -> Guard:
        raises, fields = getattr(errors, contents[0]), dict(zip(_GUARD_FIELDS, contents[1:], strict=True))
        known = issubclass(raises, ConstraintError) and fields["relation"] in get_args(Relation)
        need(known, "a guard is of no known kind")
        values: dict[str, Any] = {
            name: self.size(item) if name in ("left", "right") else self.value(item)
            for name, item in fields.items()
        }
        return Guard(**values, raises=raises)
