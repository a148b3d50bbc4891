"""Proofs about a generated kernel, for the launches that its plan can make rather than for every launch."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.ir import nodes as ir
from ferrule.ir.normalize import normalize
from ferrule.ir.prove.execution import Execution, TooLarge
from ferrule.ir.prove.races import possible_races
from ferrule.ir.prove.solver import Solver
from ferrule.ir.prove.terms import Poly, poly
from ferrule.ir.rewrite import headroom
from ferrule.ir.verify import Verified
from ferrule.ir.verify.uniformity import Uniformity
from ferrule.shapes import Call, Dim, Symbol, terms


@headroom()
def unproved(verified: Verified, scalars: Sequence[Dim], groups: Dim, lengths: Sequence[Dim]) -> str | None:
    """What stands in the way of a proof that the launch has no race and no index out of range, if anything does."""
    kernel, _ = normalize(verified.kernel)
    execution = Execution(kernel, Uniformity.of(kernel).levels(), solver := Solver())
    _describe_launch(execution, scalars, groups, lengths)
    try:
        execution.run()
        for requirement, path, holds in execution.requirements:
            if not solver.proves(path, holds):
                return requirement.message
        for access in execution.accesses:
            if not solver.proves(access.path, access.inside):
                return f"an access to {access.buffer.name} may be out of range"
        for first, *_ in possible_races(execution, ordered=True):
            return f"the accesses to {first.buffer.name} may race"
    except TooLarge:
        return "it is too large for the prover"
    return None


def _describe_launch(
    execution: Execution, scalars: Sequence[Dim], groups: Dim, lengths: Sequence[Dim]
) -> None:
    kernel, made, arithmetic = execution.kernel, execution.terms, execution.arithmetic

    # A size that is a whole buffer's, but for a constant factor, gets its bound where intervals can use it.
    products = (item for length in lengths if len(terms(length)) == 1 for item in terms(length).items())
    limits = {
        monomial[0]: ir.LENGTH_LIMIT // factor
        for monomial, factor in products
        if len(monomial) == 1 and factor > 0
    }

    @functools.cache
    def term(dim: Dim) -> Poly:
        if isinstance(dim, Symbol):
            low, high = max(dim.interval[0], -(1 << 63)), min(dim.interval[1], limits.get(dim, (1 << 63) - 1))
            return poly(made.free(int(low), int(high), private=False))
        if not isinstance(dim, Call):
            summands = (functools.reduce(Poly.__mul__, map(term, m), poly(c)) for m, c in terms(dim).items())
            return sum(summands, poly(0))
        args = [*map(term, dim.args)]
        if dim.function in ("//", "%"):
            return arithmetic.divide(*args)[dim.function == "%"]
        sign = 1 if dim.function == "min" else -1
        return functools.reduce(arithmetic.minimum, (arg * sign for arg in args)) * sign

    sizes = {ir.Length(buffer.name): term(n) for buffer, n in zip(kernel.parameters, lengths, strict=True)}
    execution.inputs.update(sizes.items())
    execution.inputs.update(zip(kernel.scalars, map(term, scalars), strict=True))
    execution.inputs[ir.Id("count")] = count = term(groups)
    # The buffers are in memory, and a launch of no groups runs nothing.
    in_memory = (made.between(0, size, ir.LENGTH_LIMIT) for size in sizes.values())
    execution.path = made.all(made.not_negative(count - 1), *in_memory)

    def fits(value: Poly, low: int, high: int) -> bool:
        return value.within(low, high) or execution.solver.proves(
            execution.path, made.between(low, value, high)
        )

    arithmetic.fits = fits
