"""Primitives that work on each element alone. Kernels use the same names with the same meanings."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.dtypes import DType, bool_
from ferrule.dtypes.promotion import complex_of, integer_range, real_part
from ferrule.errors import DTypeError
from ferrule.graph import references
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Tangent, Typed, shown, widened
from ferrule.shapes import Dim, Shape


class Elementwise(Primitive):
    """Operands share one shape and one dtype, whose kind is among `kinds`.

    `cost` is the time for one element, with an addition as 1. Fusion weighs it against a trip to memory.

    `slopes` has the derivative in each operand, as a function of the operands and the result; None is zero.
    `adjoints` has the transpose in each operand that it can be linear in, as a function of the cotangent
    and the operands.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        arity: int,
        kinds: str,
        cost: int = 1,
        result: Callable[[DType], DType] = lambda dtype: dtype,
        slopes: Sequence[Callable[..., Node | int] | None] = (),
        adjoints: Sequence[Callable[..., Node] | None] = (),
    ) -> None:
        super().__init__(name)
        self.function = function
        self.arity = arity
        self.kinds = kinds
        self.cost = cost
        self.result = result
        self.slopes = slopes
        self.adjoints = adjoints
        self.linear = bool(adjoints) and not slopes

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

    def widens(self, attrs: Mapping[str, Any]) -> bool:
        return self not in (where, copy, detach, nextafter)

    @property
    def ufunc(self) -> np.ufunc | None:
        """NumPy's own function, if on real numbers that is the reference."""
        function = _ON_REALS.get(self.function, self.function)
        return function if isinstance(function, np.ufunc) else None

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        if not self.slopes:
            return super().jvp(node, *tangents)
        pairs = zip(tangents, self.slopes, strict=True)
        return total(
            [_scaled(tangent, slope(*node.args, node)) for tangent, slope in pairs if tangent and slope]
        )

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        adjoints = [
            adjoint if wanted else None for adjoint, wanted in zip(self.adjoints, linear, strict=False)
        ]
        if sum(map(bool, adjoints)) < sum(linear) or (self in (multiply, scale, cross_term) and all(linear)):
            return super().transpose(node, cotangent, linear)
        return [adjoint(cotangent, *node.args) if adjoint else None for adjoint in adjoints]

    def batch(self, size: Dim, *args: Node) -> Node:
        return self(*args)


class Abs(Elementwise):
    def jvp(self, node: Node, *tangents: Any) -> Tangent:
        [x], [tangent] = node.args, tangents
        if x.dtype.kind != "c":
            return scale(tangent, choose(x.eq(0), 0, copysign(x.like(1), x)))
        return real(scale(tangent, choose(x.eq(0), 0, conj(x) / cast(node, dtype=x.dtype))))


class Scale(Elementwise):
    """`t * slope`, but 0 wherever `t` is 0, so that the NaN in an unselected branch reaches no gradient."""

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        (t, slope), (dt, dslope) = node.args, tangents
        return total([dt and scale(dt, slope), dslope and cross_term(dslope, t)])


class CrossTerm(Elementwise):
    """The product of two tangents, which is 0 wherever either is.

    A `where` around `scale` would give the same values, but its derivative would be lost at those zeros.
    """

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        (a, b), (da, db) = node.args, tangents
        return total([da and self(da, b), db and self(db, a)])


class Where(Elementwise):
    def result_dtype(self, rules: Rules, dtypes: tuple[DType, ...]) -> DType:
        if len(dtypes) != 3 or dtypes[0] is not bool_ or dtypes[1] is not dtypes[2]:
            raise DTypeError(f"where takes a bool and two values of one dtype, not {dtypes}", dtypes=dtypes)
        return dtypes[1]

    def jvp(self, node: Node, *tangents: Tangent) -> Tangent:
        return where(node.args[0], *(tangent or node.like(0) for tangent in tangents[1:]))


class Cast(Primitive):
    """Floats become integers by truncation, and saturate where C leaves the result open; NaN gives 0."""

    linear = True

    def infer(self, rules: Rules, x: Typed, *, dtype: DType) -> ArrayType:
        if x.dtype.kind == "c" and dtype.kind not in "bc":
            raise DTypeError(
                f"a cast from {x.dtype} to {dtype} would drop the imaginary part",
                dtypes=(x.dtype, dtype),
                fix="take fr.real, fr.imag or fr.abs first",
            )
        return ArrayType(x.shape, dtype)

    def reference(self, x: Data, *, dtype: DType) -> Data:
        given, x = x, widened(x)  # which can hold the bounds, and has a cast to every dtype
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return x.astype(dtype.numpy, copy=x is given)
        low, high = integer_range(dtype)
        too_high = x >= float(high + 1)
        inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(low))).astype(dtype.numpy)
        return np.where(too_high, dtype.numpy.type(high), inside)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        dtype = node.args[0].dtype
        return [cast(cotangent if dtype.kind == cotangent.dtype.kind else real(cotangent), dtype=dtype)]

    def batch(self, size: Dim, x: Node, *, dtype: DType) -> Node:
        return self(x, dtype=dtype)


