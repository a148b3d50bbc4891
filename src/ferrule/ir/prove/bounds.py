"""Is every index within its axis? If not always, can any size or data make it so?"""

from __future__ import annotations

from ferrule.dtypes import int64
from ferrule.ir import nodes as ir
from ferrule.ir.prove.arithmetic import range_of
from ferrule.ir.prove.execution import Execution
from ferrule.ir.prove.records import Access
from ferrule.ir.prove.solver import SIDES, Question
from ferrule.ir.prove.terms import Poly, atoms_of, cone, poly
from ferrule.ir.rewrite import cast, const, fold

#: For each axis, the least and the greatest index of a whole launch.
Extremes = tuple[tuple[ir.Expr, ir.Expr], ...]


def is_unguarded(access: Access) -> bool:
    """Nothing ties the index to the buffer's length, which may therefore be 0."""
    lengths = set(atoms_of(*access.sizes))
    return bool(lengths) and lengths.isdisjoint(cone(atoms_of(access.path, *access.indices)))


def incurable(execution: Execution, access: Access) -> Question | None:
    """The question that leads to a witness, if the access fails whatever the sizes and the data are.

    Empty buffers don't count as a cure. Either it fails wherever it runs, or there is an invocation and an
    iteration that runs it and fails in every launch that has them.
    """
    terms, solver = execution.terms, execution.solver
    fails = terms.all(access.path, terms.negate(access.inside))
    if access.inside is False:
        return Question(fails)
    if not execution.loads.keys().isdisjoint(cone(atoms_of(*access.indices))):
        return None  # the data has a say
    if is_unguarded(access) and all(index.within(0, ir.LENGTH_LIMIT // 2) for index in access.indices):
        return None  # a long buffer would do
    if solver.ask(Question(access.path, access.inside)).impossible:
        return Question(fails)
    if not access.buffer.is_local and all(index.low >= 0 for index in access.indices):
        return None  # a longer buffer would do
    lengths = [value for expr, value in execution.inputs.items() if isinstance(expr, ir.Length)]
    given = [terms.not_negative(length - 1) for length in lengths]
    given += [terms.implies(path, holds) for _, path, holds in execution.requirements]
    places = [*execution.ids("group"), *execution.ids("local"), *(loop.counter for loop in access.loops)]
    atoms = [atom for place in places for atom in place.atoms]
    ample = [terms.not_negative(length - ir.LENGTH_LIMIT // 2) for length in lengths]
    for preferred in ([terms.equal(poly(atom), 0) for atom in atoms], ample, []):
        answer = solver.ask(Question(fails, *given, *preferred), model=True)
        if answer.possible:
            fixed = [terms.equal(poly(a), answer.values.get(a.name.replace("@", SIDES[0]), 0)) for a in atoms]
            cured = solver.ask(Question(terms.negate(fails), *given, *fixed))
            return Question(fails, *given, *fixed) if cured.impossible else None
    return None


def extremes(execution: Execution, access: Access) -> Extremes | None:
    """These exist if every invocation makes the access, at an index that is affine in its ids."""
    inputs = {value.atoms[0]: expr for expr, value in execution.inputs.items() if value.atoms}
    if not access.certain or any(atom not in inputs for index in access.indices for atom in index.atoms):
        return None

    def corner(index: Poly, sign: int) -> ir.Expr | None:
        total = poly(0)
        for monomial, factor in index.terms.items():
            id_ = next(
                (e for e in map(inputs.get, monomial) if isinstance(e, ir.Id) and e.kind != "count"), None
            )
            if id_ is None:
                total += Poly({monomial: factor})
            elif len(monomial) > 1:
                return None
            elif factor * sign > 0:
                count = (
                    execution.inputs[ir.Id("count", id_.axis)]
                    if id_.kind == "group"
                    else poly(monomial[0].high + 1)
                )
                total += (count - 1) * factor
        if not all(x.within(*range_of(int64)) for x in (total, *map(poly, total.terms.values()))):
            return None
        products = [
            fold("multiply", [const(c), *(cast(inputs[x]) for x in m)]) for m, c in total.terms.items()
        ]
        return fold("add", products or [const(0)])

    corners = [(corner(index, -1), corner(index, 1)) for index in access.indices]
    found = tuple((low, high) for low, high in corners if low is not None and high is not None)
    return found if len(found) == len(corners) else None
