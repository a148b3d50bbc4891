"""The GPU schedules, run by the kernel interpreter, which checks every index and watches for races.

The machines are told that a few threads fill them, so that small arrays meet the schedules of large ones.
"""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_cases import CASES
from gpu_plans import MACHINES, run
from random_programs import BUILD_SIZES, SIZES, Program
from test_random_programs import REFUSALS, assert_agree, on_numpy, unless_a_size_broadcasts

import ferrule as fr
from ferrule.engines.cuda.ptx import MACHINE
from ferrule.engines.gpu.recording import record
from ferrule.engines.gpu.steps import Loaded
from ferrule.schedule import gpu
from ferrule.schedule.plan import Gemm, walk


@pytest.mark.parametrize("case", CASES)
def test_each_form_of_schedule(case):
    fn, shapes = CASES[case]
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]
    named = {"args": tuple(" ".join(f"n{size}" for size in shape) for shape in shapes)}
    other = ("wide", "plain")[len(case) % 2]
    for machine, declared in (("warps", None), (other, named)):
        [got] = run(
            fr.jit(lambda *args: fn(fr, *args), shapes=declared), args, MACHINES[machine], not declared
        )
        np.testing.assert_allclose(got, fn(np, *(x.astype(float) for x in args)), 1e-5, 1e-5, err_msg=machine)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    program, rng = Program(seed), random.Random(seed)
    compiled = fr.jit(program.function(fr), shapes=program.shapes() if seed % 2 else None)
    for sizes in (BUILD_SIZES, {name: rng.choice(SIZES) for name in "abc"}):
        args = program.arguments(sizes, seed)
        try:
            values = on_numpy(program, args)
        except REFUSALS:
            continue
        if unless_a_size_broadcasts(program, compiled, args) is not None:
            assert_agree(program, run(compiled, args, [*MACHINES.values()][seed % 3]), values, f"at {sizes}")


@pytest.mark.parametrize("dtype", [fr.float16, fr.bfloat16])
def test_products_read_halves_without_a_wide_copy(dtype):
    for depth in (9, 400):
        a = fr.astype(np.random.default_rng(0).integers(-3, 4, (depth, 80)), dtype)
        compiled = fr.jit(lambda a: a.T @ a)
        np.testing.assert_array_equal(*run(compiled, [a], MACHINE), np.asarray(a.T @ a))
        buffers = gpu.plan(compiled.compile(a)._graph, MACHINE).buffers
        assert all(kind.dtype is dtype or kind.shape == (80, 80) for kind in buffers)


def test_only_large_products_go_to_the_library():
    def calls_library(depth):
        a, b = fr.placeholder("a", (512, depth), fr.float32), fr.placeholder("b", (depth, 512), fr.float32)
        plan = gpu.plan(fr.compile(fr.tanh(a @ b))._graph, MACHINE)
        return any(isinstance(step, Gemm) for step in walk(plan.steps))

    assert calls_library(512) and not calls_library(4)


@pytest.mark.parametrize(("step", "batches", "starts"), [(1, [3], [0]), (-1, [1, 1, 1], [2, 1, 0])])
def test_the_library_is_given_no_batch_that_runs_backwards(step, batches, starts):
    a, b = (fr.placeholder(name, (3, 128, 128), fr.float32) for name in "ab")
    plan = gpu.plan(fr.compile(a[::step] @ b)._graph, MACHINE)
    queue = SimpleNamespace(device="cuda", player=lambda script, _: [command for command, _ in script])
    commands = record(Loaded(plan, {}, 0), queue, {}).play
    assert [command.batch for command in commands] == batches
    assert [command.matrices[0].offset // 128**2 for command in commands] == starts
