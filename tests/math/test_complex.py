import mpmath as mp
import numpy as np
import pytest

import ferrule as fr

UNARY = ["sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"]
UNARY += ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
INF, NAN = np.inf, np.nan

pytestmark = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def both_ways(name, *args):
    function = getattr(fr, name)
    return np.asarray(fr.jit(function)(*args)), np.asarray(function(*args))


def grid(values, dtype):
    return np.array([complex(re, im) for re in values for im in values], dtype)


@pytest.mark.parametrize("name", UNARY)
def test_error_is_small_beside_the_modulus(name, dtype, accuracy):
    error, where = accuracy.worst(name, dtype, 20_000 if dtype == "complex64" else 150)
    assert error <= (5 if name in ("tan", "tanh") else 4), where


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_eager_calls_are_accurate_near_zero(name, dtype, accuracy):
    error, where = accuracy.worst(name, dtype, 20_000 if dtype == "complex64" else 150, compiled=False)
    assert error <= 4, where


@pytest.mark.parametrize("name", UNARY)
def test_cuts_zeros_and_infinities_match_the_reference_in_each_part(name, dtype, edges, assert_same):
    z = grid(edges(np.finfo(dtype).dtype), dtype)
    got, expected = both_ways(name, z)
    # Without a finite angle the standard leaves the sign of a zero or an infinity open.
    angle = z.real if name in ("sin", "cos", "tan") else z.imag
    periodic = name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    open_sign = (periodic & ~np.isfinite(angle)) | np.isnan(z)
    for part in (np.real, np.imag):
        a, b = (np.where(open_sign & (abs(part(w)) != 1), abs(part(w)), part(w)) for w in (got, expected))
        assert_same(a, b, [z], ulps=32)


def test_values_that_the_standard_lists(dtype, assert_same):
    cases = [
        ("expm1", (-0.0, 0), (0, 0)),
        ("expm1", (INF, 0), (INF, 0)),
        ("expm1", (-INF, 1), (-1, 0)),
        ("expm1", (NAN, 0), (NAN, 0)),
        ("log1p", (-1, 0), (-INF, 0)),
        ("log1p", (-2, -0.0), (0, -np.pi)),
        ("log1p", (NAN, INF), (INF, NAN)),
        ("sqrt", (-4, -0.0), (0, -2)),
        ("sqrt", (NAN, -INF), (INF, -INF)),
        ("acos", (0, NAN), (np.pi / 2, NAN)),
        ("acos", (NAN, INF), (NAN, -INF)),
        ("asinh", (NAN, -0.0), (NAN, -0.0)),
        ("atanh", (-0.0, NAN), (-0.0, NAN)),
        ("tanh", (INF, 2.0), (1.0, 0.0)),
        ("tanh", (-INF, -2.0), (-1.0, -0.0)),
        ("tan", (2.0, INF), (0.0, 1.0)),
        ("tanh", (NAN, -0.0), (NAN, -0.0)),
    ]
    for name, argument, result in cases:
        for got in both_ways(name, np.array([complex(*argument)], dtype)):
            parts = got.view(np.finfo(dtype).dtype)
            assert_same(parts, np.array(result, parts.dtype), [[name] * 2, argument], ulps=1)


@pytest.mark.parametrize("name", ["exp", "expm1", "sinh", "cosh"])
def test_a_small_sine_brings_a_huge_exponential_back_into_range(name, dtype):
    info = np.finfo(dtype)
    z = np.array([complex(2.1 * np.log(info.max) - 30, info.smallest_subnormal)], dtype)
    expected = float(getattr(mp, name)(complex(z[0])).imag)
    for got in both_ways(name, z):
        assert got[0].real == INF
        assert got[0].imag == pytest.approx(expected, rel=4 * float(info.eps))


def test_the_error_of_a_power_grows_only_with_its_exponent(dtype):
    rng = np.random.default_rng(0)
    z, w = (rng.normal(0, scale, 600).astype(np.finfo(dtype).dtype).view(dtype) for scale in (3, 2))
    w[::3] = rng.integers(-20, 20, 100)
    with mp.workprec(100):
        exact = np.array([complex(mp.power(complex(a), complex(b))) for a, b in zip(z, w, strict=True)])
    bound = 2 * np.finfo(dtype).eps * (1 + abs(w) + abs(w * np.log(z))) * abs(exact)
    for got in both_ways("pow", z, w):
        assert (abs(got - exact) <= bound).all()


def test_whole_powers_are_exact_and_zero_is_special(dtype):
    huge = float(np.finfo(dtype).max) / 4
    cases = [(1 + 1j, 8, 16), (1j, 99, -1j), (2 - 1j, 5, -38 - 41j), (2j, -2, -0.25), (huge + 1j, -5, 0)]
    cases += [(0, 0, 1), (NAN, 0, 1), (0, 2.5 + 1j, 0), (0, -1, complex(NAN, NAN))]
    z, w, expected = np.array(cases, dtype).T.copy()
    for got in both_ways("pow", z, w):
        np.testing.assert_array_equal(got, expected)
