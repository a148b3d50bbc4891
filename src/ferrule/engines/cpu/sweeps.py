"""Threads for a kernel with grid barriers.

Once folded, such a kernel is one task, and each stretch between barriers is a *sweep*: a loop over all the
workgroups. Each sweep becomes a task of its own, which the pool shares out. Waiting for the pool is the barrier.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ferrule.engines.cpu.runtime import abi
from ferrule.engines.cpu.statements import Emitter
from ferrule.engines.llvm.text import Function, Value, Variable
from ferrule.ir import nodes as ir
from ferrule.ir.verify import Verified
from ferrule.schedule import cost

#: Gives an emitter the call's status record and the address of each buffer.
Connect = Callable[[Emitter, Value, Mapping[str, Value]], None]


class SweepingEmitter(Emitter):
    def __init__(self, fn: Function, verified: Verified, status: Value, connect: Connect) -> None:
        super().__init__(fn, verified.kernel.size, verified.kernel.body, verified.varying)
        self.groups = verified.kernel.scalars[0]
        self.status = status
        self.connect = connect

    def loop(self, loop: ir.For) -> None:
        if loop.stop != self.groups:
            return super().loop(loop)
        fn, module, changed = self.fn, self.fn.module, ir.assigned(loop.body)
        read = {e.name: e for s in ir.walk(loop.body) for e in ir.subexpressions(s) if isinstance(e, ir.Var)}
        outer = {name: var for name, var in (read | changed).items() if name in self.values}
        given = {name: Variable(_scalar(self, var)) for name, var in outer.items()}
        results = {name: Variable(_word(given[name].get())) for name in given if name in changed}
        addresses = [self.status, *(memory.base for memory in self.memory.values())]
        addresses += (variable.address for variable in (*given.values(), *results.values()))
        words = fn.stack("ptr", len(addresses))
        for position, address in enumerate(addresses):
            words[position] = address

        task = module.function(f"{fn.name}.{len(module.functions)}", "void", abi.TASK, "internal")
        self.define(task, loop, {outer[name]: variable.type for name, variable in given.items()})
        groups = _scalar(self, self.groups)
        fn.branch(
            groups < -(-2 * cost.GRAIN // (cost.of_block(loop.body) * self.lanes)),
            lambda: fn.call("void", task.name, words, 0, groups),
            lambda: fn.call("void", "ferrule_parallel", fn.symbol(task.name), words, groups),
        )
        for name, result in results.items():
            self.assign(outer[name], result.get().ne(0) if given[name].type == "i1" else result.get())

    def define(self, task: Function, loop: ir.For, given: Mapping[ir.Var, str]) -> None:
        words, first, end = task.args
        addresses = map(words.pointer, range(1 + len(self.memory) + 2 * len(given)))
        emitter = Emitter(task, self.lanes, loop.body, self.varying)
        self.connect(emitter, next(addresses), {name: next(addresses) for name in self.memory})
        before = {var: next(addresses).load(type) for var, type in given.items()}
        for var, value in before.items():
            emitter.declare(var, value)
        with task.range(first, end) as group:
            emitter.declare(loop.var, group)
            emitter.block(loop.body)
        # Every task ends with the same values, except for a vote, which any one of them may change.
        for var in (var for var in given if var.name in emitter.assigned):
            value, result = _scalar(emitter, var), next(addresses)
            if value.type == "i1":
                with task.when(value.ne(before[var])):
                    abi.atomic_store(result, _word(value))
            else:
                with task.when(first.eq(0)):
                    result.store(value)


def _scalar(emitter: Emitter, var: ir.Var) -> Value:
    value = emitter.expression(var)
    assert isinstance(value, Value) and emitter.mask is None
    return value


def _word(value: Value) -> Value:
    """A bool is widened, since several threads may store it."""
    return value.convert("zext", "i64") if value.type == "i1" else value
