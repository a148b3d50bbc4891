"""The memory plan: temporaries whose lifetimes don't overlap share a slot, and a last copy becomes a move."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from ferrule.graph import ArrayType
from ferrule.schedule.plan import Allocate, Branch, Copy, Loop, Step, Steps, walk
from ferrule.shapes import Dim, product


def byte_count(buffer: ArrayType) -> Dim:
    return product(buffer.shape) * buffer.dtype.itemsize


def allocate(
    steps: Steps, buffers: Sequence[ArrayType], inputs: int, outputs: Sequence[int]
) -> tuple[Steps, dict[int, int]]:
    """The steps with an `Allocate` before each buffer's first use, and each buffer's slot."""
    allocator = _Allocator(buffers, inputs, outputs)
    planned = allocator.block(steps, frozenset())
    untouched = (Allocate((buffer,)) for buffer in outputs if buffer not in allocator.started)
    return (*planned, *untouched), allocator.slots


def _reads(step: Step) -> Iterator[int]:
    for inner in walk([step]):
        yield from inner.buffers[:1] if isinstance(inner, Copy) else inner.buffers


class _Allocator:
    def __init__(self, buffers: Sequence[ArrayType], inputs: int, outputs: Sequence[int]) -> None:
        self.buffers = buffers
        self.numbers = itertools.count()
        self.slots = {buffer: next(self.numbers) for buffer in outputs}
        self.started = set(range(inputs))
        self.free: dict[Dim, list[int]] = defaultdict(list)

    def block(self, steps: Steps, lent: Set[int]) -> Steps:
        """`lent` are outer buffers that nothing needs once this block has read them for the last time."""
        last_read = {buffer: time for time, step in enumerate(steps) for buffer in _reads(step)}
        own: set[int] = set()
        planned: list[Step] = []
        for time, step in enumerate(steps):
            fresh = [buffer for buffer in dict.fromkeys(step.buffers) if buffer not in self.started]
            self.started.update(fresh)
            for buffer in (buffer for buffer in fresh if buffer not in self.slots):
                own.add(buffer)
                self.slots[buffer] = self.take_slot(buffer)
            touched = (*step.buffers, *_reads(step))
            dying = [
                b for b in dict.fromkeys(touched) if (b in own or b in lent) and last_read.get(b, -1) <= time
            ]
            planned += self.step(step, fresh, set(dying))
            for buffer in (buffer for buffer in dying if buffer in own):
                self.free[byte_count(self.buffers[buffer])].append(self.slots[buffer])
        return tuple(planned)

    def take_slot(self, buffer: int) -> int:
        """A slot of the same size is best; any other will grow if it has to."""
        spare = self.free.get(byte_count(self.buffers[buffer])) or next(
            filter(None, self.free.values()), None
        )
        return spare.pop() if spare else next(self.numbers)

    def step(self, step: Step, fresh: Sequence[int], dying: Set[int]) -> list[Step]:
        match step:
            case Copy((source, _)) if source in fresh:
                pass  # nothing writes an empty array, so it has no memory to hand over yet
            case Copy((source, target)):
                return [replace(step, move=True)] if source in dying else [Allocate((target,)), step]
            case Branch((flag, *filled), then, otherwise):
                lent = dying - {flag, *filled}
                return [Branch(step.buffers, self.block(then, lent), self.block(otherwise, lent))]
            case Loop(state, body):
                return [replace(step, body=self.block(body, set(state)))]
        return [*(Allocate((buffer,)) for buffer in fresh), step]
