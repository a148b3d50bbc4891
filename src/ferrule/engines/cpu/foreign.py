"""Calls to the code of extensions. Programs name each function by a symbol, which is bound when they load."""

from __future__ import annotations

from ferrule.engines.cpu.runtime import abi
from ferrule.engines.llvm.text import Module
from ferrule.graph import Graph, Node
from ferrule.graph.extension import Native, definition, extension
from ferrule.schedule.plan import Foreign
from ferrule.shapes import key_of


def _symbol(node: Node) -> str:
    return f"ferrule_foreign{node.attrs['check']}"


def calls_of(graph: Graph) -> dict[str, Native]:
    nodes = (node for node in graph.checks if node.primitive is extension)
    return {_symbol(node): definition(**node.attrs).native_call(node) for node in nodes}


def compiled_in(call: Native) -> str:
    """All that a program's code holds of a call, for the cache's key."""
    return str([call.blas, *map(key_of, (call.parts, call.work, *call.sizes))])


def emit_task(module: Module, name: str, step: Foreign) -> None:
    fn = module.function(name, "void", abi.TASK, "internal")
    words, first, end = fn.args
    status = fn.call("i64", _symbol(step.node), words.at(1), words.at(1 + len(step.buffers)), first, end)
    with fn.when(status.ne(0)):
        abi.fail(fn, words.pointer(0), abi.TRAPPED, status, 0)
