"""Exponentials."""

from __future__ import annotations

import math

from ferrule.dtypes import as_dtype
from ferrule.ir.builder import Value
from ferrule.ir.math.registry import defines


@defines("exp")
def exp(x: Value) -> Value:
    single = x.dtype.bits == 32
    mantissa, bias, limit, degree = (23, 127, 104.0, 7) if single else (52, 1023, 746.0, 13)
    integer = as_dtype(f"int{x.dtype.bits}")
    x = (x > limit).select(limit, x)
    x = (x < -limit).select(-limit, x)
    magic = 1.5 * 2.0**mantissa
    shifted = x.fma(1 / math.log(2), magic)
    k = shifted - magic
    high, low = (
        (0.693145751953125, 1.4286068203094173e-06)
        if single
        else (0.6931471805599453, 2.3190468138462996e-17)
    )
    r = k.fma(-low, k.fma(-high, x))
    p = x.lift(1 / math.factorial(degree))
    for n in reversed(range(degree)):
        p = p.fma(r, 1 / math.factorial(n))
    n_ = shifted.bitcast(integer) - x.lift(magic).bitcast(integer)
    half = n_ >> 1
    return (
        p * ((half + bias) << mantissa).bitcast(x.dtype) * ((n_ - half + bias) << mantissa).bitcast(x.dtype)
    )
