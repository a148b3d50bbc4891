"""One kernel for nests that differ only in their sizes, where a program has too many to compile each."""

from __future__ import annotations

from ferrule.schedule.access import extent
from ferrule.schedule.normalize import stride
from ferrule.schedule.terms import Address, Fold, Nest, Term, loop_variables
from ferrule.shapes import Dim, Symbol, floordiv, interval_of, substitute, total

#: A loop this short is worth writing out.
_SHORT_LOOP = 4


def without_sizes(nest: Nest) -> tuple[Nest, dict[Symbol, Dim]] | None:
    """The nest with parameters for its extents and strides, and their values. None unless those are all it has."""
    terms = nest.terms()
    folds = [term.data for term in terms if isinstance(term.data, Fold)]
    loops = dict.fromkeys([*nest.loops, *(loop for fold in folds for loop in fold.loops)])
    offsets = [output.offset for output in nest.outputs]
    offsets += [term.data.offset for term in terms if isinstance(term.data, Address)]
    strides = {offset: {loop: stride(offset, loop) for loop in loops} for offset in offsets}
    if (
        any(term.op == "index" for term in terms)
        or any(fold.stops != tuple(map(extent, fold.loops)) for fold in folds)
        or loop_variables(map(extent, loops))
        or any(
            step is None or interval_of(step)[0] < 0 for steps in strides.values() for step in steps.values()
        )
    ):
        return None
    values: dict[Symbol, Dim] = {}

    def parameter(value: Dim, literal_up_to: int) -> Dim:
        if isinstance(value, int) and value <= literal_up_to:
            return value
        symbol = Symbol(f"#size{len(values)}", low=literal_up_to + 1 if isinstance(value, int) else 0)
        values[symbol] = value
        return symbol

    renamed = {
        loop: Symbol(f"#{i}", extent=parameter(extent(loop), _SHORT_LOOP)) for i, loop in enumerate(loops)
    }
    walks: dict[tuple[Dim, ...], Dim] = {}

    def moved(offset: Dim, parts: int) -> Dim:
        """Strides are counted in whole elements, as a library needs them."""
        steps = tuple(floordiv(step or 0, parts) for step in strides[offset].values())
        if (key := (parts, *steps)) not in walks:  # so that neighbouring loads stay neighbours
            walks[key] = total(
                parts * parameter(s, 1) * v for s, v in zip(steps, renamed.values(), strict=True)
            )
        return walks[key] + substitute(offset, dict.fromkeys(loops, 0))

    def change(term: Term) -> Term:
        data = term.data
        if isinstance(data, Address):
            data = data._replace(offset=moved(data.offset, data.parts))
        elif isinstance(data, Fold):
            inner = tuple(renamed[loop] for loop in data.loops)
            data = data._replace(loops=inner, stops=tuple(map(extent, inner)))
        return Term(term.op, term.args, term.dtype, data)

    outer = tuple(renamed[loop] for loop in nest.loops)
    return nest.transform(change, lambda output: moved(output.offset, len(output.values)), outer), values
