"""Cases for the primitives that work on each element alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ferrule.conformance.case import Case, applying
from ferrule.conformance.samples import anything, keeps_nan, moderate, pairs
from ferrule.dtypes import DType, bool_
from ferrule.dtypes.vocabulary import KNOWN
from ferrule.graph import PRIMITIVES, Data, elementwise
from ferrule.graph.elementwise import Elementwise
from ferrule.ir.operations import fma

#: They come from the math library. Every other real function is rounded correctly, and must give NumPy's bits.
_APPROXIMATE = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "hypot", "erf", "atan2"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
}
_COMPLEX_FORMULAS = {*_APPROXIMATE, "multiply", "divide", "sqrt", "abs", "scale", "cross_term"}
#: Which of two equal zeros these give is open.
_CHOOSING = ("maximum", "minimum")


def _ulps(name: str, dtype: DType) -> float:
    if dtype.kind == "c":
        # The error of a complex power grows with the size of `w * log(z)`.
        return 64 if name == "pow" else 8 * (name in _COMPLEX_FORMULAS)
    return 1 if name == "fma" else (1 if dtype.is_narrow else 5) * (name in _APPROXIMATE)


def _operands(primitive: Elementwise, dtype: DType) -> tuple[Data, ...]:
    first, second = pairs(dtype)
    if primitive is elementwise.where:
        return anything(bool_, first.shape), first, second
    if primitive is fma:  # where a device emulates it, nothing is promised near underflow
        return tuple(moderate(dtype, first.shape, seed) for seed in range(3))
    if primitive is elementwise.pow_ and dtype.kind == "i":  # `check_exponent` has refused the rest
        return first, elementwise.maximum.run(second, np.zeros_like(second))
    return (first, second)[: primitive.arity]


def elementwise_cases(dtype: DType) -> Iterator[Case]:
    for name, primitive in PRIMITIVES.items():
        if isinstance(primitive, Elementwise) and dtype.kind in primitive.kinds:
            operands, signs = _operands(primitive, dtype), keeps_nan(dtype) and name not in _CHOOSING
            yield applying(name, *operands, ulps=_ulps(name, dtype), signed_zeros=signs)


def cast_cases(dtype: DType) -> Iterator[Case]:
    values = pairs(dtype)[0]
    for target in KNOWN:
        yield applying("cast", values, dtype=target)
        if target.bits == dtype.bits >= 8 and target is not dtype and {target.kind, dtype.kind} <= {*"iuf"}:
            yield applying("bitcast", values, dtype=target)
