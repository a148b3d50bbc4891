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
    assert len(plan_of(program).kernels) < 30
    np.testing.assert_allclose(program(matrices), chain(np, matrices), atol=1e-11)
