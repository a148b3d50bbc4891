"""Linear algebra on stacks of real or complex matrices: the Array API's extension, and some of SciPy's."""

from ferrule.array.namespace import matmul, matrix_transpose, tensordot, vecdot
from ferrule.errors import NumericalError as LinAlgError
from ferrule.linalg import derivatives  # noqa: F401 (it installs the rules)
from ferrule.linalg.determinants import det, slogdet
from ferrule.linalg.factorizations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu,
    qr,
    svd,
    svdvals,
    truncated_svd,
)
from ferrule.linalg.least_squares import lstsq, matrix_rank, pinv
from ferrule.linalg.norms import matrix_norm, norm, vector_norm
from ferrule.linalg.powers import expm, matrix_power
from ferrule.linalg.products import cross, diagonal, outer, trace
from ferrule.linalg.roots import polar, sqrtm
from ferrule.linalg.solving import inv, solve, solve_triangular

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "truncated_svd",
    "vecdot",
    "vector_norm",
]
