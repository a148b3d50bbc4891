"""The interpreter and the CPU engine, against values worked out in Python."""

import numpy as np
import pytest
from ir.shorthand import GROUP, N, T, X, Y, assign, kernel, let, lit, load, loop, op, run_native, store, when

from ferrule.dtypes import int64
from ferrule.ir import nodes as ir
from ferrule.ir.interpreter import interpret
from ferrule.ir.verify import Verified

DATA = [3, 0, 5, 1, 4, 9, 2, 6, 7, 1, 0, 8, 2, 2, 11, 4]
AT = op("add", op("multiply", GROUP, 8), T)
MINE = load("c", AT)

#: Statements that leave a result in `x`, and that result for the invocation with global id `i`.
CASES = {
    "divergent branch": (
        [when(op("less", MINE, 4), assign(X, 1), otherwise=[assign(X, op("negative", MINE))])],
        lambda i: 1 if DATA[i] < 4 else -DATA[i],
    ),
    "nested branches": (
        [when(op("less", 1, MINE), assign(X, 5), when(op("less", T, 3), assign(X, op("add", X, T))))],
        lambda i: (5 + i % 8 * (i % 8 < 3)) * (DATA[i] > 1),
    ),
    "divergent loop": ([loop(N, MINE, assign(X, op("add", X, N)))], lambda i: sum(range(DATA[i]))),
    "loop over lanes with a tail": (
        [loop(N, 13, assign(X, op("add", X, load("c", N))), start=T, step=8)],
        lambda i: sum(DATA[i % 8 : 13 : 8]),
    ),
    "idle lanes touch no memory": (
        [when(op("less", MINE, 3), assign(X, load("c", op("multiply", MINE, 7))))],
        lambda i: DATA[DATA[i] * 7] if DATA[i] < 3 else 0,
    ),
    "exchange through shared memory": (
        [store("s", T, MINE), ir.Barrier(), assign(X, load("s", op("subtract", 7, T)))],
        lambda i: DATA[i ^ 7],
    ),
    "reduction": (
        [let(Y, ir.SubgroupReduce("add", MINE, int64)), assign(X, Y)],
        lambda i: sum(DATA[i & 8 :][:8]),
    ),
    "floor division": (
        [assign(X, op("floor_divide", op("subtract", T, 4), MINE))],
        lambda i: (i % 8 - 4) // DATA[i] if DATA[i] else 0,
    ),
}


@pytest.mark.parametrize("run", [interpret, run_native])
@pytest.mark.parametrize("name", CASES)
def test_values(name, run):
    statements, expected = CASES[name]
    out = np.full(16, -99)
    assert (
        run(Verified(kernel(let(X, 0), *statements, store("g", AT, X))), [np.array(DATA), out], [], 2) is None
    )
    assert out.tolist() == [expected(i) for i in range(16)]


@pytest.mark.parametrize("run", [interpret, run_native])
def test_a_trap_is_reported_and_the_invocation_carries_on(run):
    out = np.zeros(16, np.int64)
    trapping = kernel(when(op("equal", MINE, 9), ir.Trap((AT, lit(7)))), store("g", AT, 1))
    assert run(Verified(trapping), [np.array(DATA), out], [], 2) == (5, 7)
    assert out.all()


def test_the_interpreter_refuses_a_bad_index():
    with pytest.raises(IndexError):
        interpret(Verified(kernel(store("g", AT, 1))), [np.array(DATA), np.zeros(15, np.int64)], [], 2)
