"""The primitives that have GPU kernels of their own, against NumPy, at sizes on both sides of each boundary.

They run on each device, and in the interpreter, which checks every index and watches for races.
"""

import numpy as np
import pytest
from gpu_plans import MACHINES, run

import ferrule as fr
from ferrule.array.dispatch import apply
from ferrule.graph.scans import recurrence
from ferrule.schedule import gpu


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


def large(device, *cases):
    """For a card only. WebGPU is tested in software, which would take too long."""
    return cases if str(device).startswith("cuda") else ()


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


@pytest.mark.parametrize(("dtype", "descending"), [("float32", False), ("uint64", True), ("bool", False)])
def test_sort(device, dtype, descending):
    call = on_device(device, sorts(descending), {"x": "m n"})
    short = [(0, 5), (3, 0), (1, 1), (300, 1), (700, 3), (90, 9), (11, 100), (3, 513), (2, 1024), (2, 1025)]
    for shape in [
        *short,
        (2, 2048),
        (3, 2049),
        (1, 4096),
        (2, 6145),
        (1, 20001),
        *large(device, (1, 3000001), (5000, 300)),
    ]:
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


def scans(x, a):
    """The derivative of a running product is a recurrence, and that of a running sum runs backwards."""
    product, slope = fr.jvp(lambda a: fr.cumulative_prod(a, axis=1), (a,), (x,))
    total, pull_back = fr.vjp(lambda x: fr.cumulative_sum(x, axis=1), x)
    return total, *pull_back(x), product, slope


def check_scans(call, shape, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    (x, a), drift = rng.standard_normal((2, *shape)), 0.3 / np.sqrt(shape[1] + 1)
    x, a = (
        (x + 1j * a, np.exp(drift * x + 1j * a)) if dtype.kind == "c" else (x, np.exp(drift * a) * np.sign(x))
    )
    given = x.astype(dtype), a.astype(dtype)
    x, a = (v.astype(np.result_type(dtype, float)) for v in given)
    product = np.cumprod(a, 1)
    wanted = np.cumsum(x, 1), np.cumsum(x[:, ::-1], 1)[:, ::-1], product, product * np.cumsum(x / a, 1)
    # Sums and products are rounded once. The slope is made from products that have been rounded.
    for got, expected, slack in zip(call(*given), wanted, (1e-9, 1e-9, 0, 1e-3), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(
            got, expected, 1e-7 + slack / 10, slack * max(shape[1] / 1e4, 1), err_msg=str(shape)
        )


def test_scans(device):
    call = on_device(device, scans, {"x": "m n k", "a": "m n k"})
    empty = [(0, 3, 2), (2, 0, 2), (2, 3, 0)]
    rows = [(1, 1, 1), (700, 3, 1), (9, 101, 1), (2, 1024, 1), (2, 1025, 1), (1, 4096, 1), (3, 4097, 1)]
    for shape in [
        *empty,
        *rows,
        (1, 30001, 1),
        (5, 7, 3),
        (2, 3000, 5),
        (3, 129, 33),
        (1, 2, 999),
        *large(device, (2, 3000001, 1), (1, 20001, 300)),
    ]:
        for dtype in ("float32", *large(device, "complex128")):
            check_scans(call, shape, dtype)


def test_complex_scans():
    compiled = fr.jit(scans)
    check_scans(lambda *args: run(compiled, args, MACHINES["wide"]), (1, 140, 32), "complex128")


def test_a_recurrence_of_integers_wraps(device):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 5000), np.uint8) | 1
    expected = [int(b[0])]
    for factor, term in zip(a.tolist()[1:], b.tolist()[1:], strict=True):
        expected.append((expected[-1] * factor + term) % 256)
    call = on_device(device, lambda a, b: [apply(recurrence, a, b, axis=0, reverse=False)])
    assert call(a, b)[0].tolist() == expected


@pytest.mark.parametrize(("machine", "shape"), [("wide", (1, 270, 17)), ("plain", (7, 9, 3))])
def test_scans_have_no_races(machine, shape):
    x = np.random.default_rng(0).integers(-9, 9, shape) * 2 + 1
    call = watched(machine, lambda x: (fr.cumulative_sum(x, axis=1), fr.cumulative_prod(x, axis=1)))
    np.testing.assert_array_equal(call(x), [np.cumsum(x, 1), np.cumprod(x, 1)])


