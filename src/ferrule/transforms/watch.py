"""Noticing when a global or closure variable that a function names is bound to something else."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

_UNBOUND = object()


class Watch:
    """The variables of a function, and of the helpers beside it that it names, as they stand now."""

    def __init__(self, fn: object) -> None:
        self.globals: list[tuple[dict[str, Any], str, object]] = []
        self.cells: list[tuple[CellType, object]] = []
        self.values: list[object] = []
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
