"""The ways in which a routine fails, as native code reports them."""

from __future__ import annotations

from ferrule import errors

SINGULAR, INDEFINITE, NOT_HERMITIAN, NOT_FINITE, DIVERGED, TOO_LARGE, NO_MEMORY = range(1, 8)

_ERRORS: dict[int, tuple[type[errors.Error], str, str]] = {
    SINGULAR: (
        errors.SingularMatrixError,
        "the matrix is singular, where this or its derivative needs full rank",
        "use fr.linalg.lstsq, pinv or svd, or add a multiple of the identity",
    ),
    INDEFINITE: (
        errors.IndefiniteMatrixError,
        "the matrix isn't positive definite",
        "check its eigenvalues with fr.linalg.eigvalsh, or add a multiple of the identity",
    ),
    NOT_HERMITIAN: (
        errors.NumericalError,
        "the matrix isn't Hermitian",
        "use fr.linalg.eig for a function of a general matrix",
    ),
    NOT_FINITE: (
        errors.ConvergenceError,
        "the matrix holds NaN or infinity, so its factorization can't converge",
        "find them with fr.isfinite",
    ),
    DIVERGED: (
        errors.ConvergenceError,
        "the factorization didn't converge",
        "scale the matrix, or use float64",
    ),
    TOO_LARGE: (
        errors.ShapeError,
        "the work space is too large for LAPACK's 32-bit integers",
        "factor the matrix in blocks",
    ),
    NO_MEMORY: (errors.OutOfMemoryError, "can't allocate LAPACK's work space", "use smaller matrices"),
}


def error_for(status: int) -> errors.Error:
    kind, message, fix = _ERRORS[status]
    return kind(message, fix=fix)
