"""Narrow dtypes in hand-written kernels: compiled, interpreted, and as the same formula on arrays."""

import numpy as np
import pytest
from narrow import INTEGERS, assert_same, converted, every, wide

import ferrule as fr
from ferrule import kernels as k


def ways(kernel):
    return kernel.launch, kernel.interpret, k.loads(k.dumps(kernel)).launch


@pytest.mark.parametrize("dtype", [fr.float16, fr.bfloat16, fr.float8_e8m0fnu, fr.float4_e2m1fn], ids=str)
def test_floats_round_after_each_operation(dtype):
    @k.kernel(workgroup=64)
    def blend(x: k.In[dtype], y: k.In[dtype], out: k.Out[dtype], root: k.Out[fr.float32], scale: dtype):
        i = k.global_id(0)
        if i < len(x):
            out[i] = (x[i] + y[i]) * scale if x[i] < y[i] else x[i] / y[i]
            root[i] = fr.sqrt(x[i])

    x, y = np.random.default_rng(0).choice(every(dtype), (2, 501))
    with np.errstate(all="ignore"):
        want, root = np.where(x < y, (x + y) * converted(2, dtype), x / y), np.sqrt(x)
    for run in ways(blend):
        outputs = fr.empty(len(x), dtype), fr.empty(len(x), fr.float32)
        run(fr.asarray(x), y, *outputs, 2.0, groups=8)
        assert_same(outputs[0], want, zeros=dtype._format.has_nan)
        assert_same(outputs[1], converted(root, fr.float32), zeros=dtype._format.has_nan)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_neighbours_in_one_byte_are_written_without_a_race(dtype):
    @k.kernel(workgroup=4)
    def bump(x: k.InOut[dtype]):
        i = k.global_id(0)
        if i < len(x):
            x[i] += 1

    assert k.verify(bump).races is k.Verdict.PROVED
    start = np.random.default_rng(0).choice(every(dtype), 37)
    for run in ways(bump):
        x = fr.asarray(start)
        run(x, groups=10)
        assert_same(x, converted(start.astype(np.int64) + 1, dtype))


@pytest.mark.parametrize("dtype", [fr.bfloat16, fr.float8_e4m3fn, fr.uint4], ids=str)
def test_shared_memory_atomics_and_subgroups(dtype):
    @k.kernel(workgroup=4)
    def gather(x: k.In[dtype], total: k.InOut[dtype], sums: k.Out[dtype]):
        tile, t = k.shared(dtype, 4), k.local_id(0)
        tile[t] = x[k.global_id(0)]
        k.barrier()
        k.atomic_add(total, 0, tile[3 - t])
        k.atomic_max(total, 1, tile[t])
        sums[k.global_id(0)] = k.subgroup_add(tile[t])

    x = converted([1, 0, 2, 1, 3, 0, 0, 5], dtype)
    for run in ways(gather):
        total, sums = fr.zeros(2, dtype), fr.zeros(8, dtype)
        run(x, total, sums, groups=2)
        assert (total.tolist(), sums.tolist()) == ([12, 5], [4] * 4 + [8] * 4)


def test_bit_casts_give_the_codes():
    @k.kernel(workgroup=16)
    def decode(half: k.Out[fr.uint16], small: k.Out[fr.float4_e2m1fn]):
        t = k.local_id(0)
        k.requires(k.group_count(0) == 1)
        small[t] = value = k.bitcast(fr.astype(t + 48, fr.uint8), fr.float4_e2m1fn)
        half[t] = k.bitcast(fr.astype(value, fr.bfloat16), fr.uint16)

    for run in ways(decode):
        half, small = fr.empty(16, fr.uint16), fr.empty(16, fr.float4_e2m1fn)
        run(half, small, groups=1)
        assert_same(small, every(fr.float4_e2m1fn))
        assert_same(half, converted(wide(small), fr.bfloat16).view(np.uint16))


def test_a_narrow_index_wraps_in_proofs_too():
    @k.kernel(workgroup=32)
    def collide(out: k.Out[fr.int32]):
        k.requires(k.group_count(0) == 1)
        out[fr.astype(k.local_id(0), fr.uint4)] = 1

    assert k.verify(collide).races is k.Verdict.REFUTED


def test_an_operation_on_whole_words_refuses_a_packed_integer():
    @k.kernel(workgroup=1)
    def count(x: k.InOut[fr.int4]):
        x[k.global_id(0)] = k.leading_zeros(x[k.global_id(0)])

    assert [fault.code for fault in k.verify(count).errors] == ["V022"]
