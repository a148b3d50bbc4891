"""What the table of derivatives leaves: symbolic sizes, and matrices that are singular or repeat their values."""

import numpy as np
import pytest
from science_rows import LINALG, eigh, h, product, thin_svd

import ferrule as fr
from ferrule import linalg as la

FUNCTIONS = {row.name: row.fn for row in LINALG}
STEP = 1e-5


def matrices(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return fr.asarray(real + 1j * imag if dtype is complex else real)


def as_loss(function):
    """A real number that depends on every element of every result."""

    def loss(a):
        found = function(a)
        x = fr.concat([fr.ravel(x) for x in (found if isinstance(found, tuple | list) else [found])])
        return fr.sum(fr.real((x + 0.1 * x * x) * (1 + 2j)) * fr.cos(fr.arange(x.shape[0]) * 1.0))

    return loss


def difference(function, a, direction):
    return (function(a + STEP * direction) - function(a - STEP * direction)) / (2 * STEP)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=2e-6 * np.abs(expected).max(initial=1))


def check(loss, a, *, second=True):
    direction, gradient = matrices(a.shape, complex if a.dtype.kind == "c" else float, 1), fr.grad(loss)

    def slope(a):
        return fr.sum(fr.real(fr.conj(gradient(a)) * direction))

    expected = difference(loss, a, direction)
    assert_close(fr.jvp(loss, (a,), (direction,))[1], expected)
    assert_close(slope(a), expected)
    if second:
        expected = difference(gradient, a, direction)
        assert_close(fr.jvp(gradient, (a,), (direction,))[1], expected)
        assert_close(fr.grad(slope)(a), expected)


@pytest.mark.parametrize("name", ["full svd", "complete qr", "polar", "eigh", "solve"])
def test_one_compiled_gradient_serves_every_shape(name):
    """With symbolic sizes the rules can't tell tall from wide, and take their general form."""
    gradient = fr.grad(as_loss(FUNCTIONS[name]))
    square = name in ("eigh", "solve")
    compiled = fr.jit(lambda a: gradient(a), shapes={"a": "n n" if square else "m n"})
    for shape in [(4, 4), (0, 0)] if square else [(5, 3), (3, 5), (3, 3), (0, 2)]:
        assert_close(compiled(a := matrices(shape, float)), gradient(a))
    assert compiled.stats.compilations == 1


@pytest.mark.parametrize("name", ["solve", "det", "sqrtm"])
def test_vmap_on_either_side_of_grad(name):
    loss, stack = as_loss(FUNCTIONS[name]), matrices((2, 3, 3), complex)
    expected = fr.stack([fr.grad(loss)(a) for a in stack])
    assert_close(fr.vmap(fr.grad(loss))(stack), expected)
    assert_close(fr.grad(lambda stack: fr.sum(fr.vmap(loss)(stack)))(stack), expected)


def with_spectrum(values, dtype):
    q = la.qr(matrices((len(values), len(values)), dtype)).Q
    return q * np.array(values) @ h(q)


@pytest.mark.parametrize(("values", "dtype"), [([2.0, 2, 1], complex), ([1.0, 1], float)])
def test_exact_at_a_repeated_spectrum(values, dtype):
    a = with_spectrum(values, dtype)
    for function in (la.sqrtm, la.pinv, lambda a: la.polar(fr.concat([a, a]))):
        check(as_loss(function), a)
    for spectrum in (lambda a: la.eigvalsh(a + h(a)), la.svdvals, la.eigvals):
        check(as_loss(lambda a, spectrum=spectrum: fr.sum(fr.sin(spectrum(a)))), a, second=False)


def test_det_is_exact_at_a_singular_matrix():
    nearly = with_spectrum([2.0, 1, 0], complex)
    check(
        as_loss(la.det), fr.stack([nearly, *(np.diag([a, b, 0])[::-1] for a, b in [(2, 1j), (2, 0), (0, 0)])])
    )


def test_compiled_cofactors_of_singular_and_regular_matrices():
    stack = np.array([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]])
    found = fr.jit(fr.grad(lambda a: fr.sum(la.det(a))))(stack)
    assert_close(found, [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])


@pytest.mark.parametrize("dtype", [fr.float32, fr.complex128])
@pytest.mark.parametrize("function", [thin_svd, eigh, la.eig, la.polar, la.vector_norm])
def test_vectors_stay_finite_at_a_repeated_spectrum(function, dtype):
    a = fr.stack([fr.eye(3), fr.zeros((3, 3)), with_spectrum([1.0, 0, 0], float) * 1e-12])
    assert fr.all(fr.isfinite(fr.grad(as_loss(function))(fr.astype(a, dtype))))


def test_truncation_is_exact_when_the_discarded_values_repeat():
    loss = as_loss(lambda a: product(*la.truncated_svd(a, rtol=0.3)))
    for values in ([3.0, 2, 0.5, 0.5], [3.0, 2, 0, 0]):
        check(loss, with_spectrum(values, complex), second=False)


def test_the_gradient_of_det_passes_nan_on():
    stack = np.array([[[np.nan, 0], [0, 0]], [[1, 0], [0, 0]]])
    found = fr.grad(lambda a: fr.sum(la.det(a)))(stack)
    np.testing.assert_array_equal(found, [np.full((2, 2), np.nan), [[0, 0], [0, 1]]])
