"""The context in which operations build a graph instead of running."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from ferrule.dtypes import as_dtype
from ferrule.engines.base import Box
from ferrule.errors import EscapedTracerError, TracedValueError
from ferrule.errors.sites import user_site
from ferrule.graph import Data, Node, sources
from ferrule.graph.literal import Literal
from ferrule.shapes import Dim, Guard, Symbol, Values, evaluate, symbols_of

active: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("ferrule trace", default=None)


class Traced(NamedTuple):
    """What an array holds in place of data. Arrays made from placeholders belong to no trace."""

    node: Node
    trace: Trace | None


class Capture(NamedTuple):
    array: Any
    node: Node
    #: What it held when it was first used.
    data: Data


class Trace:
    def __init__(
        self,
        sizes: Values,
        *,
        declared: Set[Symbol] = frozenset(),
        integers: Set[Symbol] = frozenset(),
        earlier: Sequence[Values] = (),
        named_arrays: Set[int] = frozenset(),
    ) -> None:
        #: The sizes of the call being traced, and of earlier calls.
        self.sizes = sizes
        self.earlier = earlier
        #: Sizes named by `shapes=`, and Python integers among the arguments. Neither is ever fixed.
        self.declared = declared
        self.integers = integers
        #: The ids of the NumPy arrays that the function names, which are read anew at each call.
        self.named_arrays = named_arrays
        self.borrowed: list[tuple[Data, Literal]] = []
        self.captures: dict[int, Capture] = {}
        self.guards: list[Guard] = []
        self.effects: list[Node] = []

    def record(self, node: Node) -> Node:
        self.guards += node.guards
        if node.primitive.can_fail:
            self.effects.append(node)
        return node

    def capture(self, array: Box) -> Node:
        """The input that stands for an array from outside the function."""
        if id(array) not in self.captures:
            data = array._data
            node = sources.input_(
                name=f"captured{len(self.captures)}", shape=data.shape, dtype=as_dtype(data.dtype)
            )
            self.captures[id(array)] = Capture(array, node, data)
        return self.captures[id(array)].node

    def branch(self, guard: Guard) -> bool:
        """Whether a relation holds for this call. The program will serve the calls for which it comes out alike."""
        holds = guard.holds(self.sizes)
        if not holds:
            opposite = {"==": "!=", "!=": "==", "<": "<=", "<=": "<"}[guard.relation]
            guard = Guard(guard.right, opposite, guard.left)  # type: ignore[arg-type]
        why = "the program was compiled for one side of a branch"
        self.guards.append(replace(guard, branch=True, why=why, site=user_site()))
        return holds

    def is_free(self, *dims: Dim) -> bool:
        """Whether only sizes that `jit` chose to generalize are involved, which it may fix again."""
        symbols = symbols_of(dims)
        return symbols.isdisjoint(self.declared) and symbols.isdisjoint(self.integers)

    def stretches(self, size: Dim, other: Dim) -> bool:
        """Whether a symbolic `size` is 1 and broadcasts against `other`, as it would without `jit`."""
        if isinstance(size, int) or not self.is_free(size) or evaluate(size, self.sizes) != 1:
            return False
        # If both are 1 just now, the earlier calls show whether one of them was standing still.
        calls = [self.sizes, *self.earlier]
        differed = any(evaluate(size, call) == 1 != evaluate(other, call) for call in calls)
        return differed and self.branch(Guard(size, "==", 1))


def check_owner(owner: Trace | None, what: str) -> Trace | None:
    """The active trace, which must be the one that made a traced array or size."""
    trace = active.get()
    if owner is trace:
        return trace
    if owner is None:
        raise TracedValueError(
            f"{what} made from a placeholder is used inside jit", fix="pass it to the function as an argument"
        )
    raise EscapedTracerError(
        f"{what} from inside a traced function is used outside it",
        fix="return the value from the function, instead of storing it in outer state",
    )
