"""The rows of `derivative_table` for einsum, linalg and fft. Vectors go through what doesn't see their phases."""

import functools

import numpy as np
from derivative_row import Row, each

import ferrule as fr
from ferrule import fft
from ferrule import linalg as la


def h(a):
    return fr.conj(a.mT)


def shifted(a):
    return a + 5 * fr.eye(a.shape[-1])


def product(u, s, vh):
    return u * s[..., None, :] @ vh


def weighted(v):
    """The sum of the projectors on the columns, each with a weight of its own."""
    return v * fr.cos(fr.arange(v.shape[-1]) * 1.0) @ h(v)


def thin_svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, weighted(u), weighted(h(vh)), product(u, fr.sin(s), vh)


def full_svd(a):
    u, s, vh = la.svd(a)
    k = s.shape[-1]
    return u[..., k:] @ h(u[..., k:]), h(vh[..., k:, :]) @ vh[..., k:, :], weighted(u[..., :k])


def complete_qr(a):
    q, r = la.qr(a, mode="complete")
    k = fr.extend.minimum(*a.shape[-2:])
    return r, q[..., :k], q[..., k:] @ h(q[..., k:])


def eigh(a):
    w, v = la.eigh(a + h(a))
    return w, weighted(v)


def triangular(a):
    b = a[..., :2]
    return la.solve_triangular(shifted(a), b, trans="C"), la.solve_triangular(a, b, 0, True, True)


def products(a):
    b = fr.sin(a)
    return la.matmul(a, la.matrix_transpose(b)), la.vecdot(a, b), la.tensordot(a, b, axes=([-1], [-1]))


#: The first shape is checked in every mode, and the others to first order.
any_shape = functools.partial(Row, shapes="n k", others=("k n m", "n n", "n 0", "0 k", "0 k n"), slow=True)
square = functools.partial(Row, shapes="k k", others=("k n n", "0 0", "0 k k"), slow=True)

LINALG = [
    any_shape("svd", thin_svd),
    any_shape("full svd", full_svd),
    any_shape("svdvals", lambda a: la.svdvals(a), slow=False),
    any_shape(
        "truncated_svd", lambda a: product(*la.truncated_svd(a, a.shape[-1] // 2, 1e-9)), batches=False
    ),
    any_shape("qr", lambda a: la.qr(a)),
    any_shape("complete qr", complete_qr),
    any_shape("pivoted qr", lambda a: la.qr(a, pivoting=True)[:2]),
    any_shape("lu", lambda a: la.lu(a)),
    any_shape("pinv", lambda a: la.pinv(a)),
    any_shape("truncated pinv", lambda a: la.pinv(a, rtol=0.6)),
    any_shape("lstsq", lambda a: la.lstsq(a, fr.sin(a[..., :2]))[:2]),
    any_shape("polar", lambda a: la.polar(a)),
    any_shape("matrix norms", lambda a: tuple(la.matrix_norm(a, ord=p) for p in ("fro", "nuc", 2, 1))),
    any_shape("vector norms", lambda a: tuple(la.vector_norm(a, axis=-1, ord=p) for p in (1, 2, 3, np.inf))),
    any_shape("norm", lambda a: (la.norm(a), la.norm(a, np.inf, (-1, -2)))),
    any_shape("diagonals", lambda a: (la.trace(a * a, offset=1), la.diagonal(a))),
    any_shape("products", products),
    Row("cross", lambda a: la.cross(a, a * a), "k 3", others=("k m 3", "0 3"), slow=True),
    Row("outer", lambda a, b: la.outer(a, b), "n, k", others=("0, k",), slow=True),
    square("eigh", eigh),
    square("eigvalsh", lambda a: (la.eigvalsh(a + h(a)), la.eigvalsh(a, UPLO="U"))),
    square("eig", lambda a: la.eig(a)),
    square("eigvals", lambda a: la.eigvals(a)),
    square("cholesky", lambda a: (la.cholesky(b := shifted(a @ h(a))), la.cholesky(b, upper=True))),
    square("solve", lambda a: la.solve(shifted(a), fr.sin(a[..., :1])), slow=False),
    square("inv", lambda a: la.inv(shifted(a))),
    square("solve_triangular", triangular),
    square("det", lambda a: la.det(a)),
    square("slogdet", lambda a: la.slogdet(a)),
    square("matrix_power", lambda a: (la.matrix_power(a, 3), la.matrix_power(shifted(a), -1))),
    square("expm", lambda a: la.expm(2 * (a - h(a)) + 0.3 * a)),
    square("sqrtm", lambda a: la.sqrtm(shifted(a @ h(a)))),
]

EINSUM = [
    Row(
        "einsum",
        lambda a, b, c: fr.einsum("...ij,jk,k->...i", a, b, c),
        "n k, k m, m",
        others=("k k m, m n, n", "n 0, 0 k, k"),
    ),
    Row("einsum, diagonal", lambda a, b: fr.einsum("ii,ij->j", a, b), "n n, n k"),
]


def last_two(names):
    return lambda x: tuple(getattr(fft, name)(x, axes=(-2, -1)) for name in names.split())


#: Even and odd lengths.
spectrum = functools.partial(Row, shapes="k n", others=("k m k", "n m", "0 k n"), slow=True)

FFT = [
    Row("fft", lambda x: fft.fft(x, n=4, norm="ortho"), "k n"),
    Row("rfft", lambda x, y: (fft.rfft(x), fft.rfftn(y)), "n, k m", "f"),
    Row("irfft", lambda x: (fft.irfft(x, n=5), fft.irfftn(x)), "k n", "c"),
    spectrum("transforms of one axis", each(fft, "fft ifft irfft hfft fftshift ifftshift")),
    spectrum("transforms of two axes", last_two("fftn ifftn irfftn")),
    spectrum("real transforms of one axis", each(fft, "rfft ihfft"), kinds="f"),
    spectrum("real transforms of two axes", last_two("rfftn"), kinds="f"),
]

#: The inputs that the rows needn't give a function, since it takes none such.
EXCUSED = {
    "tall wide": "cholesky det eig eigh eigvals eigvalsh expm inv matrix_power slogdet solve solve_triangular sqrtm",
    "batched tall wide": "outer",
    "complex": "rfft ihfft rfftn",
    # These give integers, or take no array.
    "real complex empty batched tall wide": "matrix_rank fftfreq rfftfreq",
}
