"""The way from Python into a program on a GPU."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.engines.base import Box, Executable
from ferrule.engines.gpu.queue import CHECK_BITS, Command, Memory, Queue
from ferrule.engines.gpu.recording import Recorded, record
from ferrule.engines.gpu.routines import routine_for
from ferrule.engines.gpu.steps import Loaded, Walk
from ferrule.engines.resident import Layout, Resident, layout
from ferrule.errors import SizeError
from ferrule.graph import Graph, Node
from ferrule.ir.verify import Verified
from ferrule.schedule import Plan
from ferrule.shapes import Symbol, Values, evaluate
from ferrule.shapes.evaluate import INT64_MAX

_MAX_RECORDINGS = 256

#: An int32 tag has room for this many programs. Only those that have run since the last wait must differ.
_numbers = itertools.cycle(range(1, 1 << 31 - CHECK_BITS))


class GpuExecutable(Executable):
    def __init__(self, queue: Queue, plan: Plan, kernels: dict[Verified, Any], *, from_disk: bool) -> None:
        self.queue = queue
        self.graph = plan.graph
        self.from_disk = from_disk
        self.number = next(_numbers) if plan.graph.checks else 0
        self.loaded = Loaded(plan, kernels, self.number << CHECK_BITS)
        self.prepared = functools.lru_cache(_MAX_RECORDINGS)(self._prepare)

    def entry(
        self, box: type[Box], fixed: Sequence[object] = (), *, bare: bool = False
    ) -> Callable[..., Any]:
        queue, prepared, new = self.queue, self.prepared, box.__new__

        def call(*args: Any) -> Any:
            kinds, memories = [], []
            for value in (*args, *fixed):
                data = value._data if type(value) is box else value
                if type(data) is Resident:
                    kinds.append(data.layout)
                    memories.append(data.memory)
                elif (scalar := _scalar(data)) is not None:
                    kinds.append(scalar[0])
                    memories.append(queue.scalar(scalar[1]))
                else:
                    return None
            if (run := prepared(*kinds)) is None:
                return None
            boxes = []
            for data in run(memories):
                boxes.append(boxed := new(box))
                boxed._data = data
            return boxes[0] if bare else tuple(boxes)

        return call

    def _prepare(self, *kinds: Any) -> Callable[[list[Memory]], list[Resident]] | None:
        self.queue.check_usable()
        try:
            sizes = _bind(self.graph, kinds, self.queue)
            if sizes is None or not all(guard.holds(sizes) for guard in self.graph.guards):
                return None
            recorded = record(self.loaded, self.queue, sizes)
        except SizeError:
            return None
        run = functools.partial(self._walk, sizes) if recorded is None else self._player(recorded)
        return functools.partial(self._checked, run) if self.number else run

    def _player(self, recorded: Recorded) -> Callable[[list[Memory]], list[Resident]]:
        play, layouts, room = recorded
        allocate = self.queue.allocate

        def run(memories: list[Memory]) -> list[Resident]:
            outputs = [*map(allocate, room)]
            play(memories + outputs)
            return [*map(Resident, layouts, outputs)]

        return run

    def _walk(self, sizes: Values, memories: list[Memory]) -> list[Resident]:
        self.queue.check_usable()
        outputs = Walk(self.loaded, _Live(self), sizes, memories).run()
        return [
            Resident(layout(shape, node.dtype.numpy, self.queue.device), memory)
            for (shape, memory), node in zip(outputs, self.graph.outputs, strict=True)
        ]

    def _checked(self, run: Callable[[list[Memory]], list[Resident]], memories: list[Memory]) -> Any:
        with self.queue.lock:  # no other thread may wait, and forget the program, before it is all queued
            self.queue.watch(self.number, self.graph)
            return run(memories)


class _Live:
    """The queue, as a walk's sink. Each wait forgets the unchecked programs, and this one is still running."""

    def __init__(self, owner: GpuExecutable) -> None:
        self.owner, self.queue, self.device = owner, owner.queue, owner.queue.device
        self.allocate, self.read = self.queue.allocate, self.queue.read

    def submit(self, command: Command, memories: Sequence[Memory]) -> None:
        if self.owner.number:
            self.queue.watch(self.owner.number, self.owner.graph)
        self.queue.submit(command, memories)

    def call(self, node: Node, operands: Sequence[Resident]) -> Sequence[Resident]:
        routine = routine_for(node, self.device)
        assert routine is not None, "it was refused when the program was loaded"
        return routine(node, operands, node.results)


def _scalar(value: Any) -> tuple[Any, bytes] | None:
    """What stands for a value of the host's in a key, and its bytes. Only one number can travel with a call."""
    kind = type(value)
    if kind is np.ndarray:
        return None if value.ndim else (value.dtype, value.tobytes())
    if kind is int:
        return ((int, value), np.int64(value).tobytes()) if -INT64_MAX - 1 <= value <= INT64_MAX else None
    return ((kind, None), np.asarray(value).tobytes()) if kind in (bool, float, complex) else None


def _bind(graph: Graph, kinds: Sequence[Any], queue: Queue) -> dict[Symbol, int] | None:
    """The sizes that the arguments give, or None if they don't fit."""
    if len(kinds) != len(graph.inputs):
        return None
    declared: list[tuple[Any, int]] = []
    for node, kind in zip(graph.inputs, kinds, strict=True):
        if (number := node.attrs.get("number")) is not None:
            if type(kind) is not tuple or kind[0] is not number:
                return None
            declared += [(node.attrs["symbol"], kind[1])] if node.attrs.get("symbol") is not None else []
            continue
        have = layout((), kind, queue.device) if isinstance(kind, np.dtype) else kind
        wanted = (queue.device, node.dtype.numpy, len(node.shape))
        if type(have) is not Layout or (have.device, have.dtype, len(have.shape)) != wanted:
            return None
        declared += zip(node.attrs["shape"], have.shape, strict=True)
    sizes = {size: value for size, value in reversed(declared) if isinstance(size, Symbol)}
    bounded = all(value <= symbol.interval[1] for symbol, value in sizes.items())
    return sizes if bounded and all(evaluate(size, sizes) == value for size, value in declared) else None
