"""Size expressions and guards as LLVM code that notices overflow and division by zero."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping

from ferrule.dtypes import int64
from ferrule.engines.llvm.operations import native
from ferrule.engines.llvm.text import Function, Value
from ferrule.shapes import Call, Dim, Symbol, interval_of, terms
from ferrule.shapes.evaluate import INT64_MAX
from ferrule.shapes.guards import Comparison

_OPERATIONS = {"//": "floor_divide", "%": "remainder", "min": "minimum", "max": "maximum"}
_COMPARISONS = {"==": Value.eq, "!=": Value.ne, "<=": Value.__le__}


class Sizes:
    """Computes each expression once."""

    def __init__(self, fn: Function, symbols: Mapping[Symbol, Value]) -> None:
        self.fn = fn
        self._known: dict[Dim, Value] = {**symbols}  # type: ignore[dict-item]
        self._faults: list[Value] = []

    def define(self, symbol: Symbol, value: Value) -> None:
        self._known[symbol] = value

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is computed in a branch or a loop, since later code can't see it."""
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer

    def take_fault(self) -> Value | None:
        """Whether anything computed since the last call of this has no value."""
        faults, self._faults = self._faults, []
        return functools.reduce(operator.or_, faults) if faults else None

    def holds(self, comparison: Comparison) -> Value:
        left, relation, right = comparison
        return _COMPARISONS[relation](self[left], self[right])

    def __getitem__(self, dim: Dim) -> Value:
        if isinstance(dim, int):
            if not -INT64_MAX - 1 <= dim <= INT64_MAX:
                self._faults.append(self.fn.constant(1, "i1"))
                return self.fn.constant(0)
            return self.fn.constant(dim)
        if dim not in self._known:
            self._known[dim] = self._call(dim) if isinstance(dim, Call) else self._polynomial(dim)
        return self._known[dim]

    def _call(self, call: Call) -> Value:
        args = [self[arg] for arg in call.args]
        if call.function in ("//", "%"):
            low, high = interval_of(call.args[1])
            if low <= 0 <= high:
                self._faults.append(args[1].eq(0))
            if low < 0 and call.function == "//":
                self._faults.append(args[1].eq(-1) & args[0].eq(-INT64_MAX - 1))
            if low > 0 and interval_of(call.args[0])[0] >= 0:
                return args[0].udiv(args[1]) if call.function == "//" else args[0].urem(args[1])
        operation = native(_OPERATIONS[call.function], int64, int64)
        assert operation is not None
        return functools.reduce(operation, args)

    def _polynomial(self, dim: Dim) -> Value:
        assert not isinstance(dim, Symbol), f"{dim} has no value here"
        products = [
            functools.reduce(
                functools.partial(self._checked, "smul"),
                map(self.__getitem__, [c] * (c != 1 or not m) + [*m]),
            )
            for m, c in terms(dim).items()
        ]
        return functools.reduce(functools.partial(self._checked, "sadd"), products)

    def _checked(self, operation: str, a: Value, b: Value) -> Value:
        pair = self.fn.call("{ i64, i1 }", f"llvm.{operation}.with.overflow.i64", a, b)
        self._faults.append(self.fn.emit("i1", f"extractvalue {pair}, 1"))
        return self.fn.emit("i64", f"extractvalue {pair}, 0")
