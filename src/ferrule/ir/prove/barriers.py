"""Is a branch that looks divergent really so? `if t < 32` splits no subgroup, and `if t < 1024` nothing at all."""

from __future__ import annotations

from collections.abc import Iterator

from ferrule.ir.prove.execution import Execution
from ferrule.ir.prove.solver import Question
from ferrule.ir.prove.terms import poly
from ferrule.ir.rewrite import local_number
from ferrule.ir.verify.uniformity import Divergence, Level


def possible_splits(execution: Execution, divergence: Divergence) -> Iterator[Question]:
    """The ways in which two invocations might come to a test on the way to the statement, and part there."""
    suspects = {id(statement) for statement in divergence.tests() or [divergence.statement]}
    together = [] if divergence.level is Level.GRID else execution.ids("group")
    if divergence.level is Level.SUBGROUP:
        number = poly(execution.value(local_number(execution.kernel)))
        together.append(execution.terms.divide(number, execution.kernel.subgroup)[0])
    for test in execution.tests:
        if id(test.statement) in suspects:
            question = Question(test.path).add(1, test.path)
            question.claim(
                question.alike([*together, *test.counters]), f"(not {question.alike(test.values)})"
            )
            if not execution.solver.ask(question).impossible:
                yield question
