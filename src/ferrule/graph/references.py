"""The meanings of the elementwise primitives for which a plain call to NumPy won't do."""

from __future__ import annotations

import numpy as np

from ferrule.dtypes import as_dtype
from ferrule.dtypes.promotion import complex_of
from ferrule.graph.node import Data


def from_parts(real: Data, imag: Data) -> Data:
    result = np.empty(np.shape(real), complex_of(as_dtype(real.dtype)).numpy)
    result.real, result.imag = real, imag
    return result


def multiply(a: Data, b: Data) -> Data:
    if a.dtype.kind != "c":
        return np.asarray(a * b)
    # NumPy fuses these products on some processors, which would make results depend on the machine.
    return from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def floor_divide(a: Data, b: Data) -> Data:
    result: Data = np.floor_divide(a, b)
    # With an infinity, the Array API standard wants the true quotient, where NumPy gives NaN or -1.
    return np.where(np.isinf(a) | np.isinf(b), a / b, result) if a.dtype.kind == "f" else result


def power(base: Data, exponent: Data) -> Data:
    # A broadcast exponent would send NumPy to shortcuts such as sqrt, which differ at -0.0 and -inf.
    result: Data = np.power(np.ravel(base), np.ravel(exponent)).reshape(base.shape)
    if base.dtype.kind != "c":
        return result
    # NumPy multiplies out whole powers, and a product that leaves the range of floats turns into NaN.
    size, limit = abs(result.real) + abs(result.imag), np.finfo(base.dtype).tiny
    sound = ((size > limit) & (size < 1 / limit)) | (base == 0)
    return np.where(sound, result, np.exp(multiply(exponent, np.log(base))))


def expm1(z: Data) -> Data:
    if z.dtype.kind != "c":
        return np.asarray(np.expm1(z))
    # NumPy overflows early, and has NaN where the standard has zeros and infinities.
    whole = np.exp(z)
    return from_parts(np.where(abs(z.real) < 1, np.expm1(z).real + 0, whole.real - 1), whole.imag)


def log1p(z: Data) -> Data:
    if z.dtype.kind != "c":
        return np.asarray(np.log1p(z))
    # NumPy adds the 1 first, which loses the real part of a small argument.
    x, y = z.real, z.imag
    whole = np.log(from_parts(1 + x, y))
    return from_parts(np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, whole.real), whole.imag)


def tanh(z: Data) -> Data:
    result = np.asarray(np.tanh(z))
    if z.dtype.kind != "c":
        return result
    # At infinity the standard's zero has the sign of `y`, and NumPy's that of `sin(2y)`.
    return from_parts(result.real, np.where(np.isinf(z.real), np.copysign(0, z.imag), result.imag))


def tan(z: Data) -> Data:
    if z.dtype.kind != "c":
        return np.asarray(np.tan(z))
    turned = tanh(from_parts(-z.imag, z.real))
    return from_parts(turned.imag, -turned.real)


def erf(x: Data) -> Data:
    from scipy.special import erf

    return np.asarray(erf(x))


def nextafter(x: Data, towards: Data) -> Data:
    """From one zero to the other it gives the other, which NumPy's `float16` doesn't."""
    return np.where(x == towards, towards, np.nextafter(x, towards))
