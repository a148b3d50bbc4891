"""Reading subscripts: NumPy's notation, with any number of labels and with parentheses."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from ferrule.array.size import as_int
from ferrule.errors import ArgumentError, Error, RankError

#: Labels are numbered in order of appearance, so that no plan depends on how strings hash.
Labels = tuple[int, ...]
#: The positions of operands, nested as the parentheses are.
Grouping: TypeAlias = "tuple[int | Grouping, ...]"
Term = tuple[str | int | EllipsisType, ...]

_TERM = r"(?:[A-Za-z\x80-\U0010ffff]|\.\.\.)*"
_EXAMPLE = 'write subscripts such as "ij,jk->ik", "...ij,...jk" or "ij,(jk,k)->i"'


class Subscripts(NamedTuple):
    """What the user wrote. Without an output, the labels that appear once make it."""

    inputs: tuple[Term, ...]
    output: Term | None
    grouping: Grouping


class Equation(NamedTuple):
    """One label for each axis."""

    inputs: tuple[Labels, ...]
    output: Labels
    grouping: Grouping
    #: What the user calls each label.
    names: tuple[str, ...]


def split_arguments(arguments: Sequence[Any]) -> tuple[Subscripts, Sequence[Any]]:
    """The subscripts and the operands, from a string and operands or from operands and lists in turn."""
    if len(arguments) < 2:
        raise ArgumentError("there is no operand", fix='pass subscripts and operands: ("ij,jk->ik", a, b)')
    if isinstance(arguments[0], str):
        return _read_text(arguments[0]), arguments[1:]
    inputs = tuple(map(_read_list, arguments[1::2]))
    output = _read_list(arguments[-1]) if len(arguments) % 2 else None
    return Subscripts(inputs, output, tuple(range(len(inputs)))), arguments[: 2 * len(inputs) : 2]


def _read_list(labels: Any) -> Term:
    if not hasattr(labels, "__iter__"):
        raise ArgumentError(
            f"{labels!r:.60} isn't a list of labels", fix="follow each operand with one: (a, [0, 1], b, [1])"
        )
    return tuple(x if x is ... or isinstance(x, str) else as_int(x, "a label") for x in labels)


@functools.lru_cache(maxsize=256)
def _read_text(text: str) -> Subscripts:
    left, arrow, right = re.sub(r"\s", "", text, flags=re.ASCII).partition("->")
    inputs = []
    open_groups: list[list[int | Grouping]] = [[]]
    for position, part in enumerate(left.split(",")):
        term = part.lstrip("(").rstrip(")")
        opened = len(part) - len(part.lstrip("("))
        inputs.append(_read_term(term))
        open_groups += [[] for _ in range(opened)]
        open_groups[-1].append(position)
        for _ in range(len(part) - len(term) - opened):
            if len(open_groups) == 1:
                raise _unbalanced(text)
            closed = tuple(open_groups.pop())
            open_groups[-1].append(closed)
    if len(open_groups) > 1:
        raise _unbalanced(text)
    return Subscripts(tuple(inputs), _read_term(right) if arrow else None, tuple(open_groups[0]))


def _unbalanced(text: str) -> Error:
    return ArgumentError(f"the parentheses in {text!r:.80} don't pair up", fix=_EXAMPLE)


def _read_term(text: str) -> Term:
    if not re.fullmatch(_TERM, text):
        raise ArgumentError(f"{text!r:.60} isn't made of letters and '...'", fix=_EXAMPLE)
    return tuple(... if letter == "." else letter for letter in text.replace("...", "."))


@functools.lru_cache(maxsize=256)
def resolve(subscripts: Subscripts, ranks: tuple[int, ...]) -> Equation:
    """Give each axis under a `...` a label of its own, and find the output if it is left implicit."""
    if len(subscripts.inputs) != len(ranks):
        raise ArgumentError(
            f"the subscripts are for {len(subscripts.inputs)} operands, but there are {len(ranks)}",
            fix="give one comma-separated term for each operand",
        )
    output = _implicit_output(subscripts.inputs) if subscripts.output is None else subscripts.output
    for term in (*subscripts.inputs, output):
        if term.count(...) > 1:
            raise ArgumentError(f"{_shown(term)} has more than one '...'", fix="name the other axes")
    covered = [_covered(term, ranks[i], i) for i, term in enumerate(subscripts.inputs)]
    if max(covered) and ... not in output:
        raise ArgumentError(
            f"the output {_shown(output)} has no place for the axes under '...'",
            fix="add '...' to it, or name those axes to sum over them",
        )
    inputs = [_expanded(term, count) for term, count in zip(subscripts.inputs, covered, strict=True)]
    numbers = {name: i for i, name in enumerate(dict.fromkeys(name for term in inputs for name in term))}
    result = _expanded(output, max(covered))
    for name in result:
        if name not in numbers:
            raise ArgumentError(f"the output's label {name} is in no operand", fix="remove or correct it")
    return Equation(
        tuple(tuple(numbers[name] for name in term) for term in inputs),
        tuple(numbers[name] for name in result),
        subscripts.grouping,
        tuple(map(str, numbers)),
    )


def _implicit_output(inputs: Sequence[Term]) -> Term:
    counts = Counter(label for term in inputs for label in term if label is not ...)
    once = [label for label, count in counts.items() if count == 1]
    return (..., *sorted(once, key=lambda label: (isinstance(label, str), label)))


def _covered(term: Term, rank: int, position: int) -> int:
    """How many axes the term's `...` stands for."""
    named = len(term) - term.count(...)
    if rank < named or (rank > named and ... not in term):
        raise RankError(
            f"operand {position} has {rank} axes, but its subscripts {_shown(term)} name {named}",
            expected=named,
            actual=rank,
            fix="give each axis one label, or cover some with '...'",
        )
    return rank - named


def _expanded(term: Term, count: int) -> list[str | int]:
    """The axes under `...` are counted from the right, as broadcasting aligns them."""
    dots = [f"...[{axis}]" for axis in range(-count, 0)]
    return [name for label in term for name in (dots if label is ... else [label])]


def _shown(term: Term) -> str:
    return f"[{', '.join('...' if label is ... else str(label) for label in term)}]"
