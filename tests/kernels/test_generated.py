"""`FERRULE_VERIFY=prove`, and that it notices a generated kernel or a launch that is slightly wrong."""

import numpy as np
import pytest

import ferrule as fr
from ferrule.ir.parse import parse_kernel
from ferrule.ir.prove import generated
from ferrule.ir.text import format_kernel
from ferrule.ir.verify import Verified

X = np.ones((7, 5), "f4")


@pytest.fixture(autouse=True)
def proving(monkeypatch):
    monkeypatch.setenv("FERRULE_VERIFY", "prove")


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (lambda x: x / fr.sum(x, axis=-1, keepdims=True), None),
        (lambda x: x[1:-1, 2:] + x[2:, 1:-1], {"x": "m n"}),
        (lambda x: fr.tanh(x.T @ x), {"x": "m n"}),
    ],
)
def test_generated_kernels_are_proved_on_request(fn, shapes, recwarn):
    fr.jit(fn, shapes=shapes)(X)
    assert not recwarn


def test_one_that_indexes_by_data_is_not():
    with pytest.warns(RuntimeWarning, match="isn't proved"):  # its indices are checked by another kernel
        fr.jit(lambda x, i: fr.take(x, i, axis=0))(X, np.arange(3))


def test_a_product_that_is_slightly_wrong_is_not(monkeypatch):
    launches, unproved = [], generated.unproved
    monkeypatch.setattr(generated, "unproved", lambda *launch: launches.append(launch))
    fr.jit(lambda a, b: a @ b, shapes={"a": "m 32"})(np.ones((7, 32), "f4"), np.ones((32, 32), "f4"))
    [(kernel, scalars, groups, (left, right, out))] = launches
    assert unproved(kernel, scalars, groups, (left, right, out)) is None
    assert "b0" in unproved(kernel, scalars, groups, (left - 1, right, out))
    text = format_kernel(kernel.kernel).replace("id(group)", "0")
    assert "race" in unproved(Verified(parse_kernel(text)), scalars, groups, (left, right, out))
