"""The numerical rank, the pseudo-inverse and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.array import namespace as fr
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.extend import ArrayType, maximum
from ferrule.linalg.factorizations import svd, svdvals
from ferrule.linalg.matrices import (
    adjoint,
    as_column,
    as_matrix,
    as_row,
    conj,
    epsilon,
    held,
    known_at_most,
    largest,
    reciprocal_where,
    together,
)
from ferrule.linalg.primitives import Require, family


class LstsqResult(NamedTuple):
    x: Array
    residues: Array
    rank: Array
    s: Array


def _significant(a: Array, s: Array, rtol: Any) -> Array:
    rtol = maximum(*a.shape[-2:]) * epsilon(a) if rtol is None else rtol
    return fr.greater(s, as_column(as_array(rtol, s.dtype)) * largest(s, keepdims=True))


@family.operation
def pseudo_inverse(require: Require, a: ArrayType, *factors: ArrayType) -> ArrayType:
    """From the SVD of `a`, and which of its values are kept."""
    return ArrayType((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)


@pseudo_inverse.decomposition
def _(a: Array, u: Array, s: Array, vh: Array, kept: Array) -> Array:
    return adjoint(u * as_row(reciprocal_where(kept, s)) @ vh)


@pseudo_inverse.jvp
def _(operands: Sequence[Array], p: Array, tangents: Sequence[Array]) -> Array:
    """No gap between kept values comes in, so repeated ones are no trouble."""
    a, da = operands[0], _change_in_kept_part(tangents[0], *operands[1:])
    if known_at_most(*a.shape[-2:]):  # keep the square products small
        return adjoint(_change_in_inverse(adjoint(a), adjoint(p), adjoint(da)))
    return _change_in_inverse(a, p, da)


def _change_in_inverse(a: Array, p: Array, da: Array) -> Array:
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(p @ da)
    return fr.add(left, (right - p @ a @ right - left @ a - p @ da) @ p)


def _change_in_kept_part(da: Array, u: Array, s: Array, vh: Array, kept: Array) -> Array:
    """Between kept and discarded values it differs from `da`, by terms that vanish with the discarded ones."""
    inner, across = adjoint(u) @ da @ adjoint(vh), as_row(kept) != as_column(kept)
    small, large = fr.minimum(as_row(s), as_column(s)), fr.maximum(as_row(s), as_column(s))
    alike, opposite = (small * 0.5 * reciprocal_where(across, gap) for gap in (large - small, large + small))
    return fr.add(da, u @ ((inner + adjoint(inner)) * alike - (inner - adjoint(inner)) * opposite) @ vh)


def _inverted(a: Array, rtol: Any) -> tuple[Array, Array, Array]:
    u, s, vh = svd(a, full_matrices=False)
    kept = _significant(a, s, rtol)
    if kept.ndim > s.ndim:
        a, u, vh, _ = together(a, u, vh, as_row(fr.astype(kept, a.dtype)))
    return pseudo_inverse(a, u, fr.broadcast_to(s, kept.shape), vh, kept), s, kept


@operation
def matrix_rank(x: Any, /, *, rtol: Any = None) -> Array:
    """How many singular values exceed `rtol` times the largest. By default `rtol` is `max(m, n) * eps`."""
    x = as_matrix(x)
    return fr.count_nonzero(_significant(x, svdvals(held(x)), rtol), axis=-1)


@operation
def pinv(x: Any, /, *, rtol: Any = None) -> Array:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""
    return _inverted(as_matrix(x), rtol)[0]


@operation
def lstsq(a: Any, b: Any, cond: Any = None) -> LstsqResult:
    """The least `x` that minimizes `|a @ x - b|`, the square of that for each column, the rank and `svdvals(a)`.

    `cond` is the `rtol` of `matrix_rank`.
    """
    b = as_array(b)
    a, columns = together(a, as_column(b) if b.ndim == 1 else b)
    p, s, kept = _inverted(a, cond)
    x = p @ columns
    x = x + p @ (columns - a @ x)  # rounding in `p` alone would leave a residual of `eps` times the condition
    misfit = a @ x - columns
    residues = fr.sum(fr.real(misfit * conj(misfit)), axis=-2)
    if b.ndim == 1:
        x, residues = x[..., 0], residues[..., 0]
    return LstsqResult(x, residues, fr.count_nonzero(kept, axis=-1), s)
