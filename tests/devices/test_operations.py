"""Every operation of the kernel IR on a GPU, at the values where languages differ, against NumPy.

FERRULE_TEST_ALL=1 adds the rest of the math library in float64, which lavapipe is slow to compile.
"""

import os

import numpy as np
import pytest
from on_device import REAL, apply_all, assert_like_numpy, awkward_values, conversions_of, operations_on

import ferrule as fr
from ferrule.ir.math import library_function

SOME_FUNCTIONS = ("exp", "log1p", "remainder")


def is_basic(operation):
    return library_function(operation.name, fr.float32) is None


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype.kind != "f"], ids=str)
def test_integers_are_exact(queue, dtype):
    operations = operations_on(dtype) + conversions_of(dtype)
    assert_like_numpy(apply_all(queue, dtype, operations, awkward_values(dtype)), lambda name: 0)


@pytest.mark.parametrize("dtype", [fr.float16, fr.float32, fr.float64], ids=str)
def test_basic_arithmetic_and_casts_are_exact(queue, dtype):
    operations = [row for row in operations_on(dtype, is_basic) if row[0] != "fma"] + conversions_of(dtype)
    assert_like_numpy(apply_all(queue, dtype, operations, awkward_values(dtype)), lambda name: 0)


@pytest.mark.parametrize("dtype", [fr.float32, fr.float64], ids=str)
def test_the_math_library_keeps_its_accuracy(queue, dtype):
    operations = operations_on(dtype, lambda operation: not is_basic(operation))
    if dtype is fr.float64 and not os.environ.get("FERRULE_TEST_ALL"):
        operations = [row for row in operations if row[0] in SOME_FUNCTIONS]
    for start in range(0, len(operations), 5):  # a driver's time grows faster than the shader
        results = apply_all(queue, dtype, operations[start : start + 5], awkward_values(dtype))
        assert_like_numpy(
            results, lambda name: 0 if name in ("remainder", "floor_divide", "nextafter") else 4
        )


@pytest.mark.parametrize("dtype", [fr.float32, fr.float64], ids=str)
def test_fma_keeps_what_a_product_loses(queue, dtype):
    values = np.random.default_rng(0).normal(size=30).astype(dtype.numpy)
    values = np.concatenate([values, 1 / values[:8], np.array([-1] * 8, dtype.numpy)])
    assert_like_numpy(apply_all(queue, dtype, [("fma", dtype, 3)], values), lambda name: 1)


def test_every_half_converts_both_ways(device):
    codes = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = codes.astype(np.float32)
    np.testing.assert_array_equal(
        fr.astype(fr.asarray(codes, device=device), fr.float32).to_device("cpu"), wide
    )
    with np.errstate(all="ignore"):
        ties = (wide[:-1] + wide[1:]) / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        wanted = near.astype(np.float16)
    np.testing.assert_array_equal(
        fr.astype(fr.asarray(near, device=device), fr.float16).to_device("cpu"), wanted
    )


def test_a_driver_cannot_reassociate_or_fuse(device):
    def cancelling(x, y):
        return (x + y) - y, (x + 1e20) - 1e20, x * x - x * x, y - y, y * 0, y == y, x * -0.0 + 0.0

    x, y = np.float32([1.1, 3, 1]), np.float32([1e20, np.inf, np.nan])
    with np.errstate(invalid="ignore"):
        wanted = cancelling(x, y)
    found = fr.jit(cancelling)(fr.asarray(x, device=device), fr.asarray(y, device=device))
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(got.to_device("cpu"), want)
    assert not np.signbit(found[-1].to_device("cpu")).any()
