"""Each rule has a kernel that breaks it and a near twin that doesn't."""

import functools

import pytest
from ir.shorthand import (
    BUFFERS,
    GROUP,
    HALF,
    TRUE,
    N,
    T,
    X,
    Y,
    assign,
    kernel,
    let,
    lit,
    load,
    loop,
    op,
    store,
    when,
)

from ferrule.dtypes import float32, float64, int32, int64
from ferrule.engines.cpu.kernel import emit_kernel
from ferrule.engines.cpu.target import host_target
from ferrule.engines.llvm.text import Module
from ferrule.errors import InternalError
from ferrule.ir import nodes as ir
from ferrule.ir.verify import Verified, verify

F = ir.Var("f", float32)
BARRIER = ir.Barrier()
FIRST = op("equal", T, 0)


def nested(depth):
    return kernel(functools.reduce(lambda inner, _: when(TRUE, inner), range(depth), let(X, 0)))


def deep(depth):
    return kernel(let(X, functools.reduce(lambda inner, _: op("negative", inner), range(depth - 1), T)))


def long(count):
    return kernel(let(X, 0), *[assign(X, 1)] * (count - 1))


def shared(count):
    return kernel(buffers=[ir.Buffer("s", int64, "shared", lit(count))])


def body(bad, good):
    return kernel(*bad), kernel(*good)


def line(bad, good):
    return kernel(bad), kernel(good)


SUM = let(X, ir.SubgroupReduce("add", T, int64))

CASES = [
    ("V008", *body([let(X, 0), when(TRUE, let(X, 1))], [let(X, 0), when(TRUE, let(Y, 1))])),
    ("V010", *line(when(FIRST, BARRIER), when(op("equal", GROUP, 0), BARRIER))),
    ("V010", *line(loop(N, T, BARRIER), loop(N, load("c", 0), BARRIER))),
    ("V010", *line(loop(N, load("c", T), BARRIER), loop(N, load("c", GROUP), BARRIER))),
    (
        "V010",
        *body(
            [let(X, 0), when(FIRST, assign(X, 1)), when(op("equal", X, 1), BARRIER)],
            [let(X, T), assign(X, 0), when(op("equal", X, 1), BARRIER)],
        ),
    ),
    (
        "V010",
        *body(
            [let(X, 0), loop(N, 2, when(op("equal", X, 0), BARRIER), assign(X, T))],
            [let(X, 0), loop(N, 2, when(op("equal", X, 0), BARRIER), assign(X, N))],
        ),
    ),
    ("V011", *body([loop(N, 2, assign(N, 0))], [loop(N, 2, let(X, N), assign(X, 0))])),
    ("V012", *line(let(X, op("bitcast", HALF, dtype=int64)), let(X, op("cast", HALF, dtype=int64)))),
    ("V018", nested(65), nested(64)),
    ("V018", nested(5000), nested(1)),
    ("V019", long(100_001), long(1000)),
    ("V028", *line(let(X, op("fma", 1, 2, 3)), let(F, op("fma", HALF, HALF, HALF)))),
    ("V029", *line(let(X, op("where", TRUE, HALF, 1)), let(X, op("where", TRUE, 0, 1)))),
    ("V032", *body([let(X, 0), let(X, 1)], [when(TRUE, let(X, 0)), let(X, 1)])),
    ("V033", deep(129), deep(128)),
    ("V033", deep(5000), deep(2)),
    ("V036", *line(store("s", 8, 0), store("s", 7, 0))),
    ("V036", *line(let(X, load("c", -1)), let(X, load("c", 0)))),
    ("V044", *line(let(X, op("remainder", T, 0)), let(X, op("remainder", T, 1)))),
    ("V045", *body([let(X, 0), assign(X, HALF)], [let(F, HALF), assign(F, HALF)])),
    ("V063", *line(store("c", 0, 0), store("g", 0, 0))),
    ("V064", *line(store("h", 0, 0), store("g", 0, 0))),
    ("V065", *line(let(X, load("h", 0)), let(X, load("g", 0)))),
    ("V066", *body([when(TRUE, let(X, 0)), let(Y, X)], [let(X, 0), when(TRUE, let(Y, X))])),
    ("V106", kernel(workgroup=(4, 0)), kernel(workgroup=(4, 1))),
    ("V107", kernel(buffers=BUFFERS[:1] * 2), kernel(buffers=BUFFERS[:2])),
    ("V109", shared(0), shared(1)),
    ("V120", *body([assign(X, 1)], [let(X, 0), assign(X, 1)])),
    ("V121", *line(store("g", 0, HALF), store("g", 0, 1))),
    ("V122", *line(store("g", HALF, 0), store("g", lit(0, int32), 0))),
    ("V123", *line(when(T), when(FIRST))),
    ("V124", *line(loop(N, 2, start=HALF), loop(N, 2, start=1))),
    ("V125", *line(loop(N, HALF), loop(N, 2))),
    ("V022", *line(let(X, op("add", lit(1, int32), 1)), let(X, op("add", 1, 1)))),
    ("V210", *line(let(F, op("sqrt", ir.Const(1.0, float64), dtype=float32)), let(F, op("sqrt", HALF)))),
    ("V208", *line(when(FIRST, SUM), when(TRUE, SUM))),
    ("V211", *line(loop(N, 2, step=0), loop(N, 2, step=1))),
]


@pytest.mark.parametrize(("code", "bad", "good"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_tells_near_twins_apart(code, bad, good):
    assert {fault.code for fault in verify(bad).errors} == {code}
    assert verify(good).errors == []


def test_every_fault_is_collected():
    report = verify(kernel(store("c", 0, HALF), when(FIRST, BARRIER), assign(X, 0)))
    assert sorted(fault.code for fault in report.errors) == ["V010", "V063", "V120", "V121"]


def test_an_engine_takes_only_a_verified_kernel():
    with pytest.raises(InternalError):
        emit_kernel(Module(), "task", kernel(), host_target())
    with pytest.raises(InternalError) as caught:
        Verified(kernel(store("c", 0, 0)))
    assert [fault.code for fault in caught.value.faults] == ["V063"]
