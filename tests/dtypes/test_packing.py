"""Dtypes narrower than a byte share their bytes, in eager mode and at the edges of programs."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from narrow import assert_same, both_ways, converted, every, wide

import ferrule as fr


def stored(x):
    return x._data.bytes.tobytes()


def packed_by_hand(x, bits):
    codes = np.ravel(x).view(np.uint8).tolist()
    return sum(code << i * bits for i, code in enumerate(codes)).to_bytes(
        -(-len(codes) * bits // 8), "little"
    )


def test_the_order_of_the_bits():
    six = np.array([1, 2, 3, 4], np.uint8).view(every(fr.float6_e2m3fn).dtype)
    assert stored(fr.asarray(six)).hex() == "813010"
    assert stored(fr.asarray([1, -1, 2], fr.int4)).hex() == "f102"
    assert stored(fr.asarray([1, 0, 0, 0, 0, 0, 0, 0, 0, 1], fr.uint1)).hex() == "0102"


@pytest.mark.parametrize("dtype", [fr.int4, fr.uint1, fr.float4_e2m1fn, fr.float6_e2m3fn], ids=str)
def test_one_program_packs_and_unpacks_every_size(dtype):
    def convert(x, y):
        return x.astype(fr.float32), y.astype(dtype), x.T

    compiled, rng = fr.jit(convert, shapes={"x": "n k", "y": "n k"}), np.random.default_rng(0)
    for shape in [(0, 3), (2, 0), *((1, k) for k in range(1, 10)), (3, 5), (7, 33), (64, 1024)]:
        x = rng.choice(every(dtype), shape)
        for function in (convert, compiled):
            values, again, turned = function(fr.asarray(x), fr.asarray(wide(x)))
            assert_same(values, converted(x, fr.float32))
            assert again.shape == shape
            assert again.nbytes == len(stored(again)) == -(-x.size * dtype.bits // 8)
            if x.size < 1000:
                assert stored(again) == packed_by_hand(x, dtype.bits)
                assert stored(turned) == packed_by_hand(x.T, dtype.bits)
            assert_same(turned, x.T)
    assert compiled.stats.compilations == 1


def test_arguments_captures_constants_and_updates():
    table, captured = converted([3, -2, 7], fr.int4), fr.asarray([1, 1, -1], fr.int4)

    @fr.jit
    def step(x, given, shift):
        x[1] = shift
        looped = fr.fori_loop(0, 2, lambda i, y: y + fr.asarray([1, 2, 3], fr.int4), x)
        return {"sum": looped * captured + table + given, "kept": x[x > 0], "one": x[0]}

    x = fr.asarray([1, 2, -3], fr.int4)
    for _ in range(2):
        result = step(x, table[::-1], -5)
        assert x.tolist() == [1, -5, -3]
        assert {k: v.tolist() for k, v in result.items()} == {"sum": [-3, -5, 7], "kept": [1], "one": 1}
    captured[0] = 0
    assert step(x, table[::-1], -5)["sum"].tolist() == [-6, -5, 7]


def test_a_program_says_what_does_not_fit(tmp_path):
    x = fr.placeholder("x", "n 3", fr.uint4)
    fr.compile([x + fr.asarray([1, 2, 3], fr.uint4)], inputs=[x]).save(tmp_path / "p")
    program = fr.load_program(tmp_path / "p")
    assert program(fr.ones((1, 3), fr.uint4))[0].tolist() == [[2, 3, 4]]
    for bad, error in [
        (fr.ones((1, 3), fr.int4), fr.errors.InputDTypeError),
        (fr.ones((1, 3), fr.uint8), fr.errors.InputDTypeError),
        (fr.ones((3, 2), fr.uint4), fr.errors.InputShapeError),
        (fr.ones(3, fr.uint4), fr.errors.InputRankError),
    ]:
        with pytest.raises(error):
            program(bad)


def test_transforms_and_copies_keep_them_packed():
    x = fr.asarray([[0.5, -1, 6], [2, 3, 4]], fr.float4_e2m1fn)
    with fr.lazy():
        lazy = -(-x)  # noqa: B002
    watched = fr.Tape().watch(x)
    fr.sum(watched * x).backward()
    for same in (
        lazy,
        watched.grad,
        fr.vmap(lambda row: +row)(x),
        copy.copy(x),
        pickle.loads(pickle.dumps(x)),
    ):
        assert same.tolist() == x.tolist()
        assert stored(same) == stored(x)


@pytest.mark.parametrize("dtype", [fr.int4, fr.float6_e3m2fn, fr.uint1], ids=str)
def test_a_few_rows_are_read_without_unpacking_the_rest(dtype):
    data = np.random.default_rng(0).choice(every(dtype), (2001, 999))
    table, keys = fr.asarray(data), [5, (slice(None), -1), (slice(9, 2, -3), slice(1, 50)), [2000, 0], (7, 7)]
    fr.asarray(data[:3])[[0]]
    tracemalloc.start()
    found = [table[key] for key in keys]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.size // 4
    for got, key in zip(found, keys, strict=True):
        assert_same(got, np.asarray(data[key]))


@pytest.mark.parametrize("depth", [0, 40, 203])
def test_xor_popcount_counts_the_bits_that_differ(depth):
    rng = np.random.default_rng(depth)
    a, b = rng.integers(0, 2, (2, 5, depth)), rng.integers(0, 2, (9, depth))
    want = (a[:, :, None] != b).sum(-1, dtype=np.int32)

    def distances(a, b):
        if depth % 8:  # slow to compile, and the other ways in lead to the same product
            return fr.xor_popcount(a, b), fr.xor_popcount(b, a[1, 2])
        batched = fr.vmap(fr.xor_popcount, (0, None))(a, b)
        chosen = fr.cond(True, fr.xor_popcount, lambda a, b: -fr.xor_popcount(a, b), a, b)
        return fr.xor_popcount(a, b), fr.xor_popcount(a == 1, b), batched, chosen, fr.xor_popcount(b, a[1, 2])

    for *results, column in both_ways(distances, converted(a, fr.uint1), converted(b, fr.uint1)):
        assert_same(column, want[1, 2])
        for got in results:
            assert_same(got, want)


def test_xor_popcount_serves_all_sizes_and_refuses_other_operands():
    compiled, rng = (
        fr.jit(lambda a, b: fr.xor_popcount(a, b), shapes={"a": "m k", "b": "n k"}),
        np.random.default_rng(0),
    )
    for m, n, depth in [(1, 1, 1), (3, 0, 9), (2, 3, 0), (4, 7, 95), (3, 2, 256)]:
        a, b = rng.integers(0, 2, (m, depth)), rng.integers(0, 2, (n, depth))
        got = compiled(converted(a, fr.uint1), converted(b, fr.uint1))
        assert_same(got, (a[:, None] != b).sum(-1, dtype=np.int32))
    with pytest.raises(fr.errors.DTypeError):
        fr.xor_popcount(fr.ones(3, fr.uint8), fr.ones(3, fr.uint8))
    with pytest.raises(fr.errors.ShapeError):
        fr.xor_popcount(fr.ones(3, fr.uint1), fr.ones(4, fr.uint1))
