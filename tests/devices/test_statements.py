"""The statements of the kernel IR on a GPU, against the reference interpreter."""

from dataclasses import replace

import numpy as np
import pytest
from on_device import TAG, assert_as_interpreted, run

import ferrule as fr
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder
from ferrule.ir.operations import ATOMICS
from ferrule.ir.verify import Verified

rng = np.random.default_rng(0)


def start(*buffers):
    """A builder, its invocation's local and group ids, and buffers from triples of name, dtype and access."""
    b = Builder()
    return b, b.let(ir.Id("local")), b.let(ir.Id("group")), *(b.buffer(ir.Buffer(*spec)) for spec in buffers)


@pytest.mark.parametrize("dtype", [fr.bool, fr.int8, fr.uint16, fr.float16, fr.float64], ids=str)
def test_neighbours_in_a_word_are_written_apart(queue, dtype):
    b, t, group, x, out = start(("x", dtype, "read"), ("out", dtype, "read_write"))
    tile = b.buffer(ir.Buffer("tile", dtype, "shared", ir.Const(66, fr.int64)))
    b.store(tile, t * 2, b.load_run(x, (group * 33 + t) * 2 + 1, 2))
    b.add(ir.Barrier())
    b.store(out, t * 5 + group + 1, [b.load(tile, 65 - t)])  # so each word is shared between groups
    data = rng.integers(0, 2 if dtype is fr.bool else 100, (2, 401)).astype(dtype.numpy)
    assert_as_interpreted(queue, b.kernel("k", 33), [*data], groups=4)


@pytest.mark.parametrize("dtype", [fr.int8, fr.uint16, fr.int32, fr.int64, fr.float32, fr.float64], ids=str)
def test_atomics_on_global_and_shared_memory(queue, dtype):
    b, t, group, x, cells, out = start(
        ("x", dtype, "read"), ("cells", dtype, "read_write"), ("out", dtype, "write")
    )
    tile = b.buffer(ir.Buffer("tile", dtype, "shared", ir.Const(3, fr.int64)))
    value = b.load(x, group * 16 + t)
    with b.when(t < 3):
        b.store(tile, t, [value])
    b.add(ir.Barrier())
    b.atomic("add", tile, t % 3, value)
    b.add(ir.Barrier())
    results, own = [b.load(tile, t % 3)], 32 + group * 16 + t
    for number, name in enumerate(name for name, kinds in ATOMICS.items() if dtype.kind in kinds):
        if "exchange" in name:  # whose outcome depends on the order, so each has a cell to itself
            expected = [(t % 2).eq(0).select(value, value + 1)] * (name != "exchange")
            results.append(b.atomic(name, cells, own, *expected, value + number))
        else:
            b.atomic(name, cells, number * 3 + t % 3, value)
    b.store(out, (group * 16 + t) * 3, results)
    data = rng.integers(-50, 50, (3, 150)).astype(dtype.numpy)
    assert_as_interpreted(queue, b.kernel("k", 16), [*data], groups=3)


@pytest.mark.parametrize("size", [8, 72])
def test_subgroups_that_go_their_own_ways(queue, size):
    b, t, group, x, out = start(("x", fr.int32, "read"), ("out", fr.int32, "read_write"))
    at = group * size + t
    a = b.variable(b.load(x, at))
    with b.region("done") as leave, b.loop(0, 3):
        total = b.let(ir.SubgroupReduce("add", a.expr, fr.int32))
        with b.when((total % 3).eq(0)):
            b.add(leave)
        with b.when((total % 2).eq(0)):
            a.assign(a + b.let(ir.SubgroupScan("maximum", a.expr, fr.int32)))
        with b.otherwise():
            a.assign(a ^ b.let(ir.SubgroupBallot((a > 4).expr)).cast(fr.int32))
        a.assign(a + b.let(ir.SubgroupShuffle(a.expr, (t * 3 - 7).expr, fr.int32)))
    b.store(out, at, [a])
    data = rng.integers(0, 9, (2, size * 8), np.int32)
    assert_as_interpreted(queue, replace(b.kernel("k", size), subgroup=32), [*data], groups=8)


def test_exits_through_several_loops_and_regions(queue):
    b, t, _, out = start(("out", fr.int64, "read_write"))
    total, stop = b.variable(t * 0), b.variable(b.scalar(fr.int64))
    with b.region("outer") as leave_all, b.loop(t, stop, 2) as i:
        stop.assign(stop - 1)  # a loop's bounds are read once
        with b.region("turn") as next_turn:
            with b.forever() as leave_inner:
                total.assign(total + i + 1)
                for divisor, leave in ((17, leave_all), (5, next_turn), (3, leave_inner)):
                    with b.when((total % divisor).eq(0) | (total > 300)):
                        b.add(leave)
            total.assign(total * 2)
        with b.when(total.eq(30)):
            b.add(ir.Exit("k"))
    b.store(out, t, [total + stop])
    assert_as_interpreted(queue, b.kernel("k", 32), [np.full(32, -1)], [40])


def test_ids_and_private_arrays(queue):
    b, t, group, out = start(("out", fr.int64, "write"))
    own = b.buffer(ir.Buffer("own", fr.int8, "private", ir.Const(5, fr.int64)))
    y, z = (b.let(ir.Id("local", axis)) for axis in (1, 2))
    b.store(own, t, [(y - z).cast(fr.int8)])
    b.add(ir.Prefetch("out", (t + 10**9).expr))
    b.store(out, (((group * 2 + z) * 4 + y) * 3 + t) * 4, [t, y, z, b.load(own, y).cast(fr.int64)])
    assert_as_interpreted(queue, b.kernel("k", (3, 4, 2)), [np.zeros(192, np.int64)], groups=2)


def test_more_groups_than_an_axis_has(queue):
    b, _, group, out = start(("out", fr.int32, "read_write"))
    b.store(out, group, [b.load(out, group) + (group + b.scalar(fr.int64)).cast(fr.int32)])
    count = 2 * 65535 + 3
    [found], _ = run(queue, Verified(b.kernel("k", 1)), [np.zeros(count + 5, np.int32)], [1], count)
    np.testing.assert_array_equal(found, [*range(1, count + 1), 0, 0, 0, 0, 0])


def test_a_trap_is_reported_once_and_the_invocation_goes_on(queue):
    b, t, _, out, _ = start(("out", fr.int64, "write"), ("nothing", fr.float32, "read"))
    bad = b.scalar(fr.int64)
    with b.when(t.eq(bad)):
        b.add(ir.Trap(((t - (1 << 40)).expr, ir.Const(-(1 << 63), fr.int64))))
    b.store(out, t, [t])
    kernel, buffers = Verified(b.kernel("k", 8)), [np.zeros(8, np.int64), np.zeros(0, np.float32)]
    (found, _), trap = run(queue, kernel, buffers, [3])
    assert (found.tolist(), trap) == ([*range(8)], (TAG, 3 - (1 << 40), -(1 << 63)))
    assert run(queue, kernel, buffers, [8])[1] is None
