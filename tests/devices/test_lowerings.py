"""The primitives that have GPU kernels of their own, against NumPy, at sizes on both sides of each boundary.

They run on each device, and in the interpreter, which checks every index and watches for races.
"""

import numpy as np
import pytest
from gpu_plans import MACHINES, run

import ferrule as fr


def on_device(device, fn, shapes=None):
    """`fn` as a function of NumPy arrays that gives a list of them."""
    compiled = fr.jit(fn, shapes=shapes)

    def call(*args):
        results = compiled(*(fr.asarray(x).to_device(device) for x in args))
        return [np.asarray(x.to_device("cpu")) for x in results]

    return call


def watched(machine, fn, shapes=None):
    compiled = fr.jit(fn, shapes=shapes)
    return lambda *args: run(compiled, args, MACHINES[machine], watch=True)


def keys(shape, dtype):
    """With many ties, and every value that an order treats specially."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        special = np.array([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    plain = rng.integers(-300, 300, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(special, shape), plain)


def assert_same_bits(got, expected, note=""):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), note
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (got, expected)), err_msg=str(note))


def sorts(descending):
    return lambda x: (fr.sort(x, descending=descending), fr.argsort(x, descending=descending))


def check_sorts(call, x, descending):
    order = np.argsort((-x if x.dtype.kind == "f" else ~x) if descending else x, kind="stable")
    values, positions = call(x)
    assert_same_bits(positions, order, x.shape)
    assert_same_bits(values, np.take_along_axis(x, order, -1), x.shape)


@pytest.mark.parametrize(
    ("dtype", "descending"), [("float32", False), ("float64", True), ("uint64", False), ("bool", True)]
)
def test_sort(device, dtype, descending):
    call = on_device(device, sorts(descending), {"x": "m n"})
    short = [(0, 5), (3, 0), (1, 1), (300, 1), (700, 3), (90, 9), (11, 100), (3, 513), (2, 1024), (2, 1025)]
    for shape in [*short, (2, 2048), (3, 2049), (1, 4096), (2, 6145), (1, 70001)]:
        check_sorts(call, keys(shape, dtype), descending)


@pytest.mark.parametrize(("machine", "shape"), [("wide", (30, 70)), ("plain", (1, 2100))])
def test_sort_has_no_races(machine, shape):
    check_sorts(watched(machine, sorts(True), {"x": "m n"}), keys(shape, "float32"), True)


def searches(table, values):
    return [fr.vmap(lambda t, v, s=side: fr.searchsorted(t, v, side=s))(table, values) for side in SIDES]


SIDES = ("left", "right")


def check_searches(call, rows, length, count):
    table, values = np.sort(keys((rows, length), "float32")), keys((rows, count), "float32")
    for side, got in zip(SIDES, call(table, values), strict=True):
        expected = [np.searchsorted(t, v, side) for t, v in zip(table, values, strict=True)]
        assert_same_bits(got, np.array(expected, np.int64).reshape(rows, count), (rows, length, count))


def test_search(device):
    call = on_device(device, searches, {"table": "m n", "values": "m k"})
    for sizes in [(0, 3, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (300, 7, 1), (3, 1024, 257), (1, 70001, 999)]:
        check_searches(call, *sizes)


def test_search_stays_in_bounds():
    check_searches(watched("wide", searches), 7, 13, 41)
