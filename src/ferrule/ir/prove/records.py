"""What symbolic execution finds, for the questions about races, barriers and bounds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ferrule.ir import nodes as ir
from ferrule.ir.prove.terms import Cond, Poly, Term
from ferrule.ir.verify.uniformity import Level


class Timing(NamedTuple):
    """One clock in the iteration that a loop's counter stands for."""

    head: Poly
    end: Poly
    #: The fewest barriers that a whole iteration passes.
    least: int


@dataclass
class Iteration:
    counter: Poly
    outer: tuple[Poly, ...]
    #: What is true of the clocks in this iteration, and the clocks whose pace varies.
    facts: list[Cond] = field(default_factory=list)
    irregular: dict[Level, Timing] = field(default_factory=dict)
    #: Each step that isn't a constant, and what stands for its product with the counter.
    strides: list[tuple[Poly, Poly]] = field(default_factory=list)


class Access(NamedTuple):
    statement: ir.Statement
    kind: str
    buffer: ir.Buffer
    indices: tuple[Poly, ...]
    sizes: tuple[Poly, ...]
    path: Cond
    inside: Cond
    clocks: dict[Level, Poly]
    loops: tuple[Iteration, ...]
    #: Every invocation comes here, once.
    certain: bool


class Test(NamedTuple):
    """What decides where an invocation goes from a branch or a loop."""

    statement: ir.Statement
    path: Cond
    values: tuple[Term, ...]
    counters: tuple[Poly, ...]
