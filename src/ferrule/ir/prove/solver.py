"""Questions about one or two invocations, answered by z3 within a budget."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ferrule import forks
from ferrule.ir.prove.terms import Atom, Cond, Poly, Term, atoms_of, cone, conjuncts, text

#: `rlimit` is z3's own count of its work, which doesn't depend on the machine; the clock is for where it fails to
#: count. Its two solvers for arithmetic get lost on different questions.
_ATTEMPTS = (
    {"rlimit": 100_000},
    {"rlimit": 400_000, "arith.solver": 2},
    {"rlimit": 1_000_000, "random_seed": 1},
)
#: Products of variables are first taken as unknowns, which most proofs can do with, and z3 isn't lost in.
_LINEAR = {"rlimit": 100_000, "arith.nl": False}
_MILLISECONDS = 10_000
#: For all the questions about one kernel.
_TOTAL_EFFORT = 20_000_000
_LEAST_CHARGE = 5_000
#: Once so many questions have outlasted every attempt, the others get only the first.
_MAX_FAILURES = 2

SIDES = ("_1", "_2")

_lock = forks.Lock()


class Question:
    """Can all of these hold? Each term is taken as the first invocation has it, or the second."""

    def __init__(self, *conds: Cond) -> None:
        self.atoms: tuple[set[Atom], set[Atom]] = (set(), set())
        self.claims: list[str] = []
        self.add(0, *conds)

    def at(self, side: int, term: Term) -> str:
        self.atoms[side].update(atoms_of(term))
        return text(term).replace("@", SIDES[side])

    def add(self, side: int, *conds: Cond) -> Question:
        self.claims += [self.at(side, cond) for cond in conds if cond is not True]
        return self

    def alike(self, first: Iterable[Term], second: Iterable[Term] | None = None) -> str:
        """The claim that the first invocation's terms equal the second's."""
        pairs = ((x, x) for x in first) if second is None else zip(first, second, strict=True)
        return f"(and true {' '.join(f'(= {self.at(0, a)} {self.at(1, b)})' for a, b in pairs)})"

    def claim(self, *claims: str) -> Question:
        self.claims += claims
        return self

    def copy(self) -> Question:
        other = Question().claim(*self.claims)
        other.atoms = (set(self.atoms[0]), set(self.atoms[1]))
        return other

    def is_linear(self) -> bool:
        return not any(atom.outline for atom in cone(self.atoms[0] | self.atoms[1]))

    def script(self, *, outline: bool = False) -> str:
        first, second = (cone(atoms, outline=outline) for atoms in self.atoms)
        declared = set(first)
        second = [atom for atom in second if atom.private or atom not in declared]
        parts = [
            a.told(outline).script.replace("@", s)
            for s, atoms in zip(SIDES, (first, second), strict=True)
            for a in atoms
        ]
        return "".join(parts + [f"(assert {claim})" for claim in self.claims])


class Answer:
    """`impossible` is the only answer that a proof may rest on."""

    def __init__(self, impossible: bool, model: Any = None) -> None:
        self.impossible = impossible
        self.possible = model is not None
        self.values: dict[str, int] = model or {}


class Solver:
    def __init__(self) -> None:
        self.budget = _TOTAL_EFFORT
        self.failures = 0
        self.settled: dict[tuple[str, bool], Answer] = {}

    def ask(self, question: Question, *, model: bool = False, patient: bool = True) -> Answer:
        """An outline leaves facts out, so only its `impossible` says anything of the question itself."""
        if "false" in question.claims:
            return Answer(True)
        if not (model or question.is_linear()):
            if self.answer(question.script(outline=True), (_LINEAR,), False).impossible:
                return Answer(True)
            if not patient:
                return Answer(False)
        patient &= self.failures < _MAX_FAILURES
        answer = self.answer(question.script(), _ATTEMPTS if patient else _ATTEMPTS[:1], model)
        self.failures += patient and not (answer.possible or answer.impossible)
        return answer

    def answer(self, script: str, attempts: Sequence[dict[str, int]], model: bool) -> Answer:
        answer = self.settled.get((script, model), Answer(False))
        for settings in attempts:
            if self.budget > 0 and not (answer.possible or answer.impossible):
                with _lock:
                    answer = self.settled[script, model] = self.attempt(script, settings, model)
        return answer

    def attempt(self, script: str, settings: dict[str, int], model: bool) -> Answer:
        import z3

        solver = z3.SimpleSolver(ctx=_context())
        for name, value in {"timeout": _MILLISECONDS, **settings}.items():
            solver.set(name, value)
        solver.from_string(script)
        before = _work(solver)
        result = solver.check()
        self.budget -= max(_work(solver) - before, _LEAST_CHARGE, len(script) // 4)
        return Answer(
            result == z3.unsat, None if result != z3.sat else _values(solver.model()) if model else {}
        )

    def proves(self, path: Cond, cond: Cond, *, patient: bool = True) -> bool:
        """Whether `cond` holds wherever `path` does."""
        if follows(path, cond):
            return True
        if path is True and cond is False:
            return False
        question = Question(path)
        return self.ask(question.claim(f"(not {question.at(0, cond)})"), patient=patient).impossible


def follows(path: Cond, cond: Cond) -> bool:
    """The same by affine reasoning: each part of `cond` is a part of the path, or has more slack than one."""
    if isinstance(cond, bool):
        return cond or path is False
    facts = conjuncts(path)
    slacks = [fact.slack for fact in facts if fact.slack is not None]

    def covered(slack: Poly) -> bool:
        return any((slack - known).low >= 0 for known in slacks)

    return all(goal in facts or (goal.slack is not None and covered(goal.slack)) for goal in conjuncts(cond))


@functools.cache
def _context() -> Any:
    import z3

    return z3.Context()


os.register_at_fork(after_in_child=_context.cache_clear)  # another thread may have been using it


def _work(solver: Any) -> int:
    statistics = solver.statistics()
    return int(statistics.get_key_value("rlimit count")) if "rlimit count" in statistics.keys() else 0  # noqa: SIM118


def _values(model: Any) -> dict[str, int]:
    found = re.findall(r"define-fun (\S+) \(\) Int\s+(\(- )?(\d+)\)", model.sexpr())
    return {name: -int(digits) if minus else int(digits) for name, minus, digits in found}
