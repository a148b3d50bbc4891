"""The promises about arithmetic, in eager mode and in compiled code."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr

rng = np.random.default_rng(0)
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


@pytest.fixture(params=["eager", "fixed", "symbolic"])
def run(request):
    def call(fn, *args):
        if request.param == "eager":
            return fn(*map(fr.asarray, args))
        shapes = [[f"n{i}_{axis}" for axis in range(x.ndim)] for i, x in enumerate(args)]
        return fr.jit(lambda *xs: fn(*xs), shapes={"xs": shapes} if request.param == "symbolic" else None)(
            *args
        )

    return call


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1 << 22,), 0),
        ((1 << 21, 2), 0),
        ((2, 1 << 21), 1),
        ((1 << 17, 32), 0),
        ((1 << 20, 2, 2), (0, 2)),
        ((2, 1 << 20, 2), 1),
        ((1 << 21, 2), None),
        ((16,) * 5, None),
        ((30, 30, 30, 30, 2), (0, 1, 2, 3)),
    ],
)
def test_long_float32_sums_do_not_drift(run, shape, axis):
    x = np.full(shape, 0.1, "f4")
    assert_allclose(run(lambda x: fr.sum(x, axis=axis), x), x.sum(axis, "f8"), rtol=1e-5)


def test_a_long_float32_dot_product_does_not_drift(run):
    x = np.full(1 << 22, 0.1, "f4")
    assert_allclose(run(lambda x: x @ x, x), x.size * float(x[0]) ** 2, rtol=1e-5)


def test_products_are_rounded_before_they_are_added(run):
    u = rng.standard_normal(67)
    for x in (u, u.astype("f4")):
        assert_array_equal(run(lambda u, v: u * u - v * v, x, x.copy()), np.zeros_like(x))


def test_nothing_is_simplified_that_nan_or_a_signed_zero_would_notice(run):
    def fn(x):
        return x * 0, x + 0.0, x - x, x / x, 0 - x, (x + 1e30) - 1e30, x / 3, x == x

    x = np.array([np.nan, np.inf, -0.0, 0.0, -1.0, 5.0, 5e-324])
    with np.errstate(all="ignore"):
        for got, want in zip(run(fn, x), fn(x), strict=True):
            assert repr(got.tolist()) == repr(want.tolist())


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u2", "u8"])
def test_integer_division_never_signals(run, dtype):
    def fn(a, b):
        return a // b, a % b, a // 0, a % 0, a / 2 // 0.0, a / 2 % 0.0, a << b, a >> b

    info = np.iinfo(dtype)
    values = np.array([0, 1, -1, 7, -7, info.bits], "i8").astype(dtype)
    a, b = np.array(list(itertools.product([*values, info.min, info.max], repeat=2)), dtype).T
    with np.errstate(all="ignore"):
        for got, want in zip(run(fn, a, b), fn(a, b), strict=True):
            assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_saturate_as_integers(run, dtype):
    x = np.array(
        [np.nan, np.inf, -np.inf, 1.9, -1.9, -0.5, 127.5, 256, 2.0**31, 2.0**63, -(2.0**63), 2.0**64], dtype
    )
    for got, target in zip(run(lambda x: [fr.astype(x, t) for t in INTEGERS], x), INTEGERS, strict=True):
        info = np.iinfo(target)
        assert got.tolist() == [0 if v != v else int(min(max(v, info.min), info.max)) for v in x.tolist()]


def test_a_cast_always_rounds(run):
    x = np.array([0.1, 1e300, 1e-300])
    assert run(lambda x: fr.astype(fr.astype(x, fr.float32), fr.float64), x).tolist() == [
        float(np.float32(0.1)),
        np.inf,
        0,
    ]


def test_nan_propagates_and_ties_take_the_first(run):
    x = rng.integers(0, 3, (37, 41)).astype("f4")
    x[5, 40] = x[5, 7] = x[36, 0] = np.nan
    cases = list(itertools.product(["max", "argmax", "argmin"], [None, 0, 1]))
    results = run(lambda x: [getattr(fr, name)(x, axis=axis) for name, axis in cases], x)
    for got, (name, axis) in zip(results, cases, strict=True):
        assert_array_equal(got, getattr(np, name)(x, axis=axis), strict=True)
