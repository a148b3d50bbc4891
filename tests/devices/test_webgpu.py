"""What is particular to WebGPU: adapters that have less, its limits, and the faults of its drivers."""

import gc

import numpy as np
import pytest
from on_device import (
    REAL,
    apply_all,
    assert_as_interpreted,
    assert_like_numpy,
    awkward_values,
    conversions_of,
    operations_on,
    run,
)

import ferrule as fr
from ferrule import kernels as k
from ferrule.dtypes.status import StorageState
from ferrule.engines import devices
from ferrule.engines.devices import queue_for
from ferrule.engines.gpu.engine import GpuEngine
from ferrule.engines.gpu.queue import Run
from ferrule.errors import UnsupportedError, UnsupportedOperation
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder
from ferrule.ir.verify import Verified

#: No optional feature, and no trust in its rounding.
PLAIN = {"int64": False, "float64": False, "atomics64": False, "fused": (), "rounded": ()}
SINGLE = [dtype for dtype in REAL if dtype is not fr.float64]


@pytest.mark.parametrize("dtype", [fr.int64, fr.uint64], ids=str)
def test_64_bit_integers_are_exact_without_the_feature(lesser, dtype):
    operations = operations_on(dtype) + conversions_of(dtype, SINGLE)
    assert_like_numpy(apply_all(lesser(**PLAIN), dtype, operations, awkward_values(dtype)), lambda name: 0)


def test_floats_without_64_bits(lesser):
    operations = operations_on(fr.float32, lambda operation: operation.name in ("exp", "remainder", "log1p"))
    operations += conversions_of(fr.float32, [fr.int64, fr.uint64])
    results = apply_all(lesser(**PLAIN), fr.float32, operations, awkward_values(fr.float32))
    assert_like_numpy(results, lambda name: 0 if name == "remainder" else 4)


def test_a_loose_division_and_root_are_noticed_and_corrected(lesser, monkeypatch):
    from ferrule.engines.webgpu import instructions, probe

    monkeypatch.setitem(instructions._BY_KIND, ("_quotient", "f"), "HIDE(a * HIDE(1 / b))")
    monkeypatch.setitem(instructions._BY_KIND, ("_root", "f"), "HIDE(1 / HIDE(inverseSqrt(a)))")
    queue = lesser(**PLAIN)
    assert probe.measured_target(queue.pool).rounded == ()
    values = np.random.default_rng(0).lognormal(0, 9, 40).astype(np.float32)
    operations = [("divide", fr.float32, 2), ("sqrt", fr.float32, 1)]
    assert_like_numpy(apply_all(queue, fr.float32, operations, values), lambda name: 0)


def test_values_of_float64_are_exact_without_the_feature(lesser):
    queue, rng = lesser(float64=False, fused=()), np.random.default_rng(0)
    names = ("add", "subtract", "multiply", "divide", "sqrt", "floor", "less", "equal", "less_equal")
    operations = operations_on(fr.float64, lambda operation: operation.name in names)
    operations += conversions_of(fr.float64, [fr.float32, fr.int64, fr.uint64, fr.int8])
    anything = rng.integers(0, 1 << 64, 40, np.uint64).view(np.float64)
    near = [
        scale * (1 + rng.integers(0, 9, 6) * 2.0**-52) for scale in (1, -1, 2.0**-53, 1e-40, 1e-160, 1e-308)
    ]
    values = np.concatenate([awkward_values(fr.float64), anything, *near])
    assert_like_numpy(apply_all(queue, fr.float64, operations, values), lambda name: 0)
    for dtype in (fr.float32, fr.int64, fr.uint64):
        results = apply_all(queue, dtype, [("cast", fr.float64, 1)], awkward_values(dtype))
        assert_like_numpy(results, lambda name: 0)


def test_an_adapter_with_no_features_runs_float32_and_refuses_float64(webgpu, lesser, monkeypatch):
    queue = lesser(**PLAIN)
    monkeypatch.setitem(devices.queues, webgpu, queue)
    monkeypatch.setitem(devices.started, webgpu, GpuEngine(queue))
    f = fr.jit(lambda x, rate: fr.cumulative_sum(x * (1 - rate)) + fr.mean(x), shapes={"x": "n"})
    x = np.arange(9, dtype=np.float32)
    found = f(fr.asarray(x, device=webgpu), 0.25).to_device("cpu")
    np.testing.assert_array_equal(found, np.cumsum(x * 0.75) + 4, strict=True)
    widen = fr.jit(lambda x: fr.astype(x, fr.complex128))
    decay, moved = fr.jit(lambda x, rate: x * 0.9**rate), fr.asarray(x, device=webgpu)
    for refused in (
        lambda: fr.asarray([1.0], device=webgpu),
        lambda: widen(moved),
        lambda: decay(moved, 0.5),
    ):
        with pytest.raises(fr.errors.StorageError) as caught:
            refused()
        assert caught.value.status.state is StorageState.IMPOSSIBLE


def one_statement(write, workgroup=4, *buffers):
    b = Builder()
    write(b, *map(b.buffer, buffers))
    return Verified(b.kernel("k", workgroup))


