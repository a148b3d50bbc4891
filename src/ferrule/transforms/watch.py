"""Noticing when a global or closure variable that a function names is bound to something else."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ferrule.array.size import Size
from ferrule.array.tracing import Traced
from ferrule.errors import EscapedTracerError, Phase
from ferrule.transforms.trees import flatten, is_dynamic

_UNBOUND = object()


class Watch:
    """The variables of a function, and of the helpers beside it that it names, as they stand now."""

    def __init__(self, fn: object) -> None:
        self.globals: list[tuple[dict[str, Any], str, object]] = []
        self.cells: list[tuple[CellType, object]] = []
        self.values: list[object] = []
        self._cell_names: list[str] = []
        seen: set[FunctionType] = set()
        pending = list(_functions(fn))
        homes = {function.__module__ for function in pending}
        while pending:
            function = pending.pop()
            if function not in seen and not (function.__module__ or "").startswith("ferrule."):
                seen.add(function)
                helpers = (helper for value in self._add(function) for helper in _functions(value))
                pending += [helper for helper in helpers if helper.__module__ in homes]

    def _add(self, function: FunctionType) -> list[object]:
        scope = function.__globals__
        named = [(scope, name, scope.get(name, _UNBOUND)) for name in _global_names(function.__code__)]
        cells = [(cell, _contents(cell)) for cell in function.__closure__ or ()]
        self.globals += named
        self.cells += cells
        self._cell_names += function.__code__.co_freevars
        values = [entry[-1] for entry in (*named, *cells)]
        self.values += values
        return values

    def changed(self) -> bool:
        for scope, name, value in self.globals:
            if scope.get(name, _UNBOUND) is not value:
                return True
        for cell, value in self.cells:  # noqa: SIM110 (this runs on every call, and a generator is slower)
            if _contents(cell) is not value:
                return True
        return False

    def array_ids(self) -> set[int]:
        """The NumPy arrays among the values, and their bases, by which a view of them is known."""
        arrays = [value for value in self.values if isinstance(value, np.ndarray)]
        return {id(x) for array in arrays for x in (array, array.base) if x is not None}

    @contextlib.contextmanager
    def refusing_assignments(self) -> Iterator[None]:
        """Around a trace. With `state = state + x`, every call would start from the first `state` again."""
        try:
            yield
        finally:
            names = self._restore()
        if names:
            raise EscapedTracerError(
                f"the function assigns to the outer variable {names[0]}, which compiled code can't repeat",
                phase=Phase.GRAPH_BUILD,
                fix=f"return the new value, or make {names[0]} an Array and update it in place with +=",
            )

    def _restore(self) -> list[str]:
        """Give back their data to the variables that now hold traced values, and name them."""
        names = []
        for scope, name, value in self.globals:
            if _is_lost(value, scope.get(name)):
                scope[name] = value
                names.append(name)
        for name, (cell, value) in zip(self._cell_names, self.cells, strict=True):
            if _is_lost(value, _contents(cell)):
                cell.cell_contents = value
                names.append(name)
        return names


def _is_lost(old: object, new: object) -> bool:
    if new is old:
        return False
    traced = (type(x) is Size or type(getattr(x, "_data", None)) is Traced for x in flatten(new)[0])
    return any(traced) and any(map(is_dynamic, flatten(old)[0]))


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _functions(fn: object, depth: int = 16) -> Iterator[FunctionType]:
    """The Python functions that calling `fn` enters, through partials, methods and decorators."""
    inner: list[object] = []
    if isinstance(fn, FunctionType):
        yield fn
    elif isinstance(fn, functools.partial):
        inner += [fn.func, *fn.args, *fn.keywords.values()]
    elif isinstance(fn, MethodType):
        inner.append(fn.__func__)
    elif callable(fn) and isinstance(method := type(fn).__call__, FunctionType):
        yield method
    if callable(fn) and not isinstance(fn, type):
        inner.append(getattr(fn, "__dict__", {}).get("__wrapped__"))
    for value in inner if depth else ():
        yield from _functions(value, depth - 1)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return frozenset(
        names.union(*(_global_names(const) for const in code.co_consts if isinstance(const, CodeType)))
    )