class Bitcast(Primitive):
    """The same bits, as a real dtype of the same width."""

    def infer(self, rules: Rules, x: Typed, *, dtype: DType) -> ArrayType:
        return ArrayType(x.shape, dtype)

    def reference(self, x: Data, *, dtype: DType) -> Data:
        return x.view(dtype.numpy)

    def batch(self, size: Dim, x: Node, *, dtype: DType) -> Node:
        return self(x, dtype=dtype)


def total(tangents: Sequence[Tangent]) -> Tangent:
    present = [tangent for tangent in tangents if tangent]
    return functools.reduce(operator.add, present) if present else None


def choose(condition: Node, then: Node | float, otherwise: Node | float) -> Node:
    """`where`, with a number allowed on one side."""
    typed = then if isinstance(then, Node) else otherwise
    assert isinstance(typed, Node)
    return where(condition, typed.like(then), typed.like(otherwise))


def conj(x: Node) -> Node:
    return complex_(real(x), -imag(x)) if x.dtype.kind == "c" else x


def _scaled(tangent: Node, slope: Node | int) -> Node:
    return scale(tangent, slope) if isinstance(slope, Node) else tangent if slope == 1 else -tangent


def _share(x: Node, other: Node, result: Node) -> Node:
    """The slope of a maximum or minimum. Operands that tie share it equally."""
    return choose(x.eq(result), choose(other.eq(result), 0.5, x.like(1)), 0)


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


def _predicate(dtype: DType) -> DType:
    return bool_


_ON_REALS: dict[Any, np.ufunc] = {
    references.multiply: np.multiply,
    references.expm1: np.expm1,
    references.nextafter: np.nextafter,
    references.log1p: np.log1p,
}
_SHARES = (lambda a, b, y: _share(a, b, y), lambda a, b, y: _share(b, a, y))

add = Elementwise("add", np.add, 2, "iufc", slopes=[lambda a, b, y: 1] * 2, adjoints=[lambda g, a, b: g] * 2)
subtract = Elementwise(
    "subtract",
    np.subtract,
    2,
    "iufc",
    slopes=[lambda a, b, y: 1, lambda a, b, y: -1],
    adjoints=[lambda g, a, b: g, lambda g, a, b: -g],
)
multiply = Elementwise(
    "multiply",
    references.multiply,
    2,
    "iufc",
    slopes=[lambda a, b, y: b, lambda a, b, y: a],
    adjoints=[lambda g, a, b: scale(g, conj(b)), lambda g, a, b: scale(g, conj(a))],
)
divide = Elementwise(
    "divide",
    np.divide,
    2,
    "fc",
    cost=6,
    slopes=[lambda a, b, y: 1 / b, lambda a, b, y: -(y * (1 / b))],
    adjoints=[lambda g, a, b: scale(g, conj(1 / b)), None],
)
floor_divide = Elementwise("floor_divide", references.floor_divide, 2, "iuf", cost=40, slopes=[None, None])
remainder = Elementwise(
    "remainder",
    np.remainder,
    2,
    "iuf",
    cost=40,
    slopes=[lambda a, b, y: 1, lambda a, b, y: -floor_divide(a, b)],
)
pow_: Elementwise = Elementwise(
    "pow",
    references.power,
    2,
    "iufc",
    cost=80,
    slopes=[
        lambda a, b, y: scale(b, pow_(a, b - 1)),
        lambda a, b, y: choose(a.eq(0), 0, y * log(a)),
    ],
)
negative = Elementwise("negative", np.negative, 1, "iufc", adjoints=[lambda g, x: -g])
abs_ = Abs("abs", np.abs, 1, "iufc", result=real_part)
maximum = Elementwise("maximum", np.maximum, 2, "biuf", slopes=_SHARES)
minimum = Elementwise("minimum", np.minimum, 2, "biuf", slopes=_SHARES)

floor = Elementwise("floor", np.floor, 1, "f", slopes=[None])
ceil = Elementwise("ceil", np.ceil, 1, "f", slopes=[None])
trunc = Elementwise("trunc", np.trunc, 1, "f", slopes=[None])
round_ = Elementwise("round", np.rint, 1, "f", slopes=[None])
copysign: Elementwise = Elementwise(
    "copysign",
    np.copysign,
    2,
    "f",
    slopes=[lambda a, b, y: copysign(a.like(1), a) * copysign(a.like(1), b), None],
)
nextafter = Elementwise("nextafter", references.nextafter, 2, "f", cost=8, slopes=[lambda a, b, y: 1, None])