def test_a_device_without_float64_scans_in_float32():
    x = np.random.default_rng(0).random((2, 5, 32), np.float32) + 0.5
    call = watched("plain", lambda x: (fr.cumulative_sum(x, axis=1), fr.cumulative_prod(x, axis=1)))
    np.testing.assert_allclose(call(x), [np.cumsum(x, 1, float), np.cumprod(x, 1, float)], 1e-6)
    plan = gpu.plan(fr.jit(lambda x: fr.cumulative_sum(x, axis=1)).compile(x)._graph, MACHINES["plain"])
    assert all(b.dtype is fr.float32 for kernel in plan.kernels for b in kernel.kernel.buffers)


def test_a_scan_of_more_chunks_than_a_tile_holds(device):
    x = keys((9000, 32), "int8") | 1
    call = on_device(device, lambda x: [fr.cumulative_prod(x, axis=0, dtype=fr.int8)])
    assert_same_bits(*call(x), np.cumprod(x, 0, np.int8))


def test_a_product_overflows_only_where_its_state_does(device):
    def products(a):
        return fr.jvp(fr.cumulative_prod, (a,), (fr.where(fr.arange(a.shape[0]) == 0, a, 0),))

    call = on_device(device, products, {"a": "n"})
    tiny_then_huge = np.r_[1e-300, np.ones(4095), np.full(4, 1e140), 1e-200, np.ones(5000)]
    for a in (
        np.arange(9000.0),
        tiny_then_huge,
        np.r_[2.0, np.inf, -np.ones(5000), 0, 1],
        [1.0, 5e-324, 2, -0.0],
    ):
        with np.errstate(all="ignore"):
            expected = np.cumprod(a)
        product, slope = call(np.array(a))
        np.testing.assert_allclose(product, expected, 1e-14)
        if np.isfinite(expected).all():  # scaling the first element scales every product
            np.testing.assert_allclose(slope, expected, 1e-14)


def test_true_positions(device):
    call = on_device(device, fr.nonzero, {"x": "n"})
    for size in (0, 1, 257, 1025, 4097, 70001):
        for density in (0, 0.3, 1):
            mask = np.random.default_rng(size).random(size) < density
            assert_same_bits(*call(mask), np.flatnonzero(mask), (size, density))


def test_true_positions_has_no_races():
    mask = keys(300, "bool")
    assert_same_bits(*watched("wide", lambda x: fr.nonzero(x))(mask), np.flatnonzero(mask))


def scatters(x, i, j, values):
    last = x.copy()
    last[i, j] = values
    return last, fr.scatter_add(x, (i, j), values)


SCATTER_SHAPES = {"x": "a b k", "i": "n", "j": "n", "values": "n k"}


def check_scatters(call, shape, count, dtype, whole=False):
    """Short runs are added in the order of NumPy. Long ones are checked on `whole` numbers."""
    rng = np.random.default_rng(0)
    x, values = (rng.standard_normal(s) * 9 for s in (shape, (count, shape[2])))
    x, values = ((v.round() if whole else v) * (1 + 2j if dtype[0] == "c" else 1) for v in (x, values))
    x, values, i, j = x.astype(dtype), values.astype(dtype), *(rng.integers(0, n, count) for n in shape[:2])
    last, total = x.copy(), x.copy()
    last[i, j] = values
    np.add.at(total, (i, j), values)
    np.testing.assert_array_equal(call(x, i, j, values), [last, total], str((shape, count)))


@pytest.mark.parametrize("dtype", ["complex64", "int32", "int64"])
def test_scatter(device, dtype):
    call = on_device(device, scatters, SCATTER_SHAPES)
    for shape, count in [
        ((2, 3, 4), 0),
        ((2, 3, 0), 5),
        ((1, 1, 1), 1),
        ((9, 7, 300), 50),
        ((30, 9, 2), 5000),
    ]:
        check_scatters(call, shape, count, dtype)
    long_runs = [((1, 1, 3), 256), ((3, 2, 2), 5000), ((2, 1, 1), 100001)]
    for shape, count in [*long_runs, *large(device, ((50, 40, 2), 2000001))]:
        check_scatters(call, shape, count, dtype, whole=True)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_scatter_of_less_than_a_word(device, dtype):
    check_scatters(on_device(device, scatters), (5, 3, 3), 100, dtype, whole=True)


def test_scatter_of_few_rows(device):
    check_scatters(on_device(device, scatters), (2, 3, 515), 20, "float32")


def test_scatter_has_no_races():
    check_scatters(watched("wide", scatters), (2, 1, 2), 600, "float32", whole=True)
