"""Branches and loops against plain Python: eager, compiled, interpreted, differentiated and batched."""

import numpy as np
import pytest
from interpreted import interpreted

import ferrule as fr


def branch(x):
    return fr.cond(fr.sum(x) > 0, lambda v: fr.sin(v) * x, lambda v: v * v * np.arange(3.0)[1], x)


def branch_python(x):
    return np.sin(x) * x if x.sum() > 0 else x * x


def grow(x):
    return fr.while_loop(
        lambda s: fr.sum(s[0] * s[0]) < 50, lambda s: (s[0] * 1.3 + s[1], s[1] * x * 0.1), (x, x)
    )[0]


def grow_python(x):
    a, b = x, x
    while (a * a).sum() < 50:
        a, b = a * 1.3 + b, b * x * 0.1
    return a


def running(x):
    last, ys = fr.scan(lambda s, v: (s * fr.cos(v) + v * x[0], s * v), 0.5, x, reverse=True)
    return ys + last


def running_python(x):
    s, ys = 0.5, np.zeros_like(x)
    for i in reversed(range(len(x))):
        s, ys[i] = s * np.cos(x[i]) + x[i] * x[0], s * x[i]
    return ys + s


def swap_and_fill(x):
    def turn(i, state):
        a, b = state
        a[i] = a[i - 1] * b[i] + 1
        return b, a

    a, b = fr.fori_loop(1, x.shape[0], turn, (x, x * 2))
    return a - b * b


def swap_and_fill_python(x):
    a, b = x.copy(), x * 2
    for i in range(1, len(x)):
        a[i] = a[i - 1] * b[i] + 1
        a, b = b, a
    return a - b * b


def nested(x):
    def outer(i, total):
        return fr.fori_loop(
            0, i, lambda j, t: fr.cond(j % 2 == 0, lambda: t + x * x[j], lambda: t * 0.9), total
        )

    return fr.fori_loop(0, x.shape[0], outer, x)


def nested_python(x):
    total = x
    for i in range(len(x)):
        for j in range(i):
            total = total + x * x[j] if j % 2 == 0 else total * 0.9
    return total


def masked_in_a_loop(x):
    return fr.fori_loop(0, 3, lambda i, s: s + fr.sum(s[s > 0] ** 2) * 0.1, x)


def masked_in_a_loop_python(x):
    for _ in range(3):
        x = x + (x[x > 0] ** 2).sum() * 0.1
    return x


PAIRS = [
    (f, globals()[f"{f.__name__}_python"])
    for f in (branch, grow, running, swap_and_fill, nested, masked_in_a_loop)
]
each_pair = pytest.mark.parametrize(("fn", "python"), PAIRS, ids=[f.__name__ for f, _ in PAIRS])


def inputs():
    rng = np.random.default_rng(0)
    return [np.array([0.7]), *(rng.standard_normal(n) for n in (2, 5, 11))]


def numeric_jacobian(fn, x, step=1e-6):
    return np.stack([(fn(x + step * e) - fn(x - step * e)) / (2 * step) for e in np.eye(len(x))], -1)


@each_pair
def test_values_with_one_compilation(fn, python):
    compiled = fr.jit(fn, shapes={"x": "n"})
    for x in inputs():
        for got in (fn(fr.asarray(x)), compiled(x), interpreted(compiled.compile(x), x)[0]):
            np.testing.assert_allclose(got, python(x), rtol=1e-12)
    assert compiled.stats.compilations == 1