sqrt = Elementwise("sqrt", np.sqrt, 1, "fc", cost=10, slopes=[lambda x, y: 0.5 * (1 / y)])
hypot = Elementwise(
    "hypot",
    np.hypot,
    2,
    "f",
    cost=25,
    slopes=[lambda a, b, y: choose(y.eq(0), 0, a / y), lambda a, b, y: choose(y.eq(0), 0, b / y)],
)
exp = Elementwise("exp", np.exp, 1, "fc", cost=16, slopes=[lambda x, y: y])
expm1 = Elementwise("expm1", references.expm1, 1, "fc", cost=20, slopes=[lambda x, y: exp(x)])
log: Elementwise = Elementwise("log", np.log, 1, "fc", cost=25, slopes=[lambda x, y: 1 / x])
log1p = Elementwise("log1p", references.log1p, 1, "fc", cost=30, slopes=[lambda x, y: 1 / (1 + x)])
log2 = Elementwise("log2", np.log2, 1, "fc", cost=25, slopes=[lambda x, y: 1 / math.log(2) / x])
log10 = Elementwise("log10", np.log10, 1, "fc", cost=25, slopes=[lambda x, y: 1 / math.log(10) / x])
sin = Elementwise("sin", np.sin, 1, "fc", cost=25, slopes=[lambda x, y: cos(x)])
cos: Elementwise = Elementwise("cos", np.cos, 1, "fc", cost=25, slopes=[lambda x, y: -sin(x)])
tan = Elementwise("tan", references.tan, 1, "fc", cost=35, slopes=[lambda x, y: 1 + y * y])
asin = Elementwise("asin", np.arcsin, 1, "fc", cost=35, slopes=[lambda x, y: 1 / sqrt((1 - x) * (1 + x))])
acos = Elementwise("acos", np.arccos, 1, "fc", cost=35, slopes=[lambda x, y: -1 / sqrt((1 - x) * (1 + x))])
atan = Elementwise("atan", np.arctan, 1, "fc", cost=30, slopes=[lambda x, y: 1 / (1 + x * x)])
atan2 = Elementwise(
    "atan2",
    np.arctan2,
    2,
    "f",
    cost=40,
    slopes=[lambda a, b, y: b / hypot(a, b) / hypot(a, b), lambda a, b, y: -a / hypot(a, b) / hypot(a, b)],
)
sinh = Elementwise("sinh", np.sinh, 1, "fc", cost=35, slopes=[lambda x, y: cosh(x)])
cosh: Elementwise = Elementwise("cosh", np.cosh, 1, "fc", cost=30, slopes=[lambda x, y: sinh(x)])
tanh = Elementwise("tanh", references.tanh, 1, "fc", cost=25, slopes=[lambda x, y: (1 - y) * (1 + y)])
asinh = Elementwise("asinh", np.arcsinh, 1, "fc", cost=50, slopes=[lambda x, y: 1 / cosh(y)])
acosh = Elementwise(
    "acosh", np.arccosh, 1, "fc", cost=50, slopes=[lambda x, y: 1 / (sqrt(x - 1) * sqrt(x + 1))]
)
atanh = Elementwise("atanh", np.arctanh, 1, "fc", cost=40, slopes=[lambda x, y: 1 / ((1 - x) * (1 + x))])
erf = Elementwise(
    "erf", references.erf, 1, "f", cost=30, slopes=[lambda x, y: 2 / math.sqrt(math.pi) * exp(-(x * x))]
)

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

real = Elementwise(
    "real", np.real, 1, "c", cost=0, result=real_part, adjoints=[lambda g, z: complex_(g, g.like(0))]
)
imag = Elementwise(
    "imag", np.imag, 1, "c", cost=0, result=real_part, adjoints=[lambda g, z: complex_(g.like(0), g)]
)
complex_: Elementwise = Elementwise(
    "complex",
    references.from_parts,
    2,
    "f",
    cost=0,
    result=complex_of,
    adjoints=[lambda g, a, b: real(g), lambda g, a, b: imag(g)],
)

copy = Elementwise("copy", lambda x: np.array(x, order="C"), 1, "biufc", cost=0, adjoints=[lambda g, x: g])
where = Where(
    "where",
    np.where,
    3,
    "biufc",
    adjoints=[None, lambda g, c, a, b: choose(c, g, 0), lambda g, c, a, b: choose(c, 0, g)],
)
cast = Cast("cast")
bitcast = Bitcast("bitcast")

detach = Elementwise("detach", lambda x: x, 1, "biufc", cost=0, slopes=[None])
scale: Elementwise = Scale(
    "scale",
    lambda t, slope: np.where(t == 0, 0, references.multiply(t, slope)),
    2,
    "fc",
    cost=3,
    adjoints=[lambda g, t, slope: scale(g, conj(slope)), None],
)
cross_term: Elementwise = CrossTerm(
    "cross_term",
    lambda a, b: np.where((a == 0) | (b == 0), 0, references.multiply(a, b)),
    2,
    "fc",
    cost=4,
    adjoints=[lambda g, a, b: cross_term(g, conj(b)), None],
)
