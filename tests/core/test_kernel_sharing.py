"""A program with many nests that differ only in their sizes compiles one kernel for them all."""

import functools
import itertools

import numpy as np
import pytest
from interpreted import plan_of

import ferrule as fr


def chain(xp, matrices):
    def step(x, m):
        y = xp.tanh(x @ m / 8)
        return y - xp.mean(y, axis=0) + xp.sum(y * y, axis=1, keepdims=True) / 50

    return functools.reduce(step, matrices)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_more_sizes_need_no_more_kernels(dtype):
    rng = np.random.default_rng(0)
    sides = [11, *range(9, 49)]
    matrices = [rng.standard_normal(shape).astype(dtype) for shape in itertools.pairwise(sides)]
    program = fr.jit(functools.partial(chain, fr)).compile(matrices)
    assert len(plan_of(program).kernels) < 12
    np.testing.assert_allclose(program(matrices), chain(np, matrices), atol=1e-11)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_slight_nests_share_whatever_their_sizes_and_a_heavy_one_keeps_its_own(dtype):
    def f(xp, large, pairs):
        small = [(a @ b, xp.take(a, np.array([1, 0, 1]), axis=0)[:, 1:] - a[-1, :-1]) for a, b in pairs]
        return [large @ large, *itertools.chain(*small)]

    rng = np.random.default_rng(1)
    sides = itertools.product((2, 3, 5, 8), (2, 3), (2, 4, 7))
    pairs = [tuple(rng.standard_normal(s).astype(dtype) for s in ((m, k), (k, n))) for m, k, n in sides]
    large = rng.standard_normal((97, 97)).astype(dtype)
    program = fr.jit(functools.partial(f, fr)).compile(large, pairs)
    assert len(plan_of(program).kernels) < 14
    for found, wanted in zip(program(large, pairs), f(np, large, pairs), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
