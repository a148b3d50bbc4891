import mpmath as mp
import numpy as np
import pytest
import scipy.special
import standard

import ferrule as fr

#: The error that each function must keep to, in ULP.
BOUNDS = {
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "acos", "atan"], 2),
    **dict.fromkeys(["sinh", "cosh", "asin", "asinh", "acosh", "atanh", "atan2"], 2.5),
    **dict.fromkeys(["tan", "tanh", "erf"], 3.5),
    "hypot": 1.25,
    "pow": 1,
}

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def compiled(name, *args):
    return np.asarray(fr.jit(getattr(fr, name))(*args))


def combinations(values, arity):
    return [axis.ravel() for axis in np.meshgrid(*[values] * arity)]


def around(centres, dtype, reach):
    """Each centre, and the `reach` floats on either side of it."""
    signed = f"int{np.finfo(dtype).bits}"
    steps = np.arange(-reach, reach + 1, dtype=signed)
    return (np.array(centres, dtype).view(signed)[:, None] + steps).view(dtype).ravel()


@pytest.mark.parametrize("name", BOUNDS)
def test_error_is_within_its_bound(name, dtype, accuracy):
    error, where = accuracy.worst(name, dtype, 100_000 if dtype == "float32" else 2_000)
    assert error <= BOUNDS[name], where


def test_the_measure_sees_errors(dtype, accuracy):
    x = np.array([2.25, 2.25, 2.25, -1, -1], dtype)
    got = np.array([1.5, 1.5 + 3 * np.finfo(dtype).eps, np.nan, np.nan, 1], dtype)
    assert accuracy.ulps("sqrt", [x], got).tolist() == [0, 3, np.inf, 0, np.inf]


@pytest.mark.parametrize("name", BOUNDS)
def test_special_values_are_numpys(name, dtype, accuracy, edges, assert_same):
    args = combinations(edges(dtype), accuracy.ARITY[name])
    expected = (scipy.special.erf if name == "erf" else getattr(np, name))(*args)
    got = compiled(name, *args)
    assert_same(got, expected, args, ulps=4)
    exact = np.isin(args, [0, np.inf, -np.inf]).all(axis=0) & np.isin(expected, [0, 1, -1])
    assert_same(got[exact], expected[exact], args)


@pytest.mark.parametrize("name", ["exp", "expm1", "sinh", "cosh"])
def test_overflow_and_underflow_begin_at_the_right_float(name, dtype, accuracy):
    info = np.finfo(dtype)
    exponents = [info.maxexp, info.maxexp + 1, info.maxexp - info.nmant - 2, info.minexp]
    exponents += [info.minexp - info.nmant - k for k in (0, 1, 1.5, 2)]
    x = around(np.log(2) * np.array(exponents), dtype, 20)
    assert accuracy.ulps(name, [x], compiled(name, x)).max() <= BOUNDS[name]


def test_exp_of_a_masked_score_is_zero(dtype):
    assert not compiled("exp", np.array([-np.inf, np.finfo(dtype).min, -1e9, -1e4, -750], dtype)).any()


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturation_reaches_one_and_never_passes_it(name, dtype):
    x = np.linspace(0, 25, 500_000, dtype=dtype)
    got = compiled(name, x)
    assert got.max() == 1
    assert (got[x > 20] == 1).all()
    assert np.array_equal(compiled(name, -x), -got)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_nearest_to_a_multiple_of_a_right_angle(name, dtype, accuracy):
    """For each exponent, continued fractions give the float at which reduction cancels the most."""
    info, angles = np.finfo(dtype), []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant, 1 if dtype == "float32" else 3):
            rest, before, best = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while (following := int(1 / rest) * best + before) < 2 ** (info.nmant + 1):
                rest, before, best = mp.frac(1 / rest), best, following
            angles.append(np.ldexp(float(best), exponent))
    x = np.array(angles, dtype)
    assert accuracy.ulps(name, [x], compiled(name, x)).max() <= BOUNDS[name]


@pytest.mark.parametrize("name", ["exp", "log", "sin", "hypot", "pow", "remainder"])
def test_a_lane_on_the_rare_path_leaves_its_neighbours_alone(name, dtype, edges, assert_same):
    arity = 1 if name in ("exp", "log", "sin") else 2
    plain = list(np.random.default_rng(0).uniform(0.1, 9, (arity, 3 * len(edges(dtype)))).astype(dtype))
    mixed = [arg.copy() for arg in plain]
    mixed[0][::3] = edges(dtype)
    assert_same(compiled(name, *mixed)[1::3], compiled(name, *plain)[1::3], [arg[1::3] for arg in plain])


def test_logarithms_of_exact_powers_are_exact(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    assert np.array_equal(compiled("log2", np.ldexp(1.0, twos).astype(dtype)), twos)
    tens = range(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    assert np.array_equal(compiled("log10", np.array([float(f"1e{k}") for k in tens], dtype)), tens)


def test_powers_that_a_float_can_hold_are_exact(dtype):
    info = np.finfo(dtype)
    limit = 2 ** (info.nmant + 1)
    cases = [(b, n, b**n) for b in range(-3000, 3000) for n in range(54) if abs(b) ** n < limit]
    cases += [(b**4, n / 4, b**n) for b in range(1, 64) for n in range(12) if b**n < limit]
    cases += [(2, n, 2.0**n) for n in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(b * 2.0**k, 3, b**3 * 2.0 ** (3 * k)) for b in range(1, 256) for k in (-49, -30, 30)]
    cases += [(10, n, 10**n) for n in range(23) if 5**n < limit]
    any_float = np.random.default_rng(0).integers(2 ** (info.bits - 2), size=20_000) * 2 + 1
    cases += [(x, 1, x) for x in any_float.astype(f"uint{info.bits}").view(dtype) if np.isfinite(x)]
    base, exponent, expected = np.array(cases, float).astype(dtype).T.copy()
    assert np.array_equal(compiled("pow", base, exponent), expected)


@pytest.mark.parametrize("name", ["remainder", "floor_divide", "nextafter"])
def test_arithmetic_has_numpys_bits(name, dtype, accuracy, edges, assert_same):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    divisors = accuracy.reals(rng, dtype, 50_000)
    multiples = divisors * np.round(2 ** rng.uniform(0, info.nmant + 4, len(divisors))).astype(dtype)
    subnormals = rng.integers(1, 2**info.nmant, len(divisors)).astype(f"uint{info.bits}").view(dtype)
    pairs = [
        combinations(edges(dtype), 2),
        accuracy.arguments("atan2", dtype, 100_000),
        (multiples, divisors),
        (divisors, subnormals),
    ]
    args = [np.concatenate(column) for column in zip(*pairs, strict=True)]
    assert_same(compiled(name, *args), getattr(standard, name)(*args), args)
