"""Sizes that are linear in one symbol once it is past its first few values, as the lengths of slices are.

Those few values and the line say all that there is to know of such a size, however deeply it is nested.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from ferrule.errors import SizeOverflowError
from ferrule.shapes.evaluate import evaluate
from ferrule.shapes.expr import Call, Dim, Expr, Symbol, symbols_of, terms

_MAX_POINTS = 64


class Line(NamedTuple):
    """`slope * symbol + offset`, wherever the symbol is at least `start`."""

    slope: int
    offset: int
    start: int


@functools.lru_cache(maxsize=1 << 12)
def _line(dim: Dim) -> Line | None:
    if isinstance(dim, Symbol):
        return Line(1, 0, 0) if dim.extent is None and dim.interval[0] == 0 else None
    if isinstance(dim, Call):
        return _line_of_extreme(dim) if dim.function in ("min", "max") else None
    slope = offset = start = 0
    for monomial, c in terms(dim).items():
        line = Line(0, 1, 0) if not monomial else _line(monomial[0]) if len(monomial) == 1 else None
        if line is None:
            return None
        slope, offset, start = slope + c * line.slope, offset + c * line.offset, max(start, line.start)
    return Line(slope, offset, start)


def _line_of_extreme(call: Call) -> Line | None:
    lines = [line for arg in call.args if (line := _line(arg)) is not None]
    if len(lines) < len(call.args):
        return None
    slope, offset, _ = min(lines) if call.function == "min" else max(lines)
    # Slopes that differ do so by at least 1, so lines have crossed by the difference of their offsets.
    return Line(slope, offset, max(max(line.start, abs(line.offset - offset)) for line in lines))


def first_values(dim: Dim) -> list[int] | None:
    """The values of `dim` from 0 up, until the last two are on its line. None if it has no line near by."""
    line = _line(dim) if isinstance(dim, Expr) and len(dim.symbols) == 1 else None
    if line is None or line.start > _MAX_POINTS:
        return None
    [symbol] = symbols_of([dim])
    try:
        return [evaluate(dim, {symbol: value}) for value in range(line.start + 2)]
    except SizeOverflowError:
        return None
