"""Primitives that work on each element alone. Kernels use the same names with the same meanings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.dtypes import DType, as_dtype, bool_
from ferrule.dtypes.promotion import complex_of, integer_range, real_part
from ferrule.errors import DTypeError
from ferrule.graph.node import ArrayType, Data, Primitive, Rules, Typed, shown
from ferrule.shapes import Shape


class Elementwise(Primitive):
    """Operands share one shape and one dtype, whose kind is among `kinds`.

    `cost` is the time for one element, with an addition as 1. Fusion weighs it against a trip to memory.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        arity: int,
        kinds: str,
        cost: int = 1,
        result: Callable[[DType], DType] = lambda dtype: dtype,
    ) -> None:
        super().__init__(name)
        self.function = function
        self.arity = arity
        self.kinds = kinds
        self.cost = cost
        self.result = result

    def result_dtype(self, rules: Rules, dtypes: tuple[DType, ...]) -> DType:
        if len(dtypes) != self.arity or any(dtype is not dtypes[0] for dtype in dtypes):
            raise DTypeError(
                f"{self.name} takes {self.arity} operands of one dtype, not {dtypes}", dtypes=dtypes
            )
        rules.kind(dtypes[0], self.kinds)
        return self.result(dtypes[0])

    def infer(self, rules: Rules, *args: Typed) -> ArrayType:
        return ArrayType(_common_shape(rules, args), self.result_dtype(rules, tuple(a.dtype for a in args)))

    def reference(self, *args: Data) -> Data:
        return np.asarray(self.function(*args))


class Where(Elementwise):
    def result_dtype(self, rules: Rules, dtypes: tuple[DType, ...]) -> DType:
        if len(dtypes) != 3 or dtypes[0] is not bool_ or dtypes[1] is not dtypes[2]:
            raise DTypeError(f"where takes a bool and two values of one dtype, not {dtypes}", dtypes=dtypes)
        return dtypes[1]


class Cast(Primitive):
    """Floats become integers by truncation, and saturate where C leaves the result open; NaN gives 0."""

    def infer(self, rules: Rules, x: Typed, *, dtype: DType) -> ArrayType:
        if x.dtype.kind == "c" and dtype.kind not in "bc":
            raise DTypeError(
                f"a cast from {x.dtype} to {dtype} would drop the imaginary part",
                dtypes=(x.dtype, dtype),
                fix="take fr.real, fr.imag or fr.abs first",
            )
        return ArrayType(x.shape, dtype)

    def reference(self, x: Data, *, dtype: DType) -> Data:
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return x.astype(dtype.numpy)
        low, high = integer_range(dtype)
        too_high = x >= float(high + 1)
        inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(low))).astype(dtype.numpy)
        return np.where(too_high, dtype.numpy.type(high), inside)


def _common_shape(rules: Rules, args: tuple[Typed, ...]) -> Shape:
    shape = args[0].shape
    for other in args[1:]:
        if other.shape != shape:

            def why(a: Shape = shape, b: Shape = other.shape) -> str:
                return f"shapes {shown(a)} and {shown(b)} must match"

            shape = tuple(
                rules.same(a, b, why, BROADCAST_FIX) for a, b in zip(shape, other.shape, strict=True)
            )
    return shape


BROADCAST_FIX = "make the sizes equal, or give one operand an axis of literal size 1 there, as in x[:, None]"


def _from_parts(real: Data, imag: Data) -> Data:
    result = np.empty(np.shape(real), complex_of(as_dtype(real.dtype)).numpy)
    result.real, result.imag = real, imag
    return result


def _multiply(a: Data, b: Data) -> Data:
    if a.dtype.kind != "c":
        return np.asarray(a * b)
    # NumPy fuses these products on some processors, which would make results depend on the machine.
    return _from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _power(base: Data, exponent: Data) -> Data:
    # A broadcast exponent would send NumPy to shortcuts such as sqrt, which differ at -0.0 and -inf.
    result: Data = np.power(np.ravel(base), np.ravel(exponent)).reshape(base.shape)
    if base.dtype.kind != "c":
        return result
    # NumPy multiplies out whole powers, and a product that leaves the range of floats turns into NaN.
    size, limit = abs(result.real) + abs(result.imag), np.finfo(base.dtype).tiny
    sound = ((size > limit) & (size < 1 / limit)) | (base == 0)
    return np.where(sound, result, np.exp(_multiply(exponent, np.log(base))))


def _expm1(z: Data) -> Data:
    if z.dtype.kind != "c":
        return np.asarray(np.expm1(z))
    # NumPy overflows early, and has NaN where the standard has zeros and infinities.
    whole = np.exp(z)
    return _from_parts(np.where(abs(z.real) < 1, np.expm1(z).real + 0, whole.real - 1), whole.imag)