def nested_exits(b, x):
    with b.region("r") as leave:
        for n in range(130):
            with b.when(b.load(x, n) > 0):
                b.add(leave)


REFUSED = {
    "grid barrier": lambda: one_statement(lambda b: b.add(ir.Barrier("grid"))),
    "invocations a workgroup": lambda: one_statement(lambda b: None, 257),
    "bytes of shared memory": lambda: one_statement(
        lambda b, s: None, 4, ir.Buffer("s", fr.uint8, "shared", ir.Const(16385, fr.int64))
    ),
    "64-bit atomics": lambda: one_statement(
        lambda b, x: b.atomic("add", x, 0, b.constant(1)), 4, ir.Buffer("x", fr.int64, "read_write")
    ),
    "nesting": lambda: one_statement(nested_exits, 4, ir.Buffer("x", fr.int32, "read")),
}


@pytest.mark.parametrize("what", REFUSED)
def test_what_an_adapter_lacks_is_refused_by_name(what):
    from ferrule.engines.webgpu.shader import emit_shader
    from ferrule.engines.webgpu.target import Target

    with pytest.raises(UnsupportedError) as caught:
        emit_shader(REFUSED[what](), Target())
    assert caught.value.reason == UnsupportedOperation(what)


def test_more_buffers_than_a_stage_can_bind(lesser):
    b, dtypes = Builder(), [fr.int8, fr.float32] * 6
    t = b.let(ir.Id("local"))
    for n, dtype in enumerate(dtypes):
        x, out = (b.buffer(ir.Buffer(f"{access}{n}", dtype, access)) for access in ("read", "read_write"))
        b.store(out, t, [b.load(out, t) + b.load(x, t + n)])
    rng = np.random.default_rng(0)
    data = [rng.integers(0, 50, size).astype(d.numpy) for n, d in enumerate(dtypes) for size in (5 + n, 6)]
    assert_as_interpreted(lesser(storage_buffers=8), b.kernel("k", 5), data)


def test_one_buffer_may_be_read_and_written_as_two(webgpu):
    b, queue = Builder(), queue_for(webgpu)
    x, y, out = (
        b.buffer(ir.Buffer(n, fr.int32, "write" if n == "out" else "read")) for n in ("x", "y", "out")
    )
    t = b.let(ir.Id("local"))
    b.store(out, t, [b.load(x, t) * b.load(y, t)])
    kernel, memory = Verified(b.kernel("k", 4)), queue.upload(np.int32([1, 2, 3, 4]))
    queue.submit(Run(queue.load(queue.translate(kernel), kernel), (), 1, 0), [memory] * 3)
    assert queue.read(memory, (4,), np.int32).tolist() == [1, 4, 9, 16]


def test_a_name_stays_text(webgpu):
    b, name = Builder(), "fn */ main\n\u2028é"
    out = b.buffer(ir.Buffer(name, fr.int32, "write"))
    b.store(out, 0, [b.let(ir.Const(3, fr.int32), "loop"), b.let(ir.Const(4, fr.int32), "__zero")])
    assert run(queue_for(webgpu), Verified(b.kernel(name, 1)), [np.zeros(2, np.int32)])[0][0].tolist() == [
        3,
        4,
    ]


@k.kernel(workgroup=1)
def spin(out: k.InOut[fr.uint32], turns: fr.int64):
    state = fr.uint32(1)
    for _ in range(turns):
        state = state * 3 + 1
    out[k.group_id(0)] = state


def test_a_long_loop_is_right_or_refused(webgpu):
    for turns in (60_000, 200_000, 10):
        out = fr.zeros(1, dtype=fr.uint32, device=webgpu)
        try:
            spin.launch(out, turns, groups=1)
            found = int(out[0])
        except UnsupportedError as error:
            assert turns > 65_535
            assert error.reason == UnsupportedOperation("long loop")
            assert "spin" in error.message
            for use in (out.tolist, out.__neg__):
                with pytest.raises(UnsupportedError, match="cut short"):
                    use()
        else:
            assert found == (pow(3, turns + 1, 1 << 33) - 1) // 2


def test_a_buffer_past_the_limit_is_refused(webgpu):
    with pytest.raises(fr.errors.OutOfMemoryError, match="binds"):
        fr.zeros(queue_for(webgpu).target.buffer_bytes + 1, dtype=fr.uint8, device=webgpu)


def test_a_recycled_buffer_never_overtakes_a_launch(webgpu):
    queue, double = queue_for(webgpu), fr.jit(lambda x: x * 2)
    hits = queue.memory_stats()["hits"]
    results = [double(fr.asarray(np.full(7, n, np.int8), device=webgpu)) for n in range(50)]
    assert [result.tolist() for result in results] == [[2 * n] * 7 for n in range(50)]
    assert queue.memory_stats()["hits"] > hits
    queue.release_memory()
    assert queue.memory_stats()["bytes"] == 0


def test_an_array_that_dies_in_a_cycle_leaves_a_sound_buffer(webgpu):
    for n in range(3):
        cycle = [fr.asarray(np.full(1234, n, np.int32), device=webgpu) + 1]
        cycle.append(cycle)
        assert cycle[0].tolist() == [n + 1] * 1234
        del cycle
        gc.collect()
