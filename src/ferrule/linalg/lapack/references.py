"""Each primitive through SciPy, for one matrix that isn't empty."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from ferrule.graph import Data
from ferrule.linalg.lapack.statuses import DIVERGED, INDEFINITE, NOT_FINITE, SINGULAR, error_for


def on_stack(
    reference: Callable[..., Sequence[Any]], operands: Sequence[Data], types: Sequence[Any], **attributes: Any
) -> tuple[Data, ...]:
    batch = operands[0].shape[:-2]
    if operands[-1].size == 0:
        return of_nothing(types, len(batch))
    results = tuple(np.empty(kind.shape, kind.dtype.numpy) for kind in types)
    for member in np.ndindex(batch):
        found = reference(*(operand[member] for operand in operands), **attributes)
        for result, data in zip(results, found, strict=True):
            result[member] = data
    return results


def of_nothing(types: Sequence[Any], leading: int) -> tuple[Data, ...]:
    """The results for empty matrices. Those that aren't empty are identities."""
    results = tuple(np.empty(kind.shape, kind.dtype.numpy) for kind in types)
    for result in (result for result in results if result.size):
        own = result.shape[leading:] or (1,)
        result[...] = np.arange(own[0]).reshape(result.shape[leading:]) if len(own) == 1 else np.eye(*own)
    return results


def row_order(pivots: Data, rows: int) -> list[int]:
    order = list(range(rows))
    for i, j in enumerate(pivots.tolist()):
        order[i], order[j] = order[j], order[i]
    return order


def _iterated(
    function: Callable[..., Any], a: Data, *attempts: dict[str, Any], **options: Any
) -> Sequence[Data]:
    if not np.isfinite(a).all():
        raise error_for(NOT_FINITE)
    for attempt in attempts or [{}]:
        with contextlib.suppress(np.linalg.LinAlgError):
            found = function(a, check_finite=False, **options, **attempt)
            return found if isinstance(found, tuple) else (found,)
    raise error_for(DIVERGED)


def _routine(name: str, a: Data) -> Any:
    return scipy.linalg.get_lapack_funcs(name, dtype=a.dtype)


def svd(a: Data, *, mode: str) -> Sequence[Data]:
    drivers = ({"lapack_driver": name} for name in ("gesdd", "gesvd"))
    found = _iterated(
        scipy.linalg.svd, a, *drivers, full_matrices=mode == "complete", compute_uv=mode != "values"
    )
    return found if mode == "values" else (found[1], found[0], found[2])


def eigh(a: Data, *, vectors: bool) -> Sequence[Data]:
    return _iterated(scipy.linalg.eigh, a, eigvals_only=not vectors, driver="evd")


def eig(a: Data, *, vectors: bool) -> Sequence[Data]:
    return _iterated(scipy.linalg.eig, a, right=vectors)


def qr(a: Data, *, complete: bool, pivoting: bool) -> Any:
    return scipy.linalg.qr(a, mode="full" if complete else "economic", pivoting=pivoting, check_finite=False)


def lu(a: Data) -> Sequence[Any]:
    packed, pivots, _ = _routine("getrf", a)(a)
    order, k = row_order(pivots, len(a)), len(pivots)
    lower = np.tril(packed[:, :k])
    np.fill_diagonal(lower, 1)
    return lower, np.triu(packed[:k]), order, np.argsort(order), np.count_nonzero(pivots != np.arange(k))


def cholesky(a: Data) -> Sequence[Data]:
    lower, info = _routine("potrf", a)(a, lower=True)
    if info:
        raise error_for(INDEFINITE)
    return (lower,)


def solve_triangular(a: Data, b: Data, *, lower: bool, unit: bool) -> Sequence[Data]:
    x, info = _routine("trtrs", a)(a.T, b, lower=not lower, trans=1, unitdiag=unit)
    if info:
        raise error_for(SINGULAR)
    return (x,)


def refuse(flag: Data, *, status: int) -> Sequence[Data]:
    if flag.any():
        raise error_for(status)
    return (flag,)
