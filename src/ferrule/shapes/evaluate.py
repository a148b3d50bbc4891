"""Giving size expressions their values."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ferrule.errors import MissingSizeError, NegativeSizeError, SizeDivisionError, SizeOverflowError
from ferrule.shapes.expr import Call, Dim, Symbol, terms

INT64_MAX = (1 << 63) - 1

Values = Mapping[Symbol, int]


def evaluate(dim: Dim, values: Values) -> int:
    """The value of `dim`. As in compiled code, every step of the way must fit in 64 bits."""
    if isinstance(dim, int):
        return _fitting(dim, dim)
    if isinstance(dim, Symbol):
        if dim not in values:
            raise missing_size(dim.name)
        return values[dim]
    if isinstance(dim, Call):
        return _fitting(_call(dim, [evaluate(arg, values) for arg in dim.args]), dim)
    result = 0
    for monomial, term in terms(dim).items():
        for atom in monomial:
            term = _fitting(term * evaluate(atom, values), dim)
        result = _fitting(result + term, dim)
    return result


def evaluate_size(dim: Dim, values: Values) -> int:
    """The value of `dim` as the length of an axis."""
    value = evaluate(dim, values)
    if value < 0:
        raise negative_size(dim, value)
    return value


def estimate(dim: Dim, typical: int = 512) -> int:
    """A plausible value for cost models, which must not depend on the sizes of any one call."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        return int(min(typical, dim.interval[1])) if dim.extent is None else 0
    if isinstance(dim, Call):
        args = [estimate(arg, typical) for arg in dim.args]
        return 0 if dim.function in ("//", "%") and not args[1] else _call(dim, args)
    return sum(c * math.prod(estimate(atom, typical) for atom in m) for m, c in terms(dim).items())


def _call(call: Call, args: list[int]) -> int:
    if call.function in ("min", "max"):
        return min(args) if call.function == "min" else max(args)
    if args[1] == 0:
        raise SizeDivisionError(
            f"the size {call} divides by zero, because {call.args[1]} is 0",
            expression=str(call),
            fix=f"handle the case where {call.args[1]} is 0 before dividing",
        )
    return args[0] // args[1] if call.function == "//" else args[0] % args[1]


def _fitting(value: int, dim: Dim) -> int:
    if not -INT64_MAX - 1 <= value <= INT64_MAX:
        raise SizeOverflowError(
            f"the size {dim} reaches {value}, which needs more than 64 bits",
            expression=str(dim),
            fix="use smaller sizes",
        )
    return value


def missing_size(name: str) -> MissingSizeError:
    return MissingSizeError(
        f"no input has an axis whose size is just {name}",
        expression=name,
        name=name,
        fix=f"declare an axis of some input as {name}, or correct the name",
    )


def negative_size(dim: Dim, value: int | None) -> NegativeSizeError:
    shown = "" if isinstance(dim, int) or value is None else f" = {value}"
    return NegativeSizeError(
        f"the size {dim}{shown} is negative",
        expression=str(dim),
        value=value,
        fix="an axis needs a size of 0 or more",
    )
