"""Transforms as users combine them: nested, on trees, with side results, and with arrays that change later."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr

X = np.array([0.5, -1.5, 2.0])


def lazily(fn):
    def run(*args):
        with fr.lazy():
            return fn(*args)

    return run


each_way = pytest.mark.parametrize("wrap", [lambda f: f, fr.jit, lazily], ids=["eager", "jit", "lazy"])

#: Each turns an elementwise function into one, and says how often it differentiates.
LAYERS = [
    (lambda f: fr.grad(lambda x: fr.sum(f(x))), 1),
    (lambda f: lambda x: fr.jvp(f, (x,), (fr.ones_like(x),))[1], 1),
    (lambda f: lambda x: fr.vmap(f)(x[None])[0], 0),
    (lambda f: lambda x: fr.fori_loop(0, 1, lambda i, s: f(s), x), 0),
    (fr.checkpoint, 0),
    (fr.jit, 0),
]


def test_any_order_of_nesting():
    for layers in itertools.product(LAYERS, repeat=3):
        fn, order = (lambda x: fr.exp(2 * x)), sum(order for _, order in layers)
        for layer, _ in layers:
            fn = layer(fn)
        np.testing.assert_allclose(fn(fr.asarray(X)), 2**order * np.exp(2 * X), 1e-14)


@each_way
def test_an_inner_derivative_leaves_the_outer_variable_alone(wrap):
    assert wrap(fr.grad(lambda a: a * fr.grad(lambda b: a + b)(1.0)))(1.0).item() == 1
    assert wrap(fr.grad(lambda a: a * fr.grad(lambda b: a * b)(1.0)))(3.0).item() == 6


@each_way
def test_results_are_arrays_of_their_own(wrap):
    def fn(x):
        first, second = fr.grad(lambda a, b: fr.sum(a + b), (0, 1))(x, x)
        (left, right), _ = fr.jvp(lambda v: (2 * v,) * 2, (x,), (x,))
        first[0] = left[0] = 9
        return second, right

    assert [y.tolist() for y in wrap(fn)(fr.asarray(X))] == [[1, 1, 1], (2 * X).tolist()]


@each_way
def test_a_pullback_ignores_later_assignments(wrap):
    def fn(x):
        x, weights = x + 0, x * 2
        y, pullback = fr.vjp(lambda v: fr.exp(v * v * weights), x)
        x[0] = y[1] = weights[2] = 7
        return pullback(fr.ones(3))[0]

    np.testing.assert_allclose(wrap(fn)(fr.asarray(X)), np.exp(2 * X**3) * 4 * X * X)


@each_way
def test_side_results(wrap):
    def fn(x):
        return {"square": x * x}, {"least": fr.min(x), "name": None}

    def through_vjp(x):
        _, pullback, aux = fr.vjp(fn, x, has_aux=True)
        return pullback({"square": x})[0], aux

    gradient, aux = wrap(through_vjp)(X)
    assert (gradient.tolist(), aux["least"].item()) == ((2 * X * X).tolist(), -1.5)
    jacobian, aux = wrap(fr.jacobian(fn, has_aux=True))(X)
    assert (jacobian["square"].tolist(), aux["least"].item()) == (np.diag(2 * X).tolist(), -1.5)


def test_eager_jacobians_let_python_branch():
    assert fr.jacobian(lambda v: v if v[1] > 0 else -v)(X).tolist() == (-np.eye(3)).tolist()
    assert fr.hessian(lambda v: fr.sum(v**3 if v[0] > 0 else v))(X).tolist() == np.diag(6 * X).tolist()


@each_way
def test_jacobians_through_masks(wrap):
    assert wrap(fr.jacobian(lambda v: v[v > 0]))(X).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert wrap(fr.hessian(lambda v: fr.sum(v[v > 0] ** 3)))(X).tolist() == np.diag([3, 0, 12]).tolist()


@each_way
def test_mixed_derivative_of_a_power_at_exponent_zero(wrap):
    hessian = wrap(fr.hessian(lambda v: v[0] ** v[1]))(np.array([2.0, 0.0]))
    np.testing.assert_allclose(hessian, [[0, 0.5], [0.5, np.log(2) ** 2]])


@each_way
def test_a_checkpoint_whose_size_depends_on_data(wrap):
    positive_squares = fr.checkpoint(lambda v: v[v > 0] ** 2)
    assert wrap(fr.grad(lambda v: fr.sum(positive_squares(v))))(X).tolist() == [1, 0, 4]


@each_way
def test_a_result_that_the_batch_shares(wrap):
    mapped, shared = wrap(fr.vmap(lambda a, b: (a * b, -b), (0, None), (1, None)))(X[:2], X)
    assert (mapped.tolist(), shared.tolist()) == (np.outer(X, X[:2]).tolist(), (-X).tolist())


@pytest.mark.parametrize(
    ("mistake", "way_out"),
    [
        (lambda: fr.vmap(fr.multiply)(X, 2.0), "None in in_axes"),
        (lambda: fr.vmap(fr.sin, 0, None)(X), "give it an axis"),
        (lambda: fr.grad(fr.sum, has_aux=True)(X), "leave has_aux out"),
        (lambda: fr.grad(lambda x: (fr.sum(x), x))(X), "has_aux=True"),
        (lambda: fr.jvp(fr.custom_jvp(lambda v: v[v > 0]), (X,), (X,)), "fr.where"),
    ],
)
def test_mistakes(mistake, way_out):
    with pytest.raises(fr.Error) as caught:
        mistake()
    assert (way_out in caught.value.fix, caught.value.site.file) == (True, __file__)


@each_way
def test_a_scan_cannot_have_a_negative_length(wrap):
    with pytest.raises(ValueError, match="negative"):
        wrap(lambda n: fr.scan(lambda s, _: (s + 1, s), 0, length=n))(-1)


def test_the_examples_in_the_manual_run():
    names, text = {}, (Path(__file__).parents[2] / "docs" / "derivatives.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    np.testing.assert_allclose(names["w"], [0.8**10] * 3)
    assert names["total"] == pytest.approx(np.tanh(np.arange(8.0) * 2).sum() + 8)
    assert fr.grad(lambda x: 5 * names["clipped"](names["softplus"](x)))(0.0).item() == 0.5
