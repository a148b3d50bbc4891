"""float16 is stored in 16 bits, computes in float32, and rounds after each operation."""

import numpy as np
import processes
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr

EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
SHUFFLED = np.random.default_rng(0).permutation(EVERY)


def both_ways(function, *args):
    return [function(*map(fr.asarray, args)), fr.jit(function)(*args)]


def assert_same(got, want):
    got = np.asarray(got)
    assert_array_equal(got, want, strict=True)
    assert_array_equal(np.signbit(got)[~np.isnan(got)], np.signbit(want)[~np.isnan(want)])


def test_arithmetic_is_numpys_on_every_code():
    def arithmetic(xp, a, b):
        chain = (a + b) * a - b / 3
        return chain, xp.sqrt(a), xp.nextafter(a, b), xp.where(a < b, -a, 0.1), xp.floor(a), a % b, xp.sort(b)

    with np.errstate(all="ignore"):
        wanted = arithmetic(np, EVERY, SHUFFLED)
    for results in both_ways(lambda a, b: arithmetic(fr, a, b), EVERY, SHUFFLED):
        for got, want in zip(results, wanted, strict=True):
            assert_array_equal(np.asarray(got), want, strict=True)


def test_math_functions_are_within_one_step():
    x = EVERY[np.abs(EVERY) < 10]
    wanted = [f(x.astype(np.float64)).astype(np.float16) for f in (np.exp, np.sin, lambda x: x**3)]
    for results in both_ways(lambda x: (fr.exp(x), fr.sin(x), x**3), x):
        for got, want in zip(results, wanted, strict=True):
            assert got.dtype is fr.float16
            assert np.all(np.abs(np.asarray(got) - want) <= np.abs(np.spacing(want)))


def test_a_double_is_rounded_once():
    """Beside a tie, a first rounding to float32 would land on it."""
    low, high = (EVERY[start : 0x7BFF + start].astype(np.float64) for start in (0, 1))
    ties = np.append((low + high) / 2, 65520)
    x = np.concatenate([np.nextafter(ties, 0), ties, -np.nextafter(ties, np.inf), [1e300, 1e-300, np.nan]])
    with np.errstate(over="ignore"):
        want = x.astype(np.float16)
    assert_array_equal(want[: len(low)], low)
    for got in both_ways(lambda x: x.astype(fr.float16), x):
        assert_same(got, want)


def test_casts_with_integers_saturate_and_overflow():
    x = np.array([-np.inf, -65504, -1.5, np.nan, 200.75, 65504, np.inf], np.float16)
    n = np.array([2049, 2051, 65519, 65520, -(2**62)])
    for small, wide, back in both_ways(lambda x, n: (x.astype("i1"), x.astype("i4"), n.astype("f2")), x, n):
        assert small.tolist() == [-128, -128, -1, 0, 127, 127, 127]
        assert wide.tolist() == [-(2**31), -65504, -1, 0, 200, 65504, 2**31 - 1]
        assert back.tolist() == [2048, 2052, 65504, np.inf, -np.inf]


def test_sums_and_products_accumulate_in_float32():
    """In float16 these sums would stall, and the count and the squares would overflow."""
    x = np.random.default_rng(1).uniform(0, 0.9, (70_000, 2)).astype(np.float16)

    def totals(xp, x):
        return x.sum(0), x.T @ x, xp.vecdot(x, x, axis=0), x.mean(), (x * 1024).std(), x.max(0), x.cumsum(0)

    for results in both_ways(lambda x: totals(fr, x), x):
        for got, want in zip(results, totals(np, x.astype(np.float64)), strict=True):
            assert got.dtype is fr.float16
            assert_allclose(np.asarray(got, np.float64), want, rtol=2**-10)


def test_loops_indexing_and_derivatives():
    def loss(w):
        y = fr.fori_loop(0, 2, lambda i, y: fr.tanh(y * w), w)
        return fr.sum(y[fr.asarray([0, 0, 2])]) + fr.sum(w[w > 1])

    w = np.array([0.5, 1.5, -0.75], np.float16)
    wide = w.astype(np.float64)
    want = [(loss(fr.asarray(wide + h)) - loss(fr.asarray(wide - h))).item() / 2e-6 for h in np.eye(3) * 1e-6]
    for got in both_ways(fr.grad(loss), w):
        assert got.dtype is fr.float16
        assert_allclose(np.asarray(got), want, rtol=4e-3)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
def test_files_keep_every_bit(tmp_path, name):
    fr.save(tmp_path / name, {"w": EVERY})
    assert np.asarray(fr.load(tmp_path / name)["w"]).tobytes() == EVERY.tobytes()


def test_a_processor_without_half_conversions_gives_the_same():
    script = """
        import platform
        if platform.machine() == "x86_64":
            os.environ["FERRULE_CPU"] = "x86-64-v2"
        np.seterr(all="ignore")
        halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
        floats = (np.arange(1 << 20, dtype=np.uint32) << 12).view(np.float32)
        floats = np.concatenate([floats, np.nextafter(floats, 0), np.nextafter(floats, np.inf)])
        got = fr.jit(lambda h, f: (h.astype("f4"), f.astype("f2")))(halves, floats)
        wanted = halves.astype("f4"), floats.astype("f2")
        report([np.array_equal(a, b, equal_nan=True) for a, b in zip(got, wanted)])
    """
    assert processes.run(script) == [True, True]


def test_nextafter_steps_from_one_zero_to_the_other():
    zeros = np.float16([0.0, -0.0])
    for step in (fr.nextafter, fr.jit(fr.nextafter)):
        assert np.signbit(np.asarray(step(zeros, -zeros))).tolist() == [True, False]
