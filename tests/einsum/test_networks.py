"""Scale, layouts and transforms."""

import functools
import re

import numpy as np
import opt_einsum
import pytest

import ferrule as fr

TWO_SITES = "awb,bstc,wuis,uvjt,dvc->aijd"


def assert_close(actual, expected, rtol=1e-11):
    np.testing.assert_allclose(np.asarray(actual), expected, 0, rtol * np.abs(expected).max(), strict=True)


def draw(rng, shapes, dtype="f8"):
    parts = [rng.standard_normal((2, *shape)) for shape in shapes]
    return [real + 1j * imag if dtype == "c16" else real for real, imag in parts]


def random_network(rng, tensors):
    """A ladder with its labels in random order, a label that many share, and a few that stay open."""
    edges = [(i, i + 1) for i in range(tensors - 1)] + [(i, i + 3) for i in range(0, tensors - 3, 2)]
    edges += [tuple(range(0, tensors, 5)), (0,), (tensors - 1,)]
    letters = [opt_einsum.get_symbol(i) for i in range(len(edges))]
    sizes = dict(zip(letters, rng.integers(2, 5, len(edges)), strict=True))
    terms = [
        rng.permutation([letters[e] for e in range(len(edges)) if i in edges[e]]) for i in range(tensors)
    ]
    subscripts = f"{','.join(map(''.join, terms))}->{''.join(letters[-3:])}"
    return subscripts, [[sizes[letter] for letter in term] for term in terms]


def test_hundreds_of_operands():
    rng = np.random.default_rng(0)
    matrices = [np.linalg.qr(x)[0] for x in draw(rng, [(3, 3)] * 300)]
    arguments = [item for i, matrix in enumerate(matrices) for item in (matrix, [i, i + 1])]
    assert_close(fr.einsum(*arguments), functools.reduce(np.matmul, matrices))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_a_crowded_network_compiled(dtype):
    rng = np.random.default_rng(1)
    subscripts, shapes = random_network(rng, 26)
    arrays = draw(rng, shapes, dtype)
    f = fr.jit(lambda xs: fr.einsum(subscripts, *xs))
    assert_close(f(arrays), opt_einsum.contract(subscripts, *arrays))
    assert "gather" in f.explain(arrays)


@pytest.mark.parametrize("transform", [lambda f: f, fr.jit])
def test_an_intermediate_of_rank_seventy(transform):
    """More than NumPy can hold. Sixty of the labels have size 1."""
    a, b = draw(np.random.default_rng(2), [(2, *[1] * 6) * 5] * 2)
    left, right = list(range(35)), list(range(35, 70))
    f = transform(lambda a, b: fr.einsum(a, left, b, right, a, left, b, right, [], optimize=False))
    assert_close(f(a, b), np.sum(a * a) * np.sum(b * b))


def test_an_intermediate_of_rank_thirty_with_symbolic_sizes():
    left, right = list(range(15)), list(range(15, 30))
    f = fr.jit(
        lambda a, b: fr.einsum(a, left, b, right, a, left, b, right, [], optimize=False),
        shapes=dict.fromkeys("ab", "n m k " * 5),
    )
    a, b = draw(np.random.default_rng(3), [(2, 1, 1) * 5] * 2)
    assert_close(f(a, b), np.sum(a * a) * np.sum(b * b))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_no_large_tensor_is_copied_on_the_way(dtype):
    arrays = draw(np.random.default_rng(4), [(24, 5, 24), (24, 2, 2, 24), (5, 5, 2, 2), (24, 5, 24)], dtype)
    f = fr.jit(lambda left, psi, w, right: fr.einsum(TWO_SITES, left, psi, w, w, right, optimize=False))
    assert_close(f(*arrays), opt_einsum.contract(TWO_SITES, *arrays[:3], *arrays[2:]))
    buffers = re.findall(r"\[([\d, ]+)\] in slot", f.explain(*arrays))
    sizes = [np.prod([int(size) for size in shape.split(",")]) for shape in buffers]
    assert sizes.count(24 * 24 * 20) == 3  # the results of the first three products


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize(
    ("subscripts", "shapes", "transform"),
    [
        ("bij,bjk,kl->lbi", [(2, 9, 3), (2, 3, 10), (10, 4)], fr.jit),
        ("iij,j,j->jj", [(3, 3, 2), (2,), (1,)], fr.jit),
        ("ij,jk->ik", [(2, 0), (0, 3)], fr.jit),
        (*random_network(np.random.default_rng(5), 8), lambda f: f),
    ],
)
def test_gradients_against_finite_differences(subscripts, shapes, transform, dtype):
    rng = np.random.default_rng(6)
    arrays, steps = draw(rng, shapes, dtype), draw(rng, shapes, dtype)

    def loss(xs):
        result = fr.einsum(subscripts, *xs)
        return fr.sum(fr.real(result * result + 1j * result))

    ahead, behind = (
        float(loss([x + h * dx for x, dx in zip(arrays, steps, strict=True)])) for h in (1e-6, -1e-6)
    )
    gradients = transform(fr.grad(loss))(arrays)
    slope = sum(np.vdot(gradient, step).real for gradient, step in zip(gradients, steps, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_vmap():
    a, b = draw(np.random.default_rng(7), [(3, 4, 5), (5, 3)])
    assert_close(
        fr.vmap(lambda x: fr.einsum("ij,jk->ki", x, b), in_axes=1)(a), np.einsum("inj,jk->nki", a, b)
    )
