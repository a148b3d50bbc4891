import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule as fr
from ferrule import distributed as dist


def random_equation(rng):
    """With diagonals, broadcast axes, labels of one operand, and now and then an empty axis."""
    sizes = dict(zip("abcde", rng.choice([0, 1, 2, 3], 5, p=[0.03, 0.12, 0.5, 0.35]).tolist(), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(1, 4))) for _ in range(rng.integers(1, 5))]
    labels, arrays = sorted({*"".join(terms)}), []
    for term in terms:
        thin = rng.choice(list(sizes))
        arrays.append(rng.standard_normal([min(sizes[c], 1) if c == thin else sizes[c] for c in term]))
    output, sliced = ("".join(rng.permutation(labels)[: rng.integers(4)]) for _ in range(2))
    return f"{','.join(terms)}->{output}", arrays, sliced


@pytest.mark.parametrize("seed", range(40))
def test_random_equations(seed):
    equation, arrays, sliced = random_equation(np.random.default_rng(seed))
    options = {"sliced": sliced, "memory_limit": [None, 8, 32][seed % 3]}

    def contract(*arrays):
        return dist.einsum(equation, *arrays, **options)

    found = (fr.jit(contract) if seed % 5 == 0 else contract)(*arrays)
    assert_allclose(found, np.einsum(equation, *arrays), atol=1e-12, strict=True)
    assert {*sliced} <= {*dist.einsum_slices(equation, *arrays, **options).labels}


def test_the_limit_holds_in_memory():
    rng = np.random.default_rng(0)
    equation, arrays = "ab,ac,ad,bc,bd,cd", [rng.standard_normal((64, 64)) for _ in range(6)]
    plan = dist.einsum_slices(equation, *arrays, memory_limit=1 << 16)
    assert (
        plan.largest_intermediate <= 1 << 16 < 8 * fr.einsum_path(equation, *arrays)[1].largest_intermediate
    )
    assert plan.count == math.prod(64 for _ in plan.labels)
    tracemalloc.start()
    try:
        found = dist.einsum(equation, *arrays, memory_limit=1 << 16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 64**3 / 4  # in one piece, some step has 64**3 elements
    assert_allclose(found, np.einsum(equation, *arrays, optimize="greedy"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
def test_dtypes(dtype):
    a = np.arange(12).reshape(3, 4).astype(dtype)
    expected = np.einsum("ij,kj->ik", a, a)
    np.testing.assert_array_equal(dist.einsum("ij,kj->ik", a, a, sliced="ij"), expected, strict=True)


def test_lists_of_labels_and_a_diagonal_output():
    a = np.arange(6.0).reshape(2, 3)
    assert_allclose(dist.einsum(a, [10, 20], [10, 10], sliced=[10]), np.diag(a.sum(1)))


@pytest.mark.parametrize("options", [{"sliced": "z"}, {"memory_limit": 7}, {"memory_limit": "1 GB"}])
def test_refusals(options):
    with pytest.raises(fr.errors.ArgumentError):
        dist.einsum("ij,jk", np.ones((2, 2)), np.ones((2, 2)), **options)