@each_pair
def test_derivatives(fn, python):
    def loss(x):
        return fr.sum(fr.sin(fn(x)))

    gradient = fr.jit(fr.grad(loss), shapes={"x": "n"})
    tangent = fr.jit(lambda x: fr.jvp(fn, (x,), (x * x,))[1], shapes={"x": "n"})
    for x in inputs()[:3]:
        jacobian = numeric_jacobian(python, x)
        for got in (gradient(x), fr.grad(loss)(x)):
            np.testing.assert_allclose(got, np.cos(python(x)) @ jacobian, rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(tangent(x), jacobian @ (x * x), rtol=1e-5, atol=1e-7)
    second = numeric_jacobian(lambda v: np.asarray(gradient(v)), x)
    np.testing.assert_allclose(fr.jit(fr.hessian(loss))(x), second, rtol=1e-4, atol=1e-5)
    twice_reversed = fr.grad(lambda v: fr.sum(fr.grad(loss)(v)))
    np.testing.assert_allclose(twice_reversed(x), second.sum(0), rtol=1e-4, atol=1e-5)
    assert gradient.stats.compilations == 1


@pytest.mark.parametrize(("fn", "python"), PAIRS[:-1], ids=[f.__name__ for f, _ in PAIRS[:-1]])
def test_batches_whose_members_go_different_ways(fn, python):
    xs = np.random.default_rng(1).standard_normal((5, 4)) * [[1], [0.1], [-3], [1], [9]]
    gradient = fr.grad(lambda x: fr.sum(fn(x)))
    for wrap in (lambda f: f, fr.jit):
        np.testing.assert_allclose(wrap(fr.vmap(fn))(xs), [python(x) for x in xs], rtol=1e-12)
        np.testing.assert_allclose(
            wrap(fr.vmap(gradient))(xs), [np.asarray(gradient(x)) for x in xs], rtol=1e-10
        )
    summed = fr.grad(lambda batch: fr.sum(fr.vmap(fn)(batch)))
    np.testing.assert_allclose(summed(xs), [np.asarray(gradient(x)) for x in xs], rtol=1e-10)


def test_no_turns():
    empty = fr.jit(lambda x: fr.scan(lambda s, v: (s + v, v), fr.ones(2), x), shapes={"x": "n 2"})
    last, ys = empty(np.zeros((0, 2)))
    assert (last.tolist(), ys.shape) == ([1, 1], (0, 2))
    assert fr.jit(lambda n: fr.fori_loop(5, n, lambda i, s: s + i, 0))(2).item() == 0


def test_a_python_number_as_state_takes_the_dtype_of_the_body():
    total = fr.scan(lambda s, v: (s + v, None), 0, np.ones(3, np.float32))[0]
    assert (total.dtype, total.item()) == (fr.float32, 3)


def test_only_the_branch_taken_can_fail():
    lookup = fr.jit(lambda x, i: fr.cond(i < 5, lambda: x[i], lambda: -1.0))
    assert lookup(np.arange(3.0), np.int64(7)).item() == -1
    with pytest.raises(IndexError, match="index 4 is out of range for an axis of size 3"):
        lookup(np.arange(3.0), np.int64(4))


def test_a_loop_updates_its_state_in_place():
    text = fr.jit(lambda x: fr.scan(lambda s, v: (s + v, s), 0.0, x)).explain(np.ones(9))
    assert "copy" not in text[text.index("for ?turn") : text.index("kernels (")]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda s: s[:2], fr.errors.ShapeError),
        (lambda s: s > 0, fr.errors.DTypeError),
        (lambda s: (s, s), fr.errors.ArgumentError),
    ],
)
def test_the_state_must_keep_its_form(body, error):
    with pytest.raises(error):
        fr.while_loop(lambda s: s[0] < 0, body, fr.ones(3))


def test_the_gradient_of_indexing_in_a_loop_touches_no_whole_array():
    gradient = fr.jit(fr.grad(lambda x: fr.fori_loop(1, 50, lambda i, s: s * 0.5 + x[i] * x[i - 1], 0.0)))
    x = np.arange(50.0)
    weights = 0.5 ** np.arange(48, -1, -1)
    np.testing.assert_allclose(gradient(x), np.r_[weights * x[1:], 0] + np.r_[0, weights * x[:-1]])
    text = gradient.explain(x)
    assert "f64[50] in slot" not in text[text.rindex("for ?turn") : text.index("kernels (")].split("\n  $")[0]


def test_a_compiled_scan_over_no_rows_at_a_fixed_size():
    def total(start, xs):
        return fr.scan(lambda s, v: (s * v, s), start, xs)

    last, ys = fr.jit(total)(2.0, np.zeros(0))
    assert (last.item(), ys.shape) == (2, (0,))
    assert fr.jit(fr.grad(lambda start, xs: total(start, xs)[0]))(2.0, np.zeros(0)).item() == 1


@pytest.mark.parametrize("wrap", [lambda f: f, fr.jit], ids=["eager", "compiled"])
def test_the_counter_of_a_loop_is_weak_like_that_of_range(wrap):
    def weighted(x, n):
        return fr.fori_loop(0, n, lambda i, s: s + x[i] * i + fr.sum(x[:i]) / (i + 1), 0.0)

    x = np.array([1, 2, 6], np.float32)
    for n in (3, fr.asarray(3)):
        result = wrap(weighted)(fr.asarray(x), n)
        assert (result.dtype, result.item()) == (fr.float32, 15.5)


@pytest.mark.parametrize("wrap", [lambda f: f, fr.jit], ids=["eager", "compiled"])
def test_a_counter_that_outgrows_the_dtype_it_meets_raises(wrap):
    last = wrap(lambda x, n: fr.fori_loop(0, n, lambda i, s: x + i, x))
    assert last(fr.zeros((), fr.int8), 128).item() == 127
    with pytest.raises(fr.errors.NumberOverflowError, match="128"):
        last(fr.zeros((), fr.int8), 129)


def test_a_scan_over_a_fixed_length_of_zero():
    last, ys = fr.jit(lambda x: fr.scan(lambda s, v: (s + v, s), 1.5, x), shapes={"x": "0"})(np.zeros(0))
    assert (last.item(), ys.shape) == (1.5, (0,))


def test_an_empty_constant_as_state():
    compiled = fr.jit(lambda n: fr.fori_loop(0, n, lambda i, s: s + 1, fr.zeros((0, 2))))
    assert [compiled(n).shape for n in (0, 3)] == [(0, 2)] * 2
