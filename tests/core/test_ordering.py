"""Sorting, searching, scans, sets and repetition against NumPy: eager, compiled once, and interpreted."""

import math

import numpy as np
import pytest
from interpreted import interpreted

import ferrule as fr

LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 17, 33, 300, 1001]


def draw(dtype, *shape):
    """Many ties, the extremes, and NaN and zeros of both signs."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind == "c":
        return (rng.integers(-2, 3, shape) + 1j * rng.integers(-2, 3, shape)).astype(dtype)
    odd = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind in "iu" else [0]
    odd += [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype.kind == "f" else []
    usual = rng.integers(-20, 20, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(odd, dtype), shape), usual)


def check(fn, oracle, shapes, cases, rtol=0):
    def listed(*args):
        return tuple(found) if isinstance(found := fn(*args), tuple) else (found,)

    compiled = fr.jit(listed, shapes={"args": shapes})
    for args in cases:
        wanted = tuple(found) if isinstance(found := oracle(*args), tuple) else (found,)
        ways = [listed(*map(fr.asarray, args)), compiled(*args)]
        if max(x.size for x in args) < 20:
            ways.append(interpreted(compiled.compile(*args), *args))
        for results in ways:
            for got, want in zip(map(np.asarray, results), wanted, strict=True):
                if rtol:
                    np.testing.assert_allclose(got, want, rtol, strict=True)
                else:
                    np.testing.assert_array_equal(got, want, strict=True)
    assert compiled.stats.compilations == 1


def python_order(row, descending):
    numbers = [i for i, value in enumerate(row) if not math.isnan(value)]
    rest = [i for i, value in enumerate(row) if math.isnan(value)]
    return sorted(numbers, key=row.__getitem__, reverse=descending) + rest


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "int64", "float32", "float64"])
def test_sorts_are_stable_with_nan_last(dtype, descending):
    def both(x):
        values = fr.sort(x, axis=0, descending=descending)
        return fr.argsort(x, axis=0, descending=descending), values, fr.signbit(fr.astype(values, fr.float64))

    def oracle(x):
        order = (
            np.array([python_order(row, descending) for row in x.T.tolist()], np.int64).reshape(x.T.shape).T
        )
        values = np.take_along_axis(x, order, 0)
        return order, values, np.signbit(values.astype(float))

    check(both, oracle, ["n k"], [(draw(dtype, n, k),) for n in LENGTHS for k in (0, 1, 3)])


def test_every_length_merges():
    check(
        fr.argsort, lambda x: np.argsort(x, stable=True), ["n"], [(draw("int16", n),) for n in range(20, 270)]
    )


def test_complex_numbers_sort_by_their_parts():
    cases = [(draw("complex64", 2, n),) for n in LENGTHS]
    check(
        lambda x: (fr.sort(x), fr.argsort(x)),
        lambda x: (np.sort(x), np.argsort(x, stable=True)),
        ["k n"],
        cases,
    )


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "int16"), ("int64", "float64")])
def test_searchsorted(dtypes, side):
    check(
        lambda a, v: fr.searchsorted(a, v, side=side, sorter=fr.argsort(a)),
        lambda a, v: np.searchsorted(np.sort(a), v, side),
        ["n", "k 2"],
        [(draw(dtypes[0], n), draw(dtypes[1], k, 2)) for n in LENGTHS for k in (0, 1, 9, 400)],
    )


def test_a_batch_searches_a_shared_table_without_repeating_it():
    table, values = np.arange(50.0), draw("float64", 7, 3)
    compiled = fr.jit(fr.vmap(fr.searchsorted, in_axes=(None, 0)), shapes={"x1": "50", "x2": "7 3"})
    np.testing.assert_array_equal(compiled(table, values), np.searchsorted(table, values))
    assert "[7, 50]" not in compiled.explain(table, values)
    tables = table * np.arange(7)[:, None]
    wanted = [np.searchsorted(*pair) for pair in zip(tables, values, strict=True)]
    for search in (fr.vmap(fr.searchsorted), fr.jit(fr.vmap(fr.searchsorted))):
        np.testing.assert_array_equal(search(tables, values), wanted)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float32", "complex128"])
def test_scans(dtype, axis):
    def both(xp, x):
        x = x / 2 if dtype.startswith("c") else x
        with np.errstate(all="ignore"):
            return xp.cumulative_sum(x, axis=axis, include_initial=True), xp.cumprod(x, axis)

    shapes = [(0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (2, 3, 2), (9, 5, 17), (3, 17, 19)]
    cases = [(draw(dtype, *shape),) for shape in shapes]
    check(lambda x: both(fr, x), lambda x: both(np, x), ["a b c"], cases, 1e-6 if dtype[0] in "fc" else 0)


def test_a_long_float32_sum_does_not_drift():
    x = np.full(1 << 20, 0.1, np.float32)
    check(fr.cumsum, lambda x: (np.arange(1, x.size + 1) * float(x[0])).astype(np.float32), ["n"], [(x,)])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float64", "complex64"])
def test_unique(dtype):
    def every(x):
        return *fr.unique_all(x), *fr.unique_counts(x), *fr.unique_inverse(x), fr.unique_values(x)

    def oracle(x):
        values, indices, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
        return values, indices, inverse, counts, values, counts, values, inverse, values

    check(every, oracle, ["n 2"], [(draw(dtype, n, 2),) for n in LENGTHS])
    assert fr.jit(fr.unique_counts)(np.zeros(3)).counts.tolist() == [3]


@pytest.mark.parametrize("dtype", ["int64", "float32", "complex64"])
def test_isin(dtype):
    cases = [(draw(dtype, n, 2), draw(dtype, k)) for n in (0, 1, 50) for k in (0, 1, 30)]
    check(fr.isin, np.isin, ["n 2", "k"], cases)
    assert fr.isin(2, fr.asarray([1, 2]), invert=True).item() is False


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat(axis):
    def every(xp, x, counts):
        return xp.repeat(x, counts, axis), xp.repeat(x, 3, axis), xp.repeat(x, x.shape[0]), xp.repeat(x, [2])

    cases = [(draw("float32", n, n), draw("uint8", n) % 4) for n in (0, 1, 2, 3, 17)]
    check(lambda *args: every(fr, *args), lambda *args: every(np, *args), ["n n", "n"], cases)


@pytest.mark.parametrize("wrap", [lambda f: f, fr.jit])
@pytest.mark.parametrize("counts", [-1, np.array(-1), np.array([3, -1]), np.array([2**62, 2**62])])
def test_a_count_cannot_be_negative(wrap, counts):
    with pytest.raises(fr.Error, match=r"negative|repeated -\d+ times"):
        wrap(fr.repeat)(np.ones(2), counts)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: fr.cumulative_sum(fr.ones((2, 2))), fr.errors.ArgumentError),
        (lambda: fr.sort(fr.asarray(1.0)), fr.errors.AxisError),
        (lambda: fr.searchsorted(fr.ones((2, 2)), 1), fr.errors.RankError),
        (lambda: fr.searchsorted(fr.ones(2), 1, side="middle"), fr.errors.ArgumentError),
        (lambda: fr.searchsorted(fr.ones(2), 1j), fr.errors.DTypeError),
        (lambda: fr.repeat(fr.ones(2), fr.ones(2)), fr.errors.DTypeError),
        (lambda: fr.repeat(fr.ones(2), 1.5), fr.errors.ArgumentError),
        (lambda: fr.repeat(fr.ones(2), [1, 2, 3]), fr.errors.ShapeError),
    ],
)
def test_mistakes(mistake, error):
    with pytest.raises(error):
        mistake()
