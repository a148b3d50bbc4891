"""The error function."""

from __future__ import annotations

from ferrule.ir.builder import Value
from ferrule.ir.math.coefficients import ERF_P, ERF_Q
from ferrule.ir.math.floats import at_most, flip, polynomial, sign_bit
from ferrule.ir.math.registry import defines

#: From here on the result rounds to 1.
_SATURATED = {32: 3.95, 64: 6}


@defines("erf")
def erf(x: Value) -> Value:
    """`1 - (1 - t)**2`, where one rational function gives `t` for the whole range.

    The square makes the tail easy to fit, damps rounding errors near 1, and keeps the result from passing it.
    """
    size = at_most(abs(x), _SATURATED[x.dtype.bits])
    shared = polynomial(size, ERF_P)
    t = size.fma(shared, size) / size.fma(shared + polynomial(size, ERF_Q), 2)
    return flip((-t).fma(t, t + t), sign_bit(x))
