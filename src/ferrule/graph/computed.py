"""Sizes that depend on data: a scalar in the graph gives a symbol its value while the program runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from ferrule.errors import Error
from ferrule.graph.node import ArrayType, Node, Primitive, Rules, Typed
from ferrule.graph.opaque import NOTHING
from ferrule.shapes import Dim, Guard, Symbol, symbols_of

_numbers = itertools.count()


def computed_symbol(low: float = 0, high: float = math.inf) -> Symbol:
    return Symbol(f"?{next(_numbers)}", low, high)


def is_computed(dims: Iterable[Dim]) -> bool:
    return any(symbol.name[0] == "?" for symbol in symbols_of(dims))


def waits_for_data(guard: Guard) -> bool:
    """Such a guard is checked in its place in the program, since it can't be before anything runs."""
    return is_computed((guard.left, guard.right))


class DefineSize(Primitive):
    """Give `symbol` the value of an `int64` scalar. With `at_least`, any greater value would do as well."""

    def infer(self, rules: Rules, value: Typed, *, symbol: Symbol, at_least: bool = False) -> ArrayType:
        return NOTHING

    def is_effect(self, node: Node) -> bool:
        return True  # what uses the symbol has no edge to this node


class Require(Primitive):
    """A guard that waits for data, in its place."""

    can_fail = True

    def infer(self, rules: Rules, *, guard: Guard) -> ArrayType:
        return NOTHING

    def failure(self, node: Node, first: int, second: int) -> Error:
        guard: Guard = node.attrs["guard"]
        return Guard(**{**vars(guard), "left": first, "right": second}).error()


define_size = DefineSize("define_size")
require = Require("require")
