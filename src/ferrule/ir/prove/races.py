"""Can two invocations touch one element, one of them writing, with no barrier between?"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ferrule.ir.memory import CONFLICTS
from ferrule.ir.prove.execution import Execution, TooLarge
from ferrule.ir.prove.records import Access
from ferrule.ir.prove.solver import Question
from ferrule.ir.prove.terms import Atom, Monomial, Poly, text
from ferrule.ir.verify.uniformity import Level

_MAX_PAIRS = 200_000


def possible_races(
    execution: Execution, *, ordered: bool
) -> Iterator[tuple[Access, Access, Level, Question]]:
    """The pairs of accesses that no proof keeps apart, within a workgroup or across the grid.

    Barriers count for something only if they are `ordered`: known to be reached by everyone.
    """
    for number, (a, b) in enumerate(_pairs(execution)):
        if number > _MAX_PAIRS:
            raise TooLarge
        for level in (Level.WORKGROUP, Level.GRID)[: 1 + (not a.buffer.is_local)]:
            if not (ordered and _differ(a.clocks[level], b.clocks[level])) and not _apart(
                execution, a, b, level
            ):
                question = _question(execution, a, b, level, ordered)
                answer = execution.solver.ask(question, patient=False)
                if not (answer.possible or answer.impossible):
                    answer = execution.solver.ask(
                        _question(execution, *_by_axes(execution, a, b), level, ordered)
                    )
                if not answer.impossible:
                    yield a, b, level, question


def _pairs(execution: Execution) -> Iterator[tuple[Access, Access]]:
    for buffer in execution.kernel.buffers:
        if buffer.access != "private" and buffer.name in execution.written:
            alike = {
                (a.kind, *map(text, (a.path, *a.indices, *a.clocks.values())), *map(id, a.loops)): a
                for a in execution.accesses
                if a.buffer is buffer
            }
            changes = [access for access in alike.values() if access.kind != "read"]
            reads = [access for access in alike.values() if access.kind == "read"]
            pairs = itertools.chain(
                itertools.combinations_with_replacement(changes, 2), itertools.product(changes, reads)
            )
            yield from ((a, b) for a, b in pairs if b.kind in CONFLICTS[a.kind])


def _differ(first: Poly, second: Poly) -> bool:
    """An atom cancels only if it has one value for both invocations."""
    return bool((first - second).constant) and all(not atom.private for atom in first.atoms + second.atoms)


def _apart(execution: Execution, a: Access, b: Access, level: Level) -> bool:
    """Affine reasoning: the indices have disjoint ranges, or they spell out the ids that must differ."""
    groups, locals_ = (
        {atom for id_ in execution.ids(kind) for atom in id_.atoms} for kind in ("group", "local")
    )
    equal, differing = (groups, locals_) if level is Level.WORKGROUP else (set(), groups)
    spelt: set[Atom] = set()
    for first, second in zip(a.indices, b.indices, strict=True):
        if first.high < second.low or second.high < first.low:
            return True
        if first.terms == second.terms:
            spelt.update(_digits(first, equal))
        spelt.update(_residues(first, second, equal))
    return differing <= spelt


def _digits(index: Poly, equal: set[Atom]) -> list[Atom]:
    """The atoms that the index decides, since each weighs more than all the lighter ones together."""
    varying = {m: abs(c) for m, c in index.terms.items() if _varies(m, equal)}
    reach = 0
    for monomial, weight in sorted(varying.items(), key=lambda item: item[1]):
        if len(monomial) > 1 or weight <= reach:
            return []
        reach += weight * (monomial[0].high - monomial[0].low)
    return [monomial[0] for monomial in varying]


def _residues(first: Poly, second: Poly, equal: set[Atom]) -> Iterator[Atom]:
    """The atoms that two equal indices decide, since all else in their difference is a multiple of something larger."""
    weights = {m: (first.terms.get(m, 0), second.terms.get(m, 0)) for m in first.terms | second.terms}
    others = {m: math.gcd(a, b) if _varies(m, equal) else a - b for m, (a, b) in weights.items()}
    digits = [m for m, (a, b) in weights.items() if a == b and len(m) == 1 and _varies(m, equal)]
    for digit in sorted(digits, key=others.__getitem__):
        [atom], weight = digit, others.pop(digit)
        if 0 < math.gcd(*others.values()) <= weight * (atom.high - atom.low):
            return
        yield atom


def _varies(monomial: Monomial, equal: set[Atom]) -> bool:
    return any(atom.private and atom not in equal for atom in monomial)


def _by_axes(execution: Execution, a: Access, b: Access) -> tuple[Access, Access]:
    """The accesses with their flat indices taken apart."""
    pairs = zip(a.indices, b.indices, strict=True)
    first, second = zip(
        *(p for pair in pairs for p in execution.axes.split((a.path, b.path), pair)), strict=True
    )
    return a._replace(indices=first, inside=True), b._replace(indices=second, inside=True)


def different(execution: Execution, question: Question, level: Level) -> Question:
    """The two are other invocations of one workgroup, or belong to two workgroups."""
    same_group = question.alike(execution.ids("group"))
    if level is Level.GRID:
        return question.claim(f"(not {same_group})")
    return question.claim(same_group, f"(not {question.alike(execution.ids('local'))})")


def _question(execution: Execution, a: Access, b: Access, level: Level, ordered: bool) -> Question:
    question = Question()
    for side, access in enumerate((a, b)):
        question.add(side, access.path, access.inside, *execution.presumed)
    different(execution, question, level).claim(
        question.alike(a.indices, b.indices), *_strides(question, (a, b))
    )
    if ordered and (a.clocks[level].atoms or b.clocks[level].atoms):
        question.claim(
            question.alike([a.clocks[level]], [b.clocks[level]]), *_progress(question, (a, b), level)
        )
        for side, access in enumerate((a, b)):
            question.add(side, *(fact for loop in access.loops for fact in loop.facts))
    return question


def _strides(question: Question, pair: Sequence[Access]) -> Iterator[str]:
    """Two multiples of one step are equal, or at least that step apart."""
    sides = (
        [
            [question.at(side, x) for x in (loop.counter, *stride)]
            for loop in access.loops
            for stride in loop.strides
        ]
        for side, access in enumerate(pair)
    )
    for first, second in itertools.product(*sides):
        for (count, step, total), (other_count, other_step, other_total) in (
            (first, second),
            (second, first),
        ):
            gap = f"(ite (= {count} {other_count}) 0 {step})"
            rises = f"(=> (<= {count} {other_count}) (<= (+ {total} {gap}) {other_total}))"
            yield f"(=> (and (= {step} {other_step}) (<= 0 {step})) {rises})"


def _progress(question: Question, pair: Sequence[Access], level: Level) -> Iterator[str]:
    """In one run of a loop, a later iteration starts no sooner than an earlier one has ended."""
    for loop, other in zip(pair[0].loops, pair[1].loops, strict=False):
        if loop is other and level in loop.irregular:
            head, end, least = loop.irregular[level]
            for early, late in ((0, 1), (1, 0)):
                between = f"(- {question.at(late, loop.counter)} {question.at(early, loop.counter)} 1)"
                gap = f"(- {question.at(late, head)} {question.at(early, end)})"
                follows = f"(and (>= {gap} (* {least} {between})) (=> (= {between} 0) (= {gap} 0)))"
                yield f"(=> (and {question.alike(loop.outer)} (>= {between} 0)) {follows})"