def _log1p(z: Data) -> Data:
    if z.dtype.kind != "c":
        return np.asarray(np.log1p(z))
    # NumPy adds the 1 first, which loses the real part of a small argument.
    x, y = z.real, z.imag
    whole = np.log(_from_parts(1 + x, y))
    return _from_parts(np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, whole.real), whole.imag)


def _erf(x: Data) -> Data:
    from scipy.special import erf

    return np.asarray(erf(x))


def _predicate(dtype: DType) -> DType:
    return bool_


add = Elementwise("add", np.add, 2, "iufc")
subtract = Elementwise("subtract", np.subtract, 2, "iufc")
multiply = Elementwise("multiply", _multiply, 2, "iufc")
divide = Elementwise("divide", np.divide, 2, "fc", cost=6)
floor_divide = Elementwise("floor_divide", np.floor_divide, 2, "iuf", cost=40)
remainder = Elementwise("remainder", np.remainder, 2, "iuf", cost=40)
pow_ = Elementwise("pow", _power, 2, "iufc", cost=80)
negative = Elementwise("negative", np.negative, 1, "iufc")
abs_ = Elementwise("abs", np.abs, 1, "iufc", result=real_part)
maximum = Elementwise("maximum", np.maximum, 2, "biuf")
minimum = Elementwise("minimum", np.minimum, 2, "biuf")

floor = Elementwise("floor", np.floor, 1, "f")
ceil = Elementwise("ceil", np.ceil, 1, "f")
trunc = Elementwise("trunc", np.trunc, 1, "f")
round_ = Elementwise("round", np.rint, 1, "f")
copysign = Elementwise("copysign", np.copysign, 2, "f")
nextafter = Elementwise("nextafter", np.nextafter, 2, "f", cost=8)

sqrt = Elementwise("sqrt", np.sqrt, 1, "fc", cost=10)
hypot = Elementwise("hypot", np.hypot, 2, "f", cost=25)
exp = Elementwise("exp", np.exp, 1, "fc", cost=16)
expm1 = Elementwise("expm1", _expm1, 1, "fc", cost=20)
log = Elementwise("log", np.log, 1, "fc", cost=25)
log1p = Elementwise("log1p", _log1p, 1, "fc", cost=30)
log2 = Elementwise("log2", np.log2, 1, "fc", cost=25)
log10 = Elementwise("log10", np.log10, 1, "fc", cost=25)
sin = Elementwise("sin", np.sin, 1, "fc", cost=25)
cos = Elementwise("cos", np.cos, 1, "fc", cost=25)
tan = Elementwise("tan", np.tan, 1, "fc", cost=35)
asin = Elementwise("asin", np.arcsin, 1, "fc", cost=35)
acos = Elementwise("acos", np.arccos, 1, "fc", cost=35)
atan = Elementwise("atan", np.arctan, 1, "fc", cost=30)
atan2 = Elementwise("atan2", np.arctan2, 2, "f", cost=40)
sinh = Elementwise("sinh", np.sinh, 1, "fc", cost=35)
cosh = Elementwise("cosh", np.cosh, 1, "fc", cost=30)
tanh = Elementwise("tanh", np.tanh, 1, "fc", cost=25)
asinh = Elementwise("asinh", np.arcsinh, 1, "fc", cost=50)
acosh = Elementwise("acosh", np.arccosh, 1, "fc", cost=50)
atanh = Elementwise("atanh", np.arctanh, 1, "fc", cost=40)
erf = Elementwise("erf", _erf, 1, "f", cost=30)

equal = Elementwise("equal", np.equal, 2, "biufc", result=_predicate)
not_equal = Elementwise("not_equal", np.not_equal, 2, "biufc", result=_predicate)
less = Elementwise("less", np.less, 2, "biuf", result=_predicate)
less_equal = Elementwise("less_equal", np.less_equal, 2, "biuf", result=_predicate)

and_ = Elementwise("and", np.bitwise_and, 2, "biu")
or_ = Elementwise("or", np.bitwise_or, 2, "biu")
xor = Elementwise("xor", np.bitwise_xor, 2, "biu")
invert = Elementwise("invert", np.invert, 1, "biu")
shift_left = Elementwise("shift_left", np.left_shift, 2, "iu")
shift_right = Elementwise("shift_right", np.right_shift, 2, "iu")

real = Elementwise("real", np.real, 1, "c", cost=0, result=real_part)
imag = Elementwise("imag", np.imag, 1, "c", cost=0, result=real_part)
complex_ = Elementwise("complex", _from_parts, 2, "f", cost=0, result=complex_of)

copy = Elementwise("copy", lambda x: np.array(x, order="C"), 1, "biufc", cost=0)
where = Where("where", np.where, 3, "biufc")
cast = Cast("cast")
