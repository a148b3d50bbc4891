"""What a stretch of a scan does to the state, in a form that joins with its neighbours in any grouping."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ferrule.dtypes import DType, int32, int64
from ferrule.graph import Primitive, scans
from ferrule.ir.builder import Value
from ferrule.schedule.scans import Number, plus, times

Summary: TypeAlias = Sequence[Value]

#: Far beyond any float, and two of them can be added.
_FARTHEST_EXPONENT = 1 << 29


@dataclass(frozen=True)
class Algebra(abc.ABC):
    """For numbers of `parts` reals of the dtype `wide`."""

    wide: DType
    parts: int

    @property
    @abc.abstractmethod
    def dtypes(self) -> list[DType]:
        """Those of a summary."""

    @abc.abstractmethod
    def of(self, *elements: Number) -> Summary:
        """For one element of each operand."""

    @abc.abstractmethod
    def join(self, first: Summary, second: Summary) -> Summary: ...

    @abc.abstractmethod
    def state(self, summary: Summary) -> Number:
        """After a stretch that began with the row."""


class Sum(Algebra):
    @property
    def dtypes(self) -> list[DType]:
        return [self.wide] * self.parts

    def of(self, *elements: Number) -> Summary:
        return elements[0]

    def join(self, first: Summary, second: Summary) -> Summary:
        return plus(first, second)

    def state(self, summary: Summary) -> Number:
        return summary


class WrappingProduct(Sum):
    def join(self, first: Summary, second: Summary) -> Summary:
        return times(first, second)


class Product(Algebra):
    """A number near 1 and a power of two.

    A stretch may overflow where no state does, as the one after the 0 of `0, 1, 2, ...` would.
    """

    @property
    def dtypes(self) -> list[DType]:
        return [*[self.wide] * self.parts, int32]

    def of(self, *elements: Number) -> Summary:
        return _normalized(elements[0])

    def join(self, first: Summary, second: Summary) -> Summary:
        return _with_exponent(times(first[:-1], second[:-1]), first[-1] + second[-1])

    def state(self, summary: Summary) -> Number:
        return _scaled(summary[:-1], summary[-1])


class Recurrence(Algebra):
    """The state that it leaves after a state of 0, and then the `Product` of its factors."""

    @property
    def dtypes(self) -> list[DType]:
        return [*[self.wide] * (2 * self.parts), int32]

    def of(self, *elements: Number) -> Summary:
        return [*elements[1], *_normalized(elements[0])]

    def join(self, first: Summary, second: Summary) -> Summary:
        n = self.parts
        *state, exponent = _normalized(first[:n])
        carried = _scaled(_unless_vanished(state, second[n:-1]), exponent + second[-1])
        factor = _with_exponent(_unless_vanished(first[n:-1], second[n:-1]), first[-1] + second[-1])
        return [*plus(carried, second[:n]), *factor]

    def state(self, summary: Summary) -> Number:
        return summary[: self.parts]


class WrappingRecurrence(Algebra):
    @property
    def dtypes(self) -> list[DType]:
        return [self.wide] * 2

    def of(self, *elements: Number) -> Summary:
        return [*elements[1], *elements[0]]

    def join(self, first: Summary, second: Summary) -> Summary:
        return [first[0] * second[1] + second[0], first[1] * second[1]]

    def state(self, summary: Summary) -> Number:
        return summary[:1]


#: For floats, and for integers.
ALGEBRAS: dict[Primitive, tuple[type[Algebra], type[Algebra]]] = {
    scans.cumulative_sum: (Sum, Sum),
    scans.cumulative_prod: (Product, WrappingProduct),
    scans.recurrence: (Recurrence, WrappingRecurrence),
}


def _unless_vanished(number: Number, factor: Number) -> Number:
    vanished = number[0].eq(0) & number[-1].eq(0)
    return [vanished.select(0, part) for part in times(number, factor)]


def _layout(dtype: DType) -> tuple[DType, int, int]:
    """The integer that is as wide as a float, the bits of the float's fraction, and the bias of its exponent."""
    info = np.finfo(dtype.numpy)
    return int64 if dtype.itemsize == 8 else int32, info.nmant, info.maxexp - 1


def _power_of_two(exponent: Value, dtype: DType) -> Value:
    word, fraction, bias = _layout(dtype)
    return ((exponent + bias).cast(word) << fraction).bitcast(dtype)


def _within(exponent: Value, limit: int) -> Value:
    return exponent.min(limit).max(-limit)


def _normalized(number: Number) -> Summary:
    """Zeros, infinities and NaN stay what they are, whatever exponent they get."""
    dtype = number[0].dtype
    word, fraction, bias = _layout(dtype)
    fields = [(part.bitcast(word) >> fraction).cast(int32) & 2 * bias + 1 for part in number]
    exponent = _within(fields[0].max(fields[-1]) - bias, bias - 1)
    factor = _power_of_two(-exponent, dtype)
    return [*(part * factor for part in number), exponent]


def _with_exponent(number: Number, exponent: Value) -> Summary:
    *parts, own = _normalized(number)
    return [*parts, _within(own + exponent, _FARTHEST_EXPONENT)]


def _scaled(number: Number, exponent: Value) -> Number:
    """Two steps take a number near 1 beyond either end of the range."""
    dtype = number[0].dtype
    limit = _layout(dtype)[2] - 1
    last = _within(exponent, limit)
    first, second = (_power_of_two(e, dtype) for e in (_within(exponent - last, limit), last))
    return [part * first * second for part in number]
