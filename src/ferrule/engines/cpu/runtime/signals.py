"""Letting Python's signal handlers run during a long native loop, so that Ctrl-C ends it."""

from __future__ import annotations

import time

from ferrule.engines.cpu.runtime import abi
from ferrule.engines.llvm.text import Module

#: Taking the GIL can mean waiting for another thread, so it is done rarely.
_INTERVAL_NS = 100_000_000


def define(module: Module) -> None:
    """`poll(status, last)` gives the status code. `last` is the caller's word for the time, at first 0."""
    fn = module.function("ferrule_poll", "i64", ("ptr", "ptr"))
    (status, last), clock = fn.args, fn.stack("i64", 2)
    fn.call("i32", "clock_gettime", fn.constant(time.CLOCK_MONOTONIC, "i32"), clock)
    now = clock[0] * 1_000_000_000 + clock[1]
    with fn.when(last[0].eq(0)):
        last[0] = now
    with fn.when(now - last[0] > _INTERVAL_NS):
        last[0] = now
        state = fn.call("i32", "PyGILState_Ensure")
        with fn.when(fn.call("i32", "PyErr_CheckSignals").ne(0)):
            abi.fail(fn, status, abi.RAISED, 0, 0)
        fn.call("void", "PyGILState_Release", state)
    fn.ret(status[0])
