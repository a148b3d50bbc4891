"""Globals, closures, captured arrays and `+=` under `jit`: never a stale result."""

import numpy as np
import pytest

import ferrule as fr

X = np.arange(3.0)
SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_a_rebound_global_retraces_even_through_a_helper(monkeypatch):
    f = fr.jit(lambda x: scaled(x) + 1)
    assert f(X).tolist() == [1, 3, 5]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(X).tolist() == [1, 4, 7]


def test_a_rebound_closure_variable_retraces():
    step, w = fr.negative, fr.ones(3)
    f = fr.jit(lambda x: step(x) * w)
    assert f(X).tolist() == [0, -1, -2]
    step = fr.square
    assert f(X).tolist() == [0, 1, 4]
    w = w * 2
    assert f(X).tolist() == [0, 2, 8]
    assert f.stats.compilations == 2


def test_a_captured_array_is_an_input():
    layers = [{"w": fr.ones(3)}]
    f = fr.jit(lambda x: x * layers[0]["w"])
    assert f(X).tolist() == [0, 1, 2]
    layers[0]["w"] += 1
    assert (f(X).tolist(), f.stats.compilations) == ([0, 2, 4], 1)


@pytest.mark.parametrize("w", [np.ones((2, 3)), np.ones(6).reshape(2, 3)], ids=["owner", "view"])
def test_a_named_numpy_array_and_its_views_are_read_at_each_call(w):
    f = fr.jit(lambda x: x @ w.T + w[:, 0])
    assert f(X).tolist() == [4, 4]
    w[0] = 2
    assert (f(X).tolist(), f.stats.compilations) == ([8, 4], 1)


def test_a_named_numpy_array_may_change_its_shape():
    w = np.ones(3)
    f = fr.jit(lambda x: x * w)
    program = f.compile(X)
    w.resize((1, 3), refcheck=False)
    assert f(X).tolist() == [[0, 1, 2]]
    with pytest.raises(fr.errors.InputRankError):
        program(X)


def test_an_update_rebinds_the_argument_and_no_earlier_slice():
    def step(x, table, i):
        x += 1
        return table[i]

    f, x = fr.jit(step), fr.asarray(X, copy=True)
    before = x[:2]
    f(x, X, np.array(0))
    f(x, X, np.array(0))
    with pytest.raises(IndexError):
        f(x, X, np.array(3))
    assert (x.tolist(), before.tolist()) == ([2, 3, 4], [0, 1])
    with pytest.raises(fr.errors.ArgumentError):
        f(x, x, np.array(0))


def test_a_captured_array_is_updated_at_each_call():
    total = fr.zeros(3)

    def accumulate(x):
        nonlocal total
        total += x
        return total * 2

    f = fr.jit(accumulate)
    assert [f(X).tolist() for _ in range(3)] == [[0, 2, 4], [0, 4, 8], [0, 6, 12]]
    assert (total.tolist(), f.stats.compilations) == ([0, 3, 6], 1)


@pytest.mark.parametrize("start", [fr.zeros(3), np.zeros(3), 0.0])
def test_assigning_to_outer_state_is_refused_and_loses_nothing(start):
    total = start

    def accumulate(x):
        nonlocal total
        total = total + x

    with pytest.raises(fr.errors.EscapedTracerError, match="total"):
        fr.jit(accumulate)(X)
    assert total is start


def test_a_function_may_count_its_traces():
    traces = 0

    def counted(x):
        nonlocal traces
        traces += 1
        return -x

    f = fr.jit(counted)
    assert ([f(X).tolist() for _ in range(3)], traces) == ([[0, -1, -2]] * 3, 1)


def test_changing_a_given_container_is_refused():
    with pytest.raises(fr.errors.ArgumentError):
        fr.jit(lambda p: p.update(w=p["w"] + 1))({"w": X})
