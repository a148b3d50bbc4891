"""What the tests of narrow dtypes share. Their oracle is ml_dtypes."""

import ml_dtypes
import numpy as np
from numpy.testing import assert_array_equal

import ferrule as fr

FLOATS = [dtype for dtype in fr.dtypes.EXTENDED if dtype.kind == "f"]
SIGNED_FLOATS = [dtype for dtype in FLOATS if dtype is not fr.float8_e8m0fnu]
INTEGERS = [fr.int4, fr.uint4, fr.uint1]
PACKED = [*INTEGERS, fr.float4_e2m1fn, fr.float6_e2m3fn, fr.float6_e3m2fn]


def oracle(dtype):
    return np.dtype(getattr(ml_dtypes, dtype.name, dtype.name))


def every(dtype):
    """Each of its codes, in order."""
    return np.arange(1 << dtype.bits).astype(f"u{oracle(dtype).itemsize}").view(oracle(dtype))


def converted(x, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(oracle(dtype))


def wide(x):
    return converted(x, fr.float64)


def both_ways(function, *args):
    arrays = [fr.asarray(arg) for arg in args]
    return [function(*arrays), fr.jit(function)(*arrays)]


def assert_gives(function, args, wanted, zeros=True):
    """Eagerly and compiled. Packed results leave as `float32`: packing is slow to compile, and has its own tests."""

    def unpacked(*arrays):
        results = function(*arrays)
        assert [x.dtype.numpy for x in results] == [want.dtype for want in wanted]
        return [x.astype(fr.float32) if x.dtype in PACKED else x for x in results]

    for results in both_ways(unpacked, *args):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, converted(want, got.dtype), zeros)


def assert_same(got, want, zeros=True):
    """Equal bit for bit, but for which NaN it is, and without `zeros`, which zero."""
    got = np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = wide(got), wide(want)
    assert_array_equal(got, want)
    if zeros:
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))
