import re
import runpy
from pathlib import Path

import differences
import numpy as np
import pytest

import ferrule as fr

ROOT = Path(__file__).parents[2]
tropical, sparse = (runpy.run_path(ROOT / "examples" / name) for name in ("tropical.py", "sparse.py"))
maxplus, spmm = tropical["maxplus"], sparse["spmm"]
rng = np.random.default_rng(0)
modes = pytest.mark.parametrize("mode", [lambda f: f, fr.jit], ids=["eager", "jit"])


@modes
def test_maxplus_and_its_gradient(mode):
    a, b = rng.normal(size=(2, 3, 4)), rng.normal(size=(4, 2))
    mapped = fr.vmap(maxplus, (0, None))
    expected = [[[max(row + column) for column in b.T] for row in matrix] for matrix in a]
    np.testing.assert_array_equal(mode(mapped)(a, b), expected)

    def loss(a, b):
        return fr.sum(mapped(a, b) ** 2)

    for got, want in zip(mode(fr.grad(loss, (0, 1)))(a, b), differences.gradient(loss, (a, b)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-7)
    ties = mode(fr.grad(lambda a: maxplus(a, fr.zeros((2, 1)))[0, 0]))(np.zeros((1, 2)))
    np.testing.assert_array_equal(ties, [[1, 0]])


@modes
def test_spmm_agrees_with_the_dense_product_under_transforms(mode):
    rows, columns = np.array([0, 2, 2, 2]), np.array([1, 0, 3, 3])
    values, dense = rng.normal(size=(2, 4)) + 1j * rng.normal(size=(2, 4)), rng.normal(size=(3, 4, 2)) + 1j

    def transformed(product):
        def loss(values, dense):
            return fr.sum(fr.abs(fr.vmap(lambda x: product(values, x))(dense) + 1) ** 2)

        return fr.vmap(fr.value_and_grad(loss, (0, 1)), (0, None))

    got = mode(transformed(lambda v, x: spmm(v, rows, columns, x, height=3)))(values, dense)
    want = transformed(lambda v, x: fr.scatter_add(fr.zeros((3, 4), v.dtype), (rows, columns), v) @ x)(
        values, dense
    )
    for a, b in zip((got[0], *got[1]), (want[0], *want[1]), strict=True):
        np.testing.assert_allclose(a, b)
    with pytest.raises(fr.errors.ExtensionError):
        mode(lambda v, x: spmm(v, rows, columns, x, height=2))(values[0], dense[0])


def test_the_examples_run_on_one_compilation(capsys):
    tropical["main"](), sparse["main"]()
    printed = capsys.readouterr().out
    assert printed.count("compilations: 1") == 2
    assert [float(x) < 1e-8 for x in re.findall(r"residual is (\S+)", printed)] == [True] * 3


def test_the_manual_runs():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S):
        exec(code, names)
    np.testing.assert_allclose(names["slopes"], [3, 2, 1])
