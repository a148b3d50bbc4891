"""Determinants. That of a singular matrix has exact first and second derivatives, by way of the adjugate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.array import namespace as fr
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.dtypes.promotion import real_part
from ferrule.extend import ArrayType, Operation
from ferrule.linalg import primitives
from ferrule.linalg.factorizations import svd
from ferrule.linalg.matrices import adjoint, as_column, as_row, as_square, diagonal, identity_like
from ferrule.linalg.primitives import Require, family
from ferrule.linalg.solving import inv
from ferrule.transforms.control import cond


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _pivots(a: Array) -> tuple[Array, Array]:
    """The sign of the permutation, and the pivots. The determinant is the product of all these."""
    _, upper, _, _, swaps = primitives.lu(a)
    return fr.astype(1 - 2 * (swaps % 2), a.dtype), diagonal(upper)


def _logarithm(sign: Array, pivots: Array) -> tuple[Array, Array]:
    phase = sign * fr.prod(fr.sign(pivots), axis=-1) + 0  # adding 0 makes -0.0 plain
    return phase, fr.sum(fr.log(fr.abs(pivots)), axis=-1)


def _trace_of_product(a: Array, b: Array) -> Array:
    return fr.sum(a.mT * b, axis=(-2, -1))


def _scaled(factor: Array, a: Array) -> Array:
    return fr.multiply(as_column(as_column(factor)), a)


def _singular_form(a: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD, and the determinant of its two bases. That is NaN for a matrix which an SVD would refuse."""
    u, s, vh = svd(fr.where(fr.isfinite(a), a, 0))
    return u, s, vh, fr.where(fr.all(fr.isfinite(a), axis=(-2, -1)), determinant(u @ vh), math.nan)


@family.operation
def determinant(require: Require, a: ArrayType) -> ArrayType:
    return ArrayType(a.shape[:-2], a.dtype)


@determinant.decomposition
def _(a: Array) -> Array:
    """The plain product is the more accurate, if none of its partial products can leave the dtype's range."""
    sign, pivots = _pivots(a)
    phase, logarithm = _logarithm(sign, pivots)
    tame = fr.sum(fr.abs(fr.log(fr.abs(pivots))), axis=-1) < -math.log(fr.finfo(a.dtype).smallest_normal)
    return fr.where(tame, sign * fr.prod(pivots, axis=-1), phase * fr.exp(logarithm))


determinant.jvp(lambda operands, result, tangents: _trace_of_product(adjugate(*operands), *tangents))
adjugate: Operation = family.operation(lambda require, a: a, "adjugate")


@adjugate.decomposition
def _(a: Array) -> Array:
    """The determinant times the inverse is accurate however near to singular, until it underflows."""
    value = determinant(a)
    vanishes = fr.abs(value) < fr.finfo(a.dtype).smallest_normal ** 0.5
    vanishes = vanishes | fr.any(_pivots(a)[1] == 0, axis=-1)  # beside an infinite pivot, the value is NaN
    chosen = as_column(as_column(vanishes))

    def by_svd(a: Array) -> Array:
        u, s, vh, phase = _singular_form(a)
        others = fr.prod(fr.where(identity_like(a) == 1, 1, as_row(s)), axis=-1)
        return _scaled(phase, adjoint(u * as_row(others) @ vh))

    regular = _scaled(value, inv(fr.where(chosen, identity_like(a), a)))
    found: Array = cond(fr.any(vanishes), lambda: fr.where(chosen, by_svd(a), regular), lambda: regular)
    return found


@adjugate.jvp
def _(operands: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    """In the singular bases the matrix is diagonal, and the change needs no division."""
    [a], [da] = operands, tangents
    u, s, vh, phase = _singular_form(a)
    same, inner = identity_like(a) == 1, adjoint(u) @ da @ adjoint(vh)
    # The product of all the singular values but the i-th and the j-th.
    pairs = fr.where(same, 0, fr.prod(fr.where(same[:, None] | same, 1, as_row(as_row(s))), axis=-1))
    change = fr.where(same, fr.sum(pairs * as_row(diagonal(inner)), axis=-1, keepdims=True), -pairs * inner)
    return _scaled(phase, adjoint(vh) @ change @ adjoint(u))


@family.operation
def log_determinant(require: Require, a: ArrayType) -> tuple[ArrayType, ...]:
    return ArrayType(a.shape[:-2], a.dtype), ArrayType(a.shape[:-2], real_part(a.dtype))


log_determinant.decomposition(lambda a: _logarithm(*_pivots(a)))


@log_determinant.jvp
def _(operands: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Array]:
    change = _trace_of_product(inv(*operands), *tangents)
    return results[0] * (1j * fr.imag(change)) if change.dtype.kind == "c" else None, fr.real(change)


for _operation in (determinant, adjugate, log_determinant):
    _operation.maps_leading_axes()


@operation
def det(x: Any, /) -> Array:
    """The determinant."""
    found: Array = determinant(as_square(x))
    return found


@operation
def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size, which is safe from overflow."""
    return SlogdetResult(*log_determinant(as_square(x)))
