"""Every code, and every tie between two codes, against ml_dtypes."""

import numpy as np
import pytest
from narrow import FLOATS, INTEGERS, assert_same, both_ways, converted, every, wide

import ferrule as fr


def boundaries(dtype, source):
    """Each value, each tie, the neighbours of both in `source`, and what lies beyond the format."""
    values = np.unique(wide(every(dtype)))
    values = values[np.isfinite(values)]
    step = values[-1] - values[-2]
    values = np.concatenate([values, [values[-1] + step, values[-1] + 2 * step]])
    tiny, huge = np.finfo(source).smallest_subnormal, np.finfo(source).max
    points = [values, (values[:-1] + values[1:]) / 2, values / 2, [0, tiny, huge, np.inf, np.nan]]
    with np.errstate(over="ignore"):
        x = np.concatenate(points).astype(source)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.concatenate([x, -x])


def codes(x):
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_every_code_decodes(dtype):
    targets = (fr.float32, fr.float64, fr.float16, fr.bfloat16, fr.float8_e4m3fn)
    x = every(dtype)
    for results in both_ways(lambda x: [x.astype(to) for to in (*targets, fr.bool)], x):
        for got, to in zip(results, targets, strict=False):
            assert_same(got, converted(wide(x), to))
        assert_same(results[-1], wide(x) != 0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_tie_rounds_once(dtype):
    noise = np.random.default_rng(0).integers(0, 1 << 32, 50_000, np.uint32).view(np.float32)
    inputs = [boundaries(dtype, np.float32), boundaries(dtype, np.float64), noise, every(fr.float16)]
    for results in both_ways(lambda *xs: [x.astype(dtype) for x in xs], *inputs):
        for got, x in zip(results, inputs, strict=True):
            assert got.dtype is dtype
            np.testing.assert_array_equal(codes(got), codes(converted(x, dtype)))


def test_a_wide_integer_is_rounded_once():
    """Beside a tie, a first rounding to float32 or float64 would land on it."""
    offsets = np.array([-1, 0, 1])
    long, short = 2**60 + 2**52 + offsets, (2**30 + 2**22 + offsets).astype(np.int32)
    inputs = [long, -long, long.astype(np.uint64), short, np.array([2**63 - 1, -(2**63), 0])]
    up = np.array([1, 1, 1 + 2**-7])
    wanted = [up * 2**60, up * -(2**60), up * 2**60, up * 2**30, [2.0**63, -(2.0**63), 0]]
    for results in both_ways(lambda *xs: [x.astype(fr.bfloat16) for x in xs], *inputs):
        np.testing.assert_array_equal([wide(got) for got in results], wanted)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_floats_saturate(dtype):
    n, x = np.arange(-40, 40), np.array([-np.inf, -9, -1.5, -0.0, np.nan, 0.75, 1.5, 7.9, 15.5, 16, 1e30])
    low, high = wide(every(dtype)).min(), wide(every(dtype)).max()
    for wrapped, clamped in both_ways(lambda n, x: (n.astype(dtype), x.astype(dtype)), n, x):
        assert wrapped.tolist() == ((n - low) % 2**dtype.bits + low).tolist()
        assert clamped.tolist() == np.trunc(np.clip(np.nan_to_num(x), low, high)).tolist()
