"""Python operators for anything that stands for one scalar in generated code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from ferrule.dtypes import DType
from ferrule.ir.operations import result_dtype

S = TypeVar("S", bound="Scalar")


def _binary(name: str, *, swap: bool = False) -> Callable[[S, Any], S]:
    def method(self: S, other: Any) -> S:
        return self.lift(other).apply(name, self) if swap else self.apply(name, other)

    return method


class Scalar:
    """Python numbers take the dtype of the scalar that they meet. Use `eq` and `ne`: `==` is identity."""

    __slots__ = ()

    dtype: DType

    def constant(self, value: Any, dtype: DType) -> Self:
        raise NotImplementedError

    def make(self, name: str, args: tuple[Self, ...], dtype: DType) -> Self:
        raise NotImplementedError

    def lift(self, other: Any) -> Self:
        return other if isinstance(other, type(self)) else self.constant(other, self.dtype)

    def apply(self, name: str, *others: Any) -> Self:
        args = (self, *map(self.lift, others))
        return self.make(name, args, result_dtype(name, tuple(arg.dtype for arg in args)))

    def cast(self, dtype: DType) -> Self:
        return self if dtype is self.dtype else self.make("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> Self:
        return self.make("bitcast", (self,), dtype)

    def select(self, then: Any, otherwise: Any) -> Self:
        """`then if self else otherwise`, with both evaluated. One of them must have a dtype."""
        typed = then if isinstance(then, Scalar) else otherwise
        return self.apply("where", typed.lift(then), typed.lift(otherwise))

    def fma(self, factor: Any, addend: Any) -> Self:
        return self.apply("fma", factor, addend)

    def __neg__(self) -> Self:
        return self.apply("negative")

    def __abs__(self) -> Self:
        return self.apply("abs")

    def __invert__(self) -> Self:
        return self.apply("invert")

    def __bool__(self) -> bool:
        raise TypeError("a generated scalar has no value yet: use select")

    eq, ne = _binary("equal"), _binary("not_equal")
    min, max = _binary("minimum"), _binary("maximum")
    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __floordiv__, __mod__ = _binary("floor_divide"), _binary("remainder")
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
