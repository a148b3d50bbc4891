"""Derivatives where finite differences can't tell, or where the obvious formula divides by zero."""

import itertools
import math

import numpy as np
import pytest

import ferrule as fr

pytestmark = pytest.mark.parametrize("wrap", [lambda f: f, fr.jit], ids=["eager", "compiled"])


def product_derivative(x, order):
    """From the definition: the product of the other elements, or 0 if one is taken twice."""
    found = np.zeros((len(x),) * order)
    for taken in itertools.permutations(range(len(x)), order):
        found[taken] = math.prod(np.delete(x, taken))
    return found


def running_derivative(x, order):
    return sum(np.pad(product_derivative(x[:n], order), (0, len(x) - n)) for n in range(1, len(x) + 1))


@pytest.mark.parametrize(
    ("fn", "oracle"), [(fr.prod, product_derivative), (lambda x: fr.sum(fr.cumprod(x)), running_derivative)]
)
def test_zeros_in_products_to_third_order(wrap, fn, oracle):
    def reverse(f):
        return lambda x: fr.vmap(lambda row: fr.vjp(f, x)[1](row)[0])(np.eye(4))

    first = fr.grad(fn)
    orders = wrap(lambda x: (first(x), reverse(first)(x), fr.jacobian(reverse(first))(x)))
    for kept in itertools.product([0, 1], repeat=4):
        x = np.array([2.0, -3.0, 5.0, 7.0]) * kept
        for order, found in enumerate(orders(x), 1):
            np.testing.assert_array_equal(found, oracle(x, order))


def test_high_orders_where_a_tangent_is_zero(wrap):
    def forward(f):
        return lambda x: fr.jvp(f, (x,), (1.0,))[1]

    def every_nesting(x):
        def fn(x):
            return x * x * x + fr.cos(x * x)

        third = [a(b(c(fn)))(x) for a, b, c in itertools.product([fr.grad, forward], repeat=3)]
        return third, fr.grad(fr.grad(fr.grad(fr.grad(fn))))(x)

    third, fourth = wrap(every_nesting)(0.0)
    assert ([x.item() for x in third], fourth.item()) == ([6] * 8, -12)


def test_ties_share_the_derivative(wrap):
    x = np.array([3.0, 1.0, 3.0, 1.0, 1.0, 1.0])
    assert wrap(fr.grad(fr.max))(x).tolist() == [0.5, 0, 0.5, 0, 0, 0]
    assert wrap(fr.grad(fr.min))(x).tolist() == [0, 0.25, 0, 0.25, 0.25, 0.25]
    assert [g.item() for g in wrap(fr.grad(fr.maximum, (0, 1)))(2.0, 2.0)] == [0.5, 0.5]


def test_ties_in_a_sort_keep_their_order(wrap):
    weighted = fr.grad(lambda x: fr.sum(fr.sort(x, descending=True) * fr.arange(4)))
    assert wrap(weighted)(np.array([1.0, 2.0, 1.0, 2.0])).tolist() == [2, 0, 3, 1]


@pytest.mark.parametrize(
    ("branch", "first", "second"),
    [
        (fr.sqrt, 1 / 4, -1 / 32),
        (fr.log, 1 / 4, -1 / 16),
        (lambda x: x / fr.sqrt(x), 1 / 4, -1 / 32),
        (lambda x: x**2.5, 20, 7.5),
        (lambda x: fr.cumprod(fr.sqrt(x)), 1 / 4, -1 / 32),
        (lambda x: fr.prod(fr.stack([fr.sqrt(x), x]), 0), 3, 3 / 8),
        (lambda x: fr.max(fr.stack([fr.sqrt(x), -x]), 0), 1 / 4, -1 / 32),
    ],
)
def test_nan_in_an_unselected_branch_reaches_nothing(wrap, branch, first, second):
    def loss(x):
        return fr.sum(fr.where(x > 0, branch(x), x * x))

    def every_mode(x):
        gradient, ones = fr.grad(loss), fr.ones_like(x)
        twice = fr.grad(lambda v: fr.sum(gradient(v)))(x)
        return gradient(x), fr.jacobian(lambda v: loss(v) * ones)(x)[0], fr.hvp(loss, x, ones), twice

    wanted = [[first, 0, -2]] * 2 + [[second, 2, 2]] * 2
    np.testing.assert_allclose(wrap(every_mode)(np.array([4.0, 0.0, -1.0])), wanted, 1e-14)


def test_kinks_and_corners(wrap):
    def slopes(x):
        kinks = (
            fr.abs,
            lambda v: fr.hypot(v, v),
            lambda v: fr.abs(v * 1j),
            lambda v: v**2.0,
            lambda v: v**0.0,
        )
        return [fr.grad(fn)(x) for fn in (*kinks, lambda v: 0.0 ** (v + 1))]

    assert [g.item() for g in wrap(slopes)(0.0)] == [0] * 6


def test_only_the_last_of_repeated_assignments_counts(wrap):
    def loss(x, values):
        x = x + 0
        x[[1, 0, 1]] = values
        return fr.sum(x * np.array([2.0, 3.0, 5.0]))

    assert [g.tolist() for g in wrap(fr.grad(loss, (0, 1)))(np.ones(3), np.ones(3))] == [[0, 0, 5], [0, 2, 3]]


def test_masks_that_select_nothing_or_everything(wrap):
    gradient = wrap(fr.grad(lambda x: fr.sum(fr.sqrt(x)[x > 0]) + fr.prod(x[x > 9])))
    assert gradient(np.array([-1.0, 0.0])).tolist() == [0, 0]
    assert gradient(np.array([4.0, -1.0])).tolist() == [0.25, 0]
    assert gradient(np.array([16.0, 64.0])).tolist() == [64.125, 16.0625]


def test_a_complex_gradient_points_uphill(wrap):
    assert wrap(fr.grad(lambda z: fr.real(z) * 2 + fr.imag(z) * 3))(1 + 1j).item() == 2 + 3j
    assert wrap(fr.grad(lambda z: fr.real(z * z)))(1 + 2j).item() == 2 - 4j
