"""The array operations that the kernel library does on the CPU, once an array is long enough to repay its proofs.

They take the place of lowerings, so graphs, derivatives and saved programs know nothing of them.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ferrule.array import namespace
from ferrule.array.core import Array
from ferrule.engines.devices import before_start
from ferrule.graph import Node, Primitive, ordering, scans
from ferrule.transforms.staging import stage

if TYPE_CHECKING:
    from ferrule.schedule.custom import Lowering
    from ferrule.schedule.planner import Planner


class _Substitute(NamedTuple):
    """A function of `ferrule.kernels.library`, for one run of integers. Floats would round in another order."""

    function: str
    least_length: int
    most_bits: int
    #: The attribute that asks for the opposite direction.
    backwards: str

    def serves(self, node: Node) -> bool:
        is_long = isinstance(node.size, int) and node.size >= self.least_length
        suits = node.dtype.kind in "iu" and 8 <= node.dtype.bits <= self.most_bits
        is_one_run = is_long and node.size == node.shape[node.attrs.get("axis", -1)]
        return is_one_run and suits and not node.attrs[self.backwards]

    def apply(self, x: Array) -> Array:
        from ferrule.kernels import library

        flat: Array = getattr(library, self.function)(namespace.reshape(x, (x.size,)))
        return flat


_SUBSTITUTES: dict[Primitive, _Substitute] = {
    ordering.sort: _Substitute("radix_sort", 1 << 20, 32, "descending"),
    scans.cumulative_sum: _Substitute("prefix_scan", 1 << 22, 64, "reverse"),
}


def _lower(
    usual: Lowering, planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]
) -> None:
    from ferrule.schedule.boundary import number_checks
    from ferrule.schedule.simplify import simplify

    substitute = _SUBSTITUTES[node.primitive]
    if planner.policy.is_gpu or not substitute.serves(node):
        return usual(planner, node, operands, results)
    staged = contextvars.Context().run(stage, substitute.apply, [node.args[0].type])
    [result] = planner.graph(number_checks(simplify(staged.graph)), operands)
    planner.copy(result, results[0])


def _register() -> None:
    from ferrule.schedule.custom import LOWERINGS

    for primitive in _SUBSTITUTES:
        LOWERINGS[primitive] = functools.partial(_lower, LOWERINGS[primitive])


before_start.append(_register)
